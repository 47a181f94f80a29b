// The gradient of a row's loss in the logits of a step: each class's probability, less the share of
// all alignments that take it then. A lane group takes a step of a row.

#import common/lane_group
#import loss/ctc_chances

const THREADS = 256u;

struct Params {
    logs_at: u32,
    labels_at: u32,
    rows_at: u32,
    beginnings_at: u32,
    ends_at: u32,
    totals_at: u32,
    d_losses_at: u32,
    d_logits_at: u32,
    d_losses_stride: i32,
    batch: u32,
    first_step: u32,
    steps: u32,
    width: u32,
    classes: u32,
    blank: u32,
    // From step to step, in `logs` and `d_logits`.
    logs_pitch: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read> logs: array<f32>; // [step][row][class]
@group(0) @binding(1) var<storage, read> labels: array<Label>;
@group(0) @binding(2) var<storage, read> rows: array<Row>;
@group(0) @binding(3) var<storage, read> beginnings: array<vec4f>; // The histories of the two sweeps.
@group(0) @binding(4) var<storage, read> ends: array<vec4f>;
@group(0) @binding(5) var<storage, read> totals: array<Chance>;
@group(0) @binding(6) var<storage, read> d_losses: array<f32>;
@group(0) @binding(7) var<storage, read_write> d_logits: array<f32>;

fn share_of(beginning: Chance, end: Chance, total: Chance) -> f32 {
    return times_two_to(beginning.x * end.x / total.x, beginning.y + end.y - total.y);
}

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let lane_group = join_lane_group(id);
    let row = lane_group % params.batch;
    let step = lane_group / params.batch;
    let sizes = rows[params.rows_at / 4u + row];
    let total = totals[params.totals_at / 2u + row];
    let is_live = step < params.steps && params.first_step + step < sizes.x && bitcast<u32>(total.x) != 0u;
    let scale = d_losses[params.d_losses_at + row * bitcast<u32>(params.d_losses_stride)];
    let origin = step * params.logs_pitch + row * params.classes;
    for (var at = thread % LANE_GROUP; at < params.classes && step < params.steps; at += LANE_GROUP) {
        d_logits[params.d_logits_at + origin + at] = select(0.0, scale * exp_or_nan(vec4f(logs[params.logs_at + origin + at])).x, is_live);
    }
    storageBarrier();

    let count = sizes.y;
    let first_label = params.labels_at / 4u + row * params.width;
    let first = params.beginnings_at / 4u + lane_group * (params.width + 1u);
    let last = params.ends_at / 4u + lane_group * (params.width + 1u) + count;
    var of_blanks = 0.0;
    for (var pair = thread % LANE_GROUP; pair <= count && is_live; pair += LANE_GROUP) {
        of_blanks += share_of(beginnings[first + pair].xy, ends[last - pair].xy, total);
        if pair == count || labels[first_label + pair].z == 0u { continue; }
        var share = 0.0;
        for (var label = pair; label != ABSENT; label = labels[first_label + label].y) {
            share += share_of(beginnings[first + label].zw, ends[last - 1u - label].zw, total);
        }
        d_logits[params.d_logits_at + origin + labels[first_label + pair].x] -= scale * share;
    }
    of_blanks = bitcast<f32>(lane_group_reduce(SUM, vec2u(bitcast<u32>(of_blanks), 0u)).x);
    if is_live && thread % LANE_GROUP == 0u { d_logits[params.d_logits_at + origin + params.blank] -= scale * of_blanks; }
}
