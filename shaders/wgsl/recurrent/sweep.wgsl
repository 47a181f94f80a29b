// Takes a stage through time: sums = weights x messages, then the cell's arithmetic.
//
// A workgroup owns one or more tiles. Each path says where the weights and the messages are in
// between, and who waits for whom. Steps past the longest row only pass the state on.

#arguments
#import recurrent/paths/one_workgroup
#import recurrent/paths/rescue
#import recurrent/paths/resident
#import recurrent/paths/stepwise
#import recurrent/tile

const STEPWISE = 0u;
const RESIDENT = 1u;
const ONE_WORKGROUP = 2u;
const RESCUE = 3u;

override PATH: u32;

fn pass_over_steps(steps: vec2u, tiles: Tiles) {
    for (var tile = 0u; tile < tiles.count && steps.x < steps.y; tile++) {
        let corner = corner_of(tiles, tile);
        for (var i = 0u; i < CELLS; i++) {
            let cell = cell_in_tile(i);
            if !exists(corner, cell) { continue; }
            let carried = load_carried(place_in(steps.x, corner, cell));
            for (var step = steps.x; step < steps.y; step++) { pass_over(place_in(step, corner, cell), carried); }
        }
    }
}

fn sweep(id: TileInvocation) {
    // The remainder tells the compiler how small this is, which folds most addresses into constants.
    thread = thread_of(id) % THREADS;
    var tiles = tiles_of_rows(id.group);
    if PATH == RESCUE {
        if !is_rescue_called(id.group) { return; }
        tiles = tiles_of_units(id.group);
    }
    let steps = steps_to_compute();
    if HAS_LENGTHS {
        pass_over_steps(vec2u(params.span.x, steps.x), tiles);
        storageBarrier();
        workgroupBarrier();
    }
    if !HAS_LENGTHS || steps.x < steps.y {
        switch PATH {
            case STEPWISE: { sweep_stepwise(steps.x, tiles); }
            case ONE_WORKGROUP: { sweep_in_one_workgroup(steps, tiles.first); }
            case RESIDENT: { sweep_resident(steps, tiles); }
            default: { sweep_rescue(steps, tiles); }
        }
    }
    if HAS_LENGTHS { pass_over_steps(vec2u(steps.y, params.span.y), tiles); }
}
