//! What callers pass to the recurrent operations.

use std::ops::RangeBounds;

use super::RecurrentPath;
use crate::ops::{Activation, Gradient, Precision, Random, fill};
use crate::{Recorder, Result, Tensor};

/// The arithmetic of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cell {
    /// Gates i, f, g, o: `c' = f c + i g` and `h' = o tanh(c')`, then any projection.
    Lstm,
    /// Gates r, z, n. [`Cell::GRU`] is PyTorch's.
    Gru(Reset, Update),
    /// The plain RNN: `h' = tanh(W_ih x + b_ih + W_hh h + b_hh)`.
    Tanh,
    /// The plain RNN with ReLU.
    Relu,
}

/// Where a GRU applies its reset gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// `n = tanh(W_in x + b_in + r (W_hn h + b_hn))`, as in PyTorch and cuDNN.
    After,
    /// `n = tanh(W_in x + b_in + W_hn (r h) + b_hn)`, as in Cho et al. and by default in ONNX.
    Before,
}

/// What a GRU's update gate weighs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// `h' = (1 - z) n + z h`, as in PyTorch.
    KeepsOld,
    /// `h' = (1 - z) h + z n`, as in Chung et al.
    TakesNew,
}

impl Cell {
    /// The GRU of PyTorch and cuDNN.
    pub const GRU: Self = Self::Gru(Reset::After, Update::KeepsOld);

    /// How many rows of weights a hidden unit has.
    pub const fn gates(self) -> usize {
        self.description().gates
    }

    /// Whether its [`State`] has a `cell` beside `hidden`.
    pub const fn has_cell_state(self) -> bool {
        self.description().has_cell_state
    }
}

/// The weights of one direction of one layer, or their gradients, in PyTorch's names and layout.
/// Weights that are stored the other way round are passed as [transposed](Tensor::transpose) views.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CellWeights<T = Tensor> {
    /// `[gates * hidden, input]`.
    pub weight_ih: T,
    /// `[gates * hidden, output]`, where `output` is `hidden` unless there is a projection.
    pub weight_hh: T,
    /// `[gates * hidden]`.
    pub bias_ih: Option<T>,
    /// `[gates * hidden]`.
    pub bias_hh: Option<T>,
    /// An LSTM's projection, `[output, hidden]`.
    pub weight_hr: Option<T>,
    /// An LSTM's weights from the cell state to the gates i, f and o: `[3 * hidden]`. The first two
    /// see the old state, and o the new one.
    pub peepholes: Option<T>,
}

impl<T> CellWeights<T> {
    /// With no biases, projection or peepholes.
    pub fn new(weight_ih: T, weight_hh: T) -> Self {
        Self {
            weight_ih,
            weight_hh,
            bias_ih: None,
            bias_hh: None,
            weight_hr: None,
            peepholes: None,
        }
    }

    /// Each that is present, with its name, in PyTorch's order.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, &T)> {
        let all = [
            ("weight_ih", Some(&self.weight_ih)),
            ("weight_hh", Some(&self.weight_hh)),
            ("bias_ih", self.bias_ih.as_ref()),
            ("bias_hh", self.bias_hh.as_ref()),
            ("weight_hr", self.weight_hr.as_ref()),
            ("peepholes", self.peepholes.as_ref()),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// Makes something of each that is present, such as its gradient. `make` gets its name too.
    pub fn try_map<'a, U>(
        &'a self,
        mut make: impl FnMut(&'static str, &'a T) -> Result<U>,
    ) -> Result<CellWeights<U>> {
        let (weight_ih, weight_hh) =
            (make("weight_ih", &self.weight_ih)?, make("weight_hh", &self.weight_hh)?);
        let mut optional =
            |name, value: &'a Option<T>| value.as_ref().map(|value| make(name, value)).transpose();
        Ok(CellWeights {
            weight_ih,
            weight_hh,
            bias_ih: optional("bias_ih", &self.bias_ih)?,
            bias_hh: optional("bias_hh", &self.bias_hh)?,
            weight_hr: optional("weight_hr", &self.weight_hr)?,
            peepholes: optional("peepholes", &self.peepholes)?,
        })
    }

    pub(crate) fn map<'a, U>(&'a self, mut make: impl FnMut(&'a T) -> U) -> CellWeights<U> {
        self.try_map(|_, value| Ok(make(value))).expect("nothing fails")
    }
}

/// The state of a stack between two steps, or its gradient. Each tensor is
/// `[layers * directions, batch, width]`, with `batch_first` too.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct State {
    /// `h`, as wide as the output of one direction.
    pub hidden: Tensor,
    /// An LSTM's `c`. Where it is absent, it is read as zeros and not written.
    pub cell: Option<Tensor>,
}

impl State {
    /// `h`, and for an LSTM `c`.
    pub fn new(hidden: Tensor, cell: Option<Tensor>) -> Self {
        Self { hidden, cell }
    }

