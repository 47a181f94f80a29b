//! A `VkDevice`, ours or an application's, with what every other object needs of it.

use std::ffi::CString;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ash::{ext, khr, vk};
use gpu_allocator::AllocationSizes;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};
use parking_lot::{Mutex, RwLock};

use super::pipeline::Pipelines;
use super::query::Properties;
use super::{Adoption, Capabilities, Instance, Lock, PipelineReport, ValidationLog};
use crate::{DeviceOptions, Error, Result};

/// What vkseq holds on a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Live buffers: tensors, scratch and staging.
    pub buffers: usize,
    /// Their size together.
    pub bytes: usize,
    /// Pipelines compiled so far.
    pub pipelines: usize,
}

pub(crate) struct Gpu {
    pub capabilities: Capabilities,
    pub usage: Mutex<Usage>,
    pub handles: Adoption,
    pub(super) raw: ash::Device,
    pub(super) debug: Option<ext::debug_utils::Device>,
    pub(super) allocator: Arc<dyn Lock<Allocator>>,
    pub(super) pipelines: ManuallyDrop<Pipelines>,
    /// Ours first.
    pub(super) queue_families: Vec<u32>,
    /// Nanoseconds a tick, and how many bits of a timestamp count.
    pub(super) clock: (f64, u32),
    /// The size to require of subgroups, where there are several.
    pub(super) pinned_subgroup_size: Option<u32>,
    pub(super) omits_bounds_checks: bool,
    /// The sizes of floats that the device can only round as it rounds f16.
    pub(super) rounded_like_f16: &'static [u32],
    pub(super) freezes_constants: bool,
    pub(super) emulates_matrices: bool,
    /// The memory types of each heap that buffers may take when the first is full.
    pub(super) spare_heaps: Vec<u32>,
    pub(super) statistics: Option<khr::pipeline_executable_properties::Device>,
    /// Of every pipeline, if they were asked for.
    pub reports: Option<Mutex<Vec<PipelineReport>>>,
    /// Naming a buffer needs it to itself, and any thread may be writing it into a descriptor.
    pub(super) renaming: RwLock<()>,
    lost: AtomicBool,
    /// Last, so that the device goes after the allocator.
    owned: Option<OwnedDevice>,
}

struct OwnedDevice {
    raw: ash::Device,
    instance: Instance,
}

impl Drop for OwnedDevice {
    fn drop(&mut self) {
        // SAFETY: every object made from the device holds the `Gpu`, so none is left.
        unsafe { self.raw.destroy_device(None) };
    }
}

impl Gpu {
    /// Takes over a device that [`Instance::open`] made.
    pub fn owning(instance: Instance, opened: &Adoption, options: &DeviceOptions) -> Result<Self> {
        let owned = OwnedDevice { raw: opened.device.clone(), instance };
        // SAFETY: the handles are ours, and `owned` keeps them alive as long as the `Gpu`.
        let mut gpu = unsafe { Self::borrowing(opened, options)? };
        gpu.name(gpu.raw.handle(), "device");
        gpu.owned = Some(owned);
        Ok(gpu)
    }

