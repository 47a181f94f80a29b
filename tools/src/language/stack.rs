//! What lies between the embedding and the decoder: a recurrent stack, or mixers in residual blocks.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use vkseq::graph::Value;
use vkseq::nn::{
    Initialiser, Mixer, MixerKind, MixerSize, MixerState, Parameter, RmsNorm, Rnn, RnnSize, Weights,
};
use vkseq::ops::{self, Cell, Recurrent};
use vkseq::{Recorder, Tensor};

use crate::session::Session;

const NORM_EPS: f32 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CellName {
    Lstm,
    Gru,
    Mamba,
    Mamba2,
    GatedDelta,
}

impl CellName {
    pub fn mixer(self) -> Option<MixerKind> {
        match self {
            Self::Lstm | Self::Gru => None,
            Self::Mamba => Some(MixerKind::Mamba),
            Self::Mamba2 => Some(MixerKind::Mamba2),
            Self::GatedDelta => Some(MixerKind::GatedDeltaNet),
        }
    }

    pub fn title(self) -> String {
        self.mixer().map_or_else(|| format!("{self:?}").to_uppercase(), |kind| format!("{kind:?}"))
    }

    fn cell(self) -> Cell {
        if self == Self::Gru { Cell::GRU } else { Cell::Lstm }
    }
}

pub enum Stack {
    Rnn(Box<Rnn>),
    /// Each mixer with the norm before it, and the norm after the last.
    Mixers(Vec<(RmsNorm, Mixer)>, RmsNorm),
}

/// What a stack carries from batch to batch.
pub enum State {
    Rnn(Box<ops::State>),
    Mixers(Vec<MixerState>),
}

impl Stack {
    /// Mixers are as wide as their input.
    pub fn random(
        session: &Session,
        initialiser: &mut Initialiser,
        cell: CellName,
        size: RnnSize,
    ) -> Result<Self> {
        let Some(kind) = cell.mixer() else {
            return Ok(Self::rnn(
                session,
                Rnn::random(initialiser, size, Recurrent::new(cell.cell()))?,
            ));
        };
        let norm = || RmsNorm::untrained(&session.device, &[size.input]);
        let blocks = (0..size.layers).map(|_| {
            Ok((norm()?, Mixer::random(initialiser, kind, MixerSize::new(kind, size.input))?))
        });
        Ok(Self::mixers(session, blocks.collect::<Result<_>>()?, norm()?))
    }

    pub fn load(session: &Session, weights: &Weights, cell: CellName) -> Result<Self> {
        let device = &session.device;
        let Some(kind) = cell.mixer() else {
            return Ok(Self::rnn(session, Rnn::load(device, weights, "rnn")?));
        };
        let last_norm = RmsNorm::load(device, weights, "norm_f")?;
        let key_heads = MixerSize::new(kind, last_norm.weight.value().len()).key_heads;
        let is_there = |layer: &String| weights.names().any(|name| name.starts_with(layer));
        let layers = (1..).map(|layer| format!("layers.{layer}.")).take_while(is_there);
        let blocks = std::iter::once("layers.0.".to_owned()).chain(layers).map(|layer| {
            let norm = RmsNorm::load(device, weights, &format!("{layer}norm"))?;
            Ok((norm, Mixer::load(device, weights, &format!("{layer}mixer"), key_heads)?))
        });
        Ok(Self::mixers(session, blocks.collect::<Result<_>>()?, last_norm))
    }

    fn rnn(session: &Session, mut rnn: Rnn) -> Self {
        rnn.options = rnn.options.precision(session.precision).path(session.path);
        Self::Rnn(Box::new(rnn))
    }

    fn mixers(session: &Session, blocks: Vec<(RmsNorm, Mixer)>, last_norm: RmsNorm) -> Self {
        let blocks = blocks
            .into_iter()
            .map(|(norm, mixer)| (norm.eps(NORM_EPS), mixer.precision(session.precision)));
        Self::Mixers(blocks.collect(), last_norm.eps(NORM_EPS))
    }

