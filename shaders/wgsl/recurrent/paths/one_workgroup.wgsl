// All steps in one dispatch. A group has a few rows and all the weights in its registers, so it waits
// for no other. `publish` leaves each step's messages in its shared memory.

fn sweep_in_one_workgroup(steps: vec2u, corner: vec2u) {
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
