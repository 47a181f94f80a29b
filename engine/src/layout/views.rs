//! The arithmetic of views. `Tensor`'s methods of the same names document them.

use std::ops::{Bound, RangeBounds};

use super::{Axes, Layout, check_shape, reach};
use crate::{Error, Result};

impl Layout {
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        let axis = self.axis("slice", axis)?;
        let extent = self.shape[axis];
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => extent,
        };
        if start > end || end > extent {
            let problem = format!("is {start}..{end}, but axis {axis} has length {extent}");
            return Err(Error::argument("slice", "range", problem));
        }
        let mut view = self.clone();
        view.shape[axis] = end - start;
        Ok(view.starting_at(axis, start))
    }

    pub fn select(&self, axis: isize, index: usize) -> Result<Self> {
        let axis = self.axis("select", axis)?;
        if index >= self.shape[axis] {
            let problem = format!("is {index}, but axis {axis} has length {}", self.shape[axis]);
            return Err(Error::argument("select", "index", problem));
        }
        let mut view = self.clone().starting_at(axis, index);
        view.shape.remove(axis);
        view.strides.remove(axis);
        Ok(view)
    }

    pub fn step(&self, axis: isize, step: usize) -> Result<Self> {
        let axis = self.axis("step", axis)?;
        if step == 0 {
            return Err(Error::argument("step", "step", "is 0; expected at least 1"));
        }
        let mut view = self.clone();
        view.shape[axis] = self.shape[axis].div_ceil(step);
        if view.shape[axis] > 1 {
            view.strides[axis] *= step as isize;
        }
        Ok(view)
    }

    pub fn flip(&self, axis: isize) -> Result<Self> {
        let axis = self.axis("flip", axis)?;
        let mut view = self.clone().starting_at(axis, self.shape[axis].saturating_sub(1));
        view.strides[axis] *= -1;
        Ok(view)
    }

    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        if axes.len() != rank || (0..rank).any(|axis| !axes.contains(&axis)) {
            let problem = format!("is {axes:?}; expected each of 0..{rank} once");
            return Err(Error::argument("permute", "axes", problem));
        }
        Ok(Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        })
    }

    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        let (first, second) = (self.axis("transpose", first)?, self.axis("transpose", second)?);
        let mut view = self.clone();
        view.shape.swap(first, second);
        view.strides.swap(first, second);
        Ok(view)
    }

    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        check_shape("broadcast", shape)?;
        if super::broadcast_shapes(&self.shape, shape).is_none_or(|joint| joint != shape) {
            let problem =
                format!("is {shape:?}, which shape {:?} does not broadcast to", self.shape);
            return Err(Error::argument("broadcast", "shape", problem));
        }
        let mut strides = smallvec::smallvec![0; shape.len() - self.shape.len()];
        let own = self.shape.iter().zip(&self.strides);
        strides.extend(own.map(|(&extent, &stride)| if extent == 1 { 0 } else { stride }));
        Ok(Self { shape: Axes::from_slice(shape), strides, offset: self.offset })
    }

    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let refuse = |why: &str| {
            Error::argument(
                "reshape",
                "shape",
                format!("is {shape:?}, but shape {:?} {why}", self.shape),
            )
        };
        let view = Self { offset: self.offset, ..Self::dense("reshape", shape)? };
        if view.len() != self.len() {
            return Err(refuse("has another number of elements"));
        }
        if self.is_dense() {
            return Ok(view);
        }
        self.reshaped(shape)
            .ok_or_else(|| refuse("has strides that do not allow it; copy it first"))
    }

    pub fn strided(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        let refuse = |argument, problem: String| Err(Error::argument("view", argument, problem));
        check_shape("view", shape)?;
        if !self.is_dense() {
            return refuse("self", "is not dense; copy it first".into());
        }
        if strides.len() != shape.len() {
            return refuse(
                "strides",
                format!("is {strides:?}; expected one for each of {shape:?}"),
            );
        }
        if shape.contains(&0) {
            return Ok(Self { offset: self.offset, ..Self::dense("view", shape)? });
        }
        let (below, above) = reach(shape, strides);
        if below > offset as u128 || offset as u128 + above >= self.len() as u128 {
            let (lowest, highest) = (offset as i128 - below as i128, offset as u128 + above);
            let problem = format!(
                "{strides:?} with shape {shape:?} and offset {offset} reach elements {lowest} to \
                 {highest}, outside a tensor of {}",
                self.len()
            );
            return refuse("strides", problem);
        }
        // The stride of a single element is never used, and so was never checked.
        let strides =
            shape.iter().zip(strides).map(|(&n, &stride)| if n == 1 { 0 } else { stride });
        Ok(Self {
            shape: Axes::from_slice(shape),
            strides: strides.collect(),
            offset: self.offset + offset,
        })
    }

    fn starting_at(mut self, axis: usize, index: usize) -> Self {
        if self.len() > 0 {
            self.offset = self.offset.wrapping_add_signed(index as isize * self.strides[axis]);
        }
        self
    }
}
