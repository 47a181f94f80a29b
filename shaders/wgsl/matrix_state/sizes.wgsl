// A recurrence whose state is a matrix of [key, value] for each head. A dispatch sees some steps of its tensors. They are dense, but for a pitch between the steps of q, k and v.

#arguments
#import common/elements_in name=resets slot=0
#import common/integers name=lengths type=LENGTH_TYPE slot=1
#import vkseq/launch

// What a step adds to the decayed state D: k v; k beta (v - D k); or k v + b (S a).
const PLAIN = 0u;
const DELTA = 1u;
const LOW_RANK = 2u;

const IN_QUAD = vec4u(0u, 1u, 2u, 3u);

override RULE: u32;
override KEY_WIDTH: u32;
override VALUE_WIDTH: u32;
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

fn plane_of(number: u32) -> Plane { return Plane(number / params.heads, number % params.heads); }

fn chunk_count() -> u32 { return div_ceil(params.steps, CHUNK); }

// In a tensor of [row, step].
fn time_of(plane: Plane, step: u32) -> u32 { return plane.row * params.all_steps + step; }

// In a tensor of [row, step, head].
fn place_of(plane: Plane, step: u32) -> u32 { return time_of(plane, step) * params.heads + plane.head; }

// In a tensor of [row, head, chunk].
fn record_of(plane: Plane, chunk: u32) -> u32 { return (plane.row * params.heads + plane.head) * chunk_count() + chunk; }

fn starts_anew(plane: Plane, step: u32) -> bool { return given(params.resets_at) && load_resets(U8, time_of(plane, step)).x != 0u; }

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
