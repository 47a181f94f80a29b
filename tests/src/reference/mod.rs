//! Each operation in plain f64, from its definition. None shares code with the engine.
//!
//! Only forward passes are written out. Their gradients come from a tape: pass
//! [`traced`](crate::Array::traced) inputs, and ask [`gradients`] for those of the results.

mod activation;
mod attention;
mod ctc;
mod embedding;
mod indexed;
mod lanes;
mod matrix_state;
pub mod onnx;
mod optimise;
mod products;
mod real;
mod recurrent;
mod spectral;
mod tape;
mod windows;

pub use activation::{ACTIVATIONS, FUNCTIONS, activate, combine, curve};
pub use attention::attention;
pub use ctc::{collapsed, ctc};
pub use embedding::{bags, lookup};
pub use indexed::{pad, places};
pub use lanes::{
    argmax, cross_entropy, layer_norm, linear_recurrence, ranked, reduce, rms_norm, scan, softmax,
};
pub use matrix_state::MatrixRecurrence;
pub use optimise::{AdamW, clip_factor, norm};
pub use products::{linear, matmul};
pub use real::Real;
pub use recurrent::Stack;
pub use spectral::{dft, istft, real_inverse, stft};
pub use tape::{
    Gradients, Traced, assert_matches_finite_differences, finite_differences, gradients,
};
pub use windows::{conv, pool};
