use std::ops::RangeBounds;

use super::Tensor;
use crate::layout::Layout;
use crate::{DType, Result};

/// Views of the same elements. A negative axis counts from the end.
impl Tensor {
    /// A range of one axis.
    pub fn slice(&self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self> {
        Ok(self.with_layout(self.layout.slice(axis, range)?))
    }

    /// One index of an axis, without that axis.
    pub fn select(&self, axis: isize, index: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.select(axis, index)?))
    }

    /// Every `step`th element of an axis, from its first.
    pub fn step(&self, axis: isize, step: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.step(axis, step)?))
    }

    /// One axis in reverse.
    pub fn flip(&self, axis: isize) -> Result<Self> {
        Ok(self.with_layout(self.layout.flip(axis)?))
    }

    /// The axes in a new order: axis `i` of the view is axis `axes[i]` of this tensor.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        Ok(self.with_layout(self.layout.permute(axes)?))
    }

    /// Two axes swapped.
    pub fn transpose(&self, first: isize, second: isize) -> Result<Self> {
        Ok(self.with_layout(self.layout.transpose(first, second)?))
    }

    /// Repeats elements to fill `shape`, by NumPy's rules. The view can be read but not written.
    pub fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.with_layout(self.layout.broadcast(shape)?))
    }

    /// The same elements in row-major order, in another shape. Fails where that would need a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        Ok(self.with_layout(self.layout.reshape(shape)?))
    }

    /// Any view of a dense tensor, with strides and an offset counted in its elements. Strides may
    /// be zero or negative, but the view must stay inside the tensor.
    pub fn view(&self, shape: &[usize], strides: &[isize], offset: usize) -> Result<Self> {
        Ok(self.with_layout(self.layout.strided(shape, strides, offset)?))
    }

    pub(crate) fn with_layout(&self, layout: Layout) -> Self {
        Self {
            forms: self.forms.clone(),
            ..Self::over(&self.device, self.storage.clone(), self.dtype, layout)
        }
    }

    /// A dense f16 tensor as f32 with half as long a last axis, for kernels that only move bits.
    pub(crate) fn as_words(&self) -> Option<Self> {
        if self.dtype != DType::F16 || !self.is_dense() || !self.is_aligned_to(2) {
            return None;
        }
        let mut shape = self.shape().to_vec();
        *shape.last_mut()? /= 2;
        let layout =
            Layout { offset: self.layout.offset / 2, ..Layout::dense("view", &shape).ok()? };
        Some(Self { dtype: DType::F32, ..self.with_layout(layout) })
    }

    /// These axes in this order, and index 0 of the others. One past the last is a new axis of length 1.
    pub(crate) fn with_axes(&self, axes: &[usize]) -> Self {
        self.with_layout(Layout {
            shape: axes.iter().map(|&axis| self.shape().get(axis).copied().unwrap_or(1)).collect(),
            strides: axes
                .iter()
                .map(|&axis| self.strides().get(axis).copied().unwrap_or(0))
                .collect(),
            offset: self.layout.offset,
        })
    }

    /// The shape of a tensor that is known to have so many axes.
    pub(crate) fn sizes<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.shape()[axis])
    }

    /// A dense tensor as one axis.
    pub(crate) fn flat(&self) -> Result<Self> {
        self.reshape(&[self.len()])
    }
}
