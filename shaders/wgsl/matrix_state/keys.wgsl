// The inputs of one key through one chunk of the form that takes a step at a time, and their gradients.

#import matrix_state/inputs
#import matrix_state/key_gradients chunked=false

// One key's inputs of a step, with the factor of the decay; or their gradients. There the delta rule has that of beta k in `b`.
struct Key { q: f32, k: f32, decay: f32, a: f32, b: f32 }

var<private> keys: array<Key, CHUNK>;
// A bit for each step.
var<private> reset_bits: u32;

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
