// Takes the state through time a step at a time, or its gradient back.
//
// The columns of the state do not depend on one another. A lane group holds one in registers, and a workgroup has some of one head.
// The inputs pass through shared memory a tile of steps at a time, while the next tile is in flight.

#aliased
#import common/elements_in name=beta slot=7
#import common/elements_in name=x slot=8
#import common/elements_out name=y slot=9
#import common/lane_group
#import matrix_state/inputs
#import matrix_state/vector name=q type=Q_TYPE sharing=SHARING.x place=0u through=vec4f
#import matrix_state/vector name=k type=K_TYPE sharing=SHARING.y place=1u through=vec4f
#import matrix_state/vector name=decay type=DECAY_TYPE sharing=1u place=2u through=exp_or_nan
#import matrix_state/vector name=a type=A_TYPE sharing=1u place=A_PLACE through=vec4f
#import matrix_state/vector name=b type=B_TYPE sharing=1u place=B_PLACE through=vec4f
#import vkseq/fault name=fault slot=14

const THREADS = 128u;
const IN_QUAD = vec4u(0u, 1u, 2u, 3u);

// Then x is the gradient of y. Otherwise it is v.
override BACKWARD: bool;
override TILE: u32;
override IN_QUADS: bool;
override BETA_TYPE: u32;
override X_TYPE: u32;
override Y_TYPE: u32;
// Whether `states` takes the state after every step, as [row, step, head, key, value], and not checkpoints.
override KEEPS_ALL: bool;

override COLUMNS = THREADS / LANE_GROUP;
override OWN_QUADS = (KEY_WIDTH + 4u * LANE_GROUP - 1u) / (4u * LANE_GROUP);
override QUADS = OWN_QUADS * LANE_GROUP;
override TILE_QUADS = TILE * QUADS;
override FETCHES = (TILE_QUADS + THREADS - 1u) / THREADS;
override TILE_COLUMNS = TILE * COLUMNS;
override X_FETCHES = (TILE_COLUMNS + THREADS - 1u) / THREADS;
override A_PLACE = 2u + DECAY_KIND / FOR_EACH_KEY;
override B_PLACE = A_PLACE + 1u;
override ALL_QUADS = (A_PLACE + 2u * (RULE / LOW_RANK)) * TILE_QUADS;

struct Params {
    sums_at: u32,
    first_at: u32,
    last_at: u32,
    states_at: u32,
    first_row: u32,
}

// For each step and column: the factor of k, and that of b or the error that beta scales. Backward, it has their gradients.
@group(0) @binding(10) var<storage, read_write> sums: array<f32>;
@group(0) @binding(11) var<storage, read> first: array<f32>;
@group(0) @binding(12) var<storage, read_write> last: array<f32>;
@group(0) @binding(13) var<storage, read_write> states: array<f32>;

struct Gates { decay: f32, beta: f32, resets: u32 }

var<workgroup> vectors: array<vec4f, ALL_QUADS>;
var<workgroup> tile_of_x: array<f32, TILE_COLUMNS>;
var<workgroup> tile_of_gates: array<Gates, TILE>;

var<private> plane: Plane;
var<private> first_column: u32;
var<private> live: u32;
var<private> state: array<vec4f, OWN_QUADS>;
var<private> x_bits: array<u32, X_FETCHES>;
var<private> gate_bits: vec3u;

fn own_quad(i: u32) -> u32 { return i * LANE_GROUP + thread % LANE_GROUP; }

fn own_column() -> u32 { return first_column + thread / LANE_GROUP; }

// Turns past the last repeat it, so that loads need no test.
fn step_of(turn: u32) -> u32 {
    let last_turn = max(live, 1u) - 1u;
    return select(min(turn, last_turn), last_turn - min(turn, last_turn), BACKWARD);
}

