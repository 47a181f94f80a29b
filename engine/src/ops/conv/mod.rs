//! Convolution in one and two dimensions.

mod geometry;
pub(super) mod pool;
pub(super) mod window;

use super::conv::window::{for_both_axes, spatial, with_height};
use super::copy::stream::after_its_past;
use super::matmul::contraction::M;
use super::reduce::record_sum_to_shape;
use super::{Activation, Gradient, Precision, Window, activate_backward};
use crate::kernel::copy::Write;
use crate::kernel::{Operation, operation};
use crate::{DType, Error, Recorder, Result, Tensor};
use geometry::Geometry;

/// The options of [`conv`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Conv<'a> {
    /// For the height and the width. One dimension takes the first.
    pub windows: [Window; 2],
    /// Each group of output channels sees its own group of input channels; 1 by default.
    pub groups: usize,
    /// Makes it PyTorch's `conv_transpose`.
    pub transposed: bool,
    /// One for each output channel.
    pub bias: Option<&'a Tensor>,
    /// Applied last.
    pub activation: Activation,
    /// How the operands are multiplied.
    pub precision: Precision,
    /// Makes it a causal stream along the first spatial axis: the inputs before `x`, which are
    /// replaced by the last ones. It starts as zeros, of [`past_shape`](Self::past_shape).
    pub past: Option<&'a Tensor>,
}

setters!(Conv<'a> {
    windows: [Window; 2], groups: usize, transposed: bool, activation: Activation, precision: Precision;
    bias: Option<&'a Tensor>, past: Option<&'a Tensor>
});

impl Default for Conv<'_> {
    fn default() -> Self {
        Self::new(Window::default())
    }
}

