//! Adds rows of `d_y` into the table rows that their ids name.

use std::ops::Range;

use vkseq_shaders::index::{add_atomically, contributions, radix, sum_runs};

use super::ids::Ids;
use super::{FLOPS_PER_ELEMENT, most_ids, shards};
use crate::kernel::copy::Write;
use crate::kernel::operation::is_wide;
use crate::ops::{Scan, scan};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Up to this many elements, atomics take less time than the dispatches of a sort.
const MOST_ATOMIC_ADDS: usize = 1 << 22;

pub(super) struct Scatter<'a> {
    pub table: &'a Tensor,
    pub d_y: &'a Tensor,
    /// Makes it a step of gradient descent.
    pub rate: Option<&'a Tensor>,
    /// With `Set` the table is known to be zero, and need not be read.
    pub write: Write,
}

impl Scatter<'_> {
    pub fn record(&self, rec: &mut Recorder, ids: &Ids) -> Result<()> {
        let entries = list_contributions(rec, ids)?;
        let (count, width) = (ids.ids.len(), self.table.shape()[1]);
        if count * width == 0 || self.d_y.is_empty() {
            return Ok(());
        }
        let shards = shards(rec, self.table)?;
        if rec.capabilities().float_atomics
            && self.table.dtype() == DType::F32
            && count * width <= MOST_ATOMIC_ADDS
        {
            return shards.iter().try_for_each(|(table, rows)| {
                let kernel = add_atomically::Kernel {
                    table,
                    rows: self.d_y,
                    entries: &entries,
                    rate: self.rate,
                    count,
                    width,
                    first_row: rows.start,
                    end_row: rows.end,
                };
                rec.launch(kernel, Grid::items(count * width, add_atomically::THREADS))
            });
        }
        let sorted = rec.label("sort", |rec| sort(rec, entries, ids.table_rows))?;
        let most = most_ids(rec, width);
        for first in (0..count).step_by(most) {
            let entries = &sorted.slice(0, first..count.min(first + most))?;
            let scatter = Self { write: if first == 0 { self.write } else { Write::Add }, ..*self };
            for (table, rows) in &shards {
                scatter.sum_runs(rec, table, rows, entries, self.d_y)?;
            }
        }
        Ok(())
    }

    fn sum_runs(
        &self,
        rec: &mut Recorder,
        table: &Tensor,
        shard: &Range<usize>,
        entries: &Tensor,
        rows: &Tensor,
    ) -> Result<()> {
        let (count, width) = (entries.shape()[0], table.shape()[1]);
        let chunks = count.div_ceil(sum_runs::CHUNK);
        let mut next = None;
        if chunks > 1 {
            next = Some((
                rec.scratch(DType::U32, &[2 * chunks, 4])?,
                rec.scratch(DType::F32, &[2 * chunks, width])?,
            ));
        }
        let kernel = sum_runs::Kernel {
            table,
            entries,
            rows,
            count,
            width,
            next_entries: next.as_ref().map(|next| &next.0),
            next_rows: next.as_ref().map(|next| &next.1),
            rate: self.rate,
            first_row: shard.start,
            end_row: shard.end,
            accumulate: self.write == Write::Add,
            half: table.dtype() == DType::F16,
            wide: is_wide(width, [table, rows]),
        };
        let grid = Grid::items(chunks * width.div_ceil(4), sum_runs::THREADS);
        rec.launch(kernel, grid.at_least(count * width * FLOPS_PER_ELEMENT))?;
        next.map_or(Ok(()), |(entries, rows)| self.sum_runs(rec, table, shard, &entries, &rows))
    }
}

fn list_contributions(rec: &mut Recorder, ids: &Ids) -> Result<Tensor> {
    let positions = ids.ids.len();
    let entries = rec.scratch(DType::U32, &[positions, 4])?;
    let (faults, padding_before) = (ids.faults(rec)?, ids.padding_before(rec)?);
    let offsets = ids.bags.as_ref().map(|bags| &bags.offsets);
    let bags = offsets.map_or(0, Tensor::len);
    let kernel = contributions::Kernel {
        positions,
        offsets,
        bags,
        entries: &entries,
        ids: &ids.ids,
        id_type: ids.ids.dtype().code(),
        count: ids.count.as_ref(),
        count_type: ids.count_type(),
        offset_type: offsets.map_or(DType::U32, Tensor::dtype).code(),
        scales: ids.bags.as_ref().and_then(|bags| bags.scales.as_ref()),
        mean: ids.bags.as_ref().is_some_and(|bags| bags.mean),
        padding_before: padding_before.as_ref(),
        fault: faults.id.as_ref(),
        count_fault: faults.count.as_ref(),
        offset_fault: faults.offset.as_ref(),
        table_rows: ids.table_rows,
        padding_id: ids.padding_id.unwrap_or(ids.table_rows),
    };
    // With offsets but no bags there is nothing to read, and nothing to add.
    let threads = if offsets.is_some_and(Tensor::is_empty) { 0 } else { positions.max(bags) };
    rec.launch(kernel, Grid::items(threads, contributions::THREADS))?;
    Ok(entries)
}

/// A stable sort by keys of at most `largest_key`.
fn sort(rec: &mut Recorder, mut entries: Tensor, largest_key: usize) -> Result<Tensor> {
    let count = entries.shape()[0];
    let tiles = count.div_ceil(radix::THREADS);
    for shift in (0..=largest_key.max(1).ilog2() as usize).step_by(radix::DIGIT_BITS) {
        let mut table = || rec.scratch(DType::U32, &[radix::DIGITS * tiles]);
        let (counts, places) = (&table()?, &table()?);
        let sorted = rec.scratch(DType::U32, entries.shape())?;
        let kernel =
            radix::Kernel { entries: &entries, counts, sorted: None, moves: false, count, shift };
        rec.launch(kernel, Grid::groups(tiles))?;
        scan(rec, counts, places, &Scan::sum(0).exclusive(true))?;
        rec.launch(
            radix::Kernel { counts: places, sorted: Some(&sorted), moves: true, ..kernel },
            Grid::groups(tiles),
        )?;
        entries = sorted;
    }
    Ok(entries)
}
