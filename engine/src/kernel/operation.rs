//! What every operation does around its kernels: it checks its arguments, and passes through
//! scratch any tensor that a kernel cannot take as it is.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use vkseq_shaders::optimise::check_amount;

use super::argument::Argument;
use super::values::{Gradient, Scalar};
use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::record::Grid;
use crate::tensor::StorageId;
use crate::{DType, Element, Error, Recorder, Result, Tensor};

/// Records an operation: all of it, or after an error nothing.
///
/// Its errors and its label bear `name`, also where it calls other operations. Within it, a dispatch
/// runs as early as its tensors allow. Declare the inputs before asking where to write the outputs.
///
/// ```
/// # use vkseq::{*, kernel::*, ops::*};
/// fn swiglu(rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
///     operation(rec, "swiglu", |op| {
///         let [rows, width] = op.output("y", y)?.floats()?.axes(["rows", "width"])?;
///         op.input("x", x)?.floats()?.shaped(&[rows, 2 * width])?;
///         let gate = op.scratch(DType::F32, y.shape())?;
///         activate(op, &x.slice(1, ..width)?, &gate, Activation::Swish)?;
///         mul(op, &gate, &x.slice(1, width..)?, y, Activation::None)
///     })
/// }
/// # let device = Device::new(&DeviceOptions::default())?;
/// let y = Tensor::empty(&device, DType::F32, &[1, 3])?;
/// let refusal = device.run(|rec| swiglu(rec, &y, &y)).unwrap_err();
/// assert_eq!(refusal.to_string(), "swiglu: `x` has shape [1, 3]; expected [1, 6]");
/// # Ok::<(), Error>(())
/// ```
pub fn operation<T>(
    rec: &mut Recorder,
    name: &'static str,
    record: impl FnOnce(&mut Operation<'_>) -> Result<T>,
) -> Result<T> {
    rec.all_or_nothing(name, |rec| {
        let mut op = Operation {
            rec,
            inputs: ByBuffer::default(),
            outputs: ByBuffer::default(),
            copies_back: Vec::new(),
        };
        let result = record(&mut op)?;
        op.copies_back.iter().try_for_each(|(scratch, output, write)| {
            record_copy(op.rec, scratch, output, *write)
        })?;
        Ok(result)
    })
}

/// An [`operation`] that is being recorded. It stands wherever a [`Recorder`] is wanted.
#[derive(Debug)]
pub struct Operation<'r> {
    rec: &'r mut Recorder,
    inputs: ByBuffer<Tensor>,
    outputs: ByBuffer<(String, Tensor, Write)>,
    /// Scratch to copy to an output once the kernels are recorded.
    copies_back: Vec<(Tensor, Tensor, Write)>,
}

/// Finds what is in one buffer quickly, since a model may have thousands of tensors.
#[derive(Debug)]
struct ByBuffer<T>(BTreeMap<(StorageId, usize), T>);

impl<T> Default for ByBuffer<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByBuffer<T> {
    fn add(&mut self, tensor: &Tensor, item: T) {
        self.0.insert((tensor.storage.id(), self.0.len()), item);
    }

    fn beside(&self, tensor: &Tensor) -> impl Iterator<Item = &T> + use<'_, T> {
        let id = tensor.storage.id();
        self.0.range((id, 0)..(id, usize::MAX)).map(|(_, item)| item)
    }
}

