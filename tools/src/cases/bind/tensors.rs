//! The operations that take plain tensors.

use anyhow::{Context, Result};
use vkseq::Recorder;
use vkseq::ops::{
    self, Attention, Expression, GroupNorm, LayerNorm, Linear, LinearRecurrence, Matmul, Reduce,
    Reduction, Scan, Softmax,
};

use super::{Attributes, Operands};

pub fn materialize(rec: &mut Recorder, case: &mut Operands, _: &mut Attributes) -> Result<()> {
    let x = case.input("x")?;
    ops::copy(rec, &x, &case.output_like("y", &x)?)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::copy(rec, &d_y, &case.output_like("d_x", &x)?)?;
    }
    Ok(())
}

pub fn assign(rec: &mut Recorder, case: &mut Operands, _: &mut Attributes) -> Result<()> {
    Ok(ops::copy(rec, &case.input("x")?, &case.in_place("target")?)?)
}

pub fn fused(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (a, d_y, activation) = (case.input("a")?, case.optional("d_y"), attributes.activation()?);
    let Some(b) = case.optional("b") else {
        ops::activate(rec, &a, &case.output_like("y", &a)?, activation)?;
        if let Some(d_y) = d_y {
            ops::activate_backward(rec, &a, &d_y, case.gradient("a", &a)?.set(), activation)?;
        }
        return Ok(());
    };
    let [left, right] = Expression::inputs();
    let kinds = [
        ("add", &(&left + &right)),
        ("mul", &(&left * &right)),
        ("sub", &(&left - &right)),
        ("div", &(&left / &right)),
        ("max", &left.max(&right)),
        ("min", &left.min(&right)),
        ("pow", &left.pow(&right)),
    ];
    let expression = attributes.choice("kind", &kinds)?.activate(activation);
    let shape = ops::broadcast_shapes(a.shape(), b.shape()).with_context(|| {
        format!(
            "`b` has shape {:?}, which does not broadcast with the {:?} of `a`",
            b.shape(),
            a.shape()
        )
    })?;
    ops::evaluate(rec, &expression, &[&a, &b], &case.output("y", a.dtype(), &shape)?)?;
    if let Some(d_y) = d_y {
        let (d_a, d_b) = (case.gradient("a", &a)?, case.gradient("b", &b)?);
        ops::evaluate_backward(rec, &expression, &[&a, &b], &d_y, &[d_a.set(), d_b.set()])?;
    }
    Ok(())
}

pub fn layer_norm(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (x, weight, bias) = (case.input("x")?, case.optional("weight"), case.optional("bias"));
    let defaults = LayerNorm::default();
    let options = defaults
        .axis(attributes.take("axis")?.unwrap_or(defaults.axis))
        .eps(attributes.take::<f32>("eps")?)
        .activation(attributes.activation()?)
        .weight(weight.as_ref())
        .bias(bias.as_ref());
    if attributes.flag("rms")? {
        return Ok(ops::rms_norm(rec, &x, &case.output_like("y", &x)?, &options)?);
    }
    ops::layer_norm(rec, &x, &case.output_like("y", &x)?, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        let d_x = case.gradient("x", &x)?;
        let (d_weight, d_bias) = (case.gradient("weight", &weight)?, case.gradient("bias", &bias)?);
        ops::layer_norm_backward(rec, &x, &d_y, d_x.set(), d_weight.set(), d_bias.set(), &options)?;
    }
    Ok(())
}

pub fn scan(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, axis) = (case.input("x")?, attributes.take("axis")?.unwrap_or(0));
    let options =
        attributes.choice("kind", &[("sum", Scan::sum(axis)), ("product", Scan::product(axis))])?;
    let options =
        options.exclusive(attributes.flag("exclusive")?).reverse(attributes.flag("reverse")?);
    ops::scan(rec, &x, &case.output_like("y", &x)?, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::scan_backward(rec, &x, &d_y, case.gradient("x", &x)?.set(), &options)?;
    }
    Ok(())
}

pub fn linear(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, weight, bias) = (case.input("x")?, case.input("weight")?, case.optional("bias"));
    let options = Linear::default()
        .bias(bias.as_ref())
        .activation(attributes.activation()?)
        .precision(case.session.precision);
    let leading = &x.shape()[..x.shape().len().saturating_sub(1)];
    let shape = Vec::from_iter(leading.iter().chain(weight.shape().first()).copied());
    ops::linear(rec, &x, &weight, &case.output("y", x.dtype(), &shape)?, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        let d_x = case.gradient("x", &x)?;
        let (d_weight, d_bias) = (case.gradient("weight", &weight)?, case.gradient("bias", &bias)?);
        let (d_x, d_weight, d_bias) = (d_x.set(), d_weight.set(), d_bias.set());
        ops::linear_backward(rec, &x, &weight, &d_y, d_x, d_weight, d_bias, &options)?;
    }
    Ok(())
}

