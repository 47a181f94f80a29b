//! The window's device, with one queue that trains, draws and presents.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context as _, Result, ensure};
use vkseq::ash::{self, khr, vk};
use vkseq::{Adoption, Device, DeviceFeatures, DeviceOptions};

use super::surface::Surface;

pub struct Context<'i> {
    pub surface: &'i Surface<'i>,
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
    /// A format that takes colours as they are written, if there is one.
    pub fn surface_format(&self) -> ash::prelude::VkResult<vk::SurfaceFormatKHR> {
        let (surfaces, surface) = (&self.surface.functions, self.surface.raw);
        // SAFETY: the device supports the surface.
        let formats =
            unsafe { surfaces.get_physical_device_surface_formats(self.physical, surface)? };
        let plain = [vk::Format::B8G8R8A8_UNORM, vk::Format::R8G8B8A8_UNORM];
        let best = formats.into_iter().min_by_key(|offered| !plain.contains(&offered.format));
        best.ok_or(vk::Result::ERROR_FORMAT_NOT_SUPPORTED)
    }

    pub fn new(surface: &'i Surface<'i>, options: &DeviceOptions) -> Result<Self> {
        let instance = &surface.instance;
        let Candidate { physical, family, name } = choose(surface, options)?;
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
        Ok(Self { surface, physical, device, swapchains, family, queue, enabled })
    }

    /// # Safety
    /// The result, and all that is made from it, goes before `self`.
    pub unsafe fn lend(&self, options: &DeviceOptions) -> vkseq::Result<Device> {
        let Self { surface: Surface { instance, .. }, physical, device, family, enabled, .. } =
            self;
        let mut adoption =
            Adoption::new(&instance.entry, &instance.raw, *physical, device, *family, *enabled);
        adoption.queue = Some(self.queue.clone());
        adoption.debug_utils = instance.debug_utils;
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
fn choose(surface: &Surface<'_>, options: &DeviceOptions) -> Result<Candidate> {
    let mut candidates = candidates(surface)?;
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

fn candidates(surface: &Surface<'_>) -> Result<Vec<Candidate>> {
    let Surface { instance, functions: surfaces, raw: surface, .. } = surface;
    let raw = &instance.raw;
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
