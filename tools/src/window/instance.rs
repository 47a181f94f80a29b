//! The window's instance and surface, with the layers that the options ask for.

use std::ffi::{CStr, c_void};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use vkseq::DeviceOptions;
use vkseq::ash::{self, ext, khr, vk};
use winit::raw_window_handle::{HasDisplayHandle, HasWindowHandle};
use winit::window::Window;

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";
const RENDERDOC_LAYER: &CStr = c"VK_LAYER_RENDERDOC_Capture";

pub struct Instance<'w> {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    pub surfaces: khr::surface::Instance,
    pub surface: vk::SurfaceKHR,
    pub has_debug_utils: bool,
    messenger: vk::DebugUtilsMessengerEXT,
    log: Log,
    _window: &'w Window,
}

/// The first message of the validation layers.
#[derive(Clone, Default)]
pub struct Log(Arc<OnceLock<String>>);

impl Log {
    pub fn check(&self) -> Result<()> {
        match self.0.get() {
            Some(message) => bail!("the validation layers reported: {message}"),
            None => Ok(()),
        }
    }
}

impl<'w> Instance<'w> {
    pub fn new(window: &'w Window, options: &DeviceOptions) -> Result<Self> {
        // This names a missing loader or driver, as every other command does.
        vkseq::Device::list()?;
        // SAFETY: loading the system's Vulkan loader runs nothing but its initialisers.
        let entry = unsafe { ash::Entry::load()? };
        let (display, handle) =
            (window.display_handle()?.as_raw(), window.window_handle()?.as_raw());
        let has_debug_utils = options.validate || offers(&entry, None, ext::debug_utils::NAME);
        let mut extensions = ash_window::enumerate_required_extensions(display)?.to_vec();
        extensions.extend(has_debug_utils.then_some(ext::debug_utils::NAME.as_ptr()));

        let raw = create(&entry, extensions, options)?;
        let mut instance = Self {
            surfaces: khr::surface::Instance::new(&entry, &raw),
            surface: vk::SurfaceKHR::null(),
            messenger: vk::DebugUtilsMessengerEXT::null(),
            log: Log::default(),
            _window: window,
            entry,
            raw,
            has_debug_utils,
        };
        if options.validate {
            instance.listen()?;
        }
        // SAFETY: the extensions are enabled, and the window outlives the instance.
        instance.surface = unsafe {
            ash_window::create_surface(&instance.entry, &instance.raw, display, handle, None)
        }
        .context("cannot draw in the window")?;
        Ok(instance)
    }

    pub fn log(&self) -> &Log {
        &self.log
    }

    fn listen(&mut self) -> Result<()> {
        use vk::{
            DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind,
        };
        let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
            .message_severity(Severity::WARNING | Severity::ERROR)
            .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
            .pfn_user_callback(Some(hear))
            .user_data(Arc::as_ptr(&self.log.0).cast_mut().cast());
        // SAFETY: the extension is enabled, and `drop` destroys the messenger before the log.
        self.messenger = unsafe { self.utils().create_debug_utils_messenger(&info, None)? };
        Ok(())
    }

    fn utils(&self) -> ext::debug_utils::Instance {
        ext::debug_utils::Instance::new(&self.entry, &self.raw)
    }
}

impl Drop for Instance<'_> {
    fn drop(&mut self) {
        // SAFETY: the device borrows the instance, so it is gone, and the swapchain with it.
        unsafe {
            self.surfaces.destroy_surface(self.surface, None);
            if self.messenger != vk::DebugUtilsMessengerEXT::null() {
                self.utils().destroy_debug_utils_messenger(self.messenger, None);
            }
            self.raw.destroy_instance(None);
        }
    }
}

fn create(
    entry: &ash::Entry,
    mut extensions: Vec<*const std::ffi::c_char>,
    options: &DeviceOptions,
) -> Result<ash::Instance> {
    let has_layer = |name| {
        // SAFETY: the call has no preconditions.
        let all = unsafe { entry.enumerate_instance_layer_properties() };
        all.is_ok_and(|all| all.iter().any(|found| found.layer_name_as_c_str() == Ok(name)))
    };
    let mut layers = Vec::new();
    for (wanted, layer, option) in [
        (options.renderdoc, RENDERDOC_LAYER, "--capture"),
        (options.validate, VALIDATION_LAYER, "--validate"),
    ] {
        ensure!(
            !wanted || has_layer(layer),
            "{option} needs {}, which is missing",
            layer.to_string_lossy()
        );
        layers.extend(wanted.then_some(layer.as_ptr()));
    }
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);

    // Synchronisation validation is switched on in one way in current layers, and another in older ones.
    let settings = [c"validate_sync", c"syncval_shader_accesses_heuristic"].map(|name| {
        let p_values = std::ptr::from_ref::<vk::Bool32>(&vk::TRUE).cast();
        vk::LayerSettingEXT { value_count: 1, p_values, ..Default::default() }
            .layer_name(VALIDATION_LAYER)
            .setting_name(name)
            .ty(vk::LayerSettingTypeEXT::BOOL32)
    });
    let mut current = vk::LayerSettingsCreateInfoEXT::default().settings(&settings);
    let mut older = vk::ValidationFeaturesEXT::default()
        .enabled_validation_features(&[vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION]);
    if options.validate && offers(entry, Some(VALIDATION_LAYER), ext::layer_settings::NAME) {
        extensions.push(ext::layer_settings::NAME.as_ptr());
        info = info.push_next(&mut current);
    } else if options.validate {
        extensions.push(ext::validation_features::NAME.as_ptr());
        info = info.push_next(&mut older);
    }
    let create = |flags, more: &[_]| {
        let extensions = [&extensions, more].concat();
        let info =
            info.flags(flags).enabled_layer_names(&layers).enabled_extension_names(&extensions);
        // SAFETY: all that `info` points to is alive.
        unsafe { entry.create_instance(&info, None) }
    };
    // Old loaders and RenderDoc's layer refuse the extension that shows portability drivers.
    let portability = [khr::portability_enumeration::NAME.as_ptr()];
    let created = match create(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR, &portability) {
        Err(vk::Result::ERROR_EXTENSION_NOT_PRESENT) => create(Default::default(), &[]),
        created => created,
    };
    created.context("no Vulkan driver can draw in a window")
}

fn offers(entry: &ash::Entry, layer: Option<&CStr>, extension: &CStr) -> bool {
    // SAFETY: the call has no preconditions.
    let all = unsafe { entry.enumerate_instance_extension_properties(layer) };
    all.is_ok_and(|all| all.iter().any(|found| found.extension_name_as_c_str() == Ok(extension)))
}

unsafe extern "system" fn hear(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    log: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, and the pointer that `listen` gave it.
    let (message, log) = unsafe { ((*data).message_as_c_str(), &*log.cast::<OnceLock<String>>()) };
    log.get_or_init(|| message.unwrap_or_default().to_string_lossy().into_owned());
    vk::FALSE
}
