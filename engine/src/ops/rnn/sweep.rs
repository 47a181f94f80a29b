//! The dispatches of a sweep, and the arguments that they have in both passes.

use std::ops::Range;

use vkseq_shaders::matmul::needed;
use vkseq_shaders::rnn::{norm, place, sweep};

use super::history::History;
use super::stack::{Job, Lengths, Stack};
use super::tiling::{Path, Tiling, Work};
use super::{RecurrentPath, SweepPlan};
use crate::architecture::{Polling, Scheduling};
use crate::kernel::copy::{Write, record_fill};
use crate::ops::Precision;
use crate::ops::matmul::Product;
use crate::record::Grid;
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// How a resident sweep calls for its rescue.
pub(super) struct Alarm {
    flag: Tensor,
    report: Tensor,
}

impl Alarm {
    pub fn new(rec: &mut Recorder, plan: &SweepPlan) -> Result<Option<Self>> {
        if plan.rescue.is_none() {
            return Ok(None);
        }
        let flag = rec.scratch(DType::U32, &[1])?;
        record_fill(rec, &flag, 0u32)?;
        Ok(Some(Self { flag, report: rec.rescue_slot()? }))
    }
}

/// One dispatch of a sweep: a stage, over some steps of a chunk.
pub(super) struct Span {
    /// The stage whose sums it takes.
    pub stage: usize,
    pub steps: Range<usize>,
    /// Absent for a norm.
    products: Option<(Work, Tiling)>,
}

impl SweepPlan {
    /// The dispatches for a chunk of `steps`, with the stages in this order.
    pub(super) fn spans(
        &self,
        device: &Capabilities,
        steps: usize,
        order: impl Iterator<Item = usize> + Clone,
    ) -> Vec<Span> {
        let span = |stage, steps| Span { stage, steps, products: self.tilings[stage] };
        if self.path == RecurrentPath::Stepwise {
            let of_step = |step| order.clone().map(move |stage| span(stage, step..step + 1));
            return (0..steps).flat_map(of_step).collect();
        }
        let rescue = self.tilings[0].zip(self.rescue).map(|((work, _), rescue)| Span {
            products: Some((work, rescue)),
            ..span(0, 0..steps)
        });
        // Each prefix finds the messages of all but its last step there already.
        let shortest = if device.resident_in_turn && rescue.is_some() { 1 } else { steps };
        (shortest..=steps).map(|end| span(0, 0..end)).chain(rescue).collect()
    }
}

/// The rows and the steps that a sweep is taken through at one time.
pub(super) struct Chunk<'a> {
    pub batch: usize,
    pub times: Range<usize>,
    pub lengths: Option<&'a Lengths>,
    /// How many other sweeps run at the same time.
    pub beside: usize,
}

impl Stack {
    pub fn chunk(&self, job: &Job) -> Chunk<'_> {
        let beside = self.plan.sweeps(&self.shape, &self.options) - 1;
        Chunk {
            batch: self.shape.batch,
            times: job.times.clone(),
            lengths: self.lengths.as_ref(),
            beside,
        }
    }
}

/// How a dispatch gets its sums.
pub(super) enum Source<'a> {
    Products {
        sweep: sweep::Arguments<&'a Tensor>,
        matrices: bool,
    },
    /// The general product has made them, unless the step is past the rows that are live.
    Given {
        sums: Tensor,
        needed: needed::Arguments<&'a Tensor>,
        halves: bool,
    },
    Norm(norm::Arguments<&'a Tensor>),
}

