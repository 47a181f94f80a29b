//! Spells English words as phonemes with g2p_en, a pretrained GRU encoder and decoder.
//!
//! `cargo run --release -p vkseq --example g2p -- WEIGHTS VOCAB < words`
//!
//! WEIGHTS holds the arrays of the g2p_en package's `checkpoint20.npz` as safetensors, and VOCAB is
//! a JSON object with its `graphemes` and `phonemes` lists. For each word on a line, it prints the
//! word, a tab and the phonemes. Words go in batches, and each batch is one submission.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use vkseq::nn::{Embedding, Linear, Parameter, Rnn, Weights};
use vkseq::ops::{self, CellWeights};
use vkseq::{DType, Device, DeviceOptions, Tensor};

const BATCH: usize = 256;
const MOST_PHONEMES: usize = 20;

#[derive(Deserialize)]
struct Vocabulary {
    graphemes: Vec<String>,
    phonemes: Vec<String>,
}

struct Model {
    device: Device,
    vocabulary: Vocabulary,
    letters: Embedding,
    encoder: Rnn,
    phonemes: Embedding,
    decoder: Rnn,
    output: Linear,
}

impl Model {
    fn load(device: Device, weights: &Weights, vocabulary: Vocabulary) -> Result<Self> {
        // Wrappers such as `torch.compile` put a prefix on every name.
        let prefix = weights.names().find_map(|name| name.strip_suffix("enc_emb")).unwrap_or("");
        let parameter = |name: &str| -> vkseq::Result<Parameter> {
            let name = format!("{prefix}{name}");
            weights.parameter(&device, &name, weights.shape(&name)?)
        };
        let gru = |part: &str| {
            let name = |role| format!("{prefix}{part}_{role}");
            let mut names = CellWeights::new(name("w_ih"), name("w_hh"));
            (names.bias_ih, names.bias_hh) = (Some(name("b_ih")), Some(name("b_hh")));
            Rnn::load_named(&device, weights, &[names], false, false)
        };
        Ok(Self {
            letters: Embedding::new(parameter("enc_emb")?),
            encoder: gru("enc")?,
            phonemes: Embedding::new(parameter("dec_emb")?),
            decoder: gru("dec")?,
            output: Linear::new(parameter("fc_w")?, Some(parameter("fc_b")?)),
            vocabulary,
            device,
        })
    }

    fn spell(&self, words: &[&str]) -> Result<Vec<String>> {
        let Self { device, vocabulary, encoder, decoder, .. } = self;
        let (ids, lengths) = self.encode(words)?;
        let (steps, batch) = (ids.shape()[0], words.len());
        let floats = |shape: &[usize]| Tensor::empty(device, DType::F32, shape);
        let letters = floats(&[steps, batch, encoder.size().input])?;
        let phoneme = floats(&[batch, decoder.size().input])?;
        let hidden = floats(&[batch, decoder.output_width()])?;
        let logits = floats(&[batch, vocabulary.phonemes.len()])?;
        let chosen = Tensor::empty(device, DType::U32, &[batch, 1 + MOST_PHONEMES])?;
        let (state, start) = (encoder.zero_state(batch)?, id(&vocabulary.phonemes, "<s>")?);

        device.run(|rec| {
            self.letters.forward(rec, &ids, &letters)?;
            encoder.call().input(&letters).lengths(&lengths).last_state(&state).record(rec)?;
            ops::fill(rec, &chosen, start)?;
            (0..MOST_PHONEMES).try_for_each(|step| {
                self.phonemes.forward(rec, &chosen.select(1, step)?, &phoneme)?;
                decoder.call().input(&phoneme).output(&hidden).state(&state).record(rec)?;
                self.output.forward(rec, &hidden, &logits)?;
                ops::argmax(rec, &logits, &chosen.select(1, step + 1)?, -1)
            })
        })?;

        let chosen = chosen.slice(1, 1..)?.to_vec::<u32>()?;
        let spellings = chosen.chunks(MOST_PHONEMES).map(|row| {
            let phonemes = row.iter().map(|&id| vocabulary.phonemes[id as usize].as_str());
            Vec::from_iter(phonemes.take_while(|&phoneme| phoneme != "</s>")).join(" ")
        });
        Ok(spellings.collect())
    }

    /// The ids of the letters as `[steps, batch]`, and each word's length with its `</s>`.
    fn encode(&self, words: &[&str]) -> Result<(Tensor, Tensor)> {
        let graphemes = &self.vocabulary.graphemes;
        let (unknown, end) = (id(graphemes, "<unk>")?, id(graphemes, "</s>")?);
        let rows = Vec::from_iter(words.iter().map(|word| {
            let word = word.to_lowercase();
            let ids = word
                .split_inclusive(|_| true)
                .map(|letter| id(graphemes, letter).unwrap_or(unknown));
            Vec::from_iter(ids.chain([end]))
        }));
        let lengths = Vec::from_iter(rows.iter().map(|row| row.len() as u32));
        let steps = rows.iter().map(Vec::len).max().unwrap_or(0);
        let ids =
            (0..steps).flat_map(|step| rows.iter().map(move |row| *row.get(step).unwrap_or(&end)));
        Ok((
            Tensor::from_slice(&self.device, &Vec::from_iter(ids), &[steps, words.len()])?,
            Tensor::from_slice(&self.device, &lengths, &[words.len()])?,
        ))
    }
}

fn id(list: &[String], token: &str) -> Result<u32> {
    let place = list.iter().position(|other| other == token);
    Ok(place.with_context(|| format!("the vocabulary has no {token}"))? as u32)
}

fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

fn main() -> Result<()> {
    let [weights, vocabulary] = &Vec::from_iter(env::args_os().skip(1).map(PathBuf::from))[..]
    else {
        bail!("usage: g2p WEIGHTS VOCAB < words");
    };
    let name = || vocabulary.display().to_string();
    let json = decode(&fs::read(vocabulary).with_context(name)?);
    let vocabulary = serde_json::from_str(&json).with_context(name)?;
    let weights = Weights::open(weights)?;
    let model = Model::load(Device::new(&DeviceOptions::default())?, &weights, vocabulary)?;

    let mut input = Vec::new();
    io::stdin().read_to_end(&mut input)?;
    let input = decode(&input);
    let words = Vec::from_iter(input.lines().map(str::trim).filter(|word| !word.is_empty()));
    for batch in words.chunks(BATCH) {
        let lines = batch.iter().zip(model.spell(batch)?);
        let lines =
            String::from_iter(lines.map(|(word, phonemes)| format!("{word}\t{phonemes}\n")));
        match io::stdout().write_all(lines.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
    }
    Ok(())
}
