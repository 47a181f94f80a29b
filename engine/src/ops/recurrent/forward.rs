//! Records the forward pass, wave by wave.

use vkseq_shaders::recurrent::{forward, forward_norm};

use super::stack::{Job, Stack};
use super::sweep::{Alarm, dispatch_turn, pack};
use super::tapes::{Pass, Tapes};
use super::{CellWeights, RecurrentPath};
use crate::ops::Operation;
use crate::ops::copy::{Write, record_copy};
use crate::ops::fill;
use crate::ops::linear::as_matrix;
use crate::ops::matmul::Product;
use crate::{DType, Result, Tensor};

/// `h` and `c`, where there are any.
pub(super) type Parts = [Option<Tensor>; 2];

/// One direction of one layer.
struct Sweep {
    /// With the biases as dense f32.
    weights: CellWeights,
    /// For each stage that has weights.
    packed: Vec<Option<Tensor>>,
    /// What its next chunk starts from.
    state: Parts,
    /// Where its last chunk leaves the state, as dense f32.
    last: Parts,
}

pub(super) struct Forward<'a> {
    stack: &'a Stack,
    saved: Option<&'a Pass>,
    sweeps: Vec<Sweep>,
    /// The input of each layer and then the output, where the whole sequence is kept.
    whole: Vec<Option<Tensor>>,
    /// Otherwise, the chunk that the layer below finished last.
    handed_up: Vec<Option<Tensor>>,
}

/// A job whose inputs are projected and whose tapes are ready.
struct Ready {
    from_input: Tensor,
    tapes: Tapes,
    alarm: Option<Alarm>,
}

impl<'a> Forward<'a> {
    /// The sequences are time first, and overlap nothing that is written.
    pub fn new(
        op: &mut Operation<'_>,
        stack: &'a Stack,
        saved: Option<&'a Pass>,
        weights: &[CellWeights],
        [x, y]: [Tensor; 2],
        [first, last]: [Parts; 2],
    ) -> Result<Self> {
        let mut sweeps = Vec::new();
        for (sweep, own) in weights.iter().enumerate() {
            let weights = own.try_map(|name, tensor| {
                if name.starts_with("bias") {
                    op.dense(tensor, DType::F32)
                } else {
                    Ok(tensor.clone())
                }
            })?;
            let packed =
                stack.stages().iter().zip(&stack.plan.forward.tilings).map(|(stage, products)| {
                    let packing = stage.matrix(own).zip(products.as_ref());
                    packing
                        .map(|(matrix, (work, tiling))| {
                            pack(op, &matrix.slice(0, stage.rows())?, work, tiling)
                        })
                        .transpose()
                });
            sweeps.push(Sweep {
                weights,
                packed: packed.collect::<Result<_>>()?,
                state: of_sweep(&first, sweep)?,
                last: of_sweep(&last, sweep)?,
            });
        }
        let mut whole = vec![Some(x)];
        for layer in 1..stack.shape.layers {
            whole.push(match saved {
                Some(pass) => Some(pass.inputs[layer - 1].clone()),
                // The reverse direction of a layer starts where the forward one below it ends.
                None => stack
                    .options
                    .bidirectional
                    .then(|| op.scratch(stack.layer_type(), y.shape()))
                    .transpose()?,
            });
        }
        whole.push(Some(y));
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
                .map(|job| op.within([&job.label(), "project"], |op| self.project(op, job)));
            let ready = ready.collect::<Result<Vec<_>>>()?;
            op.fence();
            for (job, ready) in wave.iter().zip(&ready) {
                op.within([&job.label(), "recur"], |op| self.recur(op, job, ready))?;
            }
        }
        Ok(())
    }

    fn project(&mut self, op: &mut Operation<'_>, job: &Job) -> Result<Ready> {
        let (stack, Sweep { weights, state: [hidden, cell], .. }) =
            (self.stack, &self.sweeps[job.sweep]);
        let x = match self.handed_up[job.layer].take() {
            Some(chunk) => chunk,
            None => job.steps_of(
                self.whole[job.layer].as_ref().expect("a layer's input is kept whole or handed up"),
            )?,
        };
        let from_input = stack.scratch(op, job, stack.plan.message_type(), stack.gate_width())?;
        let (x, projected) = (as_matrix(op, &x)?, as_matrix(op, &from_input)?);
        Product::new(&x, &weights.weight_ih.transpose(0, 1)?, stack.precision())
            .plus(weights.bias_ih.as_ref())
            .record(op, &projected, Write::Set)?;

        let tapes = match self.saved {
            Some(pass) => pass.tapes[job.sweep].cut(job)?,
            None => Tapes::new(
                &mut |dtype, shape| op.scratch(dtype, shape),
                stack,
                job.times.len(),
                job.reversed,
                false,
            )?,
        };
        tapes.messages[0].start(
            op,
            hidden.as_ref(),
            stack.plan.forward.path == RecurrentPath::Resident,
        )?;
        tapes.messages[1..].iter().try_for_each(|tape| tape.clear_padding(op))?;
        tapes.cells.start(op, cell.as_ref(), false)?;
        Ok(Ready { from_input, tapes, alarm: Alarm::new(op, &stack.plan.forward)? })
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
        // Two directions that bound the same bytes would have to take turns.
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

impl Sweep {
    fn dispatch(
        &self,
        op: &mut Operation<'_>,
        stack: &Stack,
        job: &Job,
        ready: &Ready,
        y: &Tensor,
    ) -> Result<()> {
        let (Ready { from_input, tapes, alarm }, stages, steps) =
            (ready, stack.stages(), job.times.len());
        for turn in &stack.plan.forward.turns(steps, &Vec::from_iter(0..stages.len())) {
            let (stage, closes) = (&stages[turn.stage], turn.stage + 1 == stages.len());
            let outbox = &tapes.messages[(turn.stage + 1) % stages.len()];
            let from_input = from_input.slice(2, stage.rows().start..)?;
            let bias =
                stage.bias(&self.weights).map(|bias| bias.slice(0, stage.rows())).transpose()?;
            let [last_hidden, last_cell] =
                self.state.each_ref().map(|part| part.as_ref().filter(|_| turn.span.end == steps));
            dispatch_turn!(op, turn, self.packed, alarm, &tapes.messages[turn.stage], forward { y_is_half: y.dtype() == DType::F16 }, forward_norm { unit_count: stage.units }, {
                cell: stage.cell,
                gates: stage.gates,
                units: stage.units,
                takes_new: stack.takes_new(),
                opens: turn.stage == 0,
                closes: closes,
                steps: steps,
                batch: stack.shape.batch,
                reversed: job.reversed.into(),
                first_time: job.times.start,
                lengths: stack.lengths.as_ref(),
                from_input: &from_input,
                input_width: stack.gate_width(),
                bias: bias.as_ref(),
                outbox: &outbox.slots,
                outbox_width: outbox.pitch(),
                hidden: &tapes.messages[0].slots,
                cells: &tapes.cells.slots,
                saved: tapes.gates.as_ref(),
                y: Some(y),
                y_strides: [y.strides()[0], y.strides()[1]],
                last_hidden: last_hidden,
                last_cell: last_cell,
            })?;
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
