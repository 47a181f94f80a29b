//! Records the backward pass: the forward pass's waves in reverse.
//!
//! Only the gradient of the hidden state is sequential. The others follow in `gradients`.

use vkseq_shaders::rnn::{backward, backward_cells, clear_padding, unit_backward};

use super::CellWeights;
use super::cell::arithmetic;
use super::forward::{Parts, of_sweep};
use super::gradients::{Sweep, Target, next_write};
use super::history::{Gradients, Histories, Pass};
use super::packing::pack_layer;
use super::stack::{Job, Stack};
use super::sweep::{Alarm, Source};
use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::ops::fill;
use crate::ops::matmul::linear::as_matrix;
use crate::record::Grid;
use crate::{DType, Result, Tensor};

/// Of the scratch of a block, of which two may be held at once.
const SMALL_BLOCK_BYTES: usize = 16 << 20;

pub(super) struct Targets {
    /// Time first, and any view.
    pub x: Target,
    pub first: Parts,
    pub weights: Vec<CellWeights<Target>>,
}

pub(super) struct Backward<'a> {
    pass: &'a Pass,
    /// The forward pass's, with a plan of its own.
    stack: Stack,
    x: Tensor,
    sweeps: Vec<Sweep<'a>>,
    /// The gradient of each layer's input and then of the output, where it is kept whole.
    whole: Vec<Target>,
    /// Otherwise, the chunk that the layer above finished last.
    handed_down: Vec<Option<Tensor>>,
}

/// A job whose histories are ready.
struct Ready {
    forward: Histories,
    d_y: Option<Tensor>,
    d: Gradients,
    /// The input of the block that it closes, if the weights' gradient is wanted.
    x: Option<Tensor>,
    alarm: Option<Alarm>,
}

impl<'a> Backward<'a> {
    pub fn new(
        op: &mut Operation<'_>,
        pass: &'a Pass,
        weights: &'a [CellWeights],
        x: Tensor,
        d_y: Option<Tensor>,
        d_last: &Parts,
        targets: Targets,
    ) -> Result<Self> {
        let Stack { shape, options, plan, .. } = &pass.stack;
        let stack =
            Stack { plan: plan.backward(op.capabilities(), shape, options)?, ..pass.stack.clone() };
        let mut sweeps = Vec::new();
        for (sweep, weights) in weights.iter().enumerate() {
            sweeps.push(Sweep {
                weights,
                d_weights: targets.weights.get(sweep).cloned().unwrap_or_default(),
                weight_ih: if sweep >= options.directions() || targets.x.is_some() {
                    stack.converted(op, &weights.weight_ih)?
                } else {
                    weights.weight_ih.clone()
                },
                block: None,
                packed: pack_layer(op, &stack, weights, true)?,
                peepholes: weights
                    .peepholes
                    .as_ref()
                    .map(|tensor| op.dense(tensor, DType::F32))
                    .transpose()?,
                d_state: of_sweep(d_last, sweep)?,
                d_first: of_sweep(&targets.first, sweep)?,
            });
        }
        let mut whole = vec![targets.x];
        for input in &pass.inputs {
            whole.push(
                stack
                    .options
                    .bidirectional
                    .then(|| op.scratch(DType::F32, input.shape()))
                    .transpose()?
                    .map(|sum| (sum, Write::Set)),
            );
        }
        whole.push(d_y.map(|d_y| (d_y, Write::Add)));
        Ok(Self { pass, stack, x, sweeps, handed_down: vec![None; whole.len()], whole })
    }

    pub fn record(mut self, op: &mut Operation<'_>) -> Result<()> {
        let waves = self.stack.waves();
        if waves.is_empty() {
            return self.pass_state_back(op);
        }
        // Two directions add into the same gradient, in any order.
        if self.stack.options.bidirectional {
            self.whole.iter_mut().try_for_each(|target| start_from_zero(op, target))?;
        }
        let Stack { shape, options, plan, .. } = &self.stack;
        let is_large = plan.block_steps() * plan.step_bytes(shape, options) > SMALL_BLOCK_BYTES;
        for (index, wave) in waves.iter().rev().enumerate() {
            // So that a new block can have the memory of an old one, where that is worth a barrier.
            if index > 0 && is_large && wave.iter().any(opens_block) {
                op.fence();
            }
            let ready = wave
                .iter()
                .map(|job| op.within([&job.label, "prepare"], |op| self.prepare(op, job)));
            let ready = ready.collect::<Result<Vec<_>>>()?;
            op.fence();
            for (job, ready) in wave.iter().zip(&ready) {
                op.within([&job.label, "recur"], |op| self.recur(op, job, ready))?;
            }
            op.fence();
            for (job, ready) in wave.iter().zip(&ready) {
                op.within([&job.label, "gradients"], |op| self.gradients(op, job, ready))?;
            }
        }
        Ok(())
    }

