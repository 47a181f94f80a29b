//! The window's surface, and the instance that it belongs to.

use std::ffi::CStr;

use anyhow::{Context, Result};
use vkseq::ash::{khr, vk};
use vkseq::{DeviceOptions, Instance};
use winit::raw_window_handle::{HasDisplayHandle, HasWindowHandle};
use winit::window::Window;

pub struct Surface<'w> {
    pub instance: Instance,
    pub functions: khr::surface::Instance,
    pub raw: vk::SurfaceKHR,
    _window: &'w Window,
}

impl<'w> Surface<'w> {
    pub fn new(window: &'w Window, options: &DeviceOptions) -> Result<Self> {
        // This names a missing loader or driver, as every other command does.
        vkseq::Device::list()?;
        let display = window.display_handle()?.as_raw();
        let handle = window.window_handle()?.as_raw();
        let names = ash_window::enumerate_required_extensions(display)?;
        // SAFETY: they are ash's constant names.
        let extensions = Vec::from_iter(names.iter().map(|&name| unsafe { CStr::from_ptr(name) }));
        let instance =
            Instance::new(options, &extensions).context("cannot make an instance for a window")?;
        let functions = khr::surface::Instance::new(&instance.entry, &instance.raw);
        // SAFETY: the extensions are enabled, and the window outlives the surface.
        let raw = unsafe {
            ash_window::create_surface(&instance.entry, &instance.raw, display, handle, None)
        }
        .context("cannot draw in the window")?;
        Ok(Self { instance, functions, raw, _window: window })
    }
}

impl Drop for Surface<'_> {
    fn drop(&mut self) {
        // SAFETY: the device borrows the surface, so it is gone, and the swapchain with it.
        unsafe { self.functions.destroy_surface(self.raw, None) };
    }
}