impl Operation<'_> {
    /// An [`Error::Argument`]. `problem` goes on from the name, as in "is 3; expected 1 or 2".
    pub fn refuse(&self, argument: &str, problem: impl ToString) -> Error {
        Error::argument(self.operation_name(), argument, problem)
    }

    /// Refuses NaN and infinity too.
    pub(crate) fn check_not_negative(&self, name: &str, value: f32) -> Result<()> {
        if !(0.0..f32::INFINITY).contains(&value) {
            return Err(self.refuse(name, format!("is {value}; expected 0 or more")));
        }
        Ok(())
    }

    /// Records under nested labels.
    pub(crate) fn within<T, const N: usize>(
        &mut self,
        labels: [&str; N],
        record: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = labels.map(|text| self.labels.open(text));
        let result = record(self);
        outer.into_iter().rev().for_each(|outer| self.labels.close(outer));
        result
    }

    /// Declares a tensor that is read.
    pub fn input<'a>(&mut self, name: &'a str, tensor: &'a Tensor) -> Result<Argument<'a>> {
        self.inputs.add(tensor, tensor.clone());
        self.argument(name, tensor)
    }

    /// Declares a tensor that is written. It may overlap neither itself nor another output.
    pub fn output<'a>(&mut self, name: &'a str, tensor: &'a Tensor) -> Result<Argument<'a>> {
        self.written(name, tensor, Write::Set)
    }

    /// Declares a float input of a known shape, and gives it as dense f32.
    pub fn read(&mut self, name: &str, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
        self.input(name, tensor)?.floats()?.shaped(shape)?;
        self.dense(tensor, DType::F32)
    }

    pub(crate) fn read_optional(
        &mut self,
        name: &str,
        tensor: Option<&Tensor>,
        shape: &[usize],
    ) -> Result<Option<Tensor>> {
        tensor.map(|tensor| self.read(name, tensor, shape)).transpose()
    }

    /// Declares ids, lengths or offsets, and gives them dense in their own type.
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
                record_fill(self, &tensor, value)?;
                Ok(tensor)
            }
        }
    }

    /// Like `read_scalar`, for a rate or the like, which must be finite and not negative. A bad one in
    /// a tensor is a fault, and counts as zero.
    pub(crate) fn read_amount(&mut self, name: &'static str, scalar: Scalar<'_>) -> Result<Tensor> {
        if let Scalar::Constant(value) = scalar {
            self.check_not_negative(name, value)?;
            return self.read_scalar(name, scalar);
        }
        let amount = &self.read_scalar(name, scalar)?;
        let checked = self.scratch(DType::F32, &[1])?;
        let fault = Some(&self.float_fault_slot(name, "0 or more")?);
        self.launch(check_amount::Kernel { amount, checked: &checked, fault }, Grid::groups(1))?;
        Ok(checked)
    }

    /// Declares a gradient, and gives dense f32 for a kernel to set, unless it is skipped.
    pub fn write_gradient(
        &mut self,
        name: &str,
        gradient: Gradient<'_>,
        shape: &[usize],
    ) -> Result<Option<Tensor>> {
        match self.gradient(name, gradient, shape)? {
            Some((tensor, Write::Set)) => self.target(&tensor, DType::F32).map(Some),
            Some((tensor, Write::Add)) => {
                self.through_scratch(&tensor, DType::F32, Write::Add).map(Some)
            }
            None => Ok(None),
        }
    }

    /// Like `write_gradient`, for a kernel that can also add to what is there.
    pub(crate) fn accumulate_gradient(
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
                Ok(Some((self.through_scratch(&tensor, DType::F32, write)?, Write::Set)))
            }
            None => Ok(None),
        }
    }

    /// Declares a gradient, and gives a view that overlaps no input, for a kernel that takes any.
    pub(crate) fn gradient_apart(
        &mut self,
        name: &str,
        gradient: Gradient<'_>,
        shape: &[usize],
    ) -> Result<Option<(Tensor, Write)>> {
        match self.gradient(name, gradient, shape)? {
            Some((tensor, write)) if self.overlaps_input(&tensor) => {
                Ok(Some((self.through_scratch(&tensor, DType::F32, write)?, Write::Set)))
            }
            apart => Ok(apart),
        }
    }

    /// Checks a gradient, and leaves it to the caller how to write it.
    pub(crate) fn gradient(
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

    /// The tensor itself if it is dense and of that type, and otherwise such a copy, to be read.
    pub fn dense(&mut self, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
        self.check_usable("tensor", tensor, false)?;
        super::derived::dense(self, tensor, dtype)
    }

    /// For a declared output: a dense tensor of that type for a kernel to set, which overlaps no
    /// input. It is the output itself if possible, and otherwise is copied there when the operation ends.
    pub fn target(&mut self, output: &Tensor, dtype: DType) -> Result<Tensor> {
        if self.is_direct(output, dtype) {
            Ok(output.clone())
        } else {
            self.through_scratch(output, dtype, Write::Set)
        }
    }

    /// Like `target`, for a kernel that takes any view and type.
    pub(crate) fn apart(&mut self, output: &Tensor) -> Result<Tensor> {
        if self.overlaps_input(output) {
            return self.through_scratch(output, output.dtype(), Write::Set);
        }
        Ok(output.clone())
    }

    /// Like `apart`, for a kernel that cannot cut the last axes. Those of a dense tensor span the least.
    pub(crate) fn bindable_target(&mut self, output: &Tensor) -> Result<Tensor> {
        if self.can_bind(output) { self.apart(output) } else { self.target(output, output.dtype()) }
    }

    /// Likewise for an input.
    pub(crate) fn bindable(&mut self, input: &Tensor) -> Result<Tensor> {
        if self.can_bind(input) { Ok(input.clone()) } else { self.dense(input, input.dtype()) }
    }

    /// Like `target`, for an `#aliased` kernel in which a thread writes only what it has read of
    /// the tensors in `read`.
    pub(crate) fn target_in_place(
        &mut self,
        output: &Tensor,
        dtype: DType,
        read: &[&Tensor],
    ) -> Result<Tensor> {
        if self.may_write_in_place(output, read) && output.is_dense() && output.dtype() == dtype {
            return Ok(output.clone());
        }
        self.through_scratch(output, dtype, Write::Set)
    }

    /// Like [`target`](Self::target), for a kernel that reads the output too.
    pub fn target_with_contents(&mut self, output: &Tensor, dtype: DType) -> Result<Tensor> {
        if self.is_direct(output, dtype) {
            Ok(output.clone())
        } else {
            self.stand_in(output, dtype, true)
        }
    }

    /// A copy in scratch. One that is written is copied back when the operation ends.
    pub(crate) fn stand_in(
        &mut self,
        tensor: &Tensor,
        dtype: DType,
        is_written: bool,
    ) -> Result<Tensor> {
        let copy = if is_written {
            self.through_scratch(tensor, dtype, Write::Set)?
        } else {
            self.scratch(dtype, tensor.shape())?
        };
        record_copy(self, tensor, &copy, Write::Set).map(|()| copy)
    }

    /// Scratch that is copied to `output` when the operation ends.
    pub(crate) fn through_scratch(
        &mut self,
        output: &Tensor,
        dtype: DType,
        write: Write,
    ) -> Result<Tensor> {
        let scratch = self.scratch(dtype, output.shape())?;
        self.copies_back.push((scratch.clone(), output.clone(), write));
        Ok(scratch)
    }

    /// Whether each input that it overlaps is one of `read`, in the same view.
    pub(crate) fn may_write_in_place(&self, output: &Tensor, read: &[&Tensor]) -> bool {
        let overlapped =
            self.inputs.beside(output).filter(|input| input.may_overlap(output)).count();
        overlapped == read.iter().filter(|input| input.is_same_view(output)).count()
    }

    pub(crate) fn overlaps_input(&self, output: &Tensor) -> bool {
        self.inputs.beside(output).any(|input| input.may_overlap(output))
    }

    fn is_direct(&self, output: &Tensor, dtype: DType) -> bool {
        output.is_dense() && output.dtype() == dtype && !self.overlaps_input(output)
    }

    pub(crate) fn argument<'a>(&self, name: &'a str, tensor: &'a Tensor) -> Result<Argument<'a>> {
        self.check_usable(name, tensor, false)?;
        Ok(Argument { operation: self.operation_name(), name, tensor })
    }

    fn written<'a>(
        &mut self,
        name: &'a str,
        tensor: &'a Tensor,
        write: Write,
    ) -> Result<Argument<'a>> {
        self.check_usable(name, tensor, true)?;
        let argument = Argument { operation: self.operation_name(), name, tensor };
        if tensor.layout.overlaps_itself() {
            let (shape, strides) = (tensor.shape(), tensor.strides());
            return Err(argument
                .refuse(format!("overlaps itself, with shape {shape:?} and strides {strides:?}")));
        }
        // Views that only interleave pass through scratch and are written in turn, as are two sums into one tensor.
        let clash = self.outputs.beside(tensor).find(|(_, other, other_write)| {
            (write, *other_write) != (Write::Add, Write::Add) && tensor.shares_bytes(other)
        });
        if let Some((other, ..)) = clash {
            return Err(argument.refuse(format!("overlaps the output `{other}`")));
        }
        self.outputs.add(tensor, (name.to_owned(), tensor.clone(), write));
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
pub(crate) fn is_wide<'t>(
    width: usize,
    tensors: impl IntoIterator<Item = impl Into<Option<&'t Tensor>>>,
) -> bool {
    width.is_multiple_of(4)
        && tensors
            .into_iter()
            .filter_map(Into::into)
            .all(|tensor| tensor.layout.offset.is_multiple_of(4))
}