pub fn softmax(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let x = case.input("x")?;
    let y = case.output_like("y", &x)?;
    let options = Softmax::default()
        .axis(attributes.take("axis")?.unwrap_or(-1))
        .log(attributes.flag("log")?);
    ops::softmax(rec, &x, &y, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::softmax_backward(rec, &y, &d_y, case.gradient("x", &x)?.set(), &options)?;
    }
    Ok(())
}

pub fn attention(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (q, k, v, mask) =
        (case.input("q")?, case.input("k")?, case.input("v")?, case.optional("mask"));
    let options = Attention::default()
        .scale(attributes.take::<f32>("scale")?)
        .causal(attributes.flag("causal")?)
        .past(attributes.take("past")?.unwrap_or(0))
        .mask(mask.as_ref());
    let shape = Vec::from_iter(q.shape().iter().take(3).chain(v.shape().last()).copied());
    Ok(ops::attention(rec, &q, &k, &v, &case.output("y", q.dtype(), &shape)?, &options)?)
}

pub fn matmul(rec: &mut Recorder, case: &mut Operands, _: &mut Attributes) -> Result<()> {
    let (a, b, options) =
        (case.input("a")?, case.input("b")?, Matmul::default().precision(case.session.precision));
    // If the two do not fit, the operation says so.
    let [(before_a, own_a), (before_b, own_b)] =
        [&a, &b].map(|own| own.shape().split_at(own.shape().len().saturating_sub(2)));
    let mut shape = ops::broadcast_shapes(before_a, before_b).unwrap_or_default();
    shape.extend(own_a.first().into_iter().chain(own_b.last()));
    ops::matmul(rec, &a, &b, &case.output("y", a.dtype(), &shape)?, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        let (d_a, d_b) = (case.gradient("a", &a)?, case.gradient("b", &b)?);
        ops::matmul_backward(rec, &a, &b, &d_y, d_a.set(), d_b.set(), &options)?;
    }
    Ok(())
}

pub fn reduce(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    use Reduction::{Max, Mean, Min, Product, Sum};
    let (x, axes) = (case.input("x")?, attributes.required::<Vec<isize>>("axes")?);
    let kinds = [("sum", Sum), ("mean", Mean), ("max", Max), ("min", Min), ("product", Product)];
    let (options, rank) =
        (Reduce::new(attributes.choice("kind", &kinds)?, &axes), x.shape().len() as isize);
    let kept = x
        .shape()
        .iter()
        .zip(0..)
        .filter(|(_, axis)| !axes.contains(axis) && !axes.contains(&(axis - rank)));
    let y = case.output("y", x.dtype(), &Vec::from_iter(kept.map(|(&extent, _)| extent)))?;
    ops::reduce(rec, &x, &y, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::reduce_backward(rec, &x, &d_y, case.gradient("x", &x)?.set(), &options)?;
    }
    Ok(())
}

pub fn linear_recurrence(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (a, b, first) = (case.input("a")?, case.input("b")?, case.optional("h0"));
    let options = LinearRecurrence::default()
        .axis(attributes.take("axis")?.unwrap_or(0))
        .reverse(attributes.flag("reverse")?)
        .first(first.as_ref());
    let y = case.output_like("y", &b)?;
    ops::linear_recurrence(rec, &a, &b, &y, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        let (d_a, d_b, d_first) =
            (case.gradient("a", &a)?, case.gradient("b", &b)?, case.gradient("h0", &first)?);
        ops::linear_recurrence_backward(
            rec,
            &a,
            &y,
            &d_y,
            d_a.set(),
            d_b.set(),
            d_first.set(),
            &options,
        )?;
    }
    Ok(())
}

pub fn group_norm(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (x, weight, bias) = (case.input("x")?, case.optional("weight"), case.optional("bias"));
    let defaults = GroupNorm::new(attributes.required("groups")?);
    let options = defaults
        .eps(attributes.take("eps")?.unwrap_or(defaults.eps))
        .activation(attributes.activation()?)
        .weight(weight.as_ref())
        .bias(bias.as_ref());
    Ok(ops::group_norm(rec, &x, &case.output_like("y", &x)?, &options)?)
}
