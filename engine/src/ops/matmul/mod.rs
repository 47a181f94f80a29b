//! Matrix products.

mod batch;
#[cfg(test)]
pub(crate) mod calibration;
pub(super) mod contraction;
mod halves;
pub(super) mod linear;
mod lines;
mod matrices;
mod plan;
mod thin;
mod tiled;

pub(super) use lines::in_vectors;
pub(super) use plan::{Plan, Sizes};
use vkseq_shaders::matmul::needed;

use super::{Activation, Expression, Gradient, Precision};
use crate::kernel::argument::Argument;
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::derived::dense;
use crate::kernel::{Operation, operation};
use crate::layout::broadcast_shapes;
use crate::{DType, Recorder, Result, Tensor};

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
    operation(rec, "matmul", |op| {
        let shape = check(op, a, b)?;
        op.output("y", y)?.floats()?.shaped(&shape)?;
        let y = &op.apart(y)?;
        batch::record(op, [a, b, y], &shape[..shape.len() - 2], options.precision, Write::Set)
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
            batch::record(op, [d_y, &b.transpose(-1, -2)?, &d_a], leading, precision, write)?;
        }
        if let Some((d_b, write)) = op.accumulate_gradient("d_b", d_b, b.shape())? {
            batch::record(op, [&a.transpose(-1, -2)?, d_y, &d_b], leading, precision, write)?;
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
    /// Dense, and added to each row.
    bias: Option<&'a Tensor>,
    activation: Activation,
    precision: Precision,
    /// A u32 on the device that counts the rows that are needed, and the number of the first row here.
    needed_rows: Option<(&'a Tensor, usize)>,
    /// How many others of about this size run at the same time.
    beside: usize,
}

impl<'a> Product<'a> {
    pub fn new(a: &'a Tensor, b: &'a Tensor, precision: Precision) -> Self {
        Self {
            a,
            b,
            bias: None,
            activation: Activation::None,
            precision,
            needed_rows: None,
            beside: 0,
        }
    }

    pub fn plus(self, bias: Option<&'a Tensor>) -> Self {
        Self { bias, ..self }
    }

    pub fn beside(self, others: usize) -> Self {
        Self { beside: others, ..self }
    }

    fn sizes(&self) -> Sizes {
        let ([m, k], [_, n]) = (self.a.sizes(), self.b.sizes());
        Sizes { beside: self.beside, ..Sizes::of_one([m, n, k]) }
    }

    /// Of a product that is set, and not added.
    pub fn activated(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// What a kernel applies, if it takes one of so many parts of the inner axis.
    fn activation_before_sums(&self, splits: usize) -> Activation {
        if splits == 1 { self.activation } else { Activation::None }
    }

    /// For sums that `record` makes in several dispatches.
    fn activated_later(
        &self,
        rec: &mut Recorder,
        c: &Tensor,
        record: impl FnOnce(&mut Recorder, &Tensor) -> Result<()>,
    ) -> Result<()> {
        if self.activation == Activation::None && c.dtype() == DType::F32 {
            return record(rec, c);
        }
        let sums = &rec.scratch(DType::F32, c.shape())?;
        record(rec, sums)?;
        Expression::input(0).activate(self.activation).record(rec, &[sums], c)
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
        if c.is_empty() || thin::record(rec, self, c, write)? {
            return Ok(());
        }
        let operands_fit = halves::fits(rec, self.a) && halves::fits(rec, &self.b.transpose(0, 1)?);
        if !operands_fit && (c.dtype() != DType::F32 || self.activation != Activation::None) {
            // The parts of a cut inner axis are added up in f32.
            let plain = self.activated(Activation::None);
            return self.activated_later(rec, c, |rec, sums| plain.record(rec, sums, write));
        }
        let are_f16 = [self.a, self.b].iter().all(|operand| operand.dtype() == DType::F16);
        if let Some(side) = rec
            .capabilities()
            .cooperative_matrix
            .filter(|_| are_f16 || self.precision == Precision::F16)
        {
            return matrices::record(rec, self, c, write, side);
        }
        let (a, b) = (&as_f32(rec, self.a)?, &as_f32(rec, self.b)?);
        let bias = self.bias.map(|bias| as_f32(rec, bias)).transpose()?;
        let in_f32 = &Product { a, b, bias: bias.as_ref(), ..*self };
        if c.dtype() == DType::F32
            && (c.strides()[1] == 1 || c.shape()[1] == 1)
            && c.strides()[0] >= 0
        {
            return tiled::record(rec, in_f32, c, write);
        }
        let rows = rec.scratch(DType::F32, c.shape())?;
        tiled::record(rec, in_f32, &rows, Write::Set)?;
        record_copy(rec, &rows, c, write)
    }
}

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
