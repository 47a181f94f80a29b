// Sends a stage's messages, and reads those of the stage before in packets of 16 bytes.
//
// On the resident path plain loads race with the stores, by Vulkan's memory model. Atomics do not.

// In a row of the history, and of the weights.
override PACKETS: u32;

override LOADS = (ROWS * SLAB + THREADS - 1u) / THREADS;

struct Params { incoming_at: u32 }

#if atomic_messages
#import common/polling name=incoming

// A resident sweep has one stage, so the messages that go out are here too.
@group(0) @binding(1) var<storage, read_write> incoming: array<atomic<u32>>; // [slot][row][word]
#else
@group(0) @binding(1) @coherent @volatile var<storage, read> incoming: array<vec4u>; // [slot][row][packet]
// For the first look, whose loads drivers then issue together. A cache can only be behind, with the sentinel.
@group(0) @binding(1) var<storage, read> incoming_cached: array<vec4u>;
#endif

var<private> received: array<vec4u, LOADS>;

// The row and the packet, within a slab of the tile, of the `i`th packet that this thread moves.
fn packet_to_load(i: u32) -> vec2u {
    if THREADS % SLAB == 0u { return vec2u(thread / SLAB + i * (THREADS / SLAB), thread % SLAB); }
    return vec2u((i * THREADS + thread) / SLAB, (i * THREADS + thread) % SLAB);
}

// Starts to fill `received` for the tile whose first row is `first`. What lies outside the history is zero.
fn request(first: Place, slab: u32, may_be_cached: bool) {
    let origin = params.incoming_at / PER_PACKET + incoming_row(first) * PACKETS + slab * SLAB;
    for (var i = 0u; i < LOADS; i++) {
        let own = packet_to_load(i);
        received[i] = vec4u();
        if own.x < min(ROWS, params.batch - first.row) && own.y + slab * SLAB < PACKETS {
            let at = origin + own.x * PACKETS + own.y;
#if atomic_messages
            for (var word = 0u; word < 4u; word++) { received[i][word] = poll_incoming(4u * at + word); }
#else
            if may_be_cached { received[i] = incoming_cached[at]; } else { received[i] = incoming[at]; }
#endif
        }
    }
}

// A NaN loses its sign, so that no value can be taken for the sentinel.
fn publish(at: Place, column: u32, value: f32) {
    let message = bitcast<f32>(bitcast<u32>(value) & select(~0u, ~SIGN, is_nan(value)));
#if atomic_messages
    // The sentinel is all ones, so this sets a word, or one half of it.
    let index = params.incoming_at + at.later * OUTGOING_WIDTH + column;
    let half = ~((to_f16_bits(message) ^ 0xffffu) << (index % 2u * 16u));
    atomicAnd(&incoming[index / (PER_PACKET / 4u)], select(half, bitcast<u32>(message), PER_PACKET == 4u));
#else
    store_outgoing(at.later * OUTGOING_WIDTH + column, message);
    keep_at_hand(at.row, column, message);
#endif
}
