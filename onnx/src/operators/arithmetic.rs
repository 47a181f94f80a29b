//! Operators on single elements.

use vkseq::ops::Activation;

use crate::ElementType;
use crate::error::Checked;
use crate::graph::{Function, Value};
use crate::specialise::Call;

pub fn activate(call: &Call<'_>, activation: Activation) -> Checked<Value> {
    call.x()?.activate(activation)
}

pub fn of_two(call: &Call<'_>, function: Function) -> Checked<Value> {
    Value::map(function, &[call.x()?, call.input(1)?])
}

pub fn swapped(call: &Call<'_>, function: Function) -> Checked<Value> {
    Value::map(function, &[call.input(1)?, call.x()?])
}

pub fn folded(call: &Call<'_>, function: Function) -> Checked<Value> {
    call.all()?[1..]
        .iter()
        .try_fold(call.x()?.clone(), |total, next| Value::map(function, &[&total, next]))
}

pub fn prelu(call: &Call<'_>) -> Checked<Value> {
    let (x, slope) = (call.x()?, call.input(1)?);
    match slope.broadcast(x.shape())?.uniform() {
        Some(slope) => x.activate(Activation::LeakyRelu(slope.float() as f32)),
        None => x.less(0.0)?.select(&x.mul(slope)?, x),
    }
}

pub fn clip(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let bound =
        |name, input, default: f32| match call.optional(input).filter(|bound| bound.len() > 0) {
            Some(bound) => bound.reshape(&[]),
            None => Value::filled(ElementType::F32, call.float(name, default)?.into(), &[]),
        };
    let (min, max) = (bound("min", 1, f32::NEG_INFINITY)?, bound("max", 2, f32::INFINITY)?);
    if let (true, Some(min), Some(max)) =
        (x.element_type().is_float(), min.uniform(), max.uniform())
    {
        return x.activate(Activation::Clamp { min: min.float() as f32, max: max.float() as f32 });
    }
    let raised = if min.is_all(f64::NEG_INFINITY) { x.clone() } else { x.max(&min)? };
    if max.is_all(f64::INFINITY) { Ok(raised) } else { raised.min(&max) }
}

pub fn is_infinite(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    match [call.flag("detect_negative", true)?, call.flag("detect_positive", true)?] {
        [true, true] => x.apply(Function::IsInfinite),
        [true, false] => x.equal(f64::NEG_INFINITY),
        [false, true] => x.equal(f64::INFINITY),
        [false, false] => Value::filled(ElementType::Bool, 0.0, x.shape()),
    }
}

pub fn cast(call: &Call<'_>) -> Checked<Value> {
    call.x()?.cast(
        ElementType::numbered(call.integer("to", None)?)
            .map_err(|unknown| format!("casts to {unknown}"))?,
    )
}

pub fn dropout(call: &Call<'_>) -> Checked<Vec<Value>> {
    let (x, _) = (call.x()?, call.attribute("ratio"));
    let trains =
        call.optional(2).map(Value::number).transpose()?.is_some_and(|mode| mode.is_true());
    ensure!(
        !trains || call.optional(1).is_some_and(|ratio| ratio.is_all(0.0)),
        "is in training mode; export the model for inference"
    );
    Ok(vec![x.clone(), Value::filled(ElementType::Bool, 1.0, x.shape())?])
}
