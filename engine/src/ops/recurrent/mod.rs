//! LSTM, GRU and the plain RNN, as one step or as stacked sequences, forward and backward.
//!
//! One driver serves all cells. A product projects the inputs of a chunk of steps, and then a sweep
//! takes the chunk through the `stages` of each step, on the path that `plan` chose.

mod arguments;
mod backward;
mod forward;
mod plan;
mod shape;
mod stack;
mod stages;
mod sweep;
mod tapes;
mod tiling;
mod whole_step;

pub use arguments::{Cell, CellWeights, Recurrent, RecurrentGradients, Reset, State, Update};
pub use plan::{RecurrentPath, RecurrentPlan, SweepPlan};
pub use shape::RecurrentShape;
pub(crate) use shape::weight_name;
pub use tapes::Saved;
use vkseq_shaders::recurrent::lengths;

use super::copy::{Write, record_copy};
use super::dropout::{Mask, check_rate};
use super::{Gradient, Operation, operation};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};
use backward::{Backward, Targets};
use forward::Forward;
use shape::time_first;
use stack::Stack;
use tapes::{Allocate, Pass, Tapes};

/// Runs a stack of recurrent layers over `x`, of `[steps, batch, input]`, or of `[batch, input]` for
/// one step. `y` has the same leading axes.
///
/// `weights` has an entry for each direction of each layer, layer by layer. Without a `first` state
/// the stack starts from zeros. `last` may be `first`, which streams: chunks then give the result of
/// the whole sequence. For training, pass a [`Saved`].
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// // h' = relu(x + h / 2)
/// let [weight_ih, weight_hh] = [1.0f32, 0.5].map(|value| Tensor::from_slice(&device, &[value], &[1, 1]).unwrap());
/// let weights = [CellWeights::new(weight_ih, weight_hh)];
/// let x = Tensor::from_slice(&device, &[4.0f32, 1.0, -9.0], &[3, 1, 1])?;
/// let y = Tensor::empty(&device, DType::F32, &[3, 1, 1])?;
/// device.run(|rec| recurrent(rec, &x, &weights, None, &y, None, None, &Recurrent::new(Cell::Relu)))?;
/// assert_eq!(y.to_vec::<f32>()?, [4.0, 3.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn recurrent(
    rec: &mut Recorder,
    x: &Tensor,
    weights: &[CellWeights],
    first: Option<&State>,
    y: &Tensor,
    last: Option<&State>,
    saved: Option<&mut Saved>,
    options: &Recurrent<'_>,
) -> Result<()> {
    operation(rec, options.name(false), |op| {
        let shape = RecurrentShape::read(op, weights, x, options)?;
        let first = shape.read_state(op, ["h0", "c0"], first, options)?;
        let mut stack = read_stack(op, shape, options)?;

        op.output("y", y)?.floats()?.shaped(&shape.of_output(x, options))?;
        let y = if op.overlaps_input(y) { op.stage(y, y.dtype(), Write::Set)? } else { y.clone() };
        let names = ["h_n", "c_n"];
        let mut last = shape::parts(op, names, last, options)?;
        for (index, shape) in shape.of_state(options).iter().enumerate() {
            if let Some(part) = &mut last[index] {
                op.output(names[index], part)?.floats()?.shaped(shape)?;
                // A sweep starts from a copy, so its kernels may overwrite the first state.
                *part = op.target_in_place(part, DType::F32, &Vec::from_iter(&first[index]))?;
            }
        }

        let mut memory = Vec::new();
        let pass = saved
            .as_deref()
            .map(|saved| keep(op, &mut stack, &saved.memory, &mut memory))
            .transpose()?;
        let sequences = [time_first(x, options)?, time_first(&y, options)?];
        if stack.plan.one_dispatch && pass.is_none() {
            return whole_step::record(op, &stack, weights, sequences, [first, last]);
        }
        Forward::new(op, &stack, pass.as_ref(), weights, sequences, [first, last])?.record(op)?;
        if let Some(saved) = saved {
            *saved = Saved { pass, memory };
        }
        Ok(())
    })
}

