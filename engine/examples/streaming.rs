//! Streams two signals through an LSTM one step at a time, with the state kept on the GPU.
//!
//! Half-way, the second stream ends and a new one takes its row. At the end the results are
//! compared with those of whole sequences.
//!
//! `cargo run --release -p vkseq --example streaming`

use anyhow::{Result, ensure};
use vkseq::nn::{Initialiser, Rnn, RnnSize};
use vkseq::ops::{Cell, Recurrent};
use vkseq::{DType, Device, DeviceOptions, Tensor};

const STREAMS: usize = 2;
const FEATURES: usize = 16;
const HIDDEN: usize = 64;
const STEPS: usize = 100;
const RESTART: usize = 40;

fn main() -> Result<()> {
    let device = Device::new(&DeviceOptions::default())?;
    // For a trained model: Rnn::load(&device, &Weights::open(path)?, "lstm")?.frozen()?
    let size = RnnSize::new(FEATURES, HIDDEN).layers(2);
    let lstm = Rnn::random(&mut Initialiser::new(&device, 1), size, Recurrent::new(Cell::Lstm))?;
    let signal: Vec<f32> = (0..STEPS * STREAMS * FEATURES).map(|at| (at as f32).sin()).collect();

    // The host reads and writes mapped tensors directly, so that a step is one submission.
    let x = Tensor::mapped(&device, DType::F32, &[STREAMS, FEATURES])?;
    let y = Tensor::mapped(&device, DType::F32, &[STREAMS, HIDDEN])?;
    let state = lstm.zero_state(STREAMS)?;
    let mut rec = device.record();
    lstm.call().input(&x).output(&y).state(&state).record(&mut rec)?;
    let step = rec.finish()?;

    let mut outputs = vec![0f32; STEPS * y.len()];
    for (time, (frame, output)) in
        signal.chunks(x.len()).zip(outputs.chunks_mut(y.len())).enumerate()
    {
        if time == RESTART {
            device.run(|rec| state.reset_rows(rec, 1..2))?;
        }
        // These three allocate nothing, so they may run on an audio thread.
        x.write(frame)?;
        step.submit()?.wait()?;
        y.read(output)?;
    }

    let signal = Tensor::from_slice(&device, &signal, &[STEPS, STREAMS, FEATURES])?;
    let whole = Tensor::empty(&device, DType::F32, &[STEPS, STREAMS, HIDDEN])?;
    for (row, steps) in [(0, 0..STEPS), (1, 0..RESTART), (1, RESTART..STEPS)] {
        let part = |all: &Tensor| all.slice(0, steps.clone())?.slice(1, row..=row);
        device.run(|rec| lstm.call().input(&part(&signal)?).output(&part(&whole)?).record(rec))?;
    }
    let gaps = outputs.iter().zip(whole.to_vec::<f32>()?).map(|(step, whole)| (step - whole).abs());
    let gap = gaps.max_by(f32::total_cmp).unwrap_or_default();
    println!("{STEPS} single steps differ from whole sequences by at most {gap:.1e}");
    ensure!(gap < 1e-5, "streaming changed the result");
    Ok(())
}
