//! From operations to command buffers.
//!
//! A [`Recorder`] only lists dispatches. Finishing it sorts them into phases with a barrier between
//! (`schedule`), places the scratch (`scratch`), writes the descriptors (`resolve`) and encodes it
//! all into our command buffers (`program`) or an application's (`recording`).

mod dispatch;
mod encode;
mod labels;
mod ledger;
mod program;
mod recording;
mod reports;
mod resolve;
mod schedule;
mod scratch;
mod ticket;

pub(crate) use dispatch::{Grid, flops_per_dispatch};
pub(crate) use ledger::Ledger;
pub use program::{Program, ProgramOptions, Span};
pub(crate) use recording::Unretired;
pub use recording::{EncodeOptions, Recording};
pub(crate) use resolve::Workspace;
pub use ticket::Ticket;

use crate::layout::Layout;
use crate::tensor::Storage;
use crate::{Capabilities, DType, Device, Result, Tensor};
use dispatch::Dispatch;
use labels::Labels;
use reports::Reports;

/// A list of operations in the making, from [`Device::record`].
///
/// An operation only records: it never submits, waits or reads back. One that is refused leaves the
/// recorder as it was. Barriers, scratch and descriptors are worked out when it is finished, either
/// as a [`Program`] or [into an application's command buffer](Self::encode).
pub struct Recorder {
    device: Device,
    capabilities: Capabilities,
    dispatches: Vec<Dispatch>,
    pub(crate) labels: Labels,
    /// The size in bytes of each scratch tensor.
    scratch: Vec<usize>,
    reports: Reports,
    /// The outermost operation being recorded, and the index of its first dispatch.
    operation: Option<(&'static str, usize)>,
    fenced: bool,
}

impl Recorder {
    pub(crate) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            capabilities: device.capabilities(),
            dispatches: Vec::new(),
            labels: Labels::default(),
            scratch: Vec::new(),
            reports: Reports::new(device.gpu().capabilities.binding_alignment),
            operation: None,
            fenced: false,
        }
    }

    /// Plans and checks for a device that is not here. It must never be finished.
    #[cfg(test)]
    pub(crate) fn described(device: &Device, capabilities: &Capabilities) -> Self {
        Self { capabilities: capabilities.clone(), ..Self::new(device) }
    }

    /// The device that this records for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Records under a label, which RenderDoc and profiles show. Labels nest.
    pub fn label<T>(&mut self, text: &str, record: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.labels.open(text);
        let result = record(self);
        self.labels.close(outer);
        result
    }

    /// Compiles the pipelines that the operations so far need, so that recording the same
    /// operations again, on tensors of the same shapes, strides and alignment, compiles nothing.
    pub fn warm_up(&self) -> Result<()> {
        let gpu = self.device.gpu();
        self.warm_up_log()?;
        self.dispatches
            .iter()
            .try_for_each(|dispatch| gpu.pipeline(dispatch.module, &dispatch.constants).map(drop))
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// The operation that errors are reported for.
    pub(crate) fn operation_name(&self) -> &'static str {
        self.operation.map_or("record", |(name, _)| name)
    }

    /// Records all of an operation or nothing. Its dispatches may be reordered among themselves.
    pub(crate) fn all_or_nothing<T>(
        &mut self,
        name: &'static str,
        record: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (outer, first) = (self.operation, self.dispatches.len());
        self.operation = outer.or(Some((name, first)));
        let result = self.label(name, record);
        self.operation = outer;
        if result.is_err() {
            self.dispatches.truncate(first);
        }
        result
    }

    /// Keeps what follows behind all that came before, even where it is independent. That lets
    /// scratch be reused from chunk to chunk, and lines up sweeps that are to run side by side.
    pub(crate) fn fence(&mut self) {
        self.fenced = true;
    }

    /// A dense tensor that lives from its first dispatch to its last, and starts with anything in it.
    pub(crate) fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::dense(self.operation_name(), shape)?;
        self.scratch.push(layout.len() * dtype.size());
        Ok(Tensor::over(&self.device, Storage::Scratch(self.scratch.len() - 1), dtype, layout))
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Recorder({} dispatches)", self.dispatches.len())
    }
}
