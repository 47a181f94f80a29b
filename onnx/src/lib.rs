//! Runs ONNX sequence models whole on any Vulkan GPU, streaming, inside your own command buffer.
//!
//! A [`Model`] is [prepared](Model::prepare) once for given shapes. Each frame of it is then
//! [recorded](Prepared::record) like any of [`vkseq`]'s operations, and its [`State`] stays on the device.
//! A [`Trainable`] model is a layer of a [`Graph`](vkseq::Graph), to fine-tune and to write back.
//!
//! ```no_run
//! use vkseq::{DType, Device, DeviceOptions, Tensor};
//! use vkseq_onnx::{Model, Options};
//!
//! let device = Device::new(&DeviceOptions::default())?;
//! let options = Options::default().shape("input", &[1, 576]).fixed("sr", 16_000).state("state", "stateN");
//! let vad = Model::open("silero_vad.onnx")?.prepare(&device, &options)?;
//! let audio = Tensor::mapped(&device, DType::F32, &[1, 576])?;
//! let (speech, state) = (Tensor::mapped(&device, DType::F32, &[1, 1])?, vad.zero_state()?);
//!
//! let mut rec = device.record();
//! vad.record(&mut rec, &[("input", &audio)], &[("output", &speech)], &state)?;
//! let frame = rec.finish()?;
//! audio.write(&[0f32; 576])?;
//! frame.submit()?.wait()?;
//! println!("{:?}", speech.to_vec::<f32>()?);
//! # Ok::<(), vkseq_onnx::Error>(())
//! ```

#![forbid(unsafe_code)]

mod error;
mod gradients;
pub mod limits;
mod model;
mod operators;
mod options;
mod port;
mod prepared;
mod read;
mod runner;
mod specialise;
mod stage;
mod state;
mod trainable;
mod write;

pub use error::{Error, Result};
pub use model::Model;
pub use options::Options;
pub use port::{Axis, Port};
pub use prepared::{Prepared, PreparedPort};
pub use runner::{Outputs, Runner};
pub use state::State;
pub use trainable::Trainable;
pub use vkseq;
pub use vkseq::graph::{Array, ElementType, Footprint as Costs};

/// The operators that a model may have, as the name of each family and its members.
pub fn operators() -> &'static [(&'static str, &'static [&'static str])] {
    operators::FAMILIES
}
