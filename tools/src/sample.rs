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
        self.sampling.write(&checkpoint.model(&session)?, &checkpoint.vocabulary, &mut stdout())?;
        writeln!(stdout())?;
        session.close()?;
        Ok(ExitCode::SUCCESS)
    }
}
