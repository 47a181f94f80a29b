//! The time from having a device to having the first result of an LSTM.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use vkseq::ops::{Cell, Recurrence, Recurrent};
use vkseq::{DType, Device, DeviceOptions};

use crate::data::{Data, Expected};
use crate::reference::Stack;

const STEPS: usize = 100;
const HIDDEN: usize = 256;

/// Starts from the pipeline cache in `cache`, if there is that file, and then writes it.
pub fn report(options: DeviceOptions, cache: &Path) -> Result<()> {
    let saved = fs::read(cache).ok();
    let state = if saved.is_some() { "with" } else { "without" };
    let options = options.pipeline_cache(saved);
    let before = Instant::now();
    let device = Device::new(&options)?;
    let opening = before.elapsed();

    let data = &mut Data::new(&device, DType::F32);
    let (stack, host_x) =
        (Stack::random(data, Cell::Lstm, HIDDEN, HIDDEN, 1), data.uniform([STEPS, HIDDEN], 1.0));
    let start = Instant::now();
    let (weights, x) = (stack.upload(data)?, data.upload(&host_x)?.reshape(&[STEPS, 1, HIDDEN])?);
    let y = data.output(x.shape())?;
    device.run(|rec| {
        Recurrence::new(&weights, Recurrent::new(Cell::Lstm)).input(&x).output(&y).record(rec)
    })?;
    y.to_vec::<f32>()?;
    let first = start.elapsed();

    Expected::new("y", &y, stack.forward(&host_x, 1)[0].y(), data.tolerance()).check()?;
    println!(
        "{state} a cache: {opening:.0?} to open the device, then {first:.0?} to the first result"
    );
    fs::write(cache, device.save_pipeline_cache()?).with_context(|| cache.display().to_string())
}
