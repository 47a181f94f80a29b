//! The operations that take or give indices.

use anyhow::{Context, Result};
use vkseq::ops::{self, Extreme, IndexKind, Indexing, Pad, PadKind};
use vkseq::{DType, Recorder};

use super::{Attributes, Operands};

fn indexing(attributes: &mut Attributes) -> Result<Indexing> {
    let axis: isize = attributes.take("axis")?.unwrap_or(0);
    let kinds = [
        ("slices", IndexKind::Slices(axis)),
        ("elements", IndexKind::Elements(axis)),
        ("coordinates", IndexKind::Coordinates(axis.try_into().unwrap_or(usize::MAX))),
    ];
    Ok(Indexing::new(attributes.choice("kind", &kinds)?).from_end(attributes.flag("from_end")?))
}

fn extreme(attributes: &mut Attributes) -> Result<Extreme> {
    let largest = Extreme::largest(attributes.take("axis")?.unwrap_or(-1));
    Ok(largest.smallest(attributes.flag("smallest")?).last(attributes.flag("last")?))
}

pub fn gather(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, ids, options) = (case.input("x")?, case.input("ids")?, indexing(attributes)?);
    let y = case.output("y", x.dtype(), &options.output_shape(x.shape(), ids.shape())?)?;
    ops::gather(rec, &x, &ids, &y, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::gather_backward(rec, &ids, &d_y, case.gradient("x", &x)?.set(), &options)?;
    }
    Ok(())
}

pub fn scatter(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let scatter = if attributes.flag("add")? { ops::scatter_add } else { ops::scatter };
    Ok(scatter(
        rec,
        &case.input("updates")?,
        &case.input("ids")?,
        &case.in_place("target")?,
        &indexing(attributes)?,
    )?)
}

pub fn pad(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, sizes) = (case.input("x")?, attributes.required::<Vec<[usize; 2]>>("sizes")?);
    let kinds = [
        ("constant", PadKind::Constant(attributes.take("value")?.unwrap_or(0.0))),
        ("reflect", PadKind::Reflect),
        ("edge", PadKind::Edge),
        ("wrap", PadKind::Wrap),
    ];
    let mut shape = x.shape().to_vec();
    for (extent, &[before, after]) in shape.iter_mut().rev().zip(sizes.iter().rev()) {
        *extent = extent.saturating_add(before).saturating_add(after);
    }
    Ok(ops::pad(
        rec,
        &x,
        &case.output("y", x.dtype(), &shape)?,
        &Pad::new(attributes.choice("kind", &kinds)?, &sizes),
    )?)
}

pub fn argmax(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, options) = (case.input("x")?, extreme(attributes)?);
    let rest = x.select(options.axis, 0).context("argmax: `x` has no elements along `axis`")?;
    Ok(ops::arg_extreme(rec, &x, &case.output("y", DType::I64, rest.shape())?, &options)?)
}

pub fn top_k(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (x, options) = (case.input("x")?, extreme(attributes)?);
    let best = x
        .slice(options.axis, ..attributes.required::<usize>("k")?)
        .context("top_k: `x` lacks `k` elements along `axis`")?;
    let (values, indices) =
        (case.output_like("y", &best)?, case.output("indices", DType::I64, best.shape())?);
    Ok(ops::top_k(rec, &x, Some(&values), Some(&indices), &options)?)
}
