//! Takes the noise out of speech with GTCRN, a hop at a time as a live stream would.
//!
//! `cargo run --release -p vkseq-onnx --example denoise -- gtcrn.onnx NOISY.wav CLEAN.wav`
//!
//! The transform, the model and the inverse are one program, and all their state is on the device.

mod sound;

use std::f32::consts::PI;
use std::path::Path;

use anyhow::{Result, bail};
use vkseq::ops::{self, Stft};
use vkseq::{DType, Device, DeviceOptions, Tensor};
use vkseq_onnx::{Model, Options};

const RATE: u32 = 16_000;
const FRAME: usize = 512;
const HOP: usize = 256;
const BINS: usize = FRAME / 2 + 1;

fn main() -> Result<()> {
    let [model, noisy_path, clean_path] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("usage: denoise MODEL NOISY.wav CLEAN.wav");
    };
    let mut samples = sound::read(Path::new(noisy_path), RATE)?;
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
    sound::write(Path::new(clean_path), RATE, &samples[delay..][..length])
}
