// What a cell of formulas reads and writes for one unit. It serves both passes, since a gradient is such a cell too.
//
// The sources of the formulas are the sums, the states, the parameters, this step's inputs and the next
// step's. Their results are what the step stores, of which the first are the next states, and then its messages.

#arguments
#import elementwise/formulas
#import rnn/place halves=$halves

const PADDING_COMPUTED = 0u;
// Of each kind of source but the sums.
const MOST_OF_A_KIND = 16u;

override PRODUCTS: u32;
override STATES: u32;
override PARAMETER_COUNT: u32;
override INPUT_COUNT: u32;
override UPCOMING_COUNT: u32;
override STORED: u32;
override MESSAGES: u32;

struct Params {
    // Of a step, then of a row.
    input_strides: vec2i,
    upcoming_strides: vec2i,
    // From a step's time to the next one's in `upcoming`, and the last there.
    upcoming_times: vec2i,
    history_at: u32,
    parameters_at: u32,
    inputs_at: u32,
    upcoming_at: u32,
}

@group(0) @binding(6) var<storage, read_write> history: array<f32>; // [slot][row][value][unit]
@group(0) @binding(7) var<storage, read> parameters: array<f32>; // [row][parameter][unit]
@group(0) @binding(8) var<storage, read> inputs: array<f32>; // [step][row][input][unit]
@group(0) @binding(9) var<storage, read> upcoming: array<f32>; // Likewise.

// What does not depend on the step before, and so can be loaded early.
struct Inputs {
    own: array<f32, MOST_OF_A_KIND>,
    upcoming: array<f32, MOST_OF_A_KIND>,
}

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    states: array<f32, MOST_OF_A_KIND>,
    parameters: array<f32, MOST_OF_A_KIND>,
}

fn needs_history() -> bool { return true; }

fn stored_at(slot_and_row: u32, value: u32, unit: u32) -> u32 { return params.history_at + (slot_and_row * STORED + value) * UNITS + unit; }

// A tensor is given if there is anything to take from it. Asking is what makes its binding optional.
fn load_inputs(at: Place) -> Inputs {
    var loaded = Inputs();
    let own = params.inputs_at + dot(vec2u(at.time, at.row), bitcast<vec2u>(params.input_strides)) + at.unit;
    for (var i = 0u; i < INPUT_COUNT; i++) {
        if INPUT_COUNT > 0u || given(params.inputs_at) { loaded.own[i] = inputs[own + i * UNITS]; }
    }
    let next_time = u32(clamp(i32(at.time) + params.upcoming_times.x, 0, params.upcoming_times.y));
    let next = params.upcoming_at + dot(vec2u(next_time, at.row), bitcast<vec2u>(params.upcoming_strides)) + at.unit;
    for (var i = 0u; i < UPCOMING_COUNT; i++) {
        if UPCOMING_COUNT > 0u || given(params.upcoming_at) { loaded.upcoming[i] = upcoming[next + i * UNITS]; }
    }
    return loaded;
}

fn load_carried(at: Place) -> Carried {
    var carried = Carried();
    for (var i = 0u; i < STATES; i++) {
        if STATES > 0u || given(params.history_at) { carried.states[i] = history[stored_at(at.earlier, i, at.unit)]; }
    }
    for (var i = 0u; i < PARAMETER_COUNT; i++) {
        if PARAMETER_COUNT > 0u || given(params.parameters_at) { carried.parameters[i] = parameters[params.parameters_at + (at.row * PARAMETER_COUNT + i) * UNITS + at.unit]; }
    }
    return carried;
}

fn finish(at: Place, step_inputs: Inputs, before: Carried, sums: vec4f) -> Carried {
    var loaded = step_inputs;
    var carried = before;
    for (var i = 0u; i < PRODUCTS; i++) { set_source(i, sums[i]); }
    for (var i = 0u; i < STATES; i++) { set_source(PRODUCTS + i, carried.states[i]); }
    for (var i = 0u; i < PARAMETER_COUNT; i++) { set_source(PRODUCTS + STATES + i, carried.parameters[i]); }
    for (var i = 0u; i < INPUT_COUNT; i++) { set_source(PRODUCTS + STATES + PARAMETER_COUNT + i, loaded.own[i]); }
    for (var i = 0u; i < UPCOMING_COUNT; i++) { set_source(SOURCES - UPCOMING_COUNT + i, loaded.upcoming[i]); }
    evaluate_formulas();
    // Others wait for these.
    for (var i = 0u; i < MESSAGES; i++) { publish(at, i * UNITS + at.unit, formula_result(STORED + i)); }
    for (var i = 0u; i < STORED; i++) { history[stored_at(at.later, i, at.unit)] = formula_result(i); }
    for (var i = 0u; i < STATES; i++) { carried.states[i] = formula_result(i); }
    return carried;
}

// Its rows have no lengths, and it stores every step.
fn pass_over(at: Place, carried: Carried, ends_run: bool) {}

fn store_carried(at: Place, carried: Carried) {}
