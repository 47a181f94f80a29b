//! Gathers, scatters, and operators that compare indices.

use vkseq::graph::import::{Checked, Function, Layout, Primitive, Value, axis_among, bail, ensure};
use vkseq::ops::{IndexKind, Indexing, Reduction, Scan};

use super::Call;
use super::{element_type, size};
use crate::ElementType;

pub fn gather(call: &Call<'_>, kind: IndexKind) -> Checked<Value> {
    call.x()?.gather(&call.indices(1)?, Indexing::new(kind).from_end(true))
}

pub fn scatter(call: &Call<'_>, kind: IndexKind) -> Checked<Value> {
    call.x()?.scatter(
        &call.indices(1)?,
        call.input(2)?,
        Indexing::new(kind).from_end(true),
        call.choice("reduction", &[("none", false), ("add", true)])?,
    )
}

pub fn one_hot(call: &Call<'_>) -> Checked<Value> {
    let (ids, depth) =
        (call.x()?.cast(ElementType::I64)?, size(call.input(1)?.number()?.integer())?);
    let (values, axis) =
        (call.input(2)?.reshape(&[2])?, axis_among(call.integer("axis", -1)?, ids.rank() + 1)?);
    let ids = ids.less(0.0)?.select(&ids.add(depth as f64)?, &ids)?.with_axes(axis..axis, &[1])?;
    let classes = Value::counting(depth)?.extended(ids.rank() - axis)?;
    ids.equal(&classes)?.select(&values.slice(0, 1..2), &values.slice(0, 0..1))
}

pub fn triangle(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let [.., rows, columns] = *x.shape() else {
        bail!("has an input of shape {:?}; expected matrices", x.shape())
    };
    let diagonal = call
        .optional(1)
        .map_or_else(|| Value::filled(ElementType::I64, 0.0, &[]), |own| own.reshape(&[]))?;
    let diagonal = diagonal.max(-(rows as f64))?.min(columns as f64)?;
    let (edge, columns) =
        (diagonal.add(&Value::counting(rows)?.extended(2)?)?, Value::counting(columns)?);
    let is_kept = if call.flag("upper", true)? {
        edge.less_or_equal(&columns)
    } else {
        columns.less_or_equal(&edge)
    };
    is_kept?.select(x, 0.0)
}

pub fn identity(call: &Call<'_>) -> Checked<Value> {
    let ([rows, columns], diagonal) = (call.x()?.sizes("input")?, call.integer("k", 0)?);
    let diagonal = diagonal.clamp(-(rows as i64), columns as i64) as f64;
    let is_on_it = Value::counting(rows)?
        .extended(2)?
        .cast(ElementType::I64)?
        .add(diagonal)?
        .equal(&Value::counting(columns)?)?;
    is_on_it.cast(element_type(call, "dtype", call.x()?.element_type())?)
}

/// Each row up to its length.
pub fn reverse_rows(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let [time, batch] =
        [x.axis(call.integer("time_axis", 0)?)?, x.axis(call.integer("batch_axis", 1)?)?];
    ensure!(time != batch, "has its steps and its batch on one axis");
    let lengths = call
        .indices(1)?
        .cast(ElementType::I64)?
        .reshape(&[x.shape()[batch]])?
        .extended(x.rank() - batch)?;
    let steps =
        Value::counting(x.shape()[time])?.cast(ElementType::I64)?.extended(x.rank() - time)?;
    let sources = steps.less(&lengths)?.select(&lengths.sub(1.0)?.sub(&steps)?, &steps)?;
    x.gather(&sources.broadcast(x.shape())?, Indexing::new(IndexKind::Elements(time as isize)))
}

/// The places of the true elements of a list. Only their number has to come to the host.
fn places_of_true(call: &Call<'_>, mask: &Value) -> Checked<Value> {
    let mask = mask.reshape(&[mask.len()])?.cast(ElementType::Bool)?;
    if let Some(known) = mask.known()? {
        let places = Vec::from_iter(
            known
                .elements()
                .enumerate()
                .filter(|(_, truth)| truth.is_true())
                .map(|(place, _)| place),
        );
        return Value::list(ElementType::I32, places.len(), |at| places[at].into());
    }
    let ones = mask.cast(ElementType::I32)?;
    let count = call.known(&ones.reduce(Reduction::Sum, &[0])?)?;
    let ranks = ones.through(Primitive::Scan(Scan::sum(0).exclusive(true)), &[], ones.shape())?;
    // The others go to one place past the end.
    let targets = mask.select(&ranks, count as f64)?;
    let all = Value::filled(ElementType::I32, 0.0, &[count + 1])?;
    Ok(all
        .scatter(
            &targets,
            &Value::counting(mask.len())?,
            Indexing::new(IndexKind::Slices(0)),
            false,
        )?
        .slice(0, 0..count))
}

/// `[axes, places]`, from places in the row-major order of a shape.
pub fn coordinates(places: &Value, shape: &[usize]) -> Checked<Value> {
    let places = places.cast(ElementType::I64)?.reshape(&[1, places.len()])?;
    let along =
        shape.iter().zip(Layout::row_major(shape).strides).map(|(&length, stride)| match length {
            ..2 => Value::filled(ElementType::I64, 0.0, places.shape()),
            _ if length == shape.iter().product::<usize>() => Ok(places.clone()),
            _ => Value::map(
                Function::Remainder,
                &[&places.div(stride as f64)?, &Value::filled(ElementType::I64, length, &[])?],
            ),
        });
    let along = along.collect::<Checked<Vec<_>>>()?;
    if along.is_empty() { Ok(places.slice(0, 0..0)) } else { Value::concat(&along, 0) }
}

pub fn nonzero(call: &Call<'_>) -> Checked<Value> {
    coordinates(&places_of_true(call, call.x()?)?, call.x()?.shape())
}

pub fn compress(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let (x, axis) = if call.attribute("axis").is_some() {
        (x.clone(), call.axis(None)?)
    } else {
        (x.reshape(&[x.len()])?, 0)
    };
    let mask = call.input(1)?.reshape(&[call.input(1)?.len()])?;
    let mask = mask.slice(0, 0..mask.len().min(x.shape()[axis]));
    x.gather(&places_of_true(call, &mask)?, Indexing::new(IndexKind::Slices(axis as isize)))
}
