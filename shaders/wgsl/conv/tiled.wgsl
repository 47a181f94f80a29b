// A contraction on the tiles of the f32 product. Its k-tiles are gathered element by element.

#if halves
enable f16;
#endif

#import matmul/scalar_tile
#import conv/contraction halves=halves
#import elementwise/epilogue halves=halves
#import conv/quads name=a upper=A first=0u
#import conv/quads name=b upper=B first=A_QUADS

// An odd pitch spreads the lines over all banks.
override K_TILE = DEPTH * (LINE + 1u);

fn line_start(line: u32) -> u32 { return line * (LINE + 1u); }

fn places_in_tile(corner: vec2u, row: u32, quad: u32) -> Places { return places_in_row(corner.x + a_rows_of(row / 4u, vec4u(row % 4u)).x, corner.y + b_rows_of(quad, IN_QUAD)); }

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32, is_whole: bool) {
    fetch_a(thread, k, k_end);
    fetch_b(thread, k, k_end);
}

fn stash(thread: u32, k_tile: u32) {
    stash_a(thread, k_tile);
    stash_b(thread, k_tile);
}

// Neighbouring threads then store a patch, whose rows may interleave in memory, as the phases of a transposed convolution do.
fn finish_from_registers(thread: u32, corner: vec2u) {
    let block = own_block(thread);
    for (var i = 0u; i < SUMS; i++) {
        let row = i / BLOCKS_ACROSS;
        let at = places_in_tile(corner, row / 4u * BAND_ROWS + 4u * block.x + row % 4u, i % BLOCKS_ACROSS * THREADS_ACROSS + block.y);
        prefetch(EPILOGUE, 0u, at);
        finish(EPILOGUE, 0u, at, sums[i]);
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let corner = find_tile(flat_group(id.group, id.groups), 4u * vec2u(A_QUADS, B_QUADS));
    if plane >= plane_count() { return; }
    // The remainder tells the compiler how small this is.
    let thread = id.thread % THREADS;
    find_rows_of_a(thread, corner.x);
    find_rows_of_b(thread, corner.y);
    sum_products(thread, corner, own_depths().x, own_depths().y);
    if SLICES == 1u { finish_from_registers(thread, corner); } else { finish_tile(thread, corner); }
}
