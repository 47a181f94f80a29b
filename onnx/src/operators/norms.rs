//! Norms, written out as their formulas. `simplify` finds them again, along with those that an exporter wrote out.

use vkseq::graph::import::{Checked, Primitive, Value, ensure};
use vkseq::ops::{Activation, Reduction, Softmax};

use super::Call;
use super::shapes::as_matrix;
use super::{reductions, size};
use crate::ElementType::F32;

/// The result, the mean and the deviation.
pub fn normalised(x: &Value, first_axis: usize, eps: f32, centres: bool) -> Checked<[Value; 3]> {
    let axes = &Vec::from_iter(first_axis..x.rank());
    let mean = x.reduce(Reduction::Mean, axes)?;
    let centred = if centres { x.sub(&mean)? } else { x.clone() };
    let variance = centred.mul(&centred)?.reduce(Reduction::Mean, axes)?;
    let deviation = variance.add(f64::from(eps))?.activate(Activation::Sqrt)?;
    Ok([centred.div(&deviation)?, mean, deviation])
}

/// A number for each channel of `x`.
fn per_channel(call: &Call<'_>, input: usize, x: &Value) -> Checked<Value> {
    call.input(input)?.per_channel(&format!("input {input}"), x)
}

pub fn layer(call: &Call<'_>, centres: bool) -> Checked<Vec<Value>> {
    let x = call.x()?;
    let [normal, mean, deviation] =
        normalised(x, call.axis(-1)?, call.float("epsilon", 1e-5)?, centres)?;
    let scale = call.input(1)?.broadcast(x.shape())?;
    if !centres {
        return Ok(vec![normal.cast(scale.element_type())?.mul(&scale)?]);
    }
    let scaled = normal.mul(&scale)?;
    let y = call
        .optional(2)
        .map_or(Ok(scaled.clone()), |bias| scaled.add(&bias.broadcast(x.shape())?))?;
    Ok(vec![y, mean.cast(F32)?, Value::filled(F32, 1.0, &[])?.div(&deviation)?])
}

/// With no number of groups, each channel is one.
pub fn group(call: &Call<'_>, groups: Option<i64>) -> Checked<Value> {
    let x = call.x()?;
    let count = groups.map_or(Ok(x.shape().get(1).copied().unwrap_or(1)), size)?;
    let [normal, ..] = normalised(&x.in_groups(count)?, 2, call.float("epsilon", 1e-5)?, true)?;
    // Before opset 21 each group has one scale.
    let normal =
        if groups.is_some() && call.opset < 21 { normal } else { normal.reshape(x.shape())? };
    normal
        .mul(&per_channel(call, 1, &normal)?)?
        .add(&per_channel(call, 2, &normal)?)?
        .reshape(x.shape())
}

/// Before opset 14, asking for more than the result is what says that it trains.
pub fn batch(call: &Call<'_>) -> Checked<Vec<Value>> {
    let trains = call.flag("training_mode", false)? || (call.opset < 14 && call.named_outputs > 1);
    // A lone axis is the batch, of one channel.
    let (x, _) = (&call.x()?.extended(2)?, call.attribute("spatial"));
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|input| per_channel(call, input, x));
    let (mut statistics, mut running) = ([mean?, variance?], Vec::new());
    if trains {
        let of_batch = x.batch_moments()?;
        let momentum = f64::from(call.float("momentum", 0.9)?);
        for (old, new) in statistics.iter().zip(&of_batch) {
            running.push(old.mul(momentum)?.add(&new.mul(1.0 - momentum)?)?.reshape(&[old.len()])?);
        }
        statistics = of_batch;
    }
    let y = x.batch_norm(&statistics, [&scale?, &shift?], call.float("epsilon", 1e-5)?)?;
    Ok([vec![y.reshape(call.x()?.shape())?], running].concat())
}

pub fn lp(call: &Call<'_>) -> Checked<Value> {
    let (axis, power) = (call.axis(-1)?, call.integer("p", 2)?);
    ensure!([1, 2].contains(&power), "`p` is {power}; expected 1 or 2");
    let x = call.x()?;
    let length = if power == 1 { reductions::l1(x, &[axis]) } else { reductions::l2(x, &[axis]) }?;
    length.select(&x.div(&length.select(&length, 1.0)?)?, 0.0)
}

/// Before opset 13 it runs over all axes from its own on.
pub fn softmax(call: &Call<'_>, log: bool) -> Checked<Value> {
    softmax_of(call, call.opset, if call.opset < 13 { 1 } else { -1 }, log)
}

pub fn softmax_of(call: &Call<'_>, opset: i64, default_axis: i64, log: bool) -> Checked<Value> {
    let (x, axis) = (call.x()?, call.axis(default_axis)?);
    let (rows, axis) = if opset < 13 { (as_matrix(x, axis)?, 1) } else { (x.clone(), axis) };
    rows.through(
        Primitive::Softmax(Softmax::default().axis(axis as isize).log(log)),
        &[],
        rows.shape(),
    )?
    .reshape(x.shape())
}
