//! Cuts work on tensors that one binding cannot hold, or that one dispatch would take too long for.

use std::ops::Range;

use crate::record::flops_per_dispatch;
use crate::{Recorder, Result, Tensor};

/// A box of a shape.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    ranges: Vec<Range<usize>>,
    is_whole: bool,
}

/// A shape in pieces that follow one another in row-major order, of which a dense tensor of any type
/// fits a binding. There is always one. The last axis is cut only if one row is too long, and then at multiples of `granule`.
pub(crate) fn pieces(rec: &Recorder, shape: &[usize], granule: usize) -> Vec<Piece> {
    let device = rec.capabilities();
    let most = (device.binding_bytes - device.binding_alignment) / size_of::<i64>();
    let mut inner: usize = shape.iter().product();
    let mut pieces = vec![Piece::whole(shape)];
    for (axis, &extent) in shape.iter().enumerate() {
        if inner <= most {
            break;
        }
        inner /= extent;
        // Multiples of four keep each piece as aligned as the first.
        let (fitting, multiple) = (most / inner, if axis + 1 == shape.len() { granule } else { 4 });
        let step = if fitting < multiple { fitting.max(1) } else { fitting / multiple * multiple };
        let cut = |piece: Piece| {
            (0..extent)
                .step_by(step)
                .map(move |start| piece.with(axis, start..extent.min(start + step)))
        };
        pieces = pieces.into_iter().flat_map(cut).collect();
    }
    pieces
}

/// A shape in pieces, by halving each along the axis that `too_long` names, until it names none.
/// A piece comes after all that lie before it on some axis and beside it on the others.
pub(crate) fn halved(
    shape: &[usize],
    too_long: impl Fn(&Piece) -> Result<Option<usize>>,
) -> Result<Vec<Piece>> {
    let (mut done, mut waiting) = (Vec::new(), vec![Piece::whole(shape)]);
    while let Some(piece) = waiting.pop() {
        let Some(axis) = too_long(&piece)?.filter(|&axis| piece.ranges[axis].len() > 1) else {
            done.push(piece);
            continue;
        };
        let Range { start, end } = piece.range(axis);
        // Multiples of four keep each piece as aligned as the first.
        let half = (end - start) / 2;
        let middle = start + if half < 4 { half } else { half.next_multiple_of(4) };
        waiting.extend([middle..end, start..middle].map(|range| piece.with(axis, range)));
    }
    Ok(done)
}

/// Pieces of the shape of `views`, of which a binding holds each view's part.
pub(crate) fn bindable(rec: &Recorder, views: &[&Tensor]) -> Result<Vec<Piece>> {
    bindable_in_time(rec, views, 0)
}

/// Likewise, and short enough for a dispatch in which an element takes `flops`.
pub(crate) fn bindable_in_time(
    rec: &Recorder,
    views: &[&Tensor],
    flops: usize,
) -> Result<Vec<Piece>> {
    halved(views[0].shape(), |piece| {
        let axes = views.iter().map(|view| Ok(axis_past_binding(rec, &piece.of(view)?)));
        let past_binding = axes.filter_map(Result::transpose).next().transpose();
        past_binding.map(|axis| axis.or_else(|| piece.axis_past_time(rec, flops)))
    })
}

/// The axis that spans the most memory, if one binding cannot hold the tensor.
pub(crate) fn axis_past_binding(rec: &Recorder, tensor: &Tensor) -> Option<usize> {
    (!rec.can_bind(tensor)).then(|| longest_axis(tensor))
}

pub(crate) fn longest_axis(tensor: &Tensor) -> usize {
    let reach = |axis: &usize| (tensor.shape()[*axis] - 1) * tensor.strides()[*axis].unsigned_abs();
    (0..tensor.shape().len()).max_by_key(reach).unwrap_or(0)
}

impl Piece {
    pub fn whole(shape: &[usize]) -> Self {
        Self { ranges: shape.iter().map(|&extent| 0..extent).collect(), is_whole: true }
    }

    /// With another range of one axis.
    pub fn with(&self, axis: usize, range: Range<usize>) -> Self {
        let mut ranges = self.ranges.clone();
        ranges[axis] = range;
        Self { ranges, is_whole: false }
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn range(&self, axis: usize) -> Range<usize> {
        self.ranges[axis].clone()
    }

    pub fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).product()
    }

    /// Its longest axis, if it is too much for one dispatch when an element takes `flops`.
    pub fn axis_past_time(&self, rec: &Recorder, flops: usize) -> Option<usize> {
        let is_too_much = self.len().saturating_mul(flops) > flops_per_dispatch(rec.capabilities());
        (0..self.ranges.len()).max_by_key(|&axis| self.ranges[axis].len()).filter(|_| is_too_much)
    }

    pub fn shape<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.ranges[axis].len())
    }

    /// Its part of a tensor that starts with the axes that were cut.
    pub fn of(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.is_whole {
            return Ok(tensor.clone());
        }
        let mut ranges = (0..).zip(&self.ranges);
        ranges.try_fold(tensor.clone(), |part, (axis, range)| part.slice(axis, range.clone()))
    }

    /// Its part of a tensor that has more axes before those.
    pub fn of_last_axes(&self, tensor: &Tensor) -> Result<Tensor> {
        let mut ranges = (-(self.ranges.len() as isize)..).zip(&self.ranges);
        ranges.try_fold(tensor.clone(), |part, (axis, range)| part.slice(axis, range.clone()))
    }

    pub fn of_optional(&self, tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.of(tensor)).transpose()
    }
}
