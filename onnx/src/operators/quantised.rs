//! Quantisation to 8 bits. The integers are multiplied as floats, which hold them exactly.

use vkseq::graph::import::{Checked, Function, Operand, Value, ensure};
use vkseq::ops::Reduction;

use super::Call;
use super::windows;
use crate::ElementType::{self, F32, I32, U8};
use crate::read::element_type_numbered;

/// Of the size of an 8-bit integer less its zero point.
const BITS: u32 = 8;

pub fn quantise(call: &Call<'_>) -> Checked<Vec<Value>> {
    let x = call.x()?;
    let extreme = |kind| x.reduce(kind, &Vec::from_iter(0..x.rank()))?.reshape(&[]);
    let (least, most) = (extreme(Reduction::Min)?.min(0.0)?, extreme(Reduction::Max)?.max(0.0)?);
    let span = most.sub(&least)?;
    let scale = span.select(&span.div(255.0)?, 1.0)?;
    let steps = |value: &Value| value.div(&scale)?.apply(Function::Round);
    let zero = steps(&least)?.apply(Function::Neg)?.min(255.0)?;
    let y = steps(x)?.add(&zero)?.max(0.0)?.min(255.0)?;
    Ok(vec![y.cast(U8)?, scale.clone(), zero.cast(U8)?])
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
    let wide = if x.element_type().size() < 4 { F32 } else { ElementType::I64 };
    x.cast(wide)?.sub(&along(zero, x, axis)?.cast(wide)?.broadcast(x.shape())?)?.cast(F32)
}

pub fn dequantise(call: &Call<'_>) -> Checked<Value> {
    let (x, scale, axis) = (call.x()?, call.input(1)?, call.integer("axis", 1)?);
    ensure!(call.integer("block_size", 0)? == 0, "has scales for blocks, which are not supported");
    let to = match call.integer("output_dtype", 0)? {
        0 => scale.element_type(),
        number => element_type_numbered(number).map_err(|unknown| format!("gives {unknown}"))?,
    };
    centred(x, call.optional(2), axis)?.mul(&along(scale, x, axis)?.broadcast(x.shape())?)?.cast(to)
}

pub fn matmul(call: &Call<'_>) -> Checked<Value> {
    let a = centred(call.x()?, call.optional(2), -2)?;
    let b = centred(call.input(1)?, call.optional(3), -1)?;
    exactly(call, [&a, &b], a.shape().last().copied().unwrap_or(1), Value::matmul)
}

pub fn conv(call: &Call<'_>) -> Checked<Value> {
    let x = centred(call.x()?, call.optional(2), 1)?;
    let weight = centred(call.input(1)?, call.optional(3), 0)?;
    let (options, terms) =
        (windows::options(call, false)?, weight.shape().iter().skip(1).product());
    exactly(call, [&x, &weight], terms, |x, weight| x.conv(weight, None, options))
}

/// A product whose sums have so many terms. The operands are cut into digits, of so few bits that no sum
/// outgrows the digits of f32. A result that the model only casts to floats needs none of that.
fn exactly(
    call: &Call<'_>,
    [x, weight]: [&Value; 2],
    terms: usize,
    product: impl Fn(&Value, &Value) -> Checked<Value>,
) -> Checked<Value> {
    if call.is_cast_to_floats {
        return product(x, weight);
    }
    let room = f32::MANTISSA_DIGITS.saturating_sub(terms.next_power_of_two().ilog2());
    ensure!(room >= 2, "has sums of {terms} terms, too many to be exact in i32");
    let x_bits = if room > BITS + 1 { BITS } else { room / 2 };
    let (x_digits, weight_digits) = (digits(x, x_bits)?, digits(weight, room - x_bits)?);
    let mut total = Value::filled(I32, 0.0, &[])?;
    for (x_worth, x_digit) in &x_digits {
        for (weight_worth, weight_digit) in &weight_digits {
            total = product(x_digit, weight_digit)?
                .cast(I32)?
                .mul(x_worth * weight_worth)?
                .add(&total)?;
        }
    }
    Ok(total)
}

/// Each with what a 1 in it is worth. They have the sign of the number.
fn digits(x: &Value, bits: u32) -> Checked<Vec<(f64, Value)>> {
    if bits >= BITS {
        return Ok(vec![(1.0, x.clone())]);
    }
    let whole = x.cast(I32)?;
    let radix = f64::from(1 << bits).beside(&whole)?;
    let digit = |shift: u32| {
        let worth = f64::from(1 << shift);
        Ok((worth, Value::map(Function::Remainder, &[&whole.div(worth)?, &radix])?.cast(F32)?))
    };
    (0..BITS).step_by(bits as usize).map(digit).collect()
}
