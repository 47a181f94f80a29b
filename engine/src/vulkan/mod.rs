//! Thin owners of Vulkan objects. All calls into the driver are made here.

#![allow(unsafe_code)]

mod adoption;
mod buffer;
mod capabilities;
mod commands;
mod descriptors;
mod features;
mod gpu;
mod instance;
mod link;
mod lock;
mod pipeline;
mod pipeline_cache;
mod query;
mod renderdoc;
pub(crate) mod spirv;
mod statistics;
mod timeline;
mod timestamps;
mod validation;

pub use adoption::Adoption;
pub(crate) use buffer::{Buffer, FAST_ALIGNMENT, Memory};
pub(crate) use capabilities::BUSY_THREADS;
pub use capabilities::{Capabilities, DeviceKind};
pub(crate) use commands::{Barrier, CommandPool, Encoder};
pub(crate) use descriptors::{DescriptorSets, SetCounts};
pub use features::{DeviceFeatures, FeatureChain};
pub use gpu::Usage;
pub(crate) use gpu::{Gpu, c_string};
pub use instance::Instance;
pub(crate) use link::{Code, Line};
pub use lock::Lock;
pub(crate) use pipeline::{ModuleId, Pipeline, needs_full_subgroups};
pub(crate) use renderdoc::RenderDoc;
pub use statistics::PipelineReport;
pub(crate) use timeline::Timeline;
pub use timeline::{SubmitOptions, TimelinePoint};
pub(crate) use timestamps::Timestamps;
pub(crate) use validation::ValidationLog;
