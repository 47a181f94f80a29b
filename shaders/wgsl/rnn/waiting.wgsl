// How resident groups wait for one another.
//
// The history starts filled with a sentinel, so a value is its own ready flag and a step costs one
// trip through the L2 cache. Vulkan does not promise that workgroups run at the same time, so every
// wait is bounded. A thread that gives up raises the flag, after which nobody waits: the sweep ends
// with wrong results, and the rescue redoes it.

const SPINS_BETWEEN_LOOKS = 16u;

override SPINS: u32;

struct Params { flag_at: u32 }

@group(0) @binding(4) var<storage, read_write> flag: array<atomic<u32>>;

var<private> gave_up = false;

fn is_unwritten(vector: vec4u) -> bool {
    if PER_VECTOR == 4u { return any(vector == vec4u(UNWRITTEN)); }
    // Subtracting 1 from a half of the complement borrows only where that half was all ones.
    let borrows = (~vector - 0x00010001u) & vector;
    return ((borrows.x | borrows.y | borrows.z | borrows.w) & 0x80008000u) != 0u;
}

fn is_any_missing() -> bool {
    // Most values are under 2, and so lack a bit that the sentinel has. That is quicker to see.
    var bits = 0u;
    for (var i = 0u; i < LOADS; i++) { bits |= received[i].x | received[i].y | received[i].z | received[i].w; }
    if (bits & select(0x40004000u, 0x40000000u, PER_VECTOR == 4u)) == 0u { return false; }
    var missing = false;
    for (var i = 0u; i < LOADS; i++) { missing |= is_unwritten(received[i]); }
    return missing;
}

// Asks for all of a k-tile, since asking only for what is missing would take a trip for each vector.
// A dispatch's first step does not wait: its messages were there before, and may hold any bits.
fn ask_again(first: Place, k_tile: u32, spin: u32) {
    request(first, k_tile, false);
    waits_on(spin);
}

fn waits_on(spin: u32) -> bool {
    if spin % SPINS_BETWEEN_LOOKS == 0u && given(params.flag_at) {
        if spin >= SPINS { atomicStore(&flag[params.flag_at], 1u); }
        gave_up = spin >= SPINS || atomicLoad(&flag[params.flag_at]) != 0u;
    }
    return !gave_up;
}

fn term_word(first: Place, row: u32, word: u32) -> u32 { return word_in_history(first, row, word); }
