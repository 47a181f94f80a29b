use super::{Parameter, Weights, affine, prefixed};
use crate::graph::ir::{self, Checked, ensure};
use crate::graph::{Builder, ElementType, Operand, Value};
use crate::kernel::operation;
use crate::ops::{self, Activation, Expression};
use crate::{DType, Device, Recorder, Result, Tensor};

/// PyTorch's `nn.BatchNorm1d` and `nn.BatchNorm2d`. Its tensors have an element for each channel.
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
    /// The share of a batch's statistics in the running ones; 0.1 by default.
    pub momentum: f32,
    /// PyTorch's count of the batches.
    batches: Option<Tensor>,
}

setters!(BatchNorm { eps: f32, momentum: f32, activation: Activation; weight: Option<Tensor>, bias: Option<Tensor> });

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
            momentum: 0.1,
            batches: None,
        }
    }

    /// As PyTorch starts, with a scale and a shift.
    pub fn untrained(device: &Device, channels: usize) -> Result<Self> {
        let [weight, bias] = affine::neutral(device, &[channels])?;
        let [variance, mean] = affine::neutral(device, &[channels])?;
        let batches = Some(Tensor::zeros(device, DType::I64, &[])?);
        Ok(Self { batches, ..Self::new(mean, variance).weight(weight).bias(bias) })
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

    /// A copy that nothing changes, and that takes its running statistics also in a graph that trains.
    pub fn frozen(&self) -> Result<Self> {
        let [weight, bias] = [&self.weight, &self.bias]
            .map(|tensor| tensor.as_ref().map(Tensor::frozen).transpose());
        let (mean, variance) = (self.mean.frozen()?, self.variance.frozen()?);
        Ok(Self { mean, variance, weight: weight?, bias: bias?, ..self.clone() })
    }

    /// The scale and the shift, for an optimiser.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        let [weight, bias] =
            [&self.weight, &self.bias].map(|tensor| tensor.clone().map(Parameter::new));
        affine::named(prefix, weight.as_ref(), bias.as_ref())
    }

    /// Those and the statistics, each with its name in a checkpoint.
    pub fn tensors(&self, prefix: &str) -> Vec<(String, Tensor)> {
        let all =
            self.of_channels().into_iter().chain([("num_batches_tracked", self.batches.as_ref())]);
        all.filter_map(|(name, tensor)| Some((prefixed(prefix, name), tensor?.clone()))).collect()
    }

    /// In a graph, for `x` of `[batch, channels, ...]`. One that [trains](crate::graph::GraphOptions::training) takes the
    /// statistics of the batch, and moves the running ones toward them.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        let graph = x.graph();
        x.then("batch_norm", |x| {
            let of_channels = |index: usize, neutral: f64| match self.of_channels()[index] {
                (name, Some(tensor)) => tensor.resolve(graph)?.per_channel(&format!("`{name}`"), x),
                _ => ir::Value::filled(ElementType::F32, neutral, &[]),
            };
            ensure!(x.element_type().is_float(), "`x` is {}; expected floats", x.element_type());
            let running = [of_channels(0, 0.0)?, of_channels(1, 1.0)?];
            let affine = [&of_channels(2, 1.0)?, &of_channels(3, 0.0)?];
            let mut y = x.batch_norm(&running, affine, self.eps)?;
            if !self.mean.is_frozen() {
                let moments = x.batch_moments()?;
                self.follow(graph, &moments, x.len() / self.mean.len().max(1))?;
                y = x.batch_norm(&moments, affine, self.eps)?.in_training_or(&y)?;
            }
            y.activate(self.activation)
        })
    }

    /// Moves the running statistics toward the moments of so many elements.
    fn follow(
        &self,
        graph: &Builder,
        [mean, variance]: &[ir::Value; 2],
        count: usize,
    ) -> Checked<()> {
        let share = f64::from(self.momentum);
        let unbiased = variance.mul(count as f64 / count.saturating_sub(1).max(1) as f64)?;
        for (running, new) in [(&self.mean, mean), (&self.variance, &unbiased)] {
            graph.update(running, |old| {
                old.mul(1.0 - share)?.add(&new.reshape(old.shape())?.mul(share)?)
            })?;
        }
        self.batches.iter().try_for_each(|batches| graph.update(batches, |count| count.add(1.0)))
    }

    /// With the running statistics, for `x` of `[batch, channels, ...]`, in one pass. `y` may be `x`.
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
