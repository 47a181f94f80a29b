// Reads the messages of the stage before, in packets of 16 bytes. A path imports `plain_messages` or
// `atomic_messages` to move them.

// In a row of the history, and of the weights.
override PACKETS: u32;

override LOADS = (ROWS * SLAB + THREADS - 1u) / THREADS;

struct Params { incoming_at: u32 }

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
            receive(i, origin + own.x * PACKETS + own.y, may_be_cached);
        }
    }
}
