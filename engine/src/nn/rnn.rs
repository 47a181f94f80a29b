use super::parameter::Target;
use super::{Accumulate, Initialiser, Parameter, prefixed};
use crate::kernel::operation;
use crate::ops::{
    self, CellWeights, Recurrence, Recurrent, RecurrentGradients, RecurrentShape, Saved, State,
    weight_name,
};
use crate::{DType, Error, Recorder, Result, Tensor};

/// The sizes of an [`Rnn`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RnnSize {
    /// The width of the input.
    pub input: usize,
    /// The units of one direction of a layer.
    pub hidden: usize,
    /// 1 by default.
    pub layers: usize,
    /// The width that an LSTM's output is projected to.
    pub projection: Option<usize>,
}

setters!(RnnSize { layers: usize; projection: Option<usize> });

impl RnnSize {
    /// One layer.
    pub fn new(input: usize, hidden: usize) -> Self {
        Self { input, hidden, layers: 1, projection: None }
    }

    pub(super) fn shape(&self, batch: usize) -> RecurrentShape {
        RecurrentShape::new(1, batch, self.input, self.hidden)
            .layers(self.layers)
            .projection(self.projection)
    }
}

/// PyTorch's `nn.LSTM`, `nn.GRU` and `nn.RNN`, and their cells.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rnn {
    /// How it runs. Set here what a file cannot tell, such as `batch_first`, a ReLU cell or another
    /// form of the GRU. With `dropout`, each pass and each replay draws a new mask.
    pub options: Recurrent<'static>,
    size: RnnSize,
    pub(super) weights: Vec<CellWeights<Parameter>>,
    /// The passes with dropout so far. Only a stack has dropout.
    passes: Option<Tensor>,
}

