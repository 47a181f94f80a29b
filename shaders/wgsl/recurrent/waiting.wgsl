// How resident groups wait for one another.
//
// The history starts filled with a sentinel, so a value is its own ready flag and a step costs one
// trip through the L2 cache. Vulkan does not promise that workgroups run at the same time, so every
// wait is bounded. A thread that gives up raises the flag, after which nobody waits: the sweep ends
// with wrong results, and the rescue redoes it.

const UNWRITTEN = 0xffffffffu;
const SPINS_BETWEEN_LOOKS = 16u;

override SPINS: u32;

struct Params { flag_at: u32 }

@group(0) @binding(4) var<storage, read_write> flag: array<atomic<u32>>;

var<private> gave_up = false;

// Waits for a slab that was requested, shares it, and requests the next.
fn receive_slab(step: u32, first: Place, slab: u32) {
    if step > params.span.x { await_all(first, slab); }
    share_slab(slab);
    if slab + 1u < HELD_SLABS { request(first, slab + 1u, true); }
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
