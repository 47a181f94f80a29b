//! Thin owners of Vulkan objects. All calls into the driver are made here.

#![allow(unsafe_code)]

mod buffer;
mod capabilities;
mod capture;
mod commands;
mod descriptors;
mod features;
mod gpu;
mod instance;
mod lock;
mod pipeline;
mod pipeline_cache;
mod timeline;
mod timestamps;
mod validation;

pub(crate) use buffer::{Buffer, FAST_ALIGNMENT, Memory};
pub use capabilities::{Capabilities, DeviceKind, FastPath};
pub use capture::Capture;
pub(crate) use commands::{Barrier, CommandPool, Encoder};
pub(crate) use descriptors::DescriptorPool;
pub use features::{DeviceFeatures, FeatureChain};
pub(crate) use gpu::Gpu;
pub use gpu::{Adoption, Usage};
pub(crate) use instance::Instance;
pub use lock::Lock;
pub(crate) use pipeline::Pipeline;
pub(crate) use timeline::Timeline;
pub use timeline::{SubmitOptions, TimelinePoint};
pub(crate) use timestamps::Timestamps;
pub(crate) use validation::ValidationLog;
