//! Elementwise work at the end of a kernel, or at its start.
//!
//! A bias, an activation, a residual sum, a cast and a second output are all formulas of an [`Epilogue`]. `link` turns
//! them into code for `elementwise/epilogue.wgsl`. What that cannot take gets dispatches of its own.

mod link;

pub(in crate::ops) use link::{Linked, Quads};

use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::layout::{Axes, fewest_axes};
use crate::ops::{Activation, Expression, Gradient};
use crate::{DType, Recorder, Result, Tensor};

/// All its tensors are floats of one shape. That has the kernel's results in row-major order, perhaps with their axes split.
#[derive(Clone, Default)]
pub(crate) struct Epilogue {
    /// Inputs 1 and on of the formulas. Input 0 is the kernel's result.
    pub inputs: Vec<Tensor>,
    /// One that overlaps an input is the same view.
    pub outputs: Vec<(Expression, Tensor)>,
}

/// Computes a kernel's operand, and perhaps stores other values on the way. No formula reads input 0.
#[derive(Clone)]
pub(crate) struct Prologue {
    pub operand: Expression,
    pub tensors: Epilogue,
}

/// Where the result of an operation goes.
#[derive(Clone, Copy)]
pub(crate) enum Output<'a> {
    Tensor(&'a Tensor),
    Fused(&'a Epilogue),
}

impl Output<'_> {
    /// Checks it, after the operation's inputs. It may then overlap none of those but its own, and the ones that the
    /// kernel reads `in_place`.
    pub fn declare(
        self,
        op: &mut Operation<'_>,
        (name, shape): (&str, &[usize]),
        in_place: &[&Tensor],
    ) -> Result<Epilogue> {
        let mut epilogue = match self {
            Self::Tensor(y) => {
                op.argument(name, y)?.floats()?.shaped(shape)?;
                Epilogue::store(y, Write::Set)
            }
            Self::Fused(epilogue) => epilogue.clone(),
        };
        epilogue.declare_inputs(op)?;
        epilogue.declare_outputs(op, name, in_place)?;
        Ok(epilogue)
    }
}

impl Epilogue {
    pub fn store(y: &Tensor, write: Write) -> Self {
        let [result, old] = Expression::inputs();
        match write {
            Write::Set => Self { inputs: Vec::new(), outputs: vec![(result, y.clone())] },
            Write::Add => {
                Self { inputs: vec![y.clone()], outputs: vec![(result + old, y.clone())] }
            }
        }
    }

    /// Declares a gradient, or `fused` in its place. Nothing if it is skipped.
    pub fn of_gradient(
        op: &mut Operation<'_>,
        (name, shape): (&str, &[usize]),
        gradient: Gradient<'_>,
        fused: Option<&Self>,
    ) -> Result<Option<Self>> {
        match fused {
            Some(fused) => Output::Fused(fused).declare(op, (name, shape), &[]).map(Some),
            None => Ok(op
                .gradient_apart(name, gradient, shape)?
                .map(|(y, write)| Self::store(&y, write))),
        }
    }

    pub fn declare_inputs(&self, op: &mut Operation<'_>) -> Result<()> {
        self.inputs.iter().try_for_each(|input| op.input("inputs", input).map(drop))
    }

    pub fn declare_outputs(
        &mut self,
        op: &mut Operation<'_>,
        name: &str,
        in_place: &[&Tensor],
    ) -> Result<()> {
        let read = Vec::from_iter(self.inputs.iter().chain(in_place.iter().copied()));
        for (_, output) in &mut self.outputs {
            op.output(name, output)?;
            if !op.may_write_in_place(output, &read) {
                *output = op.through_scratch(output, output.dtype(), Write::Set)?;
            }
        }
        Ok(())
    }

    /// With `first` applied to the kernel's result before all else.
    pub fn after(mut self, first: &Expression) -> Self {
        for (formula, _) in &mut self.outputs {
            *formula = formula.substituted(|number| match number {
                0 => first.clone(),
                _ => Expression::input(number),
            });
        }
        self
    }

    pub fn after_activation(self, activation: Activation) -> Self {
        match activation {
            Activation::None => self,
            _ => self.after(&Expression::input(0).activate(activation)),
        }
    }

    /// The bias broadcasts to `shape`, which is that of the kernel's results.
    pub fn after_bias(mut self, bias: Option<&Tensor>, shape: &[usize]) -> Result<Self> {
        let Some(bias) = bias else { return Ok(self) };
        self.inputs.push(bias.broadcast(shape)?.reshape(self.first().shape())?);
        let sum = Expression::input(0) + Expression::input(self.inputs.len());
        Ok(self.after(&sum))
    }

    /// The outputs, then the inputs.
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> + Clone {
        self.outputs.iter().map(|(_, output)| output).chain(&self.inputs)
    }

