//! A folder with a small text in it, and the command to run there.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;
use vkseq::nn::Weights;

/// `text.txt` holds this line 20 times, which makes 10 steps of [`SMALL`], the last one short.
pub const LINE: &str = "the café is open\n";
pub const SMALL: &str = "--layers 1 --hidden 8 --embedding 8 --batch 4 --seq-len 8";

/// Written by release 0.1: `train text.txt SMALL --dropout 0 --lr 0.03 --max-steps 95`.
pub const FORMAT_1: &[u8] = include_bytes!("../fixtures/format-1.safetensors");

pub struct Desk(TempDir);

pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Desk {
    pub fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("text.txt", LINE.repeat(20));
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn weights(&self, name: &str) -> Weights {
        Weights::open(self.path(name)).unwrap()
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_vkseq"));
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        if env::var("VKSEQ_TEST_VALIDATE").as_deref() != Ok("0")
            && !arguments.contains("--validate")
        {
            command.arg("--validate");
        }
        if let (Ok(device), false) = (env::var("VKSEQ_TEST_DEVICE"), arguments.contains("--device"))
        {
            command.args(["--device", &device]);
        }
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// The results of `train` with the small model.
    #[track_caller]
    pub fn train(&self, arguments: &str) -> Value {
        self.run(&format!("train {SMALL} --json {arguments}")).json()
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeded().out).unwrap()
    }

    /// It ended with status 1 and an `error:` line that has all these parts.
    #[track_caller]
    pub fn failed(self, parts: &[&str]) -> Self {
        let line = self.err.lines().last().unwrap_or_default();
        assert!(
            self.status == Some(1) && line.starts_with("error: "),
            "{:?}: {}",
            self.status,
            self.err
        );
        for part in parts {
            assert!(line.contains(part), "{part:?} is missing from: {line}");
        }
        self
    }

    /// It failed before it began, so that line is all that it printed.
    #[track_caller]
    pub fn refused(self, parts: &[&str]) {
        let Self { out, err, .. } = self.failed(parts);
        assert_eq!((out.as_str(), err.lines().count()), ("", 1), "{err}");
    }
}

impl From<Output> for Outcome {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: status.code(), out, err }
    }
}

/// A safetensors file with its header changed.
pub fn with_header(file: &[u8], change: impl FnOnce(&mut Value)) -> Vec<u8> {
    let (length, rest) = file.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*length) as usize);
    let mut header = serde_json::from_slice(header).unwrap();
    change(&mut header);
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}
