//! Records a product in tiles: in f32, or in f16 on cooperative matrices.

use vkseq_shaders::matmul::{matrices, product as shared, tiled};

use super::plan::{Plan, Sizes};
use super::{Product, in_vectors, runs_along_k};
use crate::kernel::copy::Write;
use crate::ops::Epilogue;
use crate::ops::elementwise::epilogue::{Linked, Quads};
use crate::ops::reduce::fused::record_sum_of_parts;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// `side` is that of the cooperative matrices. Without it the operands are f32. The epilogue is a matrix.
pub(super) fn record(
    rec: &mut Recorder,
    product: &Product<'_>,
    epilogue: &Epilogue,
    side: Option<usize>,
) -> Result<()> {
    let (a, b) = (product.a, &product.b.transpose(0, 1)?);
    let sizes @ Sizes { mnk: [m, n, k], .. } = product.sizes();
    let mut plan = Plan::new(rec.capabilities(), side, sizes);
    if let Some(side) = side.filter(|_| runs_along_k(a) && runs_along_k(b)) {
        plan = plan.deepened(rec.capabilities(), side, sizes);
    }
    let Plan { size: [rows, columns], k_per_split, splits, .. } = plan;
    if let Some(cut) = product.cut(rec, epilogue, plan.size)? {
        return product.record_halves(rec, epilogue, cut);
    }

    let parts = (splits > 1).then(|| rec.scratch(DType::F32, &[splits, 1, m, 1, n])).transpose()?;
    let linked = match &parts {
        Some(parts) => {
            Linked::of_matrices(rec, None, (&Epilogue::store(parts, Write::Set), Quads::Along(4)))
        }
        None => Linked::of_matrices(rec, None, (epilogue, Quads::ALONG_COLUMNS)),
    };
    let Some(linked) = linked else { return product.record_before(rec, epilogue) };
    let (shared, needed) = (shared::Arguments { m, n, k, k_per_split }, product.needed());
    let grid = Grid::new(n.div_ceil(columns), m.div_ceil(rows), splits);
    if let Some(side) = side {
        let ((a, a_along_k), (b, b_along_k)) = (as_lines(rec, a)?, as_lines(rec, b)?);
        let kernel = matrices::Kernel {
            a: &a,
            b: &b,
            a_pitch: a.strides()[0] as usize / matrices::PER_VECTOR,
            b_pitch: b.strides()[0] as usize / matrices::PER_VECTOR,
            product: shared,
            needed,
            matrix_tile: plan.matrix_tile(rec.capabilities(), side, [a_along_k, b_along_k]),
            epilogue: linked.arguments(),
        };
        // The matrix units are several times faster than the rest.
        rec.launch_linked(kernel, &linked.code, grid.flops(m * n * k / 2))?;
    } else {
        let ((a, a_along_k, a_run), (b, b_along_k, b_run)) =
            (lay_out(rec, a, n)?, lay_out(rec, b, m)?);
        let kernel = tiled::Kernel {
            a: &a,
            a_strides: [a.strides()[0], a.strides()[1]],
            a_along_k,
            a_run,
            b: &b,
            b_strides: [b.strides()[0], b.strides()[1]],
            b_along_k,
            b_run,
            product: shared,
            needed,
            scalar_tile: plan.scalar_tile(),
            epilogue: linked.arguments(),
            halves: linked.has_halves(),
        };
        rec.launch_linked(kernel, &linked.code, grid.flops(2 * m * n * k))?;
    }
    parts.map_or(Ok(()), |parts| record_sum_of_parts(rec, &parts, epilogue))
}

/// An operand of `[m or n, k]` as f16 lines of whole vectors, and whether they run along k.
fn as_lines(rec: &mut Recorder, operand: &Tensor) -> Result<(Tensor, bool)> {
    let along_k = runs_along_k(operand);
    let lines = if along_k { operand.clone() } else { operand.transpose(0, 1)? };
    Ok((in_vectors(rec, &lines, DType::F16)?, along_k))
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
