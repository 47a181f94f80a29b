// Takes the stages of a cell through time: sums = weights x messages, then the cell's arithmetic.
//
// A workgroup owns one or more tiles. Each path says where the weights and the messages are in
// between, and who waits for whom. Steps past the longest row only pass the state on.
//
// A path is a variant and not an override: NVIDIA keeps the weights in registers only while the
// functions that touch them are called from one place, dead code included. Its code is easily
// upset: time any change here, even a new helper function, on the rows with f32 and batch 64.

#arguments

#if atomic_messages
#if several_tiles
#import rnn/paths/resident_tiles
#else
#import rnn/paths/resident
#endif
#else
#if one_workgroup
#import rnn/paths/one_workgroup
#else
fn keep_at_hand(row: u32, column: u32, bits: u32) {}
#if resident
#if several_tiles
#import rnn/paths/resident_tiles
#else
#import rnn/paths/resident
#endif
#else
#if rescue
#import rnn/paths/rescue
#else
#import rnn/paths/stepwise
#endif
#endif
#endif
#endif

// Nothing here waits for the step before, so threads that have no cell take a share of the steps.
fn pass_over_steps(steps: vec2u, tiles: Tiles) {
    let shares = max(THREADS / (ROWS * TILE_UNITS), 1u);
    let share = select(0u, thread / (ROWS * TILE_UNITS), CELLS == 1u);
    for (var tile = 0u; tile < tiles.count && share < shares && steps.x + share < steps.y; tile++) {
        let corner = corner_of(tiles, tile);
        for (var i = 0u; i < CELLS; i++) {
            let cell = cell_in_tile(i) - vec2u(share * ROWS, 0u);
            if !exists(corner, cell) { continue; }
            let carried = load_carried(place_in(steps.x, corner, cell));
            for (var step = steps.x + share; step < steps.y; step += shares) {
                pass_over(place_in(step, corner, cell), carried, step + 1u == steps.y);
            }
        }
    }
}

fn sweep(id: TileInvocation) {
    // The remainder tells the compiler how small this is, which folds most addresses into constants.
    thread = thread_of(id) % THREADS;
    head = id.group.z % HEADS;
    let tiles = own_tiles(id.group);
    if tiles.count == 0u { return; }
    let steps = steps_to_compute();
    if HAS_LENGTHS && params.span.x < steps.x {
        pass_over_steps(vec2u(params.span.x, steps.x), tiles);
        storageBarrier();
        workgroupBarrier();
    }
    if !HAS_LENGTHS || steps.x < steps.y { take_steps(steps, tiles); }
    if HAS_LENGTHS && steps.y < params.span.y {
        storageBarrier();
        pass_over_steps(vec2u(steps.y, params.span.y), tiles);
    }
}
