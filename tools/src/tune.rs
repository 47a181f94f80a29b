//! `vkseq tune`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use crate::console::note;
use crate::output::Output;
use crate::session::Options;

#[derive(Args)]
pub struct Tune {
    /// The file to write, for --tuning
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

impl Tune {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let out = self.out.as_ref().map(|path| Output::new(path, [])).transpose()?;
        let session = options.open(&self.out)?;
        note("measuring; leave the device to it for a few seconds");
        let tuning = session.device.tune()?;
        session.close()?;
        if let Some(out) = &out {
            out.write(|file| file.write_all(&tuning.to_bytes()))?;
        }
        writeln!(stdout(), "{tuning}")?;
        match out {
            Some(out) => note(format_args!("use it with --tuning {}", out.path().display())),
            None => note("with --out FILE it is kept, for --tuning"),
        }
        Ok(ExitCode::SUCCESS)
    }
}
