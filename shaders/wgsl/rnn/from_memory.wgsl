// A step of a tile whose weights are read as they are used.

#import rnn/tile matrices=matrices alone=false partly_held=false

struct Params { k_tiles: u32 }

fn waits_on(spin: u32) -> bool { return false; }

fn term_word(first: Place, row: u32, word: u32) -> u32 { return word_in_history(first, row, word); }

fn step_from_memory(step: u32, corner: vec2u, may_be_cached: bool) {
    let first = place(step, corner.x, 0u);
    load_cells(step, corner, true);
    request(first, 0u, may_be_cached);
    free_shared_memory();
    clear_sums();
    for (var k_tile = 0u; k_tile < params.k_tiles; k_tile++) {
        load_weights(corner.y, k_tile, 0u);
        put_k_tile(k_tile);
        k_tile_barrier();
        if k_tile + 1u < params.k_tiles { request(first, k_tile + 1u, may_be_cached); }
        if takes_part(first.stage, k_tile) { multiply(0u); }
    }
    gather_sums(first, false);
    // Not `finish_cells`, whose unused stores cost NVIDIA 40% here.
    for (var i = 0u; i < CELLS; i++) { finish_cell(step, corner, i, loaded[i]); }
}
