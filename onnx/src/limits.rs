//! Sizes past which a model is refused. They may grow.

pub use vkseq::limits::LIST;

/// Nodes that one preparation passes, in the branches that it takes and the functions that it calls.
pub const NODES: usize = 200_000;

/// Branches and function calls within one another.
pub const NESTING: usize = 24;

/// Bytes of all that is computed from constants, besides [`FOLDED_PER_WEIGHT`].
pub const FOLDED_BYTES: usize = 1 << 28;

/// More such bytes for each byte of the model's weights.
pub const FOLDED_PER_WEIGHT: usize = 32;

/// The newest version of ONNX's operators. A later one may change what they mean.
pub const OPSET: i64 = 29;
