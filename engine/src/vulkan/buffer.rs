use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use ash::vk;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};
use parking_lot::{Mutex, MutexGuard};

use super::Gpu;
use super::lock::locked;
use crate::error::within_limit;
use crate::{DeviceKind, Error, Result};

/// Drivers may ask for as little as 16 bytes, but rows that straddle cache lines are slower to move,
/// above all between workgroups. No device's binding alignment is larger.
pub(crate) const FAST_ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Device,
    /// Host-visible, coherent and cached, so that reading it back is fast too.
    Mapped,
    /// An application's buffer, which we neither map nor destroy.
    Imported,
}

pub(crate) struct Buffer {
    gpu: Arc<Gpu>,
    pub raw: vk::Buffer,
    pub bytes: usize,
    pub memory: Memory,
    /// For a gradient: the buffer and the place of a u32 that recorded writes of this one set.
    pub mark: OnceLock<(Arc<Buffer>, usize)>,
    /// Whether the application has had its handle, and so may write it unseen.
    pub is_exposed: AtomicBool,
    host: Mutex<HostAccess>,
}

/// A buffer's memory, and what must finish before the host may touch it.
#[derive(Default)]
pub(crate) struct HostAccess {
    allocation: Option<Allocation>,
    /// The timeline value of the last submission that uses the buffer. Kept for mapped ones only.
    pub last_use: u64,
    /// Recordings in an application's command buffers that use it and are not retired.
    pub open_recordings: usize,
}

impl HostAccess {
    /// Empty unless the buffer is mapped.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.allocation.as_mut().and_then(Allocation::mapped_slice_mut).unwrap_or_default()
    }
}

impl Buffer {
    pub fn new(gpu: &Arc<Gpu>, name: &str, bytes: usize, memory: Memory) -> Result<Arc<Self>> {
        gpu.check_alive()?;
        // Kernels move whole words, and Vulkan has no empty buffers.
        let bytes = bytes.max(1).next_multiple_of(16);
        within_limit(
            "allocate",
            format_args!("the size in bytes of the {name}"),
            bytes,
            gpu.capabilities.buffer_bytes,
        )?;
        let failed = |call| {
            move |result| match gpu.failed(call)(result) {
                Error::OutOfMemory { call, .. } => {
                    Error::OutOfMemory { call, bytes: Some(bytes as u64) }
                }
                other => other,
            }
        };

        use vk::BufferUsageFlags as Usage;
        let usage = Usage::STORAGE_BUFFER
            | Usage::TRANSFER_SRC
            | Usage::TRANSFER_DST
            | gpu.handles.buffer_usage;
        let mut info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
        if gpu.queue_families.len() > 1 {
            info = info
                .sharing_mode(vk::SharingMode::CONCURRENT)
                .queue_family_indices(&gpu.queue_families);
        }
        // SAFETY: the size is not zero, and the families are distinct and exist.
        let raw =
            unsafe { gpu.raw.create_buffer(&info, None) }.map_err(failed("vkCreateBuffer"))?;
        let mut buffer = Self::over(gpu, raw, bytes, memory);
        buffer.count(1);

        // SAFETY: the buffer was just made on this device.
        let requirements = unsafe { gpu.raw.get_buffer_memory_requirements(raw) };
        let description = AllocationCreateDesc {
            name,
            requirements: requirements.alignment(requirements.alignment.max(FAST_ALIGNMENT as u64)),
            location: if memory == Memory::Mapped {
                MemoryLocation::GpuToCpu
            } else {
                MemoryLocation::GpuOnly
            },
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        let allocate = |description: &AllocationCreateDesc<'_>| {
            locked(&*gpu.allocator, |allocator| allocator.allocate(description))
        };
        let in_heap = |types: &u32| {
            let mut description = description.clone();
            description.requirements.memory_type_bits &= types;
            if memory == Memory::Device {
                description.location = MemoryLocation::Unknown;
            }
            allocate(&description).ok()
        };
        let allocated = allocate(&description)
            .or_else(|error| gpu.spare_heaps.iter().find_map(in_heap).ok_or(error));
        let allocated = allocated.map_err(|error| match lack_of_memory(&error) {
            Some(result) => failed("vkAllocateMemory")(result),
            None => Error::Unsupported(format!("could not allocate {bytes} bytes: {error}")),
        });
        let allocation = buffer.host.get_mut().allocation.insert(allocated?);
        // SAFETY: the allocation meets the buffer's requirements, and is freed only after it.
        unsafe { gpu.raw.bind_buffer_memory(raw, allocation.memory(), allocation.offset()) }
            .map_err(failed("vkBindBufferMemory"))?;
        gpu.name(raw, name);
        Ok(Arc::new(buffer))
    }

