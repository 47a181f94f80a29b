//! A cell whose arithmetic is formulas, as `rnn/unit_formula.wgsl` describes it, on the paths of the built-in ones.

use std::ops::Range;

use vkseq_shaders::rnn::{formula, formula_cells, unit_formula};

use super::cell::Stage;
use super::history::History;
use super::packing::pack;
use super::sweep::{Alarm, Chunk, Source};
use super::{RecurrentPath, RecurrentShape, SweepPlan};
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::{Operation, operation};
use crate::ops::{Formulas, Precision};
use crate::{Capabilities, DType, Recorder, Result, Tensor};

#[derive(Debug)]
pub struct FormulaCell {
    pub(crate) formulas: Formulas,
    pub(crate) units: usize,
    /// How many of the stored values the next step reads.
    pub(crate) states: usize,
    pub(crate) reverse: bool,
    pub(crate) plan: SweepPlan,
}

/// What the plan of a cell depends on.
#[derive(Clone, Copy)]
pub struct CellSize {
    pub steps: usize,
    /// Sweeps that have weights of their own, and run side by side.
    pub heads: usize,
    pub batch: usize,
    /// Of one head. The counts below are for each unit.
    pub units: usize,
    pub sums: usize,
    pub messages: usize,
    pub inputs: usize,
    /// States and parameters.
    pub carried: usize,
}

impl CellSize {
    pub fn plan(
        self,
        device: &Capabilities,
        precision: Precision,
        wanted: Option<RecurrentPath>,
    ) -> Result<SweepPlan> {
        let Self { steps, heads, batch, units, sums, messages, inputs, carried } = self;
        let shape = RecurrentShape::new(steps, batch, 0, units);
        let stage = Stage::of_formulas(sums, units, messages * units);
        // Tiles leave room for a built-in cell, which has fewer values in its registers.
        let mut device = device.clone();
        device.architecture.overheads.cell += carried + inputs;
        let mut plan = SweepPlan::of_stage(&device, &shape, stage, heads, precision, wanted)?;
        for (work, tiling) in plan.tilings.iter_mut().flatten() {
            tiling.ahead = (tiling.ahead * work.inputs() / inputs.max(1))
                .clamp(tiling.ahead.min(1), tiling.ahead);
        }
        Ok(plan)
    }
}

/// What all chunks of a sweep share.
struct Sweep {
    weights: [Option<Tensor>; 1],
    parameters: Option<Tensor>,
    /// This step's inputs, and the next one's.
    sequences: [Option<Tensor>; 2],
    stored: History,
    messages: History,
    /// How many other heads there are.
    beside: usize,
}

impl FormulaCell {
    pub(crate) const MOST_SUMS: usize = 4;
    pub(crate) const MOST_OF_A_KIND: usize = unit_formula::MOST_OF_A_KIND;

    /// It reads the weights, the first messages, the first stored values, the parameters, the inputs, and those
    /// that a step reads of the next. It leaves the messages and the stored values in `[steps + 1, batch, _]`.
    /// All have the heads as a first axis.
    pub(crate) fn record(
        &self,
        rec: &mut Recorder,
        given: &[Option<Tensor>],
        [messages, stored]: [&Tensor; 2],
    ) -> Result<()> {
        let heads = messages.shape()[0];
        (0..heads).try_for_each(|head| {
            let own =
                given.iter().map(|all| all.as_ref().map(|all| all.select(0, head)).transpose());
            let (messages, stored) = (messages.select(0, head)?, stored.select(0, head)?);
            self.record_head(
                rec,
                heads - 1,
                &own.collect::<Result<Vec<_>>>()?,
                [&messages, &stored],
            )
        })
    }

    fn record_head(
        &self,
        rec: &mut Recorder,
        beside: usize,
        given: &[Option<Tensor>],
        [messages, stored]: [&Tensor; 2],
    ) -> Result<()> {
        let (
            [Some(weights), Some(first_messages), first_stored, parameters, own, upcoming],
            [Some((work, tiling))],
        ) = (given, &self.plan.tilings[..])
        else {
            unreachable!("a cell has one product")
        };
        operation(rec, "cell", |op| {
            given.iter().flatten().try_for_each(|input| op.input("inputs", input).map(drop))?;
            let [slots, batch, width] = messages.sizes();
            let (dtype, padded) =
                (if work.side.is_some() { DType::F16 } else { DType::F32 }, work.padded_incoming());
            let is_direct = (dtype, padded) == (DType::F32, width);
            let own_messages = if is_direct {
                op.target(messages, dtype)?
            } else {
                op.scratch(dtype, &[slots, batch, padded])?
            };
            let history = |slots, width| History { slots, width, reversed: self.reverse };
            let [own, upcoming] =
                [own, upcoming].map(|all| all.as_ref().map(|all| in_rows(op, all)).transpose());
            let sweep = Sweep {
                weights: [Some(pack(op, weights, work, tiling)?)],
                parameters: parameters.as_ref().map(|all| op.dense(all, DType::F32)).transpose()?,
                sequences: [own?, upcoming?],
                stored: history(op.target(stored, DType::F32)?, stored.shape()[2]),
                messages: history(own_messages, width),
                beside,
            };
            sweep.messages.mark_unwritten(op, &self.plan)?;
            sweep.messages.start_from(op, Some(first_messages))?;
            sweep.messages.clear_padding(op)?;
            sweep.stored.start_from(op, first_stored.as_ref())?;
            self.chunks(op.capabilities(), &sweep)
                .into_iter()
                .try_for_each(|times| self.take(op, &sweep, times))?;
            if is_direct {
                Ok(())
            } else {
                record_copy(op, &sweep.messages.slots.slice(2, ..width)?, messages, Write::Set)
            }
        })
    }

