//! The f64 references and the harness of the GPU tests.
//!
//! A test gets a [`Rig`] from [`on_device`], takes its inputs and outputs from it, runs operations
//! with [`Rig::run`], and [compares](assert_close) the results with a [`reference`](mod@reference).
//!
//! `VKSEQ_TEST_DEVICE` chooses the device, `VKSEQ_TEST_PLAN_LIKE` a described GPU whose plans it takes,
//! and `VKSEQ_TEST_VALIDATE=0` runs without the layers.

mod array;
mod compare;
mod devices;
mod gradient;
mod guarded;
#[cfg(doctest)]
mod manual;
pub mod onnx;
pub mod reference;
mod rig;
mod sizes;

pub use array::Array;
pub use compare::{Tolerance, assert_close, assert_refused};
pub use devices::{
    device_options, is_on_cpu, large_gpu, on_device, on_device_with, with_and_without,
    with_small_bindings,
};
pub use gradient::GradientSlot;
pub use guarded::bytes_of;
pub use rig::{Known, Rig};
pub use sizes::{PAST_A_BINDING, row_widths};
