//! Attention, its positions and its cache.

use vkseq::graph::import::{Checked, Function, Value, bail, ensure};
use vkseq::ops::{Activation, Attention, IndexKind, Indexing};

use super::{Call, size};
use crate::ElementType::{Bool, I64};

/// `[batch, heads, steps, width]`, also from `[batch, steps, heads * width]`.
fn in_heads(call: &Call<'_>, x: &Value, heads: &str) -> Checked<Value> {
    let count = size(call.integer(heads, 0)?)?;
    match *x.shape() {
        [_, _, _, _] => Ok(x.clone()),
        [batch, steps, all] if count > 0 && all.is_multiple_of(count) => {
            Ok(x.reshape(&[batch, steps, count, all / count])?.moved(2, 1))
        }
        _ => bail!("has an input of shape {:?} and `{heads}` of {count}", x.shape()),
    }
}

/// Undoes that for an input of this rank.
fn out_of_heads(y: Value, rank: usize) -> Checked<Value> {
    let [batch, heads, steps, width] = y.sizes("y")?;
    if rank == 4 { Ok(y) } else { y.moved(1, 2).reshape(&[batch, steps, heads * width]) }
}

fn positions(length: usize) -> Checked<Value> {
    Value::counting(length)?.cast(I64)
}

pub fn attention(call: &Call<'_>) -> Checked<Vec<Value>> {
    let queries = in_heads(call, call.x()?, "q_num_heads")?;
    let [keys, values] = [1, 2].map(|place| {
        let new = in_heads(call, call.input(place)?, "kv_num_heads")?;
        call.optional(place + 3).map_or(Ok(new.clone()), |past| {
            past.sizes::<4>("past")?;
            Value::concat(&[past.clone(), new], 2)
        })
    });
    let (keys, values, _) = (keys?, values?, call.attribute("softmax_precision"));
    let ([_, heads, _, width], [_, shared, total, _]) = (queries.sizes("Q")?, keys.sizes("K")?);
    ensure!(
        shared > 0 && heads.is_multiple_of(shared),
        "has {heads} heads of queries for {shared} of keys"
    );
    let scale = call
        .floats("scale")?
        .and_then(<[_]>::first)
        .map_or((width as f64).powf(-0.5), |&scale| scale.into());
    let raw = queries.mul(scale)?.times_shared_heads(&keys.moved(3, 2))?;
    let cap = f64::from(call.float("softcap", 0.0)?);
    let capped = if cap == 0.0 {
        raw.clone()
    } else {
        raw.div(cap)?.activate(Activation::Tanh)?.mul(cap)?
    };
    let is_causal = call.flag("is_causal", false)?;
    let whole_bias = bias(call, &queries, total, is_causal)?;
    let biased = whole_bias
        .as_ref()
        .map_or(Ok(capped.clone()), |bias| capped.add(&bias.broadcast(capped.shape())?))?;
    let shares = capped.softmax_with(whole_bias.as_ref())?;
    let y = if cap == 0.0 {
        // With lengths, each row's queries start at a place of their own.
        let (has_lengths, past) =
            (call.optional(6).is_some(), call.optional(4).map_or(0, |past| past.shape()[2]));
        let options =
            Attention::default().scale(scale as f32).causal(is_causal && !has_lengths).past(past);
        queries.attention(
            &keys,
            &values,
            bias(call, &queries, total, is_causal && has_lengths)?.as_ref(),
            options,
        )?
    } else {
        shares.times_shared_heads(&values)?
    };
    let y = out_of_heads(y, call.x()?.rank())?;
    let stages = [raw, capped, biased, shares];
    let Some(shown) = stages.get(size(call.integer("qk_matmul_output_mode", 0)?)?) else {
        bail!("`qk_matmul_output_mode` is over 3")
    };
    Ok(vec![y, keys, values, shown.clone()])
}

