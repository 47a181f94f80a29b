// The gradients of all inputs but v, from the checkpoints of `steps.wgsl`. They are sums over the columns of the state. Once both passes have kept
// what they solved, no key depends on another, so a thread takes one key through one chunk. For each pair of columns in turn, it goes
// forward from the state's checkpoint and back from its gradient's.

#import matrix_state/checkpoints
#import matrix_state/inputs
#import matrix_state/key_gradients chunked=false

const THREADS = 128u;

struct Params { kept_at: u32, d_kept_at: u32 }

// One key's inputs of a step, with the factor of the decay; or their gradients. There the delta rule has that of beta k in `b`.
struct Key { q: f32, k: f32, decay: f32, a: f32, b: f32 }

@group(0) @binding(14) var<storage, read> kept: array<vec2f>;
@group(0) @binding(15) var<storage, read> d_kept: array<vec2f>;

var<private> keys: array<Key, CHUNK>;
// A bit for each step.
var<private> reset_bits: u32;
var<private> d_keys: array<Key, CHUNK>;
var<private> before: array<vec2f, CHUNK>;
var<private> betas: array<f32, CHUNK>;

fn is_reset(t: u32) -> bool { return (reset_bits >> t) % 2u == 1u; }

fn key_at(plane: Plane, step: u32, key: u32) -> Key {
    let at = start_of_keys(plane, step) + key;
    var found = Key(element_of_q(start_of_q(plane, step) + key), element_of_k(start_of_k(plane, step) + key), 1.0, 0.0, 0.0);
    if decays(FOR_EACH_HEAD) || decays(FOR_EACH_KEY) {
        found.decay = exp_or_nan(vec4f(element_of_decay(select(place_of(plane, step), at, DECAY_KIND == FOR_EACH_KEY)))).x;
    }
    if is_low_rank() {
        found.a = element_of_a(at);
        found.b = element_of_b(at);
    }
    return found;
}

// Only so many steps are live. The others change nothing.
fn load_keys(plane: Plane, first: u32, live: u32, key: u32) {
    reset_bits = 0u;
    for (var t = 0u; t < CHUNK; t++) {
        let step = min(first + t, params.steps - 1u);
        let found = key_at(plane, step, key);
        reset_bits |= u32(t < live && starts_anew(plane, step)) << t;
        let own = select(vec4f(), vec4f(found.q, found.k, found.a, found.b), t < live);
        keys[t] = Key(own.x, own.y, select(select(1.0, found.decay, t < live), 0.0, is_reset(t)), select(own.z, 0.0, is_reset(t)), own.w);
    }
}

fn beta_of(plane: Plane, step: u32, is_live: bool) -> f32 {
    if !is_delta() { return 0.0; }
    return select(0.0, element_of_beta(place_of(plane, min(step, params.steps - 1u))), is_live);
}

fn kept_of(at: u32) -> vec2f { return kept[params.kept_at / 2u + at]; }

fn d_kept_of(at: u32) -> vec2f { return d_kept[params.d_kept_at / 2u + at]; }

// Gives the state after step `t` of the chunk.
fn step_forward(t: u32, start: u32) -> vec2f {
    var state = keys[t].decay * before[t];
    if RULE != DELTA { state += keys[t].k * kept_of(start + KEPT_X + t); }
    if RULE != PLAIN { state += select(keys[t].b, betas[t] * keys[t].k, RULE == DELTA) * kept_of(start + KEPT_SOLVED + t); }
    d_keys[t].q += dot(state, d_kept_of(start + KEPT_X + t));
    return state;
}

// From the gradient of that state to the gradient of the one before.
fn step_backward(t: u32, start: u32, d_later: vec2f) -> vec2f {
    let d_state = d_later + keys[t].q * d_kept_of(start + KEPT_X + t);
    let d_solved = d_kept_of(start + KEPT_SOLVED + t);
    let decayed = keys[t].decay * before[t];
    var d_decayed = d_state;
    if RULE != PLAIN { d_keys[t].b += dot(d_state, kept_of(start + KEPT_SOLVED + t)); }
    if RULE == DELTA {
        d_keys[t].k -= dot(decayed, d_solved);
        d_decayed -= keys[t].k * d_solved;
    } else {
        d_keys[t].k += dot(d_state, kept_of(start + KEPT_X + t));
    }
    d_keys[t].decay += dot(d_decayed, decayed);
    if RULE != LOW_RANK { return keys[t].decay * d_decayed; }
    d_keys[t].a += dot(before[t], d_solved);
    return keys[t].decay * d_decayed + keys[t].a * d_solved;
}

fn store_gradients(plane: Plane, step: u32, key: u32, k: f32, beta: f32, d: Key) {
    if step >= params.steps { return; }
    let at = start_of_keys(plane, step) + key;
    store_d_q(at, d.q);
    store_d_k(at, select(d.k, d.k + beta * d.b, RULE == DELTA));
    if DECAY_KIND != NO_DECAY { store_d_decay(at, d.decay); }
    if RULE == DELTA { store_d_beta(at, k * d.b); }
    if RULE == LOW_RANK {
        store_d_a(at, d.a);
        store_d_b(at, d.b);
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let key = flat_thread(id) % KEY_WIDTH;
    let plane = plane_of(flat_thread(id) / KEY_WIDTH / chunk_count());
    if plane.row >= params.rows { return; }
    let chunk = flat_thread(id) / KEY_WIDTH % chunk_count();
    let first = chunk * CHUNK;
    let live = max(live_steps(plane.row), first) - first;
    load_keys(plane, first, live, key);
    for (var t = 0u; t < CHUNK; t++) {
        d_keys[t] = Key();
        betas[t] = beta_of(plane, first + t, t < live);
    }
    let pairs = select(0u, VALUE_PAIRS, live > 0u);
    for (var pair = 0u; pair < pairs; pair++) {
        let start = checkpoint_of(plane, chunk, pair);
        var state = kept_of(start + key);
        var d_state = d_kept_of(start + key);
        for (var t = 0u; t < CHUNK; t++) {
            before[t] = select(state, vec2f(), is_reset(t));
            if t < live { state = step_forward(t, start); }
        }
        for (var turn = 0u; turn < CHUNK; turn++) {
            let t = CHUNK - 1u - turn;
            if t < live { d_state = step_backward(t, start, d_state); }
            d_state = select(d_state, vec2f(), is_reset(t));
        }
    }
    for (var t = 0u; t < CHUNK; t++) { store_gradients(plane, first + t, key, keys[t].k, betas[t], d_keys[t]); }
}
