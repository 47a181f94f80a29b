use super::{Accumulate, Initialiser, Parameter, Weights, affine, prefixed};
use crate::graph::Value;
use crate::ops::{self, Gradient};
use crate::{DType, Device, Error, Recorder, Result, Tensor};

/// PyTorch's `nn.Conv1d`, `nn.Conv2d` and their transposes.
///
/// ```
/// # use vkseq::{DType, Device, DeviceOptions, Error, Tensor, nn, ops};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let causal = ops::Conv::new(ops::Window::default().before(2));
/// let conv = nn::Conv::random(&mut nn::Initialiser::new(&device, 0), [4, 8], &[3], causal)?;
/// let chunk = Tensor::zeros(&device, DType::F32, &[1, 4, 10])?;
/// let y = Tensor::empty(&device, DType::F32, &conv.output_shape(chunk.shape())?)?;
/// let past = conv.zero_past(chunk.shape())?;
/// device.run(|rec| conv.stream(rec, &chunk, &y, &past))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conv {
    /// `[out, in / groups, kernel...]`, or transposed `[in, out / groups, kernel...]`.
    pub weight: Parameter,
    /// `[out]`.
    pub bias: Option<Parameter>,
    /// What a file cannot tell: the windows, the groups, and whether it is transposed.
    pub options: ops::Conv<'static>,
}

impl Conv {
    /// From its parameters. A tensor becomes one by `into`.
    pub fn new(weight: Parameter, bias: Option<Parameter>, options: ops::Conv<'static>) -> Self {
        Self { weight, bias, options }
    }

    /// With a bias, and PyTorch's first weights. `kernel` has the taps along one axis or two.
    pub fn random(
        initialiser: &mut Initialiser,
        [inputs, outputs]: [usize; 2],
        kernel: &[usize],
        options: ops::Conv<'static>,
    ) -> Result<Self> {
        let groups = options.groups;
        if groups == 0 || !inputs.is_multiple_of(groups) || !outputs.is_multiple_of(groups) {
            let problem =
                format!("is {groups}; expected a divisor of {inputs} and of {outputs} channels");
            return Err(Error::argument("Conv::random", "groups", problem));
        }
        if !(1..=2).contains(&kernel.len()) {
            return Err(Error::argument(
                "Conv::random",
                "kernel",
                format!("is {kernel:?}; expected one or two sizes"),
            ));
        }
        let [first, second] =
            if options.transposed { [inputs, outputs] } else { [outputs, inputs] };
        let shape = [&[first, second / groups], kernel].concat();
        let bound =
            shape[1..].iter().map(|&extent| extent as f32).product::<f32>().max(1.0).sqrt().recip();
        Ok(Self::new(
            initialiser.uniform(&shape, bound)?,
            Some(initialiser.uniform(&[outputs], bound)?),
            options,
        ))
    }

    /// From `prefix.weight` and, if the file has it, `prefix.bias`.
    pub fn load(
        device: &Device,
        weights: &Weights,
        prefix: &str,
        options: ops::Conv<'static>,
    ) -> Result<Self> {
        let name = prefixed(prefix, "weight");
        let shape = weights.shape(&name)?;
        let &([first, second, _] | [first, second, _, _]) = shape else {
            return Err(
                weights.refuse(format!("`{name}` has shape {shape:?}; expected 3 or 4 axes"))
            );
        };
        let outputs =
            if options.transposed { second.saturating_mul(options.groups) } else { first };
        let bias = affine::optional(device, weights, [prefix, "bias"], &[outputs])?;
        Ok(Self::new(weights.parameter(device, &name, shape)?, bias, options))
    }

    /// A copy for inference, as [`Rnn::frozen`](super::Rnn::frozen) makes one.
    pub fn frozen(&self) -> Result<Self> {
        Ok(Self::new(self.weight.frozen()?, affine::frozen(self.bias.as_ref())?, self.options))
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        affine::named(prefix, Some(&self.weight), self.bias.as_ref())
    }

    /// The shape of `y`, for an `x` of this shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        self.options.output_shape(x, self.weight.value().shape())
    }

    /// The start of a [`stream`](Self::stream) of chunks like one of this shape.
    pub fn zero_past(&self, chunk: &[usize]) -> Result<Tensor> {
        let weight = self.weight.value();
        Ok(Tensor::zeros(
            weight.device(),
            DType::F32,
            &self.options.past_shape(chunk, weight.shape())?,
        )?
        .named("past"))
    }

    /// In a graph, for `x` of `[batch, channels, ...]`.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        let Some(bias) = &self.bias else { return x.conv(&self.weight, None, self.options) };
        x.conv(&self.weight, x.graph().parameter(bias), self.options)
    }

    /// See [`ops::conv`].
    pub fn forward(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        ops::conv(rec, x, self.weight.value(), y, &self.with_bias())
    }

    /// The next chunk of a [causal stream](ops::Conv::past_shape). It updates `past`.
    pub fn stream(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor, past: &Tensor) -> Result<()> {
        ops::conv(rec, x, self.weight.value(), y, &self.with_bias().past(past))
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
        ops::conv_backward(
            rec,
            x,
            self.weight.value(),
            d_y,
            d_x,
            d_weight.gradient(),
            d_bias.gradient(),
            &self.with_bias(),
        )
    }

    fn with_bias(&self) -> ops::Conv<'_> {
        self.options.bias(self.bias.as_ref().map(Parameter::value))
    }
}
