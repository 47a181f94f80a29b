//! `vkseq run` and `vkseq check`: one operation from a case file. docs/cases.md has the format.

mod attributes;
mod bind;
mod case;
mod compare;
mod operands;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use walkdir::WalkDir;

use crate::console::printable;
use crate::output::Output;
use crate::session::{Options, Session};
use case::Case;
use compare::Tolerance;

#[derive(Args)]
pub struct Run {
    /// A safetensors file with an operation and its inputs
    case: PathBuf,
    /// The safetensors file to write the outputs to
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Run {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let case = Case::open(&self.case)?;
        let read = case.files();
        let out = Output::new(&self.out, &read)?;
        let session = options.open(read.iter().chain([&self.out]))?;
        let outputs = case.run(&session).with_context(|| self.case.display().to_string())?;
        session.close()?;
        out.write(|file| file.write_all(&outputs))?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Args)]
pub struct Check {
    /// Case files, or folders to search for them
    #[arg(required = true, value_name = "PATH")]
    cases: Vec<PathBuf>,
}

impl Check {
    pub fn execute(&self, options: &Options) -> Result<ExitCode> {
        let files = self.cases.iter().map(|path| find(path)).collect::<Result<Vec<_>>>()?.concat();
        let (session, mut failed) = (options.open(&files)?, 0);
        for file in &files {
            if let Err(error) = check(file, &session) {
                failed += 1;
                if writeln!(
                    stdout(),
                    "FAIL {}",
                    printable(&format!("{}: {error:#}", file.display()))
                )
                .is_err()
                {
                    break;
                }
            }
        }
        let summary = writeln!(stdout(), "{} passed, {failed} failed", files.len() - failed);
        session.close()?;
        // A closed pipe must not turn a failure into success.
        Ok(if failed == 0 { summary.map(|()| ExitCode::SUCCESS)? } else { ExitCode::FAILURE })
    }
}

/// The file itself, or the cases in a folder. Hidden files, such as macOS's `._` twins, are not cases.
fn find(path: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
        let entry = entry.map_err(|error| anyhow::anyhow!("{error}"))?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let is_case = name.ends_with(".safetensors") && !name.starts_with('.');
        if !entry.file_type().is_dir() && (is_case || entry.depth() == 0) {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "{} holds no .safetensors files", path.display());
    Ok(files)
}

fn check(file: &Path, session: &Session) -> Result<()> {
    let case = Case::open(file)?;
    match (case.run(session), case.refusal()?) {
        (outputs, None) => compare::outputs(&outputs?, case.expected()?, Tolerance::of(&case)?),
        (Ok(_), Some(words)) => bail!("ran, but should have been refused with {words:?}"),
        (Err(error), Some(words)) => {
            let message = format!("{error:#}").to_lowercase();
            // A validation message is no refusal, whatever words it happens to hold.
            let is_refusal = !message.contains("the validation layers reported");
            ensure!(
                is_refusal && words.iter().all(|word| message.contains(&word.to_lowercase())),
                "should have been refused with {words:?}, but the error is: {error:#}"
            );
            Ok(())
        }
    }
}
