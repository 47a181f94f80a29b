//! Trains a convolution, a bidirectional GRU and CTC to read strings of digits from noisy frames.
//!
//! `cargo run --release -p vkseq --example ctc -- [RECORD]`
//!
//! Each digit lasts a few frames, so lengths change from batch to batch. They are data on the device, and one
//! recorded step serves them all. RECORD gets the first weights, batches and losses, for `benches/pytorch/ctc_parity.py`.

use std::{env, fs};

use anyhow::{Result, bail};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use vkseq::graph::{Builder, Value};
use vkseq::nn::{
    self, Initialiser, Linear, Optimiser, OptimiserOptions, Parameter, Rnn, RnnSize, Rule,
};
use vkseq::ops::{self, Cell, Ctc, Recurrent, Window};
use vkseq::{DType, Device, DeviceOptions, Graph, Tensor};

const BATCH: usize = 32;
const MOST_DIGITS: usize = 6;
const STEPS: usize = 6 * MOST_DIGITS;
const FEATURES: usize = 8;
const HIDDEN: usize = 32;
/// The blank, and then the digits.
const CLASSES: usize = 11;
const RECORDED_STEPS: usize = 20;

struct Batch {
    /// `[steps, batch, features]`, with zeros past each row's length.
    frames: Tensor,
    lengths: Tensor,
    labels: Tensor,
    counts: Tensor,
}

impl Batch {
    fn new(device: &Device) -> Result<Self> {
        let integers = |shape: &[usize]| Tensor::empty(device, DType::I32, shape);
        let frames = Tensor::empty(device, DType::F32, &[STEPS, BATCH, FEATURES])?;
        Ok(Self {
            frames,
            lengths: integers(&[BATCH])?,
            labels: integers(&[BATCH, MOST_DIGITS])?,
            counts: integers(&[BATCH])?,
        })
    }

    /// Draws new strings, and gives them. A digit is a wave of its own across the features, and a pause follows it.
    fn refill(&self, random: &mut Pcg64) -> Result<Vec<Vec<i32>>> {
        let (mut frames, mut labels) = (vec![0f32; self.frames.len()], vec![0; self.labels.len()]);
        let (mut strings, mut lengths) = (Vec::new(), Vec::new());
        for row in 0..BATCH {
            let string = Vec::from_iter(
                (0..random.random_range(1..=MOST_DIGITS))
                    .map(|_| random.random_range(1..CLASSES as i32)),
            );
            let runs = string.iter().flat_map(|&label| {
                [vec![label; random.random_range(2..=4)], vec![0; random.random_range(1..=2)]]
            });
            let sounds = Vec::from_iter(runs.flatten());
            for (step, &sound) in sounds.iter().enumerate() {
                for (feature, value) in
                    (1..).zip(&mut frames[(step * BATCH + row) * FEATURES..][..FEATURES])
                {
                    *value =
                        (0.28 * (sound * feature) as f32).sin() + random.random_range(-0.6..0.6);
                }
            }
            labels[row * MOST_DIGITS..][..string.len()].copy_from_slice(&string);
            lengths.push(sounds.len() as i32);
            strings.push(string);
        }
        self.frames.write(&frames)?;
        self.lengths.write(&lengths)?;
        self.labels.write(&labels)?;
        self.counts.write(&Vec::from_iter(strings.iter().map(|string| string.len() as i32)))?;
        Ok(strings)
    }
}

struct Model {
    conv: nn::Conv,
    gru: Rnn,
    head: Linear,
}

impl Model {
    fn new(device: &Device) -> Result<Self> {
        let initialiser = &mut Initialiser::new(device, 0);
        let same = ops::Conv::new(Window::default().padding(1));
        Ok(Self {
            conv: nn::Conv::random(initialiser, [FEATURES, HIDDEN], &[3], same)?,
            gru: Rnn::random(
                initialiser,
                RnnSize::new(HIDDEN, HIDDEN),
                Recurrent::new(Cell::GRU).bidirectional(true),
            )?,
            head: Linear::random(initialiser, 2 * HIDDEN, CLASSES)?,
        })
    }

