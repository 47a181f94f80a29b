// Moves a counter on for each group, wrapping at `period`. With a norm and a rate it moves only if `update` does.

#import optimise/amount
#import vkseq/launch

const THREADS = 1u;

struct Params {
    counter_at: u32,
    count: u32,
    norm_at: u32,
    rate_at: u32,
    by: u32,
    // 0 stands for 2^32.
    period: u32,
}
var<immediate> params: Params;

@group(0) @binding(0) var<storage, read_write> counter: array<u32>;
@group(0) @binding(1) var<storage, read> norm: array<f32>;
@group(0) @binding(2) var<storage, read> rate: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let own = flat_group(id.group, id.groups);
    if own >= params.count { return; }
    if given(params.norm_at) && !is_finite(norm[params.norm_at]) { return; }
    if given(params.rate_at) && !is_amount(rate[params.rate_at]) { return; }
    let now = counter[params.counter_at + own];
    var next = now + params.by;
    if params.period > 0u { next = (now % params.period + params.by) % params.period; }
    counter[params.counter_at + own] = next;
}
