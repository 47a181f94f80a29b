//! The operations that slide a window.

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use vkseq::ops::{self, Conv, Pool, PoolKind, Stft, Window};
use vkseq::{Recorder, Tensor};

use super::{Attributes, Operands};

/// An option with an entry for each spatial axis of `x`.
fn per_axis<T: DeserializeOwned + Copy>(
    attributes: &mut Attributes,
    name: &str,
    x: &Tensor,
    default: T,
) -> Result<[T; 2]> {
    let (axes, mut all) = (x.shape().len().saturating_sub(2).min(2), [default; 2]);
    if let Some(given) = attributes.take::<Vec<T>>(name)? {
        ensure!(
            given.len() == axes,
            "the option `{name}` has {} entries; expected {axes}",
            given.len()
        );
        all[..axes].copy_from_slice(&given);
    }
    Ok(all)
}

fn windows(attributes: &mut Attributes, x: &Tensor) -> Result<[Window; 2]> {
    let (stride, dilation) =
        (per_axis(attributes, "stride", x, 1)?, per_axis(attributes, "dilation", x, 1)?);
    let (padding, extra) = (
        per_axis(attributes, "padding", x, [0; 2])?,
        per_axis(attributes, "output_padding", x, 0)?,
    );
    Ok([0, 1].map(|axis| {
        let window = Window::default().stride(stride[axis]).dilation(dilation[axis]);
        window.before(padding[axis][0]).after(padding[axis][1]).output_padding(extra[axis])
    }))
}

pub fn conv(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, weight, bias) = (case.input("x")?, case.input("weight")?, case.optional("bias"));
    let past = case.has("past").then(|| case.in_place("past")).transpose()?;
    let options = Conv::default()
        .windows(windows(attributes, &x)?)
        .groups(attributes.take("groups")?.unwrap_or(1))
        .transposed(attributes.flag("transposed")?)
        .activation(attributes.activation()?)
        .precision(case.session.precision)
        .bias(bias.as_ref())
        .past(past.as_ref());
    let y = case.output("y", x.dtype(), &options.output_shape(x.shape(), weight.shape())?)?;
    ops::conv(rec, &x, &weight, &y, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        let d_x = case.gradient("x", &x)?;
        let (d_weight, d_bias) = (case.gradient("weight", &weight)?, case.gradient("bias", &bias)?);
        ops::conv_backward(
            rec,
            &x,
            &weight,
            &d_y,
            d_x.set(),
            d_weight.set(),
            d_bias.set(),
            &options,
        )?;
    }
    Ok(())
}

pub fn pool(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, kind) = (
        case.input("x")?,
        attributes.choice("kind", &[("max", PoolKind::Max), ("average", PoolKind::Average)])?,
    );
    let options = Pool::new(kind, 1, Window::default())
        .kernel(per_axis(attributes, "kernel", &x, 1)?)
        .windows(windows(attributes, &x)?)
        .rounds_up(attributes.flag("rounds_up")?)
        .counts_padding(attributes.take("counts_padding")?.unwrap_or(true));
    ops::pool(rec, &x, &case.output("y", x.dtype(), &options.output_shape(x.shape())?)?, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::pool_backward(rec, &x, &d_y, case.gradient("x", &x)?.set(), &options)?;
    }
    Ok(())
}

pub fn stft(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, window) = (case.input("x")?, case.optional("window"));
    let past = case.has("past").then(|| case.in_place("past")).transpose()?;
    let options = Stft::new(attributes.required("frame")?, attributes.required("hop")?)
        .centred(attributes.flag("centred")?)
        .window(window.as_ref())
        .past(past.as_ref());
    if attributes.flag("inverse")? {
        let leading = &x.shape()[..x.shape().len().saturating_sub(3)];
        let y =
            case.output("y", x.dtype(), &[leading, &[attributes.required("samples")?]].concat())?;
        return Ok(ops::istft(rec, &x, &y, &options)?);
    }
    let (&samples, leading) = x.shape().split_last().unwrap_or((&0, &[]));
    let shape = [leading, &[options.frames(samples), options.frame / 2 + 1, 2]].concat();
    Ok(ops::stft(rec, &x, &case.output("y", x.dtype(), &shape)?, &options)?)
}

pub fn dft(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, length) = (case.input("x")?, attributes.required("length")?);
    let options = ops::Dft::new(length).inverse(attributes.flag("inverse")?);
    let parts = if attributes.flag("real")? { 1 } else { 2 };
    let shape = [&x.shape()[..x.shape().len().saturating_sub(2)], &[length, parts]].concat();
    Ok(ops::dft(rec, &x, &case.output("y", x.dtype(), &shape)?, &options)?)
}
