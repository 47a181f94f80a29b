// Redoes a resident sweep that gave up, and otherwise ends at once. A group takes all units of its
// rows, a tile after another, so it waits for no other.

#import rnn/from_memory

struct Params {
    flag_at: u32,
    report_at: u32,
}

@group(0) @binding(4) var<storage, read> flag: array<u32>;
@group(0) @binding(5) var<storage, read_write> report: array<u32>;

fn own_tiles(group: vec3u) -> Tiles {
    if !given(params.flag_at) || flag[params.flag_at] == 0u { return Tiles(); }
    if thread == 0u && group.y == 0u && given(params.report_at) { report[params.report_at] = 1u; }
    return Tiles(vec2u(group.y * ROWS, 0u), vec2u(0u, TILE_UNITS), params.tiles);
}

fn take_steps(steps: vec2u, tiles: Tiles) {
    for (var step = steps.x; step < steps.y; step++) {
        for (var tile = 0u; tile < tiles.count; tile++) { step_from_memory(step, corner_of(tiles, tile), false); }
        storageBarrier();
    }
}
