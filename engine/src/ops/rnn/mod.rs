//! LSTM, GRU and the plain RNN, as one step or as stacked sequences, forward and backward.
//!
//! One driver serves all cells. A product projects the inputs of a chunk of steps, and then a sweep
//! takes the chunk through the stages of each step, on the path that the `planner` chose. The words
//! are in the glossary of `docs/architecture.md`.

mod arguments;
mod backward;
#[cfg(test)]
pub(crate) mod calibration;
mod call;
mod cell;
mod cost;
mod formula;
mod forward;
mod gradients;
mod history;
mod packing;
mod plan;
mod planner;
mod shape;
mod stack;
mod stages;
mod sweep;
mod tiling;
mod whole_step;

pub use arguments::{Cell, CellWeights, Recurrent, RecurrentGradients, Reset, State, Update};
pub use call::Recurrence;
pub use formula::{FormulaCell, PlannedCell};
pub use history::Saved;
pub use plan::{RecurrentPath, RecurrentPlan, SweepPlan};
pub use shape::RecurrentShape;
pub(crate) use shape::weight_name;
pub(crate) use stages::{Stage, Sums};

use super::Gradient;
use crate::kernel::{Operation, operation};
use crate::{Recorder, Result, Tensor};
use backward::{Backward, Targets};
use shape::time_first;
use stack::Stack;

/// The gradients of a [`Recurrence`]. `x` and `weights` are the forward pass's and still hold what it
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
///     Recurrence::new(&weights, Recurrent::new(Cell::Relu)).input(&ones).output(&y).saved(&mut saved).record(rec)?;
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
        saved
            .pass
            .as_ref()
            .map_or("recurrent_backward", |pass| pass.stack.options.cell.description().names[1]),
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
            if !saved.is_scratch && history::identities(weights) != pass.weights {
                return Err(op.refuse("saved", "is from the forward pass of other weights"));
            }
            if !saved.is_scratch && x.identity() != pass.x {
                return Err(
                    op.refuse("saved", "is from a forward pass over another tensor than `x`")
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
    if !options.cell.has_cell_state() && gradients.cell.tensor().is_some() {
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
