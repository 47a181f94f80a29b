// One step of the state, or of its gradient, for `steps.wgsl`, which tells the `step_of` each turn.
//
// The columns of the state do not depend on one another. A lane group holds two in registers, since reading the inputs
// takes longer than one column's arithmetic. The inputs pass through shared memory a tile of steps at a time.

#import common/float_lanes
#import matrix_state/inputs
#import matrix_state/vector name=q layout=q place=Q through=vec4f
#import matrix_state/vector name=k layout=k place=K through=vec4f
#import matrix_state/vector name=decay layout=keys place=DECAY through=exp_or_nan
#import matrix_state/vector name=a layout=keys place=A through=vec4f
#import matrix_state/vector name=b layout=keys place=B through=vec4f

const THREADS = 128u;

override TILE: u32;
override IN_QUADS: bool;

override PAIRS = THREADS / LANE_GROUP;
override OWN_QUADS = (KEY_WIDTH + 4u * LANE_GROUP - 1u) / (4u * LANE_GROUP);
override QUADS = OWN_QUADS * LANE_GROUP;
override TILE_QUADS = TILE * QUADS;
override FETCHES = (TILE_QUADS + THREADS - 1u) / THREADS;
override TILE_PAIRS = TILE * PAIRS;
override OWN_PAIRS = (TILE_PAIRS + THREADS - 1u) / THREADS;
// The padding spreads a lane group over the banks.
override RESULT_PITCH = TILE_PAIRS + 2u;
override ALL_RESULTS = (LANE_GROUP + 1u) * RESULT_PITCH;

// The places of the vectors in shared memory.
const Q = 0u;
const K = 1u;
const DECAY = 2u;
override A = DECAY + DECAY_KIND / FOR_EACH_KEY;
override B = A + 1u;
override ALL_QUADS = (A + 2u * (RULE / LOW_RANK)) * TILE_QUADS;

struct Gates { decay: f32, beta: f32, resets: u32 }

// Of a step, for both columns. `solved` is the error that beta scales, or the factor of b, and otherwise v. Backward, y is
// the gradient of v, and `solved` is its own.
struct Results { y: vec2f, solved: vec2f }

var<workgroup> vectors: array<vec4f, ALL_QUADS>;
var<workgroup> gates: array<Gates, TILE>;
// Each lane's terms of y, which no step waits for, and then what was solved.
var<workgroup> results: array<vec2f, ALL_RESULTS>;

var<private> plane: Plane;
var<private> live: u32;
var<private> state: array<mat2x4f, OWN_QUADS>;
var<private> gate_bits: vec3u;

fn own_quad(i: u32) -> u32 { return i * LANE_GROUP + thread % LANE_GROUP; }

fn fetch_inputs(first_turn: u32) {
    fetch_q(first_turn);
    fetch_k(first_turn);
    if decays(FOR_EACH_KEY) { fetch_decay(first_turn); }
    if is_low_rank() {
        fetch_a(first_turn);
        fetch_b(first_turn);
    }
    let step = step_of(first_turn + thread % TILE);
    gate_bits = vec3u(0u, 0u, u32(starts_anew(plane, step)));
    if decays(FOR_EACH_HEAD) { gate_bits.x = word_of_decay(place_of(plane, step)); }
    if is_delta() { gate_bits.y = word_of_beta(place_of(plane, step)); }
}

fn stash_inputs(first_turn: u32) {
    stash_q();
    stash_k();
    if DECAY_KIND == FOR_EACH_KEY { stash_decay(); }
    if RULE == LOW_RANK {
        stash_a();
        stash_b();
    }
    let place = place_of(plane, step_of(first_turn + thread % TILE));
    if thread < TILE { gates[thread] = Gates(exp_or_nan(vec4f(widen_decay(gate_bits.x, place))).x, widen_beta(gate_bits.y, place), gate_bits.z); }
}

fn vector_of(vector: u32, turn: u32, quad: u32) -> vec4f { return vectors[vector * TILE_QUADS + turn * QUADS + quad]; }

fn decay_of(turn: u32, quad: u32) -> vec4f {
    if DECAY_KIND == FOR_EACH_KEY { return vector_of(DECAY, turn, quad); }
    return vec4f(select(1.0, gates[turn].decay, DECAY_KIND == FOR_EACH_HEAD));
}

// This lane's part of the state's product with a vector.
fn terms_of(vector: u32, turn: u32) -> vec2f {
    var terms = mat2x4f();
    for (var i = 0u; i < OWN_QUADS; i++) {
        let factors = vector_of(vector, turn, own_quad(i));
        terms = mat2x4f(terms[0] + factors * state[i][0], terms[1] + factors * state[i][1]);
    }
    return vec2f(dot(terms[0], vec4f(1.0)), dot(terms[1], vec4f(1.0)));
}

fn add_to_state(vector: u32, turn: u32, values: vec2f) {
    for (var i = 0u; i < OWN_QUADS; i++) {
        let factors = vector_of(vector, turn, own_quad(i));
        state[i] = mat2x4f(state[i][0] + factors * values.x, state[i][1] + factors * values.y);
    }
}

fn apply_decay(turn: u32) {
    for (var i = 0u; i < OWN_QUADS; i++) {
        let factors = decay_of(turn, own_quad(i));
        state[i] = mat2x4f(state[i][0] * factors, state[i][1] * factors);
    }
}

fn apply_reset(turn: u32) {
    if !given(params.resets_at) || gates[turn].resets == 0u { return; }
    for (var i = 0u; i < OWN_QUADS; i++) { state[i] = mat2x4f(); }
}

fn leave_results(turn: u32, own: Results) {
    let pair = turn * PAIRS + thread / LANE_GROUP;
    results[thread % LANE_GROUP * RESULT_PITCH + pair] = own.y;
    if thread % LANE_GROUP == 0u { results[LANE_GROUP * RESULT_PITCH + pair] = own.solved; }
}

// After a barrier, for a place in [turn, pair].
fn results_of(pair: u32) -> Results {
    var y = vec2f();
    for (var lane = 0u; lane < LANE_GROUP; lane++) { y += results[lane * RESULT_PITCH + pair]; }
    return Results(y, results[LANE_GROUP * RESULT_PITCH + pair]);
}

fn step_forward(turn: u32, v: vec2f) {
    apply_reset(turn);
    var solved = v;
    if RULE == LOW_RANK { solved = lane_group_sums(terms_of(A, turn)); }
    apply_decay(turn);
    if RULE == DELTA { solved = v - lane_group_sums(terms_of(K, turn)); }
    add_to_state(K, turn, select(v, gates[turn].beta * solved, RULE == DELTA));
    if RULE == LOW_RANK { add_to_state(B, turn, solved); }
    leave_results(turn, Results(terms_of(Q, turn), solved));
}

fn step_backward(turn: u32, d_y: vec2f) {
    add_to_state(Q, turn, d_y);
    let d_v = terms_of(K, turn) * select(1.0, gates[turn].beta, RULE == DELTA);
    var d_solved = vec2f();
    if RULE == LOW_RANK { d_solved = lane_group_sums(terms_of(B, turn)); }
    if RULE == DELTA {
        d_solved = lane_group_sums(d_v);
        add_to_state(K, turn, -d_solved);
    }
    apply_decay(turn);
    if RULE == LOW_RANK { add_to_state(A, turn, d_solved); }
    apply_reset(turn);
    leave_results(turn, Results(d_v, d_solved));
}
