//! Sums over axes in a fixed order, for the gradients of biases and of broadcast operands.

use vkseq_shaders::strided::sum;

use super::operation::is_wide;
use super::pieces::pieces;
use super::strided::{Write, record_copy};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

const THREADS_TO_FILL: usize = 1 << 17;

/// Sums the middle axis of dense float `x`, seen as `[outer, length, inner]`, into dense f32 `y`.
pub(crate) fn record_sum(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    [outer, length, inner]: [usize; 3],
    write: Write,
) -> Result<()> {
    if length == 0 {
        return if write == Write::Set { super::fill(rec, y, 0u8) } else { Ok(()) };
    }
    if let pieces @ [_, _, ..] = &pieces(rec, &[outer, length, inner], 4)[..] {
        let (x, y) = (x.reshape(&[outer, length, inner])?, y.reshape(&[outer, inner])?);
        return pieces.iter().try_for_each(|piece| {
            let y = y.slice(0, piece.range(0))?.slice(1, piece.range(2))?;
            let write = if piece.range(1).start == 0 { write } else { Write::Add };
            record_sum(rec, &piece.of(&x)?, &y, piece.shape(), write)
        });
    }
    let wide = is_wide(inner, [x, y]);
    let columns = if wide { inner / 4 } else { inner };
    let adjacent = columns.next_power_of_two().min(if wide { 16 } else { 32 });
    let splits = length.div_ceil(sum::IN_FLIGHT).next_power_of_two().min(sum::THREADS / adjacent);
    // Longer chunks leave less to a second pass, but there must be enough of them to fill a GPU.
    let rounds = (outer * length * columns / (sum::IN_FLIGHT * THREADS_TO_FILL)).clamp(6, 16);
    let chunk = splits * sum::IN_FLIGHT * rounds;
    let chunks = length.div_ceil(chunk);
    let partial =
        (chunks > 1).then(|| rec.scratch(DType::F32, &[outer, chunks, inner])).transpose()?;

    let sums = outer * chunks * columns;
    let accumulate = write == Write::Add && partial.is_none();
    let kernel = sum::Kernel {
        x,
        y: partial.as_ref().unwrap_or(y),
        length,
        inner: columns,
        wide,
        chunk,
        sums,
        splits,
        adjacent,
        accumulate,
        half: x.dtype() == DType::F16,
    };
    rec.launch(kernel, Grid::items(sums, sum::THREADS / splits))?;
    partial.map_or(Ok(()), |partial| record_sum(rec, &partial, y, [outer, chunks, inner], write))
}

/// Undoes a broadcast: sums dense f32 `x` over the axes that dense f32 `y` lacks or has as 1.
pub(super) fn record_sum_to_shape(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    write: Write,
) -> Result<()> {
    let wanted = [&vec![1; x.shape().len() - y.shape().len()], y.shape()].concat();
    let differs = |axis: usize| x.shape()[axis] != wanted[axis];
    let Some(start) = (0..wanted.len()).position(differs) else {
        return record_copy(rec, &x.flat()?, &y.flat()?, write);
    };
    let end = (start..wanted.len()).find(|&axis| wanted[axis] != 1).unwrap_or(wanted.len());
    let sizes =
        [0..start, start..end, end..wanted.len()].map(|axes| x.shape()[axes].iter().product());
    if !(end..wanted.len()).any(differs) {
        return record_sum(rec, x, y, sizes, write);
    }
    let partial = rec.scratch(DType::F32, &[&wanted[..end], &x.shape()[end..]].concat())?;
    record_sum(rec, x, &partial, sizes, Write::Set)?;
    record_sum_to_shape(rec, &partial, y, write)
}
