// The activations and their derivatives. Some have one or two numbers of their own.

#import common/elementary
#import common/logistic
#import common/turns

const IDENTITY = 0u;
const RELU = 1u;
const SIGMOID = 2u;
const TANH = 3u;
const GELU = 4u;
const GELU_TANH = 5u;
const SWISH = 6u;
const MISH = 7u;
const LEAKY_RELU = 8u;
const HARD_SIGMOID = 9u;
const AFFINE = 10u;
const SCALED_TANH = 11u;
const THRESHOLDED_RELU = 12u;
const ELU = 13u;
const SOFTSIGN = 14u;
const SOFTPLUS = 15u;
const HARD_SWISH = 16u;
const CLAMP = 17u;
const EXP = 18u;
const LOG = 19u;
const SQRT = 20u;
const ABS = 21u;
const SIN = 22u;

struct Curve {
    kind: u32,
    alpha: f32,
    beta: f32,
}

// GELU's tanh form is x sigmoid(u), with u = GELU_LINEAR x + GELU_CUBIC x^3.
const GELU_LINEAR = 1.5957691216;
const GELU_CUBIC = GELU_LINEAR * 0.044715;

// Past this every curve here is flat in f32, and a larger factor would only meet a zero.
fn tamed(x: vec4f) -> vec4f { return clamp(x, vec4f(-120.0), vec4f(120.0)); }

// From fit_normal_cdf.py. The fit's relative error is under 3.9e-08.
const TAIL_STRETCH = 3.0;
const TAIL_FIT = array(
    0.132965424, 0.133344712, 0.114556806, 0.108841756, -0.018082063,
    0.147057816, -0.177420349, 0.053703001, 0.011813700, -0.006780808,
);

// Through the tail, so that the negative one keeps its digits.
fn normal_cdf(x: vec4f) -> vec4f {
    let t = 1.0 / (1.0 + abs(x) * (1.0 / TAIL_STRETCH));
    let high = TAIL_FIT[5] + t * (TAIL_FIT[6] + t * (TAIL_FIT[7] + t * (TAIL_FIT[8] + t * TAIL_FIT[9])));
    let fit = TAIL_FIT[0] + t * (TAIL_FIT[1] + t * (TAIL_FIT[2] + t * (TAIL_FIT[3] + t * (TAIL_FIT[4] + t * high))));
    let tail = t * fit * exp(-0.5 * x * x);
    return select(1.0 - tail, tail, x < vec4f());
}

// tanh(softplus(x)) is n / (n + 2), with no logarithm to lose the tail in.
fn mish_numerator(x: vec4f) -> vec4f {
    let e = exp(min(x, vec4f(20.0)));
    return e * (e + 2.0);
}

// e^x - 1, for x at most 0. By tanh it keeps its digits near zero.
fn exp_less_one(x: vec4f) -> vec4f {
    let t = precise_tanh(0.5 * x);
    return 2.0 * t / (1.0 - t);
}

