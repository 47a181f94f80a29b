// Redoes a resident sweep that gave up, and otherwise ends at once. A group takes all units of its
// rows, a tile after another, so it waits for no other.

struct Params { report_at: u32 }

@group(0) @binding(5) var<storage, read_write> report: array<u32>;

fn is_rescue_called(group: vec3u) -> bool {
    if !given(params.report_at) || atomicLoad(&flag[params.flag_at]) == 0u { return false; }
    if thread == 0u && group.y == 0u { report[params.report_at] = 1u; }
    return true;
}

fn tiles_of_units(group: vec3u) -> Tiles { return Tiles(vec2u(group.y * ROWS, 0u), vec2u(0u, TILE_UNITS), params.tiles); }

fn sweep_rescue(steps: vec2u, tiles: Tiles) {
    for (var step = steps.x; step < steps.y; step++) {
        for (var tile = 0u; tile < tiles.count; tile++) { step_from_memory(step, corner_of(tiles, tile), false); }
        storageBarrier();
    }
}
