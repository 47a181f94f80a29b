//! Layers that mix a sequence through a short convolution and a matrix for a state.

mod apply;
mod parameters;

use super::{Initialiser, Parameter, Weights, prefixed};
use crate::ops::{Precision, fill};
use crate::{DType, Device, Error, Recorder, Result, Tensor};

/// Which layer a [`Mixer`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MixerKind {
    /// `MambaMixer`. Each inner channel is a head with one value.
    Mamba,
    /// `Mamba2Mixer`.
    Mamba2,
    /// `Qwen3_5GatedDeltaNet`, or `Qwen3NextGatedDeltaNet`, which packs its projections in another order.
    GatedDeltaNet,
}

/// The sizes of a [`Mixer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MixerSize {
    /// Of the input and the output.
    pub width: usize,
    /// Each has a state of `[key, value]`.
    pub heads: usize,
    /// The heads of queries and keys, a divisor of `heads`: Mamba-2's `n_groups`, or `linear_num_key_heads`. Mamba has 1.
    pub key_heads: usize,
    /// The width of a key, which the Mambas call `state_size`.
    pub key: usize,
    /// The width of a value. Mamba's is 1.
    pub value: usize,
    /// Of the convolution.
    pub taps: usize,
    /// Mamba's `time_step_rank`. The others have none.
    pub rank: usize,
}

setters!(MixerSize {
    heads: usize,
    key_heads: usize,
    key: usize,
    value: usize,
    taps: usize,
    rank: usize
});

impl MixerSize {
    /// The usual ones for a kind: about twice `width` values in all, in heads of up to 64.
    pub fn new(kind: MixerKind, width: usize) -> Self {
        let (head, pairs) = (width.min(64), width.div_ceil(64));
        let usual = Self {
            width,
            heads: 2 * pairs,
            key_heads: 1,
            key: head,
            value: head,
            taps: 4,
            rank: 0,
        };
        match kind {
            MixerKind::Mamba => {
                usual.heads(width.saturating_mul(2)).key(16).value(1).rank(width.div_ceil(16))
            }
            MixerKind::Mamba2 => usual,
            MixerKind::GatedDeltaNet => usual.key_heads(pairs),
        }
    }

    /// The values of all heads.
    fn inner(&self) -> usize {
        self.heads.saturating_mul(self.value)
    }

    /// The keys of all heads.
    fn keys(&self) -> usize {
        self.key_heads.saturating_mul(self.key)
    }

    /// Of the convolution.
    fn channels(&self, kind: MixerKind) -> usize {
        let of_keys = if kind == MixerKind::Mamba { 0 } else { self.keys().saturating_mul(2) };
        self.inner().saturating_add(of_keys)
    }

    fn problem(&self, kind: MixerKind) -> Option<&'static str> {
        let Self { width, heads, key_heads, key, value, taps, rank } = *self;
        if [width, heads, key_heads, key, value, taps].contains(&0) {
            Some("has a size of 0")
        } else if !heads.is_multiple_of(key_heads) {
            Some("has `key_heads` that do not divide its `heads`")
        } else if kind == MixerKind::Mamba && (key_heads > 1 || value > 1 || rank == 0) {
            Some("is no Mamba's, which has 1 for `key_heads` and `value`, and a `rank`")
        } else {
            None
        }
    }
}

/// Mamba, Mamba-2 or Gated DeltaNet, with the parameters and the results of the modules of `transformers`.
///
/// ```
/// # use vkseq::{*, nn::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let kind = MixerKind::GatedDeltaNet;
/// let mixer = Mixer::random(&mut Initialiser::new(&device, 0), kind, MixerSize::new(kind, 8))?;
/// let (frame, state) = (Tensor::zeros(&device, DType::F32, &[1, 1, 8])?, mixer.zero_state(1)?);
/// let y = Tensor::empty(&device, DType::F32, frame.shape())?;
/// Graph::build(&device, |g| g.output(mixer.stream(g.input(&frame), &state), &y))?.run()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mixer {
    /// Of the norm before the last projection: by default 1e-5 for Mamba-2 and 1e-6 for Gated DeltaNet. Mamba has none.
    pub eps: f32,
    /// How the projections and the state are multiplied.
    pub precision: Precision,
    kind: MixerKind,
    size: MixerSize,
    parameters: Vec<(String, Parameter)>,
}

