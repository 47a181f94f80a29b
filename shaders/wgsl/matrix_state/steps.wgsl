// Takes the state through time a step at a time, or its gradient back. A workgroup has some columns of one head.

#aliased
#import matrix_state/checkpoints
#import matrix_state/columns
#import matrix_state/ends
#import matrix_state/length_fault

// Whether the next tile is in flight while this one is taken.
override LOADS_AHEAD: bool;
override KEEPS_CHECKPOINTS: bool;
override KEEPS_STATES: bool;

struct Params { checkpoints_at: u32, states_at: u32 }

@group(0) @binding(13) var<storage, read_write> checkpoints: array<vec2f>;
@group(0) @binding(14) var<storage, read_write> states: array<f32>; // [row, step, head, key, value]

var<workgroup> tile_of_x: array<vec2f, TILE_PAIRS>;

var<private> first_pair_of_group: u32;
var<private> x_words: array<vec2u, OWN_PAIRS>;

fn own_pair() -> u32 { return first_pair_of_group + thread / LANE_GROUP; }

// Turns past the last repeat it, so that loads need no test.
fn step_of(turn: u32) -> u32 {
    let last_turn = max(live, 1u) - 1u;
    return select(min(turn, last_turn), last_turn - min(turn, last_turn), BACKWARD);
}

// For a place in the tile's [turn, pair].
fn columns_of(index: u32) -> vec2u { return 2u * (first_pair_of_group + index % PAIRS) + vec2u(0u, 1u); }

fn offsets_of(first_turn: u32, index: u32) -> vec2u {
    return start_of_x(plane, step_of(first_turn + index / PAIRS)) + min(columns_of(index), vec2u(VALUE_WIDTH - 1u));
}

fn fetch(first_turn: u32) {
    fetch_inputs(first_turn);
    for (var i = 0u; i < OWN_PAIRS; i++) {
        let at = offsets_of(first_turn, i * THREADS + thread);
        x_words[i] = vec2u(word_of_x(at.x), word_of_x(at.y));
    }
}

fn stash(first_turn: u32) {
    stash_inputs(first_turn);
    for (var i = 0u; i < OWN_PAIRS; i++) {
        let index = i * THREADS + thread;
        let at = offsets_of(first_turn, index);
        let pair = vec2f(widen_x(x_words[i].x, at.x), widen_x(x_words[i].y, at.y));
        if index < TILE_PAIRS { tile_of_x[index] = select(vec2f(), pair, columns_of(index) < vec2u(VALUE_WIDTH)); }
    }
}

fn keep_checkpoint(step: u32) {
    if own_pair() >= VALUE_PAIRS { return; }
    let start = params.checkpoints_at / 2u + checkpoint_of(plane, step / CHUNK, own_pair());
    for (var i = 0u; i < 4u * OWN_QUADS; i++) {
        let key = 4u * own_quad(i / 4u) + i % 4u;
        if key < KEY_WIDTH { checkpoints[start + key] = vec2f(state[i / 4u][0][i % 4u], state[i / 4u][1][i % 4u]); }
    }
}

fn keep_state(step: u32) {
    for (var i = 0u; i < 8u * OWN_QUADS; i++) {
        let key = 4u * own_quad(i / 8u) + i % 4u;
        let column = 2u * own_pair() + i / 4u % 2u;
        if key < KEY_WIDTH && column < VALUE_WIDTH { states[params.states_at + (place_of(plane, step) * KEY_WIDTH + key) * VALUE_WIDTH + column] = state[i / 8u][i / 4u % 2u][i % 4u]; }
    }
}

fn take_step(step: u32, turn: u32) {
    let enters_chunk = select(step % CHUNK == 0u, (step + 1u) % CHUNK == 0u || step + 1u == live, BACKWARD);
    if KEEPS_CHECKPOINTS && given(params.checkpoints_at) && enters_chunk { keep_checkpoint(step); }
    let pair = tile_of_x[turn * PAIRS + thread / LANE_GROUP];
    if BACKWARD { step_backward(turn, pair); } else { step_forward(turn, pair); }
    if KEEPS_STATES && given(params.states_at) { keep_state(step); }
}

fn store_results(first_turn: u32, turns: u32) {
    for (var i = 0u; i < OWN_PAIRS; i++) {
        let index = i * THREADS + thread;
        let column = columns_of(index).x;
        if index / PAIRS >= turns || column >= VALUE_WIDTH { continue; }
        let step = step_of(first_turn + index / PAIRS);
        let own = results_of(index);
        store_y_pair(place_of(plane, step), column, own.y);
        if KEEPS_CHECKPOINTS && given(params.checkpoints_at) {
            let start = params.checkpoints_at / 2u + checkpoint_of(plane, step / CHUNK, column / 2u) + step % CHUNK;
            checkpoints[start + KEPT_X] = tile_of_x[index];
            checkpoints[start + KEPT_SOLVED] = own.solved;
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    join_lane_group(id);
    let group = flat_group(id.group, id.groups);
    let number = group / div_ceil(VALUE_PAIRS, PAIRS);
    first_pair_of_group = group % div_ceil(VALUE_PAIRS, PAIRS) * PAIRS;
    plane = plane_of(number);
    if plane.row >= params.rows { return; }
    live = live_steps(plane.row);
    if LOADS_AHEAD { fetch(0u); }
    for (var i = 0u; i < 4u * OWN_QUADS; i++) {
        let pair = first_pair(number, 4u * own_quad(i / 4u) + i % 4u, 2u * own_pair());
        state[i / 4u][0][i % 4u] = pair.x;
        state[i / 4u][1][i % 4u] = pair.y;
    }
    for (var first_turn = 0u; first_turn < live; first_turn += TILE) {
        if !LOADS_AHEAD { fetch(first_turn); }
        stash(first_turn);
        workgroupBarrier();
        if LOADS_AHEAD { fetch(first_turn + TILE); }
        let turns = min(TILE, live - first_turn);
        for (var turn = 0u; turn < turns; turn++) { take_step(step_of(first_turn + turn), turn); }
        workgroupBarrier();
        store_results(first_turn, turns);
    }
    for (var step = live; step < params.steps; step++) {
        if thread % LANE_GROUP == 0u { store_y_pair(place_of(plane, step), 2u * own_pair(), vec2f()); }
        if KEEPS_STATES && given(params.states_at) { keep_state(step); }
    }
    for (var i = 0u; i < 4u * OWN_QUADS; i++) {
        store_last_pair(number, 4u * own_quad(i / 4u) + i % 4u, 2u * own_pair(), vec2f(state[i / 4u][0][i % 4u], state[i / 4u][1][i % 4u]));
    }
    if thread == 0u { check_length(plane.row); }
}
