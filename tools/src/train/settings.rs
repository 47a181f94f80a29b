//! What shapes a run: from the flags, then a resumed checkpoint, then the defaults.

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use vkseq::nn::{OptimiserOptions, RnnSize, Rule};

use crate::language::{CellName, Tokens};
use crate::numbers;

#[derive(Args)]
pub struct Flags {
    /// How the text is cut up [default: char]
    #[arg(long, help_heading = "Model")]
    tokens: Option<Tokens>,
    /// The last three stand in residual blocks [default: lstm]
    #[arg(long, help_heading = "Model")]
    cell: Option<CellName>,
    /// Recurrent layers [default: 2]
    #[arg(long, help_heading = "Model", value_name = "N")]
    layers: Option<NonZeroUsize>,
    /// Units in each layer [default: 256]
    #[arg(long, help_heading = "Model", value_name = "N")]
    hidden: Option<NonZeroUsize>,
    /// The width of a token's embedding [default: 128, or --hidden with --tied or residual blocks]
    #[arg(long, help_heading = "Model", value_name = "N")]
    embedding: Option<NonZeroUsize>,
    /// The decoder shares the embedding's weights
    #[arg(long, help_heading = "Model")]
    tied: bool,

    /// The share dropped of the embedding and of each layer's output [default: 0.2]
    #[arg(long, help_heading = "Training", value_name = "RATE", value_parser = numbers::below_one)]
    dropout: Option<f32>,
    /// Stretches of the text that are read side by side [default: 64]
    #[arg(long, help_heading = "Training", value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Tokens of each stretch in one step [default: 64]
    #[arg(long, help_heading = "Training", value_name = "N")]
    seq_len: Option<NonZeroUsize>,
    /// Passes over the text, resumed ones included [default: 15, or no limit with --max-steps]
    #[arg(long, help_heading = "Training", value_name = "N")]
    epochs: Option<usize>,
    /// Stops after this many steps, resumed ones included
    #[arg(long, help_heading = "Training", value_name = "N")]
    max_steps: Option<usize>,
    /// [default: adamw]
    #[arg(long, help_heading = "Training")]
    optimizer: Option<RuleName>,
    /// The learning rate [default: 0.003 for adamw, 2 for sgd]
    #[arg(long, help_heading = "Training", value_name = "RATE", value_parser = numbers::positive)]
    lr: Option<f32>,
    /// Divides the rate when an epoch does not improve validation [default: 1]
    #[arg(long, help_heading = "Training", value_name = "FACTOR", value_parser = numbers::at_least_one)]
    anneal: Option<f32>,
    /// The most that the norm of all gradients may be; 0 does not clip [default: 1]
    #[arg(long, help_heading = "Training", value_name = "NORM", value_parser = numbers::not_negative)]
    clip: Option<f32>,
    /// Chooses the first weights, the dropout and the sample [default: 0]
    #[arg(long, help_heading = "Training")]
    seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleName {
    Sgd,
    Adamw,
}

/// Checkpoints hold these as JSON, so a new field needs a default.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Settings {
    pub tokens: Tokens,
    pub cell: CellName,
    pub layers: NonZeroUsize,
    pub hidden: NonZeroUsize,
    pub embedding: NonZeroUsize,
    pub tied: bool,
    pub dropout: f32,
    pub batch: NonZeroUsize,
    pub seq_len: NonZeroUsize,
    pub epochs: Option<usize>,
    pub max_steps: Option<usize>,
    pub optimizer: RuleName,
    pub lr: f32,
    pub anneal: f32,
    pub clip: f32,
    pub seed: u64,
}

const fn size(size: usize) -> NonZeroUsize {
    NonZeroUsize::new(size).expect("sizes are not zero")
}

const SGD_RATE: f32 = 2.0;

impl Settings {
    /// For a text of about a megabyte on a GPU.
    pub const DEFAULT: Self = Self {
        tokens: Tokens::Char,
        cell: CellName::Lstm,
        layers: size(2),
        hidden: size(256),
        embedding: size(128),
        tied: false,
        dropout: 0.2,
        batch: size(64),
        seq_len: size(64),
        epochs: Some(15),
        max_steps: None,
        optimizer: RuleName::Adamw,
        lr: 0.003,
        anneal: 1.0,
        clip: 1.0,
        seed: 0,
    };

