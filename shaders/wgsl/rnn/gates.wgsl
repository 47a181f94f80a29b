// The three activations of a cell: of its gates, of its candidate, and of its cell state on the way
// out. Each `_gradient` takes the activation's input and the gradient of its result.
//
// The usual ones are a variant of their own, since all others together are slow to compile. Every step
// waits for them, so they test for NaN only where the driver's `exp` may lose one.

#import common/curves

// tanh, accurate in absolute terms only.
const ROUGH_TANH = 99u;

override CANDIDATE: u32;

#if other_activations
override GATE: u32;
override GATE_ALPHA: f32;
override GATE_BETA: f32;
override CANDIDATE_ALPHA: f32;
override CANDIDATE_BETA: f32;
override OUTPUT: u32;
override OUTPUT_ALPHA: f32;
override OUTPUT_BETA: f32;
// Bounds the sums of the gates and of the candidate, unless it is zero.
override CLIP: f32;

fn are_clipped(x: vec4f) -> vec4<bool> { return vec4(CLIP > 0.0) & (abs(x) > vec4f(CLIP)) & !are_nan(x); }

fn clipped(x: vec4f) -> vec4f { return select(x, sign(x) * CLIP, are_clipped(x)); }

fn clipped_gradient(curve: Curve, x: vec4f, d: vec4f) -> vec4f { return select(curve_gradient(curve, x, d), vec4f(), are_clipped(x)); }

fn gate(x: vec4f) -> vec4f { return curve_at(Curve(GATE, GATE_ALPHA, GATE_BETA), clipped(x)); }

fn one_less_gate(x: vec4f) -> vec4f { return 1.0 - gate(x); }

fn gate_gradient(x: vec4f, d: vec4f) -> vec4f { return clipped_gradient(Curve(GATE, GATE_ALPHA, GATE_BETA), x, d); }

fn candidate_curve() -> Curve { return Curve(select(CANDIDATE, TANH, CANDIDATE == ROUGH_TANH), CANDIDATE_ALPHA, CANDIDATE_BETA); }

fn candidate(x: f32) -> f32 { return curve_at(candidate_curve(), clipped(vec4f(x))).x; }

fn candidate_gradient(x: f32, d: f32) -> f32 { return clipped_gradient(candidate_curve(), vec4f(x), vec4f(d)).x; }

fn output(x: f32) -> f32 { return curve_at(Curve(OUTPUT, OUTPUT_ALPHA, OUTPUT_BETA), vec4f(x)).x; }

fn output_gradient(x: f32, d: f32) -> f32 { return curve_gradient(Curve(OUTPUT, OUTPUT_ALPHA, OUTPUT_BETA), vec4f(x), vec4f(d)).x; }
#else
#if tests_nan
fn gate(x: vec4f) -> vec4f { return unless_nan(x, sigmoid(x)); }

fn one_less_gate(x: vec4f) -> vec4f { return gate(-x); }

fn gate_gradient(x: vec4f, d: vec4f) -> vec4f { return unless_nan(x, d * sigmoid_slope(x)); }

fn output(x: f32) -> f32 { return select(gate_tanh(vec4f(x)).x, x, is_nan(x)); }

fn output_gradient(x: f32, d: f32) -> f32 { return select(d * tanh_slope(vec4f(x)).x, x, is_nan(x)); }
#else
fn gate(x: vec4f) -> vec4f { return sigmoid(x); }

fn one_less_gate(x: vec4f) -> vec4f { return sigmoid(-x); }

fn gate_gradient(x: vec4f, d: vec4f) -> vec4f { return d * sigmoid_slope(x); }

fn output(x: f32) -> f32 { return gate_tanh(vec4f(x)).x; }

fn output_gradient(x: f32, d: f32) -> f32 { return d * tanh_slope(vec4f(x)).x; }
#endif

fn candidate(x: f32) -> f32 {
#if tests_nan
    if is_nan(x) { return x; }
#endif
    if CANDIDATE == RELU { return select(x, 0.0, are_at_most_zero(vec4f(x)).x); }
    if CANDIDATE == TANH { return precise_tanh(vec4f(x)).x; }
    return output(x);
}

fn candidate_gradient(x: f32, d: f32) -> f32 {
    if CANDIDATE == RELU { return select(d, 0.0, are_at_most_zero(vec4f(x)).x); }
    return output_gradient(x, d);
}
#endif