    /// `adoption` must be true, and its handles must outlive the result.
    pub unsafe fn borrowing(adoption: &Adoption, options: &DeviceOptions) -> Result<Self> {
        let Adoption { entry, instance, physical_device, device, queue_family, enabled, .. } =
            adoption;
        if !enabled.timeline_semaphore {
            return Err(Error::Unsupported(
                "vkseq needs the timelineSemaphore feature enabled".into(),
            ));
        }
        let used = enabled.allowed_by(options);
        // SAFETY: the caller's promise.
        let (capabilities, families, memory, properties) = unsafe {
            (
                Capabilities::query(entry, instance, *physical_device, used)?,
                instance.get_physical_device_queue_family_properties(*physical_device),
                instance.get_physical_device_memory_properties(*physical_device),
                Properties::query(instance, *physical_device, used)?,
            )
        };
        let family = families
            .get(*queue_family as usize)
            .filter(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .ok_or_else(|| {
                Error::Unsupported(format!("queue family {queue_family} cannot compute"))
            })?;
        let mut queue_families = vec![*queue_family];
        for &other in &adoption.other_queue_families {
            if other as usize >= families.len() {
                return Err(Error::Unsupported(format!("the device has no queue family {other}")));
            }
            if !queue_families.contains(&other) {
                queue_families.push(other);
            }
        }
        let allocator = match &adoption.allocator {
            Some(theirs) => theirs.clone(),
            None => Arc::new(Mutex::new(own_allocator(adoption)?)),
        };
        let pipelines =
            Pipelines::new(device, adoption.pipeline_cache, options.pipeline_cache.as_deref())?;
        let gpu = Self {
            pinned_subgroup_size: capabilities
                .subgroup_size
                .map(|size| size as u32)
                .filter(|_| properties.has_several_sizes()),
            omits_bounds_checks: used.pipeline_robustness,
            rounded_like_f16: properties.rounded_like_f16().unwrap_or_default(),
            freezes_constants: properties.keeps_dead_branches(),
            emulates_matrices: properties.emulates_matrices(),
            spare_heaps: super::buffer::spare_heaps(&memory, capabilities.kind),
            statistics: (used.pipeline_statistics)
                .then(|| khr::pipeline_executable_properties::Device::new(instance, device)),
            reports: options.statistics.then(Mutex::default),
            capabilities: options.restrict(capabilities),
            usage: Mutex::default(),
            handles: adoption.clone(),
            raw: device.clone(),
            debug: adoption.debug_utils.then(|| ext::debug_utils::Device::new(instance, device)),
            allocator,
            pipelines: ManuallyDrop::new(pipelines),
            queue_families,
            clock: (properties.all.limits.timestamp_period.into(), family.timestamp_valid_bits),
            renaming: RwLock::default(),
            lost: AtomicBool::new(false),
            owned: None,
        };
        gpu.name_pipeline_cache();
        Ok(gpu)
    }

    /// Empty unless vkseq made the instance with validation.
    pub fn validation_log(&self) -> ValidationLog {
        self.owned.as_ref().map(|owned| owned.instance.log.clone()).unwrap_or_default()
    }

    /// A lost device stays lost, although Vulkan may report success for later calls.
    pub fn check_alive(&self) -> Result<()> {
        if self.lost.load(Ordering::Relaxed) { Err(Error::DeviceLost) } else { Ok(()) }
    }

    /// The error for a failed call, which also remembers a loss.
    pub(super) fn failed(&self, call: &'static str) -> impl Fn(vk::Result) -> Error {
        move |result| {
            self.lost.fetch_or(result == vk::Result::ERROR_DEVICE_LOST, Ordering::Relaxed);
            Error::vulkan(call, result)
        }
    }

    /// The object must be this device's, and not in use by another thread.
    pub(super) fn name(&self, object: impl vk::Handle, name: &str) {
        if let Some(debug) = &self.debug {
            let name = c_string(&format!("vkseq {name}"));
            let info =
                vk::DebugUtilsObjectNameInfoEXT::default().object_handle(object).object_name(&name);
            // SAFETY: the extension is enabled. A name that could not be stored harms nothing.
            let _ = unsafe { debug.set_debug_utils_object_name(&info) };
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: the field is not used again, and all work that used a pipeline held the `Gpu`.
        unsafe { ManuallyDrop::take(&mut self.pipelines).destroy(&self.raw) };
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// Blocks start small, so that a small model costs an application little memory and start-up time.
fn own_allocator(adoption: &Adoption) -> Result<Allocator> {
    const MIB: u64 = 1 << 20;
    let sizes = AllocationSizes::new(16 * MIB, 4 * MIB)
        .with_max_device_memblock_size(256 * MIB)
        .with_max_host_memblock_size(64 * MIB);
    Allocator::new(&AllocatorCreateDesc {
        instance: adoption.instance.clone(),
        device: adoption.device.clone(),
        physical_device: adoption.physical_device,
        debug_settings: Default::default(),
        buffer_device_address: false,
        allocation_sizes: sizes,
    })
    .map_err(|error| Error::Unsupported(format!("the memory allocator did not start: {error}")))
}
