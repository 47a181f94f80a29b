//! Records the forward pass, wave by wave.

use std::borrow::Cow;

use vkseq_shaders::rnn::{forward, forward_cells, unit_forward};

use super::cell::arithmetic;
use super::history::{Histories, Pass};
use super::packing::{pack_layer, with_dense_vectors};
use super::stack::{Job, Stack};
use super::sweep::{Alarm, Source};
use super::{CellWeights, RecurrentShape};
use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::ops::Epilogue;
use crate::ops::fill;
use crate::ops::matmul::Product;
use crate::ops::matmul::linear::as_matrix;
use crate::{DType, Result, Tensor};

/// `h` and `c`, where there are any.
pub(super) type Parts = [Option<Tensor>; 2];

/// One direction of one layer.
struct Sweep<'a> {
    /// With its vectors dense.
    weights: Cow<'a, CellWeights>,
    weight_ih: Tensor,
    /// For each tile.
    packed: Vec<Option<Tensor>>,
    /// What its next chunk starts from.
    state: Parts,
    /// Where its last chunk leaves the state, as dense f32.
    last: Parts,
}

pub(super) struct Forward<'a> {
    stack: &'a Stack,
    saved: Option<&'a Pass>,
    sweeps: Vec<Sweep<'a>>,
    /// The input of each layer and then the output, where the whole sequence is kept.
    whole: Vec<Option<Tensor>>,
    /// Otherwise, the chunk that the layer below finished last.
    handed_up: Vec<Option<Tensor>>,
}

/// A job whose inputs are projected and whose histories are ready.
struct Ready {
    from_input: Tensor,
    histories: Histories,
    alarm: Option<Alarm>,
}

impl<'a> Forward<'a> {
    /// The sequences are time first, and overlap nothing that is written.
    pub fn new(
        op: &mut Operation<'_>,
        stack: &'a Stack,
        saved: Option<&'a Pass>,
        weights: &'a [CellWeights],
        (x, y): (Tensor, Option<Tensor>),
        [first, last]: [Parts; 2],
    ) -> Result<Self> {
        // The projection then waits for no conversion, and runs beside the fills. Without matrices
        // it would convert this bias again for each chunk.
        let has_matrices = op.capabilities().cooperative_matrix.is_some();
        let left_in_f16: &[&str] = if has_matrices { &["bias_ih"] } else { &[] };
        let mut sweeps = Vec::with_capacity(weights.len());
        for (sweep, own) in weights.iter().enumerate() {
            sweeps.push(Sweep {
                weights: with_dense_vectors(op, own, left_in_f16)?,
                weight_ih: stack.converted(op, &own.weight_ih)?,
                packed: pack_layer(op, stack, own, false)?,
                state: of_sweep(&first, sweep)?,
                last: of_sweep(&last, sweep)?,
            });
        }
        let (mut whole, RecurrentShape { steps, batch, .. }) = (vec![Some(x)], stack.shape);
        for layer in 1..stack.shape.layers {
            whole.push(match saved {
                Some(pass) => Some(pass.inputs[layer - 1].clone()),
                // The reverse direction of a layer starts where the forward one below it ends.
                None => stack
                    .options
                    .bidirectional
                    .then(|| {
                        op.scratch(stack.layer_type(), &[steps, batch, 2 * stack.shape.output()])
                    })
                    .transpose()?,
            });
        }
        whole.push(y);
        Ok(Self { stack, saved, sweeps, handed_up: vec![None; whole.len()], whole })
    }

    pub fn record(mut self, op: &mut Operation<'_>) -> Result<()> {
        let waves = self.stack.waves();
        if waves.is_empty() {
            return self.pass_state_on(op);
        }
        for (index, wave) in waves.iter().enumerate() {
            if index > 0 {
                op.fence();
            }
            let ready = wave
                .iter()
                .map(|job| op.within([&job.label, "project"], |op| self.project(op, job)));
            let ready = ready.collect::<Result<Vec<_>>>()?;
            // A lone wave has none to line up with, and may run beside other operations.
            if waves.len() > 1 {
                op.fence();
            }
            for (job, ready) in wave.iter().zip(&ready) {
                op.within([&job.label, "recur"], |op| self.recur(op, job, ready))?;
            }
        }
        Ok(())
    }

    fn project(&mut self, op: &mut Operation<'_>, job: &Job) -> Result<Ready> {
        let (stack, Sweep { weights, weight_ih, state: [hidden, cell], .. }) =
            (self.stack, &self.sweeps[job.sweep]);
        let x = match self.handed_up[job.layer].take() {
            Some(chunk) => chunk,
            None => job.steps_of(
                self.whole[job.layer].as_ref().expect("a layer's input is kept whole or handed up"),
            )?,
        };
        let from_input = stack.scratch(op, job, stack.message_type(), stack.gate_width())?;
        let (x, projected) = (as_matrix(op, &x)?, as_matrix(op, &from_input)?);
        let projected = Epilogue::store(&projected, Write::Set)
            .after_bias(weights.bias_ih.as_ref(), projected.shape())?;
        Product::new(&x, &weight_ih.transpose(0, 1)?, stack.precision())
            .up_to_row(stack.live_rows(), job.times.start * stack.shape.batch)
            .record_into(op, &projected)?;

        let histories = match self.saved {
            Some(pass) => pass.histories[job.sweep].cut(job)?,
            None => Histories::new(
                &mut |dtype, shape| op.scratch(dtype, shape),
                stack,
                job.times.len(),
                job.reversed,
                false,
            )?,
        };
        histories.messages.mark_unwritten(op, &stack.plan.sweep)?;
        histories.messages.block(&stack.plan.sweep, 0)?.start_from(op, hidden.as_ref())?;
        histories.cells.start_from(op, cell.as_ref())?;
        Ok(Ready { from_input, histories, alarm: Alarm::new(op, &stack.plan.sweep)? })
    }

