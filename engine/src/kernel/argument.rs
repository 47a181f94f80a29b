//! Checks on one tensor argument, with messages that say what came and what was expected.

use std::ops::Deref;

use crate::layout::broadcast_shapes;
use crate::{DType, Error, Result, Tensor};

/// A tensor that an [`Operation`](super::Operation) has declared, with its name. Each check gives it
/// back or refuses it.
#[derive(Clone, Copy, Debug)]
pub struct Argument<'a> {
    pub(crate) operation: &'static str,
    pub(crate) name: &'a str,
    pub(crate) tensor: &'a Tensor,
}

impl Argument<'_> {
    /// An [`Error::Argument`] that names it.
    pub fn refuse(&self, problem: impl ToString) -> Error {
        Error::argument(self.operation, self.name, problem)
    }

    /// It must be f32 or f16.
    pub fn floats(self) -> Result<Self> {
        self.of_type(&[DType::F32, DType::F16])
    }

    /// It must be u32, i32 or i64.
    pub fn integers(self) -> Result<Self> {
        self.of_type(&[DType::U32, DType::I32, DType::I64])
    }

    /// It must be of one of these types.
    pub fn of_type(self, allowed: &[DType]) -> Result<Self> {
        if !allowed.contains(&self.dtype()) {
            let names: Vec<_> = allowed.iter().map(DType::to_string).collect();
            return Err(self.refuse(format!(
                "is {}; expected {}",
                self.dtype(),
                names.join(" or ")
            )));
        }
        Ok(self)
    }

    /// It must have this shape.
    pub fn shaped(self, shape: &[usize]) -> Result<Self> {
        if self.shape() != shape {
            return Err(self.refuse(format!("has shape {:?}; expected {shape:?}", self.shape())));
        }
        Ok(self)
    }

    /// It must have one element.
    pub fn single(self) -> Result<Self> {
        if self.len() != 1 {
            return Err(self.refuse(format!("has shape {:?}; expected one element", self.shape())));
        }
        Ok(self)
    }

    /// The length of each axis, where the axes have these names.
    pub fn axes<const N: usize>(&self, names: [&str; N]) -> Result<[usize; N]> {
        let expected = || format!("has shape {:?}; expected [{}]", self.shape(), names.join(", "));
        self.shape().try_into().map_err(|_| self.refuse(expected()))
    }

    /// The shape that it broadcasts to with that of the argument `other`.
    pub(crate) fn broadcast_with(&self, other: &str, shape: &[usize]) -> Result<Vec<usize>> {
        broadcast_shapes(self.shape(), shape).ok_or_else(|| {
            let own = self.shape();
            self.refuse(format!(
                "has shape {own:?}, which does not broadcast with the {shape:?} of `{other}`"
            ))
        })
    }

    /// It must broadcast to this shape.
    pub(crate) fn fitting(self, shape: &[usize]) -> Result<Self> {
        let problem =
            || format!("has shape {:?}, which does not broadcast to {shape:?}", self.shape());
        self.layout.broadcast(shape).map(|_| self).map_err(|_| self.refuse(problem()))
    }

    /// The shape without its last axis, and that axis.
    pub(crate) fn split_last(&self) -> Result<(Vec<usize>, usize)> {
        let (&last, leading) = self
            .shape()
            .split_last()
            .ok_or_else(|| self.refuse("has no axes; expected at least one"))?;
        Ok((leading.to_vec(), last))
    }
}

impl Deref for Argument<'_> {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        self.tensor
    }
}
