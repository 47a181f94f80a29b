// A persistent kernel: all steps in one dispatch. The weights are in the registers of many groups, and each group waits for
// the messages of all others that have the same rows.

#import rnn/tile matrices=matrices alone=false partly_held=partly_held
#import rnn/waiting

override PAUSE: u32;

fn own_tiles(group: vec3u) -> Tiles { return tiles_of_rows(group, false); }

fn take_steps(steps: vec2u, tiles: Tiles) {
    let corner = tiles.first;
    hold_all_weights(corner);
    load_cells(steps.x, corner, true);
    for (var step = steps.x; step < steps.y; step++) {
        let first = place(step, corner.x, 0u);
        load_cells(step, corner, false);
        // The pause counts from when this group has sent its own messages. This also frees shared memory.
        workgroupBarrier();
        if takes_statistics(first.stage) {
            share_statistics(first, step > params.span.x);
        } else {
            request(first, zero_after_a_pause(step), false);
            clear_sums();
            for (var k_tile = 0u; k_tile < HELD_K_TILES; k_tile++) {
                if step > params.span.x {
                    // As one condition, these two tests cost NVIDIA up to 4%.
                    for (var spin = 1u; !gave_up; spin++) {
                        if !is_any_missing() { break; }
                        ask_again(first, k_tile, spin);
                    }
                }
                put_k_tile(k_tile);
                if k_tile + 1u < HELD_K_TILES { request(first, k_tile + 1u, false); }
                k_tile_barrier();
                if takes_part(first.stage, k_tile) { multiply(k_tile); }
            }
            share_sums();
        }
        workgroupBarrier();
        finish_cells(step, corner);
    }
}

// Messages that are asked for too soon cost a second trip, and slow down the stores that bring them.
// Shaders cannot sleep, so this counts to PAUSE by square roots, at about 40 ns each.
// The next address depends on the result, which keeps its load behind the pause.
fn zero_after_a_pause(step: u32) -> u32 {
    if PAUSE == 0u { return 0u; }
    var count = step % 2u;
    while count < PAUSE + step % 2u { count = u32(sqrt(f32(count * count)) + 1.5); }
    return count - PAUSE - step % 2u;
}
