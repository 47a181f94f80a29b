//! Quantisation to 8 bits. The integers are multiplied as floats, which hold them exactly.

use vkseq::graph::import::{Checked, Function, Operand, Value, ensure};
use vkseq::ops::Reduction;

use super::Call;
use super::products::turned;
use super::{element_type, windows};
use crate::ElementType::{self, F32, I32, U8};

/// Of the size of an 8-bit integer less its zero point.
const BITS: u32 = 8;

pub fn quantise_dynamically(call: &Call<'_>) -> Checked<Vec<Value>> {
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
    let to = element_type(call, "output_dtype", scale.element_type())?;
    centred(x, call.optional(2), axis)?.mul(&along(scale, x, axis)?.broadcast(x.shape())?)?.cast(to)
}

pub fn matmul(call: &Call<'_>) -> Checked<Value> {
    let a = centred(call.x()?, call.optional(2), -2)?;
    let b = centred(call.input(1)?, call.optional(3), -1)?;
    exact_matmul(&a, &b, call.is_cast_to_floats)
}

fn exact_matmul(a: &Value, b: &Value, is_cast_to_floats: bool) -> Checked<Value> {
    exactly(is_cast_to_floats, [a, b], a.shape().last().copied().unwrap_or(1), Value::matmul)
}

pub fn conv(call: &Call<'_>) -> Checked<Value> {
    let x = centred(call.x()?, call.optional(2), 1)?;
    let weight = centred(call.input(1)?, call.optional(3), 0)?;
    exact_conv(call, &x, &weight, call.is_cast_to_floats)
}

fn exact_conv(
    call: &Call<'_>,
    x: &Value,
    weight: &Value,
    is_cast_to_floats: bool,
) -> Checked<Value> {
    let (options, terms) =
        (windows::options(call, weight, false)?, weight.shape().iter().skip(1).product());
    exactly(is_cast_to_floats, [x, weight], terms, |x, weight| x.conv(weight, None, options))
}

/// The nearest integer of a type to so many steps from a zero point.
fn saturated(steps: &Value, zero: Option<&Value>, to: ElementType) -> Checked<Value> {
    ensure!(
        !to.is_float() && to.size() <= 2,
        "quantises to {to}; expected integers of 8 or 16 bits"
    );
    let whole = steps.apply(Function::Round)?;
    let shifted = zero.map_or(Ok(whole.clone()), |zero| whole.add(&zero.cast(F32)?))?;
    shifted.max(*to.range().start() as f64)?.min(*to.range().end() as f64)?.cast(to)
}

pub fn quantise(call: &Call<'_>) -> Checked<Value> {
    let (x, axis, _) = (call.x()?, call.integer("axis", 1)?, call.attribute("precision"));
    ensure!(call.integer("block_size", 0)? == 0, "has scales for blocks, which are not supported");
    let zero =
        call.optional(2).map(|zero| along(zero, x, axis)?.broadcast(x.shape())).transpose()?;
    let to = element_type(call, "output_dtype", zero.as_ref().map_or(U8, Value::element_type))?;
    let scale = along(call.input(1)?, x, axis)?.broadcast(x.shape())?;
    let steps = x.cast(F32)?.div(&scale.cast(F32)?)?.converted(scale.element_type())?;
    saturated(&steps.cast(F32)?, zero.as_ref(), to)
}

/// Sums of products of the inputs whose scales are at 1 and 4, in the scale at `place` and with the zero point after that.
fn requantised(
    call: &Call<'_>,
    sums: &Value,
    [x_axis, weight_axis]: [i64; 2],
    place: usize,
) -> Checked<Value> {
    let scale = |place, axis| along(&call.input(place)?.cast(F32)?, sums, axis);
    let factor = scale(1, x_axis)?
        .mul(&scale(4, weight_axis)?)?
        .mul(f64::from(call.float("alpha", 1.0)?))?;
    // Only `QGemm` may give floats.
    if call.optional(place).is_none() {
        return sums.cast(F32)?.mul(&factor);
    }
    let zero = call.optional(place + 1).map(|zero| along(zero, sums, x_axis)).transpose()?;
    let to = zero.as_ref().unwrap_or(call.x()?).element_type();
    saturated(&sums.cast(F32)?.mul(&factor.div(&scale(place, x_axis)?)?)?, zero.as_ref(), to)
}

