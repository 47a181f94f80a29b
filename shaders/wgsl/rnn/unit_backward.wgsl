// What a backward stage reads and writes for one unit. The sweep runs against the forward one, so
// the state before a forward step lies in the `later` slot. A unit has one sum: its row of the transposed weights runs over all gates.

#arguments
#import rnn/cell
#import rnn/per_unit access=read
#import rnn/place halves=$halves
#import rnn/values halves=$halves name=hidden slot=6 access=read half=true qualifier=
#import rnn/values halves=$halves name=d_y slot=7 access=read half=Y_IS_HALF qualifier=
#import rnn/values halves=$halves name=d_from_input slot=8 access=read_write half=true qualifier=

// The sums of the step after the last live one still come from that.
const PADDING_COMPUTED = 1u;

override HIDDEN_WIDTH: u32;
// Where the norm has left its scale, in a row of `hidden`.
override SCALE_COLUMN: u32;
override Y_IS_HALF: bool;

struct Params {
    cells_at: u32,
    d_hidden_at: u32,
    d_cells_at: u32,
    d_peepholes_at: u32,
}

@group(0) @binding(9) var<storage, read> cells: array<f32>; // [slot][row][unit]
// The part of the hidden state's gradient that does not pass through the weights.
@group(0) @binding(10) var<storage, read_write> d_hidden: array<f32>; // [slot][row][unit]
@group(0) @binding(12) var<storage, read_write> d_cells: array<f32>; // [slot][row][unit]
@group(0) @binding(13) var<storage, read_write> d_peepholes: array<f32>; // [step][row][peephole][unit]

// What does not depend on the step before, and so can be loaded early.
struct Inputs {
    saved: vec4f,
    hidden: u32,
    cell: f32,
    d_y: u32,
    // The norm's result, and its scale.
    normalised: vec2u,
}

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    peepholes: vec4f,
    // What the stage before has left: the gradients of the inputs, or that of the norm's result.
    passed: vec4f,
    d_hidden: f32,
    d_cell: f32,
    length: u32,
}

fn needs_history() -> bool { return true; }

// The forward stage whose arithmetic this one undoes. Its sums come back through the stage after that.
fn undone(at: Place) -> u32 { return STAGES - 1u - at.stage; }

fn is_of_cell(at: Place) -> bool { return undone(at) < CELL_STAGES; }

fn has_unit(at: Place) -> bool { return select(has_output(at), has_cell(at), is_of_cell(at)); }

fn is_norm(stage: u32) -> bool { return NORMALISES && stage == 1u; }

fn hidden_at(slot_and_row: u32, at: Place) -> u32 { return slot_and_row * HIDDEN_WIDTH + at.unit; }

fn load_inputs(at: Place) -> Inputs {
    var inputs = Inputs();
    if !has_unit(at) { return inputs; }
    if is_of_cell(at) {
        inputs.saved = load_saved(at);
        if READS_HIDDEN { inputs.hidden = load_word_hidden(hidden_at(at.later, at), 0u); }
        if HAS_CELL_STATE { inputs.cell = cells[params.cells_at + at.later * CELL_UNITS + at.unit]; }
    }
    if opens(at) && given(params.d_y_at) { inputs.d_y = load_word_d_y(output_at(at), 0u); }
    if NORMALISES && at.stage < 2u {
        inputs.normalised = vec2u(load_word_hidden(hidden_at(at.earlier, at), 0u), load_word_hidden(at.earlier * HIDDEN_WIDTH, SCALE_COLUMN));
    }
    return inputs;
}

