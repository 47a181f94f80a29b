//! A run that goes on until a test stops it.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use vkseq::nn::Weights;

use crate::desk::{Desk, FORMAT_1, Outcome, SMALL};

/// Uses all the state that a checkpoint carries: the validation loss rises, so the rate anneals.
pub const RUN: &str =
    "text.txt --valid other.txt --deterministic --dropout 0.3 --lr 0.05 --anneal 1.5";

#[cfg(unix)]
pub const STEPS_AN_EPOCH: usize = 11;

pub fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("other.txt", "nepo si éfac eht\n");
    desk.write("old", FORMAT_1);
    desk
}

pub fn endless(desk: &Desk) -> Command {
    desk.command(&format!("train {RUN} {SMALL} --epochs 1000000 --out model"))
}

/// Starts the command, and reads `model` all the while, until it has seen so many versions of it.
pub fn watch(desk: &Desk, mut command: Command, versions: usize) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (started, mut seen) = (Instant::now(), Vec::new());
    while seen.len() < versions {
        let read = fs::read(desk.path("model")).ok().map(Weights::from_bytes).transpose();
        let is_stuck = started.elapsed() > Duration::from_secs(300);
        if read.is_err() || is_stuck || child.try_wait().unwrap().is_some() {
            child.kill().unwrap();
            panic!("{read:?}\n{}", Outcome::from(child.wait_with_output().unwrap()).err);
        }
        seen.extend(read.unwrap().map(|weights| weights.shape("resume.losses").unwrap()[0]));
        seen.dedup();
        std::thread::yield_now();
    }
    child
}
