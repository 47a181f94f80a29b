//! vkseq inside an application that owns its instance, device, allocator and command buffers.

#![allow(unsafe_code, clippy::unwrap_used)]

mod app;
mod arena;
mod commands;
mod kernel;
mod model;
mod spy;

mod adoption;
mod failures;
mod frames;
mod heaps;
mod memory;
mod misuse;
mod sharing;
mod start_up;
mod steady;
mod threads;
mod uploads;
