use std::f64::consts::{FRAC_1_SQRT_2, PI};

use vkseq::ops::Activation;

use super::{Real, Traced};

/// One of each kind that is tame for any argument.
pub const ACTIVATIONS: [Activation; 19] = [
    Activation::None,
    Activation::Relu,
    Activation::Sigmoid,
    Activation::Tanh,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Swish,
    Activation::Mish,
    Activation::LeakyRelu(0.25),
    Activation::HardSigmoid { slope: 0.25, offset: 0.5 },
    Activation::Affine { slope: -0.5, offset: 0.25 },
    Activation::ScaledTanh { outer: 1.5, inner: 0.5 },
    Activation::ThresholdedRelu(0.375),
    Activation::Elu(0.75),
    Activation::Softsign,
    Activation::Softplus,
    Activation::HardSwish,
    Activation::Clamp { min: -0.625, max: 1.125 },
    Activation::Abs,
];

/// The other kinds.
pub const FUNCTIONS: [Activation; 4] =
    [Activation::Exp, Activation::Log, Activation::Sqrt, Activation::Sin];

/// An activation of each element.
pub fn activate(x: &Traced, activation: Activation) -> Traced {
    x.map(|x| curve(activation, x))
}

/// An activation of one number.
pub fn curve(activation: Activation, x: Real) -> Real {
    match activation {
        Activation::Relu if x.value <= 0.0 => 0.0.into(),
        Activation::LeakyRelu(slope) if x.value <= 0.0 => x * f64::from(slope),
        Activation::None | Activation::Relu | Activation::LeakyRelu(_) => x,
        Activation::Sigmoid => x.sigmoid(),
        Activation::Tanh => x.tanh(),
        Activation::Gelu => x * (x * -FRAC_1_SQRT_2).erfc() / 2.0,
        // (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits in the tail.
        Activation::GeluTanh => x * ((x + x * x * x * 0.044715) * (8.0 / PI).sqrt()).sigmoid(),
        Activation::Swish => x * x.sigmoid(),
        Activation::Mish => x * x.softplus().tanh(),
        Activation::HardSigmoid { slope, offset } => {
            clamp(x * f64::from(slope) + f64::from(offset), 0.0, 1.0)
        }
        Activation::Affine { slope, offset } => x * f64::from(slope) + f64::from(offset),
        Activation::ScaledTanh { outer, inner } => (x * f64::from(inner)).tanh() * f64::from(outer),
        Activation::ThresholdedRelu(threshold) if x.value <= threshold.into() => 0.0.into(),
        Activation::Elu(factor) if x.value <= 0.0 => x.exp_m1() * f64::from(factor),
        Activation::ThresholdedRelu(_) | Activation::Elu(_) => x,
        Activation::Softsign => x.softsign(),
        Activation::Softplus => x.softplus(),
        Activation::HardSwish => x * clamp(x / 6.0 + 0.5, 0.0, 1.0),
        // PyTorch passes the gradient at the bounds themselves.
        Activation::Clamp { min, max } if (min.into()..=max.into()).contains(&x.value) => x,
        Activation::Clamp { min, max } => clamp(x, min.into(), max.into()),
        Activation::Abs if x.value == 0.0 => 0.0.into(),
        Activation::Abs => x * x.value.signum(),
        Activation::Exp => x.exp(),
        Activation::Log => x.ln(),
        Activation::Sqrt => x.sqrt(),
        Activation::Sin => x.sin(),
        other => panic!("{other:?} has no reference"),
    }
}

pub(super) fn clamp(x: Real, low: f64, high: f64) -> Real {
    if x.value <= low || x.value >= high { x.value.clamp(low, high).into() } else { x }
}

/// A function of each pair of elements, with both sides broadcast to `shape`.
pub fn combine(a: &Traced, b: &Traced, shape: &[usize], join: fn(Real, Real) -> Real) -> Traced {
    Traced::from_fn(shape, |index| join(a[index], b[index]))
}
