//! Activations that were written out.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::ops::Activation;

use super::{Replacements, only};
use crate::graph::ir::Function::{Add, Div, Erf, Mul};
use crate::graph::ir::{Primitive, Value};

/// `x` times a gate of `x` becomes one activation, which a product or a convolution can then apply.
pub(super) fn product(root: &Value) -> Option<Replacements> {
    matches!(root.node.primitive, Primitive::Map(Mul)).then_some(())?;
    let (halves, factors): (Vec<_>, Vec<_>) =
        root.chained(Mul)?.into_iter().partition(|factor| factor.is_near(0.5));
    let found = |x: &Value, gate: &Value| {
        let (activation, argument) = match (halves.len(), gate.activated()) {
            (0, Some((Activation::Sigmoid, argument))) => (Activation::Swish, argument),
            (0, Some((Activation::HardSigmoid { slope, offset: 0.5 }, argument)))
                if slope == 1.0 / 6.0 =>
            {
                (Activation::HardSwish, argument)
            }
            (0, Some((Activation::Tanh, soft))) => {
                (Activation::Mish, soft.argument_of(Activation::Softplus)?)
            }
            (1, _) => {
                let [scaled] = gate.beside_number(Add, 1.0)?.operands(Erf)?;
                let divided = scaled
                    .operands(Div)
                    .and_then(|[own, root]| root.is_near(SQRT_2).then_some(own));
                (Activation::Gelu, divided.or_else(|| scaled.beside_number(Mul, FRAC_1_SQRT_2))?)
            }
            _ => return None,
        };
        (argument == *x && x.element_type() == root.element_type()).then(|| x.activate(activation))
    };
    let [a, b] = &factors[..] else { return None };
    only(root, found(a, b).or_else(|| found(b, a))?)
}
