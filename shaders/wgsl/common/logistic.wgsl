// The logistic function and tanh, in forms that neither overflow nor cancel.

fn sigmoid(x: vec4f) -> vec4f { return 1.0 / (1.0 + exp(-x)); }

// `1 - sigmoid(x)` would leave a rounding error where the slope is nearly zero.
fn sigmoid_slope(x: vec4f) -> vec4f { return sigmoid(x) * sigmoid(-x); }

// Accurate in absolute terms only, which is all that a gate needs.
fn gate_tanh(x: vec4f) -> vec4f { return 2.0 * sigmoid(2.0 * x) - 1.0; }

// The built-in may give NaN for large arguments. Near zero this takes the Taylor series.
fn precise_tanh(x: vec4f) -> vec4f {
    let s = x * x;
    let series = x + x * s * (-1.0 / 3.0 + s * (2.0 / 15.0 + s * (-17.0 / 315.0 + s * (62.0 / 2835.0))));
    return select(gate_tanh(x), series, abs(x) < vec4f(0.3));
}

fn tanh_slope(x: vec4f) -> vec4f { return 4.0 * sigmoid_slope(2.0 * x); }
