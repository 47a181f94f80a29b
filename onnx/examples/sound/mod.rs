//! WAV files, for the examples.

#![allow(dead_code, reason = "each example uses a part")]

use std::f32::consts::PI;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};

/// Its channels mixed, between -1 and 1, at this rate.
pub fn read(path: &Path, rate: u32) -> Result<Vec<f32>> {
    let about = || path.display().to_string();
    let mut wav = WavReader::open(path).with_context(about)?;
    let WavSpec { channels, sample_rate, bits_per_sample, sample_format } = wav.spec();
    ensure!(sample_rate > 0, "{}: has no sample rate", about());
    let full = 2f32.powi(i32::from(bits_per_sample) - 1);
    let samples: Result<Vec<f32>, _> = match sample_format {
        SampleFormat::Float => wav.samples().collect(),
        SampleFormat::Int => wav.samples::<i32>().map(|sample| Ok(sample? as f32 / full)).collect(),
    };
    let mixed = |all: &[f32]| all.iter().sum::<f32>() / f32::from(channels);
    let mono = Vec::from_iter(samples.with_context(about)?.chunks(channels.into()).map(mixed));
    Ok(if sample_rate == rate {
        mono
    } else {
        resampled(&mono, f64::from(sample_rate) / f64::from(rate))
    })
}

/// Through a sinc in a Hann window. `step` is how many old samples a new one spans.
fn resampled(samples: &[f32], step: f64) -> Vec<f32> {
    const ZERO_CROSSINGS: f64 = 24.0;
    let (width, count) = (step.max(1.0), (samples.len() as f64 / step) as usize);
    let sample = |number: usize| {
        let centre = number as f64 * step;
        let near = (centre - ZERO_CROSSINGS * width).ceil() as usize
            ..(centre + ZERO_CROSSINGS * width) as usize;
        let terms = near.filter_map(|at| {
            let angle = PI * ((at as f64 - centre) / width) as f32;
            let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
            Some(samples.get(at)? * sinc * (1.0 + (angle / ZERO_CROSSINGS as f32).cos()) / 2.0)
        });
        terms.sum::<f32>() / width as f32
    };
    (0..count).map(sample).collect()
}

pub fn write(path: &Path, rate: u32, samples: &[f32]) -> Result<()> {
    let spec = WavSpec {
        channels: 1,
        sample_rate: rate,
        bits_per_sample: 16,
        sample_format: SampleFormat::Int,
    };
    let write = || {
        let mut wav = WavWriter::create(path, spec)?;
        samples
            .iter()
            .try_for_each(|sample| wav.write_sample((sample * 32_768.0).round() as i16))?;
        wav.finalize()
    };
    write().with_context(|| path.display().to_string())
}
