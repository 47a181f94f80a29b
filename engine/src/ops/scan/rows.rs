//! Scans along the last axis, in a single pass.

use vkseq_shaders::scan::along_rows as kernel;

use super::{Scan, ScanKind};
use crate::architecture::{Polling, Scheduling};
use crate::kernel::operation::is_wide;
use crate::kernel::rows::{MOST_QUADS, RowPlan, prefers_small_kernels};
use crate::ops::fill;
use crate::record::Grid;
use crate::{Capabilities, DType, Recorder, Result, Tensor};

pub(super) struct Plan {
    /// A piece of a row is a tile.
    tiles: RowPlan,
    tiling: usize,
    /// How often a total is polled before it is computed again.
    spins: usize,
}

impl Plan {
    pub fn new(device: &Capabilities, rows: usize, width: usize, kind: ScanKind) -> Self {
        let mut tiles = RowPlan::new(device, rows, width, MOST_QUADS);
        if tiles.pieces == 1 {
            return Self { tiles, tiling: kernel::ONE_TILE, spins: 0 };
        }
        if !prefers_small_kernels(device, width) {
            // Smaller groups, so that many share a core and one's wait hides behind the others' loads.
            tiles.lane_group = 256;
            // Looking back takes about 96 registers, and a quad 9. A product's takes twice as many.
            let quads = (device.architecture.registers.saturating_sub(96) / 9).clamp(2, 16);
            tiles.quads = if kind == ScanKind::Sum { quads } else { quads / 2 };
        }
        (tiles.threads, tiles.pieces) =
            (tiles.lane_group, width.div_ceil(4 * tiles.quads * tiles.lane_group));
        match device.architecture.scheduling {
            Scheduling::InTurn => Self { tiles, tiling: kernel::BY_TICKET, spins: 16 },
            _ => Self { tiles, tiling: kernel::IN_LAUNCH_ORDER, spins: 256 },
        }
    }
}

pub(super) fn record(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    scan: &Scan,
    plan: &Plan,
) -> Result<()> {
    let RowPlan { rows, width, lane_group, threads, quads, pieces: tiles, lanes } = plan.tiles;
    let slots = if tiles == 1 { 0 } else { 1 + rows * (tiles + tiles / lane_group) };
    let totals = &rec.scratch(DType::U32, &[slots, 2])?;
    fill(rec, totals, 0u32)?;
    let kernel = kernel::Kernel {
        x,
        y,
        totals,
        x_is_half: x.dtype() == DType::F16,
        y_is_half: y.dtype() == DType::F16,
        halves: [x, y].iter().any(|tensor| tensor.dtype() == DType::F16),
        rows,
        width,
        tiles,
        lane_group,
        threads,
        quads,
        kind: scan.code(x.dtype()),
        exclusive: scan.exclusive,
        reverse: scan.reverse,
        tiling: plan.tiling,
        spins: plan.spins,
        polls_by_writing: rec.capabilities().architecture.polling == Polling::ReadModifyWrite,
        subgroups: lanes.is_some(),
        lanes: lanes.unwrap_or(1),
        wide: is_wide(width, [x, y]),
    };
    rec.launch(kernel, Grid::items(rows * tiles, threads / lane_group))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, DeviceOptions, FastPath};

    /// The first group to run gets the last tile, finds all before it late, and must sum them itself:
    /// single tiles and, with these small groups, whole blocks.
    #[test]
    fn late_tiles_are_summed_by_those_who_wait_and_give_the_same_bits() {
        for without in [vec![], vec![FastPath::Subgroups]] {
            let device =
                Device::new(&DeviceOptions::default().validate(true).without(without)).unwrap();
            let (lane_group, width) = (64, 150 * 256 + 3);
            let values: Vec<f32> = (0..width).map(|index| (index as f32).sin() + 0.5).collect();
            let x = Tensor::from_slice(&device, &values, &[width]).unwrap();
            let run = |tiling| {
                let y = Tensor::zeros(&device, DType::F32, &[width]).unwrap();
                let lanes = device.capabilities().subgroup_size;
                let tiles = RowPlan {
                    rows: 1,
                    width,
                    lane_group,
                    threads: lane_group,
                    quads: 1,
                    pieces: width.div_ceil(4 * lane_group),
                    lanes,
                };
                device
                    .run(|rec| {
                        record(rec, &x, &y, &Scan::sum(0), &Plan { tiles, tiling, spins: 2 })
                    })
                    .unwrap();
                y.to_vec::<f32>().unwrap()
            };
            let late = run(kernel::LAST_FIRST);
            assert_eq!(late, run(kernel::BY_TICKET));
            let mut sum = 0.0;
            for (&value, &got) in values.iter().zip(&late) {
                sum += f64::from(value);
                assert!((f64::from(got) - sum).abs() <= 1e-6 * sum, "{got} for {sum}");
            }
        }
    }
}
