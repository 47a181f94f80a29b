//! An ONNX model by the wall clock, from a case: a frame, a sequence on the device, or the forward pass with its gradients.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use ndarray::{Array1, ArrayView1};
use serde_json::Value;
use vkseq::nn::Weights;
use vkseq::ops::Precision;
use vkseq::{DType, Device, Program, Recorder, Tensor, ops};
use vkseq_onnx::{Array, ElementType, Model, Options, Prepared, PreparedPort};

use crate::data::Expected;
use crate::measure::Work;

/// Two programs that round in their own ways through many layers.
const TOLERANCE: f64 = 1e-4;
const F16_TOLERANCE: f64 = 1e-2;
/// Rounding moves a few values across the kink of a ReLU or a maximum, so gradients are checked all together.
const GRADIENT_TOLERANCE: f64 = 3e-3;
const F16_GRADIENT_TOLERANCE: f64 = 1e-1;
const LARGE: usize = 1 << 14;

type Named = (String, Tensor);

pub fn work(device: &Device, path: &Path, in_f16: bool, is_alone: bool) -> Result<Work> {
    let case = Weights::open(path)?;
    let attributes: Value = serde_json::from_str(case.metadata("attrs").context("is no case")?)?;
    let model =
        Model::open(path.with_file_name(attributes["model"].as_str().context("names no model")?))?;
    let feeds = Vec::from_iter(
        attributes["state"]
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(input, output)| Some((input, output.as_str()?))),
    );
    let mut options = feeds
        .iter()
        .fold(Options::default(), |options, (input, output)| options.state(input, output));
    let wanted = attributes["gradients"].as_array().into_iter().flatten();
    let wanted = Vec::from_iter(wanted.filter_map(Value::as_str));
    let outputs = model.outputs().iter().map(|port| port.name.as_str());
    let seeded = Vec::from_iter(outputs.filter(|name| case.contains(&format!("in.d_{name}"))));
    options = options.gradients(&seeded, &wanted).precision(if in_f16 {
        Precision::F16
    } else {
        Precision::OfInputs
    });
    for port in model.inputs() {
        let (_, shape, bytes) = case.raw(&format!("in.{}", port.name)).context("lacks an input")?;
        options = match port.element_type {
            Some(ElementType::I64) => {
                options.fixed(&port.name, Array::new(ElementType::I64, shape, bytes.into())?)
            }
            _ => options.shape(&port.name, shape),
        };
    }
    // Its pipelines stay, and its weights go.
    drop(model.prepare(device, &options)?);
    let start = Instant::now();
    let prepared = model.prepare(device, &options)?;
    if is_alone {
        println!(
            "prepared in {:.1?}, with its pipelines there: {:?}",
            start.elapsed(),
            prepared.costs()
        );
    }
    let tolerance = if in_f16 { F16_TOLERANCE } else { TOLERANCE };
    if !wanted.is_empty() {
        let tolerance = if in_f16 { F16_GRADIENT_TOLERANCE } else { GRADIENT_TOLERANCE };
        on_device(device, &case, prepared, wanted.len(), |all, values| {
            Expected::new("the gradients", all, values, tolerance).by_norm()
        })
    } else if path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("cell.")) {
        let count = prepared.outputs().len();
        on_device(device, &case, prepared, count, |all, values| {
            Expected::new("the outputs", all, values, tolerance)
        })
    } else {
        frame(device, &case, prepared, &feeds, tolerance)
    }
}