    /// In the order in which they run.
    fn chunks(&self, device: &Capabilities, sweep: &Sweep) -> Vec<Range<usize>> {
        let steps = sweep.messages.slots.shape()[0] - 1;
        let by_time =
            sweep.sequences.iter().flatten().chain([&sweep.stored.slots, &sweep.messages.slots]);
        let widest = by_time.map(|all| all.len() / all.shape()[0]).fold(1, usize::max);
        let bindable =
            (device.binding_bytes - device.binding_alignment) / (size_of::<f32>() * widest);
        let slowdown =
            if device.loop_turns.is_some() { 1 + self.formulas.loop_turns() / 16 } else { 1 };
        let longest =
            (self.plan.most_steps(device) / slowdown).min(bindable.saturating_sub(2)).max(1);
        let length = steps.div_ceil(steps.div_ceil(longest));
        let mut chunks = Vec::from_iter(
            (0..steps).step_by(length).map(|start| start..steps.min(start + length)),
        );
        if self.reverse {
            chunks.reverse();
        }
        chunks
    }

    fn take(&self, op: &mut Operation<'_>, sweep: &Sweep, times: Range<usize>) -> Result<()> {
        let [slots, batch, _] = sweep.messages.slots.sizes();
        let (messages, stored) = (sweep.messages.cut(&times)?, sweep.stored.cut(&times)?);
        let around = times.start.saturating_sub(1)..(times.end + 1).min(slots - 1);
        let [own, upcoming] = [(0, &times), (1, &around)].map(|(which, range)| {
            sweep.sequences[which].as_ref().map(|all| all.slice(0, range.clone())).transpose()
        });
        let (own, upcoming) = (own?, upcoming?);
        let count = |all: Option<&Tensor>| {
            all.and_then(|all| all.shape().last()).map_or(0, |width| width / self.units)
        };
        let strides =
            |all: Option<&Tensor>| all.map_or([0; 2], |all| [all.strides()[0], all.strides()[1]]);
        let to_next = (times.start - around.start) as isize + if self.reverse { -1 } else { 1 };
        let (alarm, chunk) = (
            Alarm::new(op, &self.plan)?,
            Chunk { batch, times, lengths: None, beside: sweep.beside },
        );
        for span in self.plan.spans(op.capabilities(), chunk.times.len(), 0..1) {
            let unit_formula = unit_formula::Arguments {
                history: Some(&stored.slots).filter(|_| stored.width > 0),
                parameters: sweep.parameters.as_ref(),
                inputs: own.as_ref(),
                upcoming: upcoming.as_ref(),
                input_strides: strides(own.as_ref()),
                upcoming_strides: strides(upcoming.as_ref()),
                upcoming_times: [to_next, around.len() as isize - 1],
                products: self.plan.tilings[0].map_or(0, |(work, _)| work.gates),
                states: self.states,
                parameter_count: count(sweep.parameters.as_ref()),
                input_count: count(own.as_ref()),
                upcoming_count: count(upcoming.as_ref()),
                stored: stored.width / self.units,
                messages: messages.width / self.units,
            };
            let (formulas, place) =
                (self.formulas.arguments(), span.place(&chunk, self.units, &messages, None));
            match span.source(op, &chunk, &sweep.weights, &messages, alarm.as_ref())? {
                (Source::Given { ref sums, needed, halves }, grid) => op.launch(
                    formula_cells::Kernel { formulas, place, unit_formula, sums, needed, halves },
                    grid,
                )?,
                (Source::Products { sweep, matrices }, grid) => op.launch(
                    formula::Kernel { formulas, place, unit_formula, sweep, matrices },
                    grid,
                )?,
                (Source::Norm(_), _) => unreachable!("its one stage is a product"),
            }
        }
        Ok(())
    }
}

/// In f32 and with contiguous rows, where any chunk of it can be bound.
fn in_rows(op: &mut Operation<'_>, sequence: &Tensor) -> Result<Tensor> {
    let is_ready =
        sequence.dtype() == DType::F32 && sequence.strides()[2] == 1 && op.can_bind(sequence);
    if is_ready { Ok(sequence.clone()) } else { op.dense(sequence, DType::F32) }
}
