//! Operators that only move elements.

use vkseq::graph::import::{Checked, Value, checked_len, ensure};
use vkseq::limits::RANK;
use vkseq::ops::{PadKind, broadcast_shapes};

use super::Call;
use super::{axes, axes_or_all, size, sizes};

pub fn reshape(call: &Call<'_>) -> Checked<Value> {
    let (x, wanted, keeps_zeros) =
        (call.x()?, call.needed_list("shape", 1)?, call.flag("allowzero", false)?);
    let extents = wanted.iter().enumerate().map(|(axis, &extent)| match extent {
        0 if !keeps_zeros => x.shape().get(axis).map_or(0, |&own| own as i64),
        -1 => 1,
        _ => extent,
    });
    let mut shape = sizes(&Vec::from_iter(extents))?;
    if let Some(open) = wanted.iter().position(|&extent| extent == -1) {
        shape[open] = x.len() / checked_len(&shape)?.max(1);
    }
    x.reshape(&shape)
}

pub fn flatten(call: &Call<'_>) -> Checked<Value> {
    let (x, axis) = (call.x()?, call.integer("axis", 1)?);
    as_matrix(x, if axis == x.rank() as i64 { x.rank() } else { x.axis(axis)? })
}

/// With the axes before this one as its rows.
pub fn as_matrix(x: &Value, axis: usize) -> Checked<Value> {
    x.reshape(&[&x.shape()[..axis], &x.shape()[axis..]].map(|axes| axes.iter().product()))
}

pub fn squeeze(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let gone = match call.list("axes", 1)?.filter(|list| !list.is_empty()) {
        Some(list) => axes(&list, x.rank())?,
        None => (0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect(),
    };
    ensure!(
        gone.iter().all(|&axis| x.shape()[axis] == 1),
        "cannot squeeze axes {gone:?} out of shape {:?}",
        x.shape()
    );
    x.without_axes(&gone)
}

pub fn unsqueeze(call: &Call<'_>) -> Checked<Value> {
    let (x, list) = (call.x()?, call.needed_list("axes", 1)?);
    let mut new = axes(&list, x.rank() + list.len())?;
    new.sort_unstable();
    new.into_iter().try_fold(x.clone(), |x, axis| x.with_axes(axis..axis, &[1]))
}

pub fn transpose(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let order = call
        .integers("perm")?
        .map_or(Ok((0..x.rank()).rev().collect()), |order| axes(order, x.rank()))?;
    ensure!(order.len() == x.rank(), "has the order {order:?} for shape {:?}", x.shape());
    Ok(x.permute(&order))
}

pub fn slice(call: &Call<'_>) -> Checked<Value> {
    let (x, starts, ends) =
        (call.x()?, call.needed_list("starts", 1)?, call.needed_list("ends", 2)?);
    let named = axes(
        &call.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect()),
        x.rank(),
    )?;
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [ends.len(), named.len(), steps.len()] == [starts.len(); 3] && !steps.contains(&0),
        "has starts {starts:?}, ends {ends:?}, axes {named:?} and steps {steps:?}"
    );
    let mut layout = x.layout.clone();
    for (at, axis) in named.into_iter().enumerate().filter(|&(_, axis)| x.shape()[axis] > 0) {
        let (length, step) = (x.shape()[axis] as i64, steps[at]);
        // As in ONNX Runtime, the largest end is the far one in either direction.
        let end = if step < 0 && [i32::MAX.into(), i64::MAX].contains(&ends[at]) {
            i64::MIN
        } else {
            ends[at]
        };
        let [start, end] = [starts[at], end].map(|own| if own < 0 { own + length } else { own });
        let (start, end) = if step > 0 {
            (start.clamp(0, length), end.clamp(0, length))
        } else {
            (start.clamp(0, length - 1), end.clamp(-1, length - 1))
        };
        let count =
            ((end - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs());
        layout = layout.along(axis, start as usize, count as usize, step as isize);
    }
    Ok(x.with_layout(layout))
}

