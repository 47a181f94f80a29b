// c = a b (+ bias) (+ c) in f32, for any strides of a and b.
//
// A workgroup owns a tile of c, and a thread a few 4 x 4 blocks of it in registers. Slabs of a and
// b, DEPTH deep, pass through shared memory. They are fetched as 4 x 4 blocks too, which a thread
// turns in its registers, so one kernel serves every transposition with whole-quad accesses. The
// next slab is in flight while this one is multiplied. Grid z splits the inner axis.

#import vkseq/launch
#import common/quads_in name=bias slot=2
#import common/quads_out name=c slot=3
#import matmul/needed
#import matmul/operand name=a upper=A slot=0
#import matmul/operand name=b upper=B slot=1

override THREADS_DOWN: u32;
override THREADS_ACROSS: u32;
override BLOCKS_DOWN: u32;
override BLOCKS_ACROSS: u32;
override DEPTH: u32;
// With two slabs in shared memory, one barrier a slab is enough.
override SLABS: u32;
override ACCUMULATE: bool;

override THREADS = THREADS_DOWN * THREADS_ACROSS;
override A_QUADS = THREADS_DOWN * BLOCKS_DOWN;
override B_QUADS = THREADS_ACROSS * BLOCKS_ACROSS;
override LAYERS = DEPTH / 4u;
override FETCHES = ((A_QUADS + B_QUADS) * LAYERS + THREADS - 1u) / THREADS;
// A line holds one k of both operands. Padding each layer of four lines avoids bank conflicts.
override LINE = A_QUADS + B_QUADS;
override LAYER = 4u * LINE + 2u;
override SHARED_QUADS = SLABS * LAYERS * LAYER;
override SUMS = 4u * BLOCKS_DOWN * BLOCKS_ACROSS;

struct Params {
    // Along m or n, then along k.
    a_strides: vec2i,
    b_strides: vec2i,
    a_at: u32,
    b_at: u32,
    bias_at: u32,
    c_at: u32,
    m: u32,
    n: u32,
    k: u32,
    k_per_split: u32,
    c_row_stride: u32,
}
var<immediate> params: Params;

var<workgroup> slabs: array<vec4f, SHARED_QUADS>;

var<private> fetched: array<mat4x4f, FETCHES>;
var<private> sums: array<vec4f, SUMS>;

// Where a block of a slab lies: its quad along m or n, and its layer. Threads run along memory.
fn block_place(index: u32, quads: u32, along_k: bool) -> vec2u {
    return select(vec2u(index % quads, index / quads), vec2u(index / LAYERS, index % LAYERS), along_k);
}

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32) {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        if index < A_QUADS * LAYERS {
            let place = block_place(index, A_QUADS, A_ALONG_K);
            fetched[i] = fetch_a(vec2u(corner.x, k) + 4u * place, vec2u(params.m, k_end));
        } else if index < LINE * LAYERS {
            let place = block_place(index - A_QUADS * LAYERS, B_QUADS, B_ALONG_K);
            fetched[i] = fetch_b(vec2u(corner.y, k) + 4u * place, vec2u(params.n, k_end));
        }
    }
}

fn stash_block(slab: u32, place: vec2u, block: mat4x4f) {
    for (var k = 0u; k < 4u; k++) { slabs[slab + place.y * LAYER + k * LINE + place.x] = block[k]; }
}

// Blocks are turned only here, so that nothing waits for a load before the multiplication.
fn stash(thread: u32, slab: u32) {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        if index < A_QUADS * LAYERS {
            stash_block(slab, block_place(index, A_QUADS, A_ALONG_K), a_by_k(fetched[i]));
        } else if index < LINE * LAYERS {
            let place = block_place(index - A_QUADS * LAYERS, B_QUADS, B_ALONG_K);
            stash_block(slab, place + vec2u(A_QUADS, 0u), b_by_k(fetched[i]));
        }
    }
}

// `own` is the thread's first block, down and across.
fn multiply(slab: u32, own: vec2u) {
    for (var line = 0u; line < DEPTH; line++) {
        let start = slab + line / 4u * LAYER + line % 4u * LINE;
        for (var i = 0u; i < BLOCKS_DOWN; i++) {
            let left = slabs[start + i * THREADS_DOWN + own.x];
            for (var j = 0u; j < BLOCKS_ACROSS; j++) {
                let right = slabs[start + A_QUADS + j * THREADS_ACROSS + own.y];
                for (var row = 0u; row < 4u; row++) {
                    let sum = (4u * i + row) * BLOCKS_ACROSS + j;
                    sums[sum] = fma(vec4f(left[row]), right, sums[sum]);
                }
            }
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    // 32 neighbouring threads cover 4 x 8 blocks, so that their shared reads are mostly broadcasts.
    let patch_index = id.thread / 32u;
    let down = patch_index / (THREADS_ACROSS / 8u) * 4u + id.thread / 8u % 4u;
    let across = patch_index % (THREADS_ACROSS / 8u) * 8u + id.thread % 8u;
    let corner = 4u * id.group.yx * vec2u(A_QUADS, B_QUADS);
    if !is_needed(corner.x) { return; }
    let k_start = id.group.z * params.k_per_split;
    let k_end = min(k_start + params.k_per_split, params.k);

    for (var i = 0u; i < SUMS; i++) { sums[i] = vec4f(); }
    var slab = 0u;
    fetch(id.thread, corner, k_start, k_end);
    stash(id.thread, slab);
    for (var k = k_start; k < k_end; k += DEPTH) {
        workgroupBarrier();
        fetch(id.thread, corner, k + DEPTH, k_end);
        multiply(slab, vec2u(down, across));
        if SLABS == 2u { slab = LAYERS * LAYER - slab; } else { workgroupBarrier(); }
        stash(id.thread, slab);
    }

    for (var j = 0u; j < BLOCKS_ACROSS; j++) {
        let columns = neighbours(corner.y / 4u + j * THREADS_ACROSS + across, params.n);
        let shift = load_bias(0u, only_if(columns, given(params.bias_at) && id.group.z == 0u));
        for (var i = 0u; i < 4u * BLOCKS_DOWN; i++) {
            let row = corner.x + 4u * (i / 4u * THREADS_DOWN + down) + i % 4u;
            let origin = (id.group.z * params.m + row) * params.c_row_stride;
            let quad = only_if(columns, row < params.m);
            var values = sums[i * BLOCKS_ACROSS + j] + shift;
            if ACCUMULATE { values += load_c(origin, quad); }
            store_c(origin, quad, values);
        }
    }
}
