//! Layers that own their parameters, optimisers, and safetensors in and out.
//!
//! Parameters are f32, in PyTorch's names and layouts, so weights pass both ways unchanged. A layer's `apply` adds
//! it to a [`Graph`](crate::Graph). Its other methods record single [operations](crate::ops).
//!
//! ```no_run
//! # use vkseq::{*, nn::*};
//! # let device = Device::new(&DeviceOptions::default())?;
//! let weights = Weights::open("model.safetensors")?;
//! let lstm = Rnn::load(&device, &weights, "encoder.lstm")?; // The file gives cell, sizes, layers and directions.
//! let x = Tensor::zeros(&device, DType::F32, &[100, 8, lstm.size().input])?;
//! let y = Tensor::empty(&device, DType::F32, &[8, lstm.output_width()])?;
//! Graph::build(&device, |g| g.output(lstm.apply(g.input(&x)).mean(0), &y))?.run()?;
//! # Ok::<(), Error>(())
//! ```

mod affine;
mod batch_norm;
mod checkpoint;
mod conv;
mod layers;
mod mixer;
mod norms;
mod optimiser;
mod parameter;
mod rnn;
mod rnn_graph;
mod rnn_names;
mod save;
mod weights;

pub use batch_norm::BatchNorm;
pub use checkpoint::{Checkpoint, replace_file};
pub use conv::Conv;
pub use layers::{Embedding, Linear};
pub use mixer::{Mixer, MixerKind, MixerSize, MixerState};
pub use norms::{GroupNorm, LayerNorm, RmsNorm};
pub use optimiser::{Optimiser, OptimiserOptions, Rule};
pub use parameter::{Accumulate, Initialiser, Parameter};
pub use rnn::{Rnn, RnnSize};
pub use rnn_graph::{RnnOutputs, RnnOver};
pub use save::serialize;
pub use weights::Weights;

/// `prefix.name`. A prefix that is empty or ends in a separator gets no dot.
fn prefixed(prefix: &str, name: &str) -> String {
    let dot = if prefix.is_empty() || prefix.ends_with(['.', '_', '/']) { "" } else { "." };
    format!("{prefix}{dot}{name}")
}
