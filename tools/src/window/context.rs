//! The window's device, with one queue that trains, draws and presents.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result, ensure};
use vkseq::ash::{self, khr, vk};
use vkseq::{Adoption, Device, DeviceFeatures, DeviceOptions};

use super::instance::Instance;

pub struct Context<'i> {
    pub instance: &'i Instance<'i>,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    pub swapchains: khr::swapchain::Device,
    pub family: u32,
    queue: Arc<Mutex<vk::Queue>>,
    enabled: DeviceFeatures,
}

/// A device, with a family that can do all three.
struct Candidate {
    name: String,
    physical: vk::PhysicalDevice,
    family: u32,
}

impl<'i> Context<'i> {
    pub fn new(instance: &'i Instance<'i>, options: &DeviceOptions) -> Result<Self> {
        let Candidate { physical, family, name } = choose(instance, options)?;
        // SAFETY: the device is this instance's, which is of Vulkan 1.2.
        let (enabled, offered) = unsafe {
            (
                DeviceFeatures::supported(&instance.raw, physical)?,
                instance.raw.enumerate_device_extension_properties(physical)?,
            )
        };
        let subset = offered
            .iter()
            .flat_map(|own| own.extension_name_as_c_str())
            .find(|&name| name == khr::portability_subset::NAME);
        let extensions =
            enabled.extensions().into_iter().chain([khr::swapchain::NAME]).chain(subset);
        let extensions = Vec::from_iter(extensions.map(|name| name.as_ptr()));
        let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(family);
        let queues = [queue.queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions);
        // SAFETY: `info` has no chain of its own, and the device is made with this queue.
        let (device, queue) = unsafe {
            let device = (instance.raw)
                .create_device(physical, &enabled.chain().attach(info), None)
                .with_context(|| format!("cannot open {name}"))?;
            let queue = device.get_device_queue(family, 0);
            (device, Arc::new(Mutex::new(queue)))
        };
        let swapchains = khr::swapchain::Device::new(&instance.raw, &device);
        Ok(Self { instance, physical, device, swapchains, family, queue, enabled })
    }

    /// # Safety
    /// The result, and all that is made from it, goes before `self`.
    pub unsafe fn lend(&self, options: &DeviceOptions) -> vkseq::Result<Device> {
        let Self { instance, physical, device, family, enabled, .. } = self;
        let mut adoption =
            Adoption::new(&instance.entry, &instance.raw, *physical, device, *family, *enabled);
        adoption.queue = Some(self.queue.clone());
        adoption.debug_utils = instance.has_debug_utils;
        // SAFETY: the caller's promise, and the adoption describes what `new` made.
        unsafe { Device::adopt(&adoption, options) }
    }

    pub fn queue(&self) -> MutexGuard<'_, vk::Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It fails only when the device is lost, and then nothing runs either.
    pub fn wait_idle(&self) {
        // SAFETY: the queue is locked.
        let _ = unsafe { self.device.queue_wait_idle(*self.queue()) };
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: our objects borrow the context, and the caller of `lend` vouches for the engine's.
        unsafe { self.device.destroy_device(None) };
    }
}

/// The device that the options name, or else the best of those that can draw in the window.
fn choose(instance: &Instance<'_>, options: &DeviceOptions) -> Result<Candidate> {
    let mut candidates = candidates(instance)?;
    // Indices are those of `vkseq devices`. An instance with a surface may have another order.
    let mut devices = Device::list()?;
    if options.device.is_none() {
        devices.retain(|device| candidates.iter().any(|found| found.name == device.name));
        ensure!(!devices.is_empty(), "no Vulkan device can draw in the window; use --plot instead");
    }
    let name = &devices[options.choose(&devices)?].name;
    let place = candidates.iter().position(|found| found.name == *name);
    Ok(candidates.swap_remove(place.with_context(|| format!("{name} cannot draw in the window"))?))
}

fn candidates(instance: &Instance<'_>) -> Result<Vec<Candidate>> {
    let Instance { raw, surfaces, surface, .. } = instance;
    // SAFETY: the devices and their families are this instance's, as the surface is.
    unsafe {
        let candidate = |physical| {
            let families = raw.get_physical_device_queue_family_properties(physical);
            let (_, family) = families.iter().zip(0..).find(|&(family, index)| {
                let presents =
                    surfaces.get_physical_device_surface_support(physical, index, *surface);
                let needed = vk::QueueFlags::GRAPHICS | vk::QueueFlags::COMPUTE;
                family.queue_flags.contains(needed) && presents == Ok(true)
            })?;
            let properties = raw.get_physical_device_properties(physical);
            let name = properties.device_name_as_c_str().ok()?.to_string_lossy().into_owned();
            Some(Candidate { name, physical, family })
        };
        Ok(raw.enumerate_physical_devices()?.into_iter().filter_map(candidate).collect())
    }
}
