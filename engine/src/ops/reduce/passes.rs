//! Reduces in a fixed order, one run of axes at a time, as `reduce/axes.wgsl` does.

use std::cmp::Reverse;

use vkseq_shaders::reduce::axes as kernel;

use super::Reduction;
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::derived::reshaped;
use crate::kernel::pieces::bindable;
use crate::kernel::rows::FEW_ELEMENTS;
use crate::layout::Axes;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Sums the middle axis of dense float `x`, seen as `[outer, length, inner]`, into dense f32 `y`.
pub(crate) fn record_sum(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    sizes: [usize; 3],
    write: Write,
) -> Result<()> {
    Pass { write, ..Pass::new(Reduction::Sum) }.record(rec, &x.reshape(&sizes)?, y)
}

/// Undoes a broadcast: sums float `x` over the axes that dense f32 `y` lacks or has as 1.
pub(crate) fn record_sum_to_shape(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    write: Write,
) -> Result<()> {
    let kept = [&vec![1; x.shape().len() - y.shape().len()], y.shape()].concat();
    Pass { write, ..Pass::new(Reduction::Sum) }.record_all(rec, x, &y.reshape(&kept)?)
}

#[derive(Clone, Copy)]
pub(super) struct Pass {
    kind: Reduction,
    /// Of a sum of floats.
    pub factor: f32,
    /// `Add` joins the result with what is there, in the way of its kind.
    write: Write,
}

/// What totals are kept in.
pub(super) fn total_type(x: &Tensor) -> DType {
    if x.dtype().is_float() { DType::F32 } else { DType::I64 }
}

impl Pass {
    pub fn new(kind: Reduction) -> Self {
        Self { kind, factor: 1.0, write: Write::Set }
    }

    /// Over the axes that are 1 in `y`. That is any view that does not overlap `x`.
    pub fn record_all(self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        if x.shape() == y.shape() {
            return record_copy(rec, x, y, self.write);
        }
        // In the order of its memory, most views are dense.
        let mut order = Axes::from_iter((0..x.shape().len()).filter(|&axis| x.shape()[axis] != 1));
        order.sort_by_key(|&axis| Reverse(x.strides()[axis].unsigned_abs()));
        let (x, y) = (&x.with_axes(&order), &y.with_axes(&order));
        let is_reduced = |axis: &usize| y.shape()[*axis] != x.shape()[*axis];
        let start = (0..order.len()).find(is_reduced).unwrap_or(0);
        let end = (start..order.len()).find(|axis| !is_reduced(axis)).unwrap_or(order.len());
        let sizes =
            [0..start, start..end, end..order.len()].map(|axes| x.shape()[axes].iter().product());
        let lines = &reshaped(rec, x, &sizes)?;

        let shape = [&y.shape()[..end], &x.shape()[end..]].concat();
        if shape == y.shape() && y.is_dense() && y.dtype() == total_type(x) {
            return self.record(rec, lines, y);
        }
        let partial = &rec.scratch(total_type(x), &shape)?;
        Self { write: Write::Set, ..self }.record(rec, lines, partial)?;
        Self { factor: 1.0, ..self }.record_all(rec, partial, y)
    }

    /// Over the middle axis of a view with three, into dense totals.
    fn record(self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        if rec.can_bind(x) && rec.can_bind(y) {
            return self.record_bound(rec, x, y);
        }
        let [outer, length, inner] = x.sizes();
        // A piece of the totals must be dense, so their rows are taken one by one if they are cut.
        let y = y.reshape(&[outer, 1, inner])?;
        for piece in
            bindable(rec, &[&y.broadcast(&[outer, length.max(1), inner])?, &or_totals(x, &y)])?
        {
            let write = if piece.range(1).start == 0 { self.write } else { Write::Add };
            let rows_at_once = if piece.range(2).len() == inner { outer } else { 1 };
            for first in piece.range(0).step_by(rows_at_once) {
                let part = piece.with(0, first..piece.range(0).end.min(first + rows_at_once));
                let x = part.with(1, piece.range(1).start..piece.range(1).end.min(length)).of(x)?;
                Self { write, ..self }.record_bound(rec, &x, &part.with(1, 0..1).of(&y)?)?;
            }
        }
        Ok(())
    }

