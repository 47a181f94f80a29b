//! Layer norms and RMS norms that were written out.

use crate::ops::{Activation, Reduction};

use super::{Replacements, only};
use crate::graph::ir::Function::{Add, Div, Mul, Pow, Sub};
use crate::graph::ir::{Primitive, Value};

/// `c / sqrt(mean(c²) + eps)`, where `c` may be `x - mean(x)`.
pub(super) fn norm(root: &Value) -> Option<Replacements> {
    let (numerator, radicand) = over_a_root(root)?;
    let (variance, eps) = radicand
        .either(Add, |variance, eps| Some((variance.clone(), eps.uniform()?.float() as f32)))?;
    let (squares, axes) = mean(&variance)
        .filter(|_| eps > 0.0 && eps.is_finite() && root.element_type().is_float())?;
    let squared = base_of(&squares)?;
    let (x, centres) = match centred(&numerator, &axes) {
        Some(x) if centred(&squared, &axes).is_some_and(|other| other == x) => (x, true),
        _ => ((squared == numerator).then_some(numerator)?, false),
    };
    only(root, x.norm(&axes, eps, centres))
}

/// `a / sqrt(b)`, `a * (1 / sqrt(b))` or `a * b ^ -0.5`.
fn over_a_root(value: &Value) -> Option<(Value, Value)> {
    let quotient = |value: &Value| {
        value.operands(Div).and_then(|[a, root]| Some((a, root.argument_of(Activation::Sqrt)?)))
    };
    quotient(value).or_else(|| {
        value.either(Mul, |a, inverse| {
            let power =
                inverse.operands(Pow).and_then(|[b, exponent]| exponent.is_all(-0.5).then_some(b));
            Some((
                a.clone(),
                power.or_else(|| {
                    quotient(inverse).filter(|(one, _)| one.is_all(1.0)).map(|(_, b)| b)
                })?,
            ))
        })
    })
}

fn base_of(square: &Value) -> Option<Value> {
    let power =
        square.operands(Pow).and_then(|[base, exponent]| exponent.is_all(2.0).then_some(base));
    power.or_else(|| square.operands(Mul).and_then(|[a, b]| (a == b).then_some(a)))
}

/// What it is the mean of, and over which axes, if it is broadcast back over those.
fn mean(value: &Value) -> Option<(Value, Vec<usize>)> {
    let Primitive::Reduce(Reduction::Mean, axes) = &value.node.primitive else { return None };
    let x = &value.node.inputs[0];
    (Value::whole(&value.node, 0).broadcast(x.shape()).ok()? == *value)
        .then(|| (x.clone(), axes.iter().map(|&axis| axis as usize).collect()))
}

/// The `x` of `x - mean(x)`.
fn centred(value: &Value, axes: &[usize]) -> Option<Value> {
    let [x, subtracted] = value.operands(Sub)?;
    mean(&subtracted).is_some_and(|(of, own)| of == x && own == axes).then_some(x)
}
