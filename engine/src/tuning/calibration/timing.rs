//! Times samples. A turn's time is the difference between more turns and fewer, which leaves out
//! whatever happens once.

use std::time::{Duration, Instant};

use super::Sample;
use crate::ops::{Matmul, matmul};
use crate::{DType, Device, DeviceKind, Program, ProgramOptions, Result};

const TURNS: [usize; 2] = [8, 40];

/// Compiles them side by side. One whose groups did not run together is left out.
pub(super) fn turns(device: &Device, samples: &[Sample]) -> Result<Vec<(Sample, Duration)>> {
    let record = |sample: &Sample| {
        TURNS.map(|turns| {
            let mut rec = device.record();
            sample.record(&mut rec, turns).map(|()| rec)
        })
    };
    let recorders = Vec::from_iter(samples.iter().map(record));
    let programs = std::thread::scope(|scope| {
        let timed =
            |rec: Result<crate::Recorder>| rec?.finish_with(&ProgramOptions::default().timed(true));
        let compiling = recorders.into_iter().map(|pair| scope.spawn(move || pair.map(timed)));
        Vec::from_iter(Vec::from_iter(compiling).into_iter().map(|own| own.join().unwrap()))
    });

    raise_clocks(device)?;
    let mut times = Vec::new();
    for (sample, [fewer, more]) in samples.iter().zip(programs) {
        let (fewer, more) = (fewer?, more?);
        let difference = median(&more)?.saturating_sub(median(&fewer)?);
        if fewer.rescues() + more.rescues() == 0 {
            times.push((*sample, difference / (TURNS[1] - TURNS[0]) as u32));
        }
    }
    Ok(times)
}

fn median(program: &Program) -> Result<Duration> {
    let run = |_| program.submit()?.wait().and_then(|()| program.gpu_time());
    let mut times = (0..7).map(run).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2])
}

/// They fall while pipelines compile.
fn raise_clocks(device: &Device) -> Result<()> {
    let side = if device.capabilities().kind == DeviceKind::Cpu { 1 } else { 2048 };
    let mut rec = device.record();
    let (a, y) = (rec.scratch(DType::F32, &[side; 2])?, rec.scratch(DType::F32, &[side; 2])?);
    matmul(&mut rec, &a, &a, &y, &Matmul::default())?;
    let (load, start) = (rec.finish()?, Instant::now());
    while start.elapsed() < Duration::from_millis(400) {
        load.submit()?.wait()?;
    }
    Ok(())
}

#[test]
fn each_kind_of_sample_is_timed_with_its_own_plan() -> Result<()> {
    use super::{Product, Sweep};
    use crate::{Capabilities, DeviceOptions};

    // Its own count of cores keeps other tests from the plans that are forced here.
    let gpu = Capabilities::described("h100").map(|h100| Capabilities { cores: Some(7), ..h100 });
    let device = Device::new(&DeviceOptions::default().plan_like(gpu).statistics(true))?;
    let sweeps = Sweep::of(&device.capabilities(), crate::ops::Cell::Lstm, [1, 32], false)?;
    let kinds = [
        ("rnn/forward", Vec::from_iter(sweeps.into_iter().map(Sample::Sweep))),
        (
            "matmul/tiled",
            Vec::from_iter(
                Product::of(&device, [40, 64, 48], false, false)?.into_iter().map(Sample::Product),
            ),
        ),
        (
            "conv/",
            Vec::from_iter(
                Product::of(&device, [40, 64, 48], false, true)?.into_iter().map(Sample::Product),
            ),
        ),
    ];
    for (kernel, samples) in kinds {
        let count =
            || device.pipelines().iter().filter(|own| own.kernel.starts_with(kernel)).count();
        let before = count();
        assert_eq!(turns(&device, &samples[..2])?.len(), 2, "{kernel}");
        assert_eq!(count() - before, 2, "{kernel}");
    }
    Ok(())
}
