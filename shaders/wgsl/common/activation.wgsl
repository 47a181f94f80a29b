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

// Through erfc, so that the negative tail keeps its digits. The Chebyshev fit is that of Press et
// al., Numerical Recipes, with a relative error under 1.2e-7.
fn normal_cdf(x: vec4f) -> vec4f {
    let z = abs(x) * 0.70710678;
    let t = 1.0 / (1.0 + 0.5 * z);
    let high = 0.27886807 + t * (-1.13520398 + t * (1.48851587 + t * (-0.82215223 + t * 0.17087277)));
    let fit = -1.26551223 + t * (1.00002368 + t * (0.37409196 + t * (0.09678418 + t * (-0.18628806 + t * high))));
    let tail = 0.5 * t * exp(fit - z * z);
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
