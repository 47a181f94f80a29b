//! `vkseq inspect` and `vkseq infer`, for ONNX models.

pub mod files;
mod frames;
mod infer;
mod inspect;
mod numpy;

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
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
    /// Makes the model's noise the same in each run
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Refuses a loop that has not ended after so many steps
    #[arg(long, value_name = "N")]
    max_steps: Option<usize>,
    /// The inputs and weights whose gradients a case wants.
    #[arg(skip)]
    gradients: Vec<String>,
}

impl Roles {
    pub fn of_case(state: Vec<(String, String)>, gradients: Vec<String>) -> Self {
        Self { state, gradients, ..Self::default() }
    }

    /// The inputs that are state or fixed.
    fn inputs(&self) -> Result<BTreeSet<&str>> {
        let fixed = self.fix.iter().map(|(input, _)| input);
        distinct(self.state.iter().map(|(input, _)| input).chain(fixed), "--state and --fix")
    }

    fn options(&self, session: &Session) -> Result<Options> {
        self.inputs()?;
        let with_state =
            |options: Options, (input, output): &(String, String)| options.state(input, output);
        let options = self.state.iter().fold(session.model.clone(), with_state);
        let options = self.seed.into_iter().fold(options, Options::seed);
        let options = self.max_steps.into_iter().fold(options, Options::max_steps);
        Ok(self
            .fix
            .iter()
            .fold(options, |options, (input, value)| options.fixed(input, value.clone())))
    }
}

/// Refuses a name that these flags give twice.
fn distinct<'a>(names: impl Iterator<Item = &'a String>, flags: &str) -> Result<BTreeSet<&'a str>> {
    let mut all = BTreeSet::new();
    for name in names {
        ensure!(all.insert(name.as_str()), "`{name}` is named twice by {flags}");
    }
    Ok(all)
}

fn named<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<(String, T)> {
    let Some((name, value)) = text.rsplit_once('=') else {
        bail!("expected a name, `=` and a value")
    };
    Ok((name.into(), parse(value)?))
}

/// In the first type that holds them all.
fn numbers(text: &str) -> Result<Array> {
    fn all<T: FromStr>(text: &str) -> Option<Array>
    where
        for<'a> &'a [T]: Into<Array>,
    {
        let words = text.trim_matches(['[', ']']).split(',');
        let numbers = words.map(|word| word.trim().to_lowercase().parse().ok());
        Some(numbers.collect::<Option<Vec<T>>>()?[..].into())
    }
    let types = [all::<bool>, all::<i64>, all::<u64>, all::<f64>];
    types.iter().find_map(|parse| parse(text)).context("expected numbers with commas between")
}
