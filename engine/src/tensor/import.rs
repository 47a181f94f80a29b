//! Tensors over an application's buffers, and our buffers in the application's hands.

use std::sync::atomic::Ordering;

use ash::vk;

use super::{Storage, Tensor};
use crate::layout::Layout;
use crate::vulkan::Buffer;
use crate::{DType, Device, Error, Result};

/// Bytes of a Vulkan buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferRegion {
    /// The buffer.
    pub buffer: vk::Buffer,
    /// Where the region starts.
    pub offset: u64,
    /// Its length, or `vk::WHOLE_SIZE` for the rest of the buffer.
    pub size: u64,
}

impl Tensor {
    /// A dense tensor at the start of a region of an application's buffer. The offset need only be
    /// a multiple of the element size. Kernels move whole words, so the region must reach the end
    /// of the tensor's last 4-byte word; the other bytes of that word are kept.
    ///
    /// # Safety
    /// The buffer belongs to `device`, has `STORAGE_BUFFER` usage and bound memory, contains the
    /// region and the tensor, and can be used on the device's queue family. It stays alive while any program or
    /// recording that uses the tensor exists. No other `VkBuffer` that the same recording uses is
    /// bound to the same memory.
    #[allow(unsafe_code)]
    pub unsafe fn import(
        device: &Device,
        region: BufferRegion,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let refuse = |problem: String| Err(Error::argument("import", "region", problem));
        if region.buffer == vk::Buffer::null() {
            return refuse("has a null buffer".into());
        }
        let Ok(start) = isize::try_from(region.offset).map(isize::unsigned_abs) else {
            return refuse(format!("starts at byte {}, past the end of any buffer", region.offset));
        };
        let layout = Layout { offset: start / dtype.size(), ..Layout::dense("import", shape)? };
        if !start.is_multiple_of(dtype.size()) {
            return refuse(format!(
                "starts at byte {start}; expected a multiple of {}",
                dtype.size()
            ));
        }
        let needed = (start % 4 + layout.len() * dtype.size()).next_multiple_of(4) - start % 4;
        if needed as u64 > region.size {
            return refuse(format!("has {} bytes; {dtype} {shape:?} needs {needed}", region.size));
        }
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::import(device.gpu(), region.buffer, start + needed) };
        Ok(Self::over(device, Storage::Buffer(buffer), dtype, layout))
    }

    /// The bytes from this tensor's lowest element to its highest, for the application's own
    /// commands. They stay valid while the tensor lives, and those of a frozen tensor must not be
    /// written. [Scratch](crate::Recorder::scratch) has no place yet, and gives a null buffer.
    pub fn region(&self) -> BufferRegion {
        let buffer = match &self.storage {
            Storage::Buffer(buffer) => {
                buffer.is_exposed.store(true, Ordering::Relaxed);
                buffer.raw
            }
            Storage::Scratch(..) | Storage::Report(..) => vk::Buffer::null(),
        };
        let span = self.byte_span();
        BufferRegion { buffer, offset: span.start as u64, size: span.len() as u64 }
    }
}
