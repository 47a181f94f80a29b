//! Work that vkseq would submit for itself, such as the first contents of a tensor. Without a queue
//! it waits until the application takes it into a command buffer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::Recorder;
use super::dispatch::Dispatch;
use super::labels::Labels;
use crate::tensor::Storage;
use crate::vulkan::Buffer;
use crate::{Device, Error, Result, Tensor, Ticket};

#[derive(Default)]
pub(crate) struct Uploads(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    /// By number: the dispatches, the sizes of their scratch, and their labels.
    work: BTreeMap<u64, (Vec<Dispatch>, Vec<usize>, Labels)>,
    /// The number of the work that fills each buffer.
    targets: FxHashMap<vk::Buffer, u64>,
    next: u64,
}

impl Uploads {
    /// Whether a tensor is still to get its contents.
    pub fn are_to_fill(&self, tensor: &Tensor) -> bool {
        self.0.lock().targets.contains_key(&tensor.region().buffer)
    }

    /// For those that are now in a command buffer.
    pub(super) fn strike_off(&self, numbers: Range<u64>) {
        if !numbers.is_empty() {
            let mut waiting = self.0.lock();
            waiting.work.retain(|number, _| !numbers.contains(number));
            waiting.targets.retain(|_, number| !numbers.contains(number));
        }
    }
}

impl Device {
    /// On a device adopted without a queue: the work that gives new tensors their contents, from
    /// [`Tensor::from_slice`], [`Tensor::zeros`], [`Tensor::frozen`] and the loading of layers.
    /// [Encode](Recorder::encode) it into a command buffer that runs once, before all that use those
    /// tensors; until then, encoding such a use is refused. With a queue it is always empty.
    pub fn uploads(&self) -> Recorder {
        let (mut rec, waiting) = (self.record(), self.0.uploads.0.lock());
        for (dispatches, scratch, labels) in waiting.work.values() {
            let mut dispatches = dispatches.clone();
            let adopted = rec.labels.adopt(labels);
            dispatches.iter_mut().for_each(|dispatch| dispatch.label = adopted(dispatch.label));
            for access in dispatches.iter_mut().flat_map(|dispatch| &mut dispatch.accesses) {
                if let Storage::Scratch(_, index) = access.storage {
                    access.storage = Storage::Scratch(rec.id, rec.scratch.len() as u32 + index);
                }
            }
            rec.dispatches.append(&mut dispatches);
            rec.scratch.extend(scratch);
        }
        rec.uploads = waiting.work.keys().next().map_or(0..0, |&first| first..waiting.next);
        rec
    }

    /// Submits work that fills new tensors, or without a queue leaves it among the uploads.
    pub(crate) fn set_up(
        &self,
        record: impl FnOnce(&mut Recorder) -> Result<()>,
    ) -> Result<Option<Ticket>> {
        let mut rec = self.record();
        record(&mut rec)?;
        if self.has_queue() {
            return rec.finish()?.submit().map(Some);
        }
        let mut waiting = self.0.uploads.0.lock();
        let number = waiting.next;
        for access in rec.dispatches.iter().flat_map(|dispatch| &dispatch.accesses) {
            if let (Storage::Buffer(buffer), true) = (&access.storage, access.writes) {
                waiting.targets.insert(buffer.raw, number);
            }
        }
        waiting.work.insert(number, (rec.dispatches, rec.scratch, rec.labels));
        waiting.next += 1;
        Ok(None)
    }
}

impl Recorder {
    /// Refuses buffers whose contents neither an earlier recording nor this one brings.
    pub(super) fn check_uploaded(&self, buffers: &[Arc<Buffer>]) -> Result<()> {
        let waiting = self.device.0.uploads.0.lock();
        if !self.uploads.is_empty() && !waiting.work.contains_key(&self.uploads.start) {
            return Err(Error::InUse("these uploads are in a command buffer already".into()));
        }
        let mut numbers = buffers.iter().filter_map(|buffer| waiting.targets.get(&buffer.raw));
        if numbers.any(|number| !self.uploads.contains(number)) {
            return Err(Error::Unsupported(
                "a tensor has no contents yet, as this device was adopted without a queue; encode \
                 `Device::uploads` into a command buffer that runs first"
                    .into(),
            ));
        }
        Ok(())
    }
}
