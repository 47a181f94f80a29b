// One step of an optimiser, with clipping and the loss scale taken off on the way. A step whose
// gradient norm is not finite, or whose rate is bad, changes nothing.
//
// It takes one parameter, or `several` that start their bindings and whose moments and steps follow one another.

#import optimise/amount
#import vkseq/launch
#import common/quads_out name=mean slot=0
#import common/quads_out name=square slot=1
#import optimise/updated i=0
#if several
#import optimise/updated i=1
#import optimise/updated i=2
#import optimise/updated i=3
#import optimise/updated i=4
#import optimise/updated i=5
#import optimise/updated i=6
#import optimise/updated i=7
#import optimise/updated i=8
#import optimise/updated i=9
#import optimise/updated i=10
#import optimise/updated i=11
#endif

const THREADS = 256u;
// With 30 bindings, which is as many as SwiftShader has.
const MOST_TENSORS = 12u;
const MOMENT_ALIGNMENT = 64u;

const SGD = 0u;
const ADAMW = 1u;
// Only scales each parameter, which is then a gradient.
const CLIP = 2u;
// SGD with a velocity, which is kept in `mean`.
const MOMENTUM = 3u;
const NESTEROV = 4u;

override RULE: u32;

struct Params {
    // 1 - beta, and ln(beta), each rounded once from f64.
    beta_gaps: vec2f,
    beta_logs: vec2f,
    mean_at: u32,
    square_at: u32,
    rate_at: u32,
    norm_at: u32,
    loss_scale_at: u32,
    steps_at: u32,
    max_norm: f32,
    weight_decay: f32,
    eps: f32,
    momentum: f32,
}
var<immediate> params: Params;

@group(0) @binding(2) var<storage, read> rate: array<f32>;
@group(0) @binding(3) var<storage, read> norm: array<f32>;
@group(0) @binding(4) var<storage, read> loss_scale: array<f32>;
@group(0) @binding(5) var<storage, read> steps: array<u32>;

// Counted from the first group of the next parameter. Past its own, it wraps to a number that none has.
var<private> group: u32;
var<private> thread: u32;
var<private> first_moment = 0u;
var<private> slot = 0u;
// Of every gradient.
var<private> factor = 1.0;

// 1 - beta^step, by its series where the subtraction would cancel.
fn bias_corrections(step: f32) -> vec2f {
    let x = params.beta_logs * step;
    let series = -x * (1.0 + x * (1.0 / 2.0 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x / 120.0))));
    return select(1.0 - exp(x), series, x > vec2f(-0.15));
}

fn adam_direction(quad: Quad, slope: vec4f) -> vec4f {
    if !given(params.mean_at) || !given(params.square_at) || !given(params.steps_at) { return slope; }
    var first = load_mean(first_moment, quad);
    var second = load_square(first_moment, quad);
    first += params.beta_gaps.x * (slope - first);
    second += params.beta_gaps.y * (slope * slope - second);
    store_mean(first_moment, quad, first);
    store_square(first_moment, quad, second);
    let corrections = bias_corrections(f32(steps[params.steps_at + slot]) + 1.0);
    return first / corrections.x / (sqrt(second / corrections.y) + params.eps);
}

fn momentum_direction(quad: Quad, slope: vec4f) -> vec4f {
    if !given(params.mean_at) { return slope; }
    let velocity = params.momentum * load_mean(first_moment, quad) + slope;
    store_mean(first_moment, quad, velocity);
    return select(velocity, slope + params.momentum * velocity, RULE == NESTEROV);
}

fn updated(quad: Quad, value: vec4f, gradient: vec4f) -> vec4f {
    if RULE == CLIP || !given(params.rate_at) { return value * factor; }
    var direction = gradient * factor;
    if RULE == ADAMW { direction = adam_direction(quad, direction); }
    direction += params.weight_decay * value;
    if RULE == MOMENTUM || RULE == NESTEROV { direction = momentum_direction(quad, direction); }
    return value - rate[params.rate_at] * direction;
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    group = flat_group(id.group, id.groups);
    thread = id.thread;
    if given(params.rate_at) && !is_amount(rate[params.rate_at]) { return; }
    if given(params.norm_at) {
        if !is_finite(norm[params.norm_at]) { return; }
        factor = min(1.0, params.max_norm / (norm[params.norm_at] + 1e-6));
    }
    if given(params.loss_scale_at) { factor /= loss_scale[params.loss_scale_at]; }

    update_0();
#if several
    update_1(); update_2(); update_3(); update_4(); update_5(); update_6();
    update_7(); update_8(); update_9(); update_10(); update_11();
#endif
}
