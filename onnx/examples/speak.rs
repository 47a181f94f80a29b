//! Speaks phonemes with a Piper voice.
//!
//! `cargo run --release -p vkseq-onnx --example speak -- VOICE.onnx "$(espeak-ng -q --ipa 'Good morning')" OUT.wav`
//!
//! The voice's `.onnx.json` lies beside it. Each line of phonemes is one call. The model decides how long the sound
//! is, so it runs in two stages.

mod sound;

use std::collections::HashMap;
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use vkseq::{Device, DeviceOptions};
use vkseq_onnx::{Array, Model, Options};

#[derive(Deserialize)]
struct Voice {
    audio: Audio,
    inference: Scales,
    phoneme_id_map: HashMap<String, Vec<i64>>,
}

#[derive(Deserialize)]
struct Audio {
    sample_rate: u32,
}

#[derive(Deserialize)]
struct Scales {
    noise_scale: f32,
    length_scale: f32,
    noise_w: f32,
}

impl Voice {
    /// Between a start and an end, each with a pad after it.
    fn ids(&self, phonemes: &str) -> Result<Vec<i64>> {
        let padded = ['^'].into_iter().chain(phonemes.chars()).flat_map(|phoneme| [phoneme, '_']);
        let mut ids = Vec::new();
        // eSpeak joins the halves of a diphthong with this.
        for phoneme in padded.chain(['$']).filter(|&phoneme| phoneme != '\u{200d}') {
            let known = self.phoneme_id_map.get(&phoneme.to_string());
            ids.extend(known.with_context(|| format!("the voice has no phoneme {phoneme:?}"))?);
        }
        Ok(ids)
    }
}

fn main() -> Result<()> {
    let [path, phonemes, out] = &Vec::from_iter(env::args().skip(1))[..] else {
        bail!("usage: speak VOICE.onnx PHONEMES OUT.wav");
    };
    let settings = format!("{path}.json");
    let voice: Voice = serde_json::from_slice(&fs::read(&settings).context(settings.clone())?)
        .context(settings)?;
    let model = Model::open(path)?;
    let mut runner = model.runner(&Device::new(&DeviceOptions::default())?, &Options::default())?;
    let Scales { noise_scale, length_scale, noise_w } = voice.inference;
    runner.set("scales", &[noise_scale, length_scale, noise_w].into())?;
    if model.inputs().iter().any(|port| port.name == "sid") {
        runner.set("sid", &[0i64].into())?;
    }

    let mut samples = Vec::new();
    for line in phonemes.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let ids = voice.ids(line)?;
        let (input, length) =
            (Array::from_slice(&ids, &[1, ids.len()])?, Array::from([ids.len() as i64]));
        samples.extend(
            runner.run(&[("input", &input), ("input_lengths", &length)])?["output"].to_vec::<f32>(),
        );
    }
    ensure!(!samples.is_empty(), "there are no phonemes");
    sound::write(Path::new(out), voice.audio.sample_rate, &samples)
}
