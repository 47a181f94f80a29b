//! Convolution in one and two dimensions.

mod geometry;
pub(super) mod pool;
pub(super) mod window;

use super::conv::window::{for_both_axes, spatial, with_height};
use super::copy::stream::after_its_past;
use super::matmul::Product;
use super::reduce::record_sum_to_shape;
use super::{Activation, Epilogue, Gradient, Output, Precision, Window, activate_backward};
use crate::kernel::copy::Write;
use crate::kernel::derived::dense;
use crate::kernel::rows::axis_last;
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

    /// Declares the inputs, and gives the shape of the result.
    fn read(&self, op: &mut Operation<'_>, x: &Tensor, weight: &Tensor) -> Result<Vec<usize>> {
        op.input("x", x)?.floats()?;
        op.input("weight", weight)?.floats()?;
        let shape = self.checked_shape(op.operation_name(), x.shape(), weight.shape())?;
        if let Some(bias) = self.bias {
            op.input("bias", bias)?.floats()?.shaped(&shape[1..2])?;
        }
        Ok(shape)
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

    /// Whether it is a plain product over the channels.
    fn is_pointwise(&self, weight: &[usize]) -> bool {
        let is_plain = |window: &Window| {
            (window.stride, window.before, window.after, window.output_padding) == (1, 0, 0, 0)
        };
        self.groups == 1
            && weight[2..]
                .iter()
                .zip(&self.windows)
                .all(|(&taps, window)| taps == 1 && is_plain(window))
    }

    /// Whether its kernels read an input with so many channels fastest if those come last in memory, and so lie in vectors.
    pub(crate) fn prefers_channels_last(
        &self,
        channels: usize,
        weight: &[usize],
        in_f16: bool,
    ) -> bool {
        match in_f16 {
            true => (channels / self.groups).is_multiple_of(8),
            false => self.is_pointwise(weight) && channels.is_multiple_of(4),
        }
    }

    fn is_on_matrices(&self, rec: &Recorder, operands: [&Tensor; 2]) -> bool {
        self.precision.matrix_side(rec.capabilities(), &operands).is_some()
    }

    /// An input of a convolution on cooperative matrices, in f16 with its channels last if a copy repays that.
    fn in_vectors(&self, rec: &mut Recorder, data: &Tensor, weight: &Tensor) -> Result<Tensor> {
        const FEWEST_USES: usize = 96;
        const FEWEST_MULTIPLICATIONS: usize = 1 << 26;
        let channels = data.shape()[1];
        let uses = weight.len() / channels.max(1);
        let repays = uses >= FEWEST_USES && uses * data.len() >= FEWEST_MULTIPLICATIONS;
        let is_ready = data.dtype() == DType::F16 && data.strides()[1] == 1;
        if is_ready
            || !repays
            || !self.is_on_matrices(rec, [data, weight])
            || !self.prefers_channels_last(channels, weight.shape(), true)
        {
            return Ok(data.clone());
        }
        with_innermost(rec, data, 1, DType::F16)
    }

    /// From `x` to a result of this shape. All is checked and apart.
    fn record(
        &self,
        rec: &mut Recorder,
        [x, weight]: [&Tensor; 2],
        (y, shape): (&Epilogue, &[usize]),
    ) -> Result<()> {
        const FEWEST_MULTIPLICATIONS: usize = 1 << 22;
        let Some(y) = y.reshaped(shape) else {
            return y.record_after(rec, shape, |rec, sums| {
                self.record(rec, [x, weight], (&Epilogue::store(sums, Write::Set), shape))
            });
        };
        let x = &self.in_vectors(rec, x, weight)?;
        let has_channels_last = x.shape()[1] > 1 && x.strides()[1] == 1;
        let channels_last = Vec::from_iter([0].into_iter().chain(2..shape.len()).chain([1]));
        if has_channels_last
            && self.is_pointwise(weight.shape())
            && let Ok(rows) =
                x.with_axes(&channels_last).reshape(&[x.len() / x.shape()[1], x.shape()[1]])
        {
            let matrix = weight.with_axes(if self.transposed { &[0, 1] } else { &[1, 0] });
            return Product::new(&rows, &matrix, self.precision)
                .record_into(rec, &y.with_axes(&channels_last));
        }
        let mut filters = self.grouped_weight(weight)?;
        let summed = if self.transposed { 1 } else { 2 };
        let repays = weight.is_frozen()
            || x.len() * weight.len() / x.shape()[1].max(1) >= FEWEST_MULTIPLICATIONS;
        if has_channels_last && filters.shape()[summed] > 1 && repays {
            let dtype =
                if self.is_on_matrices(rec, [x, weight]) { DType::F16 } else { weight.dtype() };
            filters = with_innermost(rec, &filters, summed, dtype)?;
        }
        let product = if self.transposed { Geometry::spread } else { Geometry::correlate };
        product(&self.geometry(x), filters, self.grouped(x)?, y.map(|tensor| self.grouped(tensor))?)
            .record(rec)
    }
}

