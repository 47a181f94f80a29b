//! The training loop: steps, validation, annealing, the best weights and checkpoints.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use vkseq::nn::Optimiser;
use vkseq::ops;
use vkseq::{DType, Tensor};

use super::Job;
use super::interruption::Interruption;
use super::scorer::Scorer;
use super::step::{Leg, Step, diverged};
use crate::language::Model;
use crate::progress::{History, Observer, Progress};
use crate::session::Session;

mod resume;

pub use resume::Run;

/// How often the host looks at the losses, and so about how far it runs ahead of the device.
const LEG_TIME: Duration = Duration::from_millis(40);

/// Tensors by their names in a checkpoint.
type Named = Vec<(String, Tensor)>;

pub struct Trainer<'a> {
    job: &'a Job,
    pub model: Model,
    pub history: History,
    step: Step<'a>,
    validation: Scorer<'a>,
    /// The weights at the end of the best epoch.
    best: Named,
    leg_steps: usize,
    /// Whether the checkpoint holds all that has been learned.
    is_saved: bool,
}

impl<'a> Trainer<'a> {
    pub fn new(session: &Session, job: &'a Job) -> Result<Self> {
        let Job { settings, corpus, resumed, .. } = job;
        let mut model = match resumed {
            Some(checkpoint) => checkpoint.model(session)?,
            None => {
                let (tokens, size) = (corpus.vocabulary.list.len(), settings.rnn_size());
                Model::random(session, tokens, settings.cell, size, settings.seed)?
            }
        };
        if settings.tied {
            model.tie();
        }
        let optimiser =
            Optimiser::new(&session.device, &model.parameters(), &settings.optimiser())?;
        let (losses, valid_losses) =
            resumed.as_ref().map(resume::losses).transpose()?.unwrap_or_default();
        let step = Step::new(&model, optimiser, &corpus.train, settings, &losses)?;
        let best = model.weights().into_iter().map(|(name, weight)| {
            Ok((name, Tensor::empty(&session.device, DType::F32, weight.shape())?.named("best")))
        });
        let trainer = Self {
            job,
            history: History::new(step.batches.len(), losses, valid_losses),
            validation: Scorer::new(&model, &corpus.valid)?,
            best: best.collect::<Result<_>>()?,
            model,
            step,
            leg_steps: 1,
            is_saved: false,
        };
        resumed.iter().try_for_each(|checkpoint| trainer.restore(checkpoint))?;
        Ok(trainer)
    }

    pub fn last_step(&self) -> usize {
        self.job.settings.last_step(self.history.steps_an_epoch)
    }

    /// Takes steps until the last one, or until the observer breaks.
    pub fn train(
        &mut self,
        interruption: &Interruption,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        let mut flow = ControlFlow::Continue(());
        loop {
            let steps = self.history.steps();
            if self.history.awaits_validation() {
                let Some(loss) = self.validate(interruption)? else { return Ok(()) };
                self.end_epoch(loss)?;
                if observer(&self.progress(steps))?.is_break() {
                    return Ok(());
                }
            }
            if flow.is_break() || steps >= self.last_step() {
                return Ok(());
            }
            let epoch_end = (steps + 1).next_multiple_of(self.history.steps_an_epoch);
            flow = self.train_until(epoch_end.min(self.last_step()), observer)?;
        }
    }

    /// Saves a run that was cut short, without the wait for validation.
    pub fn suspend(&mut self) -> Result<()> {
        self.save(self.history.best().is_none())
    }

    /// Saves, leaves the best validated weights in the model, and gives their validation loss.
    /// Does nothing if it is interrupted.
    pub fn finish(&mut self, interruption: &Interruption) -> Result<Option<f32>> {
        let latest = match self.history.valid_losses.last() {
            Some(&loss) if self.history.is_between_epochs() => loss,
            _ => {
                let Some(loss) = self.validate(interruption)? else { return Ok(None) };
                self.history.last_validation = Some((self.history.steps(), loss));
                loss
            }
        };
        let best = self.history.best().map(|(_, loss)| loss).filter(|&best| best <= latest);
        self.save(best.is_none())?;
        if best.is_some() {
            copy(&self.best, &self.model.weights())?;
        }
        Ok(best.or(Some(latest)))
    }

    /// One leg is always queued behind the one that the host waits for.
    fn train_until(&mut self, end: usize, observer: &mut Observer<'_>) -> Result<ControlFlow<()>> {
        let (first, started) = (self.history.steps(), Instant::now());
        let (mut next, mut flow, mut running) = (first, ControlFlow::Continue(()), None::<Leg>);
        self.is_saved = false;
        while flow.is_continue() && next < end {
            let leg = self.step.submit(&self.model, next..end.min(next + self.leg_steps))?;
            next = leg.steps.end;
            flow = observer(&self.progress(next))?;
            if let Some(earlier) = running.replace(leg) {
                self.history.losses.extend(earlier.wait()?);
                let step_time = started.elapsed().div_f64((self.history.steps() - first) as f64);
                let fitting = LEG_TIME.div_duration_f64(step_time) as usize;
                self.leg_steps = fitting.clamp(1, 2 * self.leg_steps);
            }
        }
        self.history.losses.extend(running.map(Leg::wait).transpose()?.unwrap_or_default());
        let batch = first % self.history.steps_an_epoch;
        self.history.tokens += self.step.batches.targets(batch..batch + next - first);
        self.history.time += started.elapsed();
        Ok(flow)
    }

    fn end_epoch(&mut self, loss: f32) -> Result<()> {
        if self.history.best().is_none_or(|(_, best)| loss < best) {
            copy(&self.model.weights(), &self.best)?;
        } else {
            let rate = self.step.optimiser.rate().to_vec::<f32>()?[0];
            self.step.optimiser.set_rate(rate / self.job.settings.anneal)?;
        }
        self.history.valid_losses.push(loss);
        self.model.device().run(|rec| self.step.state.reset(rec))?;
        self.save(false)
    }

    fn validate(&mut self, interruption: &Interruption) -> Result<Option<f32>> {
        let loss = self.validation.score(interruption)?;
        ensure!(loss.is_none_or(f32::is_finite), diverged("the validation loss"));
        Ok(loss)
    }

    fn progress(&self, steps: usize) -> Progress<'_> {
        Progress {
            steps,
            last_step: self.last_step(),
            history: &self.history,
            losses: &self.step.history,
            hidden: &self.step.hidden,
        }
    }
}

fn copy(from: &Named, to: &Named) -> Result<()> {
    let Some((_, first)) = from.first() else { return Ok(()) };
    let mut pairs = from.iter().zip(to);
    Ok(first
        .device()
        .run(|rec| pairs.try_for_each(|((_, from), (_, to))| ops::copy(rec, from, to)))?)
}
