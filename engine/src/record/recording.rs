//! A finished recording in an application's command buffer.

use std::sync::atomic::Ordering;

use ash::vk;

use super::Recorder;
use super::encode::encode;
use super::reports::FaultRecord;
use super::resolve::{Resolved, Resources};
use crate::vulkan::{Barrier, Encoder};
use crate::{Device, Result, Tensor};

/// How to [`encode`](Recorder::encode) into an application's command buffer.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EncodeOptions {
    /// By default a full barrier is recorded at both ends: vkseq sees all earlier writes, and all
    /// later commands see its own. With this set the application records them instead, to and from
    /// the compute stage with shader reads and writes.
    pub own_barriers: bool,
    /// The application's scratch, of [`Recorder::scratch_bytes`].
    pub scratch: Option<Tensor>,
}

setters!(EncodeOptions { own_barriers: bool; scratch: Option<Tensor> });

/// What commands in an application's command buffer need: descriptors, scratch and tensors.
///
/// Call [`retire`](Self::retire) when the frame is done. A recording that is only dropped is kept
/// until the device goes, since its commands may still be running; [`Device::close`] returns its fault.
#[must_use = "retire it when its command buffer has finished"]
pub struct Recording {
    device: Device,
    held: Option<Unretired>,
}

pub(crate) struct Unretired {
    resources: Resources,
    faults: FaultRecord,
}

impl Unretired {
    /// What its kernels have reported. They must not be running.
    pub fn check(&self, device: &Device) -> Result<()> {
        device.0.ledger.rescued.fetch_or(self.faults.take_rescue(), Ordering::Relaxed);
        self.faults.take_fault().map_or(Ok(()), Err)
    }

    /// Keeps the host from its mapped tensors, or lets it back.
    fn lock_mapped(&self, change: isize) {
        for buffer in &self.resources.mapped {
            let mut host = buffer.host();
            host.open_recordings = host.open_recordings.wrapping_add_signed(change);
        }
    }
}

impl Recorder {
    /// Writes the operations into an application's command buffer. Only the compute pipeline, the
    /// compute descriptor sets and the push constants are disturbed. After an error nothing was written.
    ///
    /// # Safety
    /// `command_buffer` belongs to this device and its queue family, is recording outside a render
    /// pass, and is not used by another thread. Its execution is ordered against other work on the
    /// same tensors, vkseq's own submissions included, and does not overlap itself.
    #[allow(unsafe_code)]
    pub unsafe fn encode(
        mut self,
        command_buffer: vk::CommandBuffer,
        options: &EncodeOptions,
    ) -> Result<Recording> {
        self.set_marks()?;
        let device = self.device.clone();
        let (staging, uploads) = (std::mem::take(&mut self.staging), self.uploads.clone());
        let Resolved { dispatches, commands, labels, resources, faults } =
            self.resolve(options.scratch.as_ref(), |demand| device.0.spares.take(demand))?;
        let held = Unretired { resources, faults };
        held.lock_mapped(1);
        device.0.spares.keep_staging(&staging);
        device.0.uploads.strike_off(uploads);

        // SAFETY: the caller's promise.
        let mut encoder = unsafe { Encoder::new(device.gpu(), command_buffer) };
        if !options.own_barriers {
            encoder.barrier(Barrier::Entry);
        }
        encode(&mut encoder, &dispatches, &commands, &labels, |_, _| {});
        encoder.barrier(if options.own_barriers { Barrier::ToHost } else { Barrier::Exit });
        Ok(Recording { device, held: Some(held) })
    }
}

impl Recording {
    /// For a command buffer that is submitted again and again: runs `host`, which may read and write
    /// the recording's [mapped](Tensor::mapped) tensors. Then returns any bad value that a kernel has
    /// found since the last call, as [`Error::Fault`](crate::Error::Fault).
    ///
    /// # Safety
    /// The command buffer has finished, or was never submitted, and is not submitted during the call.
    #[allow(unsafe_code)]
    pub unsafe fn between_runs<T>(&mut self, host: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Unlocked<'a>(&'a Unretired);
        impl Drop for Unlocked<'_> {
            fn drop(&mut self) {
                self.0.lock_mapped(1);
            }
        }
        let Some(held) = &self.held else { return host() };
        held.lock_mapped(-1);
        let _until_the_end = Unlocked(held);
        let result = host()?;
        held.check(&self.device).map(|()| result)
    }

    /// Recycles the descriptors and scratch, and returns any bad value that a kernel found, as
    /// [`Error::Fault`](crate::Error::Fault).
    ///
    /// # Safety
    /// The command buffer has finished, or was never submitted, and will not be submitted again.
    #[allow(unsafe_code)]
    pub unsafe fn retire(mut self) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        held.lock_mapped(-1);
        let checked = held.check(&self.device);
        self.device.0.spares.give(held.resources.workspace);
        checked
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.device.0.abandoned.lock().extend(self.held.take());
    }
}

impl std::fmt::Debug for Recording {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recording").finish_non_exhaustive()
    }
}
