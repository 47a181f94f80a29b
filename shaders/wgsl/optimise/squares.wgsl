// The sum of squares of one tensor or of `several`, as one partial sum a workgroup. With ROOT it takes
// such sums instead, and gives the norm.

#import common/lane_group
#import optimise/squared i=0
#if several
#import optimise/squared i=1
#import optimise/squared i=2
#import optimise/squared i=3
#import optimise/squared i=4
#import optimise/squared i=5
#import optimise/squared i=6
#import optimise/squared i=7
#import optimise/squared i=8
#import optimise/squared i=9
#import optimise/squared i=10
#import optimise/squared i=11
#endif

const MOST_TENSORS = 12u;
// Of each tensor.
const MOST_GROUPS = 1024u;
const IN_FLIGHT = 4u;

override THREADS = LANE_GROUP;
override ROOT: bool;

struct Params {
    y_at: u32,
    loss_scale_at: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> y: array<f32>; // [workgroup]
@group(0) @binding(1) var<storage, read> loss_scale: array<f32>;

// Counted from the first group of the next tensor. Past its own, it wraps to a number that none has.
var<private> group: u32;
var<private> sums = vec4f();

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    let own = join_lane_group(id);
    group = own;
    add_0();
#if several
    add_1(); add_2(); add_3(); add_4(); add_5(); add_6(); add_7(); add_8(); add_9(); add_10(); add_11();
#endif
    var total = bitcast<f32>(lane_group_reduce(SUM, vec2u(bitcast<u32>(sum_of(sums)), 0u)).x);
    if ROOT { total = sqrt(total); }
    if given(params.loss_scale_at) { total /= loss_scale[params.loss_scale_at]; }
    if thread == 0u { y[params.y_at + own] = total; }
}
