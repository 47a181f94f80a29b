// A contraction on the tiles of the f32 product. Its k-tiles are gathered element by element.
//
// The four elements of a quad lie a quarter of the tile apart, so that neighbouring threads touch
// neighbouring memory.

#if halves
enable f16;
#endif

#import matmul/scalar_tile
#import conv/contraction halves=halves
#import conv/quads name=a upper=A first=0u
#import conv/quads name=b upper=B first=A_QUADS

// An odd pitch spreads the lines over all banks.
override K_TILE = DEPTH * (LINE + 1u);

fn line_start(line: u32) -> u32 { return line * (LINE + 1u); }

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32, is_whole: bool) {
    fetch_a(thread, k, k_end);
    fetch_b(thread, k, k_end);
}

fn stash(thread: u32, k_tile: u32) {
    stash_a(thread, k_tile);
    stash_b(thread, k_tile);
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

    let own = corner + own_block(thread);
    for (var j = 0u; j < BLOCKS_ACROSS; j++) {
        var columns: array<Part, 4>;
        var shifts = vec4f();
        for (var e = 0u; e < 4u; e++) {
            let n = n_index(own.y + j * THREADS_ACROSS + e * B_QUADS);
            columns[e] = c_second(n);
            shifts[e] = bias_of(n, true);
        }
        for (var i = 0u; i < 4u * BLOCKS_DOWN; i++) {
            let m = m_index(own.x + i / 4u * THREADS_DOWN + i % 4u * A_QUADS);
            let values = activate(sums[i * BLOCKS_ACROSS + j] + shifts + bias_of(m, false));
            for (var e = 0u; e < 4u; e++) { store_c(c_first(plane, m), columns[e], values[e]); }
        }
    }
}
