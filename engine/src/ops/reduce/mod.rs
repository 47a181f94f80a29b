//! Reductions over any axes.

pub(super) mod fused;
mod passes;
pub(super) mod softmax;

pub(super) use passes::{record_sum, record_sum_to_shape};

use super::{Expression, Gradient};
use crate::kernel::copy::Write;
use crate::kernel::{Operation, operation};
use crate::{DType, Recorder, Result, Tensor};
use passes::{Pass, total_type};

/// What [`reduce`] makes of the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their mean. That of integers is cut toward zero.
    Mean,
    /// The largest, or NaN if one is. That of none is the least value of the type.
    Max,
    /// The smallest, likewise.
    Min,
    /// Their product.
    Product,
}

/// The options of [`reduce`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Reduce<'a> {
    /// What is computed.
    pub kind: Reduction,
    /// The axes that are reduced, in any order.
    pub axes: &'a [isize],
}

impl<'a> Reduce<'a> {
    /// With no axes, the result is the input.
    pub fn new(kind: Reduction, axes: &'a [isize]) -> Self {
        Self { kind, axes }
    }

    /// The shape of `x` with 1 for each reduced axis, which `result` has, or else lacks them all.
    fn kept_shape(
        &self,
        op: &Operation<'_>,
        x: &Tensor,
        (name, result): (&str, &Tensor),
    ) -> Result<Vec<usize>> {
        let mut extents = Vec::from_iter(x.shape().iter().copied().map(Some));
        for &axis in self.axes {
            if extents[x.layout.axis(op.operation_name(), axis)?].take().is_none() {
                return Err(
                    op.refuse("axes", format!("is {:?}, which names an axis twice", self.axes))
                );
            }
        }
        let kept = Vec::from_iter(extents.iter().map(|extent| extent.unwrap_or(1)));
        if result.shape() != kept {
            op.argument(name, result)?.shaped(&Vec::from_iter(extents.into_iter().flatten()))?;
        }
        Ok(kept)
    }
}

/// Reduces `x` over some axes, in a fixed order. `y` lacks those, or has them as 1. Floats are reduced
/// in f32, and integers of any type in 64 bits; the result is cast to the type of `y`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 6.0], &[2, 2])?;
/// let y = Tensor::empty(&device, DType::F32, &[2])?;
/// device.run(|rec| reduce(rec, &x, &y, &Reduce::new(Reduction::Mean, &[0])))?;
/// assert_eq!(y.to_vec::<f32>()?, [2.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn reduce(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Reduce<'_>) -> Result<()> {
    operation(rec, "reduce", |op| {
        op.input("x", x)?;
        op.output("y", y)?;
        let y = &y.reshape(&options.kept_shape(op, x, ("y", y))?)?;
        let y = if op.overlaps_input(y) {
            &op.through_scratch(y, total_type(x), Write::Set)?
        } else {
            y
        };
        let (mut pass, count) = (Pass::new(options.kind), x.len() / y.len().max(1));
        if options.kind == Reduction::Mean && !x.dtype().is_float() {
            let sums = &reduced(op, Reduction::Sum, x, y.shape())?;
            return (Expression::input(0) / count as i64).record(op, &[sums], y);
        } else if options.kind == Reduction::Mean {
            pass.factor = (count as f32).recip();
        }
        pass.record_all(op, x, y)
    })
}

/// The gradient of [`reduce`]. Elements that are equal to a maximum or a minimum share its gradient.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[5.0f32, 1.0, 5.0], &[3])?;
/// let d_y = Tensor::from_slice(&device, &[1.0f32], &[])?;
/// device.run(|rec| reduce_backward(rec, &x, &d_y, Gradient::Set(&x), &Reduce::new(Reduction::Max, &[0])))?;
/// assert_eq!(x.to_vec::<f32>()?, [0.5, 0.0, 0.5]);
/// # Ok::<(), Error>(())
/// ```
pub fn reduce_backward(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    options: &Reduce<'_>,
) -> Result<()> {
    operation(rec, "reduce_backward", |op| {
        op.input("x", x)?.floats()?;
        op.input("d_y", d_y)?.floats()?;
        let kept = &options.kept_shape(op, x, ("d_y", d_y))?;
        let mut inputs = vec![x.clone(), d_y.reshape(kept)?];
        let [own, d, total, count] = Expression::inputs();
        let mut with_total = |kind, term: &Expression| -> Result<()> {
            let terms = term.computed(op, &Vec::from_iter(&inputs), DType::F32, x.shape())?;
            reduced(op, kind, &terms, kept).map(|total| inputs.push(total))
        };
        let gradient = match options.kind {
            _ if d_x.tensor().is_none() => return Ok(()),
            Reduction::Sum => d,
            Reduction::Mean => d / (x.len() / d_y.len().max(1)) as f32,
            Reduction::Max | Reduction::Min => {
                let is_chosen = own.equal(total) | own.is_nan();
                with_total(options.kind, &own)?;
                with_total(Reduction::Sum, &is_chosen)?;
                is_chosen.select(d / count, 0.0)
            }
            // The product of the others, from that of all but the zeros and from the count of those.
            Reduction::Product => {
                let unless_zero = own.select(&own, 1.0);
                with_total(Reduction::Product, &unless_zero)?;
                with_total(Reduction::Sum, &!&own)?;
                count.equal(!own).select(d * (total / unless_zero), 0.0)
            }
        };
        gradient.record_as_gradient(
            op,
            &Vec::from_iter(&inputs),
            x.shape(),
            ("d_x", d_x, x.shape()),
        )
    })
}

/// The totals of a checked tensor over the axes that are 1 in `kept`, in scratch.
pub(super) fn reduced(
    rec: &mut Recorder,
    kind: Reduction,
    x: &Tensor,
    kept: &[usize],
) -> Result<Tensor> {
    let totals = rec.scratch(total_type(x), kept)?;
    Pass::new(kind).record_all(rec, x, &totals).map(|()| totals)
}
