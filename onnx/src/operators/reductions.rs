//! Reductions, rankings and scans.

use vkseq::graph::import::{Checked, Function, Primitive, Value, bail};
use vkseq::ops::{Activation, Extreme, IndexKind, Indexing, Reduction, Scan};

use super::Call;
use super::{axes, size};
use crate::ElementType;

/// `reduce` keeps the axes.
pub fn over_axes(
    call: &Call<'_>,
    reduce: impl FnOnce(&Value, &[usize]) -> Checked<Value>,
) -> Checked<Value> {
    let (x, none_is_none) = (call.x()?, call.flag("noop_with_empty_axes", false)?);
    let named = axes(&call.list("axes", 1)?.unwrap_or_default(), x.rank())?;
    let axes = if named.is_empty() && !none_is_none { (0..x.rank()).collect() } else { named };
    unless_kept(call, reduce(x, &axes)?, &axes)
}

fn unless_kept(call: &Call<'_>, y: Value, axes: &[usize]) -> Checked<Value> {
    if call.flag("keepdims", true)? { Ok(y) } else { y.without_axes(axes) }
}

pub fn plain(call: &Call<'_>, kind: Reduction) -> Checked<Value> {
    over_axes(call, |x, axes| x.reduce(kind, axes))
}

pub fn l1(x: &Value, axes: &[usize]) -> Checked<Value> {
    x.activate(Activation::Abs)?.reduce(Reduction::Sum, axes)
}

pub fn squares(x: &Value, axes: &[usize]) -> Checked<Value> {
    x.mul(x)?.reduce(Reduction::Sum, axes)
}

pub fn l2(x: &Value, axes: &[usize]) -> Checked<Value> {
    if x.element_type().is_float() {
        return x.length(axes);
    }
    // Newton's steps give a root in f32 all its digits, and at most one too much.
    let sum = squares(&x.cast(ElementType::U64)?, axes)?;
    let mut root = sum.in_floats(|sum| sum.activate(Activation::Sqrt))?;
    for _ in 0..2 {
        root = root.add(&sum.div(&root)?)?.div(2.0)?;
    }
    root.min(&sum.div(&root)?)?.cast(x.element_type())
}

pub fn log_sum_exp(x: &Value, axes: &[usize]) -> Checked<Value> {
    if x.element_type().is_float() {
        return x.log_sum_exp(axes);
    }
    let largest = x.reduce(Reduction::Max, axes)?;
    // Only the gaps pass through floats, and the sum is cut toward zero.
    let gaps = largest.cast(ElementType::U64)?.sub(&x.cast(ElementType::U64)?)?;
    let excess = gaps.cast(ElementType::F32)?.apply(Function::Neg)?.log_sum_exp(axes)?.max(0.0)?;
    let [down, up] = [Function::Floor, Function::Ceil]
        .map(|rounding| largest.add(&excess.apply(rounding)?.cast(x.element_type())?));
    let down = down?;
    down.less(0.0)?.select(&up?, &down)
}

pub fn extreme(call: &Call<'_>, smallest: bool) -> Checked<Value> {
    let axis = call.axis(0)?;
    let options = Extreme::largest(axis as isize)
        .smallest(smallest)
        .last(call.flag("select_last_index", false)?);
    unless_kept(call, call.x()?.ranked(1, options)?, &[axis])
}

pub fn top_k(call: &Call<'_>) -> Checked<Vec<Value>> {
    let (x, axis, _) = (call.x()?, call.axis(-1)? as isize, call.attribute("sorted"));
    let [k] = call.needed_list("k", 1)?[..] else { bail!("`k` is not one number") };
    let places =
        x.ranked(size(k)?, Extreme::largest(axis).smallest(!call.flag("largest", true)?))?;
    Ok(vec![x.gather(&places, Indexing::new(IndexKind::Elements(axis)))?, places])
}

pub fn cumulative(call: &Call<'_>, function: Function) -> Checked<Value> {
    let (x, exclusive, reverse) =
        (call.x()?, call.flag("exclusive", false)?, call.flag("reverse", false)?);
    let (axis, is_sum) = (x.axis(call.input(1)?.number()?.integer())?, function == Function::Add);
    if x.element_type().is_float() || x.element_type() == ElementType::I32 && x.array().is_none() {
        let options = if is_sum { Scan::sum(axis as isize) } else { Scan::product(axis as isize) };
        return x.through(
            Primitive::Scan(options.exclusive(exclusive).reverse(reverse)),
            &[],
            x.shape(),
        );
    }
    // vkseq scans 32 bits. Steps that double in length are exact in 64, and the host can take them too.
    let (length, nothing) = (x.shape()[axis], Value::filled(x.element_type(), !is_sum, x.shape())?);
    let shifted = |own: &Value, by: usize| match reverse {
        true => Value::concat(&[own.slice(axis, by..length), nothing.slice(axis, 0..by)], axis),
        false => {
            Value::concat(&[nothing.slice(axis, 0..by), own.slice(axis, 0..length - by)], axis)
        }
    };
    let mut steps = (0..).map(|power| 1 << power).take_while(|&step| step < length);
    steps.try_fold(shifted(x, usize::from(exclusive).min(length))?, |total, step| {
        Value::map(function, &[&total, &shifted(&total, step)?])
    })
}
