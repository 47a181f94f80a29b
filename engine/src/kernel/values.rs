//! Kinds of argument that many operations share.

use crate::{Capabilities, DType, Tensor};

/// What a backward pass does with one of its gradients.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub enum Gradient<'a> {
    /// It is not needed.
    #[default]
    Skip,
    /// It is written to the tensor.
    Set(&'a Tensor),
    /// It is added to the tensor, which must be f32: for tied weights and micro-batches.
    Add(&'a Tensor),
}

impl<'a> Gradient<'a> {
    pub(crate) fn tensor(self) -> Option<&'a Tensor> {
        match self {
            Self::Skip => None,
            Self::Set(tensor) | Self::Add(tensor) => Some(tensor),
        }
    }
}

/// A number that is either frozen by recording, or read from a one-element tensor on each replay.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scalar<'a, T = f32> {
    /// The same on every replay.
    Constant(T),
    /// One element, on the device.
    Tensor(&'a Tensor),
}

impl From<f32> for Scalar<'_, f32> {
    fn from(value: f32) -> Self {
        Self::Constant(value)
    }
}

impl From<u32> for Scalar<'_, u32> {
    fn from(value: u32) -> Self {
        Self::Constant(value)
    }
}

impl<'a, T> From<&'a Tensor> for Scalar<'a, T> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

/// Names a set of random numbers. The same three values give the same numbers on every device.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Random<'a> {
    /// Differs between runs.
    pub seed: u64,
    /// Differs between the operations of one step.
    pub stream: u32,
    /// Differs between steps: a u32 tensor that [`advance`](crate::ops::advance) moves on.
    pub counter: Scalar<'a, u32>,
}

setters!(Random<'a> { stream: u32; counter: Scalar<'a, u32> });

impl Random<'_> {
    /// Stream 0 at counter 0.
    pub fn new(seed: u64) -> Self {
        Self { seed, stream: 0, counter: Scalar::Constant(0) }
    }

    pub(crate) fn key(&self) -> [usize; 3] {
        [self.seed as u32, (self.seed >> 32) as u32, self.stream].map(|word| word as usize)
    }
}

/// The precision in which matrix products multiply. Sums are always f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// f16 if the operands are all f16, and true f32 otherwise.
    #[default]
    OfInputs,
    /// Operands are rounded to f16 where the device has cooperative matrices. Elsewhere f32 is used,
    /// which is no slower there.
    F16,
}

impl Precision {
    /// The side of the cooperative matrices, if these operands may be multiplied on those.
    pub(crate) fn matrix_side(self, device: &Capabilities, operands: &[&Tensor]) -> Option<usize> {
        let are_f16 = operands.iter().all(|operand| operand.dtype() == DType::F16);
        device.cooperative_matrix.filter(|_| are_f16 || self == Self::F16)
    }
}