    fn prepare(&mut self, op: &mut Operation<'_>, job: &Job) -> Result<Ready> {
        let (stack, sweep) = (&self.stack, &mut self.sweeps[job.sweep]);
        let d_y = match &self.whole[job.layer + 1] {
            Some((whole, _)) => Some(job.part_of(whole)?),
            None => self.handed_down[job.layer + 1].take(),
        };
        let d_y = match (d_y, stack.mask(job)) {
            (Some(d_y), Some(mask)) => {
                let d_y = op.dense(&d_y, DType::F32)?;
                mask.apply(op, &d_y, &d_y, job.sweep, job.times.clone())?;
                Some(d_y)
            }
            (Some(d_y), None) if !stack.is_direct(op, &d_y) => Some(op.dense(&d_y, DType::F32)?),
            (d_y, _) => d_y,
        };

        let of_peepholes = matches!(sweep.d_weights.peepholes, Some(Some(_)));
        let block = match sweep.block.take() {
            Some(block) => block,
            None => Gradients::new(op, stack, &job.whole_block(), of_peepholes)?,
        };
        let (d, alarm) = (sweep.block.insert(block).cut(job)?, Alarm::new(op, &stack.plan.sweep)?);
        // Chunk by chunk, so that the sweep finds these in the cache.
        d.messages.mark_unwritten(op, &stack.plan.sweep)?;
        if opens_block(job) {
            d.of_sums(stack, 0)?.start_from(op, None)?;
            d.hidden.start_from(op, sweep.d_state[0].as_ref())?;
            d.cells.start_from(op, sweep.d_state[1].as_ref())?;
        }
        let needs_input = closes_block(job) && sweep.d_weights.weight_ih.is_some();
        let x = needs_input.then(|| self.input(op, &job.whole_block())).transpose()?;
        Ok(Ready { forward: self.pass.histories[job.sweep].cut(job)?, d_y, d, x, alarm })
    }

    /// A block's input as its product reads it, so that this starts together with the others.
    fn input(&self, op: &mut Operation<'_>, block: &Job) -> Result<Tensor> {
        let x = match block.layer.checked_sub(1) {
            Some(below) => block.steps_of(&self.pass.inputs[below])?,
            None => without_padding(op, &self.stack, block, &block.steps_of(&self.x)?)?,
        };
        let x = as_matrix(op, &x)?;
        self.stack.converted(op, &x)
    }

    fn recur(&self, op: &mut Operation<'_>, job: &Job, ready: &Ready) -> Result<()> {
        let (stack, Ready { forward, d_y, d, alarm, .. }) = (&self.stack, ready);
        let (chunk, own) = (&stack.chunk(job), &self.sweeps[job.sweep]);
        let forward_plan = &self.pass.stack.plan.sweep;
        let of_norm = forward_plan.blocks().last().filter(|_| stack.options.norm_hidden);
        let terms = 2 * stack.shape.output() * forward_plan.term_size();
        for span in stack.plan.sweep.spans(op.capabilities(), job.times.len()) {
            let unit_backward = unit_backward::Arguments {
                saved: forward.saved.as_ref().expect("training saves values"),
                peepholes: own.peepholes.as_ref(),
                hidden: &forward.messages.slots,
                hidden_width: forward.messages.pitch(),
                cells: &forward.cells.slots,
                cell_units: stack.shape.hidden,
                outputs: stack.shape.output(),
                normalises: stack.options.norm_hidden,
                scale_column: of_norm.as_ref().map_or(0, |block| block.start + terms),
                d_y: d_y.as_ref(),
                y_strides: d_y.as_ref().map_or([0; 2], |d_y| [d_y.strides()[0], d_y.strides()[1]]),
                y_is_half: d_y.as_ref().is_some_and(|d_y| d_y.dtype() == DType::F16),
                d_from_input: d.from_input.as_ref(),
                d_peepholes: d.peepholes.as_ref(),
                d_hidden: &d.hidden.slots,
                d_cells: &d.cells.slots,
            };
            let cell = arithmetic(op.capabilities(), &stack.options, own.weights);
            let place = span.place(chunk, &d.messages);
            match span.source(op, chunk, &own.packed, &d.messages, alarm.as_ref())? {
                (Source::Given { sums, needed, row_threads, halves }, grid) => op.launch(
                    backward_cells::Kernel {
                        cell,
                        place,
                        unit_backward,
                        sums: sums.as_ref(),
                        needed,
                        row_threads,
                        halves,
                    },
                    grid,
                )?,
                (Source::Products { sweep, matrices }, grid) => op.launch(
                    backward::Kernel { cell, place, unit_backward, sweep, matrices },
                    grid,
                )?,
            }
        }
        Ok(())
    }

