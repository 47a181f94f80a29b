// The f32 products of a tile, for a kernel that can `fetch` k-tiles of both operands and `stash` them.
//
// A workgroup owns a tile, and a thread a few 4 x 4 blocks of it in registers. K-tiles of a and b, DEPTH
// deep, pass through shared memory, with a line for each k: the quads of a, then those of b. The next
// k-tile is in flight while this one is multiplied.

#arguments
#import matmul/bands

// Of each slice.
override THREADS_DOWN: u32;
override THREADS_ACROSS: u32;
override SLICES: u32;
override BLOCKS_DOWN: u32;
override BLOCKS_ACROSS: u32;
override DEPTH: u32;
// With two k-tiles in shared memory, one barrier a k-tile is enough.
override K_TILES: u32;

override SLICE_THREADS = THREADS_DOWN * THREADS_ACROSS;
override THREADS = SLICES * SLICE_THREADS;
override A_QUADS = THREADS_DOWN * BLOCKS_DOWN;
override B_QUADS = THREADS_ACROSS * BLOCKS_ACROSS;
override LINE = A_QUADS + B_QUADS;
override SUMS = 4u * BLOCKS_DOWN * BLOCKS_ACROSS;
override PATCH_WIDTH = min(THREADS_ACROSS, 8u);

override BANDS = BLOCKS_DOWN;
override BAND_ROWS = 4u * THREADS_DOWN;
override ROW_QUADS = B_QUADS;
override BAND_PITCH = B_QUADS;

var<workgroup> k_tiles: array<vec4f, SHARED_QUADS>;

var<private> sums: array<vec4f, SUMS>;

// A thread's first block, down and across. 32 neighbouring threads cover a patch of 4 x 8 blocks, so that their
// shared reads are mostly broadcasts.
fn own_block(thread: u32) -> vec2u {
    let patch_index = thread % SLICE_THREADS / 32u;
    let in_patch = thread % SLICE_THREADS % 32u;
    let patches = THREADS_ACROSS / PATCH_WIDTH;
    return vec2u(patch_index / patches * (32u / PATCH_WIDTH) + in_patch / PATCH_WIDTH, patch_index % patches * PATCH_WIDTH + in_patch % PATCH_WIDTH);
}

fn multiply(thread: u32, k_tile: u32) {
    let block = own_block(thread);
    for (var line = 0u; line < DEPTH / SLICES; line++) {
        let start = k_tile + line_start(thread / SLICE_THREADS * (DEPTH / SLICES)) + line_start(line);
        for (var i = 0u; i < BLOCKS_DOWN; i++) {
            let left = k_tiles[start + i * THREADS_DOWN + block.x];
            for (var j = 0u; j < BLOCKS_ACROSS; j++) {
                let right = k_tiles[start + A_QUADS + j * THREADS_ACROSS + block.y];
                for (var row = 0u; row < 4u; row++) {
                    let sum = (4u * i + row) * BLOCKS_ACROSS + j;
                    sums[sum] = fma(vec4f(left[row]), right, sums[sum]);
                }
            }
        }
    }
}

fn stage_band(thread: u32, band: u32) {
    let first = thread / SLICE_THREADS * BAND + dot(own_block(thread), vec2u(4u * BAND_PITCH, 1u));
    for (var row = 0u; row < 4u; row++) {
        for (var j = 0u; j < BLOCKS_ACROSS; j++) { k_tiles[first + row * BAND_PITCH + j * THREADS_ACROSS] = sums[(4u * band + row) * BLOCKS_ACROSS + j]; }
    }
}

// Only the last k-tile can be cut short. It is taken first, so that the loop's loads need no tests.
fn sum_products(thread: u32, corner: vec2u, k_start: u32, k_end: u32) {
    for (var i = 0u; i < SUMS; i++) { sums[i] = vec4f(); }
    var k_tile = 0u;
    let last = k_start + (max(k_end, k_start + 1u) - k_start - 1u) / DEPTH * DEPTH;
    fetch(thread, corner, last, k_end, false);
    start_epilogue(thread, corner);
    stash(thread, k_tile);
    for (var k = k_start; k <= last; k += DEPTH) {
        workgroupBarrier();
        fetch(thread, corner, k, last, true);
        multiply(thread, k_tile);
        if K_TILES == 2u { k_tile = K_TILE - k_tile; } else { workgroupBarrier(); }
        stash(thread, k_tile);
    }
}
