//! Models as graphs of values, whose gradients are derived.
//!
//! [`Graph::build`] runs a closure once, which says with [`Value`]s what is computed from which tensors. The graph
//! is then fused, planned and compiled, and [records](Graph::record) like any operation. The manual's page
//! `docs/training.md` is a guide.
//!
//! ```
//! use vkseq::{DType, Device, DeviceOptions, Graph, Tensor};
//!
//! let device = Device::new(&DeviceOptions::default())?;
//! let x = Tensor::from_slice(&device, &[1.0f32, -2.0, 3.0], &[3])?;
//! let slopes = Tensor::empty(&device, DType::F32, &[3])?;
//! let graph = Graph::build(&device, |g| {
//!     let x = g.input(&x);
//!     let loss = (x * x.relu()).sum(..);
//!     g.output(loss.gradient(x), &slopes);
//! })?;
//! graph.run()?;
//! assert_eq!(slopes.to_vec::<f32>()?, [2.0, 0.0, 6.0]);
//! # Ok::<(), vkseq::Error>(())
//! ```

mod array;
mod builder;
mod built;
mod cells;
mod compiled;
pub(crate) mod constants;
mod custom;
mod element;
mod gradient;
#[doc(hidden)]
pub(crate) mod ir;
mod options;
mod passes;
#[doc(hidden)]
mod plan;
mod ports;
mod record;
mod scan;
mod simplify;
mod value;

pub use array::Array;
pub use builder::Builder;
pub use built::Graph;
pub use cells::{LoopKind, LoopPlan};
pub use compiled::Footprint;
pub use custom::{BackwardPass, CustomOperation};
pub use element::ElementType;
pub use options::GraphOptions;
pub use scan::ScanOptions;
pub use value::{Axes, Interpolation, MatrixOptions, Operand, Value};

/// What `vkseq-onnx` builds graphs with. It has no stable interface.
#[doc(hidden)]
pub mod import {
    pub use super::compiled::Compiled;
    pub use super::element::Number;
    pub use super::ir::*;
    pub use super::plan::{Buffer, Carried, Role};
    pub use crate::ops::matrix_state::MatrixInputs;
}
