//! All that lies between wgpu and vkseq: a device, a tensor and a command buffer.

use anyhow::{Context, Result};
use vkseq::ash::{ext, vk};
use vkseq::{Adoption, BufferRegion, DType, DeviceFeatures, Recorder, Recording, Tensor};
use wgpu::hal::api::Vulkan;

/// The family that wgpu uses.
const FAMILY: u32 = 0;
const NOT_VULKAN: &str = "wgpu is not running on Vulkan";

/// Makes one device with what both need, so that vkseq gets its fast paths. It gets no queue, since
/// wgpu does not lend its lock.
///
/// # Safety
/// The vkseq device is closed before the wgpu device is dropped.
pub unsafe fn open(adapter: &wgpu::Adapter) -> Result<(wgpu::Device, wgpu::Queue, vkseq::Device)> {
    let wanted = wgpu::DeviceDescriptor::default();
    let (features, limits) = (wanted.required_features, &wanted.required_limits);
    // SAFETY: the caller's promise. The device is made as wgpu would make it, with some more of
    // what the adapter supports, and wgpu then owns it.
    unsafe {
        let hal = adapter.as_hal::<Vulkan>().context(NOT_VULKAN)?;
        let (shared, physical) = (hal.shared_instance(), hal.raw_physical_device());
        let instance = shared.raw_instance();
        let enabled = DeviceFeatures::supported(instance, physical)?;

        let mut extensions = hal.required_device_extensions(features);
        let mut of_wgpu = hal.physical_device_features(&extensions, features);
        extensions.extend(enabled.extensions());
        extensions.sort();
        extensions.dedup();
        let names = Vec::from_iter(extensions.iter().map(|name| name.as_ptr()));
        let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(FAMILY);
        let queues = [queue.queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&names);
        let mut chain = enabled.chain();
        let raw = instance.create_device(
            physical,
            &chain.attach(of_wgpu.add_to_device_create(info)),
            None,
        )?;

        let mut adoption = Adoption::new(shared.entry(), instance, physical, &raw, FAMILY, enabled);
        adoption.debug_utils = shared.extensions().contains(&ext::debug_utils::NAME);
        let opened = hal.device_from_raw(
            raw,
            None,
            &extensions,
            features,
            limits,
            &wanted.memory_hints,
            FAMILY,
            0,
        )?;
        let (device, queue) = adapter.create_device_from_hal(opened, &wanted)?;
        Ok((device, queue, vkseq::Device::adopt(&adoption, &Default::default())?))
    }
}

/// A tensor at the start of a buffer.
///
/// # Safety
/// The buffer is of the same device, has `STORAGE` usage, and lives until all recordings that use
/// the tensor are retired. wgpu does not know of those uses, and will not keep it for them.
pub unsafe fn tensor(
    engine: &vkseq::Device,
    buffer: &wgpu::Buffer,
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    // SAFETY: the caller's promise.
    unsafe {
        let raw = buffer.as_hal::<Vulkan>().context(NOT_VULKAN)?.raw_handle();
        let region = BufferRegion { buffer: raw, offset: 0, size: buffer.size() };
        Ok(Tensor::import(engine, region, dtype, shape)?)
    }
}

/// The operations in a command buffer of their own, since wgpu forbids mixing raw commands with its
/// own. The full barriers at both ends stand in for those that wgpu cannot know to record.
///
/// # Safety
/// The recorder is of this device, and the commands are ordered against other work on its tensors.
pub unsafe fn encode(
    device: &wgpu::Device,
    rec: Recorder,
) -> Result<(wgpu::CommandBuffer, Recording)> {
    let mut encoder = device.create_command_encoder(&Default::default());
    // SAFETY: the caller's promise; the encoder is new, so it is recording outside a render pass.
    let recording = unsafe {
        encoder.as_hal_mut::<Vulkan, _, _>(|hal| -> Result<_> {
            Ok(rec.encode(hal.context(NOT_VULKAN)?.raw_handle(), &Default::default())?)
        })?
    };
    Ok((encoder.finish(), recording))
}
