//! Views, which cost nothing, and joining and padding.

use std::ops::RangeBounds;

use super::{Operand, Value, about, checked_axis, promoted};
use crate::Result;
use crate::graph::ir::{self, Checked, Layout, axis_among, bail, ensure};
use crate::ops::PadKind;

impl<'g> Value<'g> {
    /// One of the views that a tensor has too.
    #[track_caller]
    fn view(self, operator: &str, view: impl FnOnce(&Layout) -> Result<Layout>) -> Self {
        self.then(operator, |x| {
            let view = view(&x.layout)?;
            Ok(x.with_layout(Layout::new(&view.shape, &view.strides, view.start())))
        })
    }

    /// A range of one axis.
    #[track_caller]
    pub fn slice(self, axis: isize, range: impl RangeBounds<usize>) -> Self {
        self.view("slice", |layout| layout.slice(axis, range))
    }

    /// One index of an axis, without that axis. The index may count from the end.
    #[track_caller]
    pub fn select(self, axis: isize, index: isize) -> Self {
        self.then("select", |x| {
            let axis = checked_axis(x, axis)?;
            let length = x.shape()[axis];
            let Ok(at) = axis_among(index as i64, length) else {
                bail!("`index` is {index}, but axis {axis} has length {length}")
            };
            x.slice(axis, at..at + 1).without_axes(&[axis])
        })
    }

    /// Every `step`th element of an axis, from its first.
    #[track_caller]
    pub fn step(self, axis: isize, step: usize) -> Self {
        self.view("step", |layout| layout.step(axis, step))
    }

    /// One axis in reverse.
    #[track_caller]
    pub fn flip(self, axis: isize) -> Self {
        self.view("flip", |layout| layout.flip(axis))
    }

    /// The axes in a new order.
    #[track_caller]
    pub fn permute(self, axes: &[usize]) -> Self {
        self.view("permute", |layout| layout.permute(axes))
    }

    /// Two axes swapped.
    #[track_caller]
    pub fn transpose(self, first: isize, second: isize) -> Self {
        self.view("transpose", |layout| layout.transpose(first, second))
    }

    /// Repeated to fill `shape`, as by PyTorch's `expand`.
    #[track_caller]
    pub fn broadcast(self, shape: &[usize]) -> Self {
        self.view("broadcast", |layout| layout.broadcast(shape))
    }

    /// The same elements in row-major order. It copies them if it must.
    #[track_caller]
    pub fn reshape(self, shape: &[usize]) -> Self {
        self.then("reshape", |x| about("shape", x.reshape(shape)))
    }

    /// The axes from `first` to `last`, both included, as one.
    #[track_caller]
    pub fn flatten(self, first: isize, last: isize) -> Self {
        self.then("flatten", |x| {
            let axes = checked_axis(x, first)?..checked_axis(x, last)? + 1;
            ensure!(!axes.is_empty(), "`first` is {first}, which is after `last`, {last}");
            x.with_axes(axes.clone(), &[x.shape()[axes].iter().product()])
        })
    }

    /// Without an axis of length 1.
    #[track_caller]
    pub fn squeeze(self, axis: isize) -> Self {
        self.then("squeeze", |x| {
            let at = checked_axis(x, axis)?;
            ensure!(
                x.shape()[at] == 1,
                "`axis` is {axis}, which is not 1 in shape {:?}",
                x.shape()
            );
            x.without_axes(&[at])
        })
    }

    /// With a new axis of length 1.
    #[track_caller]
    pub fn unsqueeze(self, axis: isize) -> Self {
        self.then("unsqueeze", |x| unsqueezed(x, axis))
    }

    /// `N` equal parts of an axis.
    #[track_caller]
    pub fn chunks<const N: usize>(self, axis: isize) -> [Self; N] {
        self.graph.several("chunks", || {
            let x = self.resolve(self.graph)?;
            let at = checked_axis(&x, axis)?;
            let length = x.shape()[at];
            ensure!(
                N > 0 && length.is_multiple_of(N),
                "`axis` has length {length}, which does not divide into {N}"
            );
            Ok((0..N).map(|part| x.slice(at, part * length / N..(part + 1) * length / N)).collect())
        })
    }

    /// The windows of an axis that start `step` apart, with their `size` elements as a new last axis.
    #[track_caller]
    pub fn unfold(self, axis: isize, size: usize, step: usize) -> Self {
        self.then("unfold", |x| {
            let axis = checked_axis(x, axis)?;
            Ok(x.frames(axis, size, step)?.moved(axis + 1, x.rank()))
        })
    }

    /// This and the `others`, one after another along an axis.
    #[track_caller]
    pub fn cat(self, others: &[Self], axis: isize) -> Self {
        self.then("cat", |x| {
            about("others", ir::Value::concat(&self.with_others(others)?, checked_axis(x, axis)?))
        })
    }

    /// This and the `others`, along a new axis.
    #[track_caller]
    pub fn stack(self, others: &[Self], axis: isize) -> Self {
        self.then("stack", |_| {
            let parts = self.with_others(others)?.into_iter().map(|part| unsqueezed(&part, axis));
            let parts = parts.collect::<Checked<Vec<_>>>()?;
            about("others", ir::Value::concat(&parts, checked_axis(&parts[0], axis)?))
        })
    }

    fn with_others(self, others: &[Self]) -> Checked<Vec<ir::Value>> {
        let all =
            [self].into_iter().chain(others.iter().copied()).map(|part| part.resolve(self.graph));
        promoted(&Vec::from_iter(&all.collect::<Checked<Vec<_>>>()?))
    }

    /// With so much before and after each of its last axes, in the order of the axes.
    #[track_caller]
    pub fn pad(self, sizes: &[[usize; 2]], kind: PadKind) -> Self {
        self.then("pad", |x| {
            ensure!(
                sizes.len() <= x.rank(),
                "`sizes` has {} entries for shape {:?}",
                sizes.len(),
                x.shape()
            );
            x.padded(&[&vec![[0; 2]; x.rank() - sizes.len()], sizes].concat(), kind)
        })
    }
}

fn unsqueezed(x: &ir::Value, axis: isize) -> Checked<ir::Value> {
    let at = about("axis", axis_among(axis as i64, x.rank() + 1))?;
    x.with_axes(at..at, &[1])
}
