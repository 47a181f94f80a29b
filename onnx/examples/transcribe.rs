//! Writes down speech with Whisper.
//!
//! ```sh
//! optimum-cli export onnx --model openai/whisper-tiny whisper
//! cargo run --release -p vkseq-onnx --example transcribe -- whisper SPEECH.wav [LANGUAGE]
//! ```
//!
//! The decoder's keys and values are a state that grows on the device, and those of the sound stay there too. A longer
//! sound is taken 30 seconds at a time.

mod sound;

use std::collections::HashMap;
use std::f32::consts::{LOG10_E, PI};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use vkseq::ops::Stft;
use vkseq::{DType, Device, DeviceOptions, Graph, Tensor};
use vkseq_onnx::{Array, Axis, ElementType, Model, Options, Runner};

const RATE: u32 = 16_000;
const FRAME: usize = 400;
const HOP: usize = 160;
const BINS: usize = FRAME / 2 + 1;
const FRAMES: usize = 3000;

/// `generation_config.json`. A model for English alone has no languages and no tasks.
#[derive(Deserialize)]
struct Generation {
    decoder_start_token_id: i64,
    no_timestamps_token_id: i64,
    eos_token_id: i64,
    max_length: usize,
    #[serde(default)]
    lang_to_id: HashMap<String, i64>,
    #[serde(default)]
    task_to_id: HashMap<String, i64>,
    suppress_tokens: Vec<usize>,
    begin_suppress_tokens: Vec<usize>,
}

impl Generation {
    fn prompt(&self, language: &str) -> Result<Vec<i64>> {
        let mut prompt = vec![self.decoder_start_token_id];
        if !self.lang_to_id.is_empty() {
            prompt.push(
                *self
                    .lang_to_id
                    .get(&format!("<|{language}|>"))
                    .with_context(|| format!("the model has no language {language:?}"))?,
            );
        }
        prompt.extend(
            self.task_to_id.get("transcribe").into_iter().chain([&self.no_timestamps_token_id]),
        );
        Ok(prompt)
    }

    /// The likeliest token after the last step of these logits.
    fn choose(&self, logits: &Array, is_first: bool) -> i64 {
        let mut scores = logits.to_vec::<f32>();
        let mut scores = scores.split_off(scores.len() - logits.shape()[2]);
        let at_first = self.begin_suppress_tokens.iter().filter(|_| is_first);
        self.suppress_tokens
            .iter()
            .chain(at_first)
            .for_each(|&token| scores[token] = f32::NEG_INFINITY);
        (0..)
            .zip(scores)
            .max_by(|(_, a), (_, b)| a.total_cmp(b))
            .map_or(self.eos_token_id, |(token, _)| token)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let about = || path.display().to_string();
    serde_json::from_slice(&fs::read(path).with_context(about)?).with_context(about)
}

/// `[bands, BINS]`: triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above.
fn mel_filters(bands: usize) -> Vec<f32> {
    let growth = 6.4f32.ln() / 27.0;
    let top = 15.0 + (RATE as f32 / 2000.0).ln() / growth;
    let corner = |number: usize| match top * number as f32 / (bands + 1) as f32 {
        mel @ ..15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * (growth * (mel - 15.0)).exp(),
    };
    let weight = |at: usize| {
        let [left, peak, right] = [0, 1, 2].map(|offset| corner(at / BINS + offset));
        let hertz = (at % BINS) as f32 * RATE as f32 / FRAME as f32;
        ((hertz - left) / (peak - left)).min((right - hertz) / (right - peak)).max(0.0) * 2.0
            / (right - left)
    };
    (0..bands * BINS).map(weight).collect()
}

/// From 30 seconds of sound to what the encoder takes.
fn log_mel(device: &Device, samples: &Tensor, features: &Tensor) -> Result<Graph> {
    let bands = features.shape()[1];
    let hann = Vec::from_iter((0..FRAME).map(|at| (PI * at as f32 / FRAME as f32).sin().powi(2)));
    let (window, filters) = (
        Tensor::from_slice(device, &hann, &[FRAME])?,
        Array::from_slice(&mel_filters(bands), &[bands, BINS])?,
    );
    Ok(Graph::build(device, |g| {
        let spectra = g
            .input(samples)
            .stft(Stft::new(FRAME, HOP).window(&window).centred(true))
            .slice(0, ..FRAMES);
        let power = (spectra * spectra).sum(-1).transpose(0, 1);
        let level = g.constant(filters).matmul(power).maximum(1e-10).log() * LOG10_E;
        g.output((level.maximum(level.amax(..) - 8.0) / 4.0 + 1.0).unsqueeze(0), features);
    })?)
}

struct Decoder {
    runner: Runner,
    /// The inputs that take the keys and values of the sound, each with the output of the first call that has them.
    of_sound: Vec<(String, String, Array)>,
    generation: Generation,
}

impl Decoder {
    fn new(device: &Device, folder: &Path) -> Result<Self> {
        let model = Model::open(folder.join("decoder_model_merged.onnx"))?;
        let (mut options, mut of_sound) = (Options::default(), Vec::new());
        for port in model.inputs().iter().filter(|port| port.name.starts_with("past_key_values")) {
            let output = port.name.replace("past_key_values", "present");
            if port.name.contains("decoder") {
                options = options.state(&port.name, &output);
            } else {
                let length = |axis: &Axis| if let Axis::Fixed(length) = axis { *length } else { 0 };
                let empty = Array::from_slice::<f32>(
                    &[],
                    &Vec::from_iter(port.shape.iter().flatten().map(length)),
                )?;
                of_sound.push((port.name.clone(), output, empty));
            }
        }
        let generation = read_json(&folder.join("generation_config.json"))?;
        Ok(Self { runner: model.runner(device, &options)?, of_sound, generation })
    }

