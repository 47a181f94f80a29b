// Where one unit of one row lies at one step.
//
// Tensors with a row for each time are [steps][batch]. Histories of states and messages have one slot
// more: a step reads its `earlier` slot and writes its `later` one, in the order of the sweep.

#arguments
#import common/float
#import vkseq/launch
#import rnn/values halves=$halves name=outgoing slot=2 access=read_write half=true qualifier=@coherent

override UNITS: u32;
override OUTGOING_WIDTH: u32;
// Whether this stage is the first of its step.
override OPENS: bool;
override HAS_LENGTHS: bool;

struct Params {
    // In steps of the sweep: those that this dispatch takes.
    span: vec2u,
    // Of a step, then of a row.
    y_strides: vec2i,
    steps: u32,
    batch: u32,
    reversed: u32,
    first_time: u32,
    lengths_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(3) var<storage, read> lengths: array<u32>; // As `lengths.wgsl` leaves them.

struct Place {
    time: u32,
    row: u32,
    unit: u32,
    now: u32,
    earlier: u32,
    later: u32,
    is_last: bool,
    // Whether the step's state goes into the histories.
    is_stored: bool,
}

fn place(step: u32, row: u32, unit: u32) -> Place {
    let time = select(step, params.steps - 1u - step, params.reversed != 0u);
    let now = time * params.batch + row;
    let shift = params.reversed * params.batch;
    return Place(time, row, unit, now, now + shift, now + params.batch - shift, step + 1u == params.steps, true);
}

fn incoming_row(at: Place) -> u32 { return select(at.later, at.earlier, OPENS); }

fn output_at(at: Place) -> u32 { return dot(vec2u(at.time, at.row), bitcast<vec2u>(params.y_strides)) + at.unit; }

fn length_of(row: u32) -> u32 {
    if given(params.lengths_at) { return lengths[params.lengths_at + row]; }
    return ABSENT;
}

fn is_live(at: Place, length: u32) -> bool { return !HAS_LENGTHS || params.first_time + at.time < length; }

// The steps of the span in which any row is live, and the PADDING_COMPUTED after them.
fn steps_to_compute() -> vec2u {
    if !HAS_LENGTHS || !given(params.lengths_at) { return params.span; }
    let longest = lengths[params.lengths_at + params.batch] / params.batch;
    let live = clamp(longest, params.first_time, params.first_time + params.steps) - params.first_time;
    let steps = select(vec2u(0u, live + PADDING_COMPUTED), vec2u(params.steps - live, params.steps), params.reversed != 0u);
    return clamp(steps, params.span.xx, params.span.yy);
}
