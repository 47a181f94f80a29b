// One step of an optimiser on one tensor, with clipping and the loss scale taken off on the way.
// A step whose gradient norm is not finite changes nothing.

#import common/float
#import vkseq/launch
#import common/quads_out name=parameter slot=0
#import common/quads_in name=gradient slot=1
#import common/quads_out name=mean slot=2
#import common/quads_out name=square slot=3

const THREADS = 256u;

const SGD = 0u;
const ADAMW = 1u;
// Only scales `parameter`, which is then a gradient.
const CLIP = 2u;

override RULE: u32;

struct Params {
    // 1 - beta, and ln(beta), each rounded once from f64.
    beta_gaps: vec2f,
    beta_logs: vec2f,
    parameter_at: u32,
    gradient_at: u32,
    mean_at: u32,
    square_at: u32,
    rate_at: u32,
    norm_at: u32,
    loss_scale_at: u32,
    steps_at: u32,
    count: u32,
    max_norm: f32,
    weight_decay: f32,
    eps: f32,
}
var<immediate> params: Params;

@group(0) @binding(4) var<storage, read> rate: array<f32>;
@group(0) @binding(5) var<storage, read> norm: array<f32>;
@group(0) @binding(6) var<storage, read> loss_scale: array<f32>;
@group(0) @binding(7) var<storage, read> steps: array<u32>;

// 1 - beta^step, by its series where the subtraction would cancel.
fn bias_corrections(step: f32) -> vec2f {
    let x = params.beta_logs * step;
    let series = -x * (1.0 + x * (1.0 / 2.0 + x * (1.0 / 6.0 + x * (1.0 / 24.0 + x / 120.0))));
    return select(1.0 - exp(x), series, x > vec2f(-0.15));
}

fn adam_direction(quad: Quad, slope: vec4f) -> vec4f {
    if !given(params.mean_at) || !given(params.square_at) || !given(params.steps_at) { return slope; }
    var first = load_mean(0u, quad);
    var second = load_square(0u, quad);
    first += params.beta_gaps.x * (slope - first);
    second += params.beta_gaps.y * (slope * slope - second);
    store_mean(0u, quad, first);
    store_square(0u, quad, second);
    let corrections = bias_corrections(f32(steps[params.steps_at]) + 1.0);
    return first / corrections.x / (sqrt(second / corrections.y) + params.eps);
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let quad = neighbours(flat_thread(id), params.count);
    var factor = 1.0;
    if given(params.norm_at) {
        if !is_finite(norm[params.norm_at]) { return; }
        factor = min(1.0, params.max_norm / (norm[params.norm_at] + 1e-6));
    }
    if given(params.loss_scale_at) { factor /= loss_scale[params.loss_scale_at]; }

    let value = load_parameter(0u, quad);
    if RULE == CLIP || !given(params.gradient_at) || !given(params.rate_at) {
        store_parameter(0u, quad, value * factor);
        return;
    }
    var direction = load_gradient(0u, quad) * factor;
    if RULE == ADAMW { direction = adam_direction(quad, direction); }
    store_parameter(0u, quad, value - rate[params.rate_at] * (direction + params.weight_decay * value));
}
