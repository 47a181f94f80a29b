// The one activation that a kernel applies to its result.

#arguments
#import common/curves

override ACTIVATION: u32;

struct Params {
    alpha: f32,
    beta: f32,
}

fn activate(x: vec4f) -> vec4f { return curve_at(Curve(ACTIVATION, params.alpha, params.beta), x); }

fn activation_gradient(x: vec4f, d_y: vec4f) -> vec4f { return curve_gradient(Curve(ACTIVATION, params.alpha, params.beta), x, d_y); }
