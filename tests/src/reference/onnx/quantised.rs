//! Integers that stand for floats.

use vkseq_onnx::ElementType::{F32, I8, I16, U8};

use super::Number::Real;
use super::{Call, Typed};

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let x = call.optional(0)?;
    let real =
        |input: usize, axis| dequantised([0, 1, 2].map(|part| call.input(input + part)), axis);
    let in_scale =
        |y: &Typed, input: usize| quantised([y, call.input(input), call.input(input + 1)], 0);
    // A bias has the scale of the sums that it is added to.
    let bias = |input: usize| {
        let scale = call.then("Mul", &[call.optional(1), call.optional(4)]);
        call.then("Mul", &[Some(&scale), call.optional(input)])
    };
    let y = match call.operator.trim_start_matches("com.microsoft.") {
        "DynamicQuantizeLinear" => return Some(quantised_dynamically(x)),
        "DequantizeLinear" => real(0, call.axis(1)),
        "QuantizeLinear" => quantised([x, call.input(1), call.input(2)], call.axis(1)),
        "QLinearMatMul" => {
            in_scale(&call.then("MatMul", &[Some(&real(0, 0)), Some(&real(3, 1))]), 6)
        }
        "QLinearConv" => {
            in_scale(&call.then("Conv", &[Some(&real(0, 0)), Some(&real(3, 0)), Some(&bias(8))]), 6)
        }
        "QGemm" => {
            let weight = real(3, usize::from(!call.flag("transB")));
            let y = call.then("Gemm", &[Some(&real(0, 0)), Some(&weight), Some(&bias(6))]);
            if call.optional(7).is_some() { in_scale(&y, 7) } else { y }
        }
        name @ ("QLinearAdd" | "QLinearMul") => in_scale(
            &call.then(name.strip_prefix("QLinear")?, &[Some(&real(0, 0)), Some(&real(3, 0))]),
            6,
        ),
        "QLinearConcat" => {
            let parts =
                Vec::from_iter((2..call.inputs.len()).step_by(3).map(|input| real(input, 0)));
            in_scale(&call.then("Concat", &Vec::from_iter(parts.iter().map(Some))), 0)
        }
        name => in_scale(&call.then(name.strip_prefix("QLinear")?, &[Some(&real(0, 0))]), 3),
    };
    Some(vec![y])
}

/// One number for all, or that of an index along an axis.
fn along(numbers: &Typed, at: &[usize], axis: usize) -> f64 {
    numbers.array.values[if numbers.shape().is_empty() { 0 } else { at[axis] }].real()
}

fn dequantised([x, scale, zero]: [&Typed; 3], axis: usize) -> Typed {
    Typed::from_fn(scale.element_type, x.shape(), |at| {
        Real((x.array[at].real() - along(zero, at, axis)) * along(scale, at, axis))
    })
}

fn quantised([x, scale, zero]: [&Typed; 3], axis: usize) -> Typed {
    let count = f64::from(1 << (8 * zero.element_type.size()));
    let least = if [I8, I16].contains(&zero.element_type) { -count / 2.0 } else { 0.0 };
    Typed::from_fn(zero.element_type, x.shape(), |at| {
        let steps = (x.array[at].real() / along(scale, at, axis)).round_ties_even();
        Real((steps + along(zero, at, axis)).clamp(least, least + count - 1.0))
    })
}

/// In f32, as it is defined, since rounding shows the last digit.
fn quantised_dynamically(x: &Typed) -> Vec<Typed> {
    let values = x.reals().map(|value| value as f32);
    let [least, most] =
        [f32::min, f32::max].map(|pick| values.values.iter().copied().fold(0.0, pick));
    let scale = if most == least { 1.0 } else { (most - least) / 255.0 };
    let zero = (-least / scale).round_ties_even();
    let y = values
        .map(|value| Real(((value / scale).round_ties_even() + zero).clamp(0.0, 255.0).into()));
    let one = |to, value: f32| Typed::from_fn(to, &[], |_| Real(value.into()));
    vec![Typed::new(U8, y), one(F32, scale), one(U8, zero)]
}
