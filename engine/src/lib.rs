//! Sequence models on any Vulkan GPU, to run and to train.
//!
//! A [`Graph`] is a whole model or training step, made of the layers of [`nn`], with its gradients derived.
//! [`ops`] has the single operations under it. All of them only record.
//! A [`Recorder`] is finished either as a [`Program`], which vkseq submits, or
//! [into your own command buffer](Recorder::encode), on [your own device](Device::adopt). It takes
//! [your own kernels](kernel) too.
//!
//! ```
//! use vkseq::{DType, Device, DeviceOptions, Tensor, ops};
//!
//! let device = Device::new(&DeviceOptions::default())?;
//! let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let y = Tensor::empty(&device, DType::F32, &[2, 2])?;
//!
//! let mut rec = device.record();
//! ops::scan(&mut rec, &x.flip(1)?, &y, &ops::Scan::sum(0))?;
//! let program = rec.finish()?; // Record once,
//! program.submit()?.wait()?; // and replay at will.
//! assert_eq!(y.to_vec::<f32>()?, [2.0, 1.0, 6.0, 4.0]);
//! # Ok::<(), vkseq::Error>(())
//! ```

#[macro_use]
mod setters;

mod architecture;
mod device;
mod error;
pub mod graph;
pub mod kernel;
mod layout;
pub mod limits;
pub mod nn;
pub mod ops;
mod record;
mod tensor;
mod tuning;
mod vulkan;

pub use architecture::{Architecture, Costs};
pub use device::{Capture, Device, DeviceOptions};
pub use error::{Error, Result};
pub use graph::Graph;
pub use half::f16;
pub use layout::{DType, Element};
pub use record::{
    EncodeOptions, Program, ProgramOptions, Recorder, Recording, Span, Ticket, WarmUpOptions,
};
pub use tensor::{BufferRegion, Tensor};
pub use tuning::Tuning;
pub use vkseq_shaders::FastPath;
#[doc(hidden)]
pub use vulkan::Instance;
pub use vulkan::{
    Adoption, Capabilities, DeviceFeatures, DeviceKind, FeatureChain, Lock, PipelineReport,
    SubmitOptions, TimelinePoint, Usage,
};
pub use {ash, gpu_allocator};
