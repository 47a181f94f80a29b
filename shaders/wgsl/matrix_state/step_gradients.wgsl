// The gradients of q, k, the decay, a and b, which are sums over the columns of the state.
//
// Once `steps.wgsl` has left its sums, no element of the state depends on another. So a thread takes one key through one chunk, forward
// from a checkpoint of the state and back from one of its gradient, for each column in turn. Nothing is divided by a decay.

#import common/elements_in name=d_y slot=7
#import matrix_state/inputs

const THREADS = 128u;

override D_Y_TYPE: u32;
override PARTS = 3u + 2u * (RULE / LOW_RANK);

struct Params { sums_at: u32, d_sums_at: u32, states_at: u32, d_states_at: u32, gradients_at: u32 }

@group(0) @binding(8) var<storage, read> sums: array<f32>;
@group(0) @binding(9) var<storage, read> d_sums: array<f32>;
@group(0) @binding(10) var<storage, read> states: array<f32>;
@group(0) @binding(11) var<storage, read> d_states: array<f32>;
@group(0) @binding(12) var<storage, read_write> gradients: array<f32>; // [row, step, head, part, key]

// One key's inputs of a step, or their gradients.
struct Key { q: f32, k: f32, decay: f32, a: f32, b: f32 }

var<private> keys: array<Key, CHUNK>;
var<private> d_keys: array<Key, CHUNK>;
var<private> before: array<f32, CHUNK>;

// With the factor of the decay.
fn key_at(place: u32, key: u32) -> Key {
    var found = Key(0.0, 0.0, 1.0, 0.0, 0.0);
    found.q = as_float(Q_TYPE, load_q(Q_TYPE, place / SHARING.x * KEY_WIDTH + key));
    found.k = as_float(K_TYPE, load_k(K_TYPE, place / SHARING.y * KEY_WIDTH + key));
    if decays(FOR_EACH_HEAD) || decays(FOR_EACH_KEY) {
        let bits = load_decay(DECAY_TYPE, select(place, place * KEY_WIDTH + key, DECAY_KIND == FOR_EACH_KEY));
        found.decay = exp_or_nan(as_floats(DECAY_TYPE, bits.xxxx)).x;
    }
    if is_low_rank() {
        found.a = as_float(A_TYPE, load_a(A_TYPE, place * KEY_WIDTH + key));
        found.b = as_float(B_TYPE, load_b(B_TYPE, place * KEY_WIDTH + key));
    }
    return found;
}

fn sums_of(element: u32) -> vec2f { return vec2f(sums[params.sums_at + 2u * element], sums[params.sums_at + 2u * element + 1u]); }

// Gives the state after step `t` of the chunk.
fn step_forward(t: u32, element: u32) -> f32 {
    var state = keys[t].decay * before[t] + keys[t].k * sums_of(element).x;
    if RULE == LOW_RANK { state += keys[t].b * sums_of(element).y; }
    d_keys[t].q += state * as_float(D_Y_TYPE, load_d_y(D_Y_TYPE, element));
    return state;
}

// From the gradient of that state to the gradient of the one before.
fn step_backward(t: u32, element: u32, d_later: f32) -> f32 {
    let factors = sums_of(element);
    let d_factors = vec2f(d_sums[params.d_sums_at + 2u * element], d_sums[params.d_sums_at + 2u * element + 1u]);
    let d_state = d_later + keys[t].q * as_float(D_Y_TYPE, load_d_y(D_Y_TYPE, element));
    let decayed = keys[t].decay * before[t];
    var d_decayed = d_state;
    d_keys[t].k += d_state * factors.x;
    if RULE == DELTA {
        d_keys[t].k -= decayed * d_factors.x;
        d_decayed -= keys[t].k * d_factors.x;
    }
    d_keys[t].decay += d_decayed * decayed;
    if RULE != LOW_RANK { return keys[t].decay * d_decayed; }
    d_keys[t].a += before[t] * d_factors.y;
    d_keys[t].b += d_state * factors.y;
    return keys[t].decay * d_decayed + keys[t].a * d_factors.y;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let key = flat_thread(id) % KEY_WIDTH;
    let matrix = flat_thread(id) / KEY_WIDTH;
    let chunks = div_ceil(params.steps, CHUNK);
    let plane = Plane(matrix / params.heads / chunks, matrix % params.heads);
    if plane.row >= params.rows { return; }
    let chunk = matrix / params.heads % chunks;
    let first = chunk * CHUNK;
    let live = max(live_steps(plane.row), first) - first;
    var reset_bits = 0u;
    for (var t = 0u; t < CHUNK; t++) {
        keys[t] = Key();
        d_keys[t] = Key();
        if t < live {
            keys[t] = key_at(place_of(plane, first + t), key);
            reset_bits |= u32(starts_anew(plane, first + t)) << t;
        }
    }
    let columns = select(0u, VALUE_WIDTH, live > 0u);
    for (var column = 0u; column < columns; column++) {
        let kept = checkpoint_of(plane, chunk) + column * KEY_WIDTH + key;
        var state = states[params.states_at + kept];
        var d_state = d_states[params.d_states_at + kept];
        for (var t = 0u; t < CHUNK; t++) {
            before[t] = select(state, 0.0, (reset_bits >> t) % 2u == 1u);
            if t < live { state = step_forward(t, place_of(plane, first + t) * VALUE_WIDTH + column); }
        }
        for (var turn = 0u; turn < CHUNK; turn++) {
            let t = CHUNK - 1u - turn;
            if t < live { d_state = step_backward(t, place_of(plane, first + t) * VALUE_WIDTH + column, d_state); }
            d_state = select(d_state, 0.0, (reset_bits >> t) % 2u == 1u);
        }
    }
    for (var t = 0u; t < CHUNK; t++) {
        var parts = array(d_keys[t].q, d_keys[t].k, d_keys[t].decay, d_keys[t].a, d_keys[t].b);
        for (var part = 0u; part < PARTS; part++) {
            if first + t < params.steps { gradients[params.gradients_at + (place_of(plane, first + t) * PARTS + part) * KEY_WIDTH + key] = parts[part]; }
        }
    }
}