fn fetch(first_turn: u32) {
    fetch_q(first_turn);
    fetch_k(first_turn);
    if decays(FOR_EACH_KEY) { fetch_decay(first_turn); }
    if is_low_rank() {
        fetch_a(first_turn);
        fetch_b(first_turn);
    }
    for (var i = 0u; i < X_FETCHES; i++) {
        let index = i * THREADS + thread;
        x_bits[i] = load_x(X_TYPE, place_of(plane, step_of(first_turn + index / COLUMNS)) * VALUE_WIDTH + min(first_column + index % COLUMNS, VALUE_WIDTH - 1u)).x;
    }
    let step = step_of(first_turn + thread % TILE);
    gate_bits = vec3u(0u, 0u, u32(starts_anew(plane, step)));
    if decays(FOR_EACH_HEAD) { gate_bits.x = load_decay(DECAY_TYPE, place_of(plane, step)).x; }
    if RULE == DELTA && given(params.beta_at) { gate_bits.y = load_beta(BETA_TYPE, place_of(plane, step)).x; }
}

fn stash() {
    stash_q();
    stash_k();
    if DECAY_KIND == FOR_EACH_KEY { stash_decay(); }
    if RULE == LOW_RANK {
        stash_a();
        stash_b();
    }
    for (var i = 0u; i < X_FETCHES; i++) {
        if i * THREADS + thread < TILE_COLUMNS { tile_of_x[i * THREADS + thread] = as_float(X_TYPE, vec2u(x_bits[i], 0u)); }
    }
    let factor = exp_or_nan(as_floats(DECAY_TYPE, gate_bits.xxxx)).x;
    if thread < TILE { tile_of_gates[thread] = Gates(factor, as_float(BETA_TYPE, vec2u(gate_bits.y, 0u)), gate_bits.z); }
}

fn column_sum(terms: vec4f) -> f32 { return bitcast<f32>(lane_group_reduce(SUM, vec2u(bitcast<u32>(dot(terms, vec4f(1.0))), 0u)).x); }

fn apply_decay(turn: u32) {
    for (var i = 0u; i < OWN_QUADS; i++) {
        if DECAY_KIND == FOR_EACH_KEY { state[i] *= decay_of(turn, i); }
        if DECAY_KIND == FOR_EACH_HEAD { state[i] *= tile_of_gates[turn].decay; }
    }
}

fn apply_reset(turn: u32) {
    if tile_of_gates[turn].resets == 0u { return; }
    for (var i = 0u; i < OWN_QUADS; i++) { state[i] = vec4f(); }
}

// Gives what goes to `sums`, and y.
fn step_forward(turn: u32, value: f32) -> vec3f {
    apply_reset(turn);
    var factors = vec2f(value, 0.0);
    var terms = vec4f();
    if RULE == LOW_RANK {
        for (var i = 0u; i < OWN_QUADS; i++) { terms += a_of(turn, i) * state[i]; }
        factors.y = column_sum(terms);
    }
    apply_decay(turn);
    if RULE == DELTA {
        for (var i = 0u; i < OWN_QUADS; i++) { terms += k_of(turn, i) * state[i]; }
        factors = (value - column_sum(terms)) * vec2f(tile_of_gates[turn].beta, 1.0);
    }
    terms = vec4f();
    for (var i = 0u; i < OWN_QUADS; i++) {
        state[i] += k_of(turn, i) * factors.x;
        if RULE == LOW_RANK { state[i] += b_of(turn, i) * factors.y; }
        terms += q_of(turn, i) * state[i];
    }
    return vec3f(factors, column_sum(terms));
}

// Gives the gradient of v first.
fn step_backward(turn: u32, d_y: f32) -> vec3f {
    var of_k = vec4f();
    var of_b = vec4f();
    for (var i = 0u; i < OWN_QUADS; i++) {
        state[i] += q_of(turn, i) * d_y;
        of_k += k_of(turn, i) * state[i];
        if RULE == LOW_RANK { of_b += b_of(turn, i) * state[i]; }
    }
    var d_factors = vec2f(column_sum(of_k));
    if RULE == LOW_RANK { d_factors.y = column_sum(of_b); }
    if RULE == DELTA {
        d_factors.x *= tile_of_gates[turn].beta;
        for (var i = 0u; i < OWN_QUADS; i++) { state[i] -= k_of(turn, i) * d_factors.x; }
    }
    apply_decay(turn);
    for (var i = 0u; i < OWN_QUADS; i++) {
        if RULE == LOW_RANK { state[i] += a_of(turn, i) * d_factors.y; }
    }
    apply_reset(turn);
    return vec3f(d_factors, 0.0);
}

