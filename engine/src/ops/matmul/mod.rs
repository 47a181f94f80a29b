//! Matrix products.

mod batch;
#[cfg(test)]
pub(crate) mod calibration;
pub(super) mod contraction;
mod halves;
pub(super) mod linear;
mod lines;
mod plan;
mod thin;
mod tiles;

pub(super) use lines::in_vectors;
pub(super) use plan::{Plan, Sizes};
pub(crate) use thin::MOST_ROWS as THIN_ROWS;
use vkseq_shaders::matmul::needed;

use super::{Epilogue, Gradient, Output, Precision};
use crate::kernel::argument::Argument;
use crate::kernel::copy::Write;
use crate::kernel::derived::dense;
use crate::kernel::{Operation, operation};
use crate::layout::broadcast_shapes;
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// The options of [`matmul`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Matmul {
    /// How the operands are multiplied.
    pub precision: Precision,
}

setters!(Matmul { precision: Precision });

/// `y = a b`, for `a` of `[..., m, k]` and `b` of `[..., k, n]`, whose leading axes broadcast. Transposed
/// views cost nothing.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let a = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let y = Tensor::empty(&device, DType::F32, &[2, 2])?;
/// device.run(|rec| matmul(rec, &a, &a.transpose(0, 1)?, &y, &Matmul::default()))?;
/// assert_eq!(y.to_vec::<f32>()?, [5.0, 11.0, 11.0, 25.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn matmul(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    y: &Tensor,
    options: &Matmul,
) -> Result<()> {
    matmul_into(rec, a, b, Output::Tensor(y), options)
}

pub(crate) fn matmul_into(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    y: Output<'_>,
    options: &Matmul,
) -> Result<()> {
    operation(rec, "matmul", |op| {
        let shape = check(op, a, b)?;
        let y = y.declare(op, ("y", &shape), &[])?;
        batch::record(op, [a, b], (&y, &shape), &shape[..shape.len() - 2], options.precision)
    })
}

/// The gradients of [`matmul`].
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let a = Tensor::from_slice(&device, &[1.0f32, 2.0], &[1, 2])?;
/// let b = Tensor::from_slice(&device, &[3.0f32, 4.0], &[2, 1])?;
/// let d_y = Tensor::from_slice(&device, &[10.0f32], &[1, 1])?;
/// let d_a = Tensor::empty(&device, DType::F32, &[1, 2])?;
/// let (set, skip) = (Gradient::Set(&d_a), Gradient::Skip);
/// device.run(|rec| matmul_backward(rec, &a, &b, &d_y, set, skip, &Matmul::default()))?;
/// assert_eq!(d_a.to_vec::<f32>()?, [30.0, 40.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn matmul_backward(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    d_y: &Tensor,
    d_a: Gradient<'_>,
    d_b: Gradient<'_>,
    options: &Matmul,
) -> Result<()> {
    operation(rec, "matmul_backward", |op| {
        let shape = check(op, a, b)?;
        op.input("d_y", d_y)?.floats()?.shaped(&shape)?;
        let (leading, precision) = (&shape[..shape.len() - 2], options.precision);
        if let Some((d_a, write)) = op.accumulate_gradient("d_a", d_a, a.shape())? {
            let result = (&Epilogue::store(&d_a, write), a.shape());
            batch::record(op, [d_y, &b.transpose(-1, -2)?], result, leading, precision)?;
        }
        if let Some((d_b, write)) = op.accumulate_gradient("d_b", d_b, b.shape())? {
            let result = (&Epilogue::store(&d_b, write), b.shape());
            batch::record(op, [&a.transpose(-1, -2)?, d_y], result, leading, precision)?;
        }
        Ok(())
    })
}

/// The shape of the result.
fn check(op: &mut Operation<'_>, a: &Tensor, b: &Tensor) -> Result<Vec<usize>> {
    let (a, b) = (op.input("a", a)?.floats()?, op.input("b", b)?.floats()?);
    let expected = |own: Argument<'_>, axes: &str| {
        own.refuse(format!(
            "has shape {:?}; expected [{axes}], after any leading axes",
            own.shape()
        ))
    };
    let [before_a @ .., m, k] = a.shape() else { return Err(expected(a, "m, k")) };
    let [before_b @ .., _, n] = b.shape() else { return Err(expected(b, "k, n")) };
    b.shaped(&[before_b, &[*k, *n]].concat())?;
    let leading = broadcast_shapes(before_a, before_b).ok_or_else(|| {
        b.refuse(format!(
            "has the leading axes {before_b:?}, which do not broadcast with the {before_a:?} of `a`"
        ))
    })?;
    Ok([leading, vec![*m, *n]].concat())
}

/// A product of checked float matrices, for other operations to record.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    a: &'a Tensor,
    b: &'a Tensor,
    precision: Precision,
    /// A u32 on the device that counts the rows that are needed, and the number of the first row here.
    needed_rows: Option<(&'a Tensor, usize)>,
    /// How many others of about this size run at the same time.
    beside: usize,
}

