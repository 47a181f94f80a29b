// All steps in one dispatch. A group has a few rows and all the weights in its registers, so it waits
// for no other. `publish` leaves each step's messages in its shared memory.

fn own_tiles(group: vec3u) -> Tiles { return tiles_of_rows(group, false); }

fn keep_at_hand(row: u32, column: u32, message: f32) {
    shared_messages[row % ROWS * SLAB + column / 4u][column % 4u] = bitcast<u32>(message);
}

fn take_steps(steps: vec2u, tiles: Tiles) {
    let corner = tiles.first;
    hold_all_weights(corner);
    load_cells(steps.x, corner, true);
    // With lengths, this dispatch may have written the first messages itself.
    request(place(steps.x, corner.x, 0u), 0u, !HAS_LENGTHS);
    share_received();
    for (var step = steps.x; step < steps.y; step++) {
        load_cells(step, corner, false);
        clear_sums();
        workgroupBarrier();
        multiply(0u);
        gather_sums();
        finish_cells(step, corner);
    }
}
