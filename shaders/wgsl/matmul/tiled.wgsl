// The product of a and b in f32, for any strides of both.
//
// The operands are fetched as 4 x 4 blocks, which a thread turns in its registers, so one kernel
// serves every transposition with whole-quad accesses.

#if halves
enable f16;
#endif

#import vkseq/launch
#import elementwise/epilogue halves=halves
#import matmul/operand name=a upper=A slot=0
#import matmul/operand name=b upper=B slot=1
#import matmul/product
#import matmul/scalar_tile

override LAYERS = DEPTH / 4u;
override FETCHES = (LINE * LAYERS + THREADS - 1u) / THREADS;
// Padding each layer of four lines avoids bank conflicts.
override LAYER = 4u * LINE + max(8u / max(LAYERS, 4u), 1u);
override K_TILE = LAYERS * LAYER;

struct Params {
    // Along m or n, then along k.
    a_strides: vec2i,
    b_strides: vec2i,
    a_at: u32,
    b_at: u32,
}
var<immediate> params: Params;

var<private> fetched: array<mat4x4f, FETCHES>;

fn line_start(line: u32) -> u32 { return line / 4u * LAYER + line % 4u * LINE; }

// Where a block of a k-tile lies: its quad along m or n, and its layer. Threads run along memory.
fn block_place(index: u32, quads: u32, along_k: bool) -> vec2u {
    return select(vec2u(index % quads, index / quads), vec2u(index / LAYERS, index % LAYERS), along_k);
}

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32, is_whole: bool) {
    // Without the zeros, NVIDIA keeps copies of the old values for a turn that loads nothing.
    for (var i = 0u; i < FETCHES; i++) { fetched[i] = mat4x4f(); }
    if is_whole && k >= k_end { return; }
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        if index < A_QUADS * LAYERS {
            let place = block_place(index, A_QUADS, A_ALONG_K);
            fetched[i] = fetch_a(vec2u(corner.x, k) + 4u * place, vec2u(params.m, k_end), is_whole);
        } else if index < LINE * LAYERS {
            let place = block_place(index - A_QUADS * LAYERS, B_QUADS, B_ALONG_K);
            fetched[i] = fetch_b(vec2u(corner.y, k) + 4u * place, vec2u(params.n, k_end), is_whole);
        }
    }
}

fn stash_block(k_tile: u32, place: vec2u, block: mat4x4f) {
    for (var k = 0u; k < 4u; k++) { k_tiles[k_tile + place.y * LAYER + k * LINE + place.x] = block[k]; }
}

// Blocks are turned only here, so that nothing waits for a load before the multiplication.
fn stash(thread: u32, k_tile: u32) {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        if index < A_QUADS * LAYERS {
            stash_block(k_tile, block_place(index, A_QUADS, A_ALONG_K), a_by_k(fetched[i]));
        } else if index < LINE * LAYERS {
            let place = block_place(index - A_QUADS * LAYERS, B_QUADS, B_ALONG_K);
            stash_block(k_tile, place + vec2u(A_QUADS, 0u), b_by_k(fetched[i]));
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let corner = 4u * id.group.yx * vec2u(A_QUADS, B_QUADS);
    if !is_needed(corner.x) { return; }
    split = id.group.z;
    // The remainder tells the compiler how small the thread's number is.
    let thread = id.thread % THREADS;
    sum_products(thread, corner, own_depths().x, own_depths().y);
    finish_tile(thread, corner);
}
