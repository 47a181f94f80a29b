//! Operands whose lines of memory are whole vectors of 16 bytes, which is what kernels read fastest.

use vkseq_shaders::matmul::lines as kernel;

use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::kernel::derived::derived;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// A float matrix in a type, with aligned rows that are padded with zeros. It is `matrix` if that is so already.
pub(in crate::ops) fn in_vectors(
    rec: &mut Recorder,
    matrix: &Tensor,
    dtype: DType,
) -> Result<Tensor> {
    let (per_vector, is_forward) = (16 / dtype.size(), matrix.strides()[0] >= 0);
    if matrix.dtype() == dtype && matrix.is_aligned_to(per_vector) && is_forward {
        return Ok(matrix.clone());
    }
    let [lines, width] = [matrix.shape()[0], matrix.shape()[1]];
    let shape = [lines, width.next_multiple_of(per_vector)];
    derived(rec, matrix, ("rows in vectors", dtype, &shape), |rec, packed| {
        let has_lines = matrix.strides()[1] == 1 && is_forward;
        let has_type = dtype == DType::F32 || rec.capabilities().f16;
        if !has_lines || !has_type || !rec.can_bind(matrix) || !rec.can_bind(packed) {
            record_fill(rec, &packed.slice(1, width..)?, 0u8)?;
            return record_copy(rec, matrix, &packed.slice(1, ..width)?, Write::Set);
        }
        let kernel = kernel::Kernel {
            x: matrix,
            x_type: matrix.dtype().code(),
            y: packed,
            lines,
            width,
            x_pitch: matrix.strides()[0] as usize,
            line_quads: shape[1] / 4,
            wide: matrix.is_aligned_to(4),
            halves: dtype == DType::F16,
        };
        rec.launch(kernel, Grid::items(packed.len() / 4, kernel::THREADS))
    })
}