pub fn scaled_matmul(call: &Call<'_>) -> Checked<Value> {
    let a = centred(call.x()?, call.optional(2), -2)?;
    let b = centred(call.input(3)?, call.optional(5), -1)?;
    requantised(call, &exact_matmul(&a, &b, false)?, [-2, -1], 6)
}

pub fn scaled_conv(call: &Call<'_>) -> Checked<Value> {
    let x = centred(call.x()?, call.optional(2), 1)?;
    let weight = centred(call.input(3)?, call.optional(5), 0)?;
    let sums = exact_conv(call, &x, &weight, false)?;
    let sums = call
        .optional(8)
        .map_or(Ok(sums.clone()), |bias| sums.add(&bias.per_channel("the bias", &sums)?))?;
    requantised(call, &sums, [1, 1], 6)
}

pub fn gemm(call: &Call<'_>) -> Checked<Value> {
    let a = centred(&turned(call, call.x()?, "transA")?, call.optional(2), -2)?;
    let b = centred(&turned(call, call.input(3)?, "transB")?, call.optional(5), -1)?;
    let sums = exact_matmul(&a, &b, false)?;
    let sums = call
        .optional(6)
        .map_or(Ok(sums.clone()), |bias| sums.add(&bias.broadcast(sums.shape())?))?;
    requantised(call, &sums, [-2, -1], 7)
}

/// The floats that an input stands for, with its scale and its zero point after it.
fn real(call: &Call<'_>, place: usize) -> Checked<Value> {
    centred(call.input(place)?, call.optional(place + 2), 0)?
        .mul(&call.input(place + 1)?.reshape(&[])?)
}

/// In the type of `like`, with the scale at `place` and the zero point after that.
fn quantised(call: &Call<'_>, y: &Value, place: usize, like: &Value) -> Checked<Value> {
    let zero = call.optional(place + 1).map(|zero| zero.reshape(&[])).transpose()?;
    saturated(&y.div(&call.input(place)?.reshape(&[])?)?, zero.as_ref(), like.element_type())
}

pub fn of_two(call: &Call<'_>, function: Function) -> Checked<Value> {
    quantised(call, &Value::map(function, &[&real(call, 0)?, &real(call, 3)?])?, 6, call.x()?)
}

/// An operator on the floats that its input stands for.
pub fn of_one(call: &Call<'_>, operator: impl Fn(&Call<'_>) -> Checked<Value>) -> Checked<Value> {
    let (x, is_last) = (real(call, 0)?, call.flag("channels_last", false)?);
    ensure!(!is_last || x.rank() > 2, "has channels last in shape {:?}", x.shape());
    let x = if is_last { x.moved(x.rank() - 1, 1) } else { x };
    let y = call.with_x(&x, operator)?;
    quantised(call, &if is_last { y.moved(1, y.rank() - 1) } else { y }, 3, call.x()?)
}

pub fn concat(call: &Call<'_>) -> Checked<Value> {
    let places = (2..).step_by(3).take_while(|&place| place == 2 || call.optional(place).is_some());
    let parts = places.map(|place| real(call, place)).collect::<Checked<Vec<_>>>()?;
    quantised(
        call,
        &Value::concat(&parts, parts[0].axis(call.integer("axis", None)?)?)?,
        0,
        call.input(2)?,
    )
}

/// A product whose sums have so many terms. The operands are cut into digits, of so few bits that no sum
/// outgrows the digits of f32. A result that the model only casts to floats needs none of that.
fn exactly(
    is_cast_to_floats: bool,
    [x, weight]: [&Value; 2],
    terms: usize,
    product: impl Fn(&Value, &Value) -> Checked<Value>,
) -> Checked<Value> {
    if is_cast_to_floats {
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
