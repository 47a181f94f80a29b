//! Scans in which a thread walks down its own columns: `scan/chunk.wgsl`.

use vkseq_shaders::scan::{down_columns, product_gradient};

use super::Scan;
use crate::ops::operation::is_wide;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Keeps the summaries under 1% of the input, also where they are pairs.
const SHORTEST_CHUNK: usize = 256;

/// The steps that one thread takes. An axis is cut only if there are too few columns to fill a GPU.
fn chunk([outer, length, inner]: [usize; 3]) -> usize {
    const THREADS_TO_FILL: usize = 1 << 16;
    const LONGEST_CHUNK: usize = 4096;
    let is_full = outer * inner.div_ceil(4) >= THREADS_TO_FILL;
    length.min(if is_full { LONGEST_CHUNK } else { SHORTEST_CHUNK })
}

fn grid([outer, _, inner]: [usize; 3], chunks: usize) -> Grid {
    Grid::items(outer * chunks * inner.div_ceil(4), down_columns::THREADS)
}

pub(super) fn record(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    scan: &Scan,
    sizes: [usize; 3],
) -> Result<()> {
    let ([outer, length, inner], chunk) = (sizes, chunk(sizes));
    let chunks = length.div_ceil(chunk);
    let Scan { exclusive, reverse, .. } = *scan;
    let (kind, wide) = (scan.code(x.dtype()), is_wide(inner, [x, y]));
    let kernel = down_columns::Kernel {
        x,
        y,
        carries: None,
        summarises: false,
        outer,
        length,
        inner,
        chunk,
        kind,
        exclusive,
        reverse,
        wide,
    };
    if chunks == 1 {
        return rec.dispatch(kernel, grid(sizes, 1));
    }
    let shape = [outer, chunks - 1, inner];
    let (totals, carries) = (&rec.scratch(x.dtype(), &shape)?, &rec.scratch(x.dtype(), &shape)?);
    rec.dispatch(
        down_columns::Kernel { y: totals, summarises: true, ..kernel },
        grid(sizes, chunks - 1),
    )?;
    record(rec, totals, carries, &scan.exclusive(false).reverse(false), shape)?;
    rec.dispatch(down_columns::Kernel { carries: Some(carries), ..kernel }, grid(sizes, chunks))
}

/// `d_x` holds the product before each element, and is multiplied by the rest of the gradient.
pub(super) fn record_product_gradient(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: &Tensor,
    scan: &Scan,
    sizes: [usize; 3],
) -> Result<()> {
    let form = if scan.exclusive {
        product_gradient::OF_EXCLUSIVE
    } else {
        product_gradient::OF_INCLUSIVE
    };
    record_recurrence(rec, [x, d_y, d_x], form, !scan.reverse, sizes)
}

fn record_recurrence(
    rec: &mut Recorder,
    [factors, terms, y]: [&Tensor; 3],
    form: usize,
    reverse: bool,
    sizes: [usize; 3],
) -> Result<()> {
    // Three tensors of summaries live at once.
    let ([outer, length, inner], chunk) = (sizes, 2 * chunk(sizes));
    let chunks = length.div_ceil(chunk);
    let wide = is_wide(inner, [factors, terms, y]);
    let kernel = product_gradient::Kernel {
        factors,
        terms,
        y,
        carries: None,
        chunk_factors: None,
        summarises: false,
        outer,
        length,
        inner,
        chunk,
        form,
        reverse,
        wide,
    };
    if chunks == 1 {
        return rec.dispatch(kernel, grid(sizes, 1));
    }
    let shape = [outer, chunks - 1, inner];
    let mut summaries = || rec.scratch(DType::F32, &shape);
    let (chunk_factors, chunk_terms, carries) = (&summaries()?, &summaries()?, &summaries()?);
    let summarise = product_gradient::Kernel {
        y: chunk_terms,
        chunk_factors: Some(chunk_factors),
        summarises: true,
        ..kernel
    };
    rec.dispatch(summarise, grid(sizes, chunks - 1))?;
    record_recurrence(
        rec,
        [chunk_factors, chunk_terms, carries],
        product_gradient::OF_SUMMARIES,
        false,
        shape,
    )?;
    rec.dispatch(product_gradient::Kernel { carries: Some(carries), ..kernel }, grid(sizes, chunks))
}
