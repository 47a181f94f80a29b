//! The memory that a sweep runs along, and what training keeps of it.

use std::ops::Range;

use super::cell::mirrored;
use super::stack::{Job, Stack};
use super::{CellWeights, RecurrentPath, SweepPlan};
use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::tensor::Identity;
use crate::{DType, Recorder, Result, Tensor, f16};

/// What a training forward pass leaves for [`recurrent_backward`](super::recurrent_backward).
///
/// The forward pass allocates it, and reuses its memory when it is passed again for the same sizes.
/// It is not scratch, so the two passes may be in different programs.
#[derive(Debug, Default)]
pub struct Saved {
    pub(super) pass: Option<Pass>,
    /// All that `pass` holds, in the order in which it was asked for.
    pub(super) memory: Vec<Tensor>,
    pub(super) is_scratch: bool,
}

impl Saved {
    /// For a graph, which records both passes at once and sees to it that they read the same values.
    pub(crate) fn in_scratch() -> Self {
        Self { is_scratch: true, ..Self::default() }
    }
}

#[derive(Debug)]
pub(super) struct Pass {
    pub stack: Stack,
    /// For each sweep, over the whole sequence.
    pub histories: Vec<Histories>,
    /// The input of each layer but the first.
    pub inputs: Vec<Tensor>,
    /// What the forward pass read. The backward pass must be given the same.
    pub x: Identity,
    pub weights: Vec<Identity>,
}

/// In the order in which [`Pass`] has them.
pub(super) fn identities(weights: &[CellWeights]) -> Vec<Identity> {
    weights.iter().flat_map(CellWeights::named).map(|(_, weight)| weight.identity()).collect()
}

/// `[steps + 1, batch, padded width]`. A step reads one slot and writes the next in its direction.
#[derive(Clone, Debug)]
pub(super) struct History {
    pub slots: Tensor,
    pub width: usize,
    pub reversed: bool,
}

/// Gives a dense tensor of a type and a shape.
pub(super) type Allocate<'a> = dyn FnMut(DType, &[usize]) -> Result<Tensor> + 'a;

impl History {
    /// For a state that only its own thread reads.
    pub fn of_states(
        allocate: &mut Allocate<'_>,
        [steps, batch, width]: [usize; 3],
        reversed: bool,
    ) -> Result<Self> {
        Ok(Self { slots: allocate(DType::F32, &[steps + 1, batch, width])?, width, reversed })
    }

    /// For the messages of all stages, with a row for each head.
    pub fn of_messages(
        allocate: &mut Allocate<'_>,
        plan: &SweepPlan,
        [steps, batch]: [usize; 2],
        reversed: bool,
    ) -> Result<Self> {
        let width = plan.pitch();
        let slots = allocate(plan.message_type(), &[steps + 1, batch * plan.heads, width])?;
        Ok(Self { slots, width, reversed })
    }

    /// Of those, the messages that one stage multiplies. The first stage's are the state.
    pub fn block(&self, plan: &SweepPlan, stage: usize) -> Result<Self> {
        let columns = plan.blocks().nth(stage).expect("there is such a stage");
        let width = plan.stages[stage].incoming();
        Ok(Self { slots: self.slots.slice(2, columns)?, width, ..*self })
    }

    pub fn pitch(&self) -> usize {
        self.slots.shape()[2]
    }

    fn steps(&self) -> usize {
        self.slots.shape()[0] - 1
    }

    /// The slot that the last step writes, without its padding.
    pub fn last(&self) -> Result<Tensor> {
        self.slots.select(0, if self.reversed { 0 } else { self.steps() })?.slice(1, ..self.width)
    }

    /// For each time, the slot that its step writes or the one that it reads, with the padding.
    pub fn by_time(&self, written: bool) -> Result<Tensor> {
        let start = usize::from(written != self.reversed);
        self.slots.slice(0, start..start + self.steps())
    }

    /// `by_time` as `[steps * batch, width]`.
    pub fn as_matrix(&self, written: bool) -> Result<Tensor> {
        let rows = self.steps() * self.slots.shape()[1];
        self.by_time(written)?.reshape(&[rows, self.pitch()])?.slice(1, ..self.width)
    }

    /// Fills the messages that a resident sweep waits for with the sentinel of `rnn/waiting.wgsl`, and clears their padding.
    pub fn mark_unwritten(&self, rec: &mut Recorder, plan: &SweepPlan) -> Result<()> {
        match self.slots.dtype() {
            _ if plan.path != RecurrentPath::Resident => {}
            DType::F16 => record_fill(rec, &self.by_time(true)?, f16::from_bits(u16::MAX))?,
            _ => record_fill(rec, &self.by_time(true)?, f32::from_bits(u32::MAX))?,
        }
        (0..plan.stages.len()).filter(|&stage| plan.stages[stage].has_products()).try_for_each(
            |stage| {
                let block = self.block(plan, stage)?;
                record_fill(rec, &block.by_time(true)?.slice(2, block.width..)?, 0u8)
            },
        )
    }

