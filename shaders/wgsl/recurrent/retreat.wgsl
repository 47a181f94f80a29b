// What a backward stage reads and writes for one unit. The sweep runs against the forward one, so
// the state before a forward step lies in the `later` slot.

#import recurrent/cells
#import recurrent/place halves=$halves
#import recurrent/values halves=$halves name=hidden slot=6 access=read half=true qualifier=
#import recurrent/values halves=$halves name=d_y slot=7 access=read half=Y_IS_HALF qualifier=
#import recurrent/values halves=$halves name=d_from_input slot=8 access=read_write half=true qualifier=

// One sum a unit: its row of the transposed weights runs over all gates.
const GATES = 1u;

override CELL_GATES: u32;
override HIDDEN_WIDTH: u32;
override INPUT_WIDTH: u32;
override Y_IS_HALF: bool;

struct Params {
    span: vec2u,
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
    d_y_at: u32,
    d_from_input_at: u32,
    cells_at: u32,
    saved_at: u32,
    d_hidden_at: u32,
    d_cells_at: u32,
    unnormalised_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(9) var<storage, read> cells: array<f32>; // [slot][row][unit]
@group(0) @binding(10) var<storage, read> saved: array<vec4f>; // [step][row][unit]
// The part of the hidden state's gradient that does not pass through the weights.
@group(0) @binding(11) var<storage, read_write> d_hidden: array<f32>; // [slot][row][unit]
@group(0) @binding(12) var<storage, read_write> d_cells: array<f32>; // [slot][row][unit]

// What does not depend on the step before, and so can be loaded early.
struct Inputs {
    saved: vec4f,
    hidden: u32,
    cell: f32,
    d_y: u32,
}

// What a thread that takes the same unit again may keep in its registers.
struct Carried {
    d_hidden: f32,
    d_cell: f32,
    length: u32,
}

fn hidden_at(at: Place) -> u32 { return at.later * HIDDEN_WIDTH + at.unit; }

fn fetch(at: Place) -> Inputs {
    var inputs = Inputs();
    if CELL != LINEAR { inputs.saved = saved[params.saved_at / 4u + at.now * UNITS + at.unit]; }
    if is_gru() { inputs.hidden = load_word_hidden(hidden_at(at)); }
    if CELL == LSTM { inputs.cell = cells[params.cells_at + at.later * UNITS + at.unit]; }
    if OPENS && given(params.d_y_at) { inputs.d_y = load_word_d_y(output_at(at)); }
    return inputs;
}

fn recall(at: Place) -> Carried {
    var carried = Carried(0.0, 0.0, length_of(at.row));
    if OPENS || is_gru() { carried.d_hidden = d_hidden[params.d_hidden_at + inbox_row(at) * UNITS + at.unit]; }
    if CELL == LSTM { carried.d_cell = d_cells[params.d_cells_at + at.earlier * UNITS + at.unit]; }
    return carried;
}

fn finish(at: Place, inputs: Inputs, carried: Carried, sums: vec4f) -> Carried {
    let d_state = sums.x + select(0.0, carried.d_hidden, OPENS);
    let d_value = d_state + widen_d_y(inputs.d_y, output_at(at));
    var d = retreat(d_value, carried.d_cell, widen_hidden(inputs.hidden, hidden_at(at)), inputs.cell, inputs.saved);
    if !is_live(at, carried.length) { d = Retreated(vec4f(), vec4f(), select(0.0, d_state, OPENS), carried.d_cell); }

    let in_gates = at.now * INPUT_WIDTH + at.unit;
    if CELL == GRU_GATES { d.from_hidden.y = load_d_from_input(in_gates + UNITS); }
    for (var gate = 0u; gate < CELL_GATES; gate++) { publish(at, gate * UNITS + at.unit, d.from_hidden[gate]); }

    // Other cells have one gradient for both products.
    if is_gru() && given(params.d_from_input_at) {
        for (var gate = 0u; gate < select(3u, 1u, CELL == GRU_GATES); gate++) { store_d_from_input(in_gates + gate * UNITS, d.from_input[gate]); }
    }
    if OPENS || is_gru() { d_hidden[params.d_hidden_at + at.later * UNITS + at.unit] = d.hidden + select(carried.d_hidden, 0.0, OPENS); }
    if CELL == LSTM { d_cells[params.d_cells_at + at.later * UNITS + at.unit] = d.cell; }
    return Carried(d.hidden, d.cell, carried.length);
}
