//! Scans in which a thread walks down its own columns: `scan/chunk.wgsl`.

use std::collections::HashMap;

use vkseq_shaders::scan::{down_columns, product_gradient};

use super::{Scan, ScanKind};
use crate::kernel::operation::is_wide;
use crate::kernel::pieces::pieces;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// A scan of dense `[outer, length, inner]`, or the gradient of a product.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a> {
    scan: Scan,
    /// Of the totals.
    dtype: DType,
    x: &'a Tensor,
    y: &'a Tensor,
    /// Makes it the gradient. `y` then holds the product before each element, and is multiplied by the rest.
    d_y: Option<&'a Tensor>,
    of_summaries: bool,
    /// The state before the first step, and where to leave the one after the last.
    first: Option<&'a Tensor>,
    last: Option<&'a Tensor>,
}

impl<'a> Columns<'a> {
    pub fn scan(scan: &Scan, x: &'a Tensor, y: &'a Tensor) -> Self {
        let (scan, dtype) = (*scan, if x.dtype().is_float() { DType::F32 } else { x.dtype() });
        Self { scan, dtype, x, y, d_y: None, of_summaries: false, first: None, last: None }
    }

    pub fn product_gradient(scan: &Scan, x: &'a Tensor, d_y: &'a Tensor, d_x: &'a Tensor) -> Self {
        Self { d_y: Some(d_y), ..Self::scan(&scan.reverse(!scan.reverse), x, d_x) }
    }

    pub fn record(&self, rec: &mut Recorder, sizes: [usize; 3]) -> Result<()> {
        let mut pieces = pieces(rec, &sizes, 4);
        if self.scan.reverse {
            pieces.reverse();
        }
        let mut states = HashMap::new();
        for piece in pieces {
            let (part @ [outer, length, inner], columns) =
                (piece.shape(), (piece.range(0), piece.range(2)));
            let cut = |tensor: &Tensor| piece.of(&tensor.reshape(&sizes)?);
            let (x, y, d_y) = (&cut(self.x)?, &cut(self.y)?, self.d_y.map(cut).transpose()?);
            let (first, mut last) = (states.remove(&columns), None);
            if length < sizes[1] {
                last = Some(rec.scratch(self.dtype, &[outer, self.state_words(), inner])?);
            }
            Columns {
                x,
                y,
                d_y: d_y.as_ref(),
                first: first.as_ref(),
                last: last.as_ref(),
                ..*self
            }
            .record_bound(rec, part)?;
            states.extend(last.map(|last| (columns, last)));
        }
        Ok(())
    }

    /// For tensors that fit a binding.
    fn record_bound(&self, rec: &mut Recorder, sizes: [usize; 3]) -> Result<()> {
        let [outer, length, inner] = sizes;
        let summaries = length.div_ceil(self.chunk(rec, sizes)) - 1;
        if summaries == 0 {
            return self.dispatch(rec, sizes, None, false);
        }
        let mut scratch = |words| rec.scratch(self.dtype, &[outer, summaries, words, inner]);
        let (totals, carries) = (&scratch(self.summary_words())?, &scratch(self.state_words())?);
        Columns { y: totals, first: None, last: None, ..*self }.dispatch(rec, sizes, None, true)?;
        let scan = self.scan.exclusive(false).reverse(false);
        Columns { scan, x: totals, y: carries, of_summaries: true, last: None, ..*self }
            .record_bound(rec, [outer, summaries, inner])?;
        self.dispatch(rec, sizes, Some(carries), false)
    }

    fn state_words(&self) -> usize {
        if self.scan.kind == ScanKind::Product && self.dtype.is_float() { 2 } else { 1 }
    }

    fn summary_words(&self) -> usize {
        self.state_words() * if self.d_y.is_some() { 2 } else { 1 }
    }

    /// The steps that one thread takes. An axis is cut only if there are too few columns to fill the device.
    fn chunk(&self, rec: &Recorder, [outer, length, inner]: [usize; 3]) -> usize {
        const LONGEST_CHUNK: usize = 4096;
        /// Keeps the summaries under 1% of the input.
        const STEPS_A_WORD: usize = 256;
        let is_full = outer * inner.div_ceil(4) >= rec.capabilities().threads_to_fill() / 2;
        length.min(if is_full { LONGEST_CHUNK } else { STEPS_A_WORD * self.summary_words() })
    }

    fn dispatch(
        &self,
        rec: &mut Recorder,
        sizes: [usize; 3],
        carries: Option<&Tensor>,
        summarises: bool,
    ) -> Result<()> {
        let Self { scan: Scan { exclusive, reverse, .. }, x, y, of_summaries, first, last, .. } =
            *self;
        let ([outer, length, inner], chunk) = (sizes, self.chunk(rec, sizes));
        let chunks = length.div_ceil(chunk) - usize::from(summarises);
        let grid = Grid::items(outer * chunks * inner.div_ceil(4), down_columns::THREADS);
        let wide = is_wide(inner, [Some(x), Some(y), self.d_y]);
        match self.d_y {
            None => rec.launch(
                down_columns::Kernel {
                    kind: self.scan.code(self.dtype),
                    x_is_half: x.dtype() == DType::F16,
                    y_is_half: y.dtype() == DType::F16,
                    halves: [x, y].iter().any(|tensor| tensor.dtype() == DType::F16),
                    x,
                    y,
                    carries,
                    first,
                    last,
                    summarises,
                    of_summaries,
                    outer,
                    length,
                    inner,
                    chunk,
                    exclusive,
                    reverse,
                    wide,
                },
                grid,
            ),
            Some(d_y) => rec.launch(
                product_gradient::Kernel {
                    d_y,
                    x,
                    y,
                    carries,
                    first,
                    last,
                    summarises,
                    of_summaries,
                    outer,
                    length,
                    inner,
                    chunk,
                    exclusive,
                    reverse,
                    wide,
                },
                grid,
            ),
        }
    }
}
