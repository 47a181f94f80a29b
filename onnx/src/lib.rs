//! Runs ONNX sequence models whole on any Vulkan GPU, streaming, inside your own command buffer.
//!
//! A [`Runner`] takes arrays of any shapes and gives arrays. For a command buffer of your own, a [`Model`] is
//! [prepared](Model::prepare) for given shapes, and each frame is [recorded](Prepared::record) like any of [`vkseq`]'s operations.
//! A [`Trainable`] model is a layer of a [`Graph`](vkseq::Graph), to fine-tune and to write back.
//!
//! ```no_run
//! use vkseq::{Device, DeviceOptions};
//! use vkseq_onnx::{Array, Model, Options};
//!
//! let device = Device::new(&DeviceOptions::default())?;
//! let options = Options::default().state("state", "stateN");
//! let mut vad = Model::open("silero_vad.onnx")?.runner(&device, &options)?;
//! let audio = Array::from_slice(&[0f32; 576], &[1, 576])?;
//! let outputs = vad.run(&[("input", &audio), ("sr", &Array::from(16_000))])?;
//! println!("{:?}", outputs["output"].to_vec::<f32>());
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
