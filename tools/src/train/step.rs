//! One training step as a program: from the next batch to updated weights, with no read-back.

use std::ops::Range;

use anyhow::{Result, ensure};
use vkseq::nn::{Accumulate, Optimiser};
use vkseq::ops::{self, CrossEntropy, Gradient, Random, RecurrentGradients, Saved, Scalar, State};
use vkseq::{DType, Program, Recorder, Tensor, Ticket};

use super::batches::Batches;
use super::settings::Settings;
use crate::language::{Activations, Model};

/// The most losses that the device remembers.
const LONGEST_HISTORY: usize = 1 << 20;

pub struct Step<'a> {
    pub batches: Batches<'a>,
    pub optimiser: Optimiser,
    /// Carried from batch to batch.
    pub state: State,
    /// A ring, with the loss of step `i` at `i % history.len()`.
    pub history: Tensor,
    pub activations: Activations,
    /// The next step's place in `history`.
    slot: Tensor,
    /// The steps so far, which choose what is dropped.
    count: Tensor,
    dropout: f32,
    seed: u64,
    program: Option<Program>,
}

/// A run of submitted steps, with their results on the way to the host.
pub struct Leg {
    pub steps: Range<usize>,
    ticket: Ticket,
    losses: Tensor,
    norm: Tensor,
    loss_scale: Option<Tensor>,
}

impl<'a> Step<'a> {
    /// `losses` are those of the steps that were already taken.
    pub fn new(
        model: &Model,
        optimiser: Optimiser,
        tokens: &'a [u32],
        settings: &Settings,
        losses: &[f32],
    ) -> Result<Self> {
        let (device, steps, batch) = (model.device(), settings.seq_len.get(), settings.batch.get());
        let batches = Batches::new(device, tokens, steps, batch)?;
        let length = settings.last_step(batches.len()).max(losses.len()).clamp(1, LONGEST_HISTORY);
        let mut history = vec![0.0; length];
        losses.chunks(length).for_each(|lap| history[..lap.len()].copy_from_slice(lap));
        let counter = |value: usize| Tensor::from_slice(device, &[value as u32], &[1]);
        let mut step = Self {
            batches,
            optimiser,
            state: model.rnn.zero_state(batch)?,
            history: Tensor::from_slice(device, &history, &[length])?.named("loss history"),
            activations: model.activations(steps, batch)?,
            slot: counter(losses.len() % length)?,
            count: counter(losses.len())?,
            dropout: settings.dropout,
            seed: settings.seed,
            program: None,
        };
        step.program(model)?;
        Ok(step)
    }

    /// Submits the first of the `wanted` steps, which lie in one epoch, and does not wait.
    pub fn submit(&mut self, model: &Model, wanted: Range<usize>) -> Result<Leg> {
        let (slot, batch) = (wanted.start % self.history.len(), wanted.start % self.batches.len());
        let count = wanted.len().min(self.history.len() - slot);
        let count = self.batches.line_up(batch..batch + count)?.len();
        let program = self.program(model)?;
        (1..count).try_for_each(|_| program.submit().map(drop))?;
        let ticket = program.submit()?;

        let mut rec = model.device().record();
        let losses = ops::download(&mut rec, &self.history.slice(0, slot..slot + count)?)?;
        let norm = ops::download(&mut rec, self.optimiser.norm())?;
        let loss_scale = match self.optimiser.d_loss() {
            Scalar::Tensor(scale) => Some(ops::download(&mut rec, scale)?),
            _ => None,
        };
        rec.finish()?.submit()?;
        Ok(Leg { steps: wanted.start..wanted.start + count, ticket, losses, norm, loss_scale })
    }

    /// Recorded anew after a rescue, which shows that something else is using the GPU's cores.
    fn program(&mut self, model: &Model) -> Result<Program> {
        let is_current =
            |program: &Program| program.rescues() == 0 || model.rnn.options.path.is_some();
        if let Some(program) = self.program.clone().filter(is_current) {
            return Ok(program);
        }
        let mut rec = model.device().record();
        rec.label("training step", |rec| self.record(rec, model))?;
        Ok(self.program.insert(rec.finish()?).clone())
    }

    fn record(&self, rec: &mut Recorder, model: &Model) -> vkseq::Result<()> {
        let Model { embedding, rnn, decoder } = model;
        let Activations { embedded, hidden, logits } = &self.activations;
        let like = |other: &Tensor| Tensor::empty(model.device(), DType::F32, other.shape());
        let (d_embedded, d_hidden, loss) = (like(embedded)?, like(hidden)?, like(&self.slot)?);
        let output = if self.dropout > 0.0 { like(hidden)? } else { hidden.clone() };
        let [on_input, between_layers, on_output] =
            [0, 1, 2].map(|stream| Random::new(self.seed).stream(stream).counter(&self.count));
        let mut saved = Saved::default();

        let [ids, targets] = self.batches.read(rec)?;
        embedding.forward(rec, &ids, embedded)?;
        ops::dropout(rec, embedded, embedded, self.dropout, &on_input)?;
        let call = rnn.call().input(embedded).output(hidden).state(&self.state);
        call.dropout(self.dropout, between_layers).saved(&mut saved).record(rec)?;
        ops::dropout(rec, hidden, &output, self.dropout, &on_output)?;
        decoder.forward(rec, &output, logits)?;

        let (d_logits, scaled) = (logits, CrossEntropy::default().d_loss(self.optimiser.d_loss()));
        ops::cross_entropy(rec, logits, &targets, &loss, Gradient::Set(d_logits), &scaled)?;
        decoder.backward(rec, &output, d_logits, Gradient::Set(&d_hidden), Accumulate::Set)?;
        ops::dropout(rec, &d_hidden, &d_hidden, self.dropout, &on_output)?;
        let gradients = RecurrentGradients::default().x(Gradient::Set(&d_embedded));
        rnn.backward(rec, embedded, &saved, Some(&d_hidden), None, &gradients, Accumulate::Set)?;
        ops::dropout(rec, &d_embedded, &d_embedded, self.dropout, &on_input)?;
        let accumulate = if model.is_tied() { Accumulate::Add } else { Accumulate::Set };
        embedding.backward(rec, &ids, &d_embedded, accumulate)?;
        self.optimiser.step(rec)?;

        ops::write_slice(rec, &loss, &self.slot, &self.history, 0)?;
        ops::advance(rec, &self.slot, 1, Some(self.history.len() as u32))?;
        ops::advance(rec, &self.count, 1, None)
    }
}

impl Leg {
    /// Waits for the losses, and fails if training has diverged.
    pub fn wait(self) -> Result<Vec<f32>> {
        self.ticket.wait()?;
        let losses = self.losses.to_vec::<f32>()?;
        for (step, &loss) in self.steps.clone().zip(&losses) {
            ensure!(loss.is_finite(), diverged(format_args!("the loss of step {}", step + 1)));
        }
        // An overflow is routine while the loss scale finds its level.
        let scale = self.loss_scale.map_or(Ok(vec![1.0]), |scale| scale.to_vec::<f32>())?[0];
        ensure!(
            self.norm.to_vec::<f32>()?[0].is_finite() || scale > 1.0,
            diverged(format_args!("the gradient of the loss of step {}", self.steps.end))
        );
        Ok(losses)
    }
}

pub fn diverged(what: impl std::fmt::Display) -> String {
    format!(
        "{what} is not finite, so training stopped and left any checkpoint as it was; lower --lr or --clip"
    )
}
