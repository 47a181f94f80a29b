// The gradient of softmax or log-softmax, from its output.

#import common/float
#import common/quads_in name=y slot=0
#import common/quads_in name=d_y slot=1
#import common/quads_out name=d_x slot=2
#import reduce/row

const REDUCTIONS = 1u;

override LOGARITHM: bool;

struct Params {
    y_at: u32,
    d_y_at: u32,
    d_x_at: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    var outputs: array<vec4f, QUADS>;
    var gradients: array<vec4f, QUADS>;
    var sums = vec4f();
    for (var i = 0u; i < QUADS; i++) {
        outputs[i] = load_y(row_start(), columns(i));
        gradients[i] = load_d_y(row_start(), columns(i));
        sums += select(gradients[i] * outputs[i], gradients[i], LOGARITHM);
    }
    let total = row_sum(0u, sum_of(sums));
    if !has_reduced(REDUCTIONS) { return; }
    for (var i = 0u; i < QUADS; i++) {
        let plain = outputs[i] * (gradients[i] - total);
        store_d_x(row_start(), columns(i), select(plain, gradients[i] - exp_or_nan(outputs[i]) * total, LOGARITHM));
    }
}
