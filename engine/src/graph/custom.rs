//! An operation of the user's as a node.

use std::fmt;

use crate::kernel::{Operation, operation};
use crate::{DType, Error, Recorder, Result, Tensor, ops};

/// Work that you record yourself, such as [a kernel of your own](crate::kernel), for [`Builder::custom`](super::Builder::custom).
///
/// All tensors are dense and apart from one another, and floats are f32. Set every element of those to write.
pub trait CustomOperation: Send + Sync + 'static {
    /// For labels and errors.
    fn name(&self) -> &'static str;

    /// Records the outputs from the inputs.
    fn forward(&self, rec: &mut Recorder, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()>;

    /// Records the gradients of the inputs. Without it, a gradient that reaches the node is an error.
    fn backward(&self, _rec: &mut Recorder, _pass: &BackwardPass) -> Result<()> {
        Err(Error::argument(
            self.name(),
            "backward",
            "is not implemented; write it, or `detach` the result",
        ))
    }
}

/// The tensors of [`CustomOperation::backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct BackwardPass {
    /// As the forward pass read them.
    pub inputs: Vec<Tensor>,
    /// As it wrote them.
    pub outputs: Vec<Tensor>,
    /// The gradient of each output.
    pub d_outputs: Vec<Tensor>,
    /// The gradient to set for each input, if that is needed.
    pub d_inputs: Vec<Option<Tensor>>,
}

impl fmt::Debug for dyn CustomOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub(super) fn forward(
    rec: &mut Recorder,
    custom: &dyn CustomOperation,
    inputs: &[Option<Tensor>],
    outputs: &[Option<Tensor>],
) -> Result<()> {
    operation(rec, custom.name(), |op| {
        let inputs = read(op, inputs)?;
        let outputs = Vec::from_iter(written(op, outputs)?.into_iter().flatten());
        custom.forward(op, &inputs, &outputs)
    })
}

pub(super) fn backward(
    rec: &mut Recorder,
    custom: &dyn CustomOperation,
    [inputs, outputs, d_outputs, d_inputs]: [&[Option<Tensor>]; 4],
) -> Result<()> {
    operation(rec, custom.name(), |op| {
        let mut d_outputs = d_outputs.to_vec();
        for (d_output, output) in d_outputs.iter_mut().zip(outputs.iter().flatten()) {
            if d_output.is_none() {
                let zeros = op.scratch(DType::F32, output.shape())?;
                ops::fill(op, d_output.insert(zeros), 0u8)?;
            }
        }
        let pass = BackwardPass {
            inputs: read(op, inputs)?,
            outputs: read(op, outputs)?,
            d_outputs: read(op, &d_outputs)?,
            d_inputs: written(op, d_inputs)?,
        };
        custom.backward(op, &pass)
    })
}

fn read(op: &mut Operation<'_>, tensors: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
    let dense = tensors.iter().flatten().map(|tensor| {
        op.input("inputs", tensor)?;
        op.dense(tensor, if tensor.dtype().is_float() { DType::F32 } else { tensor.dtype() })
    });
    dense.collect()
}

fn written(op: &mut Operation<'_>, tensors: &[Option<Tensor>]) -> Result<Vec<Option<Tensor>>> {
    let mut target = |tensor| op.target(tensor, DType::F32);
    tensors.iter().map(|tensor| tensor.as_ref().map(&mut target).transpose()).collect()
}
