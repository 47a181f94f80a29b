// The activations and their derivatives. `params.slope` is the leaky ReLU's.

#import common/float
#import common/logistic

const IDENTITY = 0u;
const RELU = 1u;
const SIGMOID = 2u;
const TANH = 3u;
const GELU = 4u;
const GELU_TANH = 5u;
const SWISH = 6u;
const MISH = 7u;
const LEAKY_RELU = 8u;

override ACTIVATION: u32;

// GELU's tanh form is x sigmoid(u), with u = LINEAR x + CUBIC x^3.
const LINEAR = 1.5957691216;
const CUBIC = LINEAR * 0.044715;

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

fn activate(x: vec4f) -> vec4f {
    switch ACTIVATION {
        case RELU: { return select(x, vec4f(), are_at_most_zero(x)); }
        case SIGMOID: { return sigmoid(x); }
        case TANH: { return precise_tanh(x); }
        case GELU: { return x * normal_cdf(tamed(x)); }
        case GELU_TANH: { return x * sigmoid(x * (LINEAR + CUBIC * x * x)); }
        case SWISH: { return x * sigmoid(x); }
        case MISH: {
            let n = mish_numerator(x);
            return x * (n / (n + 2.0));
        }
        case LEAKY_RELU: { return select(x, x * params.slope, are_at_most_zero(x)); }
        default: { return x; }
    }
}

fn smooth_slope(x: vec4f) -> vec4f {
    switch ACTIVATION {
        case SIGMOID: { return sigmoid_slope(x); }
        case TANH: { return tanh_slope(x); }
        case GELU: { return normal_cdf(x) + x * 0.39894228 * exp(-0.5 * x * x); }
        case GELU_TANH: {
            let u = x * (LINEAR + CUBIC * x * x);
            return sigmoid(u) + x * sigmoid_slope(u) * (LINEAR + 3.0 * CUBIC * x * x);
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
fn activation_gradient(x: vec4f, d_y: vec4f) -> vec4f {
    switch ACTIVATION {
        case IDENTITY: { return d_y; }
        case RELU: { return select(d_y, vec4f(), are_at_most_zero(x)); }
        case LEAKY_RELU: { return select(d_y, d_y * params.slope, are_at_most_zero(x)); }
        default: { return select(d_y * smooth_slope(tamed(x)), x, are_nan(x)); }
    }
}
