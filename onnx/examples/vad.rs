//! Finds speech in many sounds at once, with silero-vad in an application's frame loop.
//!
//! `cargo run --release -p vkseq-onnx --example vad -- silero_vad.onnx SOUND.wav...`
//!
//! Each sound plays in one of 64 streams. When it ends, that stream is reset and takes the next.

mod sound;

use anyhow::{Context, Result};
use vkseq::{DType, Device, DeviceOptions, Tensor};
use vkseq_onnx::{Model, Options};

const RATE: u32 = 16_000;
const STREAMS: usize = 64;
/// A frame has so many new samples, after the last few of the frame before.
const HOP: usize = 512;
const FRAME: usize = 64 + HOP;

struct Sound {
    path: String,
    samples: std::vec::IntoIter<f32>,
    is_speech: Vec<bool>,
}

fn main() -> Result<()> {
    let mut paths = std::env::args().skip(1);
    let model = Model::open(paths.next().context("usage: vad MODEL SOUND.wav...")?)?;
    let device = Device::new(&DeviceOptions::default())?;
    let options = Options::default().shape("input", &[STREAMS, FRAME]).state("state", "stateN");
    let vad = model.prepare(&device, &options.fixed("sr", i64::from(RATE)))?;
    let audio = Tensor::mapped(&device, DType::F32, &[STREAMS, FRAME])?;
    let chances = Tensor::mapped(&device, DType::F32, &[STREAMS, 1])?;
    let (state, mut rec) = (vad.zero_state()?, device.record());
    vad.record(&mut rec, &[("input", &audio)], &[("output", &chances)], &state)?;
    let program = rec.finish()?;

    let mut playing: [Option<Sound>; STREAMS] = std::array::from_fn(|_| None);
    let (mut frames, mut heard) = ([[0f32; FRAME]; STREAMS], [0f32; STREAMS]);
    while paths.len() > 0 || playing.iter().any(Option::is_some) {
        for (stream, (slot, frame)) in playing.iter_mut().zip(&mut frames).enumerate() {
            if slot.is_none()
                && let Some(path) = paths.next()
            {
                let samples = sound::read(path.as_ref(), RATE)?.into_iter();
                (*slot, *frame) = (Some(Sound { path, samples, is_speech: vec![] }), [0.0; FRAME]);
                device.run(|rec| state.reset_streams(rec, stream..=stream))?;
            }
            let mut samples = slot.iter_mut().flat_map(|sound| &mut sound.samples);
            frame.copy_within(HOP.., 0);
            frame[FRAME - HOP..].fill_with(|| samples.next().unwrap_or(0.0));
        }
        audio.write(frames.as_flattened())?;
        program.submit()?.wait()?;
        chances.read(&mut heard)?;
        for (slot, chance) in playing.iter_mut().zip(heard) {
            slot.iter_mut().for_each(|sound| sound.is_speech.push(chance > 0.5));
            slot.take_if(|sound| sound.samples.len() == 0).inspect(print_speech);
        }
    }
    Ok(())
}

fn print_speech(sound: &Sound) {
    let mut end = 0.0;
    for run in sound.is_speech.chunk_by(bool::eq) {
        let start = end;
        end += (run.len() * HOP) as f64 / f64::from(RATE);
        if run[0] {
            println!("{}: speech from {start:.2} to {end:.2} s", sound.path);
        }
    }
}
