// What a backward stage reads and writes for one unit. The sweep runs against the forward one, so
// the state before a forward step lies in the `later` slot.

#arguments
#import rnn/cell
#import rnn/per_unit access=read
#import rnn/place halves=$halves
#import rnn/values halves=$halves name=hidden slot=6 access=read half=true qualifier=
#import rnn/values halves=$halves name=d_y slot=7 access=read half=Y_IS_HALF qualifier=
#import rnn/values halves=$halves name=d_from_input slot=8 access=read_write half=true qualifier=

// One sum a unit: its row of the transposed weights runs over all gates.
const PRODUCTS = 1u;
// The sums of the step after the last live one still come from that.
const PADDING_COMPUTED = 1u;

override HIDDEN_WIDTH: u32;
override INPUT_WIDTH: u32;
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
}

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    peepholes: vec4f,
    d_hidden: f32,
    d_cell: f32,
    length: u32,
}

fn needs_history() -> bool { return true; }

fn hidden_at(at: Place) -> u32 { return at.later * HIDDEN_WIDTH + at.unit; }

fn gate_at(at: Place, gate: u32) -> u32 { return at.now * INPUT_WIDTH + gate * UNITS + at.unit; }

fn load_inputs(at: Place) -> Inputs {
    var inputs = Inputs(load_saved(at), 0u, 0.0, 0u);
    if READS_HIDDEN { inputs.hidden = load_word_hidden(hidden_at(at), 0u); }
    if HAS_CELL_STATE { inputs.cell = cells[params.cells_at + at.later * UNITS + at.unit]; }
    if OPENS && given(params.d_y_at) { inputs.d_y = load_word_d_y(output_at(at), 0u); }
    return inputs;
}

fn load_carried(at: Place) -> Carried {
    var carried = Carried(load_peepholes(at), 0.0, 0.0, length_of(at.row));
    if OPENS || READS_HIDDEN { carried.d_hidden = d_hidden[params.d_hidden_at + incoming_row(at) * UNITS + at.unit]; }
    if HAS_CELL_STATE { carried.d_cell = d_cells[params.d_cells_at + at.earlier * UNITS + at.unit]; }
    return carried;
}

fn finish(at: Place, inputs: Inputs, carried: Carried, sums: vec4f) -> Carried {
    let d_state = sums.x + select(0.0, carried.d_hidden, OPENS);
    var upstream = Upstream(d_state + widen_d_y(inputs.d_y, output_at(at)), carried.d_cell, vec4f());
    for (var gate = 0u; gate < INPUT_GRADIENTS; gate++) {
        // It is then always given. Asking is what makes the binding optional for the other cells.
        if IS_FOLLOWED && given(params.d_from_input_at) { upstream.from_input[gate] = load_d_from_input(gate_at(at, gate)); }
    }
    var d = cell_backward(upstream, Unit(widen_hidden(inputs.hidden, hidden_at(at)), inputs.cell, inputs.saved, carried.peepholes));
    if !is_live(at, carried.length) { d = Gradients(vec4f(), vec4f(), select(0.0, d_state, OPENS), carried.d_cell, vec4f()); }
    store_gradients(at, d, d.hidden + select(carried.d_hidden, 0.0, OPENS));
    return Carried(carried.peepholes, d.hidden, d.cell, carried.length);
}

// `finish` for a step that is past the row's length, and whose sums are zero.
fn pass_over(at: Place, carried: Carried, ends_run: bool) {
    store_gradients(at, Gradients(vec4f(), vec4f(), 0.0, carried.d_cell, vec4f()), carried.d_hidden);
}

fn store_carried(at: Place, carried: Carried) {}

// `d_old_hidden` includes the parts of the stages that were undone before.
fn store_gradients(at: Place, d: Gradients, d_old_hidden: f32) {
    for (var gate = 0u; gate < GATES; gate++) { publish(at, gate * UNITS + at.unit, d.from_hidden[gate]); }
    for (var gate = 0u; gate < INPUT_GRADIENTS; gate++) { store_d_from_input(gate_at(at, gate), d.from_input[gate]); }
    for (var i = 0u; i < PEEPHOLES; i++) {
        if given(params.d_peepholes_at) { d_peepholes[params.d_peepholes_at + (at.now * PEEPHOLES + i) * UNITS + at.unit] = d.peepholes[i]; }
    }
    if OPENS || READS_HIDDEN { d_hidden[params.d_hidden_at + at.later * UNITS + at.unit] = d_old_hidden; }
    if HAS_CELL_STATE { d_cells[params.d_cells_at + at.later * UNITS + at.unit] = d.cell; }
}
