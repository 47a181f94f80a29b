//! The norms of single rows.

use super::{Accumulate, Parameter, Weights, affine, prefixed};
use crate::graph::Value;
use crate::ops::{self, Activation, Gradient};
use crate::{Device, Recorder, Result, Tensor};

/// PyTorch's `nn.LayerNorm`. It normalises as many of the last axes as its weight has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The scale.
    pub weight: Parameter,
    /// The shift, of the same shape.
    pub bias: Option<Parameter>,
    /// Added to the variance; 1e-5 by default.
    pub eps: f32,
    /// Applied last.
    pub activation: Activation,
}

setters!(LayerNorm { eps: f32, activation: Activation });

impl LayerNorm {
    /// From its parameters. A tensor becomes one by `into`.
    pub fn new(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { weight, bias, eps: 1e-5, activation: Activation::None }
    }

    /// With a scale of ones and a shift of zeros, as PyTorch starts.
    pub fn untrained(device: &Device, shape: &[usize]) -> Result<Self> {
        let [weight, bias] = affine::neutral(device, shape)?;
        Ok(Self::new(weight.into(), Some(bias.into())))
    }

    /// From `prefix.weight` and, if the file has it, `prefix.bias`.
    pub fn load(device: &Device, weights: &Weights, prefix: &str) -> Result<Self> {
        let name = prefixed(prefix, "weight");
        let shape = weights.shape(&name)?;
        if shape.is_empty() {
            return Err(
                weights.refuse(format!("`{name}` has shape []; expected at least one axis"))
            );
        }
        Ok(Self::new(
            weights.parameter(device, &name, shape)?,
            affine::optional(device, weights, [prefix, "bias"], shape)?,
        ))
    }

    /// A copy for inference, as [`Rnn::frozen`](super::Rnn::frozen) makes one.
    pub fn frozen(&self) -> Result<Self> {
        Ok(Self {
            weight: self.weight.frozen()?,
            bias: affine::frozen(self.bias.as_ref())?,
            ..*self
        })
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        affine::named(prefix, Some(&self.weight), self.bias.as_ref())
    }

    /// In a graph.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        let scaled = x.layer_norm(&last_axes(&self.weight)[..], self.eps) * &self.weight;
        let Some(bias) = &self.bias else { return scaled.activate(self.activation) };
        (scaled + bias).activate(self.activation)
    }

    /// See [`ops::layer_norm`].
    pub fn forward(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        ops::layer_norm(rec, x, y, &self.options())
    }

    /// Fills `d_x` and the gradients of the parameters.
    pub fn backward(
        &self,
        rec: &mut Recorder,
        x: &Tensor,
        d_y: &Tensor,
        d_x: Gradient<'_>,
        accumulate: Accumulate,
    ) -> Result<()> {
        let [d_weight, d_bias] = affine::targets(&self.weight, self.bias.as_ref(), accumulate)?;
        ops::layer_norm_backward(
            rec,
            x,
            d_y,
            d_x,
            d_weight.gradient(),
            d_bias.gradient(),
            &self.options(),
        )
    }

    fn options(&self) -> ops::LayerNorm<'_> {
        let (weight, bias) = (self.weight.value(), self.bias.as_ref().map(Parameter::value));
        ops::LayerNorm::default()
            .axis(-(weight.shape().len() as isize))
            .eps(self.eps)
            .weight(weight)
            .bias(bias)
            .activation(self.activation)
    }
}

fn last_axes(weight: &Parameter) -> Vec<isize> {
    (-(weight.value().shape().len() as isize)..0).collect()
}

/// PyTorch's `nn.RMSNorm`, over as many of the last axes as its weight has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RmsNorm {
    /// The scale.
    pub weight: Parameter,
    /// Added to the mean square; [`f32::EPSILON`] by default.
    pub eps: f32,
}

setters!(RmsNorm { eps: f32 });

impl RmsNorm {
    /// From its scale.
    pub fn new(weight: Parameter) -> Self {
        Self { weight, eps: f32::EPSILON }
    }

    /// With a scale of ones.
    pub fn untrained(device: &Device, shape: &[usize]) -> Result<Self> {
        affine::neutral(device, shape).map(|[weight, _]| Self::new(weight.into()))
    }

    /// From `prefix.weight`.
    pub fn load(device: &Device, weights: &Weights, prefix: &str) -> Result<Self> {
        LayerNorm::load(device, weights, prefix).map(|norm| Self::new(norm.weight))
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        affine::named(prefix, Some(&self.weight), None)
    }

    /// In a graph.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        x.rms_norm(&last_axes(&self.weight)[..], self.eps) * &self.weight
    }
}

/// PyTorch's `nn.GroupNorm`. With a group for each channel it is an instance norm.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupNorm {
    /// A divisor of the channels.
    pub groups: usize,
    /// The scale of each channel.
    pub weight: Parameter,
    /// The shift of each channel.
    pub bias: Parameter,
    /// Added to the variance; 1e-5 by default.
    pub eps: f32,
}

setters!(GroupNorm { eps: f32 });

impl GroupNorm {
    /// With a scale of ones and a shift of zeros.
    pub fn untrained(device: &Device, groups: usize, channels: usize) -> Result<Self> {
        let [weight, bias] = affine::neutral(device, &[channels])?.map(Parameter::new);
        Ok(Self { groups, weight, bias, eps: 1e-5 })
    }

    /// From `prefix.weight` and `prefix.bias`.
    pub fn load(device: &Device, weights: &Weights, prefix: &str, groups: usize) -> Result<Self> {
        let [weight, bias] = ["weight", "bias"].map(|name| prefixed(prefix, name));
        let channels = &[weights.shape(&weight)?.iter().product()];
        let [weight, bias] = [weight, bias].map(|name| weights.parameter(device, &name, channels));
        Ok(Self { groups, weight: weight?, bias: bias?, eps: 1e-5 })
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        affine::named(prefix, Some(&self.weight), Some(&self.bias))
    }

    /// In a graph, for `x` of `[batch, channels, ...]`.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        let normal = x.group_norm(self.groups, self.eps);
        let scaled = normal.with("group_norm", &self.weight, |x, weight| {
            x.mul(&weight.per_channel("`weight`", x)?)
        });
        scaled.with("group_norm", &self.bias, |x, bias| x.add(&bias.per_channel("`bias`", x)?))
    }
}
