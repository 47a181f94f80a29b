//! The losses, which give their gradients in the same call.

use anyhow::Result;
use vkseq::ops::{self, CrossEntropy, Ctc, Gradient, Loss, Scalar};
use vkseq::{DType, Recorder, Tensor};

use super::{Attributes, Operands};

type ElementLoss =
    fn(&mut Recorder, &Tensor, &Tensor, &Tensor, Gradient<'_>, &Loss<'_>) -> vkseq::Result<()>;

fn d_loss(d_y: &Option<Tensor>) -> Scalar<'_> {
    d_y.as_ref().map_or(Scalar::Constant(1.0), Scalar::Tensor)
}

pub fn cross_entropy(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (logits, targets, d_y) =
        (case.input("logits")?, case.input("targets")?, case.optional("d_y"));
    let mut options = CrossEntropy::default().d_loss(d_loss(&d_y));
    options.ignore_id = attributes.take("ignore_id")?.unwrap_or(options.ignore_id);
    let d_logits = case.gradient("logits", d_y.as_ref().map(|_| &logits))?;
    let y = case.output("y", DType::F32, &[])?;
    Ok(ops::cross_entropy(rec, &logits, &targets, &y, d_logits.set(), &options)?)
}

pub fn mse(rec: &mut Recorder, case: &mut Operands, _: &mut Attributes) -> Result<()> {
    of_elements(rec, case, ops::mean_squared_error)
}

pub fn bce(rec: &mut Recorder, case: &mut Operands, _: &mut Attributes) -> Result<()> {
    of_elements(rec, case, ops::binary_cross_entropy)
}

fn of_elements(rec: &mut Recorder, case: &mut Operands, loss: ElementLoss) -> Result<()> {
    let (x, target) = (case.input("x")?, case.input("target")?);
    let (scales, d_y) = (case.optional("scales"), case.optional("d_y"));
    let (d_x, y) =
        (case.gradient("x", d_y.as_ref().map(|_| &x))?, case.output("y", DType::F32, &[])?);
    Ok(loss(
        rec,
        &x,
        &target,
        &y,
        d_x.set(),
        &Loss::default().mask(scales.as_ref()).d_loss(d_loss(&d_y)),
    )?)
}

pub fn ctc(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let (logits, targets, d_y) =
        (case.input("logits")?, case.input("targets")?, case.optional("d_y"));
    let (lengths, target_lengths) = (case.optional("lengths"), case.optional("target_lengths"));
    let options = Ctc::default()
        .blank(attributes.take("blank")?.unwrap_or(0))
        .lengths(lengths.as_ref())
        .target_lengths(target_lengths.as_ref())
        .d_loss(d_loss(&d_y));
    let d_logits = case.gradient("logits", d_y.as_ref().map(|_| &logits))?;
    let y = case.output("y", DType::F32, logits.shape().get(1..2).unwrap_or_default())?;
    Ok(ops::ctc(rec, &logits, &targets, &y, d_logits.set(), &options)?)
}

pub fn ctc_decode(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (logits, lengths) = (case.input("logits")?, case.optional("lengths"));
    let options =
        Ctc::default().blank(attributes.take("blank")?.unwrap_or(0)).lengths(lengths.as_ref());
    let [steps, batch] = [0, 1].map(|axis| logits.shape().get(axis).copied().unwrap_or(0));
    let (y, counts) = (
        case.output("y", DType::I64, &[batch, steps])?,
        case.output("counts", DType::I64, &[batch])?,
    );
    Ok(ops::ctc_decode(rec, &logits, &y, &counts, &options)?)
}

pub fn length_mask(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let lengths = case.input("lengths")?;
    let y = case.output("y", DType::F32, &[attributes.required("steps")?, lengths.len()])?;
    Ok(ops::length_mask(rec, &lengths, &y)?)
}
