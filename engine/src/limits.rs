//! Sizes past which vkseq refuses with [`Error::Limit`](crate::Error::Limit). They may grow.

/// Axes of a tensor.
pub const RANK: usize = 8;

/// Elements of a tensor or a view, and the length of any one axis.
pub const ELEMENTS: usize = i32::MAX as usize;

/// Hidden units of a recurrent layer.
pub const HIDDEN: usize = 16_384;

/// Steps of a sequence in one call. Longer ones are fed in chunks.
pub const STEPS: usize = 1 << 20;

/// Rows of an embedding table.
pub const VOCABULARY: usize = 1 << 28;

/// Bytes in the header of a safetensors file.
pub const HEADER_BYTES: usize = 100_000_000;

/// The width of a head of attention.
pub const HEAD_WIDTH: usize = 1024;

/// The width of the keys, and of the values, in a recurrence with a matrix for a state.
pub const STATE_WIDTH: usize = 256;

/// Taps of a pooling's window.
pub const POOL_TAPS: usize = 1 << 14;

/// Samples in a frame of a Fourier transform.
pub const FRAME: usize = 2048;

/// Labels in a row of CTC's targets.
pub const CTC_LABELS: usize = vkseq_shaders::loss::ctc_labels::MOST_LABELS;

/// Elements of a list that the host makes or reads for a graph, such as a range, a shape or the places of a resize.
pub const LIST: usize = 1 << 24;

/// Nodes of a loop's body, times its steps. Each step is recorded anew.
pub const LOOP_NODES: usize = 1 << 22;
