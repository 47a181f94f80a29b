use std::sync::Arc;

use ash::vk;
use gpu_allocator::vulkan::Allocator;

use super::{DeviceFeatures, Lock};

/// A device's handles and what is shared with them: an application's, for
/// [`Device::adopt`](crate::Device::adopt), or those from [`Device::handles`](crate::Device::handles).
#[derive(Clone)]
#[non_exhaustive]
pub struct Adoption {
    pub(super) entry: ash::Entry,
    pub(super) instance: ash::Instance,
    pub(super) physical_device: vk::PhysicalDevice,
    pub(super) device: ash::Device,
    pub(super) queue_family: u32,
    pub(super) enabled: DeviceFeatures,
    /// A queue of the family, behind the application's lock. Without one, work can only be recorded
    /// into the application's command buffers.
    pub queue: Option<Arc<dyn Lock<vk::Queue>>>,
    /// The application's allocator. Without one, vkseq makes its own.
    pub allocator: Option<Arc<dyn Lock<Allocator>>>,
    /// The application's pipeline cache, made without `EXTERNALLY_SYNCHRONIZED`. It takes the place
    /// of [`DeviceOptions::pipeline_cache`](crate::DeviceOptions::pipeline_cache).
    pub pipeline_cache: Option<vk::PipelineCache>,
    /// Whether the instance has `VK_EXT_debug_utils` enabled, for names and labels.
    pub debug_utils: bool,
    /// Further queue families that will use vkseq's buffers, which are then shared concurrently.
    pub other_queue_families: Vec<u32>,
    /// Usage that vkseq's buffers get besides storage and transfer.
    pub buffer_usage: vk::BufferUsageFlags,
}

impl Adoption {
    /// The handles, the compute-capable family that work will run on, and what was really enabled.
    pub fn new(
        entry: &ash::Entry,
        instance: &ash::Instance,
        physical_device: vk::PhysicalDevice,
        device: &ash::Device,
        queue_family: u32,
        enabled: DeviceFeatures,
    ) -> Self {
        Self {
            entry: entry.clone(),
            instance: instance.clone(),
            physical_device,
            device: device.clone(),
            queue_family,
            enabled,
            queue: None,
            allocator: None,
            pipeline_cache: None,
            debug_utils: false,
            other_queue_families: Vec::new(),
            buffer_usage: vk::BufferUsageFlags::empty(),
        }
    }

    /// The loader.
    pub fn entry(&self) -> &ash::Entry {
        &self.entry
    }

    /// The instance.
    pub fn instance(&self) -> &ash::Instance {
        &self.instance
    }

    /// The physical device.
    pub fn physical_device(&self) -> vk::PhysicalDevice {
        self.physical_device
    }

    /// The device.
    pub fn device(&self) -> &ash::Device {
        &self.device
    }

    /// The family that work runs on.
    pub fn queue_family(&self) -> u32 {
        self.queue_family
    }

    /// The features that the device was made with, of those that vkseq knows.
    pub fn enabled(&self) -> DeviceFeatures {
        self.enabled
    }
}
