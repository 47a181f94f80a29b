// All steps in one dispatch. The weights are in the registers of many groups, and each group waits for
// the messages of all others that have the same rows.
//
// The history starts filled with a sentinel, so a value is its own ready flag and a step costs one
// trip through the L2 cache. Vulkan does not promise that workgroups run at the same time, so every
// wait is bounded. A thread that gives up raises the flag, after which nobody waits: the sweep ends
// with wrong results, and the rescue redoes it.

const UNWRITTEN = 0xffffffffu;
const SPINS_BETWEEN_LOOKS = 16u;

override SPINS: u32;
override PAUSE: u32;

struct Params { flag_at: u32 }

@group(0) @binding(4) var<storage, read_write> flag: array<atomic<u32>>;

var<private> gave_up = false;

fn sweep_resident(steps: vec2u, tiles: Tiles) {
    hold_all_weights(tiles.first);
    load_cells(steps.x, tiles.first, true);
    if HAS_TILES { sweep_several_tiles(steps, tiles); } else { sweep_one_tile(steps, tiles.first); }
}

fn sweep_one_tile(steps: vec2u, corner: vec2u) {
    for (var step = steps.x; step < steps.y; step++) {
        load_cells(step, corner, false);
        request(place(step, corner.x, 0u), zero_after_a_pause(step), true);
        receive_and_multiply_to_last_slab(step, corner);
        multiply(HELD_SLABS - 1u);
        gather_sums();
        finish_cells(step, corner);
    }
}

// The next tile's messages are ready early. They and its cells load while this one is multiplied.
fn sweep_several_tiles(steps: vec2u, tiles: Tiles) {
    request(place(steps.x, tiles.first.x, 0u), 0u, true);
    for (var step = steps.x; step < steps.y; step++) {
        for (var tile = 0u; tile < tiles.count; tile++) {
            let corner = corner_of(tiles, tile);
            let next = select(vec2u(step, tile + 1u), vec2u(step + 1u, 0u), tile + 1u == tiles.count);
            let next_corner = corner_of(tiles, next.y);
            let is_only_tile = next_corner.x == corner.x;
            receive_and_multiply_to_last_slab(step, corner);

            var current: array<Loaded, CELLS>;
            for (var i = 0u; i < CELLS; i++) { current[i] = loaded[i]; }
            request(place(next.x, next_corner.x, 0u), 0u, true);
            if next.x < steps.y { load_cells(next.x, next_corner, !is_only_tile); }
            multiply(HELD_SLABS - 1u);
            gather_sums();
            for (var i = 0u; i < CELLS; i++) {
                let carried = finish_cell(step, corner, i, current[i]);
                if is_only_tile { loaded[i].carried = carried; }
            }
        }
    }
}

// The first slab has been requested. The last is left in shared memory, still to be multiplied.
fn receive_and_multiply_to_last_slab(step: u32, corner: vec2u) {
    let first = place(step, corner.x, 0u);
    clear_sums();
    for (var slab = 0u; slab < HELD_SLABS; slab++) {
        if step > params.span.x { await_all(first, slab); }
        share_slab(slab);
        if slab + 1u < HELD_SLABS {
            request(first, slab + 1u, true);
            multiply(slab);
        }
    }
}

fn is_unwritten(packet: vec4u) -> bool {
    if PER_PACKET == 4u { return any(packet == vec4u(UNWRITTEN)); }
    // Subtracting 1 from a half of the complement borrows only where that half was all ones.
    let borrows = (~packet - 0x00010001u) & packet;
    return ((borrows.x | borrows.y | borrows.z | borrows.w) & 0x80008000u) != 0u;
}

// Asks again until all has come. Asking only for what is missing would take a trip for each packet.
fn await_all(first: Place, slab: u32) {
    for (var spin = 1u; !gave_up; spin++) {
        var missing = false;
        for (var i = 0u; i < LOADS; i++) { missing |= is_unwritten(received[i]); }
        if !missing { break; }
        request(first, slab, false);
        if spin % SPINS_BETWEEN_LOOKS == 0u && given(params.flag_at) {
            if spin >= SPINS { atomicStore(&flag[params.flag_at], 1u); }
            gave_up = spin >= SPINS || atomicLoad(&flag[params.flag_at]) != 0u;
        }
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