impl Conv<'_> {
    /// With the same window along every axis.
    pub fn new(window: Window) -> Self {
        Self {
            windows: [window; 2],
            groups: 1,
            transposed: false,
            bias: None,
            activation: Activation::None,
            precision: Precision::default(),
            past: None,
        }
    }

    /// The shape of `y`, for an `x` and a `weight` of these shapes.
    pub fn output_shape(&self, x: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        self.checked_shape("conv", x, weight)
    }

    /// The shape of [`past`](#structfield.past). Chunks give the result of the whole sequence if the first
    /// window is causal and each chunk is a whole number of strides.
    ///
    /// A causal window has no padding after, and before it as much as the kernel spans, less 1 or up to
    /// the stride. A transposed one cuts nothing before, and after it what the kernel spans past the stride.
    pub fn past_shape(&self, x: &[usize], weight: &[usize]) -> Result<Vec<usize>> {
        let (places, window) = (self.checked_shape("conv", x, weight)?[2], self.windows[0]);
        let (mut shape, span) = (x.to_vec(), window.span(weight[2]));
        let is_causal = if self.transposed {
            shape[2] = (span - 1) / window.stride;
            window.before == 0 && places == x[2] * window.stride
        } else {
            shape[2] = window.before;
            window.after == 0 && places * window.stride == x[2]
        };
        if !is_causal {
            let problem = format!(
                "needs a causal window and whole strides, but a kernel that spans {span} makes {places} of {} with {window:?}",
                x[2]
            );
            return Err(Error::argument("conv", "past", problem));
        }
        Ok(shape)
    }

    fn checked_shape(
        &self,
        operation: &'static str,
        x: &[usize],
        weight: &[usize],
    ) -> Result<Vec<usize>> {
        let refuse = |argument, problem: String| Err(Error::argument(operation, argument, problem));
        let (lengths, groups) = (spatial(operation, x)?, self.groups);
        if weight.len() != x.len() {
            return refuse(
                "weight",
                format!("has shape {weight:?}; expected {} axes, as `x` has", x.len()),
            );
        }
        if groups == 0 || !weight[0].is_multiple_of(groups) {
            return refuse(
                "groups",
                format!("is {groups}; expected a divisor of the {} of `weight`", weight[0]),
            );
        }
        let (narrow, wide) = (weight[0], weight[1].saturating_mul(groups));
        let (inputs, outputs) = if self.transposed { (narrow, wide) } else { (wide, narrow) };
        if x[1] != inputs {
            let problem = format!(
                "has {} channels; `weight` of {weight:?} in {groups} group(s) takes {inputs}",
                x[1]
            );
            return refuse("x", problem);
        }
        let mut shape = vec![x[0], outputs];
        for ((window, &length), &taps) in self.windows.iter().zip(lengths).zip(&weight[2..]) {
            window.check(operation, length, taps)?;
            let Window { stride, before, after, output_padding, .. } = *window;
            let spread = (length * stride + window.span(taps) + output_padding)
                .checked_sub(stride + before + after);
            shape.push(match spread {
                Some(length) if self.transposed => length,
                None if self.transposed => {
                    return refuse(
                        "padding",
                        format!("is {before} and {after}, more than the result has"),
                    );
                }
                _ if output_padding > 0 => {
                    return refuse(
                        "output_padding",
                        "is given, but the convolution is not transposed".into(),
                    );
                }
                _ => window.room(operation, length, taps)? / stride + 1,
            });
        }
        Ok(shape)
    }

    /// Declares the inputs, and gives the shape of the result and the bias.
    fn read(
        &self,
        op: &mut Operation<'_>,
        x: &Tensor,
        weight: &Tensor,
    ) -> Result<(Vec<usize>, Option<Tensor>)> {
        op.input("x", x)?.floats()?;
        op.input("weight", weight)?.floats()?;
        let shape = self.checked_shape(op.operation_name(), x.shape(), weight.shape())?;
        op.read_optional("bias", self.bias, &shape[1..2]).map(|bias| (shape, bias))
    }

    fn geometry(&self, x: &Tensor) -> Geometry {
        Geometry {
            windows: for_both_axes(x, self.windows, Window::default()),
            precision: self.precision,
        }
    }

    /// Data as `[groups, channels, batch, y, x]`.
    fn grouped(&self, data: &Tensor) -> Result<Tensor> {
        self.grouped_weight(&data.transpose(0, 1)?)
    }

    /// With its first axis split among the groups.
    fn grouped_weight(&self, weight: &Tensor) -> Result<Tensor> {
        let weight = with_height(weight);
        let [first, second, y, x] = weight.sizes();
        weight.reshape(&[self.groups, first / self.groups, second, y, x])
    }

    /// From `x` to `y`, which are checked and apart.
    fn record(
        &self,
        rec: &mut Recorder,
        [x, weight, y]: [&Tensor; 3],
        bias: Option<&Tensor>,
        write: Write,
    ) -> Result<()> {
        let product = if self.transposed { Geometry::spread } else { Geometry::correlate };
        let mut contraction = product(
            &self.geometry(x),
            self.grouped_weight(weight)?,
            self.grouped(x)?,
            self.grouped(y)?,
            write,
        );
        let bias =
            bias.map(|bias| bias.reshape(&[self.groups, bias.len() / self.groups])).transpose()?;
        (contraction.bias, contraction.activation) = (bias.map(|bias| (bias, M)), self.activation);
        contraction.record(rec)
    }
}

