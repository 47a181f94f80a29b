//! Scatters. Each first turns its ids into the numbers of rows, where a row is all that one id names.

use vkseq_shaders::index::{claim, lookup as kernel};

use super::embedding::add_rows;
use super::gather::{Addressing, Indexing};
use super::lookup::{Coordinate, Lookup};
use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::kernel::derived::{dense, reshaped};
use crate::kernel::pieces::{Piece, halved, pieces};
use crate::kernel::{Operation, operation};
use crate::layout::{Axes, Layout};
use crate::ops::Gradient;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

struct Scatter {
    /// For each entry its row, or `row_count` if its id is bad.
    rows: Tensor,
    row_count: usize,
    /// `[entries, axes of a row...]`.
    updates: Tensor,
    /// `[axes that choose a row..., axes of a row...]`.
    table: Tensor,
}

impl Scatter {
    /// The updates overlap no part of the table.
    pub fn new(
        rec: &mut Recorder,
        addressing: &Addressing,
        ids: &Tensor,
        updates: &Tensor,
        table: &Tensor,
    ) -> Result<Self> {
        let (of_entries, of_row): (Vec<_>, Vec<_>) =
            (0..addressing.axes.len()).partition(|&axis| addressing.axes[axis].ids.is_some());
        let within_row =
            Vec::from_iter(of_row.iter().filter_map(|&axis| addressing.axes[axis].table));
        let choosing =
            Vec::from_iter((0..table.shape().len()).filter(|axis| !within_row.contains(axis)));
        let numbers = Layout::dense(rec.operation_name(), table.with_axes(&choosing).shape())?;
        let mut strides = vec![0; table.shape().len()];
        choosing.iter().zip(&numbers.strides).for_each(|(&axis, &stride)| strides[axis] = stride);

        let mut entries = addressing.clone();
        entries.axes.retain(|axis| axis.ids.is_some());
        let (rows, fault) =
            (rec.scratch(DType::U32, &entries.shape())?, &addressing.fault_slot(rec)?);
        Lookup {
            value: numbers.len() as u64,
            fault: Some(fault),
            ..entries.lookup(&strides, ids, &rows)
        }
        .record(rec)?;

        let (table, updates) = (
            table.with_axes(&[&choosing[..], &within_row].concat()),
            updates.with_axes(&[of_entries, of_row].concat()),
        );
        let shape = [&[rows.len()], &table.shape()[choosing.len()..]].concat();
        let updates = reshaped(rec, &updates, &shape)?;
        Ok(Self { rows: rows.flat()?, row_count: numbers.len(), updates, table })
    }

    fn row_shape(&self) -> &[usize] {
        &self.updates.shape()[1..]
    }

    /// Each row finds its last entry and reads that, so that no two threads write one element.
    fn set(&self, rec: &mut Recorder) -> Result<()> {
        if self.updates.is_empty() || self.table.is_empty() {
            return Ok(());
        }
        let choosing = self.table.shape().len() - self.row_shape().len();
        let entries = &rec.scratch(DType::I32, &self.table.shape()[..choosing])?;
        record_fill(rec, entries, -1)?;
        for piece in pieces(rec, &[self.rows.len()], 4) {
            self.claim(rec, &piece, None, &entries.reshape(&[self.row_count, 1])?)?;
        }
        let zeros = |count| std::iter::repeat_n(0, count);
        let (extent, stride) = (self.rows.len(), self.updates.strides()[0]);
        let lookup = Lookup {
            y: &self.table,
            table: Some(&self.updates),
            strides: zeros(choosing).chain(self.updates.strides()[1..].iter().copied()).collect(),
            coordinates: vec![Coordinate { extent, stride, padded: (0, 0) }],
            ids: Some((
                entries,
                Axes::from_iter(
                    entries.strides().iter().copied().chain(zeros(self.row_shape().len())),
                ),
            )),
            outside: kernel::KEEP,
            value: 0,
            fault: None,
        };
        lookup.record(rec)
    }

    /// Floats are added as an embedding's gradient is, and integers by atomics.
    pub fn add(&self, rec: &mut Recorder) -> Result<()> {
        if self.updates.is_empty() || self.table.is_empty() {
            return Ok(());
        }
        // The sort of the floats takes 16 bytes for each entry.
        let most = rec.capabilities().binding_bytes / 32;
        let dtype = if self.table.dtype().is_float() { DType::F32 } else { DType::I64 };
        let too_wide = |piece: &Piece| {
            let shape =
                Vec::from_iter((0..self.row_shape().len()).map(|axis| piece.range(axis).len()));
            Ok(shape
                .iter()
                .position(|&extent| extent > 1)
                .filter(|_| shape.iter().product::<usize>() > most / 64))
        };
        for columns in halved(self.row_shape(), too_wide)? {
            let (part, updates) =
                (&columns.of_last_axes(&self.table)?, &columns.of_last_axes(&self.updates)?);
            let width = updates.len() / self.rows.len();
            let is_direct = part.is_dense() && part.dtype() == dtype;
            let sums = &if is_direct { part.clone() } else { rec.scratch(dtype, part.shape())? };
            if !is_direct {
                record_copy(rec, part, sums, Write::Set)?;
            }
            let table = &sums.reshape(&[self.row_count, width])?;
            for entries in halved(&[self.rows.len()], |piece| {
                Ok((piece.range(0).len() * width > most).then_some(0))
            })? {
                let updates = &dense(rec, &entries.of(updates)?, dtype)?
                    .reshape(&[entries.range(0).len(), width])?;
                if dtype == DType::F32 {
                    add_rows(rec, &entries.of(&self.rows)?, updates, table)?;
                } else {
                    self.claim(rec, &entries, Some(updates), table)?;
                }
            }
            if !is_direct {
                record_copy(rec, sums, part, Write::Set)?;
            }
        }
        Ok(())
    }