    fn tokens(&mut self, heard: &Array, language: &str) -> Result<Vec<i64>> {
        let Self { runner, of_sound, generation } = self;
        let prompt = generation.prompt(language)?;
        runner.reset();
        runner.set("encoder_hidden_states", heard)?;
        let (ids, no, yes) = (
            Array::from_slice(&prompt, &[1, prompt.len()])?,
            Array::from([false]),
            Array::from([true]),
        );
        let empty = of_sound.iter().map(|(input, _, empty)| (input.as_str(), empty));
        let mut outputs = runner.run(&Vec::from_iter(
            [("input_ids", &ids), ("use_cache_branch", &no)].into_iter().chain(empty),
        ))?;
        of_sound.iter().try_for_each(|(input, output, _)| runner.set(input, &outputs[output]))?;

        let mut tokens = Vec::new();
        while prompt.len() + tokens.len() < generation.max_length {
            let token = generation.choose(&outputs["logits"], tokens.is_empty());
            if token == generation.eos_token_id {
                break;
            }
            tokens.push(token);
            outputs = runner.run(&[
                ("input_ids", &Array::from_slice(&[token], &[1, 1])?),
                ("use_cache_branch", &yes),
            ])?;
        }
        Ok(tokens)
    }
}

/// The bytes of each token. The vocabulary writes those that cannot be printed as the characters from 256 on.
fn spellings(folder: &Path) -> Result<HashMap<i64, Vec<u8>>> {
    let hidden =
        Vec::from_iter((0..=u8::MAX).filter(|byte| matches!(byte, 0..=32 | 127..=160 | 173)));
    let byte = |letter: char| {
        u8::try_from(letter).ok().or_else(|| hidden.get(letter as usize - 256).copied())
    };
    let vocabulary: HashMap<String, i64> = read_json(&folder.join("vocab.json"))?;
    Ok(vocabulary
        .into_iter()
        .map(|(text, token)| (token, text.chars().filter_map(byte).collect()))
        .collect())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (folder, wav, language) = match &arguments[..] {
        [folder, wav] => (Path::new(folder), wav, "en"),
        [folder, wav, language] => (Path::new(folder), wav, &**language),
        _ => bail!("usage: transcribe FOLDER SPEECH.wav [LANGUAGE]"),
    };
    let speech = sound::read(Path::new(wav), RATE)?;
    let device = &Device::new(&DeviceOptions::default())?;
    let mut encoder =
        Model::open(folder.join("encoder_model.onnx"))?.runner(device, &Options::default())?;
    let (mut decoder, spellings) = (Decoder::new(device, folder)?, spellings(folder)?);
    let settings: serde_json::Value = read_json(&folder.join("preprocessor_config.json"))?;
    let bands = settings["feature_size"]
        .as_u64()
        .context("the preprocessor has no `feature_size`")? as usize;
    let samples = Tensor::empty(device, DType::F32, &[FRAMES * HOP])?;
    let features = Tensor::empty(device, DType::F32, &[1, bands, FRAMES])?;
    let front = log_mel(device, &samples, &features)?;

    for part in speech.chunks(samples.len()) {
        samples.write(&[part, &vec![0.0; samples.len() - part.len()]].concat())?;
        front.run()?;
        let heard = encoder
            .run(&[("input_features", &Array::from_tensor(&features, ElementType::F32)?)])?;
        let tokens = decoder.tokens(&heard["last_hidden_state"], language)?;
        let bytes = Vec::from_iter(
            tokens.iter().filter_map(|token| spellings.get(token)).flatten().copied(),
        );
        println!("{}", String::from_utf8_lossy(&bytes).trim());
    }
    Ok(())
}
