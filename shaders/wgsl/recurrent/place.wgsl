// Where one unit of one row lies at one step, and how its result reaches the next stage.
//
// Tensors with a row for each time are [steps][batch]. Tapes of states and messages have one slot
// more: a step reads its `earlier` slot and writes its `later` one, in the order of the sweep.

#import common/float
#import common/launch
#import recurrent/values halves=$halves name=outbox slot=2 access=read_write half=true qualifier=@coherent

override UNITS: u32;
override OUTBOX_WIDTH: u32;
// Whether this stage is the first of its step.
override OPENS: bool;

@group(0) @binding(3) var<storage, read> lengths: array<u32>;

struct Place {
    time: u32,
    row: u32,
    unit: u32,
    now: u32,
    earlier: u32,
    later: u32,
    is_last: bool,
}

fn place(step: u32, row: u32, unit: u32) -> Place {
    let time = select(step, params.steps - 1u - step, params.reversed != 0u);
    let now = time * params.batch + row;
    let shift = params.reversed * params.batch;
    return Place(time, row, unit, now, now + shift, now + params.batch - shift, step + 1u == params.steps);
}

fn inbox_row(at: Place) -> u32 { return select(at.later, at.earlier, OPENS); }

fn output_at(at: Place) -> u32 { return dot(vec2u(at.time, at.row), bitcast<vec2u>(params.y_strides)) + at.unit; }

fn length_of(row: u32) -> u32 {
    if given(params.lengths_at) { return lengths[params.lengths_at + row]; }
    return ABSENT;
}

fn is_live(at: Place, length: u32) -> bool { return params.first_time + at.time < length; }

// A NaN loses its sign, so that no value can be taken for the sentinel.
fn publish(at: Place, column: u32, value: f32) {
    let message = bitcast<f32>(bitcast<u32>(value) & select(~0u, ~SIGN, is_nan(value)));
    store_outbox(at.later * OUTBOX_WIDTH + column, message);
    keep_at_hand(at.row, column, message);
}