    /// For some entries, and a dense table of `[rows, width]`.
    fn claim(
        &self,
        rec: &mut Recorder,
        entries: &Piece,
        updates: Option<&Tensor>,
        table: &Tensor,
    ) -> Result<()> {
        let (rows, width) = (&entries.of(&self.rows)?, table.shape()[1]);
        pieces(rec, table.shape(), 4).iter().try_for_each(|shard| {
            let kernel = claim::Kernel {
                rows,
                updates,
                table: &shard.of(table)?,
                count: rows.len() * width,
                width,
                first_entry: entries.range(0).start,
                first_row: shard.range(0).start,
                row_count: shard.range(0).len(),
            };
            rec.launch(kernel, Grid::items(rows.len() * width, claim::THREADS))
        })
    }
}

fn read(
    op: &mut Operation<'_>,
    [updates, ids, target]: [&Tensor; 3],
    options: &Indexing,
) -> Result<Scatter> {
    op.output("target", target)?;
    let (addressing, ids) = &options.read(op, target, ids)?;
    op.input("updates", updates)?.shaped(&addressing.shape())?;
    let updates = if updates.may_overlap(target) {
        &op.stand_in(updates, updates.dtype(), false)?
    } else {
        updates
    };
    Scatter::new(op, addressing, ids, updates, target)
}

/// Writes `updates` to what `ids` name in `target`, and leaves the rest alone. Of equal ids the last
/// wins. An id outside the target writes nothing, and is a fault.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let target = Tensor::zeros(&device, DType::I32, &[2, 2])?;
/// let ids = Tensor::from_slice(&device, &[0, 1, 1, 0], &[2, 2])?;
/// let updates = Tensor::from_slice(&device, &[7, 8], &[2])?;
/// device.run(|rec| scatter(rec, &updates, &ids, &target, &Indexing::new(IndexKind::Coordinates(0))))?;
/// assert_eq!(target.to_vec::<i32>()?, [0, 7, 8, 0]);
/// # Ok::<(), Error>(())
/// ```
pub fn scatter(
    rec: &mut Recorder,
    updates: &Tensor,
    ids: &Tensor,
    target: &Tensor,
    options: &Indexing,
) -> Result<()> {
    operation(rec, "scatter", |op| read(op, [updates, ids, target], options)?.set(op))
}

/// Like [`scatter`], but adds. Floats may be added by atomics, in any order, unless the device is
/// [deterministic](crate::DeviceOptions#structfield.deterministic).
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let counts = Tensor::zeros(&device, DType::I32, &[3])?;
/// let ids = Tensor::from_slice(&device, &[2, 0, 2], &[3])?;
/// let ones = Tensor::from_slice(&device, &[1], &[])?.broadcast(&[3])?;
/// device.run(|rec| scatter_add(rec, &ones, &ids, &counts, &Indexing::new(IndexKind::Elements(0))))?;
/// assert_eq!(counts.to_vec::<i32>()?, [1, 0, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn scatter_add(
    rec: &mut Recorder,
    updates: &Tensor,
    ids: &Tensor,
    target: &Tensor,
    options: &Indexing,
) -> Result<()> {
    operation(rec, "scatter_add", |op| read(op, [updates, ids, target], options)?.add(op))
}

/// The gradient of [`gather`](super::gather()): a [`scatter_add`] of `d_y`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let ids = Tensor::from_slice(&device, &[2, 2], &[2])?;
/// let d_y = Tensor::from_slice(&device, &[1.0f32, 10.0], &[2])?;
/// let d_x = Tensor::empty(&device, DType::F32, &[3])?;
/// device.run(|rec| gather_backward(rec, &ids, &d_y, Gradient::Set(&d_x), &Indexing::new(IndexKind::Slices(0))))?;
/// assert_eq!(d_x.to_vec::<f32>()?, [0.0, 0.0, 11.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn gather_backward(
    rec: &mut Recorder,
    ids: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    options: &Indexing,
) -> Result<()> {
    operation(rec, "gather_backward", |op| {
        let Some(table) = d_x.tensor() else { return Ok(()) };
        let (addressing, ids) = &options.read(op, table, ids)?;
        op.input("d_y", d_y)?.floats()?.shaped(&addressing.shape())?;
        let Some((table, write)) = op.accumulate_gradient("d_x", d_x, table.shape())? else {
            return Ok(());
        };
        if write == Write::Set {
            record_fill(op, &table, 0f32)?;
        }
        Scatter::new(op, addressing, ids, d_y, &table)?.add(op)
    })
}