impl Rnn {
    /// From tensors or parameters, which it shares. There is an entry for each direction of each
    /// layer, and their shapes give the sizes.
    ///
    /// ```
    /// # use vkseq::{*, nn::*, ops::*};
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let [weight_ih, weight_hh] = [5, 8].map(|width| Tensor::zeros(&device, DType::F32, &[3 * 8, width]).unwrap());
    /// let gru = Rnn::new(&[CellWeights::new(weight_ih, weight_hh)], Recurrent::new(Cell::GRU))?;
    /// assert_eq!(gru.size(), RnnSize::new(5, 8));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(
        weights: &[CellWeights<impl Clone + Into<Parameter>>],
        options: Recurrent<'static>,
    ) -> Result<Self> {
        let weights =
            Vec::from_iter(weights.iter().map(|own| own.map(|weight| weight.clone().into())));
        let values = values(&weights);
        let first = &values
            .first()
            .ok_or_else(|| Error::argument("Rnn::new", "weights", "is empty"))?
            .weight_ih;
        let shape = operation(&mut first.device().record(), "Rnn::new", |op| {
            let [_, input] =
                op.argument("weight_ih_l0", first)?.axes(["gates * hidden", "input"])?;
            let x = op.scratch(DType::F32, &[1, input])?;
            RecurrentShape::read(op, &values, &x, &options)
        })?;
        let size = RnnSize::new(shape.input, shape.hidden)
            .layers(shape.layers)
            .projection(shape.projection);
        Self::of_checked(weights, size, options)
    }

    pub(super) fn of_checked(
        weights: Vec<CellWeights<Parameter>>,
        size: RnnSize,
        options: Recurrent<'static>,
    ) -> Result<Self> {
        let zero = || Tensor::zeros(weights[0].weight_hh.value().device(), DType::U32, &[1]);
        let passes = (size.layers > 1).then(zero).transpose()?;
        Ok(Self { options, size, weights, passes })
    }

    /// A copy that is prepared for inference: its weights are [frozen](Tensor::frozen), and so are
    /// packed once and not on every replay. It has the weights of this moment, and refuses to change
    /// them; after more training, freeze again. It has no dropout.
    pub fn frozen(&self) -> Result<Self> {
        let weights = self.weights.iter().map(|own| own.try_map(|_, parameter| parameter.frozen()));
        Self::of_checked(weights.collect::<Result<_>>()?, self.size, self.options.dropout(None))
    }

    /// With biases, and PyTorch's first weights.
    pub fn random(
        initialiser: &mut Initialiser,
        size: RnnSize,
        options: Recurrent<'static>,
    ) -> Result<Self> {
        let shape = size.shape(1);
        shape.check("Rnn::random", &options)?;
        if size.layers == 0 {
            return Err(Error::argument("Rnn::random", "layers", "is 0; expected at least 1"));
        }
        let bound = (size.hidden.max(1) as f32).sqrt().recip();
        let present = CellWeights {
            bias_ih: Some(()),
            bias_hh: Some(()),
            weight_hr: size.projection.map(drop),
            ..CellWeights::new((), ())
        };
        let layers =
            (0..size.layers).flat_map(|layer| std::iter::repeat_n(layer, options.directions()));
        let weights = layers.map(|layer| {
            present.try_map(|name, ()| {
                initialiser.uniform(&shape.of_weight(name, layer, &options), bound)
            })
        });
        Self::of_checked(weights.collect::<Result<_>>()?, size, options)
    }

    /// With dropout at this rate on the output of each layer but the last.
    #[must_use]
    pub fn dropout(self, rate: f32) -> Self {
        Self { options: self.options.dropout((rate, ops::Random::new(0))), ..self }
    }

    /// Its sizes.
    pub fn size(&self) -> RnnSize {
        self.size
    }

    /// The last axis of its output, with both directions.
    pub fn output_width(&self) -> usize {
        self.options.directions() * self.size.shape(1).output()
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        let all = self.weights.iter().enumerate().flat_map(|(sweep, own)| {
            own.named().map(move |(name, parameter)| (sweep, name, parameter))
        });
        all.map(|(sweep, name, parameter)| {
            (
                prefixed(prefix, &weight_name(name, sweep, self.options.directions())),
                parameter.clone(),
            )
        })
        .collect()
    }

    /// A state of zeros for `batch` rows.
    pub fn zero_state(&self, batch: usize) -> Result<State> {
        let [hidden, cell] = self.size.shape(batch).of_state(&self.options);
        let zeros = |shape: [usize; 3]| {
            Ok(Tensor::zeros(self.weights[0].weight_hh.value().device(), DType::F32, &shape)?
                .named("state"))
        };
        Ok(State::new(
            zeros(hidden)?,
            self.options.cell.has_cell_state().then(|| zeros(cell)).transpose()?,
        ))
    }

    /// A forward pass with its weights and options, still to be given its tensors.
    ///
    /// ```
    /// # use vkseq::{*, nn::*, ops::*};
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let lstm = Rnn::random(&mut Initialiser::new(&device, 0), RnnSize::new(4, 8), Recurrent::new(Cell::Lstm))?;
    /// let [x, y] = [4, 8].map(|width| Tensor::zeros(&device, DType::F32, &[10, 1, width]).unwrap());
    /// let state = lstm.zero_state(1)?;
    /// device.run(|rec| lstm.call().input(&x).output(&y).state(&state).record(rec))?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn call<'a>(&self) -> Recurrence<'a> {
        let call = Recurrence::new(values(&self.weights), self.options);
        self.passes.iter().cloned().fold(call, Recurrence::counted_in)
    }

    /// As in [`ops::recurrent_backward`], but the gradients of the weights go to the parameters.
    pub fn backward(
        &self,
        rec: &mut Recorder,
        x: &Tensor,
        saved: &Saved,
        d_y: Option<&Tensor>,
        d_last: Option<&State>,
        gradients: &RecurrentGradients<'_>,
        accumulate: Accumulate,
    ) -> Result<()> {
        if !gradients.weights.is_empty() {
            return Err(Error::argument(
                "Rnn::backward",
                "gradients.weights",
                "is given, but the layer's parameters take these gradients",
            ));
        }
        let targets = self
            .weights
            .iter()
            .map(|own| own.try_map(|_, parameter| Target::new(Some(parameter), accumulate)));
        let targets = targets.collect::<Result<Vec<_>>>()?;
        let d_weights = targets
            .iter()
            .map(|own| own.try_map(|_, target| Ok(target.gradient())))
            .collect::<Result<Vec<_>>>()?;
        ops::recurrent_backward(
            rec,
            x,
            &values(&self.weights),
            saved,
            d_y,
            d_last,
            &gradients.weights(&d_weights),
        )
    }
}

fn values(weights: &[CellWeights<Parameter>]) -> Vec<CellWeights> {
    weights.iter().map(|own| own.map(|parameter| parameter.value().clone())).collect()
}
