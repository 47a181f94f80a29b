//! The forward pass as a call with named arguments: its checks, and what training keeps of it.

use std::borrow::Cow;

use super::forward::Forward;
use super::history::{Allocate, Histories, Pass, identities};
use super::planner::Plan;
use super::shape::{self, time_first};
use super::stack::{Lengths, Stack};
use super::{CellWeights, Recurrent, RecurrentShape, Saved, State, whole_step};
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::{Operation, operation};
use crate::ops::elementwise::dropout::{Mask, check_rate};
use crate::ops::loss::lengths::checked_lengths;
use crate::ops::{Expression, Random, Scalar, advance};
use crate::{DType, Recorder, Result, Tensor};

/// A stack of recurrent layers over a sequence. Only the input must be given.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// // h' = relu(x + h / 2)
/// let [weight_ih, weight_hh] = [1.0f32, 0.5].map(|value| Tensor::from_slice(&device, &[value], &[1, 1]).unwrap());
/// let weights = [CellWeights::new(weight_ih, weight_hh)];
/// let x = Tensor::from_slice(&device, &[4.0f32, 1.0, -9.0], &[3, 1, 1])?;
/// let y = Tensor::empty(&device, DType::F32, &[3, 1, 1])?;
/// device.run(|rec| Recurrence::new(&weights, Recurrent::new(Cell::Relu)).input(&x).output(&y).record(rec))?;
/// assert_eq!(y.to_vec::<f32>()?, [4.0, 3.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
#[must_use = "call `record`"]
pub struct Recurrence<'a> {
    weights: Cow<'a, [CellWeights]>,
    options: Recurrent<'a>,
    x: Option<&'a Tensor>,
    y: Option<&'a Tensor>,
    first: Option<&'a State>,
    last: Option<&'a State>,
    saved: Option<&'a mut Saved>,
    /// A layer's count of its passes, for dropout that has no counter on the device.
    passes: Option<Tensor>,
}

impl<'a> Recurrence<'a> {
    /// `weights` has an entry for each direction of each layer, layer by layer.
    pub fn new(weights: impl Into<Cow<'a, [CellWeights]>>, options: Recurrent<'a>) -> Self {
        Self {
            weights: weights.into(),
            options,
            x: None,
            y: None,
            first: None,
            last: None,
            saved: None,
            passes: None,
        }
    }

    /// `[steps, batch, input]`, or `[batch, input]` for one step.
    pub fn input(self, x: &'a Tensor) -> Self {
        Self { x: Some(x), ..self }
    }

    /// The top layer's output at each step, with the input's leading axes.
    pub fn output(self, y: &'a Tensor) -> Self {
        Self { y: Some(y), ..self }
    }

    /// What the stack starts from, in place of zeros.
    pub fn first_state(self, first: impl Into<Option<&'a State>>) -> Self {
        Self { first: first.into(), ..self }
    }

    /// Gets the state after each row's last step.
    pub fn last_state(self, last: impl Into<Option<&'a State>>) -> Self {
        Self { last: last.into(), ..self }
    }

    /// Both the first and the last state, which streams: chunks then give the result of the whole sequence.
    pub fn state(self, state: &'a State) -> Self {
        self.first_state(state).last_state(state)
    }

    /// For training: gets what [`recurrent_backward`](super::recurrent_backward) needs.
    pub fn saved(self, saved: impl Into<Option<&'a mut Saved>>) -> Self {
        Self { saved: saved.into(), ..self }
    }

    /// Sets [`Recurrent::lengths`](Recurrent#structfield.lengths).
    pub fn lengths(self, lengths: impl Into<Option<&'a Tensor>>) -> Self {
        Self { options: self.options.lengths(lengths), ..self }
    }

    /// Sets [`Recurrent::dropout`](Recurrent#structfield.dropout).
    pub fn dropout(self, rate: f32, random: Random<'a>) -> Self {
        Self { options: self.options.dropout((rate, random)), passes: None, ..self }
    }

    /// Each replay then adds one to this u32, and that to the counter of dropout.
    pub(crate) fn counted_in(self, passes: Tensor) -> Self {
        Self { passes: Some(passes), ..self }
    }

