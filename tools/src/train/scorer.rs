//! The loss of a model on a whole text.

use anyhow::Result;
use vkseq::ops;
use vkseq::{DType, Graph, Program, Tensor, Ticket};

use super::batches::Batches;
use super::interruption::Interruption;
use crate::language::{Model, State};

/// Fixed, so that losses compare between runs of any batch size. A short text gets fewer.
const COLUMNS: usize = 10;
const SHORTEST_COLUMN: usize = 32;
/// The state carries over, so this changes the speed and not the loss.
const STEPS: usize = 64;

pub struct Scorer<'a> {
    batches: Batches<'a>,
    state: State,
    /// The mean loss of each batch.
    losses: Tensor,
    program: Program,
}

impl<'a> Scorer<'a> {
    pub fn new(model: &Model, tokens: &'a [u32]) -> Result<Self> {
        let (device, columns) =
            (model.device(), (tokens.len() / SHORTEST_COLUMN).clamp(1, COLUMNS));
        // With a large vocabulary, fewer steps keep the logits small.
        let step_bytes = size_of::<f32>() * columns * model.embedding.weight.value().shape()[0];
        let steps = (device.capabilities().binding_bytes / 2 / step_bytes).clamp(1, STEPS);
        let batches = Batches::new(device, tokens, steps, columns)?;
        let state = model.stack.zero_state(columns)?;
        let loss = Tensor::empty(device, DType::F32, &[1])?;
        let losses = Tensor::empty(device, DType::F32, &[batches.len()])?;
        let slot = Tensor::zeros(device, DType::U32, &[1])?;

        let [ids, targets] = batches.current()?;
        let score = Graph::build(device, |g| {
            let [_, logits] = model.predict(g.input(&ids), &state, 0.0);
            g.output(logits.cross_entropy(&targets), &loss);
        })?;

        let mut rec = device.record();
        rec.label("score", |rec| {
            batches.read(rec)?;
            score.record(rec)?;
            ops::write_slice(rec, &loss, &slot, &losses, 0)?;
            ops::advance(rec, &slot, 1, Some(batches.len() as u32))
        })?;
        Ok(Self { batches, state, losses, program: rec.finish()? })
    }

    /// The mean loss in nats a token, with the weights as they are now. An interruption ends it,
    /// for good.
    pub fn score(&mut self, interruption: &Interruption) -> Result<Option<f32>> {
        self.losses.device().run(|rec| self.state.reset(rec))?;
        let (all, mut running) = (self.batches.len(), None);
        for batch in 0..all {
            if interruption.has_come() {
                return Ok(None);
            }
            self.batches.line_up(batch..batch + 1)?;
            // One batch is always queued behind the one that the host waits for.
            running.replace(self.program.submit()?).iter().try_for_each(Ticket::wait)?;
        }
        let losses = self.losses.to_vec::<f32>()?.into_iter().enumerate();
        let total =
            losses.map(|(at, loss)| f64::from(loss) * self.batches.targets(at..at + 1) as f64);
        Ok(Some((total.sum::<f64>() / self.batches.targets(0..all) as f64) as f32))
    }
}
