//! Records the f32 product.

use vkseq_shaders::matmul::tiled;

use super::plan::{Plan, Sizes};
use super::{Product, in_vectors, runs_along_k};
use crate::kernel::copy::Write;
use crate::ops::reduce::{record_sum, record_sum_to_shape};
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
    let sizes @ Sizes { mnk: [m, n, k], .. } = product.sizes();
    let plan = Plan::new(rec.capabilities(), None, sizes);
    let [rows, columns] = plan.size;
    if let Some(halves) = product.halve(rec, c, write, [rows, columns])? {
        return halves
            .iter()
            .try_for_each(|half| record(rec, &half.product(product), &half.c, half.write));
    }

    let partial =
        (plan.splits > 1).then(|| rec.scratch(DType::F32, &[plan.splits * m, n])).transpose()?;
    let target = partial.as_ref().unwrap_or(c);
    let ((a, a_along_k, a_run), (b, b_along_k, b_run)) = (lay_out(rec, a, n)?, lay_out(rec, b, m)?);
    let kernel = tiled::Kernel {
        a: &a,
        b: &b,
        m,
        n,
        k,
        a_along_k,
        a_run,
        b_along_k,
        b_run,
        c: target,
        bias: product.bias,
        needed: product.needed(),
        a_strides: [a.strides()[0], a.strides()[1]],
        b_strides: [b.strides()[0], b.strides()[1]],
        c_row_stride: target.strides()[0] as usize,
        k_per_split: plan.k_per_split,
        scalar_tile: plan.scalar_tile(),
        activation: product.activation_before_sums(plan.splits).arguments(),
        accumulate: write == Write::Add && partial.is_none(),
        wide: target.is_aligned_to(4) && product.bias.is_none_or(|bias| bias.is_aligned_to(4)),
    };
    rec.launch(
        kernel,
        Grid::new(n.div_ceil(columns), m.div_ceil(rows), plan.splits).flops(2 * m * n * k),
    )?;
    partial.map_or(Ok(()), |partial| sum_splits(rec, product, &partial, c, write))
}

/// Adds up the `[splits * m, n]` partial results of a split inner axis, and activates them.
pub(super) fn sum_splits(
    rec: &mut Recorder,
    product: &Product<'_>,
    partial: &Tensor,
    c: &Tensor,
    write: Write,
) -> Result<()> {
    let [m, n] = c.sizes();
    let splits = partial.shape()[0] / m;
    product.activated_later(rec, c, |rec, sums| match sums.is_dense() {
        true => record_sum(rec, partial, sums, [1, splits, m * n], write),
        false => record_sum_to_shape(rec, &partial.reshape(&[splits, m, n])?, sums, write),
    })
}

/// An operand of `[m or n, k]` whose elements are each multiplied `uses` times, whether its memory
/// runs along k, and in how many aligned neighbours. One that has none is copied first if it is large,
/// and a frozen one unless it has quads.
fn lay_out(rec: &mut Recorder, operand: &Tensor, uses: usize) -> Result<(Tensor, bool, usize)> {
    const FEWEST_USES: usize = 32;
    const FEWEST_MULTIPLICATIONS: usize = 1 << 23;
    let transposed = operand.transpose(0, 1)?;
    if transposed.is_aligned_to(4) {
        return Ok((operand.clone(), false, 4));
    }
    let along_k = runs_along_k(operand);
    let lines = if along_k { operand } else { &transposed };
    // Pairs would be one more pipeline, which a small product does not repay.
    let is_large = uses * operand.len() >= FEWEST_MULTIPLICATIONS;
    let run = [4, if is_large { 2 } else { 1 }]
        .into_iter()
        .find(|&run| lines.is_aligned_to(run))
        .unwrap_or(1);
    // Padding may make a copy four times as large.
    let copy_fits = 16 * operand.len() <= rec.capabilities().binding_bytes;
    let repays = run == 1 && uses >= FEWEST_USES && is_large;
    if run == 4 || !(repays || operand.is_frozen()) || !copy_fits {
        return Ok((operand.clone(), along_k, run));
    }
    Ok((in_vectors(rec, lines, DType::F32)?.transpose(0, (!along_k).into())?, along_k, 4))
}
