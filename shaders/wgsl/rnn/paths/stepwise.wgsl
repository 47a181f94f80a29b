// One step a dispatch. Nobody waits: the barrier between two dispatches brings the messages.

#import rnn/from_memory

// Only for more rows than a grid holds.
override HAS_TILES: bool;

fn own_tiles(group: vec3u) -> Tiles { return tiles_of_rows(group, HAS_TILES); }

fn take_steps(steps: vec2u, tiles: Tiles) {
    for (var tile = 0u; tile < tiles.count; tile++) { step_from_memory(steps.x, corner_of(tiles, tile), true); }
}
