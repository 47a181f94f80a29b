//! An ONNX model by the wall clock, from a case: a frame, a sequence on the device, or the forward pass with its gradients.

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use ndarray::{Array1, ArrayView1};
use serde_json::Value;
use vkseq::nn::Weights;
use vkseq::ops::Precision;
use vkseq::{DType, Device, Tensor};
use vkseq_onnx::{Array, ElementType, Model, Options, Prepared, Runner};

use crate::data::Expected;
use crate::measure::{Checked, Work};

/// Two programs that round in their own ways through many layers.
const TOLERANCE: f64 = 1e-4;
const F16_TOLERANCE: f64 = 1e-2;
/// Rounding moves a few values across the kink of a ReLU or a maximum, so gradients are checked all together.
const GRADIENT_TOLERANCE: f64 = 3e-3;
const F16_GRADIENT_TOLERANCE: f64 = 1e-1;

type Named = (String, Tensor);

pub fn checked(device: &Device, path: &Path, in_f16: bool) -> Result<Checked> {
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
    let tolerance = if in_f16 { F16_TOLERANCE } else { TOLERANCE };
    let stays_on_device = case.metadata("reads_back") == Some("false")
        || path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("cell."));
    if wanted.is_empty() && !stays_on_device {
        return frame(device, &case, model.runner(device, &options)?, &feeds, tolerance);
    }
    for port in model.inputs() {
        let (_, shape, bytes) = case.raw(&format!("in.{}", port.name)).context("lacks an input")?;
        options = match port.element_type {
            Some(ElementType::I64) => {
                options.fixed(&port.name, Array::new(ElementType::I64, shape, bytes.into())?)
            }
            _ => options.shape(&port.name, shape),
        };
    }
    let prepared = model.prepare(device, &options)?;
    if wanted.is_empty() {
        let count = prepared.outputs().len();
        return on_device(device, &case, prepared, count, |all, values| {
            Expected::new("the outputs", all, values, tolerance)
        });
    }
    let tolerance = if in_f16 { F16_GRADIENT_TOLERANCE } else { GRADIENT_TOLERANCE };
    on_device(device, &case, prepared, wanted.len(), |all, values| {
        Expected::new("the gradients", all, values, tolerance).by_norm()
    })
}

/// With all its tensors on the device. The last so many outputs are checked together.
fn on_device(
    device: &Device,
    case: &Weights,
    prepared: Prepared,
    count: usize,
    expect: impl FnOnce(&Tensor, ArrayView1<'_, f64>) -> Expected,
) -> Result<Checked> {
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
    Checked::new(Work {
        round_trip: Some(Box::new(|program| Ok(program.submit()?.wait()?))),
        ..work
    })
}

/// Through a `Runner`, as in the README. The first call is given the state too.
fn frame(
    device: &Device,
    case: &Weights,
    mut runner: Runner,
    feeds: &[(&String, &str)],
    tolerance: f64,
) -> Result<Checked> {
    let mut inputs = Vec::new();
    for (stored, name) in case.names().filter_map(|name| Some((name, name.strip_prefix("in.")?))) {
        let tensor = case.tensor(device, stored)?;
        let array = Array::from_tensor(&tensor, ElementType::of(tensor.dtype()))?;
        if feeds.iter().any(|(input, _)| *input == name) {
            runner.set(name, &array)?;
        } else {
            inputs.push((name.to_owned(), array));
        }
    }
    let mut results = runner.run(&borrowed(&inputs))?;
    for &(input, output) in feeds {
        results.insert(output.into(), runner.state(input)?);
    }
    let expected = results.iter().map(|(name, array)| {
        let got = Tensor::from_slice(device, &array.to_vec::<f32>(), array.shape())?;
        let want = Array1::from(case.floats(&format!("out.{name}"))?).mapv(f64::from);
        Ok(Expected::new(name, &got, want.view(), tolerance))
    });
    let (expected, runner) = (expected.collect::<Result<_>>()?, Mutex::new(runner));
    Checked::of_call(device, expected, move || {
        let mut runner = runner.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(runner.run(&borrowed(&inputs)).map(drop)?)
    })
}

fn borrowed<T>(all: &[(String, T)]) -> Vec<(&str, &T)> {
    all.iter().map(|(name, own)| (name.as_str(), own)).collect()
}
