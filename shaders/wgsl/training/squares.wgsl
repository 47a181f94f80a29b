// The sum of squares of a tensor, as one partial sum a workgroup. With ROOT it takes such sums
// instead, and gives the norm.

#import common/quads_in name=x slot=0
#import common/team

const IN_FLIGHT = 4u;

override THREADS = TEAM;
override ROOT: bool;

struct Params {
    x_at: u32,
    y_at: u32,
    loss_scale_at: u32,
    count: u32,
}
var<immediate> params: Params;

@group(0) @binding(1) var<storage, read_write> y: array<f32>; // [workgroup]
@group(0) @binding(2) var<storage, read> loss_scale: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: TeamInvocation) {
    let group = join_team(id);
    let stride = id.groups.x * THREADS;
    var sums = vec4f();
    for (var first = group * THREADS + thread; 4u * first < params.count; first += IN_FLIGHT * stride) {
        for (var i = 0u; i < IN_FLIGHT; i++) {
            let values = load_x(0u, neighbours(first + i * stride, params.count));
            sums += select(values * values, values, ROOT);
        }
    }
    var total = bitcast<f32>(team_reduce(SUM, vec2u(bitcast<u32>(sum_of(sums)), 0u)).x);
    if ROOT { total = sqrt(total); }
    if given(params.loss_scale_at) { total /= loss_scale[params.loss_scale_at]; }
    if thread == 0u { y[params.y_at + group] = total; }
}
