//! `LSTM`, `GRU` and `RNN`, with their usual activations and with time first.

use vkseq_onnx::ElementType::F32;

use super::Number::Real;
use super::elements::sigmoid;
use super::{Call, Typed};
use crate::Array;

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let [w, r] = match call.operator {
        "LSTM" | "GRU" | "RNN" => [1, 2].map(|input| call.input(input).reals()),
        "com.microsoft.DynamicQuantizeLSTM" => [1, 2].map(|input| dequantised(call, input)),
        _ => return None,
    };
    let x = call.input(0).reals();
    let (steps, batch, directions, hidden) = (x.shape[0], x.shape[1], r.shape[0], r.shape[2]);
    let row_of = |input: usize, at: &[usize], length: usize| {
        call.optional(input).map_or(vec![0.0; length], |own| own.reals().at(at).to_vec())
    };
    let mut results = [
        &[steps, directions, batch, hidden][..],
        &[directions, batch, hidden],
        &[directions, batch, hidden],
    ]
    .map(|shape| Array::full(shape, 0.0));
    let mut store = |result: usize, at: &[usize], values: &[f64]| {
        let first = results[result].position(&[at, &[0]].concat());
        results[result].values[first..][..hidden].copy_from_slice(values);
    };
    crate::array::for_each_index(&[directions, batch], |at| {
        let (direction, row) = (at[0], at[1]);
        let (mut h, mut c) = (row_of(5, at, hidden), row_of(6, at, hidden));
        let (bias, peepholes) =
            (row_of(3, &[direction], 2 * r.shape[1]), row_of(7, &[direction], 3 * hidden));
        let length = call.optional(4).map_or(steps, |own| own.array.values[row].whole() as usize);
        for count in 0..length {
            let is_reversed = direction == 1 || call.word("direction") == "reverse";
            let step = if is_reversed { length - 1 - count } else { count };
            let affine = |weights: &Array, values: &[f64], place: usize, bias: &[f64]| {
                weights.at(&[direction, place]).iter().zip(values).map(|(a, b)| a * b).sum::<f64>()
                    + bias[place]
            };
            let of_x = |gate: usize, unit: usize| {
                affine(&w, x.at(&[step, row]), gate * hidden + unit, &bias)
            };
            let of = |h: &[f64], gate: usize, unit: usize| {
                affine(&r, h, gate * hidden + unit, &bias[r.shape[1]..])
            };
            let sum = |gate, unit| of_x(gate, unit) + of(&h, gate, unit);
            let unit_of = |unit: usize| match call.operator {
                "RNN" => (sum(0, unit).tanh(), 0.0),
                "GRU" => {
                    let reset = |unit| sigmoid(sum(1, unit));
                    let masked = Vec::from_iter((0..hidden).map(|unit| reset(unit) * h[unit]));
                    let is_after = call.flag("linear_before_reset");
                    let of_h =
                        if is_after { reset(unit) * of(&h, 2, unit) } else { of(&masked, 2, unit) };
                    let z = sigmoid(sum(0, unit));
                    ((1.0 - z) * (of_x(2, unit) + of_h).tanh() + z * h[unit], 0.0)
                }
                // The gates are i, o, f and g.
                _ => {
                    let gate = |gate: usize, cell: f64| {
                        sigmoid(sum(gate, unit) + peepholes[gate * hidden + unit] * cell)
                    };
                    let cell = gate(2, c[unit]) * c[unit] + gate(0, c[unit]) * sum(3, unit).tanh();
                    (gate(1, cell) * cell.tanh(), cell)
                }
            };
            (h, c) = (0..hidden).map(unit_of).unzip();
            store(0, &[step, direction, row], &h);
        }
        if length > 0 {
            store(1, at, &h);
            store(2, at, &c);
        }
    });
    Some(results.iter().map(|own| Typed::floats(call.input(0).element_type, own)).collect())
}

/// With one scale and zero point for each direction.
fn dequantised(call: &Call<'_>, input: usize) -> Array {
    let (weight, [scale, zero]) =
        (call.input(input), [6, 7].map(|first| call.input(first + 2 * input).reals()));
    let floats = Typed::from_fn(F32, weight.shape(), |at| {
        Real((weight.array[at].real() - zero.values[at[0]]) * scale.values[at[0]])
    });
    floats.reals().transposed(1, 2)
}
