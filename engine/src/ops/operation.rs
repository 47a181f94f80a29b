//! What every operation does around its kernels: it checks its arguments, and passes through
//! scratch any tensor that a kernel cannot take as it is.

use std::ops::{Deref, DerefMut};

use super::argument::Argument;
use super::copy::{Write, record_copy};
use super::{Gradient, Scalar};
use crate::{DType, Element, Error, Recorder, Result, Tensor};

/// Records one public operation. Declare its inputs before asking where to write its outputs.
pub(crate) fn operation<T>(
    rec: &mut Recorder,
    name: &'static str,
    record: impl FnOnce(&mut Operation<'_>) -> Result<T>,
) -> Result<T> {
    rec.all_or_nothing(name, |rec| {
        let mut op = Operation { rec, inputs: Vec::new(), outputs: Vec::new(), staged: Vec::new() };
        let result = record(&mut op)?;
        op.staged.iter().try_for_each(|(scratch, output, write)| {
            record_copy(op.rec, scratch, output, *write)
        })?;
        Ok(result)
    })
}

pub(crate) struct Operation<'r> {
    rec: &'r mut Recorder,
    inputs: Vec<Tensor>,
    outputs: Vec<(String, Tensor, Write)>,
    /// Scratch to copy to an output once the kernels are recorded.
    staged: Vec<(Tensor, Tensor, Write)>,
}

