//! Makes the coefficients of `architecture/cost_model.rs`: `time_plans` times plans that the planners could have
//! chosen, and `fit_cost_model` fits the planners' own models to those times. `docs/gpus.md` has the commands.

mod fit;
mod timing;

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use crate::architecture::CostModel;
use crate::ops::matmul::calibration::Product;
use crate::ops::rnn::calibration::Sweep;
use crate::{Capabilities, Costs, Device, DeviceOptions, Recorder, Result};

/// Some work, with one plan for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Sample {
    Sweep(Sweep),
    Product(Product),
}

/// All that is fitted.
#[derive(Serialize, Deserialize)]
struct Coefficients {
    pub model: CostModel,
    /// The speed and the wait of each product's tile, by its name.
    pub tiles: BTreeMap<String, [usize; 2]>,
}

impl Sample {
    /// Records so many steps, or products.
    fn record(&self, rec: &mut Recorder, turns: usize) -> Result<()> {
        match self {
            Self::Sweep(sweep) => sweep.record(rec, turns),
            Self::Product(product) => product.record(rec, turns),
        }
    }

    /// What the model expects of one turn.
    fn cycles(&self, device: &Capabilities, coefficients: &Coefficients) -> usize {
        match self {
            Self::Sweep(sweep) => sweep.cycles(device, &coefficients.model),
            Self::Product(product) => {
                product.cycles(device, &coefficients.model, &coefficients.tiles)
            }
        }
    }
}

impl Coefficients {
    fn built_in<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let tiles = samples.filter_map(|sample| match sample {
            Sample::Product(product) => product.tile(),
            Sample::Sweep(_) => None,
        });
        Self { model: CostModel::new(&Costs::H100), tiles: tiles.collect() }
    }
}

/// The first line of a file of timings. Each further line is a sample with its cycles.
#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    device: String,
    driver: String,
    cores: Option<usize>,
    subgroup_size: Option<usize>,
    cycle_nanoseconds: f64,
}

const FORMAT: u32 = 2;

fn timings_file() -> anyhow::Result<String> {
    std::env::var("VKSEQ_TIMINGS").map_err(|_| anyhow::anyhow!("VKSEQ_TIMINGS must name the file"))
}

#[test]
#[ignore = "needs a GPU to itself for some minutes"]
fn time_plans() -> anyhow::Result<()> {
    let (path, device) = (timings_file()?, Device::new(&DeviceOptions::default())?);
    let Capabilities { name, driver, cores, subgroup_size, .. } = device.capabilities();
    let cycle_nanoseconds = device.tune()?.cycle_nanoseconds;
    let header =
        Header { format: FORMAT, device: name, driver, cores, subgroup_size, cycle_nanoseconds };
    let mut samples =
        Vec::from_iter(Sweep::all(&device.capabilities())?.into_iter().map(Sample::Sweep));
    samples.extend(Product::all(&device)?.into_iter().map(Sample::Product));

    let mut text = serde_json::to_string(&header)? + "\n";
    for samples in samples.chunks(4 * std::thread::available_parallelism()?.get()) {
        for (sample, time) in timing::turns(&device, samples)? {
            let cycles = (1e9 * time.as_secs_f64() / cycle_nanoseconds).round() as usize;
            text += &(serde_json::to_string(&(sample, cycles))? + "\n");
        }
        // A run that is cut short keeps what it has.
        std::fs::write(&path, &text)?;
    }
    Ok(())
}

#[test]
#[ignore = "prints model, for a person to copy"]
fn fit_cost_model() -> anyhow::Result<()> {
    let text = std::fs::read_to_string(timings_file()?)?;
    let (header, lines) = text.split_once('\n').unwrap_or_default();
    let Header { format, cores, subgroup_size, .. } = serde_json::from_str(header)?;
    ensure!(format == FORMAT, "the timings are in format {format}; expected {FORMAT}");
    let device = Capabilities { cores, subgroup_size, ..Capabilities::default() };
    let timings = lines.lines().map(serde_json::from_str).collect::<Result<Vec<_>, _>>()?;

    let built_in = Coefficients::built_in(timings.iter().map(|(sample, _)| sample));
    let fitted = fit::least_squares(&device, &timings, &built_in)?;
    for (name, coefficients) in [("built in", &built_in), ("fitted", &fitted)] {
        let error = 100.0 * fit::error(&device, &timings, coefficients).exp_m1();
        println!("{name}, off by {error:.1}%: {}", serde_json::to_string(coefficients)?);
    }
    Ok(())
}
