//! One training step as a program: from the next batch to updated weights, with no read-back.

use std::ops::Range;

use anyhow::{Result, ensure};
use vkseq::graph::GraphOptions;
use vkseq::nn::Optimiser;
use vkseq::ops::{self, Scalar};
use vkseq::{DType, Graph, Program, Recorder, Tensor, Ticket};

use super::batches::Batches;
use super::settings::Settings;
use crate::language::{Model, State};

/// The most losses that the device remembers.
const LONGEST_HISTORY: usize = 1 << 20;

pub struct Step<'a> {
    pub batches: Batches<'a>,
    pub optimiser: Optimiser,
    /// Carried from batch to batch.
    pub state: State,
    /// A ring, with the loss of step `i` at `i % history.len()`.
    pub history: Tensor,
    /// The top layer's outputs in the latest step, which the window shows.
    pub hidden: Tensor,
    graph: Graph,
    loss: Tensor,
    /// The next step's place in `history`.
    slot: Tensor,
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

        let [ids, targets] = batches.current()?;
        let state = model.stack.zero_state(batch)?;
        let hidden = Tensor::empty(device, DType::F32, &[steps, batch, model.stack.widths()[1]])?
            .named("hidden");
        let loss = Tensor::empty(device, DType::F32, &[1])?;
        let graph = Graph::build_with(device, &GraphOptions::default().seed(settings.seed), |g| {
            let [outputs, logits] = model.predict(g.input(&ids), &state, settings.dropout);
            let mean_loss = logits.cross_entropy(&targets);
            optimiser.minimise(mean_loss);
            g.output(mean_loss, &loss);
            g.output(outputs, &hidden);
        })?;
        // The steps so far choose what is dropped.
        if let Some((_, counter)) = graph.state().iter().find(|(name, _)| name == "counter") {
            counter.write(&[losses.len() as u32])?;
        }

        let mut step = Self {
            batches,
            optimiser,
            state,
            history: Tensor::from_slice(device, &history, &[length])?.named("loss history"),
            hidden,
            graph,
            loss,
            slot: Tensor::from_slice(device, &[(losses.len() % length) as u32], &[1])?,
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
            |program: &Program| program.rescues() == 0 || model.stack.has_chosen_path();
        if let Some(program) = self.program.clone().filter(is_current) {
            return Ok(program);
        }
        let mut rec = model.device().record();
        rec.label("training step", |rec| self.record(rec))?;
        Ok(self.program.insert(rec.finish()?).clone())
    }

    fn record(&self, rec: &mut Recorder) -> vkseq::Result<()> {
        self.batches.read(rec)?;
        self.graph.record(rec)?;
        ops::write_slice(rec, &self.loss, &self.slot, &self.history, 0)?;
        ops::advance(rec, &self.slot, 1, Some(self.history.len() as u32))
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
