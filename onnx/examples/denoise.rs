//! Takes the noise out of speech with GTCRN, a hop at a time as a live stream would.
//!
//! `cargo run --release -p vkseq-onnx --example denoise -- gtcrn.onnx NOISY.wav CLEAN.wav`
//!
//! The transform, the model and the inverse are one program, and all their state is on the device.

use std::f32::consts::PI;

use anyhow::{Context, Result, bail, ensure};
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use vkseq::ops::{self, Stft};
use vkseq::{DType, Device, DeviceOptions, Tensor};
use vkseq_onnx::{Model, Options};

const RATE: u32 = 16_000;
const FRAME: usize = 512;
const HOP: usize = 256;
const BINS: usize = FRAME / 2 + 1;

/// Its channels mixed, between -1 and 1.
fn read_wav(path: &str) -> Result<Vec<f32>> {
    let mut wav = WavReader::open(path)?;
    let WavSpec { channels, sample_rate, bits_per_sample, sample_format } = wav.spec();
    ensure!(sample_rate == RATE, "has {sample_rate} samples a second; resample it to {RATE}");
    let full = 2f32.powi(i32::from(bits_per_sample) - 1);
    let samples: Result<Vec<f32>, _> = match sample_format {
        SampleFormat::Float => wav.samples().collect(),
        SampleFormat::Int => {
            wav.samples::<i32>().map(|own| own.map(|own| own as f32 / full)).collect()
        }
    };
    let mixed = |all: &[f32]| all.iter().sum::<f32>() / f32::from(channels);
    Ok(samples?.chunks(channels.into()).map(mixed).collect())
}

fn write_wav(path: &str, samples: &[f32]) -> Result<()> {
    let sample_format = SampleFormat::Int;
    let spec = WavSpec { channels: 1, sample_rate: RATE, bits_per_sample: 16, sample_format };
    let mut wav = WavWriter::create(path, spec)?;
    samples.iter().try_for_each(|sample| wav.write_sample((sample * 32_768.0).round() as i16))?;
    Ok(wav.finalize()?)
}

fn main() -> Result<()> {
    let [model, noisy_path, clean_path] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("usage: denoise MODEL NOISY.wav CLEAN.wav");
    };
    let mut samples = read_wav(noisy_path).with_context(|| noisy_path.clone())?;
    let device = Device::new(&DeviceOptions::default())?;
    let options = ["conv_cache", "tra_cache", "inter_cache"]
        .iter()
        .fold(Options::default(), |options, name| options.state(name, &format!("{name}_out")));
    let gtcrn = Model::open(model)?.prepare(&device, &options)?;

    let root_of_hann = Vec::from_iter((0..FRAME).map(|at| (PI * at as f32 / FRAME as f32).sin()));
    let window = Tensor::from_slice(&device, &root_of_hann, &[FRAME])?;
    let stft = Stft::new(FRAME, HOP).window(&window);
    let zeros = || Tensor::zeros(&device, DType::F32, &[FRAME - HOP]);
    let (past_samples, past_sums, state) = (zeros()?, zeros()?, gtcrn.zero_state()?);
    let hop = Tensor::mapped(&device, DType::F32, &[HOP])?;

    let mut rec = device.record();
    let noisy = rec.scratch(DType::F32, &[1, BINS, 1, 2])?;
    let clean = rec.scratch(DType::F32, noisy.shape())?;
    ops::stft(&mut rec, &hop, &noisy.select(2, 0)?, &stft.past(&past_samples))?;
    gtcrn.record(&mut rec, &[("mix", &noisy)], &[("enh", &clean)], &state)?;
    ops::istft(&mut rec, &clean.select(2, 0)?, &hop, &stft.past(&past_sums))?;
    let program = rec.finish()?;

    // A sample comes back so much later than it went in.
    let (length, delay) = (samples.len(), FRAME - HOP);
    samples.resize((length + delay).next_multiple_of(HOP), 0.0);
    for chunk in samples.chunks_mut(HOP) {
        hop.write(chunk)?;
        program.submit()?.wait()?;
        hop.read(chunk)?;
    }
    write_wav(clean_path, &samples[delay..][..length]).with_context(|| clean_path.clone())
}
