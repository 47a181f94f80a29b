// The inputs of a recurrence whose state is a matrix of [key, value] for each head. They are dense, and a dispatch sees some of their steps.

#arguments
#import common/elements_in name=q slot=0
#import common/elements_in name=k slot=1
#import common/elements_in name=decay slot=2
#import common/elements_in name=a slot=3
#import common/elements_in name=b slot=4
#import common/elements_in name=resets slot=5
#import common/integers name=lengths type=LENGTH_TYPE slot=6
#import vkseq/launch

// What a step adds to the decayed state D: k v; k beta (v - D k); or k v + b (S a).
const PLAIN = 0u;
const DELTA = 1u;
const LOW_RANK = 2u;

const NO_DECAY = 0u;
const FOR_EACH_HEAD = 1u;
const FOR_EACH_KEY = 2u;

override RULE: u32;
override DECAY_KIND: u32;
override KEY_WIDTH: u32;
override VALUE_WIDTH: u32;
// How many neighbouring heads share one of q, and one of k.
override SHARING: vec2u;
override Q_TYPE: u32;
override K_TYPE: u32;
override DECAY_TYPE: u32;
override A_TYPE: u32;
override B_TYPE: u32;
// The steps between two checkpoints.
override CHUNK: u32;

struct Params {
    lengths_at: u32,
    rows: u32,
    heads: u32,
    steps: u32,
    first_step: u32,
    all_steps: u32,
}
var<immediate> params: Params;

// One head of one row of the batch.
struct Plane { row: u32, head: u32 }

fn decays(kind: u32) -> bool { return DECAY_KIND == kind && given(params.decay_at); }

fn is_low_rank() -> bool { return RULE == LOW_RANK && given(params.a_at) && given(params.b_at); }

// In a tensor of [row, step, head].
fn place_of(plane: Plane, step: u32) -> u32 { return (plane.row * params.all_steps + step) * params.heads + plane.head; }

// Checkpoints are [row, chunk, head, value, key].
fn checkpoint_of(plane: Plane, chunk: u32) -> u32 {
    return ((plane.row * div_ceil(params.steps, CHUNK) + chunk) * params.heads + plane.head) * KEY_WIDTH * VALUE_WIDTH;
}

fn starts_anew(plane: Plane, step: u32) -> bool { return given(params.resets_at) && load_resets(U8, plane.row * params.all_steps + step).x != 0u; }

fn length_of(row: u32) -> vec2u {
    if given(params.lengths_at) { return load_lengths(row); }
    return vec2u(params.all_steps, 0u);
}

fn is_length(length: vec2u) -> bool { return is_below(length, params.all_steps + 1u); }

// Those of this dispatch. A bad length counts as zero.
fn live_steps(row: u32) -> u32 {
    let length = length_of(row);
    return select(0u, min(max(length.x, params.first_step) - params.first_step, params.steps), is_length(length));
}