/// The same elements in this type, with one axis innermost in memory.
fn with_innermost(
    rec: &mut Recorder,
    tensor: &Tensor,
    axis: usize,
    dtype: DType,
) -> Result<Tensor> {
    let mut back = Vec::from_iter(0..tensor.shape().len());
    back[axis..].rotate_right(1);
    Ok(dense(rec, &axis_last(tensor, axis)?, dtype)?.with_axes(&back))
}

/// With the bias of each channel, for a result of this shape.
fn after_bias(y: Epilogue, bias: Option<&Tensor>, shape: &[usize]) -> Result<Epilogue> {
    let by_channel = bias.map(|bias| bias.with_axes(&[0, 1, 1][..shape.len() - 1]));
    y.after_bias(by_channel.as_ref(), shape)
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
    conv_into(rec, x, weight, Output::Tensor(y), options)
}

pub(crate) fn conv_into(
    rec: &mut Recorder,
    x: &Tensor,
    weight: &Tensor,
    y: Output<'_>,
    options: &Conv<'_>,
) -> Result<()> {
    operation(rec, "conv", |op| {
        let shape = &options.read(op, x, weight)?;
        let y = y.declare(op, ("y", shape), &[])?.after_activation(options.activation);
        let y = &after_bias(y, options.bias, shape)?;
        let Some(past) = options.past else {
            return options.record(op, [x, weight], (y, shape));
        };
        let past_shape = options.past_shape(x.shape(), weight.shape())?;
        let joined = &after_its_past(op, x, past, &past_shape, 2)?;
        let mut on_joined = *options;
        on_joined.windows[0].before =
            if options.transposed { past_shape[2] * options.windows[0].stride } else { 0 };
        on_joined.record(op, [joined, weight], (y, shape))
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
    conv_backward_into(rec, [x, weight, d_y], None, [d_x, d_weight, d_bias], options)
}

/// The gradient of `x` goes through `fused`, if that is given.
pub(crate) fn conv_backward_into(
    rec: &mut Recorder,
    [x, weight, d_y]: [&Tensor; 3],
    fused: Option<&Epilogue>,
    [d_x, d_weight, d_bias]: [Gradient<'_>; 3],
    options: &Conv<'_>,
) -> Result<()> {
    operation(rec, "conv_backward", |op| {
        if options.past.is_some() {
            return Err(op.refuse("past", "is given, but a stream has no backward pass"));
        }
        let shape = options.read(op, x, weight)?;
        let mut d_y = op.input("d_y", d_y)?.floats()?.shaped(&shape)?.tensor.clone();
        if options.activation != Activation::None {
            let [sums, d_sums] =
                [op.scratch(DType::F32, &shape)?, op.scratch(d_y.dtype(), &shape)?];
            let shifted = after_bias(Epilogue::store(&sums, Write::Set), options.bias, &shape)?;
            options.record(op, [x, weight], (&shifted, &shape))?;
            activate_backward(op, &sums, &d_y, Gradient::Set(&d_sums), options.activation)?;
            d_y = d_sums;
        }
        let d_sums = &options.in_vectors(op, &d_y, weight)?;
        if let Some(d_x) = &Epilogue::of_gradient(op, ("d_x", x.shape()), d_x, fused)? {
            options.transposed(!options.transposed).record(
                op,
                [d_sums, weight],
                (d_x, x.shape()),
            )?;
        }
        if let Some(d_weight) =
            Epilogue::of_gradient(op, ("d_weight", weight.shape()), d_weight, None)?
        {
            let x = &options.in_vectors(op, x, weight)?;
            let [narrow, wide] = if options.transposed { [x, d_sums] } else { [d_sums, x] }
                .map(|data| options.grouped(data));
            let d_weight = d_weight.map(|tensor| options.grouped_weight(tensor))?;
            options.geometry(x).weight_gradient(narrow?, wide?, d_weight).record(op)?;
        }
        if let Some((d_bias, write)) = op.gradient_apart("d_bias", d_bias, &shape[1..2])? {
            record_sum_to_shape(op, &with_height(&d_y), &d_bias.with_axes(&[0, 1, 1]), write)?;
        }
        Ok(())
    })
}
