// Threefry-4x32 with 12 rounds (Salmon, Moraes, Dror and Shaw, 2011). It has no state, so the
// backward pass can draw the forward pass's numbers again, and it needs no wide multiply.

@group(0) @binding($slot) var<storage, read> counter: array<u32>;

const ROTATIONS = array(
    vec2u(10u, 26u), vec2u(11u, 21u), vec2u(13u, 27u), vec2u(23u, 5u),
    vec2u(6u, 20u), vec2u(17u, 11u), vec2u(25u, 10u), vec2u(18u, 20u),
);
const KEY_PARITY = 0x1bd11bdau;

// Four numbers, uniform strictly between 0 and 1.
fn random_quad(index: vec3u) -> vec4f {
    let seed = params.seed;
    var key = vec4u(seed, 0u);
    var next_key = KEY_PARITY ^ seed.x ^ seed.y ^ seed.z;
    var state = vec4u(index, counter[params.counter_at]) + key;
    for (var round = 0u; round < 12u; round++) {
        let sums = state.xz + state.yw;
        let turn = ROTATIONS[round % 8u];
        let mixed = ((state.yw << turn) | (state.yw >> (32u - turn))) ^ sums;
        state = vec4u(sums.x, mixed.y, sums.y, mixed.x);
        if round % 4u == 3u {
            let oldest = key.x;
            key = vec4u(key.yzw, next_key);
            next_key = oldest;
            state += key + vec4u(0u, 0u, 0u, round / 4u + 1u);
        }
    }
    return (vec4f(state >> vec4u(9u)) + 0.5) * 0x1p-23f;
}