/// With all its tensors on the device. The last so many outputs are checked together.
fn on_device(
    device: &Device,
    case: &Weights,
    prepared: Prepared,
    count: usize,
    expect: impl FnOnce(&Tensor, ArrayView1<'_, f64>) -> Expected,
) -> Result<Work> {
    /// Each of those starts as far into their common tensor as a tensor of its own would.
    const ALIGNMENT: usize = 64;
    let inputs = prepared
        .inputs()
        .iter()
        .map(|port| Ok((port.name.clone(), case.tensor(device, &format!("in.{}", port.name))?)));
    let inputs = inputs.collect::<vkseq::Result<Vec<Named>>>()?;
    let (results, checked) = prepared.outputs().split_at(prepared.outputs().len() - count);
    let mut values = Vec::new();
    let mut ranges = Vec::new();
    for port in checked {
        let start = values.len();
        values.extend(case.floats(&format!("out.{}", port.name))?.into_iter().map(f64::from));
        ranges.push(start..values.len());
        values.resize(values.len().next_multiple_of(ALIGNMENT), 0.0);
    }
    let all = Tensor::zeros(device, DType::F32, &[values.len()])?;
    let results = results.iter().map(|port| (port, Tensor::empty(device, DType::F32, &port.shape)));
    let checked = checked.iter().zip(ranges).map(|(port, range)| (port, all.slice(0, range)));
    let outputs = results
        .chain(checked)
        .map(|(port, tensor)| Ok((port.name.clone(), tensor?.reshape(&port.shape)?)));
    let outputs = outputs.collect::<vkseq::Result<Vec<Named>>>()?;

    let expected = expect(&all, Array1::from(values).view());
    let state = prepared.zero_state()?;
    let work = Work::new(device, [expected], move |rec| {
        prepared.record(rec, &borrowed(&inputs), &borrowed(&outputs), &state)
    });
    Ok(Work { round_trip: Some(Box::new(|program| program.submit()?.wait())), ..work })
}

/// Inputs are mapped, and so are outputs that are read back.
fn frame(
    device: &Device,
    case: &Weights,
    prepared: Prepared,
    feeds: &[(&String, &str)],
    tolerance: f64,
) -> Result<Work> {
    let (state, reads_back) =
        (prepared.zero_state()?, case.metadata("reads_back") != Some("false"));
    let tensors = |ports: &[PreparedPort], make: fn(&Device, DType, &[usize]) -> _| {
        ports
            .iter()
            .map(|port| Ok((port.name.clone(), make(device, DType::F32, &port.shape)?)))
            .collect::<vkseq::Result<Vec<Named>>>()
    };
    let (inputs, outputs) = (
        tensors(prepared.inputs(), Tensor::mapped)?,
        tensors(prepared.outputs(), if reads_back { Tensor::mapped } else { Tensor::empty })?,
    );
    let mut results = Vec::from_iter(outputs.iter().map(|(name, tensor)| (name.as_str(), tensor)));
    for &(input, output) in feeds {
        let tensor = state.get(input).context("has no such state")?;
        case.read_into(&format!("in.{input}"), tensor)?;
        results.push((output, tensor));
    }
    let expected = results.into_iter().map(|(name, tensor)| {
        Ok(Expected::new(
            name,
            tensor,
            Array1::from_iter(case.floats(&format!("out.{name}"))?).mapv(f64::from).view(),
            tolerance,
        ))
    });
    let expected = expected.collect::<Result<Vec<_>>>()?;
    let written = inputs
        .iter()
        .map(|(name, tensor)| Ok((tensor.clone(), case.floats(&format!("in.{name}"))?)))
        .collect::<Result<Vec<_>>>()?;
    let read =
        Vec::from_iter(outputs.iter().filter(|_| reads_back).map(|(_, tensor)| tensor.clone()));
    let exchange = move |program: &Program| {
        written.iter().try_for_each(|(tensor, values)| tensor.write(values))?;
        program.submit()?.wait()?;
        read.iter().try_for_each(|tensor| tensor.to_vec::<f32>().map(drop))
    };
    let work = Work::new(device, expected, move |rec| {
        let near_inputs = near(rec, &inputs)?;
        let near_outputs = if reads_back { near(rec, &outputs)? } else { outputs.clone() };
        copy_large(rec, &inputs, &near_inputs)?;
        prepared.record(rec, &borrowed(&near_inputs), &borrowed(&near_outputs), &state)?;
        if reads_back { copy_large(rec, &near_outputs, &outputs) } else { Ok(()) }
    });
    Ok(Work {
        first_run: Some(Box::new(exchange.clone())),
        round_trip: Some(Box::new(exchange)),
        ..work
    })
}

/// Scratch in place of the large ones, since kernels are slow on the host's memory.
fn near(rec: &mut Recorder, mapped: &[Named]) -> vkseq::Result<Vec<Named>> {
    let near = mapped.iter().map(|(name, tensor)| match tensor.len() > LARGE {
        true => Ok((name.clone(), rec.scratch(DType::F32, tensor.shape())?)),
        false => Ok((name.clone(), tensor.clone())),
    });
    near.collect()
}

fn copy_large(rec: &mut Recorder, from: &[Named], to: &[Named]) -> vkseq::Result<()> {
    let mut large = from.iter().zip(to).filter(|(from, _)| from.1.len() > LARGE);
    large.try_for_each(|(from, to)| ops::copy(rec, &from.1, &to.1))
}

fn borrowed(tensors: &[Named]) -> Vec<(&str, &Tensor)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
}
