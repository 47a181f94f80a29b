use anyhow::{Context, Result};
use vkseq::ops::{self, Bags, Embedding};
use vkseq::{Recorder, Tensor};

use super::{Attributes, Operands};

pub fn lookup(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (ids, count) = (case.input("ids")?, case.optional("count"));
    gather(rec, case, attributes, &ids, ids.shape(), Embedding::default().count(count.as_ref()))
}

pub fn bag(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (ids, offsets, scales) =
        (case.input("ids")?, case.input("offsets")?, case.optional("scales"));
    let bags = Bags::new(&offsets)
        .mean(attributes.choice("mode", &[("sum", false), ("mean", true)])?)
        .skip_padding(attributes.take("skip_padding")?.unwrap_or(true))
        .scales(scales.as_ref());
    gather(rec, case, attributes, &ids, offsets.shape(), Embedding::default().bags(bags))
}

pub fn sgd(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (weight, ids, d_y) = (case.in_place("weight")?, case.input("ids")?, case.input("d_y")?);
    let rate: f32 = attributes.take("lr")?.context("`embedding_sgd` needs the option `lr`")?;
    let options = Embedding::default().padding_id(padding_id(attributes, &weight)?);
    Ok(ops::embedding_sgd(rec, &ids, &d_y, &weight, rate.into(), &options)?)
}

/// Gives one row of the table's width for each element of `rows`.
fn gather(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
    ids: &Tensor,
    rows: &[usize],
    options: Embedding,
) -> Result<()> {
    let weight = case.input("weight")?;
    let options = options.padding_id(padding_id(attributes, &weight)?);
    let shape = Vec::from_iter(rows.iter().chain(weight.shape().last()).copied());
    ops::embedding(rec, ids, &weight, &case.output("y", weight.dtype(), &shape)?, &options)?;
    if let Some(d_y) = case.optional("d_y") {
        ops::embedding_backward(rec, ids, &d_y, case.gradient("weight", &weight)?.set(), &options)?;
    }
    Ok(())
}

/// A negative one counts from the end of the table, as in PyTorch.
fn padding_id(attributes: &mut Attributes, weight: &Tensor) -> Result<Option<usize>> {
    let rows = weight.shape().first().map_or(0, |&rows| rows as i64);
    let row = |id: i64| {
        let row = usize::try_from(if id < 0 { id + rows } else { id }).ok();
        row.with_context(|| format!("`padding_id` is {id}, outside the {rows} rows of `weight`"))
    };
    attributes.take("padding_id")?.map(row).transpose()
}
