//! Times rows of work through vkseq's public API. `benches/pytorch/rows.py` times the same rows.

mod clocks;
mod data;
mod lengths;
mod measure;
mod name;
mod recording;
mod reference;
mod rows;
mod spills;
mod start_up;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use rayon::prelude::*;
use serde_json::{Map, json};
use vkseq::{Capabilities, Device, DeviceOptions, FastPath};

use clocks::Clocks;
use measure::Checked;

const TABLE: &str = include_str!("../rows.txt");

/// Checks each row's result against an f64 reference, then prints its median time in microseconds.
#[derive(Parser)]
struct Arguments {
    /// Runs the rows of rows.txt whose names hold any of these
    filter: Vec<String>,
    /// Runs these rows instead, with any sizes, such as lstm.fwd.f32.b3.h500.t100
    #[arg(long, num_args = 1.., conflicts_with = "filter")]
    rows: Vec<String>,
    /// Runs these cases of ONNX models instead, such as onnx_runtime.py writes. One with gradients is a training step
    #[arg(long, num_args = 1.., value_name = "CASE", conflicts_with_all = ["filter", "rows"])]
    models: Vec<PathBuf>,
    /// Runs these files of calls instead, as lengths.py writes them, each call with a new length
    #[arg(long, num_args = 1.., value_name = "CALLS", conflicts_with_all = ["filter", "rows", "models"])]
    lengths: Vec<PathBuf>,
    /// Times only `Model::prepare` for those lengths
    #[arg(long, requires = "lengths")]
    prepare: bool,
    /// Lists the pipelines that the timed lengths added
    #[arg(long, requires = "lengths")]
    pipelines: bool,
    /// Takes those lengths with the plans of another GPU, such as h100
    #[arg(long, requires = "lengths", value_name = "GPU")]
    plan_like: Option<String>,
    /// Multiplies those models in f16
    #[arg(long, value_parser = ["f32", "f16"], default_value = "f32", requires = "models")]
    precision: String,
    /// Also writes the times to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// An index, or a part of a name
    #[arg(long)]
    device: Option<String>,
    /// Fast paths not to use
    #[arg(long, value_delimiter = ',', value_parser = fast_path)]
    without: Vec<FastPath>,
    /// Plans with what `vkseq tune` has written
    #[arg(long, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Only compiles, and fails if a pipeline spills. The row `sweep` is then many layers and products
    #[arg(long)]
    spills: bool,
    /// Prints the time of each kernel, with a barrier and a timestamp after every dispatch
    #[arg(long)]
    profile: bool,
    /// First replays each row this many times, and fails unless its bits stay the same
    #[arg(long, default_value_t = 0, value_name = "COUNT", conflicts_with = "models")]
    replays: usize,
    /// Sleeps so many milliseconds before each run, as between frames of audio, and leaves the clocks as they are
    #[arg(long, value_name = "MS")]
    pace: Option<u64>,
    /// Times the first result of an LSTM instead, with the pipeline cache that an earlier run left in this file
    #[arg(long, value_name = "FILE")]
    start_up: Option<PathBuf>,
    /// Times the host instead, as it records and encodes a step of a language model with an H100's plans
    #[arg(long)]
    recording: bool,
    /// Prepares and checks this many rows at once. They are still timed one at a time
    #[arg(long, default_value = "1")]
    jobs: std::num::NonZeroUsize,
}

fn fast_path(name: &str) -> Result<FastPath, String> {
    let names = || Vec::from_iter(FastPath::ALL.iter().map(|path| path.name())).join(", ");
    FastPath::named(name).ok_or_else(|| format!("expected one of {}", names()))
}

impl Arguments {
    fn names(&self) -> Vec<&str> {
        if !self.models.is_empty() {
            return self.models.iter().filter_map(|case| case.file_stem()?.to_str()).collect();
        } else if !self.rows.is_empty() {
            return self.rows.iter().map(String::as_str).collect();
        }
        let is_wanted = |name: &&str| {
            self.filter.is_empty() || self.filter.iter().any(|part| name.contains(part))
        };
        TABLE.lines().filter(is_wanted).collect()
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let names = arguments.names();
    ensure!(!names.is_empty(), "no row matches {:?}", arguments.filter);
    let options = DeviceOptions::default()
        .device(arguments.device.clone())
        .without(arguments.without.clone())
        .tuning(arguments.tuning.as_ref().map(std::fs::read).transpose().context("--tuning")?)
        .plan_like(arguments.plan_like.as_deref().and_then(Capabilities::described))
        .statistics(arguments.spills || arguments.pipelines)
        .profile(arguments.profile);
    if let Some(cache) = &arguments.start_up {
        return start_up::report(options, cache);
    }
    if arguments.recording {
        return recording::report(options);
    }
    let device = Device::new(&options)?;
    device.tuning_note().map_or(Ok(()), |note| Err(anyhow!("{note}")))?;
    if !arguments.lengths.is_empty() {
        return arguments.lengths.iter().try_for_each(|calls| {
            println!("{}", lengths::report(&device, calls, arguments.prepare)?);
            Ok(())
        });
    }
    if arguments.spills {
        for name in names {
            match name {
                "sweep" => spills::compile_sweep(&device)?,
                _ => drop(rows::prepare(&device, &options, name)?.compile()?),
            }
        }
        return spills::report(&device);
    }
    let (mut clocks, mut times) = (Clocks::new(&device)?, Map::new());
    for names in names.chunks(arguments.jobs.get()) {
        let checked: Vec<_> = names
            .par_iter()
            .map(|&name| {
                match arguments.models.iter().find(|case| case.file_stem() == Some(name.as_ref())) {
                    Some(case) => rows::model::checked(&device, case, arguments.precision == "f16"),
                    None => Checked::new(rows::prepare(&device, &options, name)?),
                }
            })
            .collect();
        for (&name, checked) in names.iter().zip(checked) {
            match checked.and_then(|checked| checked.report(name, &arguments, &mut clocks)) {
                Ok(microseconds) => drop(times.insert(name.into(), microseconds.into())),
                Err(error) => eprintln!("{name}: {error:#}"),
            }
        }
    }
    let failed = names.iter().filter(|&&name| !times.contains_key(name)).count();
    if let Some(path) = &arguments.json {
        let report = json!({ "device": device.capabilities().name, "us": times });
        std::fs::write(path, format!("{report:#}\n"))
            .with_context(|| path.display().to_string())?;
    }
    ensure!(failed == 0, "{failed} rows failed");
    Ok(())
}
