//! An embedding, a stack and a linear decoder.

use anyhow::Result;
use vkseq::graph::Value;
use vkseq::nn::{Embedding, Initialiser, Linear, Parameter, RnnSize, Weights};
use vkseq::{DType, Device, Tensor};

use super::{CellName, Stack, State};
use crate::session::Session;

/// The embedding and the decoder start uniform within this of zero.
const FIRST_BOUND: f32 = 0.1;

pub struct Model {
    pub embedding: Embedding,
    pub stack: Stack,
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
        let stack = Stack::random(session, &mut initialiser, cell, size)?;
        let embedding =
            Embedding::new(initialiser.uniform(&[vocabulary, size.input], FIRST_BOUND)?);
        let weight = initialiser.uniform(&[vocabulary, size.hidden], FIRST_BOUND)?;
        let bias = Parameter::new(Tensor::zeros(&session.device, DType::F32, &[vocabulary])?);
        Ok(Self::new(session, embedding, stack, Linear::new(weight, Some(bias))))
    }

    pub fn load(session: &Session, weights: &Weights, cell: CellName) -> Result<Self> {
        Ok(Self::new(
            session,
            Embedding::load(&session.device, weights, "embedding")?,
            Stack::load(session, weights, cell)?,
            Linear::load(&session.device, weights, "decoder")?,
        ))
    }

    fn new(session: &Session, embedding: Embedding, stack: Stack, decoder: Linear) -> Self {
        Self { embedding, stack, decoder: decoder.precision(session.precision) }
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
        let Self { embedding, stack, decoder } = self;
        [embedding.parameters("embedding"), stack.parameters(), decoder.parameters("decoder")]
            .concat()
    }

    /// The values of the [`parameters`](Self::parameters).
    pub fn weights(&self) -> Vec<(String, Tensor)> {
        self.parameters().into_iter().map(|(name, weight)| (name, weight.value().clone())).collect()
    }

    /// Moves `state` on through `ids` of `[steps, batch]`. Gives the top layer's outputs, and the scores of each next token.
    pub fn predict<'g>(&self, ids: Value<'g>, state: &State, dropout: f32) -> [Value<'g>; 2] {
        let embedded = self.embedding.apply(ids).dropout(dropout);
        let hidden = self.stack.apply(embedded, state, dropout);
        [hidden, self.decoder.apply(hidden.dropout(dropout))]
    }
}