setters!(Mixer { eps: f32, precision: Precision });

/// What a [`Mixer`] carries from one chunk of a stream to the next.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MixerState {
    /// The latest inputs of the convolution, `[batch, taps - 1, channels]`.
    pub past: Tensor,
    /// `[batch, heads, key, value]`.
    pub matrix: Tensor,
}

impl MixerState {
    /// Records zeroing some rows of the batch, whose streams have ended. The others go on.
    pub fn reset_rows(
        &self,
        rec: &mut Recorder,
        rows: impl std::ops::RangeBounds<usize> + Clone,
    ) -> Result<()> {
        rec.all_or_nothing("reset_rows", |rec| {
            let mut parts = [&self.past, &self.matrix].into_iter();
            parts.try_for_each(|part| fill(rec, &part.slice(0, rows.clone())?, 0u8))
        })
    }
}

impl Mixer {
    fn new(kind: MixerKind, size: MixerSize, parameters: Vec<(String, Parameter)>) -> Self {
        let eps = if kind == MixerKind::Mamba2 { 1e-5 } else { 1e-6 };
        Self { eps, precision: Precision::default(), kind, size, parameters }
    }

    /// With first weights as the Mamba papers draw them: time steps of 0.001 to 0.1, and rates of decay of 1 to 16.
    pub fn random(initialiser: &mut Initialiser, kind: MixerKind, size: MixerSize) -> Result<Self> {
        if let Some(problem) = size.problem(kind) {
            return Err(Error::argument("Mixer::random", "size", format!("{problem}: {size:?}")));
        }
        Ok(Self::new(kind, size, parameters::random(initialiser, kind, &size)?))
    }

    /// From the tensors under `prefix`, such as `backbone.layers.0.mixer`. They give the kind and all sizes but
    /// [`key_heads`](MixerSize::key_heads), which is in the model's configuration.
    pub fn load(
        device: &Device,
        weights: &Weights,
        prefix: &str,
        key_heads: usize,
    ) -> Result<Self> {
        let (kind, size) = parameters::described(weights, prefix, key_heads)?;
        if let Some(problem) = size.problem(kind) {
            return Err(weights.refuse(format!("`{prefix}` {problem}: {size:?}")));
        }
        Ok(Self::new(kind, size, parameters::load(device, weights, prefix, kind, &size)?))
    }

    /// A copy for inference, as [`Rnn::frozen`](super::Rnn::frozen) makes one.
    pub fn frozen(&self) -> Result<Self> {
        let frozen = self.parameters.iter().map(|(name, own)| Ok((name.clone(), own.frozen()?)));
        Ok(Self { parameters: frozen.collect::<Result<_>>()?, ..*self })
    }

    /// Which layer it is.
    pub fn kind(&self) -> MixerKind {
        self.kind
    }

    /// Its sizes.
    pub fn size(&self) -> MixerSize {
        self.size
    }

    /// Each with its name in a checkpoint.
    pub fn parameters(&self, prefix: &str) -> Vec<(String, Parameter)> {
        self.parameters.iter().map(|(name, own)| (prefixed(prefix, name), own.clone())).collect()
    }

    /// The start of so many [streams](Self::stream).
    pub fn zero_state(&self, batch: usize) -> Result<MixerState> {
        let (size, device) = (self.size, self.parameters[0].1.value().device());
        let zeros = |shape: &[usize]| Tensor::zeros(device, DType::F32, shape);
        Ok(MixerState {
            past: zeros(&[batch, size.taps - 1, size.channels(self.kind)])?.named("past"),
            matrix: zeros(&[batch, size.heads, size.key, size.value])?.named("matrix"),
        })
    }
}
