use super::{Product, converted_once};
use crate::kernel::{Operation, operation};
use crate::layout::{Axes, in_memory_order};
use crate::ops::reduce::record_sum;
use crate::ops::{Activation, Epilogue, Gradient, Output, Precision, activate_backward};
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`linear`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Linear<'a> {
    /// Of `[out]`, added to each result.
    pub bias: Option<&'a Tensor>,
    /// How the operands are multiplied.
    pub precision: Precision,
    /// Applied last. The backward pass then computes the product again, as [`conv_backward`](crate::ops::conv_backward) does.
    pub activation: Activation,
}

setters!(Linear<'a> { precision: Precision, activation: Activation; bias: Option<&'a Tensor> });

/// `y = activation(x weightᵀ + bias)`, for `x` of `[..., in]` and `weight` of `[out, in]`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0], &[2])?;
/// let weight = Tensor::from_slice(&device, &[3.0f32, 4.0], &[1, 2])?;
/// let y = Tensor::empty(&device, DType::F32, &[1])?;
/// device.run(|rec| linear(rec, &x, &weight, &y, &Linear::default()))?;
/// assert_eq!(y.to_vec::<f32>()?, [11.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn linear(
    rec: &mut Recorder,
    x: &Tensor,
    weight: &Tensor,
    y: &Tensor,
    options: &Linear<'_>,
) -> Result<()> {
    linear_into(rec, x, weight, Output::Tensor(y), options)
}

pub(crate) fn linear_into(
    rec: &mut Recorder,
    x: &Tensor,
    weight: &Tensor,
    y: Output<'_>,
    options: &Linear<'_>,
) -> Result<()> {
    operation(rec, "linear", |op| {
        let shape = check(op, x, weight)?;
        if let Some(bias) = options.bias {
            op.input("bias", bias)?.floats()?.shaped(&weight.shape()[..1])?;
        }
        let y = y.declare(op, ("y", &shape), &[])?.after_activation(options.activation);
        let y = y.after_bias(options.bias, &shape)?;
        // Rows that lie in another order, as those of a time-major sequence that is seen batch first, are taken in that one.
        let last = shape.len() - 1;
        let order =
            Axes::from_iter(in_memory_order(&x.strides()[..last]).into_iter().chain([last]));
        let (x, y) =
            match (!order.is_sorted() && !x.is_dense()).then(|| y.reshaped(&shape)).flatten() {
                Some(y) => (&x.with_axes(&order), y.with_axes(&order)),
                None => (x, y),
            };
        Product::new(&as_matrix(op, x)?, &weight.transpose(0, 1)?, options.precision)
            .record_into(op, &y)
    })
}

/// The gradients of [`linear`].
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0], &[2])?;
/// let weight = Tensor::from_slice(&device, &[3.0f32, 4.0], &[1, 2])?;
/// let d_y = Tensor::from_slice(&device, &[10.0f32], &[1])?;
/// let d_weight = Tensor::empty(&device, DType::F32, &[1, 2])?;
/// let (skip, set) = (Gradient::Skip, Gradient::Set(&d_weight));
/// device.run(|rec| linear_backward(rec, &x, &weight, &d_y, skip, set, skip, &Linear::default()))?;
/// assert_eq!(d_weight.to_vec::<f32>()?, [10.0, 20.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn linear_backward(
    rec: &mut Recorder,
    x: &Tensor,
    weight: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    d_weight: Gradient<'_>,
    d_bias: Gradient<'_>,
    options: &Linear<'_>,
) -> Result<()> {
    linear_backward_into(rec, [x, weight, d_y], None, [d_x, d_weight, d_bias], options)
}

/// The gradient of `x` goes through `fused`, if that is given.
pub(crate) fn linear_backward_into(
    rec: &mut Recorder,
    [x, weight, d_y]: [&Tensor; 3],
    fused: Option<&Epilogue>,
    [d_x, d_weight, d_bias]: [Gradient<'_>; 3],
    options: &Linear<'_>,
) -> Result<()> {
    operation(rec, "linear_backward", |op| {
        let shape = check(op, x, weight)?;
        op.input("d_y", d_y)?.floats()?.shaped(&shape)?;
        let mut d_y = as_matrix(op, d_y)?;
        if options.activation != Activation::None {
            options.bias.iter().try_for_each(|bias| op.input("bias", bias).map(drop))?;
            let [sums, d_sums] =
                [op.scratch(DType::F32, &shape)?, op.scratch(d_y.dtype(), d_y.shape())?];
            linear(op, x, weight, &sums, &options.activation(Activation::None))?;
            activate_backward(
                op,
                &sums.reshape(d_y.shape())?,
                &d_y,
                Gradient::Set(&d_sums),
                options.activation,
            )?;
            d_y = d_sums;
        }
        let d_x = Epilogue::of_gradient(op, ("d_x", x.shape()), d_x, fused)?;
        let d_weight = op.accumulate_gradient("d_weight", d_weight, weight.shape())?;
        let x = if d_weight.is_some() { &as_matrix(op, x)? } else { x };
        let mut operands = [&d_y, weight, x].map(Tensor::clone);
        let has_both = d_x.is_some() && d_weight.is_some();
        if has_both {
            convert_for_both(op, &mut operands, options.precision)?;
        }
        let [d_sums, weight_used, x] = &operands;
        if let Some(d_x) = &d_x {
            Product::new(d_sums, weight_used, options.precision)
                .beside(has_both.into())
                .record_into(op, d_x)?;
        }
        if let Some((d_weight, write)) = d_weight {
            Product::new(&d_sums.transpose(0, 1)?, x, options.precision)
                .beside(has_both.into())
                .record(op, &d_weight, write)?;
        }
        if let Some((d_bias, write)) =
            op.accumulate_gradient("d_bias", d_bias, &weight.shape()[..1])?
        {
            let d_y = op.dense(&d_y, d_y.dtype())?;
            record_sum(op, &d_y, &d_bias, [1, d_y.shape()[0], d_bias.len()], write)?;
        }
        Ok(())
    })
}

/// Converts `d_y` once, and lets both products start together: each fills the cores that the other leaves.
fn convert_for_both(
    op: &mut Operation<'_>,
    operands: &mut [Tensor; 3],
    precision: Precision,
) -> Result<()> {
    let rows = operands.iter().map(|own| own.shape()[0]).fold(usize::MAX, usize::min);
    let before = op.dispatches();
    for own in operands {
        *own = converted_once(op, own, precision, rows)?;
    }
    if op.dispatches() > before {
        op.fence();
    }
    Ok(())
}

/// The shape of the result.
fn check(op: &mut Operation<'_>, x: &Tensor, weight: &Tensor) -> Result<Vec<usize>> {
    let (mut shape, inputs) = op.input("x", x)?.floats()?.split_last()?;
    let weight = op.input("weight", weight)?.floats()?;
    let [outputs, _] = weight.axes(["out", "in"])?;
    weight.shaped(&[outputs, inputs])?;
    shape.push(outputs);
    Ok(shape)
}

/// All axes but the last as one: a view where the strides allow, and a copy otherwise.
pub(in crate::ops) fn as_matrix(op: &mut Operation<'_>, tensor: &Tensor) -> Result<Tensor> {
    let (&columns, leading) = tensor.shape().split_last().unwrap_or((&1, &[]));
    let shape = [leading.iter().product(), columns];
    tensor.reshape(&shape).or_else(|_| op.dense(tensor, tensor.dtype())?.reshape(&shape))
}
