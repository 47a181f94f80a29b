//! The options of every command, and the device that they open.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use vkseq::ops::{Precision, RecurrentPath};
use vkseq::{Capabilities, Device, DeviceOptions, FastPath};

use crate::capture::Capture;
use crate::console::note;
use crate::output::Output;
use crate::{pipelines, profile};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Options {
    /// An index from `vkseq devices`, or a part of a name [default: the best device]
    #[arg(long, global = true, value_name = "INDEX_OR_NAME")]
    device: Option<String>,
    /// Runs under core and synchronisation validation; a message fails the run
    #[arg(long, global = true)]
    validate: bool,
    /// Writes a Chrome trace of GPU times, and prints tables of them and of the kernels
    #[arg(long, global = true, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Writes what the driver tells of each pipeline, as a line of JSON
    #[arg(long, global = true, value_name = "FILE")]
    pipelines: Option<PathBuf>,
    /// Writes a RenderDoc capture of all the command's work
    #[arg(long, global = true, value_name = "FILE.rdc")]
    capture: Option<PathBuf>,
    /// Gives the same bits on every run
    #[arg(long, global = true)]
    deterministic: bool,
    /// How matrix products multiply; sums and trained weights stay f32
    #[arg(long, global = true, default_value = "f32")]
    precision: PrecisionName,
    /// Fast paths not to use
    #[arg(long, global = true, value_delimiter = ',', value_name = "PATHS", value_parser = fast_path())]
    without: Vec<FastPath>,
    /// Plans with what `vkseq tune` has written
    #[arg(long, global = true, value_name = "FILE")]
    tuning: Option<PathBuf>,
    /// Plans as for this GPU, as far as the device allows
    #[arg(long, global = true, value_name = "GPU", value_parser = PossibleValuesParser::new(Capabilities::DESCRIBED))]
    plan_like: Option<String>,
    /// Runs recurrences this way wherever it can [default: the fastest way]
    #[arg(long, global = true)]
    path: Option<PathName>,
    /// Gives each node of a model dispatches of its own
    #[arg(long, global = true)]
    no_fusion: bool,
    /// Computes a model's f64 in f32, also where that loses digits
    #[arg(long, global = true)]
    narrow_f64: bool,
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
    /// What the flags say of any model.
    pub model: vkseq_onnx::Options,
    trace: Option<Output>,
    pipelines: Option<Output>,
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
        let mut files = Vec::from_iter(files.into_iter().cloned().chain(self.tuning.clone()));
        let [trace, pipelines, capture] =
            [&self.profile, &self.pipelines, &self.capture].map(|path| {
                let output = path.as_ref().map(|path| Output::new(path, &files)).transpose();
                files.extend(path.clone());
                output
            });
        let (trace, pipelines, capture) = (trace?, pipelines?, capture?);
        let read = |path: &PathBuf| {
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let tuning = self.tuning.as_ref().map(read).transpose()?;
        let device = open(&self.device_options().tuning(tuning))?;
        let capture = Capture::start(&device, capture.as_ref())?;
        note(format_args!("device: {}", device.capabilities().name));
        device.tuning_note().into_iter().for_each(note);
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
        let model = vkseq_onnx::Options::default().precision(precision).path(path);
        let model = model.fusion(!self.no_fusion).narrow_f64(self.narrow_f64);
        Ok(Session { device, precision, path, model, trace, pipelines, capture })
    }

    /// Whether an option means something only on an open device.
    pub fn needs_a_device(&self) -> bool {
        let files = [&self.profile, &self.pipelines, &self.capture, &self.tuning];
        let flags = [self.validate, self.no_fusion, self.narrow_f64];
        self.device.is_some() || flags.contains(&true) || files.iter().any(|file| file.is_some())
    }

    pub fn device_options(&self) -> DeviceOptions {
        DeviceOptions::default()
            .device(self.device.clone())
            .validate(self.validate)
            .renderdoc(self.capture.is_some())
            .deterministic(self.deterministic)
            .profile(self.profile.is_some())
            .statistics(self.profile.is_some() || self.pipelines.is_some())
            .plan_like(self.plan_like.as_deref().and_then(Capabilities::described))
            .without(self.without.clone())
    }
}

impl Session {
    /// Fails on any last validation message. All tensors and programs must be gone.
    pub fn close(mut self) -> Result<()> {
        self.capture.finish()?;
        if let Some(trace) = &self.trace {
            profile::report(&self.device.take_profile(), trace)?;
            pipelines::table(&self.device.pipelines()).into_iter().for_each(note);
        }
        if let Some(output) = &self.pipelines {
            output.write(|file| pipelines::write(&self.device.pipelines(), file))?;
        }
        Ok(self.device.close()?)
    }
}