    /// Kernels follow its memory.
    pub fn first(&self) -> &Tensor {
        self.tensors().next().expect("it reads or writes something")
    }

    /// With a view of each tensor.
    pub fn map(&self, view: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let outputs = self.outputs.iter().map(|(formula, y)| Ok((formula.clone(), view(y)?)));
        Ok(Self {
            inputs: self.inputs.iter().map(&view).collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
        })
    }

    pub fn with_axes(&self, axes: &[usize]) -> Self {
        self.map(|tensor| Ok(tensor.with_axes(axes))).expect("that view is always there")
    }

    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        self.map(|tensor| tensor.reshape(shape)).ok()
    }

    /// The shape with the fewest axes that its tensors can have.
    pub fn merged_shape(&self) -> Axes<usize> {
        fewest_axes(self.first().shape(), self.tensors().map(Tensor::strides))
    }

    /// With two axes for the rows and two for the columns, if its strides allow.
    pub fn as_matrix(&self, [rows, columns]: [usize; 2]) -> Option<Self> {
        let run_ends = self.merged_shape().into_iter().rev().scan(1, |inner, extent| {
            *inner *= extent;
            Some(*inner)
        });
        let run_ends = Axes::from_iter(run_ends);
        let inner_extent = |inner: usize, count: usize| {
            let end = run_ends.iter().find(|&&end| end > inner);
            end.map_or(count, |end| (end / inner).min(count))
        };
        let [inner_rows, inner_columns] = [inner_extent(columns, rows), inner_extent(1, columns)];
        self.reshaped(&[rows / inner_rows, inner_rows, columns / inner_columns, inner_columns])
    }

    /// For kernels that build their results up in f32 of this shape: `record` is given that, and how its first
    /// part is written. It is the output itself if all that this does is set or add to one.
    pub fn record_in_parts(
        &self,
        rec: &mut Recorder,
        shape: &[usize],
        record: impl FnOnce(&mut Recorder, &Tensor, Write) -> Result<()>,
    ) -> Result<()> {
        if let [(formula, y)] = &self.outputs[..]
            && y.dtype() == DType::F32
            && self.inputs.iter().all(|input| input.is_same_view(y))
            && let Some(write) = [Write::Set, Write::Add]
                .into_iter()
                .find(|&write| Self::store(y, write).outputs[0].0 == *formula)
            && let Ok(y) = y.reshape(shape)
        {
            return record(rec, &y, write);
        }
        self.record_after(rec, shape, |rec, sums| record(rec, sums, Write::Set))
    }

    /// As dispatches of its own. Without `results`, no formula reads input 0.
    pub fn record(&self, rec: &mut Recorder, results: Option<&Tensor>) -> Result<()> {
        let shape = self.first().shape();
        let results = results.map(|results| results.reshape(shape)).transpose()?;
        let mut waiting = Vec::new();
        for (number, (formula, y)) in self.outputs.iter().enumerate() {
            let inputs =
                Vec::from_iter([results.as_ref().unwrap_or(y)].into_iter().chain(&self.inputs));
            let is_last = number + 1 == self.outputs.len();
            if !is_last && self.inputs.iter().any(|input| input.may_overlap(y)) {
                waiting.push((formula.computed(rec, &inputs, y.dtype(), shape)?, y));
            } else {
                formula.record(rec, &inputs, y)?;
            }
        }
        waiting.iter().try_for_each(|(computed, y)| record_copy(rec, computed, y, Write::Set))
    }

    /// For a kernel that cannot take it: `kernel` sets dense f32 of this shape, and the formulas follow.
    pub fn record_after(
        &self,
        rec: &mut Recorder,
        shape: &[usize],
        kernel: impl FnOnce(&mut Recorder, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let results = rec.scratch(DType::F32, shape)?;
        kernel(rec, &results)?;
        self.record(rec, Some(&results))
    }
}

impl Prologue {
    /// One that only reads a tensor.
    pub fn load(x: &Tensor) -> Self {
        let tensors = Epilogue { inputs: vec![x.clone()], outputs: Vec::new() };
        Self { operand: Expression::input(1), tensors }
    }

    /// As dispatches of its own. Gives the operand.
    pub fn record(&self, rec: &mut Recorder) -> Result<Tensor> {
        let Self { operand, tensors } = self;
        if tensors.outputs.is_empty() && *operand == Expression::input(1) {
            return Ok(tensors.inputs[0].clone());
        }
        let computed = rec.scratch(DType::F32, tensors.first().shape())?;
        let mut all = tensors.clone();
        all.outputs.insert(0, (operand.clone(), computed.clone()));
        all.record(rec, None).map(|()| computed)
    }
}