/// `y = activation(conv(x, weight) + bias)`, as PyTorch's `conv1d`, `conv2d` and their transposes.
///
/// `x` is `[batch, channels, length]` or `[batch, channels, height, width]`, and `weight` is
/// `[out, in / groups, kernel...]`, or transposed `[in, out / groups, kernel...]`. Tensors are read and
/// written where they lie, so for channels that come last in memory pass [permuted](Tensor::permute) views.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 4.0, 9.0, 16.0], &[1, 1, 4])?;
/// let difference = Tensor::from_slice(&device, &[-1.0f32, 1.0], &[1, 1, 2])?;
/// let causal = Conv::new(Window::default().before(1));
/// let y = Tensor::empty(&device, DType::F32, &causal.output_shape(x.shape(), difference.shape())?)?;
/// device.run(|rec| conv(rec, &x, &difference, &y, &causal))?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 3.0, 5.0, 7.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn conv(
    rec: &mut Recorder,
    x: &Tensor,
    weight: &Tensor,
    y: &Tensor,
    options: &Conv<'_>,
) -> Result<()> {
    operation(rec, "conv", |op| {
        let (shape, bias) = options.read(op, x, weight)?;
        op.output("y", y)?.floats()?.shaped(&shape)?;
        let y = &op.apart(y)?;
        let Some(past) = options.past else {
            return options.record(op, [x, weight, y], bias.as_ref(), Write::Set);
        };
        let past_shape = options.past_shape(x.shape(), weight.shape())?;
        let joined = &after_its_past(op, x, past, &past_shape, 2)?;
        let mut on_joined = *options;
        on_joined.windows[0].before =
            if options.transposed { past_shape[2] * options.windows[0].stride } else { 0 };
        on_joined.record(op, [joined, weight, y], bias.as_ref(), Write::Set)
    })
}

/// The gradients of [`conv`]. With an activation it computes the convolution again. To save that, keep the
/// activation's input (for a ReLU, `y` will do), and call [`activate_backward`] and then this with none.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 4.0], &[1, 1, 3])?;
/// let ones = Tensor::from_slice(&device, &[1.0f32; 2], &[1, 1, 2])?;
/// let d_weight = Tensor::empty(&device, DType::F32, &[1, 1, 2])?;
/// let (skip, set) = (Gradient::Skip, Gradient::Set(&d_weight));
/// device.run(|rec| conv_backward(rec, &x, &ones, &ones, skip, set, skip, &Conv::default()))?;
/// assert_eq!(d_weight.to_vec::<f32>()?, [3.0, 6.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn conv_backward(
    rec: &mut Recorder,
    x: &Tensor,
    weight: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    d_weight: Gradient<'_>,
    d_bias: Gradient<'_>,
    options: &Conv<'_>,
) -> Result<()> {
    operation(rec, "conv_backward", |op| {
        if options.past.is_some() {
            return Err(op.refuse("past", "is given, but a stream has no backward pass"));
        }
        let (shape, bias) = options.read(op, x, weight)?;
        let (mut d_y, plain) = (
            op.input("d_y", d_y)?.floats()?.shaped(&shape)?.tensor.clone(),
            options.activation(Activation::None),
        );
        if options.activation != Activation::None {
            let [sums, d_sums] =
                [op.scratch(DType::F32, &shape)?, op.scratch(d_y.dtype(), &shape)?];
            plain.record(op, [x, weight, &sums], bias.as_ref(), Write::Set)?;
            activate_backward(op, &sums, &d_y, Gradient::Set(&d_sums), options.activation)?;
            d_y = d_sums;
        }
        if let Some((d_x, write)) = op.gradient_apart("d_x", d_x, x.shape())? {
            plain.transposed(!options.transposed).record(op, [&d_y, weight, &d_x], None, write)?;
        }
        if let Some((d_weight, write)) = op.gradient_apart("d_weight", d_weight, weight.shape())? {
            let [narrow, wide] = if options.transposed { [x, &d_y] } else { [&d_y, x] }
                .map(|own| options.grouped(own));
            options
                .geometry(x)
                .weight_gradient(narrow?, wide?, options.grouped_weight(&d_weight)?, write)
                .record(op)?;
        }
        if let Some((d_bias, write)) = op.gradient_apart("d_bias", d_bias, &shape[1..2])? {
            record_sum_to_shape(op, &with_height(&d_y), &d_bias.with_axes(&[0, 1, 1]), write)?;
        }
        Ok(())
    })
}
