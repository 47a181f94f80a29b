//! Graphs that are built in Rust: their values, their gradients, and training.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod catalogue;
mod cells;
mod custom;
mod derived;
mod errors;
mod layers;
mod matrix_loops;
mod ports;
mod scans;
mod training;

use vkseq::graph::Builder;
use vkseq::nn::Parameter;
use vkseq::{DType, Graph, Result, Tensor};
use vkseq_tests::{Array, Rig};

fn run(rig: &Rig, build: impl FnOnce(&Builder)) -> Result<Graph> {
    let graph = Graph::build(&rig.device, build)?;
    rig.run(|rec| graph.record(rec)).map(|()| graph)
}

fn floats(rig: &Rig, values: &[f64]) -> Tensor {
    rig.variable(DType::F32, &Array::row(values)).tensor
}

fn named(parameters: &[&Tensor]) -> Vec<(String, Parameter)> {
    let all = parameters.iter().enumerate();
    all.map(|(number, &tensor)| (format!("p{number}"), tensor.clone().into())).collect()
}
