//! Fine-tunes silero-vad to hear alarms, and puts a head on it that tells three kinds apart.
//!
//! `cargo run --release -p vkseq-onnx --example fine_tune -- silero_vad.onnx tuned.onnx`
//!
//! The sounds are made up here: beeps, sirens and whistles in noise. Beside the new model it writes a
//! safetensors file with the head's weights, and with one held-out frame and what the new model makes of it.

use std::env;
use std::f32::consts::TAU;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use vkseq::graph::{Builder, Value};
use vkseq::nn::{Checkpoint, Initialiser, Linear, Optimiser, OptimiserOptions, Rule};
use vkseq::{DType, Device, DeviceOptions, Graph, Tensor};
use vkseq_onnx::{Model, Trainable};

const RATE: i64 = 16_000;
/// A frame has 512 new samples after the last 64 of the one before.
const HOP: usize = 512;
const FRAME: usize = 576;
const FRAMES: usize = 4;
const SAMPLES: usize = FRAME + (FRAMES - 1) * HOP;
const BATCH: usize = 16;
const UNITS: usize = 128;
/// Noise alone, and then the alarms.
const KINDS: usize = 4;
const STEPS: usize = 120;

struct Clips {
    sound: Tensor,
    kinds: Tensor,
}

impl Clips {
    fn new(device: &Device, count: usize) -> Result<Self> {
        Ok(Self {
            sound: Tensor::empty(device, DType::F32, &[count, SAMPLES])?,
            kinds: Tensor::empty(device, DType::I32, &[count])?,
        })
    }

    fn refill(&self, random: &mut Pcg64) -> Result<()> {
        let kinds = Vec::from_iter((0..self.kinds.len()).map(|row| (row % KINDS) as i32));
        let sound = Vec::from_iter(kinds.iter().flat_map(|&kind| clip(kind, random)));
        self.sound.write(&sound)?;
        Ok(self.kinds.write(&kinds)?)
    }
}

fn clip(kind: i32, random: &mut Pcg64) -> Vec<f32> {
    let [noise, loudness, pitch] =
        [0.005..0.05, 0.05..0.3, 0.9..1.1f32].map(|range| random.random_range(range));
    let samples = (0..SAMPLES).map(|at| {
        let seconds = at as f32 / RATE as f32;
        let wave = |hertz: f32| (TAU * pitch * hertz * seconds).sin();
        let alarm = match kind {
            0 => 0.0,
            1 => wave(3100.0),
            2 => wave(700.0 + 2000.0 * seconds),
            _ => (wave(1500.0) + wave(4500.0)) / 2.0,
        };
        loudness * alarm + noise * random.random_range(-1.0..1.0f32)
    });
    samples.collect()
}

/// The model's own output, which is to mean "an alarm", and the head's guess at its kind, after the last frame.
fn loss<'g>(g: &'g Builder, vad: &Trainable<'_>, head: &Linear, clips: &Clips) -> Value<'g> {
    let frames = g.input(&clips.sound).unfold(1, FRAME, HOP);
    let mut state = g.full(&[2, frames.size(0), UNITS], 0.0);
    let mut last = None;
    for frame in 0..FRAMES as isize {
        let inputs =
            [("input", frames.select(1, frame)), ("state", state), ("sr", g.constant(RATE))];
        let [logit, features, next] = vad.apply(
            g,
            &inputs,
            [
                "16k//decoder/decoder/decoder.2/Conv_output_0",
                "16k//decoder/decoder/decoder.1/Relu_output_0",
                "stateN",
            ],
        );
        state = next;
        last = Some((logit.flatten(0, -1), features.squeeze(-1)));
    }
    let (logit, features) = last.expect("there is a frame");
    let kinds = g.input(&clips.kinds);
    logit.bce_with_logits(kinds.gt(0)) + head.apply(features).cross_entropy(kinds)
}

fn main() -> Result<()> {
    let [model, out] = &Vec::from_iter(env::args_os().skip(1).map(PathBuf::from))[..] else {
        bail!("give the path of silero_vad.onnx, and that of the model to write")
    };
    let device = &Device::new(&DeviceOptions::default())?;
    let model = Model::open(model)?;
    // The model has weights for each sample rate. Its Fourier transform stays as it is.
    let is_chosen =
        |name: &&str| name.starts_with("16k/encoder") || name.starts_with("16k/decoder");
    let vad = model.trainable(device, model.trainable_weights().filter(is_chosen))?;
    let head = Linear::random(&mut Initialiser::new(device, 0), UNITS, KINDS)?;
    let parameters = [vad.parameters(), head.parameters("head")].concat();
    let optimiser = Optimiser::new(
        device,
        &parameters,
        &OptimiserOptions::new(Rule::AdamW, 3e-3).max_norm(1.0),
    )?;

    let random = &mut Pcg64::seed_from_u64(0);
    let (batch, held_out) = (Clips::new(device, BATCH)?, Clips::new(device, 4 * BATCH)?);
    held_out.refill(random)?;
    let score = Tensor::empty(device, DType::F32, &[])?;
    let step =
        Graph::build(device, |g| optimiser.minimise(loss(g, &vad, &head, &batch)))?.program()?;
    let validation = Graph::build(device, |g| g.output(loss(g, &vad, &head, &held_out), &score))?;
    let mut losses = Vec::new();
    for number in 0..=STEPS {
        if number % 20 == 0 {
            validation.run()?;
            losses.extend(score.to_vec::<f32>()?);
            println!("step {number}: the held-out loss is {:.3}", losses[losses.len() - 1]);
        }
        if number < STEPS {
            batch.refill(random)?;
            step.submit()?;
        }
    }
    ensure!(losses[losses.len() - 1] < losses[0] / 4.0, "it did not learn");
    vad.save(out)?;

    let input = held_out.sound.slice(1, ..FRAME)?;
    let output = Tensor::empty(device, DType::F32, &[4 * BATCH, 1])?;
    let state = Tensor::empty(device, DType::F32, &[2, 4 * BATCH, UNITS])?;
    let first_frame = Graph::build(device, |g| {
        let inputs = [
            ("input", g.input(&input)),
            ("state", g.full(state.shape(), 0.0)),
            ("sr", g.constant(RATE)),
        ];
        let [alarm, next] = vad.apply(g, &inputs, ["output", "stateN"]);
        g.output(alarm, &output);
        g.output(next, &state);
    })?;
    first_frame.run()?;
    let frame = [("input", input), ("output", output), ("stateN", state)]
        .map(|(name, tensor)| (name.into(), tensor));
    Checkpoint::new(&head.parameters("head"))
        .with("frame", frame)
        .save(out.with_extension("safetensors"))?;
    Ok(())
}
