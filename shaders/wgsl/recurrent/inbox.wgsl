// Reads the last stage's messages in packets of 16 bytes, and in a resident sweep waits for them.
//
// The tape starts filled with a sentinel, so a value is its own ready flag and a step costs one
// trip through the L2 cache. Vulkan does not promise that workgroups run at the same time, so every
// wait is bounded. A thread that gives up raises the flag, after which nobody waits: the sweep ends
// with wrong results, and the rescue redoes it.

const UNWRITTEN = 0xffffffffu;
const SPINS_BETWEEN_LOOKS = 8u;

// In a row of the tape, and of the weights.
override PACKETS: u32;
override SPINS: u32;

@group(0) @binding(1) @coherent @volatile var<storage, read> inbox: array<vec4u>; // [slot][row][packet]
@group(0) @binding(4) var<storage, read_write> flag: array<atomic<u32>>;

var<private> received: array<vec4u, LOADS>;
var<private> gave_up = false;

fn is_unwritten(packet: vec4u) -> bool {
    if PER_PACKET == 4u { return any(packet == vec4u(UNWRITTEN)); }
    // Subtracting 1 from a half of the complement borrows only where that half was all ones.
    let borrows = (~packet - 0x00010001u) & packet;
    return ((borrows.x | borrows.y | borrows.z | borrows.w) & 0x80008000u) != 0u;
}

// Fills `received` for the tile whose first row is `first`. What lies outside the tape is zero.
fn receive(first: Place, slab: u32, waits: bool) {
    for (var spin = 1u; ; spin++) {
        // All loads are issued before any is tested, so that they share one round trip.
        for (var i = 0u; i < LOADS; i++) {
            let wanted = packet_to_load(i) + vec2u(0u, slab * SLAB);
            received[i] = vec4u();
            if wanted.x < min(ROWS, params.batch - first.row) && wanted.y < PACKETS {
                received[i] = inbox[params.inbox_at / PER_PACKET + (inbox_row(first) + wanted.x) * PACKETS + wanted.y];
            }
        }
        if !waits || gave_up { break; }
        var missing = false;
        for (var i = 0u; i < LOADS; i++) { missing |= is_unwritten(received[i]); }
        if !missing { break; }
        if spin % SPINS_BETWEEN_LOOKS == 0u && given(params.flag_at) {
            if spin >= SPINS { atomicStore(&flag[params.flag_at], 1u); }
            gave_up = spin >= SPINS || atomicLoad(&flag[params.flag_at]) != 0u;
        }
    }
}