    fn recur(&mut self, op: &mut Operation<'_>, job: &Job, ready: &Ready) -> Result<()> {
        let stack = self.stack;
        let width = stack.shape.output();
        let output = match &self.whole[job.layer + 1] {
            Some(whole) => job.part_of(whole)?,
            None => self.handed_up[job.layer + 1]
                .insert(stack.scratch(op, job, stack.layer_type(), width)?)
                .clone(),
        };
        // Two directions that bound the same bytes could not run side by side.
        let is_direct = stack.is_direct(op, &output)
            && !stack.options.bidirectional
            && (stack.mask(job).is_none() || output.is_dense());
        let y = if is_direct {
            output.clone()
        } else {
            stack.scratch(op, job, stack.layer_type(), width)?
        };

        let sweep = &mut self.sweeps[job.sweep];
        sweep.state =
            if job.is_last_of_sweep { sweep.last.clone() } else { state_scratch(op, stack)? };
        sweep.dispatch(op, stack, job, ready, &y)?;

        if let Some(mask) = stack.mask(job) {
            mask.apply(op, &y, &y, job.sweep, job.times.clone())?;
        }
        if is_direct { Ok(()) } else { record_copy(op, &y, &output, Write::Set) }
    }

    /// With no step to take, the last state is the first.
    fn pass_state_on(&self, op: &mut Operation<'_>) -> Result<()> {
        self.whole.last().into_iter().flatten().try_for_each(|y| fill(op, y, 0u8))?;
        self.sweeps.iter().flat_map(|sweep| sweep.state.iter().zip(&sweep.last)).try_for_each(
            |pair| match pair {
                (Some(first), Some(last)) if !first.is_same_view(last) => {
                    record_copy(op, first, last, Write::Set)
                }
                (None, Some(last)) => fill(op, last, 0u8),
                _ => Ok(()),
            },
        )
    }
}

impl Sweep<'_> {
    fn dispatch(
        &self,
        op: &mut Operation<'_>,
        stack: &Stack,
        job: &Job,
        ready: &Ready,
        y: &Tensor,
    ) -> Result<()> {
        let (Ready { from_input, histories, alarm }, chunk) = (ready, &stack.chunk(job));
        let messages = &histories.messages;
        for span in stack.plan.sweep.spans(op.capabilities(), job.times.len()) {
            let [last_hidden, last_cell] = self
                .state
                .each_ref()
                .map(|part| part.as_ref().filter(|_| span.reaches_last_step(chunk)));
            let unit_forward = unit_forward::Arguments {
                from_input,
                bias: self.weights.bias_hh.as_ref(),
                peepholes: self.weights.peepholes.as_ref(),
                hidden: &messages.slots,
                cells: &histories.cells.slots,
                saved: histories.saved.as_ref(),
                saves: histories.saved.is_some(),
                cell_units: stack.shape.hidden,
                outputs: stack.shape.output(),
                normalises: stack.options.norm_hidden,
                y,
                y_strides: [y.strides()[0], y.strides()[1]],
                y_is_half: y.dtype() == DType::F16,
                last_hidden,
                last_cell,
            };
            let cell = arithmetic(op.capabilities(), &stack.options, &self.weights);
            let place = span.place(chunk, messages);
            match span.source(op, chunk, &self.packed, messages, alarm.as_ref())? {
                (Source::Given { sums, needed, row_threads, halves }, grid) => op.launch(
                    forward_cells::Kernel {
                        cell,
                        place,
                        unit_forward,
                        sums: sums.as_ref(),
                        needed,
                        row_threads,
                        halves,
                    },
                    grid,
                )?,
                (Source::Products { sweep, matrices }, grid) => {
                    op.launch(forward::Kernel { cell, place, unit_forward, sweep, matrices }, grid)?
                }
            }
        }
        Ok(())
    }
}

/// One sweep's part of a whole stack's state.
pub(super) fn of_sweep(state: &Parts, sweep: usize) -> Result<Parts> {
    let [hidden, cell] =
        state.each_ref().map(|part| part.as_ref().map(|part| part.select(0, sweep)).transpose());
    Ok([hidden?, cell?])
}

/// For the state between two chunks.
pub(super) fn state_scratch(op: &mut Operation<'_>, stack: &Stack) -> Result<Parts> {
    let [hidden, cell] = [stack.shape.output(), stack.cell_width()]
        .map(|width| op.scratch(DType::F32, &[stack.shape.batch, width]));
    Ok([Some(hidden?), Some(cell?)])
}
