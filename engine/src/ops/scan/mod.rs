//! Cumulative sums and products, and the linear recurrence.

mod columns;
mod formula;
mod linear;
mod rows;

pub(crate) use formula::FormulaScan;

pub use linear::{LinearRecurrence, linear_recurrence, linear_recurrence_backward};
use vkseq_shaders::scan::along_rows as kernel;

use super::Gradient;
use crate::kernel::pieces::pieces;
use crate::kernel::{Operation, operation};
use crate::{DType, Recorder, Result, Tensor};
use columns::Columns;

/// What a scan accumulates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScanKind {
    /// A cumulative sum.
    Sum,
    /// A cumulative product.
    Product,
}

/// The options of [`scan`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scan {
    /// Sum or product.
    pub kind: ScanKind,
    /// The axis to run along.
    pub axis: isize,
    /// Leaves each element out of its own result, so that the first is 0 or 1.
    pub exclusive: bool,
    /// Runs from the last element to the first.
    pub reverse: bool,
}

setters!(Scan { exclusive: bool, reverse: bool });

impl Scan {
    /// An inclusive, forward cumulative sum.
    pub fn sum(axis: isize) -> Self {
        Self { kind: ScanKind::Sum, axis, exclusive: false, reverse: false }
    }

    /// An inclusive, forward cumulative product.
    pub fn product(axis: isize) -> Self {
        Self { kind: ScanKind::Product, ..Self::sum(axis) }
    }

    /// The number by which kernels know the arithmetic.
    fn code(&self, dtype: DType) -> usize {
        match (self.kind, dtype.is_float()) {
            (ScanKind::Sum, true) => kernel::SUM,
            (ScanKind::Product, true) => kernel::PRODUCT,
            (ScanKind::Sum, false) => kernel::INTEGER_SUM,
            (ScanKind::Product, false) => kernel::INTEGER_PRODUCT,
        }
    }

    /// A shape as `[outer, length, inner]` around the axis.
    fn sizes(&self, op: &Operation<'_>, x: &Tensor) -> Result<[usize; 3]> {
        let axis = x.layout.axis(op.operation_name(), self.axis)?;
        Ok([0..axis, axis..axis + 1, axis + 1..x.shape().len()]
            .map(|axes| x.shape()[axes].iter().product()))
    }

    /// From dense to dense, apart.
    fn record(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor, sizes: [usize; 3]) -> Result<()> {
        if x.is_empty() {
            return Ok(());
        }
        let [_, width, inner] = sizes;
        let pieces = pieces(rec, &sizes, 4);
        // Only a walk down columns can go on from one stretch of its axis to the next.
        if inner > 1 || pieces[0].range(1).len() < width {
            return Columns::scan(self, x, y).record(rec, sizes);
        }
        let (x, y) = (x.reshape(&sizes)?, y.reshape(&sizes)?);
        pieces.iter().try_for_each(|piece| {
            let plan = rows::Plan::new(rec.capabilities(), piece.range(0).len(), width, self.kind);
            rows::record(rec, &piece.of(&x)?, &piece.of(&y)?, self, &plan)
        })
    }
}

/// A cumulative sum or product of floats, i32 or u32 along one axis. Integers wrap. The order of
/// the sums is fixed, so the bits are the same on every run. A product of floats carries its
/// exponent apart, so it overflows or underflows only where the running product does.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let lengths = Tensor::from_slice(&device, &[3u32, 1, 4], &[3])?;
/// let starts = Tensor::empty(&device, DType::U32, &[3])?;
/// device.run(|rec| scan(rec, &lengths, &starts, &Scan::sum(0).exclusive(true)))?;
/// assert_eq!(starts.to_vec::<u32>()?, [0, 3, 4]);
/// # Ok::<(), Error>(())
/// ```
pub fn scan(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Scan) -> Result<()> {
    operation(rec, "scan", |op| {
        op.input("x", x)?.of_type(&[DType::F32, DType::F16, DType::I32, DType::U32])?;
        let output = op.output("y", y)?.shaped(x.shape())?;
        if x.dtype().is_float() {
            output.floats()?
        } else {
            output.of_type(&[x.dtype()])?
        };
        let (sizes, has_f16) = (options.sizes(op, x)?, op.capabilities().f16);
        let [x_type, y_type] = [x, y].map(|tensor| {
            if tensor.dtype() == DType::F16 && !has_f16 { DType::F32 } else { tensor.dtype() }
        });
        let (x, y) = (op.dense(x, x_type)?, op.target(y, y_type)?);
        options.record(op, &x, &y, sizes)
    })
}

/// The gradient of [`scan`]. That of a product needs no division, so zeros are no special case.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[2.0f32, 0.0, 3.0, 4.0], &[4])?;
/// let d = Tensor::from_slice(&device, &[1.0f32; 4], &[4])?;
/// device.run(|rec| scan_backward(rec, &x, &d, Gradient::Set(&d), &Scan::product(0)))?;
/// assert_eq!(d.to_vec::<f32>()?, [1.0, 32.0, 0.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn scan_backward(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    options: &Scan,
) -> Result<()> {
    operation(rec, "scan_backward", |op| {
        op.input("x", x)?.floats()?;
        let sizes = options.sizes(op, x)?;
        let d_y = op.read("d_y", d_y, x.shape())?;
        let Some(d_x) = op.write_gradient("d_x", d_x, x.shape())? else { return Ok(()) };
        if options.kind == ScanKind::Sum || x.is_empty() {
            return options.reverse(!options.reverse).record(op, &d_y, &d_x, sizes);
        }
        let x = op.dense(x, DType::F32)?;
        options.exclusive(true).record(op, &x, &d_x, sizes)?;
        // So that the second pass reuses the scratch of the first.
        op.fence();
        Columns::product_gradient(options, &x, &d_y, &d_x).record(op, sizes)
    })
}
