//! A frame of an ONNX model by the wall clock, from a case that `onnx_runtime.py` wrote.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use ndarray::Array1;
use serde_json::Value;
use vkseq::nn::Weights;
use vkseq::{DType, Device, Program, Tensor};
use vkseq_onnx::{Array, ElementType, Model, Options, PreparedPort};

use crate::data::Expected;
use crate::measure::Work;

/// Two programs that round in their own ways through many layers.
const TOLERANCE: f64 = 1e-4;

/// Inputs are mapped, and a large one is copied to the device first. Only a streaming model's outputs are read back.
pub fn frame(device: &Device, case: &Path, is_alone: bool) -> Result<Work> {
    let case = Weights::open(case)?;
    let attributes: Value = serde_json::from_str(case.metadata("attrs").context("is no case")?)?;
    let model = Model::open(attributes["model"].as_str().context("names no model")?)?;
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

    let (state, is_stream) = (prepared.zero_state()?, !feeds.is_empty());
    let tensors = |ports: &[PreparedPort], make: fn(&Device, DType, &[usize]) -> _| {
        ports
            .iter()
            .map(|port| Ok((port.name.clone(), make(device, DType::F32, &port.shape)?)))
            .collect::<vkseq::Result<Vec<(String, Tensor)>>>()
    };
    let (inputs, outputs) = (
        tensors(prepared.inputs(), Tensor::mapped)?,
        tensors(prepared.outputs(), if is_stream { Tensor::mapped } else { Tensor::empty })?,
    );
    let mut results = Vec::from_iter(outputs.iter().map(|(name, tensor)| (name.as_str(), tensor)));
    for (input, output) in feeds {
        let tensor = state.get(input).context("has no such state")?;
        case.read_into(&format!("in.{input}"), tensor)?;
        results.push((output, tensor));
    }
    let expected = results.into_iter().map(|(name, tensor)| {
        Ok(Expected::new(
            name,
            tensor,
            Array1::from_iter(case.floats(&format!("out.{name}"))?).mapv(f64::from).view(),
            TOLERANCE,
        ))
    });
    let expected = expected.collect::<Result<Vec<_>>>()?;
    let written = inputs
        .iter()
        .map(|(name, tensor)| Ok((tensor.clone(), case.floats(&format!("in.{name}"))?)))
        .collect::<Result<Vec<_>>>()?;
    let read =
        Vec::from_iter(outputs.iter().filter(|_| is_stream).map(|(_, tensor)| tensor.clone()));
    let exchange = move |program: &Program| {
        written.iter().try_for_each(|(tensor, values)| tensor.write(values))?;
        program.submit()?.wait()?;
        read.iter().try_for_each(|tensor| tensor.to_vec::<f32>().map(drop))
    };
    let work = Work::new(device, expected, move |rec| {
        let mut near = Vec::new();
        for (name, tensor) in &inputs {
            let is_large = tensor.len() > 1 << 14;
            near.push((
                name.as_str(),
                if is_large { rec.scratch(DType::F32, tensor.shape())? } else { tensor.clone() },
            ));
            near.last()
                .filter(|_| is_large)
                .map_or(Ok(()), |(_, copy)| vkseq::ops::copy(rec, tensor, copy))?;
        }
        let inputs = Vec::from_iter(near.iter().map(|(name, tensor)| (*name, tensor)));
        prepared.record(
            rec,
            &inputs,
            &Vec::from_iter(outputs.iter().map(|(name, tensor)| (name.as_str(), tensor))),
            &state,
        )
    });
    Ok(Work {
        first_run: Some(Box::new(exchange.clone())),
        round_trip: Some(Box::new(exchange)),
        ..work
    })
}
