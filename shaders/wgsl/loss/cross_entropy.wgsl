// Each row's share of the mean cross-entropy, and its gradient from the same read of the logits.

#if halves
enable f16;
#endif

#aliased
#import common/integers name=targets type=TARGET_TYPE slot=1
#if halves
#import common/half_quads_in name=x slot=0
#import common/half_quads_out name=d_x slot=2
#else
#import common/quads_in name=x slot=0
#import common/quads_out name=d_x slot=2
#endif
#import reduce/exponentials

override SMOOTHS: bool;

struct Params {
    ignored: vec2u,
    // The share of the target that is spread over all classes.
    smoothing: f32,
    losses_at: u32,
    x_at: u32,
    targets_at: u32,
    d_x_at: u32,
    d_loss_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(3) var<storage, read> counted: array<f32>;
@group(0) @binding(4) var<storage, read> d_loss: array<f32>;
@group(0) @binding(5) var<storage, read_write> losses: array<f32>; // [row]

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    let sums = shift_and_sum(SMOOTHS);
    let total = sums.x;
    if !has_reduced(REDUCTIONS) || row >= params.rows { return; }
    let label = load_targets(row);
    let counts = any(label != params.ignored) && is_below(label, params.width);
    // With no target at all the mean is NaN, as in PyTorch.
    if !counts && leads_row() { losses[params.losses_at + row] = bitcast<f32>(select(0u, NAN, counted[0] == 0.0)); }

    var scale = 0.0;
    if given(params.d_loss_at) { scale = d_loss[params.d_loss_at] / counted[0]; }
    let on_label = select(1.0, 1.0 - params.smoothing, SMOOTHS);
    let on_each = select(0.0, params.smoothing / f32(params.width), SMOOTHS);
    for (var i = 0u; i < QUADS; i++) {
        let quad = columns(i);
        let is_label = (quad.at == vec4u(label.x)) & vec4(counts);
        if any(is_label) {
            let expected = on_label * sum_of(select(vec4f(), shifted[i], is_label)) + on_each * sums.y;
            losses[params.losses_at + row] = (log_of_sum(total) - expected) / counted[0];
        }
        if given(params.d_x_at) {
            let gradient = (exp_or_nan(shifted[i]) * (1.0 / total) - on_label * vec4f(is_label) - on_each) * scale;
            store_d_x(row_start(), quad, select(vec4f(), gradient, counts));
        }
    }
}