    /// Checks the arguments, and records the pass.
    pub fn record(self, rec: &mut Recorder) -> Result<()> {
        let Self { weights, options, x, y, first, last, saved, passes } = self;
        let (weights, options) = (&*weights, &options);
        operation(rec, options.cell.description().names[0], |op| {
            let x = x.ok_or_else(|| op.refuse("x", "is not given; call `input`"))?;
            let shape = RecurrentShape::read(op, weights, x, options)?;
            let first = shape.read_state(op, ["h0", "c0"], first, options)?;
            let is_one_dispatch =
                saved.is_none() && whole_step::suits(op.capabilities(), &shape, options);
            let stack =
                (!is_one_dispatch).then(|| read_stack(op, shape, options, passes)).transpose()?;

            let y = y.map(|y| {
                op.output("y", y)?.floats()?.shaped(&shape.of_output(x, options))?;
                time_first(&op.apart(y)?, options)
            });
            let sequences = (time_first(x, options)?, y.transpose()?);
            let names = ["h_n", "c_n"];
            let mut last = shape::parts(op, names, last, options)?;
            for (index, shape) in shape.of_state(options).iter().enumerate() {
                if let Some(part) = &mut last[index] {
                    op.output(names[index], part)?.floats()?.shaped(shape)?;
                    // A sweep starts from a copy, so its kernels may overwrite the first state.
                    *part = op.target_in_place(part, DType::F32, &Vec::from_iter(&first[index]))?;
                }
            }

            let Some(mut stack) = stack else {
                return whole_step::record(op, &shape, options, weights, sequences, [first, last]);
            };
            let mut memory = Vec::new();
            let pass = saved
                .as_deref()
                .map(|saved| keep(op, &mut stack, x, weights, saved, &mut memory))
                .transpose()?;
            Forward::new(op, &stack, pass.as_ref(), weights, sequences, [first, last])?
                .record(op)?;
            if let Some(saved) = saved {
                *saved = Saved { pass, memory, ..*saved };
            }
            Ok(())
        })
    }
}

fn read_stack(
    op: &mut Operation<'_>,
    shape: RecurrentShape,
    options: &Recurrent<'_>,
    passes: Option<Tensor>,
) -> Result<Stack> {
    let lengths =
        options.lengths.map(|lengths| checked_lengths(op, lengths, [shape.steps, shape.batch]));
    let lengths = lengths.transpose()?.map(Lengths::new).transpose()?;
    options.dropout.iter().try_for_each(|&(rate, _)| check_rate(op, "dropout", rate))?;
    let mask = match options.dropout {
        Some((rate, random)) if rate > 0.0 && shape.layers > 1 => {
            let mut counter = op.read_scalar("counter", random.counter)?;
            if let (Scalar::Constant(_), Some(passes)) = (random.counter, &passes) {
                let [first, count] = Expression::inputs();
                counter = (first + count).computed(op, &[&counter, passes], DType::U32, &[1])?;
                advance(op, passes, 1, None)?;
            }
            Some(Mask { rate, seed: random.key(), counter })
        }
        _ => None,
    };
    let plan = Plan::forward(op.capabilities(), &shape, options)?;
    Ok(Stack { shape, options: options.without_tensors(), plan, lengths, mask })
}

/// Gives all that the backward pass needs memory of its own, from what `saved` holds where that fits.
fn keep(
    op: &mut Operation<'_>,
    stack: &mut Stack,
    x: &Tensor,
    weights: &[CellWeights],
    saved: &Saved,
    memory: &mut Vec<Tensor>,
) -> Result<Pass> {
    let device = op.device().clone();
    let mut allocate_in = |rec: &mut Recorder, dtype, shape: &[usize]| {
        let fits = |tensor: &&Tensor| {
            (tensor.device(), tensor.dtype(), tensor.shape()) == (&device, dtype, shape)
        };
        let tensor = match saved.memory.get(memory.len()).filter(fits) {
            Some(tensor) => tensor.clone(),
            None if saved.is_scratch => rec.scratch(dtype, shape)?,
            None => Tensor::empty(&device, dtype, shape)?.named("saved for the backward pass"),
        };
        memory.push(tensor.clone());
        Ok(tensor)
    };
    let mut copied = |small: &Tensor| {
        let kept = allocate_in(op, small.dtype(), small.shape())?;
        record_copy(op, small, &kept, Write::Set).map(|()| kept)
    };
    if let Some(lengths) = &mut stack.lengths {
        *lengths = Lengths::new(copied(&lengths.checked)?)?;
    }
    if let Some(mask) = &mut stack.mask {
        mask.counter = copied(&mask.counter)?;
    }
    let allocate: &mut Allocate<'_> = &mut |dtype, shape| allocate_in(op, dtype, shape);
    let (RecurrentShape { steps, batch, layers, .. }, directions) =
        (stack.shape, stack.options.directions());
    let histories = (0..layers * directions).map(|sweep| {
        Histories::new(
            allocate,
            stack,
            steps,
            stack.options.reverse || sweep % directions == 1,
            true,
        )
    });
    let histories = histories.collect::<Result<_>>()?;
    let inputs = (1..layers)
        .map(|_| allocate(stack.layer_type(), &[steps, batch, directions * stack.shape.output()]));
    Ok(Pass {
        inputs: inputs.collect::<Result<_>>()?,
        histories,
        stack: stack.clone(),
        x: x.identity(),
        weights: identities(weights),
    })
}
