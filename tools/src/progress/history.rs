//! What the host knows of a run so far.

use std::time::Duration;

/// The training loss is the mean over this many steps, since one step's is noisy.
const RECENT_STEPS: usize = 50;

pub struct History {
    pub steps_an_epoch: usize,
    /// Of each step, resumed ones included.
    pub losses: Vec<f32>,
    /// After each epoch.
    pub valid_losses: Vec<f32>,
    /// The step and the validation loss of a stop within an epoch. Checkpoints leave it out, so
    /// that a resumed run goes on as if it had never stopped.
    pub last_validation: Option<(usize, f32)>,
    /// The tokens that this process has trained on.
    pub tokens: usize,
    /// The time that took, without validation and checkpoints.
    pub time: Duration,
}

impl History {
    pub fn new(steps_an_epoch: usize, losses: Vec<f32>, valid_losses: Vec<f32>) -> Self {
        Self {
            steps_an_epoch,
            losses,
            valid_losses,
            last_validation: None,
            tokens: 0,
            time: Duration::ZERO,
        }
    }

    pub fn steps(&self) -> usize {
        self.losses.len()
    }

    pub fn is_between_epochs(&self) -> bool {
        self.steps().is_multiple_of(self.steps_an_epoch)
    }

    /// Whether an epoch's steps are done, and it has no validation loss yet.
    pub fn awaits_validation(&self) -> bool {
        self.steps() == (self.valid_losses.len() + 1) * self.steps_an_epoch
    }

    pub fn train_loss(&self) -> Option<f32> {
        self.losses.rchunks(RECENT_STEPS).next().map(mean)
    }

    pub fn tokens_per_second(&self) -> f64 {
        if self.tokens == 0 { 0.0 } else { self.tokens as f64 / self.time.as_secs_f64() }
    }

    /// The last step and the validation loss of each epoch.
    pub fn validations(&self) -> impl Iterator<Item = (usize, f32)> {
        (1..).map(|epoch| epoch * self.steps_an_epoch).zip(self.valid_losses.iter().copied())
    }

    /// The first of the [`validations`](Self::validations) with the lowest loss.
    pub fn best(&self) -> Option<(usize, f32)> {
        self.validations().min_by(|(_, a), (_, b)| a.total_cmp(b))
    }
}

pub fn mean(losses: &[f32]) -> f32 {
    (losses.iter().copied().map(f64::from).sum::<f64>() / losses.len() as f64) as f32
}