pub fn split(call: &Call<'_>) -> Checked<Vec<Value>> {
    let (x, axis, count, _) =
        (call.x()?, call.axis(0)?, call.outputs.max(1), call.attribute("num_outputs"));
    let (length, mut start) = (x.shape()[axis], 0);
    let lengths = match call.list("split", 1)?.filter(|list| !list.is_empty()) {
        Some(list) => list.into_iter().map(size).collect::<Checked<_>>()?,
        None => Vec::from_iter((0..count).map(|part| {
            length.div_ceil(count).min(length.saturating_sub(part * length.div_ceil(count)))
        })),
    };
    ensure!(
        lengths.len() == count && lengths.iter().sum::<usize>() == length,
        "cannot split an axis of {length} into {count} parts of those lengths"
    );
    let parts = lengths.into_iter().map(|own| {
        start += own;
        x.slice(axis, start - own..start)
    });
    Ok(parts.collect())
}

pub fn concat(call: &Call<'_>) -> Checked<Value> {
    let mut parts = call.all()?;
    let full = parts.iter().position(|part| part.shape() != [0]).unwrap_or(0);
    parts.drain(..full);
    Value::concat(&parts, parts[0].axis(call.integer("axis", None)?)?)
}

pub fn expand(call: &Call<'_>) -> Checked<Value> {
    let (x, wanted) = (call.x()?, sizes(&call.input(1)?.integers()?)?);
    x.broadcast(&broadcast_shapes(x.shape(), &wanted).unwrap_or(wanted))
}

pub fn tile(call: &Call<'_>) -> Checked<Value> {
    let (mut x, repeats) = (call.x()?.clone(), sizes(&call.input(1)?.integers()?)?);
    ensure!(repeats.len() == x.rank(), "has repeats {repeats:?} for shape {:?}", x.shape());
    for (axis, count) in repeats.into_iter().enumerate().filter(|&(_, count)| count != 1) {
        let mut tiled = x.shape().to_vec();
        tiled[axis] *= count;
        // The repeats need an axis of their own.
        let (rows, axis) = if x.rank() < RANK { (x, axis) } else { (as_matrix(&x, axis)?, 1) };
        let mut shape = rows.shape().to_vec();
        shape.insert(axis, count);
        x = rows.with_axes(axis..axis, &[1])?.broadcast(&shape)?.reshape(&tiled)?;
    }
    Ok(x)
}

pub fn pad(call: &Call<'_>) -> Checked<Value> {
    let kinds = [
        ("constant", None),
        ("reflect", Some(PadKind::Reflect)),
        ("edge", Some(PadKind::Edge)),
        ("wrap", Some(PadKind::Wrap)),
    ];
    let (mut x, kind, pads) =
        (call.x()?.clone(), call.choice("mode", &kinds)?, call.needed_list("pads", 1)?);
    let named = axes_or_all(call.list("axes", 3)?.as_deref(), x.rank())?;
    ensure!(pads.len() == 2 * named.len(), "has {} pads for {} axes", pads.len(), named.len());
    let default = Value::filled(x.element_type(), f64::from(call.float("value", 0.0)?), &[])?;
    let filler = call.optional(2).filter(|own| own.len() > 0).unwrap_or(&default).reshape(&[])?;
    let mut added = vec![[0; 2]; x.rank()];
    for (at, &axis) in named.iter().enumerate() {
        let ([before, after], length) = ([pads[at], pads[named.len() + at]], x.shape()[axis]);
        let [start, cut] = [before, after].map(|own| own.min(0).unsigned_abs() as usize);
        // What is cut may reach into the padding at the other end.
        let kept = start.min(length)..length.saturating_sub(cut).max(start.min(length));
        let total = size(before.saturating_add(after).saturating_add(length as i64))?;
        let first = if before > 0 { size(before)?.min(total) } else { 0 };
        added[axis] = [first, total - first - kept.len()];
        x = x.slice(axis, kept);
    }
    kind.map_or_else(|| x.surrounded(&added, &filler), |kind| x.padded(&added, kind))
}
