//! The options of every command, and the device that they open.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use vkseq::ops::{Precision, RecurrentPath};
use vkseq::{Device, DeviceOptions, FastPath};

use crate::capture::Capture;
use crate::console::note;
use crate::output::Output;
use crate::profile;

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Options {
    /// An index from `vkseq devices`, or a part of a name [default: the best device]
    #[arg(long, global = true, value_name = "INDEX_OR_NAME")]
    device: Option<String>,
    /// Runs under core and synchronisation validation; a message fails the run
    #[arg(long, global = true)]
    validate: bool,
    /// Writes a Chrome trace of GPU times, and prints a table of them by operation
    #[arg(long, global = true, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Writes a RenderDoc capture of all the command's work
    #[arg(long, global = true, value_name = "FILE.rdc")]
    capture: Option<PathBuf>,
    /// Gives the same bits on every run
    #[arg(long, global = true)]
    deterministic: bool,
    /// How matrix products multiply; sums and weights stay f32
    #[arg(long, global = true, default_value = "f32")]
    precision: PrecisionName,
    /// Fast paths not to use
    #[arg(long, global = true, value_delimiter = ',', value_name = "PATHS", value_parser = fast_path())]
    without: Vec<FastPath>,
    /// Runs recurrences this way wherever it can [default: the fastest way]
    #[arg(long, global = true)]
    path: Option<PathName>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PrecisionName {
    F32,
    F16,
}

#[derive(Clone, Copy, ValueEnum)]
enum PathName {
    Stepwise,
    OneWorkgroup,
    Resident,
}

fn fast_path() -> impl TypedValueParser<Value = FastPath> {
    let names = PossibleValuesParser::new(FastPath::ALL.iter().map(|path| path.name()));
    names.try_map(|name| FastPath::named(&name).ok_or("is no fast path"))
}

/// An open device, and how the command is to use it.
pub struct Session {
    pub device: Device,
    pub precision: Precision,
    pub path: Option<RecurrentPath>,
    trace: Option<Output>,
    pub capture: Capture,
}

impl Options {
    /// `files` are those that the command reads or writes, which a trace or a capture must not replace.
    pub fn open<'a>(&self, files: impl IntoIterator<Item = &'a PathBuf>) -> Result<Session> {
        self.open_with(files, Device::new)
    }

    pub fn open_with<'a>(
        &self,
        files: impl IntoIterator<Item = &'a PathBuf>,
        open: impl FnOnce(&DeviceOptions) -> vkseq::Result<Device>,
    ) -> Result<Session> {
        let files = Vec::from_iter(files.into_iter().cloned());
        let trace = self.profile.as_ref().map(|path| Output::new(path, &files)).transpose()?;
        let others = files.iter().chain(&self.profile);
        let capture = self.capture.as_ref().map(|path| Output::new(path, others)).transpose()?;
        let device = open(&self.device_options())?;
        let capture = Capture::start(&device, capture.as_ref())?;
        note(format_args!("device: {}", device.capabilities().name));
        let precision = match self.precision {
            PrecisionName::F32 => Precision::OfInputs,
            PrecisionName::F16 if device.capabilities().has(FastPath::CooperativeMatrix) => {
                Precision::F16
            }
            PrecisionName::F16 => {
                note("this device has no f16 matrix products, so it runs in f32");
                Precision::OfInputs
            }
        };
        let path = self.path.map(|path| match path {
            PathName::Stepwise => RecurrentPath::Stepwise,
            PathName::OneWorkgroup => RecurrentPath::OneWorkgroup,
            PathName::Resident => RecurrentPath::Resident,
        });
        Ok(Session { device, precision, path, trace, capture })
    }

    /// Whether an option means something only on an open device.
    pub fn needs_a_device(&self) -> bool {
        self.device.is_some() || self.validate || self.profile.is_some() || self.capture.is_some()
    }

    pub fn device_options(&self) -> DeviceOptions {
        DeviceOptions::default()
            .device(self.device.clone())
            .validate(self.validate)
            .renderdoc(self.capture.is_some())
            .deterministic(self.deterministic)
            .profile(self.profile.is_some())
            .without(self.without.clone())
    }
}

impl Session {
    /// Fails on any last validation message. All tensors and programs must be gone.
    pub fn close(mut self) -> Result<()> {
        self.capture.finish()?;
        if let Some(trace) = &self.trace {
            profile::report(&self.device.take_profile(), trace)?;
        }
        Ok(self.device.close()?)
    }
}
