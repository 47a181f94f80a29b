//! Sizes past which a model is refused. They may grow.

pub use vkseq::limits::LIST;

/// Nodes that one stage passes, in the branches that it takes, the functions that it calls and the loops that it unrolls.
pub const NODES: usize = 200_000;

/// Branches, loops and function calls within one another.
pub const NESTING: usize = 24;

/// Bytes of all that is computed from constants, besides [`FOLDED_PER_WEIGHT`].
pub const FOLDED_BYTES: usize = 1 << 28;

/// More such bytes for each byte of the model's weights.
pub const FOLDED_PER_WEIGHT: usize = 32;

/// The newest version of ONNX's operators. A later one may change what they mean.
pub const OPSET: i64 = 29;

/// Elements of an input that a [`Runner`](crate::Runner) takes for a setting, if a shape or a branch depends on it directly.
pub const SETTING: usize = 64;

/// Prepared stages that a [`Runner`](crate::Runner) keeps. A model whose shapes do not depend on data has one for each set of shapes.
pub const KEPT_STAGES: usize = 64;
