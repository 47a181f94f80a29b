//! Linear attention, and the convolution that keeps its past.

use super::{Call, Typed};
use crate::Array;
use crate::reference::MatrixRecurrence;

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    match call.operator {
        "LinearAttention" => Some(linear_attention(call)),
        "CausalConvWithState" => Some(causal_conv(call)),
        _ => None,
    }
}

/// For as many heads of states as of queries, or more.
fn linear_attention(call: &Call<'_>) -> Vec<Typed> {
    let (query, past) = (call.input(0), call.optional(3));
    let (key_heads, heads) = (call.integer("kv_num_heads", 0), call.integer("v_num_heads", 0));
    let in_heads = |input: &Typed, heads: i64| {
        let (shape, heads) = (input.shape(), heads as usize);
        input.reals().reshaped(&[shape[0], shape[1], heads, shape[2] / heads]).constant()
    };
    let recurrence = MatrixRecurrence {
        q: in_heads(query, key_heads),
        k: in_heads(call.input(1), key_heads),
        v: in_heads(call.input(2), heads),
        decay: call.optional(4).map(|decay| in_heads(decay, heads)),
        beta: call.optional(5).map(|beta| beta.reals().constant()),
        first: past.map(|past| past.reals().constant()),
        a: None,
        b: None,
        lengths: None,
        resets: None,
    };
    let [y, last, states] = recurrence.results().map(|result| result.plain());
    let y = y.map(|y| y / (recurrence.q.shape[3] as f64).sqrt()).reshaped(call.input(2).shape());
    let state_type = past.unwrap_or(query).element_type;
    vec![
        Typed::floats(query.element_type, &y),
        Typed::floats(state_type, &last),
        Typed::floats(state_type, &states),
    ]
}

fn causal_conv(call: &Call<'_>) -> Vec<Typed> {
    let [x, weight, bias] = [0, 1, 2].map(|place| call.input(place).reals());
    let (taps, dilation) = (weight.shape[2], call.integer("dilation", 1) as usize);
    let (history, past) = ((taps - 1) * dilation, call.optional(3).map(Typed::reals));
    let sample = |at: &[usize], time: usize| match time.checked_sub(history) {
        Some(time) => x[&[at[0], at[1], time]],
        None => past.as_ref().map_or(0.0, |past| past[&[at[0], at[1], time]]),
    };
    let y = Array::from_fn(&x.shape, |at| {
        let terms =
            (0..taps).map(|tap| weight[&[at[1], 0, tap]] * sample(at, at[2] + tap * dilation));
        let sum = bias.values[at[1]] + terms.sum::<f64>();
        if call.word("activation") == "silu" { sum / (1.0 + (-sum).exp()) } else { sum }
    });
    let present =
        Array::from_fn(&[x.shape[0], x.shape[1], history], |at| sample(at, x.shape[2] + at[2]));
    [y, present].map(|values| Typed::floats(call.input(0).element_type, &values)).into()
}
