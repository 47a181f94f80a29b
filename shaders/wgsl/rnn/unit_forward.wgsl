// What a forward stage reads and writes for one unit. All state passes through memory, so any
// thread may take any step.

#arguments
#import rnn/cell
#import rnn/per_unit access=read_write
#import rnn/place halves=$halves
#import rnn/values halves=$halves name=hidden slot=6 access=read half=true qualifier=@coherent
#import rnn/values halves=$halves name=y slot=7 access=read_write half=Y_IS_HALF qualifier=
#import rnn/values halves=$halves name=from_input slot=8 access=read half=true qualifier=

const PADDING_COMPUTED = 0u;
const EPS = 1e-5;

override Y_IS_HALF: bool;
// Whether `saved` is given. A test at run time would lengthen every step.
override SAVES: bool;

struct Params {
    bias_at: u32,
    cells_at: u32,
    last_hidden_at: u32,
    last_cell_at: u32,
}

@group(0) @binding(9) var<storage, read> bias: array<f32>; // [gate][unit]
@group(0) @binding(10) var<storage, read_write> cells: array<f32>; // [slot][row][unit]
@group(0) @binding(12) var<storage, read_write> last_hidden: array<f32>; // [row][unit]
@group(0) @binding(13) var<storage, read_write> last_cell: array<f32>; // [row][unit]

// What does not depend on the step before, and so can be loaded early.
struct Inputs { from_input: vec4u }

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    bias: vec4f,
    peepholes: vec4f,
    // What the stage before has left: the values that it saves, or the input of the norm.
    passed: vec4f,
    hidden: f32,
    cell: f32,
    length: u32,
}

fn needs_history() -> bool { return SAVES; }

fn is_of_cell(at: Place) -> bool { return at.stage < CELL_STAGES; }

fn is_norm(stage: u32) -> bool { return NORMALISES && stage + 1u == STAGES; }

fn load_inputs(at: Place) -> Inputs {
    var inputs = Inputs();
    for (var gate = 0u; gate < GATES; gate++) {
        if is_of_cell(at) && has_cell(at) { inputs.from_input[gate] = load_word_from_input(gate_at(at, 0u), gate * CELL_UNITS); }
    }
    return inputs;
}

fn load_carried(at: Place) -> Carried {
    var carried = Carried(vec4f(), vec4f(), vec4f(), 0.0, 0.0, length_of(at.row));
    if has_cell(at) {
        carried.peepholes = load_peepholes(at);
        for (var gate = 0u; gate < GATES; gate++) {
            if given(params.bias_at) { carried.bias[gate] = bias[params.bias_at + gate * CELL_UNITS + at.unit]; }
        }
        if HAS_CELL_STATE { carried.cell = cells[params.cells_at + at.earlier * CELL_UNITS + at.unit]; }
    }
    if has_output(at) {
        if READS_HIDDEN || HAS_LENGTHS { carried.hidden = load_hidden(at.earlier * OUTGOING_WIDTH + at.unit); }
        if is_norm(at.stage) { carried.passed.x = bitcast<f32>(hidden[word_of(params.hidden_at + incoming_block(at)) + at.unit]); }
    }
    // It is then always given. Asking is what makes the binding optional for the other cells.
    if !opens(at) && is_of_cell(at) && given(params.saved_at) { carried.passed = load_saved(at); }
    return carried;
}

// Past a row's length, results are chosen and never multiplied, since padding may hold NaN.
fn finish(at: Place, inputs: Inputs, before: Carried, all_sums: UnitSums) -> Carried {
    if !select(has_output(at), has_cell(at), is_of_cell(at)) { return before; }
    let sums = all_sums[0];
    let live = is_live(at, before.length);
    var carried = before;
    var value = sums.x;
    if is_of_cell(at) {
        var from_input = vec4f();
        for (var gate = 0u; gate < GATES; gate++) { from_input[gate] = widen_from_input(inputs.from_input[gate], gate_at(at, gate)); }
        let from_hidden = select(sums.xxxx, sums, opens(at)) + before.bias;
        let next = cell_forward(at.stage, from_input, from_hidden, Unit(before.hidden, before.cell, before.passed, before.peepholes));
        value = next.value;
        carried.cell = select(before.cell, next.cell, live);
        carried.passed = next.saved;
    } else if is_norm(at.stage) {
        let scale = 1.0 / sqrt(sums.z + EPS);
        value = (before.passed.x - sums.x - sums.y) * scale;
        if SAVES && at.unit == 0u { outgoing[word_of(params.outgoing_at + incoming_block(at)) + 2u * OUTPUTS] = bitcast<u32>(scale); }
    }
    let hidden = select(before.hidden, value, live);
    store_results(at, select(0.0, value, live), hidden);
    if is_of_cell(at) && at.is_stored { store_cell(at, carried.cell); }
    if is_of_cell(at) && SAVES { store_saved(at, carried.passed); }
    if is_norm(next_stage(at)) { carried.passed.x = value; }
    if closes(at) { carried.hidden = rounded_hidden(hidden); }
    return carried;
}

// `finish` for a step that is past the row's length. Of a run of those, inference reads the last state alone.
fn pass_over(at: Place, carried: Carried, ends_run: bool) {
    if ends_run || SAVES {
        if select(has_output(at), has_cell(at), is_of_cell(at)) { store_results(at, 0.0, carried.hidden); }
        // In a dispatch of its own, the closing stage may have fewer units, or go through `finish`.
        if (closes(at) || is_of_cell(at)) && has_cell(at) { store_cell(at, carried.cell); }
    } else if closes(at) && has_output(at) {
        store_y(output_at(at), 0.0);
    }
}

fn store_results(at: Place, value: f32, hidden: f32) {
    if is_norm(next_stage(at)) { publish_terms(at, value, 0.0); } else { publish(at, at.unit, select(value, hidden, closes(at))); }
    if closes(at) { store_y(output_at(at), value); }
    if closes(at) && at.is_stored { store_last_hidden(at, hidden); }
}

// For a path that has stored no step's state.
fn store_carried(at: Place, carried: Carried) {
    if has_output(at) {
        publish(at, at.unit, carried.hidden);
        store_last_hidden(at, carried.hidden);
    }
    if has_cell(at) { store_cell(at, carried.cell); }
}

fn store_cell(at: Place, cell: f32) {
    if !HAS_CELL_STATE { return; }
    cells[params.cells_at + at.later * CELL_UNITS + at.unit] = cell;
    if at.is_last && given(params.last_cell_at) { last_cell[params.last_cell_at + at.row * CELL_UNITS + at.unit] = cell; }
}

fn store_last_hidden(at: Place, hidden: f32) {
    if at.is_last && given(params.last_hidden_at) { last_hidden[params.last_hidden_at + at.row * OUTPUTS + at.unit] = hidden; }
}

fn store_saved(at: Place, values: vec4f) {
    if SAVED == 4u {
        saved_quads[saved_index(at) / 4u] = values;
        return;
    }
    for (var i = 0u; i < SAVED; i++) { saved[saved_index(at) + i] = values[i]; }
}
