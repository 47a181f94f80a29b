//! Where `--out` puts the checkpoints of a run, so that no work is lost on the way.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use crate::console::note;
use crate::output::{Keep, Output, is_same_file};

pub struct Destination {
    output: Output,
    /// A pipe cannot be rewritten, so it gets only the last checkpoint.
    held_back: RefCell<Option<Vec<u8>>>,
}

impl Destination {
    pub fn new(output: Output, resumed: Option<&Path>) -> Self {
        let is_resumed = resumed.is_some_and(|resumed| is_same_file(resumed, output.path()));
        let output = output.keeping(if is_resumed { Keep::Nothing } else { Keep::All });
        Self { output, held_back: RefCell::default() }
    }

    pub fn path(&self) -> &Path {
        self.output.path()
    }

    pub fn announce(&self) {
        if self.output.holds_work() {
            let name = self.path().display();
            note(format_args!(
                "{name} exists, and the first checkpoint will replace it and keep a copy; to go on from it \
                 instead, stop now and add --resume {name}"
            ));
        }
    }

    pub fn save(&self, checkpoint: Vec<u8>) -> Result<()> {
        if self.output.is_stream() {
            self.held_back.replace(Some(checkpoint));
            return Ok(());
        }
        self.write(&checkpoint)
    }

    /// Call it when no later checkpoint will come, also after a failure.
    pub fn flush(&self) -> Result<()> {
        self.held_back.take().map_or(Ok(()), |checkpoint| self.write(&checkpoint))
    }

    fn write(&self, checkpoint: &[u8]) -> Result<()> {
        self.output.write(|file| file.write_all(checkpoint)).map_err(|error| {
            match write_to_temporary_folder(checkpoint) {
                Ok(path) => anyhow!("{error:#}; the checkpoint is in {} instead", path.display()),
                Err(_) => error,
            }
        })
    }
}

fn write_to_temporary_folder(checkpoint: &[u8]) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("vkseq-").suffix(".safetensors").tempfile()?;
    file.write_all(checkpoint)?;
    Ok(file.keep()?.1)
}
