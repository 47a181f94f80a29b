//! The layers on both sides of a recurrence.

use super::parameter::Target;
use super::{Accumulate, Initialiser, Parameter, Weights, affine, prefixed};
use crate::graph::Value;
use crate::ops::{self, Gradient, Precision};
use crate::{Device, Recorder, Result, Tensor};

/// PyTorch's `nn.Linear`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[out, in]`.
    pub weight: Parameter,
    /// `[out]`.
    pub bias: Option<Parameter>,
    /// How the products are multiplied.
    pub precision: Precision,
}

setters!(Linear { precision: Precision });

impl Linear {
    /// From its parameters, which may be tied to another layer's. A tensor becomes one by `into`.
    pub fn new(weight: Parameter, bias: Option<Parameter>) -> Self {
        Self { weight, bias, precision: Precision::default() }
    }

    /// With a bias, and PyTorch's first weights.
    pub fn random(initialiser: &mut Initialiser, inputs: usize, outputs: usize) -> Result<Self> {
        let bound = (inputs.max(1) as f32).sqrt().recip();
        Ok(Self::new(
            initialiser.uniform(&[outputs, inputs], bound)?,
            Some(initialiser.uniform(&[outputs], bound)?),
        ))
    }

    /// From `prefix.weight` and, if the file has it, `prefix.bias`.
    pub fn load(device: &Device, weights: &Weights, prefix: &str) -> Result<Self> {
        let weight = prefixed(prefix, "weight");
        let shape = weights.matrix_shape(&weight)?;
        let bias = affine::optional(device, weights, [prefix, "bias"], &shape[..1])?;
        Ok(Self::new(weights.parameter(device, &weight, &shape)?, bias))
    }

    /// A copy for inference, as [`Rnn::frozen`](super::Rnn::frozen) makes one.
    pub fn frozen(&self) -> Result<Self> {
        let bias = affine::frozen(self.bias.as_ref())?;
        Ok(Self { weight: self.weight.frozen()?, bias, ..*self })
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        affine::named(prefix, Some(&self.weight), self.bias.as_ref())
    }

    /// In a graph, for `x` of `[..., in]`.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        x.linear_with(
            &self.weight,
            self.bias.as_ref(),
            ops::Linear::default().precision(self.precision),
        )
    }

    /// See [`ops::linear`].
    pub fn forward(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        ops::linear(rec, x, self.weight.value(), y, &self.options())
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
        ops::linear_backward(
            rec,
            x,
            self.weight.value(),
            d_y,
            d_x,
            d_weight.gradient(),
            d_bias.gradient(),
            &self.options(),
        )
    }

    fn options(&self) -> ops::Linear<'_> {
        ops::Linear::default()
            .bias(self.bias.as_ref().map(Parameter::value))
            .precision(self.precision)
    }
}

/// PyTorch's `nn.Embedding`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedding {
    /// `[rows, width]`.
    pub weight: Parameter,
    /// An id whose row gets no gradient.
    pub padding_id: Option<usize>,
}

setters!(Embedding { ; padding_id: Option<usize> });

impl Embedding {
    /// From its table, such as one of [`Initialiser::uniform`].
    pub fn new(weight: Parameter) -> Self {
        Self { weight, padding_id: None }
    }

    /// With PyTorch's first weights, which are standard normal.
    pub fn random(initialiser: &mut Initialiser, rows: usize, width: usize) -> Result<Self> {
        initialiser.normal(&[rows, width], 1.0).map(Self::new)
    }

    /// From `prefix.weight`.
    pub fn load(device: &Device, weights: &Weights, prefix: &str) -> Result<Self> {
        let name = prefixed(prefix, "weight");
        Ok(Self::new(weights.parameter(device, &name, &weights.matrix_shape(&name)?)?))
    }

    /// A copy for inference, as [`Rnn::frozen`](super::Rnn::frozen) makes one.
    pub fn frozen(&self) -> Result<Self> {
        Ok(Self { weight: self.weight.frozen()?, ..*self })
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        vec![(prefixed(prefix, "weight"), self.weight.clone())]
    }

    /// In a graph: the row of each id.
    #[track_caller]
    pub fn apply<'g>(&self, ids: Value<'g>) -> Value<'g> {
        let rows = ids.graph().parameter(&self.weight).index_select(0, ids);
        let Some(padding_id) = self.padding_id else { return rows };
        rows.with("embedding", !ids.eq(padding_id as i64).unsqueeze(-1), |rows, learns| {
            rows.gated(learns)
        })
    }

    /// See [`ops::embedding`].
    pub fn forward(&self, rec: &mut Recorder, ids: &Tensor, y: &Tensor) -> Result<()> {
        ops::embedding(rec, ids, self.weight.value(), y, &ops::Embedding::default())
    }

    /// Fills the gradient of the table.
    pub fn backward(
        &self,
        rec: &mut Recorder,
        ids: &Tensor,
        d_y: &Tensor,
        accumulate: Accumulate,
    ) -> Result<()> {
        let d_weight = Target::new(Some(&self.weight), accumulate)?;
        ops::embedding_backward(
            rec,
            ids,
            d_y,
            d_weight.gradient(),
            &ops::Embedding::default().padding_id(self.padding_id),
        )
    }
}