fn load_carried(at: Place) -> Carried {
    var carried = Carried(vec4f(), vec4f(), 0.0, 0.0, length_of(at.row));
    if has_cell(at) {
        carried.peepholes = load_peepholes(at);
        if HAS_CELL_STATE { carried.d_cell = d_cells[params.d_cells_at + at.earlier * CELL_UNITS + at.unit]; }
    }
    if !has_output(at) { return carried; }
    if opens(at) || READS_HIDDEN { carried.d_hidden = d_hidden[params.d_hidden_at + incoming_row(at) * OUTPUTS + at.unit]; }
    if is_norm(at.stage) { carried.passed.x = bitcast<f32>(outgoing[word_of(params.outgoing_at + incoming_block(at)) + at.unit]); }
    for (var gate = 0u; gate < INPUT_GRADIENTS; gate++) {
        // It is then always given. Asking is what makes the binding optional for the other cells.
        if CELL_STAGES > 1u && closes(at) && given(params.d_from_input_at) { carried.passed[gate] = load_d_from_input(gate_at(at, gate)); }
    }
    return carried;
}

fn finish(at: Place, inputs: Inputs, carried: Carried, all_sums: UnitSums) -> Carried {
    if !has_unit(at) { return carried; }
    let sums = all_sums[0];
    let normalised = widen_hidden(inputs.normalised.x, hidden_at(at.earlier, at));
    var d_state = sums.x + select(0.0, carried.d_hidden, opens(at));
    if is_norm(at.stage) { d_state = bitcast<f32>(inputs.normalised.y) * (carried.passed.x - sums.x - sums.y - normalised * sums.w); }
    let d_value = d_state + widen_d_y(inputs.d_y, output_at(at));
    var d = Gradients(vec4f(d_value), vec4f(d_value, d_value * normalised, 0.0, 0.0), 0.0, carried.d_cell, vec4f());
    if is_of_cell(at) {
        let unit = Unit(widen_hidden(inputs.hidden, hidden_at(at.later, at)), inputs.cell, inputs.saved, carried.peepholes);
        d = cell_backward(undone(at), Upstream(d_value, carried.d_cell, carried.passed), unit);
    }
    if !is_live(at, carried.length) { d = Gradients(vec4f(), vec4f(), select(0.0, d_state, opens(at)), carried.d_cell, vec4f()); }
    let d_old_hidden = select(d.hidden + carried.d_hidden, d.hidden, opens(at));
    store_gradients(at, d, d_old_hidden);
    return Carried(carried.peepholes, d.from_input, d_old_hidden, d.cell, carried.length);
}

// `finish` for a step that is past the row's length, and whose sums are zero.
fn pass_over(at: Place, carried: Carried, ends_run: bool) {
    if has_unit(at) { store_gradients(at, Gradients(vec4f(), vec4f(), 0.0, carried.d_cell, vec4f()), carried.d_hidden); }
}

fn store_carried(at: Place, carried: Carried) {}

// `d_old_hidden` includes the parts of the stages that were undone before.
fn store_gradients(at: Place, d: Gradients, d_old_hidden: f32) {
    if is_of_cell(at) {
        for (var gate = 0u; gate < GATES; gate++) {
            if gate < gates_in(undone(at)) { publish(at, gate * CELL_UNITS + at.unit, d.from_hidden[gate]); }
        }
        for (var gate = 0u; gate < INPUT_GRADIENTS; gate++) { store_d_from_input(gate_at(at, gate), d.from_input[gate]); }
        for (var i = 0u; i < PEEPHOLES; i++) {
            if given(params.d_peepholes_at) { d_peepholes[params.d_peepholes_at + (at.now * PEEPHOLES + i) * CELL_UNITS + at.unit] = d.peepholes[i]; }
        }
        if HAS_CELL_STATE { d_cells[params.d_cells_at + at.later * CELL_UNITS + at.unit] = d.cell; }
    } else if is_norm(next_stage(at)) {
        publish_terms(at, d.from_hidden.x, d.from_hidden.y);
    } else {
        publish(at, at.unit, d.from_hidden.x);
    }
    if opens(at) || READS_HIDDEN { d_hidden[params.d_hidden_at + at.later * OUTPUTS + at.unit] = d_old_hidden; }
}
