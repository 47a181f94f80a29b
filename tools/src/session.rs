//! The options of every command, and the device that they open.

use anyhow::Result;
use clap::{Args, ValueEnum};
use vkseq::ops::{Precision, RecurrentPath};
use vkseq::{Device, DeviceOptions, FastPath};

#[derive(Args)]
#[command(next_help_heading = "Device")]
pub struct Options {
    /// An index from `vkseq devices`, or a part of a name [default: the best device]
    #[arg(long, global = true, value_name = "INDEX_OR_NAME")]
    device: Option<String>,
    /// Runs under core and synchronisation validation; a message fails the run
    #[arg(long, global = true)]
    validate: bool,
    /// Gives the same bits on every run
    #[arg(long, global = true)]
    deterministic: bool,
    /// How matrix products multiply; sums and weights stay f32
    #[arg(long, global = true, default_value = "f32")]
    precision: PrecisionName,
    /// Fast paths not to use
    #[arg(long, global = true, value_delimiter = ',', value_name = "PATHS")]
    without: Vec<FastPathName>,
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
enum FastPathName {
    FloatAtomics,
    Subgroups,
    CooperativeMatrix,
    F16,
    Resident,
}

#[derive(Clone, Copy, ValueEnum)]
enum PathName {
    Stepwise,
    OneWorkgroup,
    Resident,
}

/// An open device, and how the command is to use it.
pub struct Session {
    pub device: Device,
    pub precision: Precision,
    pub path: Option<RecurrentPath>,
}

impl Options {
    pub fn open(&self) -> Result<Session> {
        let device = Device::new(&self.device_options())?;
        eprintln!("device: {}", device.capabilities().name);
        let precision = match self.precision {
            PrecisionName::F32 => Precision::OfInputs,
            PrecisionName::F16 => Precision::F16,
        };
        let path = self.path.map(|path| match path {
            PathName::Stepwise => RecurrentPath::Stepwise,
            PathName::OneWorkgroup => RecurrentPath::OneWorkgroup,
            PathName::Resident => RecurrentPath::Resident,
        });
        Ok(Session { device, precision, path })
    }

    fn device_options(&self) -> DeviceOptions {
        let without = self.without.iter().map(|name| match name {
            FastPathName::FloatAtomics => FastPath::FloatAtomics,
            FastPathName::Subgroups => FastPath::Subgroups,
            FastPathName::CooperativeMatrix => FastPath::CooperativeMatrix,
            FastPathName::F16 => FastPath::F16,
            FastPathName::Resident => FastPath::Resident,
        });
        DeviceOptions::default()
            .device(self.device.clone())
            .validate(self.validate)
            .deterministic(self.deterministic)
            .without(Vec::from_iter(without))
    }
}

impl Session {
    /// Fails on any last validation message. All tensors and programs must be gone.
    pub fn close(self) -> Result<()> {
        Ok(self.device.close()?)
    }
}