    /// All that follows from a job's sweep.
    fn gradients(&mut self, op: &mut Operation<'_>, job: &Job, ready: &Ready) -> Result<()> {
        let (stack, sweep) = (&self.stack, &mut self.sweeps[job.sweep]);
        let Ready { d, x, .. } = ready;
        if job.layer > 0 && self.whole[job.layer].is_none() {
            let d_x = stack.scratch(op, job, DType::F32, sweep.weights.weight_ih.shape()[1])?;
            let d_x = &*self.handed_down[job.layer].insert(d_x);
            // On a diagonal, most chunks close no block.
            let company = if stack.plan.is_diagonal { 0 } else { sweep.company(stack) };
            sweep.input_gradient(op, stack, d, (d_x, Write::Set), company)?;
        }
        let Some(d) = &sweep.block.take_if(|_| closes_block(job)) else { return Ok(()) };
        let block = &job.whole_block();
        if let Some((d_x, write)) = &self.whole[job.layer] {
            let target = (&block.steps_of(d_x)?, *write);
            sweep.input_gradient(op, stack, d, target, sweep.company(stack))?;
        }
        sweep.input_weight_gradients(op, stack, d, x.as_ref())?;
        let forward = self.pass.histories[job.sweep].cut(block)?;
        sweep.hidden_gradients(
            op,
            stack,
            block,
            d,
            (&forward.messages, &self.pass.stack.plan.sweep),
        )
    }

    /// With no step to undo, the state's gradient passes through and the others are zero.
    fn pass_state_back(&mut self, op: &mut Operation<'_>) -> Result<()> {
        start_from_zero(op, &mut self.whole[0])?;
        for Sweep { d_weights, d_state, d_first, .. } in &self.sweeps {
            d_weights
                .named()
                .try_for_each(|(_, target)| start_from_zero(op, &mut target.clone()))?;
            d_state.iter().zip(d_first).try_for_each(|pair| match pair {
                (Some(d_last), Some(d_first)) => record_copy(op, d_last, d_first, Write::Set),
                (None, Some(d_first)) => fill(op, d_first, 0u8),
                _ => Ok(()),
            })?;
        }
        Ok(())
    }
}

/// The backward pass starts a block where the forward pass ended it.
fn opens_block(job: &Job) -> bool {
    job.bounds(&job.block)[1]
}

fn closes_block(job: &Job) -> bool {
    job.bounds(&job.block)[0]
}

fn start_from_zero(op: &mut Operation<'_>, target: &mut Target) -> Result<()> {
    match next_write(target) {
        Some((tensor, Write::Set)) => fill(op, &tensor, 0u8),
        _ => Ok(()),
    }
}

fn without_padding(op: &mut Operation<'_>, stack: &Stack, job: &Job, x: &Tensor) -> Result<Tensor> {
    let Some(lengths) = &stack.lengths else { return Ok(x.clone()) };
    let cleared = op.scratch(DType::F32, x.shape())?;
    record_copy(op, x, &cleared, Write::Set)?;
    let kernel = clear_padding::Kernel {
        x: &cleared,
        lengths: &lengths.checked,
        count: x.len(),
        batch: x.shape()[1],
        width: x.shape()[2],
        first_time: job.times.start,
    };
    op.launch(kernel, Grid::items(x.len(), clear_padding::THREADS))?;
    Ok(cleared)
}
