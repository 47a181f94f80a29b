//! A buffer of the application's, which tests carve tensors out of and read from the host.

use vkseq::ash::vk;
use vkseq::gpu_allocator::MemoryLocation;
use vkseq::gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use vkseq::{BufferRegion, DType, Device, Element, Result, Tensor};

use super::app::App;

/// What every byte starts as. Four of them are a NaN.
pub const POISON: u8 = 0xff;

pub struct Arena<'a> {
    app: &'a App,
    pub buffer: vk::Buffer,
    allocation: Allocation,
    bytes: usize,
}

impl<'a> Arena<'a> {
    /// With the one usage that vkseq asks for.
    pub fn new(app: &'a App, bytes: usize) -> Self {
        Self::with_usage(app, bytes, vk::BufferUsageFlags::STORAGE_BUFFER)
    }

    pub fn with_usage(app: &'a App, bytes: usize, usage: vk::BufferUsageFlags) -> Self {
        let info = vk::BufferCreateInfo::default().size(bytes as u64).usage(usage);
        // SAFETY: the buffer is new, and is bound to memory that meets its requirements.
        let (buffer, mut allocation) = unsafe {
            let buffer = app.device.create_buffer(&info, None).unwrap();
            let description = AllocationCreateDesc {
                name: "arena",
                requirements: app.device.get_buffer_memory_requirements(buffer),
                location: MemoryLocation::GpuToCpu,
                linear: true,
                allocation_scheme: AllocationScheme::GpuAllocatorManaged,
            };
            let memory = app.allocator.lock().unwrap().allocate(&description).unwrap();
            app.device.bind_buffer_memory(buffer, memory.memory(), memory.offset()).unwrap();
            (buffer, memory)
        };
        allocation.mapped_slice_mut().unwrap().fill(POISON);
        Self { app, buffer, allocation, bytes }
    }

    /// A tensor that starts at element `at` of the buffer.
    pub fn tensor(
        &self,
        device: &Device,
        dtype: DType,
        at: usize,
        shape: &[usize],
    ) -> Result<Tensor> {
        self.tensor_in(device, at * dtype.size()..self.bytes, dtype, shape)
    }

    pub fn tensor_in(
        &self,
        device: &Device,
        bytes: std::ops::Range<usize>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        assert!(bytes.end <= self.bytes);
        let (offset, size) = (bytes.start as u64, bytes.len() as u64);
        let region = BufferRegion { buffer: self.buffer, offset, size };
        // SAFETY: the region is in a storage buffer, which tests keep until their work is done.
        unsafe { Tensor::import(device, region, dtype, shape) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.allocation.mapped_slice().unwrap()[..self.bytes]
    }

    pub fn read<T: Element>(&self, at: usize, count: usize) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.bytes()[at * size_of::<T>()..][..count * size_of::<T>()])
    }

    pub fn write<T: Element>(&mut self, at: usize, values: &[T]) {
        let all = self.allocation.mapped_slice_mut().unwrap();
        all[at * size_of::<T>()..][..size_of_val(values)]
            .copy_from_slice(bytemuck::cast_slice(values));
    }
}

impl Drop for Arena<'_> {
    fn drop(&mut self) {
        // SAFETY: after the wait nothing uses the buffer.
        unsafe {
            self.app.device.device_wait_idle().unwrap();
            self.app.device.destroy_buffer(self.buffer, None);
        }
        self.app.allocator.lock().unwrap().free(std::mem::take(&mut self.allocation)).unwrap();
    }
}
