//! Records the f32 product.

use vkseq_shaders::matmul::tiled;

use super::plan::Plan;
use super::{Product, runs_along_k};
use crate::ops::copy::{Write, record_copy};
use crate::ops::sum::record_sum;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// The operands are f32, and `c` is f32 with contiguous rows.
pub(super) fn record(
    rec: &mut Recorder,
    product: &Product<'_>,
    c: &Tensor,
    write: Write,
) -> Result<()> {
    let (a, b) = (product.a, &product.b.transpose(0, 1)?);
    let [m, n, k] = [c.shape()[0], c.shape()[1], a.shape()[1]];
    let plan = Plan::new(rec.capabilities(), None, [m, n, k]);
    let [rows, columns] = plan.size;
    if let Some(halves) = product.halve(rec, c, write, [rows, columns])? {
        return halves
            .iter()
            .try_for_each(|half| record(rec, &half.product(product), &half.c, half.write));
    }

    let partial =
        (plan.splits > 1).then(|| rec.scratch(DType::F32, &[plan.splits * m, n])).transpose()?;
    let target = partial.as_ref().unwrap_or(c);
    let ((a_along_k, a_wide), (b_along_k, b_wide)) = (memory_order(a)?, memory_order(b)?);
    let kernel = tiled::Kernel {
        a,
        b,
        m,
        n,
        k,
        a_along_k,
        a_wide,
        b_along_k,
        b_wide,
        c: target,
        bias: product.bias,
        a_strides: [a.strides()[0], a.strides()[1]],
        b_strides: [b.strides()[0], b.strides()[1]],
        c_row_stride: target.strides()[0] as usize,
        k_per_split: plan.k_per_split,
        threads_down: plan.tile.workers[0],
        threads_across: plan.tile.workers[1],
        blocks_down: plan.tile.blocks[0],
        blocks_across: plan.tile.blocks[1],
        depth: plan.tile.depth,
        slabs: plan.slabs,
        accumulate: write == Write::Add && partial.is_none(),
        wide: target.is_aligned_to(4) && product.bias.is_none_or(|bias| bias.is_aligned_to(4)),
    };
    rec.dispatch(
        kernel,
        Grid::new(n.div_ceil(columns), m.div_ceil(rows), plan.splits).flops(2 * m * n * k),
    )?;
    partial.map_or(Ok(()), |partial| sum_splits(rec, &partial, c, plan.splits, write))
}

/// Adds up the `[splits * m, n]` partial results of a split inner axis.
pub(super) fn sum_splits(
    rec: &mut Recorder,
    partial: &Tensor,
    c: &Tensor,
    splits: usize,
    write: Write,
) -> Result<()> {
    if c.is_dense() && c.dtype() == DType::F32 {
        return record_sum(rec, partial, c, [1, splits, c.len()], write);
    }
    let dense = rec.scratch(DType::F32, c.shape())?;
    record_sum(rec, partial, &dense, [1, splits, c.len()], Write::Set)?;
    record_copy(rec, &dense, c, write)
}

/// For an operand as `[m or n, k]`: whether memory runs along k, and whether it does so in quads.
fn memory_order(operand: &Tensor) -> Result<(bool, bool)> {
    if operand.transpose(0, 1)?.is_aligned_to(4) {
        return Ok((false, true));
    }
    Ok((runs_along_k(operand), operand.is_aligned_to(4)))
}
