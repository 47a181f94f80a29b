//! Records the f16 product, on cooperative matrices.

use vkseq_shaders::matmul::matrices;

use super::plan::{Plan, Sizes};
use super::tiled::sum_splits;
use super::{Product, in_vectors, runs_along_k};
use crate::kernel::copy::{Write, record_copy};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

pub(super) fn record(
    rec: &mut Recorder,
    product: &Product<'_>,
    c: &Tensor,
    write: Write,
    side: usize,
) -> Result<()> {
    let sizes @ Sizes { mnk: [m, n, k], .. } = product.sizes();
    let mut plan = Plan::new(rec.capabilities(), Some(side), sizes);
    if runs_along_k(product.a) && runs_along_k(&product.b.transpose(0, 1)?) {
        plan = plan.deepened(rec.capabilities(), side, sizes);
    }
    let Plan { size: [rows, columns], k_per_split, splits, .. } = plan;
    if let Some(halves) = product.halve(rec, c, write, [rows, columns])? {
        return halves
            .iter()
            .try_for_each(|half| record(rec, &half.product(product), &half.c, half.write, side));
    }
    let ((a, a_along_k), (b, b_along_k)) =
        (as_lines(rec, product.a)?, as_lines(rec, &product.b.transpose(0, 1)?)?);

    let is_wide =
        |c: &Tensor| c.is_aligned_to(4) && product.bias.is_none_or(|bias| bias.is_aligned_to(4));
    let has_rows = (c.strides()[1] == 1 || n == 1) && c.strides()[0] >= 0;
    let is_direct = splits == 1 && has_rows && (c.dtype() == DType::F32 || is_wide(c));
    let target = if is_direct { c.clone() } else { rec.scratch(DType::F32, &[splits * m, n])? };
    let kernel = matrices::Kernel {
        m,
        n,
        k,
        k_per_split,
        a: &a,
        b: &b,
        c: &target,
        bias: product.bias,
        needed: product.needed(),
        a_pitch: a.strides()[0] as usize / matrices::PER_VECTOR,
        b_pitch: b.strides()[0] as usize / matrices::PER_VECTOR,
        c_row_stride: target.strides()[0] as usize,
        bias_is_half: product.bias.is_some_and(|bias| bias.dtype() == DType::F16),
        c_is_half: target.dtype() == DType::F16,
        matrix_tile: plan.matrix_tile(rec.capabilities(), side, [a_along_k, b_along_k]),
        activation: product.activation_before_sums(splits).arguments(),
        accumulate: write == Write::Add && is_direct,
        wide: is_wide(&target),
    };
    // The matrix units are several times faster than the rest.
    rec.launch(
        kernel,
        Grid::new(n.div_ceil(columns), m.div_ceil(rows), splits).flops(m * n * k / 2),
    )?;
    match splits {
        _ if is_direct => Ok(()),
        1 => record_copy(rec, &target, c, write),
        _ => sum_splits(rec, product, &target, c, write),
    }
}

/// An operand of `[m or n, k]` as f16 lines of whole vectors, and whether they run along k.
fn as_lines(rec: &mut Recorder, operand: &Tensor) -> Result<(Tensor, bool)> {
    let along_k = runs_along_k(operand);
    let lines = if along_k { operand.clone() } else { operand.transpose(0, 1)? };
    Ok((in_vectors(rec, &lines, DType::F16)?, along_k))
}