    /// Of one that was loaded.
    pub fn check_is(&self, cell: CellName) -> Result<()> {
        match self {
            Self::Rnn(rnn) => ensure!(
                rnn.options.cell == cell.cell() && !rnn.options.bidirectional,
                "its `rnn` weights are not those of a one-direction {cell:?}"
            ),
            Self::Mixers(blocks, _) => {
                let [width, _] = self.widths();
                let fits = |(norm, mixer): &(RmsNorm, Mixer)| {
                    Some(mixer.kind()) == cell.mixer()
                        && mixer.size().width == width
                        && norm.weight.value().shape() == [width]
                };
                ensure!(
                    blocks.iter().all(fits),
                    "its `layers` are not those of a {} of {width}",
                    cell.title()
                );
            }
        }
        Ok(())
    }

    /// Of its input and its output.
    pub fn widths(&self) -> [usize; 2] {
        match self {
            Self::Rnn(rnn) => [rnn.size().input, rnn.output_width()],
            Self::Mixers(_, norm) => [norm.weight.value().len(); 2],
        }
    }

    pub fn has_chosen_path(&self) -> bool {
        matches!(self, Self::Rnn(rnn) if rnn.options.path.is_some())
    }

    pub fn parameters(&self) -> Vec<(String, Parameter)> {
        match self {
            Self::Rnn(rnn) => rnn.parameters("rnn"),
            Self::Mixers(blocks, last_norm) => {
                let of_blocks = blocks.iter().enumerate().flat_map(|(layer, (norm, mixer))| {
                    [
                        norm.parameters(&format!("layers.{layer}.norm")),
                        mixer.parameters(&format!("layers.{layer}.mixer")),
                    ]
                    .concat()
                });
                of_blocks.chain(last_norm.parameters("norm_f")).collect()
            }
        }
    }

    pub fn zero_state(&self, batch: usize) -> vkseq::Result<State> {
        Ok(match self {
            Self::Rnn(rnn) => State::Rnn(Box::new(rnn.zero_state(batch)?)),
            Self::Mixers(blocks, _) => State::Mixers(
                blocks
                    .iter()
                    .map(|(_, mixer)| mixer.zero_state(batch))
                    .collect::<Result<_, _>>()?,
            ),
        })
    }

    /// Moves `state` on through `x` of `[steps, batch, width]`.
    pub fn apply<'g>(&self, x: Value<'g>, state: &State, dropout: f32) -> Value<'g> {
        match (self, state) {
            (Self::Rnn(rnn), State::Rnn(state)) => {
                rnn.clone().dropout(dropout).over(x).state(state).apply().output
            }
            (Self::Mixers(blocks, last_norm), State::Mixers(states)) => {
                let mixed = blocks.iter().zip(states).fold(
                    x.transpose(0, 1),
                    |x, ((norm, mixer), state)| {
                        x + mixer.stream(norm.apply(x), state).dropout(dropout)
                    },
                );
                last_norm.apply(mixed).transpose(0, 1)
            }
            _ => unreachable!("a stack makes its own state"),
        }
    }
}

impl State {
    /// Each with its name in a checkpoint.
    pub fn tensors(&self) -> Vec<(String, Tensor)> {
        match self {
            Self::Rnn(state) => {
                let parts = [("hidden", Some(&state.hidden)), ("cell", state.cell.as_ref())];
                parts
                    .into_iter()
                    .filter_map(|(name, part)| Some((name.into(), part?.clone())))
                    .collect()
            }
            Self::Mixers(states) => {
                let parts = states.iter().enumerate().flat_map(
                    |(layer, MixerState { past, matrix, .. })| {
                        [
                            (format!("{layer}.past"), past.clone()),
                            (format!("{layer}.matrix"), matrix.clone()),
                        ]
                    },
                );
                parts.collect()
            }
        }
    }

    pub fn reset(&self, rec: &mut Recorder) -> vkseq::Result<()> {
        self.tensors().iter().try_for_each(|(_, part)| ops::fill(rec, part, 0u8))
    }
}
