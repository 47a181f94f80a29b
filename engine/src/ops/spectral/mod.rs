//! Fourier transforms. A complex number is a last axis of 2, as PyTorch's `view_as_real` has it.

mod dft;
mod stft;

pub use dft::{Dft, dft};
pub use stft::{Stft, istft, stft};
