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

override PRODUCTS = GATES;
override INPUT_WIDTH: u32;
override Y_IS_HALF: bool;
// Whether this stage's value is the new hidden state.
override CLOSES: bool;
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
struct Inputs {
    from_input: vec4u,
    saved: vec4f,
}

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    bias: vec4f,
    peepholes: vec4f,
    hidden: f32,
    cell: f32,
    length: u32,
}

fn needs_history() -> bool { return SAVES; }

fn gate_at(at: Place, gate: u32) -> u32 { return at.now * INPUT_WIDTH + gate * UNITS + at.unit; }

fn load_inputs(at: Place) -> Inputs {
    var inputs = Inputs();
    for (var gate = 0u; gate < GATES; gate++) {
        if SAVED > 0u { inputs.from_input[gate] = load_word_from_input(gate_at(at, 0u), gate * UNITS); }
    }
    // It is then always given. Asking is what makes the binding optional for the other cells.
    if FOLLOWS && given(params.saved_at) { inputs.saved = load_saved(at); }
    return inputs;
}

fn load_carried(at: Place) -> Carried {
    var carried = Carried(vec4f(), load_peepholes(at), 0.0, 0.0, length_of(at.row));
    for (var gate = 0u; gate < GATES; gate++) {
        if given(params.bias_at) { carried.bias[gate] = bias[params.bias_at + gate * UNITS + at.unit]; }
    }
    if READS_HIDDEN || (CLOSES && HAS_LENGTHS) { carried.hidden = load_hidden(at.earlier * OUTGOING_WIDTH + at.unit); }
    if HAS_CELL_STATE { carried.cell = cells[params.cells_at + at.earlier * UNITS + at.unit]; }
    return carried;
}

// Past a row's length, results are chosen and never multiplied, since padding may hold NaN.
fn finish(at: Place, inputs: Inputs, carried: Carried, sums: vec4f) -> Carried {
    var from_input = vec4f();
    for (var gate = 0u; gate < GATES; gate++) { from_input[gate] = widen_from_input(inputs.from_input[gate], gate_at(at, gate)); }
    let next = cell_forward(from_input, sums + carried.bias, Unit(carried.hidden, carried.cell, inputs.saved, carried.peepholes));
    let live = is_live(at, carried.length);
    let hidden = select(carried.hidden, next.value, live);
    let cell = select(carried.cell, next.cell, live);
    store_results(at, select(0.0, next.value, live), hidden, cell);
    if SAVES { store_saved(at, next.saved); }
    return Carried(carried.bias, carried.peepholes, rounded_hidden(hidden), cell, carried.length);
}

// `finish` for a step that is past the row's length. Of a run of those, inference reads the last state alone.
fn pass_over(at: Place, carried: Carried, ends_run: bool) {
    if ends_run || SAVES {
        store_results(at, 0.0, carried.hidden, carried.cell);
    } else if CLOSES {
        store_y(output_at(at), 0.0);
    }
}

fn store_results(at: Place, value: f32, hidden: f32, cell: f32) {
    publish(at, at.unit, select(value, hidden, CLOSES));
    if CLOSES { store_y(output_at(at), value); }
    if at.is_stored { store_state(at, hidden, cell); }
}

// For a path that has stored no step's state.
fn store_carried(at: Place, carried: Carried) {
    publish(at, at.unit, carried.hidden);
    store_state(at, carried.hidden, carried.cell);
}

fn store_state(at: Place, hidden: f32, cell: f32) {
    if HAS_CELL_STATE { cells[params.cells_at + at.later * UNITS + at.unit] = cell; }
    if !at.is_last { return; }
    let in_state = at.row * UNITS + at.unit;
    if HAS_CELL_STATE && given(params.last_cell_at) { last_cell[params.last_cell_at + in_state] = cell; }
    if CLOSES && given(params.last_hidden_at) { last_hidden[params.last_hidden_at + in_state] = hidden; }
}

fn store_saved(at: Place, values: vec4f) {
    if SAVED == 4u {
        saved_quads[saved_index(at) / 4u] = values;
        return;
    }
    for (var i = 0u; i < SAVED; i++) { saved[saved_index(at) + i] = values[i]; }
}