    /// Records zeroing some rows of the batch, whose streams have ended. The others go on.
    ///
    /// ```
    /// # use vkseq::{*, ops::*};
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let state = State::new(Tensor::from_slice(&device, &[7.0f32; 3], &[1, 3, 1])?, None);
    /// device.run(|rec| state.reset_rows(rec, 1..2))?;
    /// assert_eq!(state.hidden.to_vec::<f32>()?, [7.0, 0.0, 7.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reset_rows(
        &self,
        rec: &mut Recorder,
        rows: impl RangeBounds<usize> + Clone,
    ) -> Result<()> {
        rec.all_or_nothing("reset_rows", |rec| {
            [&self.hidden]
                .into_iter()
                .chain(&self.cell)
                .try_for_each(|part| fill(rec, &part.slice(1, rows.clone())?, 0u8))
        })
    }
}

/// The options of a [`Recurrence`](super::Recurrence).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Recurrent<'a> {
    /// The arithmetic of a step.
    pub cell: Cell,
    /// Each layer has a second direction, whose outputs follow the first one's on the last axis.
    pub bidirectional: bool,
    /// Every layer runs from the last step to the first. The outputs stay in place.
    pub reverse: bool,
    /// Sequences are `[batch, steps, width]`.
    pub batch_first: bool,
    /// Layer norm of each new hidden state, with no scale or shift and eps 1e-5.
    pub norm_hidden: bool,
    /// The steps of each row. Past them its output is zero, its state is kept and its input is
    /// ignored. A reverse direction starts at the row's last real step.
    pub lengths: Option<&'a Tensor>,
    /// The rate and the random numbers of dropout on the output of each layer but the last.
    pub dropout: Option<(f32, Random<'a>)>,
    /// How the products are multiplied.
    pub precision: Precision,
    /// Takes this path wherever it can run, in place of the fastest.
    pub path: Option<RecurrentPath>,
    /// In place of the sigmoid of an LSTM's i, f and o, or of a GRU's r and z.
    pub gate_activation: Option<Activation>,
    /// In place of the tanh of an LSTM's g or a GRU's n, or of a plain RNN's activation.
    pub candidate_activation: Option<Activation>,
    /// In place of the tanh of an LSTM's cell state.
    pub output_activation: Option<Activation>,
    /// The sum of every gate is kept within plus and minus this, before its activation.
    pub clip: Option<f32>,
    /// An LSTM's f is 1 - i. The weights of f stay in their place, and their gradients are zero.
    pub coupled_gates: bool,
}

setters!(Recurrent<'a> {
    bidirectional: bool, reverse: bool, batch_first: bool, norm_hidden: bool, precision: Precision,
    coupled_gates: bool;
    lengths: Option<&'a Tensor>, dropout: Option<(f32, Random<'a>)>, path: Option<RecurrentPath>,
    gate_activation: Option<Activation>, candidate_activation: Option<Activation>,
    output_activation: Option<Activation>, clip: Option<f32>
});

impl Recurrent<'_> {
    /// Whether layers with these options and with those could be in one stack.
    pub(crate) fn has_cell_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|options| {
            let Self {
                cell,
                bidirectional,
                reverse,
                batch_first,
                norm_hidden,
                lengths: _,
                dropout: _,
                precision,
                path,
                gate_activation,
                candidate_activation,
                output_activation,
                clip,
                coupled_gates,
            } = *options;
            let flags = [bidirectional, reverse, batch_first, norm_hidden, coupled_gates];
            (
                cell,
                flags,
                precision,
                path,
                [gate_activation, candidate_activation, output_activation],
                clip,
            )
        });
        own == other
    }

    /// One direction, time first.
    pub fn new(cell: Cell) -> Self {
        Self {
            cell,
            bidirectional: false,
            reverse: false,
            batch_first: false,
            norm_hidden: false,
            lengths: None,
            dropout: None,
            precision: Precision::default(),
            path: None,
            gate_activation: None,
            candidate_activation: None,
            output_activation: None,
            clip: None,
            coupled_gates: false,
        }
    }

    pub(super) fn without_tensors(&self) -> Recurrent<'static> {
        Recurrent {
            cell: self.cell,
            bidirectional: self.bidirectional,
            reverse: self.reverse,
            batch_first: self.batch_first,
            norm_hidden: self.norm_hidden,
            lengths: None,
            dropout: None,
            precision: self.precision,
            path: self.path,
            gate_activation: self.gate_activation,
            candidate_activation: self.candidate_activation,
            output_activation: self.output_activation,
            clip: self.clip,
            coupled_gates: self.coupled_gates,
        }
    }

    pub(crate) fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }
}

/// The gradients that [`recurrent_backward`](super::recurrent_backward) fills. All are skipped by default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RecurrentGradients<'a> {
    /// Of the input.
    pub x: Gradient<'a>,
    /// Of the first hidden state.
    pub hidden: Gradient<'a>,
    /// Of an LSTM's first cell state.
    pub cell: Gradient<'a>,
    /// One for each of the weights, or none.
    pub weights: &'a [CellWeights<Gradient<'a>>],
}

setters!(RecurrentGradients<'a> { x: Gradient<'a>, hidden: Gradient<'a>, cell: Gradient<'a>, weights: &'a [CellWeights<Gradient<'a>>] });
