//! The forward kernels. The table is dense, and `y` dense f32.

use vkseq_shaders::index::{bag, embedding as lookup};

use super::ids::Ids;
use super::{FLOPS_PER_ELEMENT, most_ids, shards};
use crate::kernel::operation::is_wide;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

pub(super) fn record(rec: &mut Recorder, table: &Tensor, ids: &Ids, y: &Tensor) -> Result<()> {
    let (width, positions) = (table.shape()[1], ids.ids.len());
    // Several quads a thread keep loads in flight behind the wait for the id, as long as a warp's
    // worth of threads still runs along the row.
    let quads = (width / (4 * 32)).clamp(1, 3);
    let row_threads = width.div_ceil(4 * quads).max(1);
    for (table, rows) in &shards(rec, table)? {
        let faults = ids.faults(rec)?;
        let kernel = lookup::Kernel {
            table,
            y,
            positions,
            width,
            quads,
            row_threads,
            ids: &ids.ids,
            id_type: ids.ids.dtype().code(),
            count: ids.count.as_ref(),
            count_type: ids.count_type(),
            fault: faults.id.as_ref(),
            count_fault: faults.count.as_ref(),
            table_rows: ids.table_rows,
            first_row: rows.start,
            end_row: rows.end,
            half: table.dtype() == DType::F16,
            wide: is_wide(width, [table, y]),
        };
        rec.launch(kernel, Grid::items(positions * row_threads, lookup::THREADS))?;
    }
    Ok(())
}

pub(super) fn record_bags(rec: &mut Recorder, table: &Tensor, ids: &Ids, y: &Tensor) -> Result<()> {
    let Some(bags) = &ids.bags else { return Ok(()) };
    let (width, positions) = (table.shape()[1], ids.ids.len());
    // One bag may hold every id, and one thread walks it, so a dispatch takes only so many.
    let window = rec.capabilities().loop_turns.map_or(1 << 20, |turns| turns / 8);
    let window = window.min(most_ids(rec, width));
    let padding_before = ids.padding_before(rec)?;
    for (shard, (table, rows)) in shards(rec, table)?.iter().enumerate() {
        for first in (0..positions.max(1)).step_by(window) {
            let faults = ids.faults(rec)?;
            let kernel = bag::Kernel {
                table,
                y,
                positions,
                width,
                ids: &ids.ids,
                id_type: ids.ids.dtype().code(),
                count: ids.count.as_ref(),
                count_type: ids.count_type(),
                offsets: &bags.offsets,
                offset_type: bags.offsets.dtype().code(),
                scales: bags.scales.as_ref(),
                bags: bags.offsets.len(),
                mean: bags.mean,
                skipped_id: ids.skipped_id(),
                padding_before: padding_before.as_ref(),
                fault: faults.id.as_ref(),
                count_fault: faults.count.as_ref(),
                offset_fault: faults.offset.as_ref(),
                table_rows: ids.table_rows,
                first_row: rows.start,
                end_row: rows.end,
                window: [first, first + window],
                accumulate: shard > 0 || first > 0,
                half: table.dtype() == DType::F16,
                wide: is_wide(width, [table, y]),
            };
            let taken = window.min(positions - first);
            let grid = Grid::items(bags.offsets.len() * width.div_ceil(4).max(1), bag::THREADS);
            let grid = grid.at_least(taken * width * FLOPS_PER_ELEMENT);
            rec.launch(kernel, grid.in_series(taken / bag::IN_FLIGHT))?;
        }
    }
    Ok(())
}
