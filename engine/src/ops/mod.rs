//! The operations. Each checks its arguments, chooses a plan and records it.
//!
//! The rules that all of them follow, on arguments, types, views and faults, are at the top of the
//! manual's page `docs/operations.md`.

mod activation;
mod argmax;
pub(crate) mod argument;
mod copy;
mod counter;
mod cross_entropy;
mod derived;
#[cfg(test)]
mod described_devices;
mod dropout;
mod embedding;
mod frozen;
mod fused;
mod layer_norm;
mod linear;
mod matmul;
mod memo;
pub(crate) mod operation;
mod optimise;
mod pieces;
mod recurrent;
mod rows;
mod scan;
mod slices;
mod softmax;
mod strided;
mod sum;
mod transfer;
mod values;

pub use activation::Activation;
pub use argmax::{argmax, sample};
pub use copy::{copy, fill};
pub use counter::advance;
pub use cross_entropy::{CrossEntropy, cross_entropy};
pub use dropout::dropout;
pub use embedding::{Bags, Embedding, embedding, embedding_backward, embedding_sgd};
pub use fused::{activate, activate_backward, add, add_backward, mul, mul_backward};
pub use layer_norm::{LayerNorm, layer_norm, layer_norm_backward};
pub use linear::{Linear, linear, linear_backward};
pub use matmul::{Matmul, matmul, matmul_backward};
pub use optimise::{
    AdamW, Clip, Sgd, adamw, clip_gradients, gradient_norm, sgd, update_loss_scale,
};
pub use recurrent::{
    Cell, CellWeights, Recurrence, Recurrent, RecurrentGradients, RecurrentPath, RecurrentPlan,
    RecurrentShape, Reset, Saved, State, SweepPlan, Update, recurrent, recurrent_backward,
};
pub use scan::{Scan, ScanKind, scan, scan_backward};
pub use slices::{concat, read_slice, write_slice};
pub use softmax::{Softmax, softmax, softmax_backward};
pub use transfer::{download, upload};
pub use values::{Gradient, Precision, Random, Scalar};

pub use crate::layout::broadcast_shapes;

pub(crate) use counter::advance_if_finite;
pub(crate) use operation::{Operation, operation};
pub(crate) use recurrent::weight_name;
