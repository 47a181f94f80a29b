// Brings a tile of steps of one vector of keys to registers, and later from there to shared memory.

var<private> $name_bits: array<vec4u, FETCHES>;

fn fetch_$name(first_turn: u32) {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        let start = start_of_$layout(plane, step_of(first_turn + index / QUADS));
        let keys = 4u * (index % QUADS) + IN_QUAD;
        if IN_QUADS {
            $name_bits[i] = fetch_quad_of_$name(start + min(keys.x, KEY_WIDTH - 4u));
        } else {
            for (var e = 0u; e < 4u; e++) { $name_bits[i][e] = bitcast<u32>(element_of_$name(start + min(keys[e], KEY_WIDTH - 1u))); }
        }
    }
}

fn stash_$name() {
    for (var i = 0u; i < FETCHES; i++) {
        let index = i * THREADS + thread;
        let values = $through(select(bitcast<vec4f>($name_bits[i]), widen_quad_of_$name($name_bits[i]), IN_QUADS));
        if index < TILE_QUADS { vectors[$place * TILE_QUADS + index] = select(vec4f(), values, 4u * (index % QUADS) + IN_QUAD < vec4u(KEY_WIDTH)); }
    }
}
