//! All that a checkpoint holds under `resume.`, so that a run goes on bit for bit.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use vkseq::Tensor;

use super::{Named, Trainer};
use crate::language::Checkpoint;
use crate::train::settings::Settings;
use crate::train::step::diverged;

const LOSSES: &str = "resume.losses";
const VALID_LOSSES: &str = "resume.valid_losses";
/// Each of these is stored only where it differs from the model.
const LATEST: &str = "resume.latest.";
const BEST: &str = "resume.best.";

/// The metadata of a run.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub settings: Settings,
    pub text_checksum: u32,
}

/// Those of each step, and those of each epoch's validation.
pub(super) fn losses(checkpoint: &Checkpoint) -> Result<(Vec<f32>, Vec<f32>)> {
    Ok((checkpoint.weights.values(LOSSES)?, checkpoint.weights.values(VALID_LOSSES)?))
}

impl Trainer<'_> {
    /// The checkpoint's model is the latest weights, or else the best epoch's.
    pub(super) fn save(&mut self, model_is_latest: bool) -> Result<()> {
        let Some(out) = self.job.out.as_ref().filter(|_| !self.is_saved) else { return Ok(()) };
        let (latest, best) = (self.model.weights(), self.best.clone());
        for (name, weight) in &latest {
            let is_finite = weight.to_vec::<f32>()?.iter().all(|value| value.is_finite());
            ensure!(is_finite, diverged(format_args!("`{name}`")));
        }
        let mut tensors = match self.history.best() {
            Some((step, _)) if step == self.history.steps() => latest,
            Some(_) if model_is_latest => [latest, prefixed(BEST, best)].concat(),
            Some(_) => [best, prefixed(LATEST, latest)].concat(),
            None => latest,
        };
        for (name, tensor) in self.carried() {
            // All parameters take every step, so one count stands for theirs.
            let stored = if name.ends_with(".steps") { tensor.slice(0, ..1)? } else { tensor };
            tensors.push((name, stored));
        }
        for (name, losses) in
            [(LOSSES, &self.history.losses), (VALID_LOSSES, &self.history.valid_losses)]
        {
            tensors.push((
                name.into(),
                Tensor::from_slice(self.model.device(), losses, &[losses.len()])?,
            ));
        }

        let (settings, corpus) = (self.job.settings, &self.job.corpus);
        let run = Run { settings, text_checksum: corpus.checksum() };
        let bytes = Checkpoint::serialize(&tensors, settings.cell, &corpus.vocabulary, &run)?;
        out.save(bytes)?;
        self.is_saved = true;
        Ok(())
    }

    pub(super) fn restore(&self, checkpoint: &Checkpoint) -> Result<()> {
        let (steps, epochs) = (self.history.steps(), self.history.valid_losses.len());
        ensure!(
            steps / self.history.steps_an_epoch == epochs || self.history.awaits_validation(),
            "{} is damaged: its {steps} steps do not make {epochs} epochs",
            checkpoint.path.display()
        );
        let weights = &checkpoint.weights;
        for (prefix, tensors) in [(LATEST, &self.model.weights()), (BEST, &self.best)] {
            for (name, tensor) in tensors {
                let own = format!("{prefix}{name}");
                weights.read_into(if weights.contains(&own) { &own } else { name }, tensor)?;
            }
        }
        self.carried().iter().try_for_each(|(name, tensor)| weights.read_into(name, tensor))?;
        // Repeating the first run's `--lr` must not undo its annealing.
        if checkpoint.resume::<Run>()?.settings.lr != self.job.settings.lr {
            self.step.optimiser.rate().write(&[self.job.settings.lr])?;
        }
        let rate = self.step.optimiser.rate().to_vec::<f32>()?[0];
        ensure!(
            (0.0..f32::INFINITY).contains(&rate),
            "{} is damaged: its learning rate is {rate}; give a new one with --lr",
            checkpoint.path.display()
        );
        Ok(())
    }

    /// What one step hands to the next, besides the weights.
    fn carried(&self) -> Named {
        let (state, optimiser) = (self.step.state.tensors(), self.step.optimiser.state());
        [prefixed("resume.state.", state), prefixed("resume.optimizer.", optimiser)].concat()
    }
}

fn prefixed(prefix: &str, tensors: Named) -> Named {
    tensors.into_iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor)).collect()
}
