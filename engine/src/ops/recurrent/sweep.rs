//! The part of a dispatch that `recurrent/sweep.wgsl` reads, forward and backward alike.

use std::ops::Range;

use vkseq_shaders::recurrent::forward as kernel;

use super::tiling::{Tiling, Work};
use super::{RecurrentPath, SweepPlan};
use crate::ops::copy::{Write, record_copy};
use crate::ops::fill;
use crate::ops::matmul::in_packets;
use crate::record::Grid;
use crate::{Capabilities, DType, DeviceKind, Recorder, Result, Tensor};

/// A stage's weights as its tiling reads them: `[gates, units, inbox]` in f32, and in f16 with each
/// cooperative matrix in one piece.
pub(super) fn pack(
    rec: &mut Recorder,
    matrix: &Tensor,
    work: &Work,
    tiling: &Tiling,
) -> Result<Tensor> {
    let (gates, inbox) = (work.gates, work.padded_inbox());
    let Some(side) = work.side else {
        return dense_packets(rec, matrix)?.reshape(&[gates, work.units, inbox]);
    };
    let mut matrix = matrix.reshape(&[gates, work.units, work.inbox])?;
    let shape = [gates, work.units.next_multiple_of(tiling.tile_units), inbox];
    if matrix.shape() != shape {
        let padded = rec.scratch(DType::F16, &shape)?;
        fill(rec, &padded, 0u8)?;
        record_copy(rec, &matrix, &padded.view(matrix.shape(), padded.strides(), 0)?, Write::Set)?;
        matrix = padded;
    }
    let tiles =
        matrix.reshape(&[gates, shape[1] / side, side, inbox / side, side])?.transpose(2, 3)?;
    let packed = rec.scratch(DType::F16, tiles.shape())?;
    record_copy(rec, &tiles, &packed, Write::Set)?;
    packed.reshape(&shape)
}

/// A matrix as dense f32, with its rows padded to whole packets.
pub(super) fn dense_packets(rec: &mut Recorder, matrix: &Tensor) -> Result<Tensor> {
    let packets = in_packets(rec, matrix, DType::F32)?;
    if packets.is_dense() {
        return Ok(packets);
    }
    let dense = rec.scratch(DType::F32, packets.shape())?;
    record_copy(rec, &packets, &dense, Write::Set)?;
    Ok(dense)
}

/// How a resident sweep calls for its rescue.
pub(super) struct Alarm {
    pub flag: Tensor,
    pub report: Tensor,
}

impl Alarm {
    pub fn new(rec: &mut Recorder, plan: &SweepPlan) -> Result<Option<Self>> {
        if plan.rescue.is_none() {
            return Ok(None);
        }
        let flag = rec.scratch(DType::U32, &[1])?;
        fill(rec, &flag, 0u32)?;
        Ok(Some(Self { flag, report: rec.rescue_slot()? }))
    }
}

/// One dispatch of a sweep.
pub(super) struct Turn {
    /// The stage whose sums it takes.
    pub stage: usize,
    pub span: Range<usize>,
    /// Absent for a norm.
    pub products: Option<(Work, Tiling)>,
}

impl SweepPlan {
    /// The dispatches for `steps`, with the stages in this order.
    pub(super) fn turns(&self, steps: usize, order: &[usize]) -> Vec<Turn> {
        let turn = |stage, span| Turn { stage, span, products: self.tilings[stage] };
        if self.path == RecurrentPath::Stepwise {
            return (0..steps)
                .flat_map(|step| order.iter().map(move |&stage| turn(stage, step..step + 1)))
                .collect();
        }
        let rescue = self.tilings[0].zip(self.rescue).map(|((work, _), rescue)| Turn {
            products: Some((work, rescue)),
            ..turn(0, 0..steps)
        });
        [turn(0, 0..steps)].into_iter().chain(rescue).collect()
    }
}

impl Tiling {
    pub(super) fn grid(&self, device: &Capabilities, work: &Work, steps: usize) -> Grid {
        // A small batch takes as long as it takes to read the weights.
        const FEWEST_ROWS: usize = 8;
        let flops = steps * Work { batch: work.batch.max(FEWEST_ROWS), ..*work }.flops();
        let grid = Grid::new(self.groups[0], self.groups[1], 1).flops(flops);
        if self.mode == kernel::RESIDENT { grid.resident(self.share(device)) } else { grid }
    }
}

/// How often a resident thread looks for its messages before it calls for the rescue: about 10 ms
/// on a GPU. A CPU driver does not run the groups together, so waiting is no use there.
pub(super) fn spins(device: &Capabilities) -> usize {
    if device.kind == DeviceKind::Cpu || device.loop_turns.is_some() {
        kernel::SPINS_BETWEEN_LOOKS
    } else {
        20_000
    }
}

/// Dispatches one `Turn`, on `$sweep` or for a norm on `$norm`. Both take the fields in braces.
macro_rules! dispatch_turn {
    ($rec:expr, $turn:expr, $packed:expr, $alarm:expr, $inbox:expr, $sweep:ident { $($extra:ident: $extra_value:expr),* }, $norm:ident { $($own:ident: $own_value:expr),* }, { $($field:ident: $value:expr),* $(,)? }) => {{
        let (turn, inbox): (&$crate::ops::recurrent::sweep::Turn, &$crate::ops::recurrent::tapes::Tape) = ($turn, $inbox);
        let span = [turn.span.start, turn.span.end];
        if let (Some((work, tiling)), Some(weights)) = (&turn.products, &$packed[turn.stage]) {
            let device = $rec.capabilities();
            let held_slabs = if tiling.holds_weights() { tiling.slabs } else { 1 };
            let kernel = $sweep::Kernel {
                span,
                weights,
                held_slabs,
                inbox: &inbox.slots,
                packets: inbox.pitch() * inbox.slots.dtype().size() / 16,
                weight_units: weights.shape()[1],
                flag: $alarm.as_ref().map(|alarm| &alarm.flag),
                report: $alarm.as_ref().map(|alarm| &alarm.report),
                spins: $crate::ops::recurrent::sweep::spins(device),
                mode: tiling.mode,
                rows: tiling.rows,
                tile_units: tiling.tile_units,
                team: tiling.team,
                splits: tiling.splits,
                width: tiling.width,
                depth: tiling.depth,
                takes_turns: tiling.turns > 1,
                pause: work.pause(tiling),
                turns: tiling.turns,
                rounds: tiling.slabs / held_slabs,
                subgroups: device.subgroup_size.is_some(),
                lanes: device.subgroup_size.unwrap_or(1),
                matrices: work.side.is_some(),
                small_matrices: work.side == Some(8),
                $($extra: $extra_value,)*
                $($field: $value),*
            };
            let grid = tiling.grid(device, work, turn.span.len());
            $rec.dispatch(kernel, grid)
        } else {
            let kernel = $norm::Kernel { span, inbox: &inbox.slots, inbox_width: inbox.pitch(), $($own: $own_value,)* $($field: $value),* };
            $rec.dispatch(kernel, $crate::record::Grid::groups(inbox.slots.shape()[1]))
        }
    }};
}
pub(super) use dispatch_turn;
