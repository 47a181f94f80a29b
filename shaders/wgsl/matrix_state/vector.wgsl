// Brings a tile of steps of one vector of keys to registers, and later from there to shared memory.

var<private> $name_bits: array<vec4u, FETCHES>;

fn fetch_$name(first_turn: u32) {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        let start = place_of(plane, step_of(first_turn + index / QUADS)) / $sharing * KEY_WIDTH;
        let keys = 4u * (index % QUADS) + IN_QUAD;
        if IN_QUADS {
            $name_bits[i] = load_quad_$name($type, start + min(keys.x, KEY_WIDTH - 4u));
        } else {
            for (var e = 0u; e < 4u; e++) { $name_bits[i][e] = load_$name($type, start + min(keys[e], KEY_WIDTH - 1u)).x; }
        }
    }
}

fn stash_$name() {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        let values = $through(as_floats($type, $name_bits[i]));
        if index < TILE_QUADS { vectors[$place * TILE_QUADS + index] = select(vec4f(), values, 4u * (index % QUADS) + IN_QUAD < vec4u(KEY_WIDTH)); }
    }
}

// A thread's `i`th quad of it.
fn $name_of(turn: u32, i: u32) -> vec4f { return vectors[$place * TILE_QUADS + turn * QUADS + own_quad(i)]; }
