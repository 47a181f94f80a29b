//! The operations that take plain tensors.

use anyhow::{Context, Result};
use vkseq::ops::{self, CrossEntropy, LayerNorm, Linear, Scan, Softmax};
use vkseq::{DType, Recorder};

use super::{Attributes, Operands};
use crate::cases::operands::GradientOutput;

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
    let multiplies = attributes.choice("kind", &[("add", false), ("mul", true)])?;
    // If the two do not broadcast, the operation says so.
    let y = case.output(
        "y",
        a.dtype(),
        &ops::broadcast_shapes(a.shape(), b.shape()).unwrap_or_default(),
    )?;
    (if multiplies { ops::mul } else { ops::add })(rec, &a, &b, &y, activation)?;
    if let Some(d_y) = d_y {
        let (d_a, d_b) = (case.gradient("a", &a)?, case.gradient("b", &b)?);
        let backward = if multiplies { ops::mul_backward } else { ops::add_backward };
        backward(rec, &a, &b, &d_y, d_a.set(), d_b.set(), activation)?;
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
        .eps(attributes.take("eps")?.unwrap_or(defaults.eps))
        .activation(attributes.activation()?)
        .weight(weight.as_ref())
        .bias(bias.as_ref());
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

pub fn linear(rec: &mut Recorder, case: &mut Operands, _: &mut Attributes) -> Result<()> {
    let (x, weight, bias) = (case.input("x")?, case.input("weight")?, case.optional("bias"));
    let options = Linear::default().bias(bias.as_ref()).precision(case.session.precision);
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

pub fn argmax(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, axis) = (case.input("x")?, attributes.take("axis")?.unwrap_or(-1));
    let rest = x.select(axis, 0).context("argmax: `x` has no elements along `axis`")?;
    Ok(ops::argmax(rec, &x, &case.output("y", DType::I64, rest.shape())?, axis)?)
}

pub fn cross_entropy(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (logits, targets, d_y) =
        (case.input("logits")?, case.input("targets")?, case.optional("d_y"));
    let mut options = CrossEntropy::default();
    options.ignore_id = attributes.take("ignore_id")?.unwrap_or(options.ignore_id);
    let mut d_logits = GradientOutput::default();
    if let Some(d_y) = &d_y {
        (options, d_logits) = (options.d_loss(d_y), case.gradient("logits", &logits)?);
    }
    let y = case.output("y", DType::F32, &[])?;
    Ok(ops::cross_entropy(rec, &logits, &targets, &y, d_logits.set(), &options)?)
}
