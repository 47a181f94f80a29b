//! From operations to command buffers.
//!
//! A [`Recorder`] only lists dispatches. Finishing it sorts them into phases with a barrier between
//! (`schedule`), places the scratch (`scratch`), takes memory and descriptors from a
//! `workspace` (`resolve`) and encodes it
//! all into our command buffers (`program`) or an application's (`recording`).

mod dispatch;
mod encode;
mod grid;
mod labels;
mod ledger;
mod marks;
mod program;
mod recording;
mod reports;
mod resolve;
mod schedule;
mod scratch;
mod ticket;
mod uploads;
mod warm_up;
mod workspace;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub(crate) use dispatch::{STEPS_PER_DISPATCH, flops_per_dispatch};
pub use grid::Grid;
pub(crate) use ledger::Ledger;
pub use program::{Program, ProgramOptions, Span};
pub(crate) use recording::Unretired;
pub use recording::{EncodeOptions, Recording};
pub use ticket::Ticket;
pub(crate) use uploads::Uploads;
pub use warm_up::WarmUpOptions;
pub(crate) use workspace::Spares;

use crate::layout::Layout;
use crate::tensor::{Owner, Storage};
use crate::vulkan::Buffer;
use crate::{Capabilities, DType, Device, Error, Result, Tensor};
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
    id: Owner,
    capabilities: Capabilities,
    dispatches: Vec<Dispatch>,
    pub(crate) labels: Labels,
    /// The size in bytes of each scratch tensor.
    scratch: Vec<usize>,
    reports: Reports,
    /// The mapped buffers of its uploads and downloads.
    staging: Vec<Arc<Buffer>>,
    /// The numbers of the device's waiting uploads that it holds.
    uploads: Range<u64>,
    /// The outermost operation being recorded, and the index of its first dispatch.
    operation: Option<(&'static str, usize)>,
    /// The name in profiles: the outermost operation, or within a graph that of the node.
    profiled_as: Option<&'static str>,
    fenced: bool,
}

impl Recorder {
    pub(crate) fn new(device: &Device) -> Self {
        static RECORDERS: AtomicU64 = AtomicU64::new(0);
        Self {
            device: device.clone(),
            id: Owner(RECORDERS.fetch_add(1, Ordering::Relaxed)),
            staging: Vec::new(),
            uploads: 0..0,
            capabilities: device.capabilities(),
            dispatches: Vec::with_capacity(16),
            labels: Labels::new(),
            scratch: Vec::with_capacity(64),
            reports: Reports::new(device.gpu().capabilities.binding_alignment),
            operation: None,
            profiled_as: None,
            fenced: false,
        }
    }

    /// Plans and checks for other capabilities. It may be finished only if they are within the device's.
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

    /// What this plans with: [`Device::capabilities`] as they were when it began.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// How many dispatches it holds.
    pub fn dispatches(&self) -> usize {
        self.dispatches.len()
    }

    /// Drops the dispatches of all other kernels, so that these can be timed alone.
    #[cfg(test)]
    pub(crate) fn keep_only(&mut self, kernels: &[&str]) {
        self.dispatches.retain(|own| kernels.iter().any(|name| own.module.name.starts_with(name)));
    }

    /// The upper guess at the time of each dispatch.
    #[cfg(test)]
    pub(crate) fn estimates(&self) -> impl Iterator<Item = (&str, std::time::Duration)> {
        self.dispatches.iter().map(|dispatch| (dispatch.module.name, dispatch.estimate))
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
        let profiled_as = self.profiled_as;
        self.profiled_as = profiled_as.or(Some(name));
        let result = self.label(name, record);
        self.operation = outer;
        self.profiled_as = profiled_as;
        if result.is_err() {
            self.dispatches.truncate(first);
        }
        result
    }

    /// For the rest of the current operation, those that it calls go by their own names in profiles.
    pub(crate) fn profile_parts(&mut self) {
        self.profiled_as = None;
    }

    /// Keeps what follows behind all that came before, even where it is independent. That lets
    /// scratch be reused from chunk to chunk, and lines up sweeps that are to run side by side.
    pub(crate) fn fence(&mut self) {
        self.fenced = true;
    }

    /// A dense temporary in the scratch of the program or recording. It lives from the first
    /// dispatch that uses it to the last, and starts with anything in it, on every replay. Only this
    /// recorder takes it, and the host cannot read or write it.
    ///
    /// ```
    /// # use vkseq::{*, ops::*};
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let x = Tensor::from_slice(&device, &[-1.0f32, 2.0], &[2])?;
    /// device.run(|rec| {
    ///     let positive = rec.scratch(DType::F32, &[2])?;
    ///     activate(rec, &x, &positive, Activation::Relu)?;
    ///     mul(rec, &x, &positive, &x, Activation::None)
    /// })?;
    /// assert_eq!(x.to_vec::<f32>()?, [0.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::dense(self.operation_name(), shape)?;
        let storage = self.scratch_storage(layout.len() * dtype.size());
        Ok(Tensor::over(&self.device, storage, dtype, layout))
    }

    fn scratch_storage(&mut self, bytes: usize) -> Storage {
        self.scratch.push(bytes);
        Storage::Scratch(self.id, self.scratch.len() as u32 - 1)
    }

    /// Refuses a tensor of another device or recorder, or a frozen one that is to be written.
    pub(crate) fn check_usable(&self, name: &str, tensor: &Tensor, is_written: bool) -> Result<()> {
        let problem = if *tensor.device() != self.device {
            "belongs to another device"
        } else if tensor.storage.owner().is_some_and(|owner| owner != self.id) {
            "is another recorder's scratch, which exists only inside that one's work"
        } else if is_written && tensor.is_frozen() {
            "is frozen, and cannot be written; change the tensor that it was made of, and freeze that again"
        } else {
            return Ok(());
        };
        Err(Error::argument(self.operation_name(), name, problem))
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Recorder({} dispatches)", self.dispatches.len())
    }
}

/// In one allocation, where the iterator cannot tell that there are at most so many.
fn listed<T>(most: usize, items: impl Iterator<Item = T>) -> Vec<T> {
    let mut list = Vec::with_capacity(most);
    items.for_each(|item| list.push(item));
    list
}
