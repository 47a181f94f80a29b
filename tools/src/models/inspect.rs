use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};
use vkseq::graph::LoopPlan;
use vkseq_onnx::{Axis, Costs, Error, Model, Port};

use super::{Roles, distinct, named};
use crate::console::printable;
use crate::session::Options;

#[derive(Args)]
pub struct Inspect {
    /// An .onnx file
    model: PathBuf,
    /// The shape of an input, such as input=1,576. With shapes or roles, it prepares the model and says what a frame takes
    #[arg(long, value_name = "NAME=LENGTHS", value_parser = |text: &str| named(text, lengths))]
    shape: Vec<(String, Vec<usize>)>,
    /// The length of a named axis, such as batch=8
    #[arg(long, value_name = "NAME=LENGTH", value_parser = |text: &str| named(text, |length| Ok(length.parse::<usize>()?)))]
    axis: Vec<(String, usize)>,
    #[command(flatten)]
    roles: Roles,
    /// Prints one JSON object
    #[arg(long)]
    json: bool,
}

fn lengths(text: &str) -> Result<Vec<usize>> {
    let words = text.split([',', 'x', ' ', '[', ']']).filter(|word| !word.is_empty());
    Ok(words.map(str::parse).collect::<Result<_, _>>()?)
}

/// What a preparation found.
struct Frame {
    costs: Costs,
    loops: Vec<LoopPlan>,
    outputs: Vec<vkseq_onnx::PreparedPort>,
    /// Whether it is only the first stage.
    is_cut: bool,
}

impl Inspect {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let model = Model::open(&self.model)?;
        let is_told =
            self.shape.len() + self.axis.len() + self.roles.state.len() + self.roles.fix.len() > 0;
        // What the file says is printed even if the model cannot be prepared.
        let frame = (is_told || options.needs_a_device())
            .then(|| self.prepare(&model, options))
            .transpose();
        let found = frame.as_ref().ok().and_then(Option::as_ref);
        writeln!(
            stdout(),
            "{}",
            if self.json { as_json(&model, found).to_string() } else { as_text(&model, found) }
        )?;
        frame.map(|_| ExitCode::SUCCESS)
    }

    fn prepare(&self, model: &Model, options: &Options) -> Result<Frame> {
        distinct(self.shape.iter().map(|(input, _)| input), "--shape")?;
        distinct(self.axis.iter().map(|(name, _)| name), "--axis")?;
        let session = options.open(model.data_files().iter().chain([&self.model]))?;
        let options =
            self.shape.iter().fold(self.roles.options(&session)?, |options, (input, shape)| {
                options.shape(input, shape)
            });
        let options =
            self.axis.iter().fold(options, |options, (name, length)| options.axis(name, *length));
        let is_signal = |name: &String| {
            let port = model.inputs().iter().find(|port| port.name == *name);
            port.is_some_and(|port| port.shape.as_ref().is_none_or(|axes| axes.len() > 1))
        };
        let first = match model.prepare(&session.device, &options) {
            Err(Error::DependsOnData { inputs, .. }) if inputs.iter().any(is_signal) => {
                model.prepare(&session.device, &options.stages(true))?
            }
            Err(error @ Error::DependsOnData { .. }) => bail!("{error}; pass --fix"),
            whole => whole?,
        };
        let is_cut = !first.sizes().is_empty();
        let frame = Frame {
            costs: first.costs(),
            loops: first.loops().to_vec(),
            outputs: if is_cut { Vec::new() } else { first.outputs().to_vec() },
            is_cut,
        };
        drop(first);
        session.close().map(|()| frame)
    }
}

fn as_text(model: &Model, frame: Option<&Frame>) -> String {
    let mut lines = vec![format!(
        "opset {}, by {}",
        model.opset(),
        if model.producer().is_empty() { "an unnamed program" } else { model.producer() }
    )];
    let mut section = |title: &str, entries: Vec<(&str, String)>| {
        let width =
            entries.iter().map(|(name, _)| name.chars().count()).max().map(|width| width.min(40));
        lines.extend(width.iter().flat_map(|_| [String::new(), title.into()]));
        lines.extend(
            entries.iter().map(|(name, about)| format!("  {name:0$}  {about}", width.unwrap_or(0))),
        );
    };
    for (title, ports, has_default) in [
        ("Inputs", model.inputs(), false),
        ("Inputs with defaults", model.inputs(), true),
        ("Outputs", model.outputs(), false),
    ] {
        section(
            title,
            ports
                .iter()
                .filter(|port| port.has_default == has_default)
                .map(|port| (port.name.as_str(), port.to_string()))
                .collect(),
        );
    }
    section(
        "Metadata",
        model.metadata().iter().map(|(key, value)| (key.as_str(), value.clone())).collect(),
    );
    let unsupported = model.unsupported();
    for (title, is_unsupported) in [("Operators", false), ("Unsupported operators", true)] {
        let operators = model
            .operators()
            .into_iter()
            .filter(|(name, _)| unsupported.contains(name) == is_unsupported);
        section(title, operators.map(|(name, count)| (name, count.to_string())).collect());
    }
    if let Some(Frame { costs, loops, outputs, is_cut }) = frame {
        section(
            "Outputs for these shapes",
            outputs
                .iter()
                .map(|port| (port.name.as_str(), format!("{} {:?}", port.element_type, port.shape)))
                .collect(),
        );
        section("Loops", loops.iter().map(|plan| (plan.node.as_str(), plan.to_string())).collect());
        let memory = [
            ("weights", costs.weight_bytes),
            ("state", costs.state_bytes),
            ("working memory", costs.working_bytes),
        ];
        let memory = memory.map(|(name, bytes)| (name, HumanBytes(bytes as u64).to_string()));
        section(
            if *is_cut { "The first stage; the others depend on data" } else { "A frame" },
            [("dispatches", costs.dispatches.to_string())].into_iter().chain(memory).collect(),
        );
    }
    Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
}

fn as_json(model: &Model, frame: Option<&Frame>) -> Value {
    let axis = |axis: &Axis| match axis {
        Axis::Fixed(length) => json!(length),
        Axis::Named(name) => json!(name),
        _ => Value::Null,
    };
    let port = |port: &Port| {
        let shape = port.shape.as_ref().map(|axes| Vec::from_iter(axes.iter().map(axis)));
        json!({"name": port.name, "type": port.element_type.map(|own| own.to_string()), "shape": shape, "has_default": port.has_default})
    };
    let frame = frame.map(|Frame { costs, loops, outputs, is_cut }| {
        json!({
            "outputs": Value::from_iter(outputs.iter().map(|port| (port.name.clone(), port.shape.clone()))),
            "is_first_stage": is_cut,
            "loops": Value::from_iter(loops.iter().map(|plan| json!({"node": plan.node, "steps": plan.steps, "runs": plan.kind.to_string(), "reason": plan.reason}))),
            "dispatches": costs.dispatches,
            "weight_bytes": costs.weight_bytes,
            "state_bytes": costs.state_bytes,
            "working_bytes": costs.working_bytes,
        })
    });
    json!({
        "opset": model.opset(),
        "producer": model.producer(),
        "inputs": Value::from_iter(model.inputs().iter().map(port)),
        "outputs": Value::from_iter(model.outputs().iter().map(port)),
        "metadata": model.metadata(),
        "operators": model.operators(),
        "unsupported": model.unsupported(),
        "frame": frame,
    })
}
