//! The compute kernels of vkseq, as SPIR-V with typed bindings.
//!
//! This crate is a part of `vkseq` and has no stable interface of its own, beyond the types that
//! `vkseq` exports. Each file `wgsl/family/name.wgsl` with an entry point appears here as
//! `family::name::Kernel`, which converts into a [`Launch`].

mod fast_path;
mod launch;

pub use fast_path::FastPath;
pub use launch::{Binding, Launch, Module};

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The start that a kernel sees for an optional tensor that was not given.
pub const ABSENT: u32 = u32::MAX;
