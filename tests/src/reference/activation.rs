use std::f64::consts::{FRAC_1_SQRT_2, PI};

use vkseq::ops::Activation;

use super::{Real, Traced};

/// One of each kind.
pub const ACTIVATIONS: [Activation; 9] = [
    Activation::None,
    Activation::Relu,
    Activation::Sigmoid,
    Activation::Tanh,
    Activation::Gelu,
    Activation::GeluTanh,
    Activation::Swish,
    Activation::Mish,
    Activation::LeakyRelu(0.25),
];

/// An activation of each element.
pub fn activate(x: &Traced, activation: Activation) -> Traced {
    x.map(|x| match activation {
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
        other => panic!("{other:?} has no reference"),
    })
}

/// A function of each pair of elements, with both sides broadcast to `shape`.
pub fn combine(a: &Traced, b: &Traced, shape: &[usize], join: fn(Real, Real) -> Real) -> Traced {
    Traced::from_fn(shape, |index| join(a[index], b[index]))
}
