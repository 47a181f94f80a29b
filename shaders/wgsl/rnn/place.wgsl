// Where one unit of one row lies at one step.
//
// Tensors with a row for each time are [steps][batch]. Histories of states and messages have one slot
// more: a step reads its `earlier` slot and writes its `later` one, in the order of the sweep.

#arguments
#import common/float
#import vkseq/launch
#import rnn/stages
#import rnn/values halves=$halves name=outgoing slot=2 access=read_write half=true qualifier=@coherent

// Of the tile.
override UNITS: u32;
// Sweeps with weights of their own, which share each row of the history.
override HEADS: u32;
override OUTGOING_WIDTH: u32;
override HAS_LENGTHS: bool;

struct Params {
    // The stages that this dispatch takes, counted through all steps of the sweep.
    span: vec2u,
    steps: u32,
    batch: u32,
    reversed: u32,
    first_time: u32,
    lengths_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(3) var<storage, read> lengths: array<u32>; // As `lengths.wgsl` leaves them.

var<private> head = 0u;

struct Place {
    stage: u32,
    time: u32,
    row: u32,
    unit: u32,
    now: u32,
    earlier: u32,
    later: u32,
    // Whether it is the first stage of the sweep or comes before that, and whether it is in the last step.
    is_first: bool,
    is_last: bool,
    // Whether the step's state goes into the histories.
    is_stored: bool,
}

fn place(step: u32, row: u32, unit: u32) -> Place {
    let count = step / STAGES;
    let time = select(count, params.steps - 1u - count, params.reversed != 0u);
    let now = time * params.batch + row;
    let shift = params.reversed * params.batch;
    return Place(stage_of(step), time, row, unit, now, now + shift, now + params.batch - shift, step + 1u <= 1u, count + 1u == params.steps, true);
}

fn opens(at: Place) -> bool { return at.stage == 0u; }

fn closes(at: Place) -> bool { return at.stage + 1u == STAGES; }

fn next_stage(at: Place) -> u32 { return select(at.stage + 1u, 0u, closes(at)); }

fn incoming_row(at: Place) -> u32 { return select(at.later, at.earlier, opens(at)); }

fn block_of(stage: u32) -> u32 { return head * (OUTGOING_WIDTH / HEADS) + of_stage(STAGE_STARTS, stage); }

// Where its messages start in the history.
fn outgoing_block(at: Place) -> u32 { return at.later * OUTGOING_WIDTH + block_of(next_stage(at)); }

// Terms of statistics are f32 in any history. This is the place of the first among its words.
fn word_of(element: u32) -> u32 { return element >> u32(is_half_outgoing()); }

fn incoming_block(at: Place) -> u32 { return incoming_row(at) * OUTGOING_WIDTH + block_of(at.stage); }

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
    return clamp(steps * STAGES, params.span.xx, params.span.yy);
}