fn has_element(i: u32, e: u32) -> bool { return 4u * own_quad(i) + e < KEY_WIDTH && own_column() < VALUE_WIDTH; }

// In a matrix of [key, value].
fn element_of(matrix: u32, i: u32, e: u32) -> u32 { return (matrix * KEY_WIDTH + 4u * own_quad(i) + e) * VALUE_WIDTH + own_column(); }

fn keep_state(step: u32) {
    for (var i = 0u; i < OWN_QUADS; i++) {
        for (var e = 0u; e < 4u; e++) {
            let in_checkpoint = checkpoint_of(plane, step / CHUNK) + own_column() * KEY_WIDTH + 4u * own_quad(i) + e;
            if has_element(i, e) { states[params.states_at + select(in_checkpoint, element_of(place_of(plane, step), i, e), KEEPS_ALL)] = state[i][e]; }
        }
    }
}

fn finish_step(step: u32, results: vec3f) {
    if KEEPS_ALL { keep_state(step); }
    if thread % LANE_GROUP > 0u || own_column() >= VALUE_WIDTH { return; }
    let at = place_of(plane, step) * VALUE_WIDTH + own_column();
    if given(params.y_at) { store_y(Y_TYPE, at, vec2u(float_bits(Y_TYPE, results.z), 0u)); }
    if given(params.sums_at) {
        sums[params.sums_at + 2u * at] = results.x;
        sums[params.sums_at + 2u * at + 1u] = results.y;
    }
}

fn take_step(first_turn: u32, turn: u32) {
    let step = step_of(first_turn + turn);
    let enters_chunk = select(step % CHUNK == 0u, (step + 1u) % CHUNK == 0u || step + 1u == live, BACKWARD);
    if !KEEPS_ALL && given(params.states_at) && enters_chunk { keep_state(step); }
    let given_value = tile_of_x[turn * COLUMNS + thread / LANE_GROUP];
    if BACKWARD { finish_step(step, step_backward(turn, given_value)); } else { finish_step(step, step_forward(turn, given_value)); }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    join_lane_group(id);
    let group = flat_group(id.group, id.groups);
    let matrix = group / div_ceil(VALUE_WIDTH, COLUMNS);
    first_column = group % div_ceil(VALUE_WIDTH, COLUMNS) * COLUMNS;
    plane = Plane(matrix / params.heads, matrix % params.heads);
    if plane.row >= params.rows { return; }
    if thread == 0u && !is_length(length_of(plane.row)) { note_fault(params.first_row + plane.row, length_of(plane.row)); }
    live = live_steps(plane.row);
    fetch(0u);
    for (var i = 0u; i < OWN_QUADS; i++) {
        state[i] = vec4f();
        for (var e = 0u; e < 4u; e++) {
            if given(params.first_at) && has_element(i, e) { state[i][e] = first[params.first_at + element_of(matrix, i, e)]; }
        }
    }
    for (var first_turn = 0u; first_turn < live; first_turn += TILE) {
        stash();
        workgroupBarrier();
        fetch(first_turn + TILE);
        let turns = min(TILE, live - first_turn);
        for (var turn = 0u; turn < turns; turn++) { take_step(first_turn, turn); }
        workgroupBarrier();
    }
    for (var step = live; step < params.steps; step++) { finish_step(step, vec3f()); }
    for (var i = 0u; i < OWN_QUADS; i++) {
        for (var e = 0u; e < 4u; e++) {
            if given(params.last_at) && has_element(i, e) { last[params.last_at + element_of(matrix, i, e)] = state[i][e]; }
        }
    }
}
