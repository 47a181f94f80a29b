//! The operations. Each checks its arguments, chooses a plan and records it.
//!
//! The rules that all of them follow, on arguments, types, views and faults, are at the top of the
//! manual's page `docs/operations.md`.

mod activation;
mod argmax;
pub(crate) mod argument;
#[cfg(test)]
mod calibration;
mod contraction;
mod conv;
mod copy;
mod counter;
mod cross_entropy;
mod ctc;
mod derived;
#[cfg(test)]
mod described_devices;
mod dropout;
mod embedding;
mod expression;
mod frozen;
mod fused;
mod group_norm;
mod indexed;
mod layer_norm;
mod lengths;
mod linear;
mod losses;
mod matmul;
mod memo;
pub(crate) mod operation;
pub(crate) mod optimise;
mod pieces;
mod pool;
mod recurrent;
mod reduce;
mod rows;
mod scan;
mod slices;
mod softmax;
mod spectral;
mod stream;
mod strided;
mod transfer;
mod values;
mod walk;
mod window;

pub use activation::Activation;
pub use argmax::{Extreme, arg_extreme, argmax, argmin, sample};
pub use conv::{Conv, conv, conv_backward};
pub use copy::{copy, fill};
pub use counter::advance;
pub use cross_entropy::{CrossEntropy, cross_entropy};
pub use ctc::{Ctc, ctc, ctc_decode};
pub use dropout::dropout;
pub use embedding::{Bags, Embedding, embedding, embedding_backward, embedding_sgd};
pub use expression::{Expression, evaluate, evaluate_backward};
pub use fused::{activate, activate_backward, add, add_backward, mul, mul_backward};
pub use group_norm::{GroupNorm, group_norm};
pub use indexed::{
    IndexKind, Indexing, Pad, PadKind, gather, gather_backward, pad, scatter, scatter_add, top_k,
};
pub use layer_norm::{LayerNorm, layer_norm, layer_norm_backward, rms_norm};
pub use lengths::length_mask;
pub use linear::{Linear, linear, linear_backward};
pub use losses::{Loss, binary_cross_entropy, mean_squared_error};
pub use matmul::{Matmul, matmul, matmul_backward};
pub use optimise::{
    AdamW, Clip, Sgd, adamw, clip_gradients, gradient_norm, sgd, update_loss_scale,
};
pub use pool::{Pool, PoolKind, pool, pool_backward};
pub use recurrent::{
    Cell, CellWeights, Recurrence, Recurrent, RecurrentGradients, RecurrentPath, RecurrentPlan,
    RecurrentShape, Reset, Saved, State, SweepPlan, Update, recurrent_backward,
};
pub use reduce::{Reduce, Reduction, reduce, reduce_backward};
pub use scan::{
    LinearRecurrence, Scan, ScanKind, linear_recurrence, linear_recurrence_backward, scan,
    scan_backward,
};
pub use slices::{concat, read_slice, write_slice};
pub use softmax::{Softmax, softmax, softmax_backward};
pub use spectral::{Dft, Stft, dft, istft, stft};
pub use transfer::{download, upload};
pub use values::{Gradient, Precision, Random, Scalar};
pub use window::Window;

pub use crate::layout::broadcast_shapes;

pub(crate) use counter::count_step;
pub(crate) use operation::{Operation, operation};
pub(crate) use recurrent::weight_name;
