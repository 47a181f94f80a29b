//! Where `--out` puts the checkpoints of a run, so that no work is lost on the way.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::console::note;
use crate::output::{Output, is_same_file};

pub struct Destination {
    output: Output,
    /// Whether the file still holds what was there before this run, and the run did not resume from it.
    holds_other_work: Cell<bool>,
    /// A pipe cannot be rewritten, so it gets only the last checkpoint.
    held_back: RefCell<Option<Vec<u8>>>,
}

impl Destination {
    pub fn new(output: Output, resumed: Option<&Path>) -> Self {
        let has_contents =
            fs::metadata(output.path()).is_ok_and(|old| old.is_file() && old.len() > 0);
        let is_resumed = resumed.is_some_and(|resumed| is_same_file(resumed, output.path()));
        Self {
            output,
            holds_other_work: Cell::new(has_contents && !is_resumed),
            held_back: RefCell::default(),
        }
    }

    pub fn path(&self) -> &Path {
        self.output.path()
    }

    pub fn announce(&self) {
        if self.holds_other_work.get() {
            let name = self.path().display();
            note(format_args!(
                "{name} exists, and the first checkpoint will replace it; to go on from it instead, \
                 stop now and add --resume {name}"
            ));
        }
    }

    /// For an interruption before the first checkpoint, which may well be meant to keep the old one.
    pub fn keep_other_work(&self) -> Result<()> {
        if !self.holds_other_work.get() {
            return Ok(());
        }
        let mut names =
            (1..).map(|number| self.path().with_added_extension(format!("old{number}")));
        let mut copy = || -> io::Result<PathBuf> {
            let name = names.find(|name| name.symlink_metadata().is_err());
            let name = name.ok_or(io::ErrorKind::AlreadyExists)?;
            io::copy(&mut File::open(self.path())?, &mut File::create_new(&name)?)?;
            Ok(name)
        };
        let kept =
            copy().with_context(|| format!("cannot keep a copy of {}", self.path().display()))?;
        note(format_args!("what {} held before is in {}", self.path().display(), kept.display()));
        Ok(())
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
        })?;
        self.holds_other_work.set(false);
        Ok(())
    }
}

fn write_to_temporary_folder(checkpoint: &[u8]) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new().prefix("vkseq-").suffix(".safetensors").tempfile()?;
    file.write_all(checkpoint)?;
    Ok(file.keep()?.1)
}
