//! Draws text from a model. Each token goes from the sampler to the embedding on the device.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::Args;
use vkseq::ops::{self, Random};
use vkseq::{DType, Graph, Tensor};

use super::{Model, State, Vocabulary};
use crate::numbers;

/// The host prints this many tokens at a time.
const CHUNK: usize = 256;
/// Enough to outweigh building a graph for each. Nothing reads their scores, so the graph leaves out the decoder.
const PROMPT_CHUNK: usize = 1024;

#[derive(Args)]
pub struct Sampling {
    /// The text to go on from; it is printed first
    #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    pub prompt: String,
    /// How many tokens to draw
    #[arg(long, default_value_t = 500)]
    pub length: usize,
    /// Lower is safer, higher is wilder, and 0 always takes the likeliest token
    #[arg(long, default_value_t = Self::TEMPERATURE, value_parser = numbers::not_negative)]
    pub temperature: f32,
    /// The same seed draws the same text
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

impl Sampling {
    pub const TEMPERATURE: f32 = 0.8;

    /// Writes the prompt, and then the tokens as they come.
    pub fn write(
        &self,
        model: &Model,
        vocabulary: &Vocabulary,
        out: &mut impl Write,
    ) -> Result<()> {
        let (device, state) = (model.device(), model.stack.zero_state(1)?);
        let mut text = self.prompt.replace("\r\n", "\n");
        let mut prompt = vocabulary.encode(&text, "--prompt");
        let latest = prompt.pop().unwrap_or(vocabulary.line_end());
        prompt.chunks(PROMPT_CHUNK).try_for_each(|ids| feed(model, ids, &state))?;

        let token = Tensor::from_slice(device, &[latest], &[1, 1])?;
        let drawn = Tensor::empty(device, DType::U32, &[CHUNK, 1])?;
        let slot = Tensor::zeros(device, DType::U32, &[1])?;
        let count = Tensor::zeros(device, DType::U32, &[1])?;
        let logits =
            Tensor::empty(device, DType::F32, &[1, 1, vocabulary.list.len()])?.named("logits");
        // NaN or infinity in any step's logits stays in their sum.
        let tally = Tensor::empty(device, DType::F32, logits.shape())?;
        let predict = Graph::build(device, |g| {
            let [_, scores] = model.predict(g.input(&token), &state, 0.0);
            g.output(scores, &logits);
            g.output(scores + &tally, &tally);
        })?;
        let random = Random::new(self.seed).counter(&count);

        let mut rec = device.record();
        predict.record(&mut rec)?;
        ops::sample(&mut rec, &logits, &token, self.temperature.into(), &random)?;
        ops::write_slice(&mut rec, &token, &slot, &drawn, 0)?;
        ops::advance(&mut rec, &slot, 1, Some(CHUNK as u32))?;
        ops::advance(&mut rec, &count, 1, None)?;
        let draw = rec.finish()?;

        write!(out, "{text}")?;
        for start in (0..self.length).step_by(CHUNK) {
            device.run(|rec| ops::fill(rec, &tally, 0u8))?;
            let tokens = CHUNK.min(self.length - start);
            (1..tokens).try_for_each(|_| draw.submit().map(drop))?;
            draw.submit()?.wait()?;
            check_logits(&tally.to_vec()?)?;
            text = vocabulary.decode(&drawn.slice(0, ..tokens)?.to_vec()?, &text);
            write!(out, "{text}")?;
            out.flush()?;
        }
        Ok(())
    }
}

/// Minus infinity masks a token, which is fine while another is left.
fn check_logits(logits: &[f32]) -> Result<()> {
    ensure!(
        logits.iter().all(|&logit| logit < f32::INFINITY)
            && logits.iter().any(|logit| logit.is_finite()),
        "the model's scores are not finite, so there is nothing to draw from; its weights are \
         damaged or have diverged"
    );
    Ok(())
}

fn feed(model: &Model, ids: &[u32], state: &State) -> Result<()> {
    let ids = Tensor::from_slice(model.device(), ids, &[ids.len(), 1])?;
    Ok(Graph::build(model.device(), |g| _ = model.predict(g.input(&ids), state, 0.0))?.run()?)
}
