//! Integers that must lie in a range, which only the device can see.

use std::ops::RangeInclusive;

use vkseq_shaders::index::check_range as kernel;

use crate::kernel::Operation;
use crate::kernel::pieces::pieces;
use crate::record::Grid;
use crate::{DType, Result, Tensor};

impl Operation<'_> {
    /// Records a [fault](crate::Error::Fault) of `argument` for an element of `x` that is outside a range.
    /// The fault says what was `expected`.
    pub fn check_range(
        &mut self,
        argument: &'static str,
        x: &Tensor,
        range: RangeInclusive<i64>,
        expected: &str,
    ) -> Result<()> {
        self.argument(argument, x)?.of_type(&[DType::U8, DType::U32, DType::I32, DType::I64])?;
        let dtype = if x.dtype() == DType::U8 { DType::U32 } else { x.dtype() };
        let x = self.dense(x, dtype)?.flat()?;
        let fault = Some(&self.fault_slot(argument, expected)?);
        let words = |end: &i64| [*end as u32, (end >> 32) as u32].map(|word| word as usize);
        pieces(self, x.shape(), 4).iter().try_for_each(|piece| {
            let kernel = kernel::Kernel {
                x: &piece.of(&x)?,
                x_type: dtype.code(),
                fault,
                least: words(range.start()),
                most: words(range.end()),
                first: piece.range(0).start,
                count: piece.len(),
            };
            self.launch(kernel, Grid::items(piece.len(), kernel::THREADS))
        })
    }
}
