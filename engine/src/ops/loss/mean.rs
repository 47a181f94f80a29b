//! Losses that are a weighted mean over elements.

use crate::kernel::{Operation, operation};
use crate::ops::reduce::{Reduction, reduced};
use crate::ops::{Activation, Expression, Gradient, Scalar};
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`mean_squared_error`] and [`binary_cross_entropy`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loss<'a> {
    /// The weight of each element in the mean, of any type. It broadcasts to `x`, so it may be a
    /// [`length_mask`](crate::ops::length_mask). Where it is zero, `x` and the target may hold anything.
    pub mask: Option<&'a Tensor>,
    /// The gradient of the loss, which scales `d_x`: 1 by default, or the loss scale.
    pub d_loss: Scalar<'a>,
}

setters!(Loss<'a> { ; mask: Option<&'a Tensor>, d_loss: Scalar<'a> });

impl Default for Loss<'_> {
    fn default() -> Self {
        Self { mask: None, d_loss: Scalar::Constant(1.0) }
    }
}

/// The mean of `(x - target)²`, and its gradient. `loss` has one element, which is NaN if nothing has weight.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 3.0], &[2])?;
/// let (target, loss) = (Tensor::zeros(&device, DType::F32, &[2])?, Tensor::empty(&device, DType::F32, &[])?);
/// device.run(|rec| mean_squared_error(rec, &x, &target, &loss, Gradient::Set(&x), &Loss::default()))?;
/// assert_eq!((loss.to_vec::<f32>()?, x.to_vec::<f32>()?), (vec![5.0], vec![1.0, 3.0]));
/// # Ok::<(), Error>(())
/// ```
pub fn mean_squared_error(
    rec: &mut Recorder,
    x: &Tensor,
    target: &Tensor,
    loss: &Tensor,
    d_x: Gradient<'_>,
    options: &Loss<'_>,
) -> Result<()> {
    operation(rec, "mean_squared_error", |op| {
        let error = Expression::input(0) - Expression::input(1);
        options.record(op, [x, target, loss], d_x, [error.pow(2), error * 2.0])
    })
}

/// The mean of `-target log σ(x) - (1 - target) log σ(-x)` for logits `x`, and its gradient.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::zeros(&device, DType::F32, &[2])?;
/// let (target, loss) = (Tensor::from_slice(&device, &[1u8, 0], &[2])?, Tensor::empty(&device, DType::F32, &[])?);
/// device.run(|rec| binary_cross_entropy(rec, &x, &target, &loss, Gradient::Set(&x), &Loss::default()))?;
/// assert!((loss.to_vec::<f32>()?[0] - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(x.to_vec::<f32>()?, [-0.25, 0.25]);
/// # Ok::<(), Error>(())
/// ```
pub fn binary_cross_entropy(
    rec: &mut Recorder,
    x: &Tensor,
    target: &Tensor,
    loss: &Tensor,
    d_x: Gradient<'_>,
    options: &Loss<'_>,
) -> Result<()> {
    operation(rec, "binary_cross_entropy", |op| {
        let (logit, yes) = (Expression::input(0), Expression::input(1).cast(DType::F32));
        let no = Expression::from(1.0) - &yes;
        // Each class has a term of its own, so that a confident answer keeps its digits.
        let terms = |curve| [&no * logit.activate(curve), &yes * (-&logit).activate(curve)];
        let ([if_no, if_yes], [up, down]) =
            (terms(Activation::Softplus), terms(Activation::Sigmoid));
        options.record(op, [x, target, loss], d_x, [if_no + if_yes, up - down])
    })
}

impl Loss<'_> {
    /// The term and its slope are expressions of `x` and the target.
    fn record(
        &self,
        op: &mut Operation<'_>,
        [x, target, loss]: [&Tensor; 3],
        d_x: Gradient<'_>,
        [term, slope]: [Expression; 2],
    ) -> Result<()> {
        let (shape, ones) = (op.input("x", x)?.floats()?.tensor.shape(), vec![1; x.shape().len()]);
        op.input("target", target)?.shaped(shape)?;
        self.mask.iter().try_for_each(|mask| op.input("mask", mask)?.fitting(shape).map(drop))?;
        let d_loss = op.read_scalar("d_loss", self.d_loss)?.with_axes(&[]);
        op.output("loss", loss)?.floats()?.single()?;

        let mask_sum = self.mask.map(|mask| {
            reduced(op, Reduction::Sum, mask, &vec![1; mask.shape().len()])
                .map(|sum| sum.with_axes(&[]))
        });
        let mask_sum = mask_sum.transpose()?;
        let total_weight = |mask_sum: Expression| match self.mask {
            Some(mask) => mask_sum * (x.len() / mask.len().max(1)) as f32,
            None => (x.len() as f32).into(),
        };

        let inputs = [x, target, &d_loss].into_iter().chain(self.mask).chain(&mask_sum);
        let inputs = &Vec::from_iter(inputs);
        let [_, _, scale, mask, sum_of_mask] = Expression::inputs();
        let weight = self.mask.map_or(true.into(), |_| mask);
        let terms = weight.select(term * &weight, 0.0).computed(op, inputs, DType::F32, shape)?;
        let sum = &reduced(op, Reduction::Sum, &terms, &ones)?.with_axes(&[]);
        let gradient = weight.select(slope * scale * &weight / total_weight(sum_of_mask), 0.0);
        gradient.record_as_gradient(op, inputs, shape, ("d_x", d_x, shape))?;

        let mean = Expression::input(0) / total_weight(Expression::input(1));
        mean.record(op, &Vec::from_iter([sum].into_iter().chain(&mask_sum)), loss)
    }
}
