//! Random numbers, which are new in each frame.

use vkseq::graph::import::{Checked, Value};
use vkseq::ops::{Activation, Extreme, Random};

use super::{Call, Noise, element_type, size, sizes};
use crate::ElementType::{self, F32, I32};

/// A node's own seed takes the place of the model's.
fn source<'a>(call: &Call<'a>) -> Checked<Noise<'a>> {
    let noise = call.noise.expect("a model with these operators has a counter");
    let seeded = |seed: &f32| Noise { random: Random::new(seed.to_bits().into()), ..noise };
    Ok(call.floats("seed")?.and_then(<[_]>::first).map_or(noise, seeded))
}

fn draw(call: &Call<'_>, shape: &[usize]) -> Checked<Value> {
    let Noise { random, counter } = source(call)?;
    counter.noise(random, shape)
}

fn shape_and_type(call: &Call<'_>, like: Option<&Value>) -> Checked<(Vec<usize>, ElementType)> {
    let shape =
        like.map_or_else(|| sizes(&call.needed_list("shape", 0)?), |x| Ok(x.shape().to_vec()))?;
    Ok((shape, element_type(call, "dtype", like.map_or(F32, Value::element_type))?))
}

pub fn uniform(call: &Call<'_>, like: Option<&Value>) -> Checked<Value> {
    let (shape, to) = shape_and_type(call, like)?;
    let [low, high] = [call.float("low", 0.0)?, call.float("high", 1.0)?].map(f64::from);
    draw(call, &shape)?.mul(high - low)?.add(low)?.cast(to)
}

pub fn normal(call: &Call<'_>, like: Option<&Value>) -> Checked<Value> {
    let ((shape, to), Noise { random, counter }) = (shape_and_type(call, like)?, source(call)?);
    let [mean, scale] = [call.float("mean", 0.0)?, call.float("scale", 1.0)?].map(f64::from);
    counter.normal_noise(random, &shape)?.mul(scale)?.add(mean)?.cast(to)
}

pub fn bernoulli(call: &Call<'_>) -> Checked<Value> {
    let (shape, to) = shape_and_type(call, Some(call.x()?))?;
    draw(call, &shape)?.less(call.x()?)?.cast(to)
}

/// The largest of the logits, each with Gumbel noise added.
pub fn multinomial(call: &Call<'_>) -> Checked<Value> {
    let ([batch, classes], samples) =
        (call.x()?.sizes("input")?, size(call.integer("sample_size", 1)?)?);
    let waits = draw(call, &[batch, samples, classes])?.activate(Activation::Log)?.mul(-1.0)?;
    let scores = call
        .x()?
        .cast(F32)?
        .reshape(&[batch, 1, classes])?
        .sub(&waits.activate(Activation::Log)?)?;
    scores
        .ranked(1, Extreme::largest(2))?
        .reshape(&[batch, samples])?
        .cast(element_type(call, "dtype", I32)?)
}
