// Reads the last stage's messages in packets of 16 bytes, and in a resident sweep waits for them.
//
// The tape starts filled with a sentinel, so a value is its own ready flag and a step costs one
// trip through the L2 cache. Vulkan does not promise that workgroups run at the same time, so every
// wait is bounded. A thread that gives up raises the flag, after which nobody waits: the sweep ends
// with wrong results, and the rescue redoes it.

const UNWRITTEN = 0xffffffffu;
const SPINS_BETWEEN_LOOKS = 16u;

// In a row of the tape, and of the weights.
override PACKETS: u32;
override SPINS: u32;
override PAUSE: u32;

override LOADS = (ROWS * SLAB + THREADS - 1u) / THREADS;

@group(0) @binding(1) @coherent @volatile var<storage, read> inbox: array<vec4u>; // [slot][row][packet]
// For the first look, whose loads drivers then issue together. A cache can only be behind, with the sentinel.
@group(0) @binding(1) var<storage, read> inbox_cached: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> flag: array<atomic<u32>>;

var<private> received: array<vec4u, LOADS>;
var<private> gave_up = false;

fn is_unwritten(packet: vec4u) -> bool {
    if PER_PACKET == 4u { return any(packet == vec4u(UNWRITTEN)); }
    // Subtracting 1 from a half of the complement borrows only where that half was all ones.
    let borrows = (~packet - 0x00010001u) & packet;
    return ((borrows.x | borrows.y | borrows.z | borrows.w) & 0x80008000u) != 0u;
}

// The row and the packet, within a slab of the tile, of the `i`th packet that this thread moves.
fn packet_to_load(i: u32) -> vec2u {
    if THREADS % SLAB == 0u { return vec2u(thread / SLAB + i * (THREADS / SLAB), thread % SLAB); }
    return vec2u((i * THREADS + thread) / SLAB, (i * THREADS + thread) % SLAB);
}

// Starts to fill `received` for the tile whose first row is `first`. What lies outside the tape is zero.
fn request(first: Place, slab: u32, may_be_cached: bool) {
    let origin = params.inbox_at / PER_PACKET + inbox_row(first) * PACKETS + slab * SLAB;
    for (var i = 0u; i < LOADS; i++) {
        let own = packet_to_load(i);
        received[i] = vec4u();
        if own.x < min(ROWS, params.batch - first.row) && own.y + slab * SLAB < PACKETS {
            let at = origin + own.x * PACKETS + own.y;
            if may_be_cached { received[i] = inbox_cached[at]; } else { received[i] = inbox[at]; }
        }
    }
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
    if MODE != RESIDENT || PAUSE == 0u { return 0u; }
    var count = step % 2u;
    while count < PAUSE + step % 2u { count = u32(sqrt(f32(count * count)) + 1.5); }
    return count - PAUSE - step % 2u;
}
