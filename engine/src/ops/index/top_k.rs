//! The best few of each row, by the merge sort of `index/merge.wgsl`.

use vkseq_shaders::index::merge::{self as kernel, FAN_IN};

use super::IndexKind;
use super::gather::record_gather;
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::derived::dense;
use crate::kernel::operation;
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::kernel::rows::axis_last;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

const FLOPS_PER_LOOK: usize = 20;

/// Which elements [`arg_extreme`](crate::ops::arg_extreme) and [`top_k`] look for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Extreme {
    /// The axis to look along.
    pub axis: isize,
    /// The smallest, and not the largest.
    pub smallest: bool,
    /// Of equals the last comes first.
    pub last: bool,
}

setters!(Extreme { smallest: bool, last: bool });

impl Extreme {
    /// The largest, and of equals the first.
    pub fn largest(axis: isize) -> Self {
        Self { axis, smallest: false, last: false }
    }
}

/// The `k` largest or smallest elements along an axis, best first, and their indices. The outputs have
/// the shape of `x` with `k` along that axis, and either may be left out. `x` has any type. NaN is the largest.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[3.0f32, 9.0, 1.0, 9.0, 4.0], &[5])?;
/// let (values, indices) = (Tensor::empty(&device, DType::F32, &[3])?, Tensor::empty(&device, DType::I64, &[3])?);
/// device.run(|rec| top_k(rec, &x, Some(&values), Some(&indices), &Extreme::largest(0)))?;
/// assert_eq!((values.to_vec::<f32>()?, indices.to_vec::<i64>()?), (vec![9.0, 9.0, 4.0], vec![1, 3, 4]));
/// # Ok::<(), Error>(())
/// ```
pub fn top_k(
    rec: &mut Recorder,
    x: &Tensor,
    values: Option<&Tensor>,
    indices: Option<&Tensor>,
    options: &Extreme,
) -> Result<()> {
    operation(rec, "top_k", |op| {
        let (axis, mut shape) =
            (op.input("x", x)?.layout.axis("top_k", options.axis)?, x.shape().to_vec());
        let Some(either) = values.or(indices) else { return Ok(()) };
        shape[axis] = either.shape().get(axis).map_or(1, |&k| k.min(shape[axis]));
        values
            .iter()
            .try_for_each(|values| op.output("values", values)?.shaped(&shape).map(drop))?;
        indices
            .iter()
            .try_for_each(|ids| op.output("indices", ids)?.integers()?.shaped(&shape).map(drop))?;
        let x = &axis_last(x, axis)?;
        let best = &best_indices(op, x, shape[axis], options)?;
        if let Some(values) = values {
            let values = &axis_last(&op.apart(values)?, axis)?;
            record_gather(op, [x, best, values], IndexKind::Elements(-1))?;
        }
        indices
            .iter()
            .try_for_each(|indices| record_copy(op, best, &axis_last(indices, axis)?, Write::Set))
    })
}

/// Those of the best `k` along the last axis, as dense u32 in scratch.
pub(super) fn best_indices(
    rec: &mut Recorder,
    x: &Tensor,
    k: usize,
    options: &Extreme,
) -> Result<Tensor> {
    let (&width, leading) = x.shape().split_last().unwrap_or((&1, &[]));
    let (rows, best) =
        (leading.iter().product(), rec.scratch(DType::U32, &[leading, &[k]].concat())?);
    if best.is_empty() {
        return Ok(best);
    }
    let (mut entries, mut cover) = (dense(rec, x, x.dtype())?.reshape(&[rows, width, 1])?, 1);
    loop {
        let (merged_cover, is_first) = (cover * FAN_IN, cover == 1);
        let (runs, pitches) =
            (width.div_ceil(merged_cover), [k.min(cover) * FAN_IN, k.min(merged_cover)]);
        let merged = match runs {
            1 => best.reshape(&[rows, k, 1])?,
            _ => rec.scratch(DType::U32, &[rows, runs * pitches[1], 4])?,
        };
        // A piece is some rows, and some of their merged runs.
        let parts = |piece: &Piece| {
            let [before, after] =
                [(&entries, pitches[0]), (&merged, pitches[1])].map(|(all, pitch)| {
                    let end = all.shape()[1].min(piece.range(1).end * pitch);
                    all.slice(0, piece.range(0))?.slice(1, piece.range(1).start * pitch..end)
                });
            before.and_then(|before| Ok([before, after?]))
        };
        // An entry finds its rank by a binary search in each of the other runs.
        let flops = FLOPS_PER_LOOK * FAN_IN * (1 + k.min(cover).ilog2() as usize);
        let too_long =
            |piece: &Piece| Ok(parts(piece)?.iter().find_map(|part| axis_past_binding(rec, part)));
        for piece in halved(&[rows, runs], too_long)? {
            let ([x, y], first) = (&parts(&piece)?, piece.range(1).start * merged_cover);
            let kernel = kernel::Kernel {
                x,
                x_type: x.dtype().code(),
                y,
                is_first,
                is_last: runs == 1,
                smallest: options.smallest,
                last_of_equals: options.last,
                rows: x.shape()[0],
                entries: x.shape()[1],
                first_entry: 0,
                width: width.min(piece.range(1).end * merged_cover) - first,
                first,
                cover,
                k,
                x_pitch: entries.shape()[1],
                y_pitch: merged.shape()[1],
                merged_pitch: pitches[1],
            };
            let too_slow = |part: &Piece| Ok(part.axis_past_time(rec, flops * kernel.rows));
            for part in halved(&[kernel.entries], too_slow)? {
                let count = kernel.rows * part.len();
                let kernel = kernel::Kernel {
                    entries: part.len(),
                    first_entry: part.range(0).start,
                    ..kernel
                };
                rec.launch(kernel, Grid::items(count, kernel::THREADS).at_least(count * flops))?;
            }
        }
        if runs == 1 {
            return Ok(best);
        }
        (entries, cover) = (merged, merged_cover);
    }
}
