//! A model in one safetensors file. docs/command.md has the format.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use vkseq::nn::{self, Weights};
use vkseq::{Tensor, limits};

use super::{CellName, Model, Vocabulary};
use crate::session::Session;

const FORMAT_VERSION: u64 = 1;

pub struct Checkpoint {
    pub path: PathBuf,
    pub weights: Weights,
    pub vocabulary: Vocabulary,
    cell: CellName,
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        let weights = Weights::open(path)?;
        let read = || {
            let version: u64 = json(&weights, "format_version")?;
            ensure!(
                version == FORMAT_VERSION,
                "it has format_version {version} and this vkseq reads {FORMAT_VERSION}; \
                 use a newer vkseq"
            );
            let list: Vec<String> = json(&weights, "vocabulary")?;
            ensure!(!list.is_empty(), "its vocabulary is empty");
            Ok((Vocabulary { tokens: word(&weights, "tokens")?, list }, word(&weights, "cell")?))
        };
        let (vocabulary, cell) = read().with_context(|| unusable(path))?;
        Ok(Self { path: path.into(), weights, vocabulary, cell })
    }

    /// Refuses a vocabulary that the file's header could not hold.
    pub fn check_room(vocabulary: &Vocabulary, layers: usize) -> Result<()> {
        /// Up to twelve weights, each with a second copy and two moments, at under 128 bytes an entry.
        const LAYER_BYTES: usize = 12 * 4 * 128;
        let rest = layers.saturating_add(3).saturating_mul(LAYER_BYTES);
        // The list is JSON within a JSON string.
        let bytes = serde_json::to_string(&serde_json::to_string(&vocabulary.list)?)?.len();
        let room = limits::HEADER_BYTES.saturating_sub(rest);
        ensure!(
            bytes <= room,
            "the vocabulary of {} tokens is too large to save: it takes {bytes} bytes, and a \
             checkpoint has room for {room}; use --tokens char, or a text with fewer or shorter words",
            vocabulary.list.len()
        );
        Ok(())
    }

    /// The file's contents. `resume` is the metadata that training needs to go on.
    pub fn serialize(
        tensors: &[(String, Tensor)],
        cell: CellName,
        vocabulary: &Vocabulary,
        resume: &impl Serialize,
    ) -> Result<Vec<u8>> {
        let word = |value: Value| value.as_str().unwrap_or_default().to_owned();
        let metadata = [
            ("format_version", FORMAT_VERSION.to_string()),
            ("cell", word(serde_json::to_value(cell)?)),
            ("tokens", word(serde_json::to_value(vocabulary.tokens)?)),
            ("vocabulary", serde_json::to_string(&vocabulary.list)?),
            ("resume.run", serde_json::to_string(resume)?),
        ];
        Ok(nn::serialize(tensors, &metadata)?)
    }

    /// What [`serialize`](Self::serialize) was given as `resume`.
    pub fn resume<T: DeserializeOwned>(&self) -> Result<T> {
        json(&self.weights, "resume.run")
            .with_context(|| format!("cannot resume from {}", self.path.display()))
    }

    pub fn model(&self, session: &Session) -> Result<Model> {
        let model = Model::load(session, &self.weights, self.cell)?;
        let check = || {
            model.stack.check_is(self.cell)?;
            let (widths, tokens) = (model.stack.widths(), self.vocabulary.list.len());
            for (name, width) in ["embedding.weight", "decoder.weight"].into_iter().zip(widths) {
                let shape = self.weights.shape(name)?;
                ensure!(
                    shape == [tokens, width],
                    "`{name}` has shape {shape:?}; its vocabulary and layers need [{tokens}, {width}]"
                );
            }
            Ok(())
        };
        check().with_context(|| unusable(&self.path))?;
        Ok(model)
    }

    /// Infinities pass: they may mask a token or saturate a gate.
    pub fn check_for_nan(&self, model: &Model) -> Result<()> {
        for (name, weight) in model.weights() {
            let found = weight.to_vec::<f32>()?.iter().position(|value| value.is_nan());
            if let Some(position) = found {
                let problem = anyhow!("`{name}` holds NaN at position {position}");
                return Err(problem.context(unusable(&self.path)));
            }
        }
        Ok(())
    }
}

fn unusable(path: &Path) -> String {
    format!("cannot use {} as a checkpoint", path.display())
}

fn entry<'a>(weights: &'a Weights, key: &str) -> Result<&'a str> {
    weights.metadata(key).with_context(|| format!("it has no `{key}` in its metadata"))
}

fn json<T: DeserializeOwned>(weights: &Weights, key: &str) -> Result<T> {
    serde_json::from_str(entry(weights, key)?).with_context(|| format!("its `{key}` is damaged"))
}

fn word<T: DeserializeOwned>(weights: &Weights, key: &str) -> Result<T> {
    serde_json::from_value(entry(weights, key)?.into()).with_context(|| format!("its `{key}`"))
}
