//! Progress on standard error: a line for each epoch, and on a terminal a bar.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::note;
use crate::progress::History;
use crate::progress::Progress;

pub struct Meter {
    bar: ProgressBar,
    /// The epochs and the training time at the latest line.
    reported: (usize, Duration),
}

impl Meter {
    pub fn new(history: &History) -> Result<Self> {
        let style = ProgressStyle::with_template("{wide_bar} step {pos}/{len}  {msg}  {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        let bar = bar.with_position(history.steps() as u64);
        bar.reset_eta();
        Ok(Self { bar, reported: (history.valid_losses.len(), history.time) })
    }

    pub fn show(&mut self, &Progress { steps, last_step, history, .. }: &Progress<'_>) {
        self.bar.set_length(last_step as u64);
        self.bar.set_position(steps as u64);
        let Some(train) = history.train_loss() else { return };
        self.bar.set_message(format!("loss {train:.3}"));

        let (epoch, (reported, time)) = (history.valid_losses.len(), self.reported);
        if let Some(valid) = history.valid_losses.get(reported) {
            let seconds = (history.time - time).as_secs_f64();
            self.bar.suspend(|| {
                note(format_args!(
                    "epoch {epoch}: train {train:.4}, valid {valid:.4}, {seconds:.2} s"
                ));
            });
            self.reported = (epoch, history.time);
        }
    }
}
