// The gradients of all inputs but v, from the checkpoints of `steps.wgsl`. They are sums over the columns of the state. Once both passes have kept
// what they solved, no key depends on another, so a thread takes one key through one chunk. For each pair of columns in turn, it goes
// forward from the state's checkpoint and back from its gradient's.

#import matrix_state/checkpoints
#import matrix_state/keys

const THREADS = 128u;

struct Params { kept_at: u32, d_kept_at: u32 }

@group(0) @binding(14) var<storage, read> kept: array<vec2f>;
@group(0) @binding(15) var<storage, read> d_kept: array<vec2f>;

var<private> d_keys: array<Key, CHUNK>;
var<private> before: array<vec2f, CHUNK>;
var<private> betas: array<f32, CHUNK>;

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
