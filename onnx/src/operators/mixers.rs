//! The recurrences of linear attention, and the short convolution before them.

use vkseq::graph::import::{Checked, MatrixInputs, Value, bail, ensure};
use vkseq::ops::{Activation, Conv, Precision, Window};

use super::{Call, size};

/// `[batch, steps, heads, width]`, from `[batch, steps, heads * width]`.
fn in_heads(x: &Value, name: &str, heads: usize) -> Checked<Value> {
    let [batch, steps, all] = x.sizes(name)?;
    ensure!(
        heads > 0 && all.is_multiple_of(heads),
        "`{name}` has a width of {all} for {heads} heads"
    );
    x.reshape(&[batch, steps, heads, all / heads])
}

/// With each head so many times in a row.
fn repeated(x: &Value, axis: usize, times: usize) -> Checked<Value> {
    let heads = x.shape()[axis];
    let apart = x.with_axes(axis..axis + 1, &[heads, 1])?;
    let mut shape = apart.shape().to_vec();
    shape[axis + 1] = times;
    apart.broadcast(&shape)?.with_axes(axis..axis + 2, &[heads * times])
}

/// The first head of each of so many runs.
fn one_of_each(x: &Value, axis: usize, [heads, times]: [usize; 2]) -> Checked<Value> {
    x.with_axes(axis..axis + 1, &[heads, times])?.slice(axis + 1, 0..1).without_axes(&[axis + 1])
}

pub fn linear_attention(call: &Call<'_>) -> Checked<Vec<Value>> {
    let rules = [
        ("gated_delta", [true, true]),
        ("linear", [false, false]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let (past, decay, beta) = (call.optional(3), call.optional(4), call.optional(5));
    ensure!(
        call.choice("update_rule", &rules)? == [decay.is_some(), beta.is_some()],
        "takes `decay` only with a gated `update_rule`, and `beta` only with a delta rule, and then needs them"
    );
    call.attribute("chunk_size");
    let query_heads = size(call.integer("q_num_heads", None)?)?;
    let key_heads = size(call.integer("kv_num_heads", None)?)?;
    let heads = Some(size(call.integer("v_num_heads", 0)?)?)
        .filter(|&heads| heads > 0)
        .unwrap_or(key_heads);
    let q = in_heads(call.x()?, "query", query_heads)?;
    let k = in_heads(call.input(1)?, "key", key_heads)?;
    let v = in_heads(call.input(2)?, "value", heads)?;
    ensure!(
        query_heads.is_multiple_of(key_heads)
            && heads.is_multiple_of(key_heads)
            && query_heads.min(heads) == key_heads,
        "has {query_heads} heads of queries, {key_heads} of keys and {heads} of values"
    );
    let [batch, steps, _, key] = q.sizes("query")?;
    let decay = decay.map(|decay| match decay.sizes("decay")? {
        [_, _, width] if width == heads => Ok(decay.clone()),
        _ => in_heads(decay, "decay", heads),
    });
    let beta = beta.map(|beta| beta.broadcast(&[batch, steps, heads])).transpose()?;
    past.map(|past| past.sizes::<4>("past_state")).transpose()?;

    // Heads of queries that share a state each get a copy of it.
    let copies = (query_heads / heads).max(1);
    let for_each_query = |x: Option<&Value>, axis| x.map(|x| repeated(x, axis, copies)).transpose();
    let inputs = MatrixInputs {
        q,
        k,
        v: repeated(&v, 2, copies)?,
        decay: for_each_query(decay.transpose()?.as_ref(), 2)?,
        beta: for_each_query(beta.as_ref(), 2)?,
        first: for_each_query(past, 1)?,
        a: None,
        b: None,
        lengths: None,
        resets: None,
    };
    let [y, last, states] = Value::matrix_recurrence(&inputs, Precision::default())?;
    let scale = match call.float("scale", 0.0)? {
        0.0 => (key as f64).powf(-0.5),
        given => given.into(),
    };
    let y = y.mul(scale)?.with_axes(2..4, &[y.shape()[2] * y.shape()[3]])?;
    let state_type = past.unwrap_or(call.x()?).element_type();
    let mut outputs = vec![y.cast(call.x()?.element_type())?];
    for (all, axis) in [(last, 1), (states, 2)].into_iter().take(call.outputs.saturating_sub(1)) {
        outputs.push(one_of_each(&all, axis, [heads, copies])?.cast(state_type)?);
    }
    Ok(outputs)
}

pub fn causal_conv(call: &Call<'_>) -> Checked<Vec<Value>> {
    let (x, weight) = (call.x()?, call.input(1)?);
    let [batch, channels, length] = x.sizes("input")?;
    let dilation = size(call.integer("dilation", 1)?)?;
    let history = match *weight.shape() {
        [filters, 1, taps] if filters == channels && taps > 0 && dilation > 0 => {
            (taps - 1).saturating_mul(dilation)
        }
        _ => bail!(
            "has a weight of shape {:?} and a dilation of {dilation} for {channels} channels",
            weight.shape()
        ),
    };
    let shape = [batch, channels, history];
    let past = call
        .optional(3)
        .cloned()
        .map_or_else(|| Value::filled(x.element_type(), 0.0, &shape), Ok)?;
    ensure!(past.shape() == shape, "`past_state` has shape {:?}; expected {shape:?}", past.shape());
    let curves =
        [("none", Activation::None), ("silu", Activation::Swish), ("swish", Activation::Swish)];
    let (curve, bias) = (call.choice("activation", &curves)?, call.optional(2));
    let seen = Value::concat(&[past, x.clone()], 2)?;
    let options = Conv::new(Window::default().dilation(dilation)).groups(channels);
    let y =
        if x.len() == 0 { x.clone() } else { seen.conv(weight, bias, options)?.activate(curve)? };
    Ok(vec![y, seen.slice(2, length..length + history)])
}
