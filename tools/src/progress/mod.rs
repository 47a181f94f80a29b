//! What training shows of itself to the progress bar and the window.

mod history;

use std::ops::ControlFlow;

use anyhow::Result;
pub use history::{History, mean};
use vkseq::Tensor;

/// Where training stands. The device is still at work on the latest steps.
pub struct Progress<'a> {
    /// The steps that have been submitted.
    pub steps: usize,
    pub last_step: usize,
    /// What the host knows so far.
    pub history: &'a History,
    /// f32 on the device, with the loss of step `i` at `i % losses.len()`.
    pub losses: &'a Tensor,
    /// The top layer's output in the latest step: f32 of `[seq_len, batch, hidden]`.
    pub hidden: &'a Tensor,
}

/// Called many times a second, and after each epoch. `Break` ends training at the steps so far.
pub type Observer<'a> = dyn FnMut(&Progress<'_>) -> Result<ControlFlow<()>> + 'a;