    /// The slot that the first step reads, with its padding.
    pub fn first(&self) -> Result<Tensor> {
        self.slots.select(0, if self.reversed { self.steps() } else { 0 })
    }

    /// Sets the first slot to `state`, or to zeros.
    pub fn start_from(&self, rec: &mut Recorder, state: Option<&Tensor>) -> Result<()> {
        let first = self.first()?;
        let Some(state) = state.filter(|_| self.width > 0) else {
            return record_fill(rec, &first, 0u8);
        };
        record_fill(rec, &first.slice(1, self.width..)?, 0u8)?;
        record_copy(rec, state, &first.slice(1, ..self.width)?, Write::Set)
    }

    pub fn cut(&self, times: &Range<usize>) -> Result<Self> {
        Ok(Self { slots: self.slots.slice(0, times.start..=times.end)?, ..*self })
    }
}

/// The histories of a forward sweep.
#[derive(Clone, Debug)]
pub(super) struct Histories {
    pub messages: History,
    pub cells: History,
    /// `[steps, batch, saved * hidden]`, where the backward pass or a later stage needs them.
    pub saved: Option<Tensor>,
}

impl Histories {
    pub fn new(
        allocate: &mut Allocate<'_>,
        stack: &Stack,
        steps: usize,
        reversed: bool,
        trains: bool,
    ) -> Result<Self> {
        let (batch, cell) = (stack.shape.batch, stack.options.cell.description());
        Ok(Self {
            messages: History::of_messages(allocate, &stack.plan.sweep, [steps, batch], reversed)?,
            cells: History::of_states(allocate, [steps, batch, stack.cell_width()], reversed)?,
            saved: (trains || cell.stages.len() > 1)
                .then(|| allocate(DType::F32, &[steps, batch, cell.saved * stack.shape.hidden]))
                .transpose()?,
        })
    }

    /// A job's part of histories for the whole sequence.
    pub fn cut(&self, job: &Job) -> Result<Self> {
        Ok(Self {
            messages: self.messages.cut(&job.times)?,
            cells: self.cells.cut(&job.times)?,
            saved: self.saved.as_ref().map(|saved| job.steps_of(saved)).transpose()?,
        })
    }
}

/// The histories of a backward sweep over a block.
#[derive(Clone, Debug)]
pub(super) struct Gradients {
    /// Of the sums of all parts.
    pub messages: History,
    /// Where the cell has such a gradient. Others share that of the first stage's sums.
    pub from_input: Option<Tensor>,
    /// For each step and row, where that gradient is wanted.
    pub peepholes: Option<Tensor>,
    pub hidden: History,
    pub cells: History,
}

impl Gradients {
    pub fn new(rec: &mut Recorder, stack: &Stack, block: &Job, of_peepholes: bool) -> Result<Self> {
        let (steps, batch, reversed) = (block.times.len(), stack.shape.batch, !block.reversed);
        let cell = stack.options.cell.description();
        let peepholes = of_peepholes
            .then(|| stack.scratch(rec, block, DType::F32, cell.peepholes * stack.shape.hidden))
            .transpose()?;
        let from_input = cell
            .has_input_gradient
            .then(|| stack.scratch(rec, block, stack.message_type(), stack.gate_width()))
            .transpose()?;
        let allocate = &mut |dtype, shape: &[usize]| rec.scratch(dtype, shape);
        Ok(Self {
            messages: History::of_messages(allocate, &stack.plan.sweep, [steps, batch], reversed)?,
            from_input,
            peepholes,
            hidden: History::of_states(allocate, [steps, batch, stack.shape.output()], reversed)?,
            cells: History::of_states(allocate, [steps, batch, stack.cell_width()], reversed)?,
        })
    }

    /// The part of one of the block's jobs.
    pub fn cut(&self, job: &Job) -> Result<Self> {
        let times = &(job.times.start - job.block.start..job.times.end - job.block.start);
        let [from_input, peepholes] = [&self.from_input, &self.peepholes]
            .map(|by_time| by_time.as_ref().map(|own| own.slice(0, times.clone())).transpose());
        Ok(Self {
            messages: self.messages.cut(times)?,
            from_input: from_input?,
            peepholes: peepholes?,
            hidden: self.hidden.cut(times)?,
            cells: self.cells.cut(times)?,
        })
    }

    /// Of the sums of one part of a step.
    pub fn of_sums(&self, stack: &Stack, part: usize) -> Result<History> {
        self.messages.block(&stack.plan.sweep, mirrored(part, stack.plan.parts.len()))
    }

    /// Of the projected inputs, as `[steps, batch, padded width]`.
    pub fn of_gates(&self, stack: &Stack) -> Result<Tensor> {
        self.from_input.clone().map_or_else(|| self.of_sums(stack, 0)?.by_time(true), Ok)
    }
}
