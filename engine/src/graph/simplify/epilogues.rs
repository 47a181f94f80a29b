//! Takes neighbours into a convolution, a linear layer or a norm.

use std::ops::{Range, RangeInclusive};

use crate::ops::{Activation, Precision, Reduction};

use super::{Context, Replacements, only};
use crate::graph::ElementType::{F16, F32};
use crate::graph::element::Number;
use crate::graph::ir::{
    Checked, Function, LARGEST_F16_WEIGHT, Layout, Primitive, Value, label_new,
};

/// A scale or a shift of each channel goes into the weights before it, and an activation into their kernel.
pub(super) fn epilogue(root: &Value, context: &Context) -> Option<Replacements> {
    let Primitive::Map(function) = root.node.primitive else { return None };
    let (y, constant) = match (function, &root.node.inputs[..]) {
        (Function::Activate(_), [y]) => (y, None),
        (Function::Add | Function::Mul, [constant, y]) if constant.array().is_some() => {
            (y, Some(constant))
        }
        (Function::Add | Function::Mul | Function::Sub | Function::Div, [y, constant]) => {
            (y, Some(constant))
        }
        _ => return None,
    };
    let (mut primitive, shape) = (y.node.primitive.clone(), y.whole_shape());
    let (activation, channels) = match &mut primitive {
        Primitive::Conv(options) => (&mut options.activation, 1..2),
        Primitive::Linear(activation) => (activation, shape.len() - 1..shape.len()),
        Primitive::Norm { axes, activation, .. } => (activation, shape.len() - *axes..shape.len()),
        _ => return None,
    };
    let [x, weight, bias] = &y.node.inputs[..] else { return None };
    if *activation != Activation::None
        || !context.is_only_use(y)
        || y.element_type() != root.element_type()
        || y.len() > shape.iter().product()
    {
        return None;
    }
    let (weight, bias) = if let Function::Activate(own) = function {
        *activation = own;
        (weight.clone(), bias.clone())
    } else {
        let numbers = of_channels(y, constant?, channels).filter(|_| bias.node.is_steady)?;
        let bias = Value::map(function, &[&bias.cast(F32).ok()?, &numbers]).ok()?;
        match function {
            Function::Add | Function::Sub => (weight.clone(), bias),
            _ => {
                let in_f16 = context.precision == Precision::F16 || y.element_type() == F16;
                (scaled(weight, function, &numbers, &primitive, in_f16).ok()??, bias)
            }
        }
    };
    let new = x.through(primitive, &[&weight, &bias], shape).ok()?;
    label_new(std::slice::from_ref(&new), y.node.label.get()?);
    only(root, Ok(new.with_layout(y.layout.clone())))
}

/// A constant that stands beside a view of a whole result, if it only changes along these axes of that.
fn of_channels(y: &Value, constant: &Value, channels: Range<usize>) -> Option<Value> {
    let over_result = y
        .layout
        .undone(y.whole_shape(), &constant.layout)
        .filter(|_| constant.array().is_some())?;
    let mut others = (0..over_result.shape.len()).filter(|axis| !channels.contains(axis));
    others
        .all(|axis| over_result.strides[axis] == 0)
        .then(|| constant.with_layout(over_result.permuted(&Vec::from_iter(channels))))
}

/// Nothing if a channel of the scaled weights would lose its range or its digits in the type that is multiplied.
fn scaled(
    weight: &Value,
    function: Function,
    factors: &Value,
    primitive: &Primitive,
    in_f16: bool,
) -> Checked<Option<Value>> {
    const LARGEST_F32_WEIGHT: RangeInclusive<f64> = 1e-25..=1e25;
    let (by_channel, factors) = match primitive {
        Primitive::Conv(options) if options.transposed => (
            weight.with_axes(0..1, &[options.groups, weight.shape()[0] / options.groups])?,
            factors.reshape(&[options.groups, 1, weight.shape()[1]])?,
        ),
        _ => (weight.clone(), factors.clone()),
    };
    let factors = factors.extended(by_channel.rank())?;
    let within_channel =
        Vec::from_iter((0..factors.rank()).filter(|&axis| factors.shape()[axis] == 1));
    let largest = by_channel.activate(Activation::Abs)?.reduce(Reduction::Max, &within_channel)?;
    let is_f16 = in_f16 && !primitive.operands_of_product().is_empty();
    let range = if is_f16 { LARGEST_F16_WEIGHT } else { LARGEST_F32_WEIGHT };
    let is_kept = |(old, factor): (Number, Number)| {
        let new = function.on_host(&[old, factor]).map_or(f64::NAN, Number::float);
        range.contains(&new.abs()) || (old.float() == 0.0 && new == 0.0)
    };
    if !largest.numbers()?.zip(factors.numbers()?).all(is_kept) {
        return Ok(None);
    }
    Value::map(function, &[&by_channel, &factors])?.reshape(weight.shape()).map(Some)
}

/// Zeros around the input of a convolution become its padding.
pub(super) fn padding(root: &Value, _: &Context) -> Option<Replacements> {
    let (Primitive::Conv(mut options), [x, weight, bias]) =
        (root.node.primitive.clone(), &root.node.inputs[..])
    else {
        return None;
    };
    let (Primitive::Concat(axis), parts) = (&x.node.primitive, &x.node.inputs) else { return None };
    // The convolution may see the concatenation with its axes in another order.
    let own = (2..x.rank()).find(|&own| {
        x.layout.strides[own] == Layout::row_major(x.whole_shape()).strides[*axis]
            && x.shape()[own] == x.whole_shape()[*axis]
    })?;
    let [before, after] = [parts.first()?, parts.last()?]
        .map(|part| if part.is_all(0.0) { part.shape()[*axis] } else { 0 });
    let kept = x.slice(own, before..x.shape()[own].checked_sub(after).filter(|&end| end > before)?);
    let is_whole = x.layout.undone(x.whole_shape(), &x.layout).is_some();
    if options.transposed || before + after == 0 || !is_whole {
        return None;
    }
    let window = &mut options.windows[own - 2];
    (window.before, window.after) = (window.before + before, window.after + after);
    only(root, kept.conv(weight, Some(bias), options))
}
