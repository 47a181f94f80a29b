//! Models as graphs of values.

mod array;
mod compiled;
mod constants;
mod element;
#[doc(hidden)]
mod ir;
mod options;
#[doc(hidden)]
mod plan;
mod record;
mod simplify;

pub use array::Array;
pub use compiled::Footprint;
pub use element::ElementType;
pub use options::GraphOptions;

/// What `vkseq-onnx` builds graphs with. It has no stable interface.
#[doc(hidden)]
pub mod import {
    pub use super::compiled::Compiled;
    pub use super::element::Number;
    pub use super::ir::*;
    pub use super::plan::{Buffer, Carried, Role};
}