/// What is added to the scores, in as small a shape as it has: minus infinity for a key that a query may not see.
fn bias(call: &Call<'_>, queries: &Value, total: usize, is_causal: bool) -> Checked<Option<Value>> {
    let ([batch, _, steps, _], element_type) = (queries.sizes("Q")?, queries.element_type());
    let [zero, never] =
        [0.0, f64::NEG_INFINITY].map(|number| Value::filled(element_type, number, &[]));
    let (zero, never) = (zero?, never?);
    let mut bias = call
        .optional(3)
        .map(|mask| {
            let mask = if mask.element_type() == Bool {
                mask.select(&zero, &never)?
            } else {
                mask.cast(element_type)?
            };
            let mut missing = vec![[0; 2]; mask.axis(-1)? + 1];
            missing[mask.rank() - 1][1] = total.saturating_sub(mask.shape()[mask.rank() - 1]);
            mask.surrounded(&missing, &never)
        })
        .transpose()?;
    let lengths = call
        .optional(6)
        .map(|lengths| lengths.cast(I64)?.reshape(&[batch, 1, 1, 1]))
        .transpose()?;
    let first = match (call.optional(4), &lengths) {
        (None, Some(lengths)) => lengths.sub(steps as f64)?,
        (past, _) => Value::filled(I64, past.map_or(0, |past| past.shape()[2]), &[])?,
    };
    let (query, key) = (first.add(&positions(steps)?.extended(2)?)?, positions(total)?);
    let behind = call.integer("left_window_size", -1)?.min(1 << 40);
    let ahead = call.integer("right_window_size", -1)?.min(1 << 40);
    let ahead = if is_causal { 0 } else { ahead };
    let tests = [
        lengths.map(|lengths| key.less(&lengths)),
        (behind >= 0).then(|| query.sub(behind as f64)?.less_or_equal(&key)),
        (ahead >= 0).then(|| key.less_or_equal(&query.add(ahead as f64)?)),
    ];
    for is_seen in tests.into_iter().flatten() {
        bias = Some(is_seen?.select(bias.as_ref().unwrap_or(&zero), &never)?);
    }
    Ok(bias)
}

pub fn rotary(call: &Call<'_>) -> Checked<Value> {
    let x = in_heads(call, call.x()?, "num_heads")?;
    let [batch, heads, steps, width] = x.sizes("X")?;
    let turned = Some(size(call.integer("rotary_embedding_dim", 0)?)?)
        .filter(|&turned| turned > 0)
        .unwrap_or(width);
    ensure!(
        turned <= width && turned.is_multiple_of(2),
        "turns {turned} of the {width} elements of a head"
    );
    let [cos, sin] = [1, 2].map(|place| {
        let table = call.input(place)?;
        let angles = match call.optional(3) {
            Some(_) => table.gather(&call.indices(3)?, Indexing::new(IndexKind::Slices(0)))?,
            None => table.clone(),
        };
        angles.broadcast(&[batch, steps, turned / 2])?.with_axes(1..1, &[1])?.extended(5)
    });
    let (cos, sin, is_interleaved) = (cos?, sin?, call.flag("interleaved", false)?);
    let part = x.slice(3, 0..turned);
    // With the two elements of each pair on a last axis.
    let pairs = if is_interleaved {
        part.with_axes(3..4, &[turned / 2, 2])?
    } else {
        part.with_axes(3..4, &[2, turned / 2])?.moved(3, 4)
    };
    let [a, b] = [0, 1].map(|which| pairs.slice(4, which..which + 1));
    let halves = [a.mul(&cos)?.sub(&b.mul(&sin)?)?, a.mul(&sin)?.add(&b.mul(&cos)?)?];
    let joined = Value::concat(&halves, if is_interleaved { 4 } else { 3 })?
        .reshape(&[batch, heads, steps, turned])?;
    out_of_heads(Value::concat(&[joined, x.slice(3, turned..width)], 3)?, call.x()?.rank())
}

/// Each row's new steps go to its own place in a cache.
pub fn write_cache(call: &Call<'_>) -> Checked<Value> {
    let (cache, update, axis) = (call.x()?, call.input(1)?, call.axis(-2)?);
    ensure!(
        axis > 0 && update.rank() == cache.rank(),
        "cannot write shape {:?} along axis {axis} of {:?}",
        update.shape(),
        cache.shape()
    );
    let starts = match call.optional(2) {
        Some(_) => {
            call.indices(2)?.cast(I64)?.reshape(&cache.shape()[..1])?.extended(cache.rank())?
        }
        None => Value::filled(I64, 0.0, &[])?,
    };
    let mut places =
        starts.add(&positions(update.shape()[axis])?.extended(cache.rank() - axis)?)?;
    if call.choice("mode", &[("linear", false), ("circular", true)])? {
        places = Value::map(
            Function::Modulo,
            &[&places, &Value::filled(I64, cache.shape()[axis], &[])?],
        )?;
    }
    cache.scatter(
        &places.broadcast(update.shape())?,
        update,
        Indexing::new(IndexKind::Elements(axis as isize)),
        false,
    )
}
