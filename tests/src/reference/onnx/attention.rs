//! Attention, its positions and its cache, on `[batch, heads, steps, width]`.

use super::Number::{Real, Whole};
use super::typed::with;
use super::{Call, Typed};

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let x = call.optional(0)?;
    let y = match call.operator {
        "Attention" => return Some(attention(call, x)),
        "RotaryEmbedding" => Typed::from_fn(x.element_type, x.shape(), |at| {
            let (pairs, own) = (call.input(1).shape()[1], at[3]);
            if own >= 2 * pairs {
                return x.array[at];
            }
            let (pair, partner) = if call.flag("interleaved") {
                (own / 2, own ^ 1)
            } else {
                (own % pairs, (own + pairs) % (2 * pairs))
            };
            let position = call.input(3).array[&[at[0], at[2]]].whole() as usize;
            let [cos, sin] = [1, 2].map(|input| call.input(input).array[&[position, pair]].real());
            let other =
                x.array[&with(at, 3, partner)].real() * if own < partner { -sin } else { sin };
            Real(x.array[at].real() * cos + other)
        }),
        "TensorScatter" => Typed::from_fn(x.element_type, x.shape(), |at| {
            let (axis, update) = (call.axis(-2), call.input(1));
            let start = call.input(2).array.values[at[0]].whole() as usize;
            let step =
                (0..update.shape()[axis]).find(|step| (start + step) % x.shape()[axis] == at[axis]);
            step.map_or(x.array[at], |step| update.array[&with(at, axis, step)])
        }),
        _ => return None,
    };
    Some(vec![y])
}

/// With a past, and a mask of booleans.
fn attention(call: &Call<'_>, queries: &Typed) -> Vec<Typed> {
    let [keys, values] = [1, 2].map(|input| {
        let (new, past) = (call.input(input), call.input(input + 3));
        let before = past.shape()[2];
        Typed::from_fn(new.element_type, &with(new.shape(), 2, before + new.shape()[2]), |at| {
            at[2]
                .checked_sub(before)
                .map_or_else(|| past.array[at], |step| new.array[&with(at, 2, step)])
        })
    });
    let (width, cap) = (queries.shape()[3], call.float("softcap", 0.0));
    let y =
        Typed::from_fn(queries.element_type, &with(queries.shape(), 3, values.shape()[3]), |at| {
            let head = at[1] * keys.shape()[1] / queries.shape()[1];
            let is_seen = |&key: &usize| {
                call.input(3).array[&with(at, 3, key)] == Whole(1)
                    && (!call.flag("is_causal") || key <= call.input(4).shape()[2] + at[2])
            };
            let (mut sum, mut total) = (0.0, 0.0);
            for key in (0..keys.shape()[2]).filter(is_seen) {
                let term = |part| {
                    queries.array[&with(at, 3, part)].real()
                        * keys.array[&[at[0], head, key, part]].real()
                };
                let score = (0..width).map(term).sum::<f64>() / (width as f64).sqrt();
                let weight = (if cap > 0.0 { cap * (score / cap).tanh() } else { score }).exp();
                sum += weight * values.array[&[at[0], head, key, at[3]]].real();
                total += weight;
            }
            Real(if total > 0.0 { sum / total } else { 0.0 })
        });
    vec![y, keys, values]
}
