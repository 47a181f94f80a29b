//! Layers that own their parameters, optimisers, and safetensors in and out.
//!
//! Parameters are f32, in PyTorch's names and layouts, so weights pass both ways unchanged. Layers
//! only record, as the [operations](crate::ops) under them do.
//!
//! ```no_run
//! # use vkseq::{*, nn::*};
//! # let device = Device::new(&DeviceOptions::default())?;
//! let weights = Weights::open("model.safetensors")?;
//! let lstm = Rnn::load(&device, &weights, "encoder.lstm")?; // The file gives cell, sizes, layers and directions.
//! let x = Tensor::zeros(&device, DType::F32, &[100, 8, lstm.size().input])?;
//! let y = Tensor::empty(&device, DType::F32, &[100, 8, lstm.output_width()])?;
//! let state = lstm.zero_state(8)?;
//! device.run(|rec| lstm.call().input(&x).output(&y).state(&state).record(rec))?;
//! # Ok::<(), Error>(())
//! ```

mod affine;
mod conv;
mod layers;
mod norms;
mod optimiser;
mod parameter;
mod rnn;
mod rnn_names;
mod save;
mod weights;

pub use conv::Conv;
pub use layers::{Embedding, Linear};
pub use norms::{BatchNorm, LayerNorm};
pub use optimiser::{Optimiser, OptimiserOptions, Rule};
pub use parameter::{Accumulate, Initialiser, Parameter};
pub use rnn::{Rnn, RnnSize};
pub use save::serialize;
pub use weights::Weights;

/// `prefix.name`. A prefix that is empty or ends in a separator gets no dot.
fn prefixed(prefix: &str, name: &str) -> String {
    let dot = if prefix.is_empty() || prefix.ends_with(['.', '_', '/']) { "" } else { "." };
    format!("{prefix}{dot}{name}")
}