/// The gradients of [`recurrent`]. `x` and `weights` are the forward pass's and still hold what it
/// read; its options are in `saved`. A gradient of an output that is not given is zero.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let [weight_ih, weight_hh] = [1.0f32, 0.5].map(|value| Tensor::from_slice(&device, &[value], &[1, 1]).unwrap());
/// let weights = [CellWeights::new(weight_ih, weight_hh)];
/// let ones = Tensor::from_slice(&device, &[1.0f32; 3], &[3, 1, 1])?;
/// let [y, d_x] = [(); 2].map(|()| Tensor::empty(&device, DType::F32, &[3, 1, 1]).unwrap());
/// let mut saved = Saved::default();
/// device.run(|rec| {
///     recurrent(rec, &ones, &weights, None, &y, None, Some(&mut saved), &Recurrent::new(Cell::Relu))?;
///     let gradients = RecurrentGradients::default().x(Gradient::Set(&d_x));
///     recurrent_backward(rec, &ones, &weights, &saved, Some(&ones), None, &gradients)
/// })?;
/// assert_eq!(d_x.to_vec::<f32>()?, [1.75, 1.5, 1.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn recurrent_backward(
    rec: &mut Recorder,
    x: &Tensor,
    weights: &[CellWeights],
    saved: &Saved,
    d_y: Option<&Tensor>,
    d_last: Option<&State>,
    gradients: &RecurrentGradients<'_>,
) -> Result<()> {
    operation(
        rec,
        saved.pass.as_ref().map_or("recurrent_backward", |pass| pass.stack.options.name(true)),
        |op| {
            let pass = saved
                .pass
                .as_ref()
                .ok_or_else(|| op.refuse("saved", "is empty; pass it to the forward pass first"))?;
            saved.memory.iter().try_for_each(|tensor| op.argument("saved", tensor).map(drop))?;
            let options = &pass.stack.options;
            let shape = RecurrentShape::read(op, weights, x, options)?;
            if shape != pass.stack.shape {
                return Err(
                    op.refuse("saved", format!("is of {:?}; expected {shape:?}", pass.stack.shape))
                );
            }
            d_y.iter().try_for_each(|d_y| {
                op.input("d_y", d_y)?.floats()?.shaped(&shape.of_output(x, options)).map(drop)
            })?;
            let d_last = shape.read_state(op, ["d_h_n", "d_c_n"], d_last, options)?;
            let targets = check_gradients(op, &pass.stack, weights, x, gradients)?;
            let d_y = d_y.map(|d_y| time_first(d_y, options)).transpose()?;
            Backward::new(op, pass, weights, time_first(x, options)?, d_y, &d_last, targets)?
                .record(op)
        },
    )
}

fn read_stack(
    op: &mut Operation<'_>,
    shape: RecurrentShape,
    options: &Recurrent<'_>,
) -> Result<Stack> {
    let lengths = options.lengths.map(|lengths| -> Result<_> {
        op.argument("lengths", lengths)?.shaped(&[shape.batch])?;
        let (lengths, checked) =
            (&op.read_integers("lengths", lengths)?, op.scratch(DType::U32, &[shape.batch])?);
        let fault = Some(
            &op.fault_slot("lengths", format!("each row's length to be 0 to {}", shape.steps))?,
        );
        let kernel = lengths::Kernel {
            lengths,
            length_type: lengths.dtype().code(),
            checked: &checked,
            fault,
            batch: shape.batch,
            steps: shape.steps,
        };
        op.dispatch(kernel, Grid::items(shape.batch, lengths::THREADS))?;
        Ok(checked)
    });
    let lengths = lengths.transpose()?;
    options.dropout.iter().try_for_each(|&(rate, _)| check_rate(op, "dropout", rate))?;
    let mask = match options.dropout {
        Some((rate, random)) if rate > 0.0 && shape.layers > 1 => Some(Mask {
            rate,
            seed: random.key(),
            counter: op.read_scalar("counter", random.counter)?,
        }),
        _ => None,
    };
    let plan = RecurrentPlan::new(op.capabilities(), &shape, options)?;
    Ok(Stack { shape, options: options.without_tensors(), plan, lengths, mask })
}

