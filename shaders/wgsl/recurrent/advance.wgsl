// What a forward stage reads and writes for one unit. All state passes through memory, so any
// thread may take any step.

#import recurrent/cells
#import recurrent/place halves=$halves
#import recurrent/values halves=$halves name=hidden slot=6 access=read half=true qualifier=@coherent
#import recurrent/values halves=$halves name=y slot=7 access=read_write half=Y_IS_HALF qualifier=
#import recurrent/values halves=$halves name=from_input slot=8 access=read half=true qualifier=

override GATES: u32;
override INPUT_WIDTH: u32;
override Y_IS_HALF: bool;
// Whether this stage's value is the new hidden state.
override CLOSES: bool;

struct Params {
    // In steps of the sweep: those that this dispatch takes.
    span: vec2u,
    // Of a step, then of a row.
    y_strides: vec2i,
    steps: u32,
    batch: u32,
    reversed: u32,
    first_time: u32,
    turns: u32,
    rounds: u32,
    // UNITS again, for loops that are not to be unrolled.
    unit_count: u32,
    weights_at: u32,
    inbox_at: u32,
    outbox_at: u32,
    lengths_at: u32,
    flag_at: u32,
    report_at: u32,
    hidden_at: u32,
    y_at: u32,
    from_input_at: u32,
    bias_at: u32,
    cells_at: u32,
    saved_at: u32,
    last_hidden_at: u32,
    last_cell_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(9) var<storage, read> bias: array<f32>; // [gate][unit]
@group(0) @binding(10) var<storage, read_write> cells: array<f32>; // [slot][row][unit]
@group(0) @binding(11) var<storage, read_write> saved: array<vec4f>; // [step][row][unit]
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
    hidden: f32,
    cell: f32,
    length: u32,
}

fn gate_at(at: Place, gate: u32) -> u32 { return at.now * INPUT_WIDTH + gate * UNITS + at.unit; }

fn fetch(at: Place) -> Inputs {
    var inputs = Inputs();
    for (var gate = 0u; gate < GATES; gate++) {
        if CELL != LINEAR { inputs.from_input[gate] = load_word_from_input(gate_at(at, gate)); }
    }
    if CELL == GRU_CANDIDATE { inputs.saved = saved[params.saved_at / 4u + at.now * UNITS + at.unit]; }
    return inputs;
}

fn recall(at: Place) -> Carried {
    var carried = Carried();
    for (var gate = 0u; gate < GATES; gate++) {
        if given(params.bias_at) { carried.bias[gate] = bias[params.bias_at + gate * UNITS + at.unit]; }
    }
    if is_gru() || (CLOSES && given(params.lengths_at)) { carried.hidden = load_hidden(at.earlier * OUTBOX_WIDTH + at.unit); }
    if CELL == LSTM { carried.cell = cells[params.cells_at + at.earlier * UNITS + at.unit]; }
    carried.length = length_of(at.row);
    return carried;
}

// Past a row's length, results are chosen and never multiplied, since padding may hold NaN.
fn finish(at: Place, inputs: Inputs, carried: Carried, sums: vec4f) -> Carried {
    var from_input = vec4f();
    for (var gate = 0u; gate < GATES; gate++) { from_input[gate] = widen_from_input(inputs.from_input[gate], gate_at(at, gate)); }
    let next = advance(from_input, sums + carried.bias, carried.hidden, carried.cell, inputs.saved);
    let live = is_live(at, carried.length);
    let value = select(0.0, next.value, live);
    let state = select(carried.hidden, next.value, live);
    let cell = select(carried.cell, next.cell, live);
    publish(at, at.unit, select(value, state, CLOSES));

    let in_state = at.row * UNITS + at.unit;
    if CELL == LSTM {
        cells[params.cells_at + at.later * UNITS + at.unit] = cell;
        if at.is_last && given(params.last_cell_at) { last_cell[params.last_cell_at + in_state] = cell; }
    }
    if CELL != LINEAR && given(params.saved_at) { saved[params.saved_at / 4u + at.now * UNITS + at.unit] = next.saved; }
    if CLOSES && given(params.y_at) { store_y(output_at(at), value); }
    if CLOSES && at.is_last && given(params.last_hidden_at) { last_hidden[params.last_hidden_at + in_state] = state; }
    return Carried(carried.bias, rounded_hidden(state), cell, carried.length);
}
