//! Records the backward pass: the forward pass's waves in reverse.
//!
//! Only the gradient of the hidden state is sequential. Those of the weights and of the input are
//! large products afterwards: once for a block of chunks, but for what the layer below waits for.

use vkseq_shaders::recurrent::{backward, backward_norm, clear_padding, unit_backward};

use super::CellWeights;
use super::forward::{Parts, of_sweep, state_scratch};
use super::history::{Gradients, Histories, Pass};
use super::packing::pack_stages;
use super::stack::{Job, Stack};
use super::sweep::{Alarm, Source};
use crate::ops::linear::as_matrix;
use crate::ops::matmul::Product;
use crate::ops::reduce::record_sum;
use crate::ops::strided::{Write, record_copy};
use crate::ops::{Operation, fill};
use crate::record::Grid;
use crate::{DType, Result, Tensor};

/// A gradient that is wanted, as dense f32, and whether it is still to be set.
pub(super) type Target = Option<(Tensor, Write)>;

pub(super) struct Targets {
    /// Time first, and any view.
    pub x: Target,
    pub first: Parts,
    pub weights: Vec<CellWeights<Target>>,
}

/// One direction of one layer.
struct Sweep<'a> {
    weights: &'a CellWeights,
    d_weights: CellWeights<Target>,
    weight_ih: Tensor,
    /// Transposed, for each stage that has weights.
    packed: Vec<Option<Tensor>>,
    /// As dense f32.
    peepholes: Option<Tensor>,
    /// Those of the block that is in the works.
    block: Option<Gradients>,
    /// The gradient of the state after the next block to take.
    d_state: Parts,
    d_first: Parts,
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
                weight_ih: stack.for_all_chunks(op, &weights.weight_ih)?,
                block: None,
                packed: pack_stages(op, &stack, weights, true)?,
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
        for (index, wave) in waves.iter().rev().enumerate() {
            // So that a new block can have the memory of an old one.
            if index > 0 && wave.iter().any(opens_block) {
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
                op.within([&job.label, "gradients"], |op| self.gradients(op, job, &ready.d))?;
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
        d.sums[0].mark_unwritten(op, &stack.plan.sweep)?;
        if opens_block(job) {
            d.sums[0].start_from(op, None)?;
            d.hidden.start_from(op, sweep.d_state[0].as_ref())?;
            d.cells.start_from(op, sweep.d_state[1].as_ref())?;
        }
        d.sums.iter().try_for_each(|history| history.clear_padding(op))?;
        Ok(Ready { forward: self.pass.histories[job.sweep].cut(job)?, d_y, d, alarm })
    }

    /// A stage's arithmetic is undone with sums that come back through the stage after it.
    fn recur(&self, op: &mut Operation<'_>, job: &Job, ready: &Ready) -> Result<()> {
        let (stack, Ready { forward, d_y, d, alarm }) = (&self.stack, ready);
        let (stages, own) = (stack.stages(), &self.sweeps[job.sweep]);
        let order = (1..=stages.len()).rev().map(|after| after % stages.len());
        for span in stack.plan.sweep.spans(job.times.len(), order) {
            let undone = (span.stage + stages.len() - 1) % stages.len();
            let unit_backward = unit_backward::Arguments {
                saved: forward.saved.as_ref().expect("training saves values"),
                peepholes: own.peepholes.as_ref(),
                hidden: &forward.messages[0].slots,
                hidden_width: forward.messages[0].pitch(),
                cells: &forward.cells.slots,
                d_y: d_y.as_ref(),
                y_is_half: d_y.as_ref().is_some_and(|d_y| d_y.dtype() == DType::F16),
                d_from_input: d.from_input.as_ref(),
                input_width: stack.gate_width(),
                d_peepholes: d.peepholes.as_ref(),
                d_hidden: &d.hidden.slots,
                d_cells: &d.cells.slots,
            };
            let cell = stages[undone].arguments(op.capabilities(), &stack.options, own.weights);
            let place = span.place(stack, job, stages[undone].units, &d.sums[undone], d_y.as_ref());
            match span.source(op.capabilities(), &own.packed, &d.sums[span.stage], alarm.as_ref()) {
                (Source::Products { sweep, matrices }, grid) => op.launch(
                    backward::Kernel { cell, place, unit_backward, sweep, matrices },
                    grid,
                )?,
                (Source::Norm(norm), grid) => {
                    let unnormalised = &forward.messages[span.stage].slots;
                    op.launch(
                        backward_norm::Kernel { cell, place, unit_backward, norm, unnormalised },
                        grid,
                    )?;
                }
            }
        }
        Ok(())
    }

    /// All that follows from a job's sweep.
    fn gradients(&mut self, op: &mut Operation<'_>, job: &Job, d: &Gradients) -> Result<()> {
        let (stack, sweep) = (&self.stack, &mut self.sweeps[job.sweep]);
        let x = job.layer.checked_sub(1).map_or(&self.x, |below| &self.pass.inputs[below]);
        if job.layer > 0 && self.whole[job.layer].is_none() {
            let d_x = stack.scratch(op, job, DType::F32, x.shape()[2])?;
            sweep.input_gradient(
                op,
                stack,
                d,
                self.handed_down[job.layer].insert(d_x),
                Write::Set,
            )?;
        }
        let [closes_block, _] = job.bounds(&job.block);
        let Some(d) = &sweep.block.take_if(|_| closes_block) else { return Ok(()) };
        let block = &job.whole_block();
        if let Some((d_x, write)) = &self.whole[job.layer] {
            sweep.input_gradient(op, stack, d, &block.steps_of(d_x)?, *write)?;
        }
        sweep.input_weight_gradients(op, stack, block, d, &block.steps_of(x)?)?;
        let forward = self.pass.histories[job.sweep].cut(block)?;
        sweep.hidden_gradients(op, stack, block, d, &forward)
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

impl Sweep<'_> {
    fn input_gradient(
        &self,
        op: &mut Operation<'_>,
        stack: &Stack,
        d: &Gradients,
        d_x: &Tensor,
        write: Write,
    ) -> Result<()> {
        let d_gates = &as_matrix(op, &d.of_gates()?)?.slice(1, ..stack.gate_width())?;
        let product = Product::new(d_gates, &self.weight_ih, stack.precision());
        let matrix = [d_gates.shape()[0], d_x.shape()[2]];
        if let Ok(d_x) = d_x.reshape(&matrix) {
            return product.record(op, &d_x, write);
        }
        let dense = op.scratch(DType::F32, d_x.shape())?;
        product.record(op, &dense.reshape(&matrix)?, Write::Set)?;
        record_copy(op, &dense, d_x, write)
    }

    /// Those of `weight_ih` and of `bias_ih`.
    fn input_weight_gradients(
        &mut self,
        op: &mut Operation<'_>,
        stack: &Stack,
        block: &Job,
        d: &Gradients,
        x: &Tensor,
    ) -> Result<()> {
        let padded = &d.of_gates()?;
        if let Some((d_weight, write)) = next_write(&mut self.d_weights.weight_ih) {
            let d_gates = as_matrix(op, padded)?.slice(1, ..stack.gate_width())?.transpose(0, 1)?;
            let x = if block.layer == 0 { &without_padding(op, stack, block, x)? } else { x };
            let x = as_matrix(op, x)?;
            Product::new(&d_gates, &x, stack.precision()).record(op, &d_weight, write)?;
        }
        let d_bias = self.d_weights.bias_ih.as_mut().and_then(next_write);
        d_bias.map_or(Ok(()), |(d_bias, write)| sum_rows(op, padded, &d_bias, write))
    }

    /// Those of the recurrent weights, and of the state before the block.
    fn hidden_gradients(
        &mut self,
        op: &mut Operation<'_>,
        stack: &Stack,
        block: &Job,
        d: &Gradients,
        forward: &Histories,
    ) -> Result<()> {
        let d_weights = self.d_weights.clone();
        for (index, (stage, d_sums)) in stack.stages().iter().zip(&d.sums).enumerate() {
            if let Some(Some((d_matrix, write))) = stage.matrix(&d_weights) {
                let incoming = forward.messages[index].as_matrix(index > 0)?;
                let d_sums = d_sums.as_matrix(true)?.transpose(0, 1)?;
                Product::new(&d_sums, &incoming, stack.precision()).record(
                    op,
                    &d_matrix.slice(0, stage.rows())?,
                    *write,
                )?;
            }
            if let Some(Some((d_bias, write))) = stage.bias(&d_weights) {
                sum_rows(op, &d_sums.by_time(true)?, &d_bias.slice(0, stage.rows())?, *write)?;
            }
        }
        if let (Some(by_step), Some(Some((d_peepholes, write)))) =
            (&d.peepholes, &d_weights.peepholes)
        {
            sum_rows(op, by_step, d_peepholes, *write)?;
        }
        let CellWeights { weight_hh, bias_hh, weight_hr, peepholes, .. } = &mut self.d_weights;
        [Some(weight_hh), bias_hh.as_mut(), weight_hr.as_mut(), peepholes.as_mut()]
            .into_iter()
            .flatten()
            .for_each(|target| drop(next_write(target)));

        let [is_first_block, _] = block.bounds(&(0..stack.shape.steps));
        let (d_hidden, d_cell) = (d.hidden.last()?, d.cells.last()?);
        if !is_first_block || self.d_first[0].is_some() {
            let weights = self.weights.weight_hh.slice(0, stack.stages()[0].rows())?;
            Product::new(&d.sums[0].last()?, &weights, stack.precision()).record(
                op,
                &d_hidden,
                Write::Add,
            )?;
        }
        // Copies, so that the histories can go.
        let next = if is_first_block { self.d_first.clone() } else { state_scratch(op, stack)? };
        for (part, next) in [d_hidden, d_cell].iter().zip(&next) {
            next.iter().try_for_each(|next| record_copy(op, part, next, Write::Set))?;
        }
        self.d_state = next;
        Ok(())
    }
}

/// The backward pass starts a block where the forward pass ended it.
fn opens_block(job: &Job) -> bool {
    job.bounds(&job.block)[1]
}

/// How to write a gradient now. Later blocks add to it.
fn next_write(target: &mut Target) -> Target {
    target.as_mut().map(|(tensor, write)| (tensor.clone(), std::mem::replace(write, Write::Add)))
}

fn start_from_zero(op: &mut Operation<'_>, target: &mut Target) -> Result<()> {
    match next_write(target) {
        Some((tensor, Write::Set)) => fill(op, &tensor, 0u8),
        _ => Ok(()),
    }
}

/// Sums dense `[steps, batch, padded width]` into a bias's gradient.
fn sum_rows(op: &mut Operation<'_>, padded: &Tensor, d_bias: &Tensor, write: Write) -> Result<()> {
    let sizes = [1, padded.shape()[0] * padded.shape()[1], padded.shape()[2]];
    if sizes[2] == d_bias.len() {
        return record_sum(op, padded, d_bias, sizes, write);
    }
    let sums = op.scratch(DType::F32, &sizes[2..])?;
    record_sum(op, padded, &sums, sizes, Write::Set)?;
    record_copy(op, &sums.slice(0, ..d_bias.len())?, d_bias, write)
}

fn without_padding(op: &mut Operation<'_>, stack: &Stack, job: &Job, x: &Tensor) -> Result<Tensor> {
    let Some(lengths) = &stack.lengths else { return Ok(x.clone()) };
    let cleared = op.scratch(DType::F32, x.shape())?;
    record_copy(op, x, &cleared, Write::Set)?;
    let kernel = clear_padding::Kernel {
        x: &cleared,
        lengths,
        count: x.len(),
        batch: x.shape()[1],
        width: x.shape()[2],
        first_time: job.times.start,
    };
    op.launch(kernel, Grid::items(x.len(), clear_padding::THREADS))?;
    Ok(cleared)
}
