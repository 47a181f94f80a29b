//! An embedding, a recurrent stack and a linear decoder.

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use vkseq::graph::Value;
use vkseq::nn::{Embedding, Initialiser, Linear, Parameter, Rnn, RnnSize, Weights};
use vkseq::ops::{Cell, Recurrent, State};
use vkseq::{DType, Device, Tensor};

use crate::session::Session;

/// The embedding and the decoder start uniform within this of zero.
const FIRST_BOUND: f32 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CellName {
    Lstm,
    Gru,
}

impl From<CellName> for Cell {
    fn from(name: CellName) -> Self {
        match name {
            CellName::Lstm => Self::Lstm,
            CellName::Gru => Self::GRU,
        }
    }
}

pub struct Model {
    pub embedding: Embedding,
    pub rnn: Rnn,
    pub decoder: Linear,
}

impl Model {
    pub fn random(
        session: &Session,
        vocabulary: usize,
        cell: CellName,
        size: RnnSize,
        seed: u64,
    ) -> Result<Self> {
        let mut initialiser = Initialiser::new(&session.device, seed);
        let rnn = Rnn::random(&mut initialiser, size, Recurrent::new(cell.into()))?;
        let embedding =
            Embedding::new(initialiser.uniform(&[vocabulary, size.input], FIRST_BOUND)?);
        let weight = initialiser.uniform(&[vocabulary, size.hidden], FIRST_BOUND)?;
        let bias = Parameter::new(Tensor::zeros(&session.device, DType::F32, &[vocabulary])?);
        Ok(Self::new(session, embedding, rnn, Linear::new(weight, Some(bias))))
    }

    pub fn load(session: &Session, weights: &Weights) -> Result<Self> {
        Ok(Self::new(
            session,
            Embedding::load(&session.device, weights, "embedding")?,
            Rnn::load(&session.device, weights, "rnn")?,
            Linear::load(&session.device, weights, "decoder")?,
        ))
    }

    fn new(session: &Session, embedding: Embedding, mut rnn: Rnn, decoder: Linear) -> Self {
        rnn.options = rnn.options.precision(session.precision).path(session.path);
        Self { embedding, rnn, decoder: decoder.precision(session.precision) }
    }

    /// Makes the decoder share the embedding's table.
    pub fn tie(&mut self) {
        self.decoder.weight = self.embedding.weight.clone();
    }

    pub fn device(&self) -> &Device {
        self.embedding.weight.value().device()
    }

    /// Each with its name in PyTorch.
    pub fn parameters(&self) -> Vec<(String, Parameter)> {
        let Self { embedding, rnn, decoder } = self;
        [embedding.parameters("embedding"), rnn.parameters("rnn"), decoder.parameters("decoder")]
            .concat()
    }

    /// The values of the [`parameters`](Self::parameters).
    pub fn weights(&self) -> Vec<(String, Tensor)> {
        self.parameters().into_iter().map(|(name, weight)| (name, weight.value().clone())).collect()
    }

    /// Moves `state` on through `ids` of `[steps, batch]`. Gives the top layer's outputs, and the scores of each next token.
    pub fn predict<'g>(&self, ids: Value<'g>, state: &State, dropout: f32) -> [Value<'g>; 2] {
        let embedded = self.embedding.apply(ids).dropout(dropout);
        let hidden = self.rnn.clone().dropout(dropout).over(embedded).state(state).apply().output;
        [hidden, self.decoder.apply(hidden.dropout(dropout))]
    }
}
