//! The `vkseq` command, run as a user runs it, in a folder of its own and under validation.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod checkpoints;
mod damage;
mod desk;
mod files;
mod long_run;
mod models;
mod refusals;
#[cfg(unix)]
mod signals;
mod training;
mod tuning;
