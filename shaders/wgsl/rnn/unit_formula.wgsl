// What a cell of formulas reads and writes for one unit. It serves both passes, since a gradient is such a cell too.
//
// Each stage is a section of linked code, whose own registers are its sums. What later stages and steps read is carried.

#arguments
#import elementwise/registers
#import rnn/place halves=$halves

const PADDING_COMPUTED = 0u;

// The most that a stage loads.
override INPUT_COUNT: u32;
override PARAMETER_COUNT: u32;
// Whether each row has parameters of its own.
override PARAMETERS_DIFFER: bool;
// The values that a unit has in `first`, and in `carried`.
override FIRST_COUNT: u32;
override CARRIED_COUNT: u32;
// Whether a thread takes the same units through all stages, so that only the last has to store them.
override KEEPS_CARRIED: bool;
// The units of a head, where heads read one another's and so are one sweep.
override HEAD_UNITS: u32;

struct Params {
    first_at: u32,
    carried_at: u32,
    parameters_at: u32,
}

// A rescue starts from the first again, so nothing overwrites that.
@group(0) @binding(6) var<storage, read> first: array<f32>; // [value][row][head][unit], as are the others
@group(0) @binding(7) var<storage, read_write> carried: array<f32>;
@group(0) @binding(8) var<storage, read> parameters: array<f32>;

var<private> here: Place;

// What does not depend on the step before, and so can be loaded early.
struct Inputs { values: array<f32, MOST_OF_A_KIND> }

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    values: array<f32, MOST_OF_A_KIND>,
    parameters: array<f32, MOST_OF_A_KIND>,
}

fn linked_publish(column: u32, units: vec4u, value: vec4u) {
    if units.x == UNITS || here.unit < units.x { publish(here, column + here.unit, floats(value).x); }
}

fn linked_publish_terms(unused: u32, a: vec4u, b: vec4u) { publish_terms(here, floats(a).x, floats(b).x); }

fn linked_steps(stage: u32) {
    keep_formulas();
    linked_publish(0u, vec4u(), vec4u());
    linked_publish_terms(0u, vec4u(), vec4u());
}

fn needs_history() -> bool { return false; }

fn value_at(at: Place, value: u32, has_rows: bool) -> u32 { return (select(value, value * params.batch + at.row, has_rows) * HEADS + head) * UNITS + at.unit; }

fn move_to(at: Place) {
    time = at.time;
    position = select(vec4u(0u, at.row, at.unit / HEAD_UNITS, at.unit % HEAD_UNITS), vec4u(0u, at.row, head, at.unit), HEAD_UNITS == UNITS);
}

fn load_inputs(at: Place) -> Inputs {
    move_to(at);
    for (var i = 0u; i < INPUT_COUNT; i++) { registers[INPUTS + i] = 0.0; }
    linked_loads(at.stage);
    var inputs = Inputs();
    for (var i = 0u; i < INPUT_COUNT; i++) { inputs.values[i] = registers[INPUTS + i]; }
    return inputs;
}

// A tensor is given if there is anything to take from it. Asking is what makes its binding optional.
fn load_carried(at: Place) -> Carried {
    var own = Carried();
    if at.is_first {
        for (var i = 0u; i < FIRST_COUNT; i++) { own.values[i] = first[params.first_at + value_at(at, i, true)]; }
    } else {
        for (var i = 0u; i < CARRIED_COUNT; i++) { own.values[i] = carried[params.carried_at + value_at(at, i, true)]; }
    }
    for (var i = 0u; i < PARAMETER_COUNT; i++) {
        if PARAMETER_COUNT > 0u || given(params.parameters_at) { own.parameters[i] = parameters[params.parameters_at + value_at(at, i, PARAMETERS_DIFFER)]; }
    }
    return own;
}

fn finish(at: Place, step_inputs: Inputs, before: Carried, unit_sums: UnitSums) -> Carried {
    let ends_sweep = at.is_last && closes(at);
    here = at;
    here.is_stored |= ends_sweep;
    move_to(at);
    var sums = unit_sums;
    var inputs = step_inputs;
    var own = before;
    for (var i = 0u; i < MOST_GATES; i++) { registers[OWN + i] = sums[i / 4u][i % 4u]; }
    for (var i = 0u; i < INPUT_COUNT; i++) { registers[INPUTS + i] = inputs.values[i]; }
    for (var i = 0u; i < PARAMETER_COUNT; i++) { registers[PARAMETERS + i] = own.parameters[i]; }
    for (var i = 0u; i < FIRST_COUNT; i++) { registers[CARRIED + i] = own.values[i]; }
    linked_steps(at.stage);
    for (var i = 0u; i < CARRIED_COUNT; i++) { own.values[i] = registers[CARRIED + i]; }
    if !KEEPS_CARRIED || ends_sweep {
        for (var i = 0u; i < CARRIED_COUNT; i++) { carried[params.carried_at + value_at(at, i, true)] = own.values[i]; }
    }
    return own;
}

// Its rows have no lengths, and `finish` stores the last state.
fn pass_over(at: Place, own: Carried, ends_run: bool) {}

fn store_carried(at: Place, own: Carried) {}
