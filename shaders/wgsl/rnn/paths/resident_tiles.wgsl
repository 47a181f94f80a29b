// The resident path, where a group takes several tiles of rows in each step. The next tile's messages
// are then ready early, so they and its cells load while this one's last k-tile is multiplied.

#import rnn/tile matrices=matrices alone=false partly_held=false
#import rnn/waiting

fn own_tiles(group: vec3u) -> Tiles { return tiles_of_rows(group, true); }

fn take_steps(steps: vec2u, tiles: Tiles) {
    hold_all_weights(tiles.first);
    load_cells(steps.x, tiles.first, true);
    request(place(steps.x, tiles.first.x, 0u), 0u, true);
    for (var step = steps.x; step < steps.y; step++) {
        for (var tile = 0u; tile < tiles.count; tile++) {
            let corner = corner_of(tiles, tile);
            let first = place(step, corner.x, 0u);
#if atomic_messages
            // What a cell carries is loaded by the word, whose other half a neighbour has written.
            if PER_VECTOR > 4u { storageBarrier(); }
#endif
            let next = select(vec2u(step, tile + 1u), vec2u(step + 1u, 0u), tile + 1u == tiles.count);
            let next_corner = corner_of(tiles, next.y);
            let is_only_tile = next_corner.x == corner.x;
            var current: array<Loaded, CELLS>;
            free_shared_memory();
            clear_sums();
            for (var k_tile = 0u; k_tile < HELD_K_TILES; k_tile++) {
                // With any test before the first, NVIDIA copies all that was received.
                for (var spin = 1u; is_any_missing() && !gave_up && step > params.span.x; spin++) { ask_again(first, k_tile, spin); }
                put_k_tile(k_tile);
                // Before the barrier and past the cache, since the compiler would move any other load behind the products.
                let is_last = k_tile + 1u == HELD_K_TILES;
                if is_last { request(place(next.x, next_corner.x, 0u), 0u, false); } else { request(first, k_tile + 1u, false); }
                k_tile_barrier();
                if is_last {
                    for (var i = 0u; i < CELLS; i++) { current[i] = loaded[i]; }
                    if next.x < steps.y { load_cells(next.x, next_corner, !is_only_tile); }
                }
                if takes_part(first.stage, k_tile) { multiply(k_tile); }
            }
            gather_sums(first, step > params.span.x);
            for (var i = 0u; i < CELLS; i++) {
                let carried = finish_cell(step, corner, i, current[i]);
                if is_only_tile { loaded[i].carried = carried; }
            }
        }
    }
}