    fn parameters(&self) -> Vec<(String, Parameter)> {
        [self.conv.parameters("conv"), self.gru.parameters("gru"), self.head.parameters("head")]
            .concat()
    }

    /// `[steps, batch, classes]`.
    fn logits<'g>(&self, g: &'g Builder, batch: &Batch) -> Value<'g> {
        let by_channels = g.input(&batch.frames).permute(&[1, 2, 0]);
        let heard = self.conv.apply(by_channels).relu().permute(&[2, 0, 1]);
        let context = self.gru.over(heard).lengths(g.input(&batch.lengths)).apply();
        self.head.apply(context.output)
    }

    /// The share of 1024 new strings that it reads with no error.
    fn accuracy(&self, device: &Device, batch: &Batch, random: &mut Pcg64) -> Result<f64> {
        let read = Tensor::empty(device, DType::I32, &[BATCH, STEPS])?;
        let mut rec = device.record();
        let logits = rec.scratch(DType::F32, &[STEPS, BATCH, CLASSES])?;
        let counts = rec.scratch(DType::I32, &[BATCH])?;
        Graph::build(device, |g| g.output(self.logits(g, batch), &logits))?.record(&mut rec)?;
        ops::ctc_decode(
            &mut rec,
            &logits,
            &read,
            &counts,
            &Ctc::default().lengths(&batch.lengths),
        )?;
        let (reading, mut right) = (rec.finish()?, 0);
        for _ in 0..1024 / BATCH {
            let strings = batch.refill(random)?;
            reading.submit()?.wait()?;
            let is_right = |(row, string): &(&[i32], Vec<i32>)| {
                row.starts_with(string) && row[string.len()] == 0
            };
            right += read.to_vec()?.chunks(STEPS).zip(strings).filter(is_right).count();
        }
        Ok(right as f64 / 1024.0)
    }
}

fn main() -> Result<()> {
    let device = &Device::new(&DeviceOptions::default())?;
    let (model, batch, random) =
        (Model::new(device)?, &Batch::new(device)?, &mut Pcg64::seed_from_u64(0));
    let optimiser = Optimiser::new(
        device,
        &model.parameters(),
        &OptimiserOptions::new(Rule::AdamW, 0.01).max_norm(5.0),
    )?;
    let loss = Tensor::empty(device, DType::F32, &[])?;
    let training = Graph::build(device, |g| {
        let Batch { lengths, labels, counts, .. } = batch;
        let mean_loss = model.logits(g, batch).ctc_loss(labels, lengths, counts, 0).mean(..);
        optimiser.minimise(mean_loss);
        g.output(mean_loss, &loss);
    })?;
    let training = training.program()?;

    let first_weights =
        model.parameters().into_iter().map(|(name, own)| Ok((name, own.value().frozen()?)));
    let mut record = first_weights.collect::<Result<Vec<_>>>()?;
    for step in 1..=1000 {
        batch.refill(random)?;
        training.submit()?.wait()?;
        if let Some(path) = env::args_os().nth(1).filter(|_| step <= RECORDED_STEPS) {
            let Batch { frames, lengths, labels, counts } = batch;
            for (name, tensor) in [
                ("frames", frames),
                ("lengths", lengths),
                ("labels", labels),
                ("counts", counts),
                ("loss", &loss),
            ] {
                record.push((format!("step.{step}.{name}"), tensor.frozen()?));
            }
            fs::write(path, nn::serialize(&record, &[])?)?;
        }
        if step % 50 == 0 {
            let (loss, accuracy) =
                (loss.to_vec::<f32>()?[0], model.accuracy(device, batch, random)?);
            println!(
                "step {step}: loss {loss:.3}, and {:.1}% of new strings are read exactly",
                100.0 * accuracy
            );
            if accuracy > 0.95 {
                return Ok(());
            }
        }
    }
    bail!("it did not learn to read")
}
