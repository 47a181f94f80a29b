//! Gathers, scatters, and operators that compare indices.

use vkseq::graph::import::{Checked, Value, axis_among, bail};
use vkseq::ops::{IndexKind, Indexing};

use super::Call;
use super::size;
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
