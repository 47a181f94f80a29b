//! Reading and writing by ids. An id outside its axis is a fault when the graph runs.

use super::{Operand, Value, about, checked_axis, integers, shaped};
use crate::graph::ElementType;
use crate::graph::ir::{self, Checked};
use crate::ops::{IndexKind, Indexing};

impl<'g> Value<'g> {
    /// The slices across an axis that `ids` name. The axes of the ids take its place.
    #[track_caller]
    pub fn index_select(self, axis: isize, ids: impl Operand<'g>) -> Self {
        self.with("index_select", ids, |x, ids| {
            x.gather(&as_ids(ids)?, indexing(IndexKind::Slices, x, axis)?)
        })
    }

    /// For each id the element that it names along an axis, at its own place on the others.
    #[track_caller]
    pub fn gather(self, axis: isize, ids: impl Operand<'g>) -> Self {
        self.with("gather", ids, |x, ids| {
            x.gather(&as_ids(ids)?, indexing(IndexKind::Elements, x, axis)?)
        })
    }

    /// With `updates` where [`gather`](Self::gather) would read. Of equal ids the last wins.
    #[track_caller]
    pub fn scatter(self, axis: isize, ids: impl Operand<'g>, updates: impl Operand<'g>) -> Self {
        self.scattered("scatter", (IndexKind::Elements, axis), ids, updates, false)
    }

    /// With `updates` added where [`gather`](Self::gather) would read.
    #[track_caller]
    pub fn scatter_add(
        self,
        axis: isize,
        ids: impl Operand<'g>,
        updates: impl Operand<'g>,
    ) -> Self {
        self.scattered("scatter_add", (IndexKind::Elements, axis), ids, updates, true)
    }

    /// With `updates` added where [`index_select`](Self::index_select) would read.
    #[track_caller]
    pub fn index_add(self, axis: isize, ids: impl Operand<'g>, updates: impl Operand<'g>) -> Self {
        self.scattered("index_add", (IndexKind::Slices, axis), ids, updates, true)
    }

    #[track_caller]
    fn scattered(
        self,
        operator: &str,
        (kind, axis): (fn(isize) -> IndexKind, isize),
        ids: impl Operand<'g>,
        updates: impl Operand<'g>,
        adds: bool,
    ) -> Self {
        self.with(operator, ids, |x, ids| {
            let indexing = indexing(kind, x, axis)?;
            let shape = indexing.output_shape(x.shape(), ids.shape())?;
            let updates = updates.resolve(self.graph)?.cast(x.element_type())?;
            x.scatter(&as_ids(ids)?, &about("updates", updates.broadcast(&shape))?, indexing, adds)
        })
    }

    /// From the lengths of a batch's rows: `[steps, batch]`, true at the steps within each.
    #[track_caller]
    pub fn length_mask(self, steps: usize) -> Self {
        self.then("length_mask", |lengths| {
            shaped("lengths", integers("lengths", lengths)?, &[lengths.len()])?;
            ir::Value::counting(steps)?.extended(2)?.less(lengths)
        })
    }
}

fn indexing(kind: fn(isize) -> IndexKind, x: &ir::Value, axis: isize) -> Checked<Indexing> {
    Ok(Indexing::new(kind(checked_axis(x, axis)? as isize)))
}

/// The kernels take no bytes.
pub(super) fn as_ids(ids: &ir::Value) -> Checked<ir::Value> {
    if integers("ids", ids)?.element_type().size() < 4 {
        ids.cast(ElementType::I32)
    } else {
        Ok(ids.clone())
    }
}
