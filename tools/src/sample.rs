//! `vkseq sample`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::language::{Checkpoint, Sampling};
use crate::session::Options;

#[derive(Args)]
pub struct Sample {
    /// A file from `vkseq train --out`
    checkpoint: PathBuf,
    #[command(flatten)]
    sampling: Sampling,
}

impl Sample {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let checkpoint = Checkpoint::open(&self.checkpoint)?;
        let session = options.open([&self.checkpoint])?;
        let model = checkpoint.model(&session)?;
        checkpoint.check_for_nan(&model)?;
        self.sampling.write(&model, &checkpoint.vocabulary, &mut stdout())?;
        drop(model);
        writeln!(stdout())?;
        session.close()?;
        Ok(ExitCode::SUCCESS)
    }
}
