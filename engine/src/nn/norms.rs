//! Layer norm, and batch norm for inference.

use super::{Accumulate, Parameter, Weights, affine, prefixed};
use crate::kernel::operation;
use crate::ops::{self, Activation, Expression, Gradient};
use crate::{DType, Device, Recorder, Result, Tensor};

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
        let bias = Tensor::zeros(device, DType::F32, shape)?;
        Ok(Self::new(
            Tensor::from_slice(device, &vec![1f32; bias.len()], shape)?.into(),
            Some(bias.into()),
        ))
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

/// PyTorch's `nn.BatchNorm1d` and `nn.BatchNorm2d` after `eval()`. Its tensors have an element for each channel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    /// The running mean.
    pub mean: Tensor,
    /// The running variance.
    pub variance: Tensor,
    /// The scale.
    pub weight: Option<Tensor>,
    /// The shift.
    pub bias: Option<Tensor>,
    /// Added to the variance; 1e-5 by default.
    pub eps: f32,
    /// Applied last.
    pub activation: Activation,
    /// PyTorch's count, which is only saved again.
    batches: Option<Tensor>,
}

setters!(BatchNorm { eps: f32, activation: Activation; weight: Option<Tensor>, bias: Option<Tensor> });

impl BatchNorm {
    /// With no scale and no shift.
    pub fn new(mean: Tensor, variance: Tensor) -> Self {
        Self {
            mean,
            variance,
            weight: None,
            bias: None,
            eps: 1e-5,
            activation: Activation::None,
            batches: None,
        }
    }

    /// From `prefix.running_mean`, `prefix.running_var` and, if the file has them, the weight and the bias.
    pub fn load(device: &Device, weights: &Weights, prefix: &str) -> Result<Self> {
        let [mean, variance, batches] = ["running_mean", "running_var", "num_batches_tracked"]
            .map(|name| prefixed(prefix, name));
        let channels = &[weights.shape(&mean)?.iter().product()];
        let needed =
            |name: &str| weights.parameter(device, name, channels).map(|own| own.value().clone());
        let optional = |name| {
            affine::optional(device, weights, [prefix, name], channels)
                .map(|own| Some(own?.value().clone()))
        };
        Ok(Self {
            weight: optional("weight")?,
            bias: optional("bias")?,
            batches: weights
                .contains(&batches)
                .then(|| weights.tensor(device, &batches))
                .transpose()?,
            ..Self::new(needed(&mean)?, needed(&variance)?)
        })
    }

    /// Each with its name in a checkpoint.
    pub fn tensors(&self, prefix: &str) -> Vec<(String, Tensor)> {
        let all =
            self.of_channels().into_iter().chain([("num_batches_tracked", self.batches.as_ref())]);
        all.filter_map(|(name, tensor)| Some((prefixed(prefix, name), tensor?.clone()))).collect()
    }

    /// For `x` of `[batch, channels, ...]`, in one pass. `y` may be `x`.
    pub fn forward(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        operation(rec, "batch_norm", |op| {
            let [_, channels, places @ ..] = op.input("x", x)?.floats()?.tensor.shape() else {
                return Err(op.refuse(
                    "x",
                    format!("has shape {:?}; expected [batch, channels, ...]", x.shape()),
                ));
            };
            op.output("y", y)?.floats()?.shaped(x.shape())?;
            let (mut inputs, column) =
                (vec![x.clone()], [&[*channels], &vec![1; places.len()][..]].concat());
            let mut terms = [0.0, 1.0, 1.0, 0.0].map(Expression::from);
            for (term, (name, tensor)) in terms.iter_mut().zip(self.of_channels()) {
                let Some(tensor) = tensor else { continue };
                *term = Expression::input(inputs.len());
                inputs.push(
                    op.input(name, tensor)?.floats()?.shaped(&[*channels])?.reshape(&column)?,
                );
            }
            let [mean, variance, weight, bias] = terms;
            let normal =
                (Expression::input(0) - mean) * (weight / (variance + self.eps).sqrt()) + bias;
            ops::evaluate(op, &normal.activate(self.activation), &Vec::from_iter(&inputs), y)
        })
    }

    fn of_channels(&self) -> [(&'static str, Option<&Tensor>); 4] {
        [
            ("running_mean", Some(&self.mean)),
            ("running_var", Some(&self.variance)),
            ("weight", self.weight.as_ref()),
            ("bias", self.bias.as_ref()),
        ]
    }
}
