//! Products, windows and norms: what the layers of `nn` are made of.

use super::reductions::checked_axes;
use super::{Axes, Operand, Value, about, checked_axis, floats};
use crate::graph::ir::{self, Checked, Primitive, ensure};
use crate::ops::{self, Activation};

/// How [`Value::interpolate`] finds an element, as PyTorch's modes do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// `nearest`.
    Nearest,
    /// `linear`. Along two axes in turn, it is `bilinear`.
    Linear,
    /// `linear` with `align_corners`.
    LinearWithCorners,
}

impl<'g> Value<'g> {
    /// `[..., m, k]` times `[..., k, n]`, whose leading axes broadcast. Either may be a vector.
    #[track_caller]
    pub fn matmul(self, other: impl Operand<'g>) -> Self {
        self.with("matmul", other, |a, b| {
            about("other", floats("x", a)?.matmul(floats("other", b)?))
        })
    }

    /// Of these queries, as [`ops::attention`], with a mask of floats or booleans. A graph with gradients keeps all its scores.
    #[track_caller]
    pub fn attention(
        self,
        keys: Self,
        values: Self,
        mask: impl Into<Option<Self>>,
        options: ops::Attention<'static>,
    ) -> Self {
        self.with("attention", keys, |queries, keys| {
            ensure!(options.mask.is_none(), "`options` has a mask; give it as a value");
            let (values, mask) = (
                values.resolve(self.graph)?,
                mask.into().map(|mask| mask.resolve(self.graph)).transpose()?,
            );
            floats("q", queries)?.attention(
                floats("k", keys)?,
                floats("v", &values)?,
                mask.as_ref(),
                options,
            )
        })
    }

    /// `x weightᵀ + bias`, for a `weight` of `[out, in]`.
    #[track_caller]
    pub fn linear(self, weight: impl Operand<'g>, bias: impl Into<Option<Self>>) -> Self {
        self.linear_with(weight, bias.into(), ops::Linear::default())
    }

    #[track_caller]
    pub(crate) fn linear_with(
        self,
        weight: impl Operand<'g>,
        bias: Option<impl Operand<'g>>,
        options: ops::Linear<'static>,
    ) -> Self {
        self.with("linear", weight, |x, weight| {
            let [outputs, inputs] = floats("weight", weight)?.sizes("weight")?;
            ensure!(
                floats("x", x)?.shape().last() == Some(&inputs),
                "`x` has shape {:?}; `weight` takes a last axis of {inputs}",
                x.shape()
            );
            let bias =
                bias.map_or_else(|| ir::Value::zeros(&[outputs]), |bias| bias.resolve(self.graph))?;
            super::shaped("bias", &bias, &[outputs])?;
            let shape = [&x.shape()[..x.rank() - 1], &[outputs]].concat();
            x.through(Primitive::Linear(options), &[weight, &bias], &shape)
        })
    }

    /// As [`ops::conv`], of `[batch, channels, length]` or `[batch, channels, height, width]`.
    #[track_caller]
    pub fn conv(
        self,
        weight: impl Operand<'g>,
        bias: impl Into<Option<Self>>,
        options: ops::Conv<'static>,
    ) -> Self {
        self.with("conv", weight, |x, weight| {
            let bias = bias.into().map(|bias| bias.resolve(self.graph)).transpose()?;
            let plain = options.activation(Activation::None);
            floats("x", x)?
                .conv(floats("weight", weight)?, bias.as_ref(), plain)?
                .activate(options.activation)
        })
    }

    /// As [`ops::pool`].
    #[track_caller]
    pub fn pool(self, options: ops::Pool) -> Self {
        self.then("pool", |x| {
            floats("x", x)?.through(
                Primitive::Pool(options),
                &[],
                &options.output_shape(x.shape())?,
            )
        })
    }

    /// The maximum of each `kernel` neighbours, with PyTorch's stride, which is the kernel.
    #[track_caller]
    pub fn max_pool(self, kernel: usize) -> Self {
        self.pool(ops::Pool::new(ops::PoolKind::Max, kernel, ops::Window::default().stride(kernel)))
    }

    /// Their average, likewise.
    #[track_caller]
    pub fn avg_pool(self, kernel: usize) -> Self {
        self.pool(ops::Pool::new(
            ops::PoolKind::Average,
            kernel,
            ops::Window::default().stride(kernel),
        ))
    }

    /// With another length along one axis.
    #[track_caller]
    pub fn interpolate(self, axis: isize, length: usize, mode: Interpolation) -> Self {
        self.then("interpolate", |x| {
            let axis = checked_axis(floats("x", x)?, axis)?;
            let [old, new] = [x.shape()[axis], length].map(|length| length as f64);
            let source = |at: f64| match mode {
                Interpolation::Nearest => at * old / new,
                Interpolation::Linear => (at + 0.5) * old / new - 0.5,
                Interpolation::LinearWithCorners => at * (old - 1.0) / (new - 1.0).max(1.0),
            };
            x.resampled(
                axis,
                length,
                source,
                (mode == Interpolation::Nearest).then_some(f64::floor),
            )
        })
    }

    /// At mean 0 and variance 1 over some axes. A scale and a shift that follow become part of its kernels.
    #[track_caller]
    pub fn layer_norm(self, axes: impl Axes, eps: f32) -> Self {
        self.then("layer_norm", |x| normalised(x, &checked_axes(x, axes)?, eps, true))
    }

    /// At a mean square of 1, likewise.
    #[track_caller]
    pub fn rms_norm(self, axes: impl Axes, eps: f32) -> Self {
        self.then("rms_norm", |x| normalised(x, &checked_axes(x, axes)?, eps, false))
    }

    /// At mean 0 and variance 1 within each group of channels of `[batch, channels, ...]`. With a group for each channel, it is an instance norm.
    #[track_caller]
    pub fn group_norm(self, groups: usize, eps: f32) -> Self {
        self.then("group_norm", |x| {
            normalised(&about("groups", x.in_groups(groups))?, &[2], eps, true)?.reshape(x.shape())
        })
    }
}

fn normalised(x: &ir::Value, axes: &[usize], eps: f32, centres: bool) -> Checked<ir::Value> {
    ensure!(!axes.is_empty(), "`axes` names none; expected at least one");
    ensure!((0.0..f32::INFINITY).contains(&eps), "`eps` is {eps}; expected 0 or more");
    floats("x", x)?.norm(axes, eps, centres)
}
