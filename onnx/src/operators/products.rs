//! `Gemm`, and dynamic quantisation, which we undo.
//!
//! Weights are dequantised once. Data is never rounded: its "quantised" form is itself, with a scale of 1.

use crate::ElementType::{self, F32};
use crate::error::Checked;
use crate::graph::Value;
use crate::specialise::Call;

pub fn gemm(call: &Call<'_>) -> Checked<Value> {
    let turned = |x: &Value, name| {
        Ok::<_, crate::error::Problem>(if call.flag(name, false)? && x.rank() > 1 {
            x.moved(x.rank() - 1, x.rank() - 2)
        } else {
            x.clone()
        })
    };
    let product = turned(call.x()?, "transA")?
        .matmul(&turned(call.input(1)?, "transB")?)?
        .mul(f64::from(call.float("alpha", 1.0)?))?;
    match (call.optional(2), call.float("beta", 1.0)?) {
        (None, _) | (_, 0.0) => Ok(product),
        (Some(c), beta) => product.add(&c.mul(f64::from(beta))?.broadcast(product.shape())?),
    }
}

pub fn quantise(call: &Call<'_>) -> Checked<Vec<Value>> {
    Ok(vec![call.x()?.clone(), Value::filled(F32, 1.0, &[])?, Value::filled(F32, 0.0, &[])?])
}

/// One number, or one for each index of an axis of `x`, in a shape that broadcasts to it.
fn along(numbers: &Value, x: &Value, axis: i64) -> Checked<Value> {
    match numbers.shape() {
        _ if numbers.len() == 1 => numbers.reshape(&[]),
        [_] => numbers.extended(x.rank() - x.axis(axis)?),
        _ => Ok(numbers.clone()),
    }
}

/// In floats, less its zero point.
pub fn centred(x: &Value, zero: Option<&Value>, axis: i64) -> Checked<Value> {
    let Some(zero) = zero else { return x.cast(F32) };
    x.cast(F32)?.sub(&along(zero, x, axis)?.cast(F32)?.broadcast(x.shape())?)
}

/// A product of data that really is quantised is an integer again.
pub fn like_its_data(product: Value, x: &Value) -> Checked<Value> {
    if x.element_type().is_float() { Ok(product) } else { product.cast(ElementType::I32) }
}

pub fn dequantise(call: &Call<'_>) -> Checked<Value> {
    let (x, scale, axis) = (call.x()?, call.input(1)?, call.integer("axis", 1)?);
    ensure!(call.integer("block_size", 0)? == 0, "has scales for blocks, which are not supported");
    let to =
        ElementType::numbered(call.integer("output_dtype", 0)?).unwrap_or(scale.element_type());
    centred(x, call.optional(2), axis)?.mul(&along(scale, x, axis)?.broadcast(x.shape())?)?.cast(to)
}

pub fn of_integers(call: &Call<'_>) -> Checked<Value> {
    let (a, b) =
        (centred(call.x()?, call.optional(2), -2)?, centred(call.input(1)?, call.optional(3), -1)?);
    like_its_data(a.matmul(&b)?, call.x()?)
}
