//! Times a `Runner` on calls that each have a new length, as `lengths.py` writes them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use vkseq::Device;
use vkseq::nn::Weights;
use vkseq_onnx::{Array, ElementType, Model, Options};

/// Of the last call's outputs, as a share of the largest.
const TOLERANCE: f32 = 2e-3;

#[derive(Deserialize)]
struct Facts {
    model: String,
    state: BTreeMap<String, String>,
    is_chaotic: bool,
}

type Call = BTreeMap<String, Array>;

/// The inputs of each call, and the outputs of the last.
fn read(device: &Device, file: &Weights) -> Result<(Vec<Call>, Call)> {
    let (mut calls, mut expected) = (BTreeMap::<usize, Call>::new(), Call::new());
    for full_name in file.names() {
        let (call, name) = full_name.split_once('.').context("a tensor has no call")?;
        let tensor = file.tensor(device, full_name)?;
        let array = Array::from_tensor(&tensor, ElementType::of(tensor.dtype()))?;
        call.parse()
            .map_or(&mut expected, |call| calls.entry(call).or_default())
            .insert(name.into(), array);
    }
    Ok((calls.into_values().collect(), expected))
}

/// Describes the second half, after the first has warmed up, and the pipelines that it added.
fn time(
    device: &Device,
    calls: &[Call],
    mut run: impl FnMut(&Call) -> Result<()>,
) -> Result<String> {
    let (first, second) = calls.split_at(calls.len() / 2);
    first.iter().try_for_each(&mut run)?;
    let before = device.usage().pipelines;
    let timed = |call| {
        let start = Instant::now();
        run(call).map(|()| start.elapsed().as_secs_f64() * 1e6)
    };
    let mut times = second.iter().map(timed).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    let (median, mean) = (times[times.len() / 2], times.iter().sum::<f64>() / times.len() as f64);
    let added = device.pipelines().into_iter().skip(before);
    let added =
        String::from_iter(added.map(|new| format!("\n  {} {:?}", new.kernel, new.constants)));
    Ok(format!(
        "{median:>10.0} us, mean {mean:.0}, {} new pipelines{added}",
        device.usage().pipelines - before
    ))
}

pub fn report(device: &Device, path: &Path, only_prepares: bool) -> Result<String> {
    let file = Weights::open(path)?;
    let facts: Facts = serde_json::from_str(file.metadata("facts").context("it has no `facts`")?)?;
    let ((calls, expected), model) = (read(device, &file)?, Model::open(&facts.model)?);
    let name = path.file_stem().unwrap_or_default().display().to_string();
    if only_prepares {
        let times = time(device, &calls, |call| {
            let options = call
                .iter()
                .fold(Options::default(), |options, (name, x)| options.shape(name, x.shape()));
            Ok(model.prepare(device, &options.stages(true)).map(drop)?)
        })?;
        return Ok(format!("{name:<12}prepared in{times}"));
    }
    let options = facts
        .state
        .iter()
        .fold(Options::default(), |options, (input, output)| options.state(input, output));
    let (mut runner, mut outputs) = (model.runner(device, &options)?, Call::new());
    let times = time(device, &calls, |call| {
        outputs = runner.run(&Vec::from_iter(call.iter().map(|(name, x)| (name.as_str(), x))))?;
        Ok(())
    })?;
    let mut error = 0f32;
    for (output, want) in expected {
        let got = &outputs[&output];
        ensure!(
            got.shape() == want.shape(),
            "`{output}` has shape {:?}; expected {:?}",
            got.shape(),
            want.shape()
        );
        let (got, want) = (got.to_vec::<f32>(), want.to_vec::<f32>());
        let largest = want.iter().fold(0f32, |largest, y| largest.max(y.abs()));
        let errors = got.iter().zip(&want).map(|(got, want)| (got - want).abs() / largest);
        error = errors.chain([error]).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(error);
    }
    ensure!(
        error <= TOLERANCE || (facts.is_chaotic && error.is_finite()),
        "{name} is off by {error}"
    );
    Ok(format!("{name:<12}error {error:<5.0e}{times}"))
}