    fn record_bound(self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        let ([outer, mut length, inner], mut strides) =
            (x.sizes(), [0, 1, 2].map(|axis| x.strides()[axis]));
        let is_float = x.dtype().is_float();
        let is_small = inner == 1 && x.len() < FEW_ELEMENTS;
        let folds = is_float && inner == 1 && !is_small && x.select(2, 0)?.is_aligned_to(4);
        let wide = is_float && (folds || (x.is_aligned_to(4) && y.layout.offset.is_multiple_of(4)));
        let columns = if wide && !folds { inner / 4 } else { inner };
        if wide {
            strides[if folds { 1 } else { 2 }] = 4;
            length /= if folds { 4 } else { 1 };
        }
        let adjacent = columns.next_power_of_two().min(if wide { 16 } else { 32 });
        let splits = match length.div_ceil(kernel::IN_FLIGHT).next_power_of_two() {
            2..=32 if is_small => 32,
            64.. if is_small => kernel::THREADS,
            splits => splits.min(kernel::THREADS / adjacent),
        };
        // Longer chunks leave less to a second pass, but there must be enough of them to fill the device.
        let rounds = (outer * length * columns
            / (kernel::IN_FLIGHT * rec.capabilities().threads_to_fill()))
        .clamp(6, 16);
        let chunk = splits * kernel::IN_FLIGHT * rounds;
        let chunks = length.div_ceil(chunk).max(1);
        let partial =
            (chunks > 1).then(|| rec.scratch(y.dtype(), &[outer, chunks, inner])).transpose()?;

        let (totals, (kind, neutral)) =
            (outer * chunks * columns, self.kind.code_and_neutral(x.dtype()));
        let kernel = kernel::Kernel {
            x,
            x_type: x.dtype().code(),
            y: partial.as_ref().unwrap_or(y),
            kind,
            neutral,
            factor: if partial.is_some() { 1.0 } else { self.factor },
            strides,
            length,
            inner: columns,
            wide,
            folds,
            chunk,
            totals,
            splits,
            adjacent,
            accumulate: self.write == Write::Add && partial.is_none(),
        };
        // A broadcast view is read as often as it repeats.
        let grid = Grid::items(totals, kernel::THREADS / splits).at_least(10 * x.len());
        rec.launch(kernel, grid)?;
        partial.map_or(Ok(()), |partial| self.record_bound(rec, &partial, y))
    }
}

/// An `x` with nothing to reduce needs no cut of its own.
fn or_totals(x: &Tensor, totals: &Tensor) -> Tensor {
    if x.is_empty() { totals } else { x }.clone()
}

impl Reduction {
    /// The kernel's number for it, and the words of the total of no elements of a type.
    fn code_and_neutral(self, dtype: DType) -> (usize, [usize; 2]) {
        let (least, most) = match dtype {
            DType::U8 => (0, u8::MAX.into()),
            DType::U32 => (0, u32::MAX.into()),
            DType::I32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        let (code, float, integer) = match self {
            Self::Sum | Self::Mean => (kernel::SUM, 0.0, 0),
            Self::Product => (kernel::PRODUCT, 1.0, 1),
            Self::Max => (kernel::MAXIMUM, f32::NEG_INFINITY, least),
            Self::Min => (kernel::MINIMUM, f32::INFINITY, most),
        };
        let words = if dtype.is_float() {
            [float.to_bits(); 2]
        } else {
            [integer as u32, (integer >> 32) as u32]
        };
        (code, words.map(|word| word as usize))
    }
}