/// Gives all that the backward pass needs memory of its own, from `spare` where that fits.
fn keep(
    op: &mut Operation<'_>,
    stack: &mut Stack,
    spare: &[Tensor],
    memory: &mut Vec<Tensor>,
) -> Result<Pass> {
    let device = op.device().clone();
    let allocate: &mut Allocate<'_> = &mut |dtype, shape| {
        let fits = |tensor: &&Tensor| {
            (tensor.device(), tensor.dtype(), tensor.shape()) == (&device, dtype, shape)
        };
        let tensor = match spare.get(memory.len()).filter(fits) {
            Some(tensor) => tensor.clone(),
            None => Tensor::empty(&device, dtype, shape)?.named("saved for the backward pass"),
        };
        memory.push(tensor.clone());
        Ok(tensor)
    };
    for small in stack.lengths.iter_mut().chain(stack.mask.as_mut().map(|mask| &mut mask.counter)) {
        let kept = allocate(small.dtype(), small.shape())?;
        record_copy(op, small, &kept, Write::Set)?;
        *small = kept;
    }
    let (RecurrentShape { steps, batch, layers, .. }, directions) =
        (stack.shape, stack.options.directions());
    let tapes = (0..layers * directions).map(|sweep| {
        Tapes::new(allocate, stack, steps, stack.options.reverse || sweep % directions == 1, true)
    });
    let tapes = tapes.collect::<Result<_>>()?;
    let inputs = (1..layers)
        .map(|_| allocate(stack.layer_type(), &[steps, batch, directions * stack.shape.output()]));
    Ok(Pass { inputs: inputs.collect::<Result<_>>()?, tapes, stack: stack.clone() })
}

fn check_gradients(
    op: &mut Operation<'_>,
    stack: &Stack,
    weights: &[CellWeights],
    x: &Tensor,
    gradients: &RecurrentGradients<'_>,
) -> Result<Targets> {
    let Stack { shape, options, .. } = stack;
    if !gradients.weights.is_empty() && gradients.weights.len() != weights.len() {
        return Err(op.refuse(
            "gradients.weights",
            format!("has {} entries; expected {} or none", gradients.weights.len(), weights.len()),
        ));
    }
    if options.cell != Cell::Lstm && gradients.cell.tensor().is_some() {
        return Err(op.refuse("d_c0", "is given, but only an LSTM has a cell state"));
    }
    let d_x = match gradients.x {
        // A product can write f16 itself, where it need not add.
        Gradient::Set(d_x) if !options.bidirectional && !op.overlaps_input(d_x) => {
            op.gradient("d_x", gradients.x, x.shape())?
        }
        d_x => op.accumulate_gradient("d_x", d_x, x.shape())?,
    };
    let [hidden, cell] = shape.of_state(options);
    let first = [
        op.write_gradient("d_h0", gradients.hidden, &hidden)?,
        op.write_gradient("d_c0", gradients.cell, &cell)?,
    ];
    let directions = options.directions();
    let weights =
        gradients.weights.iter().zip(weights).enumerate().map(|(sweep, (own, weights))| {
            own.try_map(|name, &gradient| {
                let full_name = format!("d_{}", weight_name(name, sweep, directions));
                match weights.named().find(|&(other, _)| other == name) {
                    Some((_, weight)) => {
                        op.accumulate_gradient(&full_name, gradient, weight.shape())
                    }
                    None if gradient.tensor().is_none() => Ok(None),
                    None => {
                        Err(op.refuse(&full_name, "is given, but the weights have no such tensor"))
                    }
                }
            })
        });
    Ok(Targets {
        weights: weights.collect::<Result<_>>()?,
        x: d_x.map(|(d_x, write)| time_first(&d_x, options).map(|d_x| (d_x, write))).transpose()?,
        first,
    })
}
