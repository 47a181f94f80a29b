// Sends a stage's messages, and reads those of the stage before in vectors of 16 bytes.
//
// On the resident path plain loads race with the stores, by Vulkan's memory model. Atomics do not.

// Of a binding, whose size in bytes is a u32.
const MOST_VECTORS = 1u << 28u;

// Whether the batch is a multiple of ROWS, which spares each load a test.
override FULL_TILES: bool;

override VECTORS = OUTGOING_WIDTH / PER_VECTOR;
override LOADS = (ROWS * K_TILE + THREADS - 1u) / THREADS;

struct Params { incoming_at: u32 }

#if atomic_messages
#import common/polling name=incoming

// The messages that go out are here too.
@group(0) @binding(1) var<storage, read_write> incoming: array<atomic<u32>>; // [slot][row][word]
#else
@group(0) @binding(1) @coherent @volatile var<storage, read> incoming: array<vec4u>; // [slot][row][vector]
// For the first look, whose loads drivers then issue together. A cache can only be behind, with the sentinel.
@group(0) @binding(1) var<storage, read> incoming_cached: array<vec4u>;
#endif

var<private> received: array<vec4u, LOADS>;

fn vector_offset(i: u32) -> u32 { return dot(vector_to_load(i), vec2u(VECTORS, 1u)); }

// Starts to fill `received` for the tile whose first row is `first`. What lies outside the history is zero.
fn request(first: Place, k_tile: u32, may_be_cached: bool) {
    // The remainder tells the compiler that no sum wraps, so that all loads can share one address.
    let origin = (params.incoming_at / PER_VECTOR + incoming_row(first) * VECTORS + block_of(first.stage) / PER_VECTOR + k_tile * K_TILE + vector_offset(0u)) % MOST_VECTORS;
    for (var i = 0u; i < LOADS; i++) {
        let own = vector_to_load(i);
        received[i] = vec4u();
        if own.x < select(min(ROWS, params.batch - first.row), ROWS, FULL_TILES) && own.y + k_tile * K_TILE < of_stage(STAGE_VECTORS, first.stage) && !takes_statistics(first.stage) {
            let at = origin + (vector_offset(i) - vector_offset(0u));
#if atomic_messages
            for (var word = 0u; word < 4u; word++) { received[i][word] = poll_incoming(4u * at + word); }
#else
            if may_be_cached { received[i] = incoming_cached[at]; } else { received[i] = incoming[at]; }
#endif
        }
    }
}

fn word_in_history(first: Place, row: u32, word: u32) -> u32 {
    let at = word_of(params.incoming_at + incoming_block(first) + row * OUTGOING_WIDTH) + word;
#if atomic_messages
    return poll_incoming(at);
#else
    return incoming[at / 4u][at % 4u];
#endif
}

fn publish(at: Place, column: u32, value: f32) {
    let message = bitcast<f32>(message_bits(value));
#if atomic_messages
    // The sentinel is all ones, so this sets a word, or one half of it.
    let index = params.incoming_at + outgoing_block(at) + column;
    let half = ~((to_f16_bits(message) ^ 0xffffu) << (index % 2u * 16u));
    atomicAnd(&incoming[index / (PER_VECTOR / 4u)], select(half, bitcast<u32>(message), PER_VECTOR == 4u));
#else
    keep_at_hand(at.row, column, bitcast<u32>(value));
    if at.is_stored { store_outgoing(outgoing_block(at) + column, message); }
#endif
}

fn publish_word(at: Place, word: u32, bits: u32) {
#if atomic_messages
    atomicAnd(&incoming[word_of(params.incoming_at + outgoing_block(at)) + word], bits);
#else
    keep_at_hand(at.row, word, bits);
    if at.is_stored { outgoing[word_of(params.outgoing_at + outgoing_block(at)) + word] = bits; }
#endif
}
