//! The texts of a run, as ids.

use std::fs;
use std::io::{self, Cursor};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use zip::ZipArchive;

use super::settings::Settings;
use crate::language::Vocabulary;

/// Without a file of its own, validation takes one part in this many from the end of the text.
const PARTS: usize = 20;

#[derive(Args)]
pub struct Files {
    /// The text to learn [default: vkseq's own shaders, with a small model]
    pub text: Option<PathBuf>,
    /// The text that is scored after each epoch [default: the last 5% of TEXT]
    #[arg(long, value_name = "FILE")]
    valid: Option<PathBuf>,
    /// A text that is scored once, at the end
    #[arg(long, value_name = "FILE")]
    test: Option<PathBuf>,
}

pub struct Corpus {
    pub name: String,
    pub vocabulary: Vocabulary,
    pub train: Vec<u32>,
    pub valid: Vec<u32>,
    pub test: Option<Vec<u32>>,
}

struct Text {
    name: String,
    contents: String,
}

impl Files {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> + Clone {
        [&self.text, &self.valid, &self.test].into_iter().flatten()
    }

    /// A new vocabulary has the tokens of all three texts, so that every one is scored.
    pub fn read(&self, settings: &Settings, vocabulary: Option<&Vocabulary>) -> Result<Corpus> {
        let read = |path: &Option<PathBuf>| path.as_ref().map(Text::read).transpose();
        let text = read(&self.text)?.map_or_else(Text::built_in, Ok)?;
        let (valid, test) = (read(&self.valid)?, read(&self.test)?);
        let vocabulary = vocabulary.cloned().unwrap_or_else(|| {
            let all = [&text].into_iter().chain(&valid).chain(&test);
            Vocabulary::of(settings.tokens, all.map(|text| text.contents.as_str()))
        });

        let mut train = vocabulary.encode(&text.contents, &text.name);
        let one_step = settings.batch.saturating_mul(settings.seq_len.saturating_add(1)).get();
        let needed = match valid {
            Some(_) => one_step,
            None => one_step.saturating_add((one_step - 1) / (PARTS - 1)).max(2 * PARTS),
        };
        ensure!(
            train.len() >= needed,
            "{} is too short: it has {} tokens, and --batch {} with --seq-len {} needs {needed}; \
             lower those or use a longer text",
            text.name,
            train.len(),
            settings.batch,
            settings.seq_len
        );
        let valid = match valid {
            Some(valid) => valid.to_score(&vocabulary)?,
            None => train.split_off(train.len() - train.len() / PARTS),
        };
        let test = test.map(|test| test.to_score(&vocabulary)).transpose()?;
        Ok(Corpus { name: text.name, vocabulary, train, valid, test })
    }
}

impl Corpus {
    /// Tells whether a resumed run has the texts that it began with.
    pub fn checksum(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(bytemuck::cast_slice(&self.train));
        hasher.update(bytemuck::cast_slice(&self.valid));
        hasher.finalize()
    }
}

impl Text {
    /// The shaders as they were at commit 3934470. It never changes, since checkpoints resume only on their own text.
    fn built_in() -> Result<Self> {
        let mut archive = ZipArchive::new(Cursor::new(include_bytes!("built_in.zip")))?;
        Ok(Self::new("the built-in text".into(), &io::read_to_string(archive.by_index(0)?)?))
    }

    fn read(path: &PathBuf) -> Result<Self> {
        let name = path.display().to_string();
        let bytes = fs::read(path)
            .with_context(|| format!("cannot read {name}; give the path of a text file"))?;
        let (contents, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if let Some((before, _)) = contents.split_once('\0') {
            bail!(
                "{name} is a binary file, not text (line {} has a zero byte); give a text in UTF-8, \
                 or in UTF-16 with a byte-order mark",
                line_after(before)
            );
        }
        if is_malformed {
            let mut before = String::with_capacity(contents.len() + 4);
            let _ = encoding.new_decoder().decode_to_string_without_replacement(
                &bytes,
                &mut before,
                true,
            );
            bail!(
                "{name} has a byte on line {} that is not {}; mend that line, or if the text is in an \
                 old encoding, save it as UTF-8",
                line_after(&before),
                encoding.name()
            );
        }
        ensure!(!contents.trim().is_empty(), "{name} is empty; give a file with text in it");
        Ok(Self::new(name, &contents))
    }

    /// Every line ends in `\n`, however it was saved.
    fn new(name: String, contents: &str) -> Self {
        let contents = with_line_feeds(contents);
        Self { name, contents: contents.lines().flat_map(|line| [line, "\n"]).collect() }
    }

    fn to_score(&self, vocabulary: &Vocabulary) -> Result<Vec<u32>> {
        let ids = vocabulary.encode(&self.contents, &self.name);
        ensure!(
            ids.len() >= 2,
            "{} is too short to score; give at least 2 known tokens",
            self.name
        );
        Ok(ids)
    }
}

fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The number of the line on which what follows `text` stands.
fn line_after(text: &str) -> usize {
    with_line_feeds(text).matches('\n').count() + 1
}
