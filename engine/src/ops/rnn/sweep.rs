//! The dispatches of a sweep, and the arguments that they have in both passes.

use std::ops::Range;

use vkseq_shaders::matmul::needed;
use vkseq_shaders::rnn::{forward_cells, place, sweep};

use super::history::History;
use super::stack::{Job, Lengths, Stack};
use super::stages::Stage;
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

/// One dispatch of a sweep.
pub(super) struct Span<'a> {
    plan: &'a SweepPlan,
    /// The stages that it takes of each step: one, or all.
    pub stages: Range<usize>,
    /// Those, counted through all steps of a chunk.
    turns: Range<usize>,
    /// Absent for statistics alone.
    products: Option<(Work, Tiling)>,
}

impl SweepPlan {
    /// The dispatches for a chunk of `steps`.
    pub(super) fn spans(&self, device: &Capabilities, steps: usize) -> Vec<Span<'_>> {
        let count = self.stages.len();
        let span = |stages, turns, products| Span { plan: self, stages, turns, products };
        if self.path == RecurrentPath::Stepwise {
            let turns = (0..steps * count).map(|turn| (turn % count, turn));
            return turns
                .map(|(stage, turn)| span(stage..stage + 1, turn..turn + 1, self.tilings[stage]))
                .collect();
        }
        let (tile, all) = (self.tilings[0], steps * count);
        let rescue = tile
            .zip(self.rescue)
            .map(|((work, _), rescue)| span(0..count, 0..all, Some((work, rescue))));
        // Each prefix finds the messages of all but its last stage there already.
        let shortest = if device.resident_in_turn && rescue.is_some() { 1 } else { all };
        (shortest..=all).map(|end| span(0..count, 0..end, tile)).chain(rescue).collect()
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
    /// From the general product, unless the step is past the rows that are live, or else from statistics.
    Given {
        sums: Option<Tensor>,
        needed: needed::Arguments<&'a Tensor>,
        row_threads: usize,
        halves: bool,
    },
}

impl Span<'_> {
    fn own_stages(&self) -> &[Stage] {
        &self.plan.stages[self.stages.clone()]
    }

    fn most(&self, of: fn(&Stage) -> usize) -> usize {
        self.own_stages().iter().map(of).fold(0, usize::max)
    }

    /// Whether it has a stage of the chunk's last step.
    pub fn reaches_last_step(&self, chunk: &Chunk<'_>) -> bool {
        self.turns.end.div_ceil(self.plan.stages.len()) == chunk.times.len()
    }

    /// Whether a thread takes the same units from its first stage to the chunk's last.
    pub fn keeps_units(&self) -> bool {
        self.products.is_some_and(|(_, tiling)| tiling.holds_weights() && tiling.tiles == 1)
    }

    pub fn place<'a>(
        &self,
        chunk: &Chunk<'a>,
        messages: &'a History,
    ) -> place::Arguments<&'a Tensor> {
        let (plan, count) = (self.plan, self.plan.stages.len());
        let per_vector = 16 / plan.message_type().size();
        let first_gates = plan.stages.iter().scan(0, |end, stage| {
            Some(std::mem::replace(end, *end + stage.gates()) * usize::from(self.stages.len() > 1))
        });
        place::Arguments {
            span: [self.turns.start, self.turns.end],
            steps: chunk.times.len(),
            first_time: chunk.times.start,
            reversed: messages.reversed.into(),
            batch: chunk.batch,
            heads: plan.heads,
            units: self.most(|stage| stage.units),
            lengths: chunk.lengths.map(|lengths| &lengths.checked),
            has_lengths: chunk.lengths.is_some(),
            outgoing: &messages.slots,
            outgoing_width: plan.heads * messages.pitch(),
            stages: count,
            only_stage: if self.stages.len() == 1 { self.stages.start } else { count },
            statistics: plan
                .stages
                .iter()
                .zip(0..)
                .map(|(stage, bit)| usize::from(!stage.has_products()) << bit)
                .sum(),
            stage_starts: plan.table(|_| true, plan.blocks().map(|block| block.start)),
            stage_vectors: plan
                .table(Stage::has_products, plan.blocks().map(|block| block.len() / per_vector)),
            stage_terms: plan
                .table(|stage| !stage.has_products(), plan.stages.iter().map(Stage::terms)),
            first_gates: plan.table(Stage::has_products, first_gates),
            stage_gates: plan.table(Stage::has_products, plan.stages.iter().map(Stage::gates)),
            products: self.own_stages().iter().map(Stage::gates).sum(),
            gates_at_once: self.most(Stage::gates),
            most_terms: self.most(Stage::terms),
        }
    }

    /// Records the step's product too, if that is a dispatch of its own. `packed` has the weights of each tile.
    pub fn source<'a>(
        &self,
        rec: &mut Recorder,
        chunk: &Chunk<'a>,
        packed: &'a [Option<Tensor>],
        messages: &'a History,
        alarm: Option<&'a Alarm>,
    ) -> Result<(Source<'a>, Grid)> {
        let halves = self.plan.side.is_some();
        let (Some((work, tiling)), Some(weights)) = (&self.products, &packed[self.stages.start])
        else {
            /// Each unit adds up the totals of all these.
            const ROW_THREADS: usize = 64;
            let groups = self.most(|stage| stage.units).div_ceil(forward_cells::THREADS);
            let needed = needed::Arguments { needed_rows: None, first_row: 0 };
            let source = Source::Given { sums: None, needed, row_threads: ROW_THREADS, halves };
            return Ok((source, Grid::groups(chunk.batch * self.plan.heads * groups)));
        };
        if tiling.path == Path::Product {
            let (sums, needed) = self.product(rec, chunk, weights, messages)?;
            let source = Source::Given { sums: Some(sums), needed, row_threads: 1, halves };
            return Ok((source, Grid::groups(tiling.groups[0])));
        }
        let device = rec.capabilities();
        let sweep = sweep::Arguments {
            weights,
            weight_units: weights.shape()[1],
            weight_vectors: weights.shape()[2] * weights.dtype().size() / 16,
            incoming: &messages.slots,
            row_threads: work.row_threads(tiling),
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
        let (steps, heads) = (self.turns.len().div_ceil(self.stages.len()), self.plan.heads);
        let flops = steps * Work { batch: work.batch.max(FEWEST_ROWS), ..*work }.flops();
        let share = if tiling.path == Path::Resident { tiling.share(&device.into()) } else { 0.0 };
        let grid = Grid::new(tiling.groups[0], tiling.groups[1], heads).flops(flops);
        let grid = grid.resident(share * heads as f32).in_series(self.turns.len());
        Ok((Source::Products { sweep, matrices: halves }, grid))
    }

    fn product<'a>(
        &self,
        rec: &mut Recorder,
        chunk: &Chunk<'a>,
        weights: &Tensor,
        messages: &History,
    ) -> Result<(Tensor, needed::Arguments<&'a Tensor>)> {
        let ([columns, width], batch) = (weights.sizes(), chunk.batch);
        let (step, stage) = (self.turns.start / self.plan.stages.len(), self.stages.start);
        let time = if messages.reversed { chunk.times.len() - 1 - step } else { step };
        let by_time = messages.block(self.plan, stage)?.by_time(stage > 0)?;
        let messages = by_time.select(0, time)?.slice(1, ..width)?;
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