fn curve_at(curve: Curve, x: vec4f) -> vec4f {
    switch curve.kind {
        case RELU: { return select(x, vec4f(), are_at_most_zero(x)); }
        case SIGMOID: { return unless_nan(x, sigmoid(x)); }
        case TANH: { return unless_nan(x, precise_tanh(x)); }
        case GELU: { return x * normal_cdf(tamed(x)); }
        case GELU_TANH: { return x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }
        case SWISH: { return x * sigmoid(x); }
        case MISH: {
            let n = mish_numerator(x);
            return x * (n / (n + 2.0));
        }
        case LEAKY_RELU: { return select(x, x * curve.alpha, are_at_most_zero(x)); }
        case HARD_SIGMOID: { return unless_nan(x, saturate(curve.alpha * x + curve.beta)); }
        case AFFINE: { return curve.alpha * x + curve.beta; }
        case SCALED_TANH: { return unless_nan(x, curve.alpha * precise_tanh(curve.beta * x)); }
        case THRESHOLDED_RELU: { return unless_nan(x, select(vec4f(), x, x > vec4f(curve.alpha))); }
        case ELU: { return select(x, curve.alpha * exp_less_one(x), are_at_most_zero(x)); }
        case SOFTSIGN: {
            let near = clamp(x, vec4f(-1e9), vec4f(1e9));
            return unless_nan(x, near / (1.0 + abs(near)));
        }
        case SOFTPLUS: { return unless_nan(x, max(x, vec4f()) + log_one_plus(exp(-abs(x)))); }
        case HARD_SWISH: { return x * saturate(x / 6.0 + 0.5); }
        case CLAMP: { return unless_nan(x, min(max(x, vec4f(curve.alpha)), vec4f(curve.beta))); }
        case EXP: { return exponential(x); }
        case LOG: { return logarithm(x); }
        case SQRT: { return square_root(x); }
        case ABS: { return abs(x); }
        case SIN: { return wave(x, 1u); }
        default: { return x; }
    }
}

fn smooth_slope(curve: Curve, unbounded: vec4f) -> vec4f {
    let x = tamed(unbounded);
    switch curve.kind {
        case SCALED_TANH: { return curve.alpha * curve.beta * tanh_slope(tamed(curve.beta * unbounded)); }
        case ELU: { return select(vec4f(1.0), curve.alpha * exp(x), are_at_most_zero(x)); }
        case SOFTSIGN: {
            let root = 1.0 / (1.0 + abs(unbounded));
            return root * root;
        }
        case SOFTPLUS: { return sigmoid(x); }
        case HARD_SWISH: { return select(select(vec4f(), x / 3.0 + 0.5, x > vec4f(-3.0)), vec4f(1.0), x >= vec4f(3.0)); }
        case EXP: { return exponential(x); }
        case LOG: { return 1.0 / unbounded; }
        case SQRT: { return 0.5 / square_root(unbounded); }
        case ABS: { return sign(x); }
        case SIN: { return wave(unbounded, 0u); }
        case SIGMOID: { return sigmoid_slope(x); }
        case TANH: { return tanh_slope(x); }
        case GELU: { return normal_cdf(x) + x * 0.39894228 * exp(-0.5 * x * x); }
        case GELU_TANH: {
            let u = x * (GELU_LINEAR + GELU_CUBIC * x * x);
            return sigmoid(u) + x * sigmoid_slope(u) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x);
        }
        case SWISH: { return sigmoid(x) + x * sigmoid_slope(x); }
        default: {
            let n = mish_numerator(x);
            let t = n / (n + 2.0);
            return t + x * sigmoid(x) * (2.0 / (n + 2.0)) * (1.0 + t);
        }
    }
}

// The gradient at the activation's input `x`, from the one at its output.
fn curve_gradient(curve: Curve, x: vec4f, d_y: vec4f) -> vec4f {
    switch curve.kind {
        case IDENTITY: { return d_y; }
        case RELU: { return select(d_y, vec4f(), are_at_most_zero(x)); }
        case LEAKY_RELU: { return select(d_y, d_y * curve.alpha, are_at_most_zero(x)); }
        case HARD_SIGMOID: {
            let line = curve.alpha * x + curve.beta;
            return unless_nan(x, select(vec4f(), d_y * curve.alpha, (line > vec4f()) & (line < vec4f(1.0))));
        }
        case AFFINE: { return d_y * curve.alpha; }
        case CLAMP: { return unless_nan(x, select(vec4f(), d_y, (x >= vec4f(curve.alpha)) & (x <= vec4f(curve.beta)))); }
        case THRESHOLDED_RELU: { return unless_nan(x, select(vec4f(), d_y, x > vec4f(curve.alpha))); }
        default: { return unless_nan(x, d_y * smooth_slope(curve, x)); }
    }
}