impl<'a> Product<'a> {
    pub fn new(a: &'a Tensor, b: &'a Tensor, precision: Precision) -> Self {
        Self { a, b, precision, needed_rows: None, beside: 0 }
    }

    pub fn beside(self, others: usize) -> Self {
        Self { beside: others, ..self }
    }

    fn sizes(&self) -> Sizes {
        let ([m, k], [_, n]) = (self.a.sizes(), self.b.sizes());
        Sizes { beside: self.beside, ..Sizes::of_one([m, n, k]) }
    }

    /// Rows from `count` on may be left with anything in them. `first` is the number of the first.
    pub fn up_to_row(self, count: Option<&'a Tensor>, first: usize) -> Self {
        Self { needed_rows: count.map(|count| (count, first)), ..self }
    }

    fn needed(&self) -> needed::Arguments<&'a Tensor> {
        let (needed_rows, first_row) = self.needed_rows.unzip();
        needed::Arguments { needed_rows, first_row: first_row.unwrap_or(0) }
    }

    /// `c` is any float view that overlaps no operand.
    pub fn record(&self, rec: &mut Recorder, c: &Tensor, write: Write) -> Result<()> {
        self.record_into(rec, &Epilogue::store(c, write))
    }

    /// No output overlaps an operand.
    pub fn record_into(&self, rec: &mut Recorder, epilogue: &Epilogue) -> Result<()> {
        let [m, n, _] = self.sizes().mnk;
        if m == 0 || n == 0 {
            return Ok(());
        }
        let Some(epilogue) = &epilogue.as_matrix([m, n]) else {
            return self.record_before(rec, epilogue);
        };
        if thin::record(rec, self, epilogue)? {
            return Ok(());
        }
        let side = self.side(rec.capabilities());
        let [a, b] = match side {
            Some(_) => [self.a.clone(), self.b.clone()],
            None => [as_f32(rec, self.a)?, as_f32(rec, self.b)?],
        };
        // Neighbouring threads write neighbouring columns.
        let innermost = epilogue.first().layout.innermost_axis();
        if innermost.is_some_and(|axis| axis < 2) && n > 1 && self.needed_rows.is_none() {
            let transposed = Product { a: &b.transpose(0, 1)?, b: &a.transpose(0, 1)?, ..*self };
            return tiles::record(rec, &transposed, &epilogue.with_axes(&TRANSPOSED), side);
        }
        tiles::record(rec, &Product { a: &a, b: &b, ..*self }, epilogue, side)
    }

    /// That of the cooperative matrices, if it is multiplied on those. A small product is done in f32 before its operands would be converted.
    fn side(&self, device: &Capabilities) -> Option<usize> {
        let operands = [self.a, self.b];
        let side = self.precision.matrix_side(device, &operands)?;
        let needs_a_copy =
            |dtype| operands.iter().any(|operand| operand.dtype() != dtype && !operand.is_frozen());
        let cycles = |side| Plan::new(device, side, self.sizes()).cycles;
        let is_quicker_in_f32 = needs_a_copy(DType::F16)
            && !needs_a_copy(DType::F32)
            && cycles(None)
                .zip(cycles(Some(side)))
                .is_some_and(|(f32, f16)| f32 < f16 + device.architecture.costs.dispatch * 3 / 2);
        (!is_quicker_in_f32).then_some(side)
    }

    /// For an epilogue that its kernel cannot take.
    fn record_before(&self, rec: &mut Recorder, epilogue: &Epilogue) -> Result<()> {
        epilogue.record_after(rec, &self.sizes().mnk[..2], |rec, sums| {
            self.record(rec, sums, Write::Set)
        })
    }
}

/// The axes of an epilogue's matrix, with the columns as rows.
const TRANSPOSED: [usize; 4] = [2, 3, 0, 1];

/// A matrix that products over so many `rows` use, in the type that each would otherwise convert it to.
pub(super) fn converted_once(
    rec: &mut Recorder,
    matrix: &Tensor,
    precision: Precision,
    rows: usize,
) -> Result<Tensor> {
    /// A product of fewer may read f32 as it lies.
    const FEWEST_ROWS: usize = 64;
    let is_converted = precision == Precision::F16
        && rows >= FEWEST_ROWS
        && rec.can_bind(matrix)
        && rec.capabilities().cooperative_matrix.is_some()
        && matrix.is_aligned_to(8);
    if is_converted { in_vectors(rec, matrix, DType::F16) } else { Ok(matrix.clone()) }
}

/// Whether the memory of an operand of `[m or n, k]` runs along k. The stride of an axis with one
/// element, or of a broadcast one, says nothing.
fn runs_along_k(operand: &Tensor) -> bool {
    let [across, along] = [0, 1].map(|axis| match operand.strides()[axis].unsigned_abs() {
        stride if stride == 0 || operand.shape()[axis] == 1 => usize::MAX,
        stride => stride,
    });
    along <= across
}

fn as_f32(rec: &mut Recorder, tensor: &Tensor) -> Result<Tensor> {
    if tensor.dtype() == DType::F32 { Ok(tensor.clone()) } else { dense(rec, tensor, DType::F32) }
}
