//! The operations. Each checks its arguments, chooses a plan and records it.
//!
//! The rules that all of them follow, on arguments, types, views and faults, are at the top of the
//! manual's page `docs/operations.md`.

mod attention;
mod conv;
mod copy;
mod elementwise;
mod index;
mod loss;
pub(crate) mod matmul;
pub(crate) mod matrix_state;
mod norm;
pub(crate) mod optimise;
mod reduce;
pub(crate) mod rnn;
mod scan;
mod spectral;

pub use attention::{Attention, attention};
pub use conv::pool::{Pool, PoolKind, pool, pool_backward};
pub use conv::window::Window;
pub use conv::{Conv, conv, conv_backward};
pub use copy::slices::{concat, read_slice, write_slice};
pub use copy::transfer::{download, upload};
pub use copy::{copy, fill};
pub use elementwise::activation::Activation;
pub use elementwise::dropout::dropout;
pub use elementwise::expression::{Expression, evaluate, evaluate_backward};
pub use elementwise::fused::{activate, activate_backward, add, add_backward, mul, mul_backward};
pub use elementwise::uniform::uniform;
pub use index::argmax::{arg_extreme, argmax, argmin, sample};
pub use index::embedding::{Bags, Embedding, embedding, embedding_backward, embedding_sgd};
pub use index::{
    Extreme, IndexKind, Indexing, Pad, PadKind, gather, gather_backward, pad, scatter, scatter_add,
    top_k,
};
pub use loss::cross_entropy::{CrossEntropy, cross_entropy};
pub use loss::ctc::{Ctc, ctc, ctc_decode};
pub use loss::lengths::length_mask;
pub use loss::mean::{Loss, binary_cross_entropy, mean_squared_error};
pub use matmul::linear::{Linear, linear, linear_backward};
pub use matmul::{Matmul, matmul, matmul_backward};
pub use matrix_state::{
    MatrixGradients, MatrixRecurrence, matrix_recurrence, matrix_recurrence_backward,
};
pub use norm::group_norm::{GroupNorm, group_norm};
pub use norm::layer_norm::{
    LayerNorm, layer_norm, layer_norm_backward, rms_norm, rms_norm_backward,
};
pub use optimise::counter::advance;
pub use optimise::{
    AdamW, Clip, Sgd, adamw, clip_gradients, gradient_norm, sgd, update_loss_scale,
};
pub use reduce::softmax::{Softmax, softmax, softmax_backward};
pub use reduce::{Reduce, Reduction, reduce, reduce_backward};
pub use rnn::{
    Cell, CellWeights, Recurrence, Recurrent, RecurrentGradients, RecurrentPath, RecurrentPlan,
    RecurrentShape, Reset, Saved, State, SweepPlan, Update, recurrent_backward,
};
pub use scan::{
    LinearRecurrence, Scan, ScanKind, linear_recurrence, linear_recurrence_backward, scan,
    scan_backward,
};
pub use spectral::{Dft, Stft, dft, istft, stft};

pub use crate::kernel::values::{Gradient, Precision, Random, Scalar};
pub use crate::layout::broadcast_shapes;

pub(crate) use conv::{conv_backward_into, conv_into};
pub(crate) use elementwise::epilogue::{Epilogue, Output, Prologue};
pub(crate) use elementwise::expression::{Formulas, OutputPart, Section, Source, Target};
pub(crate) use matmul::linear::{linear_backward_into, linear_into};
pub(crate) use matmul::{THIN_ROWS, matmul_into};
pub(crate) use matrix_state::{MatrixInputs, MatrixSizes};
pub(crate) use norm::layer_norm::norm_into;
pub(crate) use optimise::counter::count_step;
pub(crate) use reduce::fused::{evaluate_together, sum_into};
pub(crate) use rnn::{FormulaCell, PlannedCell, Stage, Sums, weight_name};
pub(crate) use scan::FormulaScan;