impl Span {
    /// `y` is the output, or its gradient.
    pub fn place<'a>(
        &self,
        chunk: &Chunk<'a>,
        units: usize,
        outgoing: &'a History,
        y: Option<&Tensor>,
    ) -> place::Arguments<&'a Tensor> {
        place::Arguments {
            span: [self.steps.start, self.steps.end],
            steps: chunk.times.len(),
            first_time: chunk.times.start,
            reversed: outgoing.reversed.into(),
            batch: chunk.batch,
            units,
            opens: self.stage == 0,
            lengths: chunk.lengths.map(|lengths| &lengths.checked),
            has_lengths: chunk.lengths.is_some(),
            outgoing: &outgoing.slots,
            outgoing_width: outgoing.pitch(),
            y_strides: y.map_or([0; 2], |y| [y.strides()[0], y.strides()[1]]),
        }
    }

    /// Records the step's product too, if that is a dispatch of its own. `packed` has the weights of each stage.
    pub fn source<'a>(
        &self,
        rec: &mut Recorder,
        chunk: &Chunk<'a>,
        packed: &'a [Option<Tensor>],
        incoming: &'a History,
        alarm: Option<&'a Alarm>,
    ) -> Result<(Source<'a>, Grid)> {
        let (Some((work, tiling)), Some(weights)) = (&self.products, &packed[self.stage]) else {
            let norm = norm::Arguments {
                incoming: &incoming.slots,
                incoming_width: incoming.pitch(),
                unit_count: incoming.width,
            };
            return Ok((Source::Norm(norm), Grid::groups(incoming.slots.shape()[1])));
        };
        if tiling.path == Path::Product {
            let (sums, needed) = self.product(rec, chunk, weights, incoming)?;
            let source = Source::Given { sums, needed, halves: work.side.is_some() };
            return Ok((source, Grid::groups(tiling.groups[0])));
        }
        let device = rec.capabilities();
        let sweep = sweep::Arguments {
            weights,
            weight_units: weights.shape()[1],
            weight_vectors: weights.shape()[2] * weights.dtype().size() / 16,
            incoming: &incoming.slots,
            vectors: incoming.pitch() * incoming.slots.dtype().size() / 16,
            flag: alarm.map(|alarm| &alarm.flag),
            report: alarm.map(|alarm| &alarm.report),
            spins: spins(device),
            atomic_messages: tiling.path == Path::Resident
                && device.architecture.polling >= Polling::Atomic,
            polls_by_writing: device.architecture.polling == Polling::ReadModifyWrite,
            pause: work.pause(tiling),
            one_workgroup: tiling.path == Path::OneWorkgroup,
            resident: tiling.path == Path::Resident,
            rescue: tiling.path == Path::Rescue,
            several_tiles: tiling.tiles > 1,
            rows: tiling.rows,
            full_tiles: work.batch.is_multiple_of(tiling.rows),
            tile_units: tiling.tile_units,
            lane_group: tiling.lane_group,
            splits: tiling.splits,
            width: tiling.width,
            depth: tiling.depth,
            partly_held: tiling.streamed > 0,
            streamed: tiling.streamed,
            ahead: tiling.ahead,
            lane_groups_finish: tiling.lane_groups_finish,
            k_tiles: tiling.k_tiles,
            held_k_tiles: if tiling.holds_weights() { tiling.k_tiles } else { 1 },
            tiles: tiling.tiles,
            has_tiles: tiling.tiles > 1,
            subgroups: device.subgroup_size.is_some(),
            lanes: device.subgroup_size.unwrap_or(1),
            small_matrices: work.side == Some(8),
        };
        // A small batch takes as long as it takes to read the weights.
        const FEWEST_ROWS: usize = 8;
        let flops = self.steps.len() * Work { batch: work.batch.max(FEWEST_ROWS), ..*work }.flops();
        let share = if tiling.path == Path::Resident { tiling.share(&device.into()) } else { 0.0 };
        let grid = Grid::new(tiling.groups[0], tiling.groups[1], 1).flops(flops).resident(share);
        let grid = grid.in_series(self.steps.len());
        Ok((Source::Products { sweep, matrices: work.side.is_some() }, grid))
    }

    fn product<'a>(
        &self,
        rec: &mut Recorder,
        chunk: &Chunk<'a>,
        weights: &Tensor,
        incoming: &History,
    ) -> Result<(Tensor, needed::Arguments<&'a Tensor>)> {
        let ([columns, width], batch) = (weights.sizes(), chunk.batch);
        let time =
            if incoming.reversed { chunk.times.len() - self.steps.end } else { self.steps.start };
        let messages = incoming.by_time(self.stage > 0)?.select(0, time)?.slice(1, ..width)?;
        let sums = rec.scratch(DType::F32, &[batch, columns])?;
        // In the backward pass, a live step still sends to the one after it.
        let first_row = (chunk.times.start + time).saturating_sub(1) * batch;
        let live_rows = chunk.lengths.map(|lengths| &lengths.live_rows);
        Product::new(&messages, &weights.transpose(0, 1)?, Precision::default())
            .beside(chunk.beside)
            .up_to_row(live_rows, first_row)
            .record(rec, &sums, Write::Set)?;
        Ok((sums, needed::Arguments { needed_rows: live_rows, first_row }))
    }
}

/// How often a resident thread looks for its messages before it calls for the rescue: about 10 ms
/// on a GPU, and hardly at all where groups take turns.
fn spins(device: &Capabilities) -> usize {
    if device.architecture.scheduling == Scheduling::InTurn || device.loop_turns.is_some() {
        sweep::SPINS_BETWEEN_LOOKS
    } else {
        20_000
    }
}
