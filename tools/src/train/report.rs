//! The results of a run. With `--json` these fields are its keys.

use std::fmt;

use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub steps: usize,
    pub train_loss: Option<f32>,
    pub valid_loss: f32,
    pub test_loss: Option<f32>,
    pub tokens_per_second: f64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "steps            {}", self.steps)?;
        let losses = [
            ("training loss", self.train_loss),
            ("validation loss", Some(self.valid_loss)),
            ("test loss", self.test_loss),
        ];
        for (name, loss) in losses {
            if let Some(loss) = loss {
                writeln!(f, "{name:<17}{loss:.4} (perplexity {:.2})", loss.exp())?;
            }
        }
        writeln!(f, "tokens a second  {:.0}", self.tokens_per_second)
    }
}
