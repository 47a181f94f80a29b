//! Takes scales, shifts and padding into the weights and options of a convolution, a linear layer or a norm.

use std::ops::{Range, RangeInclusive};

use crate::ops::{Activation, Precision, Reduction, Window};

use super::Context;
use crate::graph::ElementType::{F16, F32};
use crate::graph::element::Number;
use crate::graph::ir::{
    Checked, Function, LARGEST_F16_WEIGHT, Layout, Primitive, Value, label_new,
};

/// If `y` is the result of one that nothing else reads: its inputs, and the axes of its channels.
fn producer<'y>(
    y: &'y Value,
    root: &Value,
    context: &Context,
) -> Option<(&'y [Value; 3], Range<usize>)> {
    let rank = y.whole_shape().len();
    let channels = match y.node.primitive {
        Primitive::Conv(_) => 1..2,
        Primitive::Linear(_) => rank - 1..rank,
        Primitive::Norm { axes, .. } => rank - axes..rank,
        _ => return None,
    };
    let is_open = context.is_only_use(y)
        && y.element_type() == root.element_type()
        && y.len() <= y.whole_shape().iter().product();
    is_open.then_some((y.node.inputs[..].try_into().ok()?, channels))
}

/// Another primitive in place of the one that makes `y`.
fn replacing(y: &Value, primitive: Primitive, [x, weight, bias]: [&Value; 3]) -> Option<Value> {
    let new = x.through(primitive, &[weight, bias], y.whole_shape()).ok()?;
    label_new(std::slice::from_ref(&new), y.node.label.get()?);
    Some(new.with_layout(y.layout.clone()))
}

/// A constant scale or shift of each channel goes into the weights before it. A parameter takes the place of a neutral one.
pub(super) fn affine(root: &Value, context: &Context) -> Option<Value> {
    use Function::{Add, Div, Mul, Sub};
    let (&Primitive::Map(function @ (Add | Sub | Mul | Div)), [a, b]) =
        (&root.node.primitive, &root.node.inputs[..])
    else {
        return None;
    };
    let take_in = |y: &Value, other: &Value| {
        let ([x, weight, bias], channels) = producer(y, root, context)?;
        let numbers = of_channels(y, other, channels)?;
        let primitive = &y.node.primitive;
        let (weight, bias) = if numbers.node.is_steady && bias.node.is_steady {
            let bias = Value::map(function, &[&bias.cast(F32).ok()?, &numbers]).ok()?;
            let in_f16 =
                primitive.precision(context.precision) == Precision::F16 || y.element_type() == F16;
            match function {
                Add | Sub => (weight.clone(), bias),
                _ => (scaled(weight, function, &numbers, primitive, in_f16).ok()??, bias),
            }
        } else {
            (is_parameter(&numbers, context) && bias.is_all(0.0)).then_some(())?;
            match (function, primitive) {
                (Add, _) => (weight.clone(), numbers),
                (Mul, Primitive::Norm { .. }) if weight.is_all(1.0) => (numbers, bias.clone()),
                _ => return None,
            }
        };
        replacing(y, primitive.clone(), [x, &weight, &bias])
    };
    take_in(a, b).or_else(|| matches!(function, Add | Mul).then(|| take_in(b, a))?)
}

/// Any other value might make the kernel wait for it.
fn is_parameter(value: &Value, context: &Context) -> bool {
    match value.node.primitive {
        Primitive::Map(Function::Cast) => is_parameter(&value.node.inputs[0], context),
        Primitive::Input(_) => {
            value.element_type().is_float() && !context.varying.contains(&value.id())
        }
        _ => false,
    }
}

/// A value that stands beside a view of a whole result, if it only changes along these axes of that.
fn of_channels(y: &Value, other: &Value, channels: Range<usize>) -> Option<Value> {
    let over_result = y.layout.undone(y.whole_shape(), &other.layout)?;
    let mut others = (0..over_result.shape.len()).filter(|axis| !channels.contains(axis));
    others
        .all(|axis| over_result.strides[axis] == 0)
        .then(|| other.with_layout(over_result.permuted(&Vec::from_iter(channels))))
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
    if !weight.node.is_steady {
        return Ok(None);
    }
    let (by_channel, factors) = match primitive {
        Primitive::Conv(options) if options.transposed => (
            weight.with_axes(0..1, &[options.groups, weight.shape()[0] / options.groups])?,
            factors.reshape(&[options.groups, 1, weight.shape()[1]])?,
        ),
        _ => (weight.clone(), factors.clone()),
    };
    let factors = factors.extended(by_channel.rank())?;
    let scaled = Value::map(function, &[&by_channel, &factors])?;
    let within_channel =
        Vec::from_iter((0..factors.rank()).filter(|&axis| factors.shape()[axis] == 1));
    let is_f16 = in_f16 && primitive.multiplies(1);
    let range = if is_f16 { LARGEST_F16_WEIGHT } else { LARGEST_F32_WEIGHT };
    let is_kept = |(old, factor): (Number, Number)| {
        let new = function.on_host(&[old, factor]).map_or(f64::NAN, Number::float);
        range.contains(&new.abs()) || (old.float() == 0.0 && new == 0.0)
    };
    let are_kept = || {
        let largest =
            by_channel.activate(Activation::Abs)?.reduce(Reduction::Max, &within_channel)?;
        Ok(largest.numbers()?.zip(factors.numbers()?).all(is_kept))
    };
    let question = scaled.origin().seen_as(&scaled.layout, &[is_f16.into()]);
    question.once(are_kept)?.then(|| scaled.reshape(weight.shape())).transpose()
}

/// Zeros around the input of a convolution become its padding.
pub(super) fn padding(root: &Value, _: &Context) -> Option<Value> {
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
    kept.conv(weight, Some(bias), options).ok()
}

/// A convolution whose filters each see one channel through one tap, or through a few at a single place, is a formula. That reads
/// the parts of a concatenation where they lie, such as a stream's past and its newest frame.
pub(super) fn short_convolution(root: &Value, _: &Context) -> Option<Value> {
    const MOST_TAPS: usize = 4;
    let (Primitive::Conv(options), [x, weight, bias]) =
        (&root.node.primitive, &root.node.inputs[..])
    else {
        return None;
    };
    let (&[filters, 1, taps], &[_, _, places]) = (weight.shape(), root.whole_shape()) else {
        return None;
    };
    let Window { stride, dilation, before, after, .. } = options.windows[0];
    let is_short = taps == 1 || (places == 1 && taps <= MOST_TAPS);
    if options.transposed
        || before + after > 0
        || !is_short
        || ![1, filters].contains(&options.groups)
    {
        return None;
    }
    let term = |tap: usize| {
        let seen = x.with_layout(x.layout.along(2, tap * dilation, places, stride as isize));
        seen.mul(&weight.slice(2, tap..tap + 1).permute(&[1, 0, 2]))
    };
    let sum = (1..taps).fold(term(0), |sum, tap| sum?.add(&term(tap)?));
    sum.and_then(|sum| sum.add(&bias.extended(2)?)).ok()
}
