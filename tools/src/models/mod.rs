//! `vkseq inspect` and `vkseq infer`, for ONNX models.

pub mod files;
mod frames;
mod infer;
mod inspect;
mod numpy;

use anyhow::{Context, Result, bail};
use clap::Args;
pub use frames::Job;
pub use infer::Infer;
pub use inspect::Inspect;
use vkseq_onnx::{Array, Options};

use crate::session::Session;

/// What both commands may say of a model's inputs.
#[derive(Args, Default)]
pub struct Roles {
    /// Keeps an input on the device as state, which that output feeds in the next frame
    #[arg(long, value_name = "IN=OUT", value_parser = |text: &str| named(text, |output| Ok(output.to_owned())))]
    pub state: Vec<(String, String)>,
    /// Makes an input a constant, such as sr=16000
    #[arg(long, value_name = "NAME=NUMBERS", value_parser = |text: &str| named(text, numbers))]
    fix: Vec<(String, Array)>,
    /// Gives each node dispatches of its own
    #[arg(long)]
    no_fusion: bool,
}

impl Roles {
    pub fn with_states(state: Vec<(String, String)>) -> Self {
        Self { state, ..Self::default() }
    }

    fn options(&self, session: &Session) -> Options {
        let options = Options::default()
            .precision(session.precision)
            .path(session.path)
            .fusion(!self.no_fusion);
        let options = self
            .state
            .iter()
            .fold(options, |options, (input, output)| options.state(input, output));
        self.fix.iter().fold(options, |options, (input, value)| options.fixed(input, value.clone()))
    }
}

fn named<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<(String, T)> {
    let Some((name, value)) = text.rsplit_once('=') else {
        bail!("expected a name, `=` and a value")
    };
    Ok((name.into(), parse(value)?))
}

fn numbers(text: &str) -> Result<Array> {
    let words = || text.split(',').map(str::trim);
    if let Ok(truths) = words().map(str::parse).collect::<Result<Vec<bool>, _>>() {
        return Ok(truths[..].into());
    }
    match words().map(str::parse).collect::<Result<Vec<i64>, _>>() {
        Ok(integers) => Ok(integers[..].into()),
        Err(_) => Ok(words()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()
            .context("expected numbers with commas between")?[..]
            .into()),
    }
}
