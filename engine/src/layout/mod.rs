//! Element types, shapes and signed strides. Nothing here knows about Vulkan.

mod compose;
mod dtype;
mod merge;
mod sharing;
mod views;

use std::ops::Range;

pub use dtype::{DType, Element};
pub(crate) use merge::{Axis, common_shape, fewest_axes, in_memory_order, merge_axes, runs};
pub(crate) use sharing::share_bytes;
use smallvec::{SmallVec, smallvec};

use crate::error::within_limit;
use crate::{Error, Result, limits};

/// Views are made all through a recording, so the usual ones take no allocation.
pub type Axes<T> = SmallVec<[T; 4]>;

/// Where a tensor's elements lie in its storage, all counted in elements.
#[doc(hidden)]
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub shape: Axes<usize>,
    pub strides: Axes<isize>,
    /// The place of the element whose indices are all zero.
    pub offset: usize,
}

impl Clone for Layout {
    /// `SmallVec` would clone element by element.
    fn clone(&self) -> Self {
        Self {
            shape: Axes::from_slice(&self.shape),
            strides: Axes::from_slice(&self.strides),
            ..*self
        }
    }
}

#[allow(clippy::len_without_is_empty, reason = "it is no collection")]
impl Layout {
    /// Row-major with no gaps.
    pub fn dense(operation: &'static str, shape: &[usize]) -> Result<Self> {
        check_shape(operation, shape)?;
        let mut strides = smallvec![1isize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Ok(Self { shape: Axes::from_slice(shape), strides, offset: 0 })
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_dense(&self) -> bool {
        let mut inner = 1;
        let follows = |(&extent, &stride): (&usize, &isize)| {
            inner *= extent;
            extent == 1 || stride * extent as isize == inner as isize
        };
        self.shape.iter().zip(&self.strides).rev().all(follows) || self.len() == 0
    }

    pub(crate) fn merged(&self) -> Axes<Axis<1>> {
        merge_axes(&self.shape, [&self.strides])
    }

    /// The one with the shortest stride, of those along which it moves.
    pub(crate) fn innermost_axis(&self) -> Option<usize> {
        let moving =
            (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1 && self.strides[axis] != 0);
        moving.rev().min_by_key(|&axis| self.strides[axis].unsigned_abs())
    }

    /// From the lowest element to just past the highest.
    pub fn span(&self) -> Range<usize> {
        let mut span = self.offset..self.offset + 1;
        for (&extent, &stride) in self.shape.iter().zip(&self.strides) {
            let Some(steps) = extent.checked_sub(1) else { return self.offset..self.offset };
            // Only a view that turns out to be empty can wrap.
            let distance = steps.wrapping_mul(stride.unsigned_abs());
            if stride < 0 {
                span.start = span.start.wrapping_sub(distance);
            } else {
                span.end = span.end.wrapping_add(distance);
            }
        }
        span
    }

    /// Whether two indices name one element. An irregular view too large to search counts as one.
    pub fn overlaps_itself(&self) -> bool {
        const LARGEST_SEARCH: usize = 1 << 26;
        if self.is_dense() {
            return false;
        }
        let mut axes: Vec<_> = self
            .merged()
            .iter()
            .map(|axis| (axis.strides[0].unsigned_abs(), axis.extent))
            .collect();
        axes.sort_unstable();
        let mut covered = 0;
        let nested = axes.iter().all(|&(stride, extent)| {
            let clear = stride > covered;
            covered += stride * (extent - 1);
            clear
        });
        let span = self.span().len();
        if nested || self.len() > span || span > LARGEST_SEARCH {
            return !nested;
        }
        let mut seen = vec![false; span];
        (0..self.len()).any(|mut rest| {
            let mut place = 0;
            for &(stride, extent) in &axes {
                place += rest % extent * stride;
                rest /= extent;
            }
            std::mem::replace(&mut seen[place], true)
        })
    }

    #[inline]
    pub fn axis(&self, operation: &'static str, axis: isize) -> Result<usize> {
        axis_of(operation, &self.shape, axis)
    }
}

/// The index of an axis of a shape, where negative ones count from the end.
#[inline]
pub(crate) fn axis_of(operation: &'static str, shape: &[usize], axis: isize) -> Result<usize> {
    let rank = shape.len() as isize;
    if !(-rank..rank).contains(&axis) {
        let problem = format!("is {axis}, but shape {shape:?} has {rank} axes");
        return Err(Error::argument(operation, "axis", problem));
    }
    Ok(if axis < 0 { axis + rank } else { axis } as usize)
}

/// The shape that two shapes broadcast to by NumPy's rules, if they do.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Vec<usize>> {
    let from_end =
        |shape: &[usize], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(1);
    let extent = |back| match (from_end(a, back), from_end(b, back)) {
        (1, extent) | (extent, 1) => Some(extent),
        (left, right) => (left == right).then_some(left),
    };
    (0..a.len().max(b.len())).rev().map(extent).collect()
}

/// Empty axes count as 1 here, so that no partial product of an empty shape can overflow.
fn check_shape(operation: &'static str, shape: &[usize]) -> Result<()> {
    within_limit(operation, "the number of axes", shape.len(), limits::RANK)?;
    let elements =
        shape.iter().fold(1u128, |count, &extent| count.saturating_mul(extent.max(1) as u128));
    within_limit(operation, format_args!("the size of shape {shape:?}"), elements, limits::ELEMENTS)
}

/// How far a view that is not empty reaches below and above its first element.
fn reach(shape: &[usize], strides: &[isize]) -> (u128, u128) {
    shape.iter().zip(strides).fold((0, 0), |(below, above), (&extent, &stride)| {
        let distance = (extent as u128 - 1) * stride.unsigned_abs() as u128;
        if stride < 0 { (below + distance, above) } else { (below, above + distance) }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(shape: &[usize], strides: &[isize]) -> Layout {
        Layout { shape: shape.into(), strides: strides.into(), offset: 50 }
    }

    #[test]
    fn interleaved_axes_overlap_only_where_two_indices_meet() {
        assert!(!view(&[2, 3], &[3, 2]).overlaps_itself());
        assert!(view(&[3, 4], &[3, 2]).overlaps_itself());
        assert!(view(&[2, 3], &[0, 1]).overlaps_itself());
        assert!(!view(&[1, 3], &[0, -1]).overlaps_itself());
    }

    #[test]
    fn shapes_broadcast_from_the_last_axis() {
        assert_eq!(broadcast_shapes(&[4, 1, 3], &[2, 1]), Some(vec![4, 2, 3]));
        assert_eq!(broadcast_shapes(&[0], &[1]), Some(vec![0]));
        assert_eq!(broadcast_shapes(&[2, 3], &[2]), None);
    }

    #[test]
    fn a_reshape_is_free_only_where_the_strides_allow() {
        let columns = view(&[4, 6], &[10, 1]);
        assert_eq!(columns.reshape(&[2, 2, 1, 3, 2]).unwrap().strides[..], [20, 10, 0, 2, 1]);
        assert!(columns.reshape(&[24]).is_err());
        assert!(columns.reshape(&[6, 4]).is_err());
    }
}
