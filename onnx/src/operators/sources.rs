//! Operators that make a constant.

use vkseq::graph::import::{Checked, Number, Value, bail, ensure};

use super::Call;
use super::{size, sizes};
use crate::{Array, ElementType};

pub fn constant(call: &Call<'_>) -> Checked<Value> {
    let array: Array =
        match (call.tensor("value")?, call.integers("value_ints")?, call.floats("value_floats")?) {
            (Some(stored), ..) => return Ok(stored),
            (_, Some(all), _) => all.into(),
            (.., Some(all)) => all.into(),
            _ => match (call.integers("value_int")?, call.floats("value_float")?) {
                (Some(&[only]), _) => only.into(),
                (_, Some(&[only])) => only.into(),
                _ => bail!("has no value of a supported kind"),
            },
        };
    Ok(array.into())
}

pub fn of_shape(call: &Call<'_>) -> Checked<Value> {
    call.tensor("value")?
        .map_or_else(|| Value::zeros(&[]), Ok)?
        .reshape(&[])?
        .broadcast(&sizes(&call.x()?.integers()?)?)
}

pub fn range(call: &Call<'_>) -> Checked<Value> {
    let (start, end, step) =
        (call.x()?.number()?, call.input(1)?.number()?, call.input(2)?.number()?);
    ensure!(step.is_true(), "has a step of 0");
    let element_type = call.x()?.element_type();
    if element_type.is_float() {
        let [start, end, step] = [start, end, step].map(Number::float);
        let count = size(((end - start) / step).ceil().max(0.0) as i64)?;
        return Value::list(element_type, count, |at| Number::Float(start + step * at as f64));
    }
    let [start, end, step] = [start, end, step].map(Number::whole);
    ensure!(step != 0, "has a step of 0");
    let count =
        size(Number::Integer(((end - start + step - step.signum()) / step).max(0)).integer())?;
    Value::list(element_type, count, |at| Number::Integer(start + step * at as i128))
}

pub fn shape(call: &Call<'_>) -> Checked<Value> {
    let (shape, rank) = (call.x()?.shape(), call.x()?.rank() as i64);
    let [start, end] = [call.integer("start", 0)?, call.integer("end", rank)?]
        .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
    Value::list(ElementType::I64, end.saturating_sub(start), |at| shape[start + at].into())
}