impl Operation<'_> {
    pub fn refuse(&self, argument: &str, problem: impl ToString) -> Error {
        Error::argument(self.operation_name(), argument, problem)
    }

    /// Refuses NaN and infinity too.
    pub fn check_not_negative(&self, name: &str, value: f32) -> Result<()> {
        if !(0.0..f32::INFINITY).contains(&value) {
            return Err(self.refuse(name, format!("is {value}; expected 0 or more")));
        }
        Ok(())
    }

    /// Records under nested labels.
    pub fn within<T, const N: usize>(
        &mut self,
        labels: [&str; N],
        record: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = labels.map(|text| self.labels.open(text));
        let result = record(self);
        outer.into_iter().rev().for_each(|outer| self.labels.close(outer));
        result
    }

    pub fn input<'a>(&mut self, name: &'a str, tensor: &'a Tensor) -> Result<Argument<'a>> {
        self.inputs.push(tensor.clone());
        self.argument(name, tensor)
    }

    pub fn output<'a>(&mut self, name: &'a str, tensor: &'a Tensor) -> Result<Argument<'a>> {
        self.written(name, tensor, Write::Set)
    }

    /// A float input of a known shape, as dense f32.
    pub fn read(&mut self, name: &str, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        self.input(name, tensor)?.floats()?.shaped(shape)?;
        self.dense(tensor, DType::F32)
    }

    pub fn read_optional(
        &mut self,
        name: &str,
        tensor: Option<&Tensor>,
        shape: &[usize],
    ) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.read(name, tensor, shape)).transpose()
    }

    /// Ids, lengths or offsets, dense in their own type.
    pub fn read_integers(&mut self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        self.input(name, tensor)?.integers()?;
        self.dense(tensor, tensor.dtype())
    }

    /// A one-element tensor with the scalar's value.
    pub fn read_scalar<T: Element>(&mut self, name: &str, scalar: Scalar<'_, T>) -> Result<Tensor> {
        match scalar {
            Scalar::Tensor(tensor) => {
                Ok(self.input(name, tensor)?.of_type(&[T::DTYPE])?.single()?.tensor.clone())
            }
            Scalar::Constant(value) => {
                let tensor = self.scratch(T::DTYPE, &[1])?;
                super::fill(self, &tensor, value)?;
                Ok(tensor)
            }
        }
    }

    /// Like `read_scalar`, for a rate or the like. A constant must be finite, and not negative.
    pub fn read_amount(&mut self, name: &str, scalar: Scalar<'_>) -> Result<Tensor> {
        if let Scalar::Constant(value) = scalar {
            self.check_not_negative(name, value)?;
        }
        self.read_scalar(name, scalar)
    }

    /// Where a kernel writes a gradient, as dense f32 that it sets.
    pub fn write_gradient(
        &mut self,
        name: &str,
        gradient: Gradient<'_>,
        shape: &[usize],
    ) -> Result<Option<Tensor>> {
        match self.gradient(name, gradient, shape)? {
            Some((tensor, Write::Set)) => self.target(&tensor, DType::F32).map(Some),
            Some((tensor, Write::Add)) => self.stage(&tensor, DType::F32, Write::Add).map(Some),
            None => Ok(None),
        }
    }

    /// Like `write_gradient`, for a kernel that can also add to what is there.
    pub fn accumulate_gradient(
        &mut self,
        name: &str,
        gradient: Gradient<'_>,
        shape: &[usize],
    ) -> Result<Option<(Tensor, Write)>> {
        match self.gradient(name, gradient, shape)? {
            Some((tensor, write)) if self.is_direct(&tensor, DType::F32) => {
                Ok(Some((tensor, write)))
            }
            Some((tensor, write)) => {
                Ok(Some((self.stage(&tensor, DType::F32, write)?, Write::Set)))
            }
            None => Ok(None),
        }
    }

    /// Checks a gradient, and leaves it to the caller how to write it.
    pub fn gradient(
        &mut self,
        name: &str,
        gradient: Gradient<'_>,
        shape: &[usize],
    ) -> Result<Option<(Tensor, Write)>> {
        let (argument, write) = match gradient {
            Gradient::Skip => return Ok(None),
            Gradient::Set(tensor) => {
                (self.written(name, tensor, Write::Set)?.floats()?, Write::Set)
            }
            Gradient::Add(tensor) => {
                (self.written(name, tensor, Write::Add)?.of_type(&[DType::F32])?, Write::Add)
            }
        };
        Ok(Some((argument.shaped(shape)?.tensor.clone(), write)))
    }

    /// The tensor itself if it is dense and of that type, and otherwise such a copy.
    pub fn dense(&mut self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        if tensor.is_dense() && tensor.dtype() == dtype {
            return Ok(tensor.clone());
        }
        let copy = self.scratch(dtype, tensor.shape())?;
        record_copy(self, tensor, &copy, Write::Set)?;
        Ok(copy)
    }

    /// A dense tensor of that type for a kernel to set, which overlaps no input. It is the output
    /// itself if possible.
    pub fn target(&mut self, output: &Tensor, dtype: DType) -> Result<Tensor> {
        if self.is_direct(output, dtype) {
            Ok(output.clone())
        } else {
            self.stage(output, dtype, Write::Set)
        }
    }

    /// Like `target`, for an `#aliased` kernel in which a thread writes only what it has read of
    /// the tensors in `read`.
    pub fn target_in_place(
        &mut self,
        output: &Tensor,
        dtype: DType,
        read: &[&Tensor],
    ) -> Result<Tensor> {
        let overlapped = self.inputs.iter().filter(|input| input.may_overlap(output)).count();
        let identical = read.iter().filter(|input| input.is_same_view(output)).count();
        if overlapped == identical && output.is_dense() && output.dtype() == dtype {
            return Ok(output.clone());
        }
        self.stage(output, dtype, Write::Set)
    }

    /// Like `target`, for a kernel that reads the output too.
    pub fn target_with_contents(&mut self, output: &Tensor, dtype: DType) -> Result<Tensor> {
        let target = self.target(output, dtype)?;
        if !target.is_same_view(output) {
            record_copy(self, output, &target, Write::Set)?;
        }
        Ok(target)
    }

    /// Scratch that is copied to `output` when the operation ends.
    pub fn stage(&mut self, output: &Tensor, dtype: DType, write: Write) -> Result<Tensor> {
        let scratch = self.scratch(dtype, output.shape())?;
        self.staged.push((scratch.clone(), output.clone(), write));
        Ok(scratch)
    }

    pub fn overlaps_input(&self, output: &Tensor) -> bool {
        self.inputs.iter().any(|input| input.may_overlap(output))
    }

    fn is_direct(&self, output: &Tensor, dtype: DType) -> bool {
        output.is_dense() && output.dtype() == dtype && !self.overlaps_input(output)
    }

    pub fn argument<'a>(&self, name: &'a str, tensor: &'a Tensor) -> Result<Argument<'a>> {
        if tensor.device() != self.device() {
            return Err(self.refuse(name, "belongs to another device"));
        }
        Ok(Argument { operation: self.operation_name(), name, tensor })
    }

    fn written<'a>(
        &mut self,
        name: &'a str,
        tensor: &'a Tensor,
        write: Write,
    ) -> Result<Argument<'a>> {
        let argument = self.argument(name, tensor)?;
        if tensor.layout.overlaps_itself() {
            let (shape, strides) = (tensor.shape(), tensor.strides());
            return Err(argument
                .refuse(format!("overlaps itself, with shape {shape:?} and strides {strides:?}")));
        }
        // Views that only interleave are staged and written in turn, as are two sums into one tensor.
        let clash = self.outputs.iter().find(|(_, other, other_write)| {
            (write, *other_write) != (Write::Add, Write::Add) && tensor.shares_bytes(other)
        });
        if let Some((other, ..)) = clash {
            return Err(argument.refuse(format!("overlaps the output `{other}`")));
        }
        self.outputs.push((name.to_owned(), tensor.clone(), write));
        Ok(argument)
    }
}

impl Deref for Operation<'_> {
    type Target = Recorder;

    fn deref(&self) -> &Recorder {
        self.rec
    }
}

impl DerefMut for Operation<'_> {
    fn deref_mut(&mut self) -> &mut Recorder {
        self.rec
    }
}

/// Whether a kernel may move all these tensors in quads: each is dense, starts at a multiple of
/// four elements, and has rows of `width`.
pub(super) fn is_wide<'t>(
    width: usize,
    tensors: impl IntoIterator<Item = impl Into<Option<&'t Tensor>>>,
) -> bool {
    width.is_multiple_of(4)
        && tensors
            .into_iter()
            .filter_map(Into::into)
            .all(|tensor| tensor.layout.offset.is_multiple_of(4))
}
