//! ONNX models: fusion, streaming, and files that cannot run.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod branches;
mod checked;
mod damage;
mod digits;
mod files;
mod fusion;
mod growth;
mod loops;
mod noise;
mod operators;
mod patterns;
mod random_graphs;
mod runner;
mod stages;
mod streaming;
mod training;
mod values;

use vkseq::{Result, Tensor};
use vkseq_onnx::{Array, Model, Options, Prepared, Runner, State};
use vkseq_tests::onnx::Graph;
use vkseq_tests::{Known, Rig};

const OPSET: i64 = 17;

fn open(graph: &Graph) -> Model {
    Model::from_bytes(graph.model(OPSET)).unwrap()
}

fn prepare(rig: &Rig, graph: &Graph, options: &Options) -> Prepared {
    open(graph).prepare(&rig.device, options).unwrap_or_else(|error| panic!("{error}"))
}

fn runner(rig: &Rig, graph: &Graph, options: &Options) -> Runner {
    open(graph).runner(&rig.device, options).unwrap()
}

fn array(values: &[f32], shape: &[usize]) -> Array {
    Array::from_slice(values, shape).unwrap()
}

/// The output `y`.
#[track_caller]
fn run(runner: &mut Runner, inputs: &[(&str, &Array)]) -> Vec<f32> {
    runner.run(inputs).unwrap_or_else(|error| panic!("{error}"))["y"].to_vec()
}

fn random_inputs(rig: &Rig, model: &Prepared) -> Vec<Known> {
    model.inputs().iter().map(|port| rig.random(port.dtype(), &port.shape, -1.0..1.0)).collect()
}

/// With the inputs in the model's order. Gives all outputs.
fn run_frame(
    rig: &Rig,
    model: &Prepared,
    inputs: &[Known],
    state: Option<&State>,
) -> Result<Vec<Tensor>> {
    let outputs =
        Vec::from_iter(model.outputs().iter().map(|port| rig.output(port.dtype(), &port.shape)));
    let given = Vec::from_iter(
        model.inputs().iter().zip(inputs).map(|(port, own)| (port.name.as_str(), &own.tensor)),
    );
    let wanted =
        Vec::from_iter(model.outputs().iter().map(|port| port.name.as_str()).zip(&outputs));
    rig.run(|rec| model.record(rec, &given, &wanted, state))?;
    Ok(outputs)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: vkseq_onnx::Result<T>, parts: &[&str]) {
    let message = result.expect_err(&format!("expected an error with {parts:?}")).to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}

#[test]
fn the_manual_lists_the_operators() {
    let rows = vkseq_onnx::operators()
        .iter()
        .map(|(family, names)| format!("| {family} | {} |\n", names.join(", ")));
    let table = String::from_iter(rows);
    assert!(
        include_str!("../../../docs/models.md").replace('\r', "").contains(&table),
        "docs/models.md should have:\n{table}"
    );
}