    /// `raw` must be a storage buffer of `bytes` on this device, alive while work uses it.
    pub unsafe fn import(gpu: &Arc<Gpu>, raw: vk::Buffer, bytes: usize) -> Arc<Self> {
        Arc::new(Self::over(gpu, raw, bytes, Memory::Imported))
    }

    fn over(gpu: &Arc<Gpu>, raw: vk::Buffer, bytes: usize, memory: Memory) -> Self {
        let (mark, is_exposed, host) = Default::default();
        Self { gpu: gpu.clone(), raw, bytes, memory, mark, is_exposed, host }
    }

    /// An application's buffer keeps the name that the application gave it.
    pub fn set_name(&self, name: &str) {
        if self.memory != Memory::Imported {
            let _exclusive = self.gpu.renaming.write();
            self.gpu.name(self.raw, name);
        }
    }

    pub fn host(&self) -> MutexGuard<'_, HostAccess> {
        self.host.lock()
    }

    fn count(&self, change: isize) {
        let mut usage = self.gpu.usage.lock();
        usage.buffers = usage.buffers.wrapping_add_signed(change);
        usage.bytes = usage.bytes.wrapping_add_signed(change * self.bytes as isize);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.memory == Memory::Imported {
            return;
        }
        // SAFETY: work that uses a buffer holds it until that work has finished.
        unsafe { self.gpu.raw.destroy_buffer(self.raw, None) };
        if let Some(allocation) = self.host.get_mut().allocation.take() {
            // Freeing fails only for another allocator's allocation.
            let _ = locked(&*self.gpu.allocator, |allocator| allocator.free(allocation));
        }
        self.count(-1);
    }
}

/// The memory types of each heap, if there is a choice. The allocator tries only one, and the
/// device-local heap of an integrated GPU may be small. A discrete GPU would crawl in the host's memory.
pub(super) fn spare_heaps(
    memory: &vk::PhysicalDeviceMemoryProperties,
    kind: DeviceKind,
) -> Vec<u32> {
    let is_near = |heap: &vk::MemoryHeap| {
        kind != DeviceKind::Discrete || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
    };
    let types_of = |heap: u32| {
        let types = memory.memory_types_as_slice().iter().zip(0..);
        types.filter(|(own, _)| own.heap_index == heap).map(|(_, number)| 1 << number).sum()
    };
    let heaps = memory.memory_heaps_as_slice().iter().zip(0..).filter(|(heap, _)| is_near(heap));
    let heaps = Vec::from_iter(heaps.map(|(_, number)| types_of(number)));
    if heaps.len() > 1 { heaps } else { Vec::new() }
}

/// The result behind an allocator's error, if memory ran out. Some reach us only as text.
fn lack_of_memory(error: &AllocationError) -> Option<vk::Result> {
    match error {
        AllocationError::OutOfMemory | AllocationError::FailedToMap(_) => {
            Some(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)
        }
        AllocationError::Internal(text) => {
            [vk::Result::ERROR_OUT_OF_HOST_MEMORY, vk::Result::ERROR_TOO_MANY_OBJECTS]
                .into_iter()
                .find(|result| text.contains(&format!("{result:?}")))
        }
        _ => None,
    }
}
