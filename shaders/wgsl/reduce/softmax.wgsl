// Softmax or log-softmax of each row.

#aliased
#import common/quads_in name=x slot=0
#import common/quads_out name=y slot=1
#import reduce/exponentials

override LOGARITHM: bool;

struct Params {
    x_at: u32,
    y_at: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    start_row(join_lane_group(id));
    let total = shift_and_sum(false).x;
    if !has_reduced(REDUCTIONS) { return; }
    for (var i = 0u; i < QUADS; i++) {
        store_y(row_start(), columns(i), select(exp_or_nan(shifted[i]) / total, shifted[i] - log_of_sum(total), LOGARITHM));
    }
}