    /// For the built-in text, which must be quick on a CPU driver too.
    pub const DEMONSTRATION: Self = Self {
        layers: size(1),
        hidden: size(48),
        embedding: size(16),
        dropout: 0.0,
        batch: size(16),
        seq_len: size(16),
        epochs: None,
        max_steps: Some(400),
        lr: 0.02,
        ..Self::DEFAULT
    };

    pub fn rnn_size(&self) -> RnnSize {
        RnnSize::new(self.embedding.get(), self.hidden.get()).layers(self.layers.get())
    }

    pub fn optimiser(&self) -> OptimiserOptions {
        let rule = match self.optimizer {
            RuleName::Sgd => Rule::Sgd,
            RuleName::Adamw => Rule::AdamW,
        };
        let max_norm = if self.clip > 0.0 { self.clip } else { f32::INFINITY };
        OptimiserOptions::new(rule, self.lr).max_norm(max_norm)
    }

    pub fn last_step(&self, steps_an_epoch: usize) -> usize {
        let by_epochs = self.epochs.map(|epochs| epochs.saturating_mul(steps_an_epoch));
        by_epochs.into_iter().chain(self.max_steps).min().unwrap_or(0)
    }
}

impl Flags {
    /// The settings of a new run.
    pub fn over_defaults(&self, mut defaults: Settings) -> Result<Settings> {
        let is_residual = self.cell.and_then(CellName::mixer).is_some();
        if self.tied || is_residual {
            defaults.hidden = self.hidden.or(self.embedding).unwrap_or(defaults.hidden);
            defaults.embedding = defaults.hidden;
        }
        if self.optimizer == Some(RuleName::Sgd) {
            defaults.lr = SGD_RATE;
        }
        let settings @ Settings { tied, embedding, hidden, .. } = self.over(defaults);
        ensure!(
            !(tied || is_residual) || embedding == hidden,
            "{} needs --embedding ({embedding}) to equal --hidden ({hidden})",
            if tied { "--tied" } else { "this --cell" }
        );
        Ok(settings)
    }

    /// The settings of a resumed run, which keeps its model, its optimiser and its place in the text.
    pub fn over_checkpoint(&self, stored: Settings) -> Result<Settings> {
        let settings = self.over(stored);
        let [old, new] = [serde_json::to_value(stored)?, serde_json::to_value(settings)?];
        let fixed = "tokens cell layers hidden embedding tied batch seq_len optimizer";
        for name in fixed.split(' ') {
            let (flag, old, new) = (name.replace('_', "-"), &old[name], &new[name]);
            ensure!(old == new, "--{flag} is {new}, but the checkpoint has {old}; leave it out");
        }
        Ok(settings)
    }

    fn over(&self, base: Settings) -> Settings {
        let (epochs, max_steps) = match (self.epochs, self.max_steps) {
            (None, None) => (base.epochs, base.max_steps),
            given => given,
        };
        Settings {
            tokens: self.tokens.unwrap_or(base.tokens),
            cell: self.cell.unwrap_or(base.cell),
            layers: self.layers.unwrap_or(base.layers),
            hidden: self.hidden.unwrap_or(base.hidden),
            embedding: self.embedding.unwrap_or(base.embedding),
            tied: self.tied || base.tied,
            dropout: self.dropout.unwrap_or(base.dropout),
            batch: self.batch.unwrap_or(base.batch),
            seq_len: self.seq_len.unwrap_or(base.seq_len),
            epochs,
            max_steps,
            optimizer: self.optimizer.unwrap_or(base.optimizer),
            lr: self.lr.unwrap_or(base.lr),
            anneal: self.anneal.unwrap_or(base.anneal),
            clip: self.clip.unwrap_or(base.clip),
            seed: self.seed.unwrap_or(base.seed),
        }
    }
}
