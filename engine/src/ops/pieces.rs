//! Cuts work on tensors that one binding cannot hold.

use std::ops::Range;

use crate::{Recorder, Result, Tensor};

/// A box of a shape whose elements follow one another in row-major order.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    ranges: Vec<Range<usize>>,
    is_whole: bool,
}

/// A shape in pieces, in row-major order, of which a dense tensor of any type fits a binding. There
/// is always one. The last axis is cut only if one row is too long, and then at multiples of `granule`.
pub(super) fn pieces(rec: &Recorder, shape: &[usize], granule: usize) -> Vec<Piece> {
    let device = rec.capabilities();
    let most = (device.binding_bytes - device.binding_alignment) / size_of::<i64>();
    let whole = Piece { ranges: shape.iter().map(|&extent| 0..extent).collect(), is_whole: true };
    let mut inner: usize = shape.iter().product();
    let mut pieces = vec![whole];
    for (axis, &extent) in shape.iter().enumerate() {
        if inner <= most {
            break;
        }
        inner /= extent;
        // Multiples of four keep each piece as aligned as the first.
        let (fitting, multiple) = (most / inner, if axis + 1 == shape.len() { granule } else { 4 });
        let step = if fitting < multiple { fitting.max(1) } else { fitting / multiple * multiple };
        let cut = |piece: Piece| {
            (0..extent).step_by(step).map(move |start| {
                let mut ranges = piece.ranges.clone();
                ranges[axis] = start..extent.min(start + step);
                Piece { ranges, is_whole: false }
            })
        };
        pieces = pieces.into_iter().flat_map(cut).collect();
    }
    pieces
}

impl Piece {
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn range(&self, axis: usize) -> Range<usize> {
        self.ranges[axis].clone()
    }

    pub fn shape<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.ranges[axis].len())
    }

    /// Its part of a tensor of the shape that was cut.
    pub fn of(&self, tensor: &Tensor) -> Result<Tensor> {
        if self.is_whole {
            return Ok(tensor.clone());
        }
        let mut ranges = (0..).zip(&self.ranges);
        ranges.try_fold(tensor.clone(), |part, (axis, range)| part.slice(axis, range.clone()))
    }

    pub fn of_optional(&self, tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.of(tensor)).transpose()
    }
}
