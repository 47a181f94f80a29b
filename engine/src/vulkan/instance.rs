//! The instance and the device that vkseq makes when no application provides them.

use std::ffi::CStr;
use std::sync::Arc;

use ash::{ext, khr, vk};

use super::features::offered_extensions;
use super::{Adoption, Capabilities, DeviceFeatures, ValidationLog};
use crate::{DeviceOptions, Error, Result};

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";
const RENDERDOC_LAYER: &CStr = c"VK_LAYER_RENDERDOC_Capture";

/// An instance with the layers that the options ask for. The command's window uses it too.
#[allow(missing_docs, reason = "it is hidden")]
pub struct Instance {
    pub entry: ash::Entry,
    pub raw: ash::Instance,
    pub debug_utils: bool,
    messenger: vk::DebugUtilsMessengerEXT,
    pub log: ValidationLog,
}

impl Instance {
    /// `extensions` are enabled beside those that the options need.
    pub fn new(options: &DeviceOptions, extensions: &[&CStr]) -> Result<Self> {
        let &DeviceOptions { validate, renderdoc, .. } = options;
        // SAFETY: loading the system's Vulkan loader runs nothing but its initialisers.
        let entry = unsafe { ash::Entry::load() }.map_err(|e| Error::NoDriver(e.to_string()))?;
        let offers = |layer: Option<&CStr>, name: &CStr| {
            // SAFETY: the call has no preconditions.
            let all = unsafe { entry.enumerate_instance_extension_properties(layer) };
            all.is_ok_and(|all| all.iter().any(|found| found.extension_name_as_c_str() == Ok(name)))
        };
        let has_layer = |name| {
            // SAFETY: the call has no preconditions.
            let all = unsafe { entry.enumerate_instance_layer_properties() };
            all.is_ok_and(|all| all.iter().any(|found| found.layer_name_as_c_str() == Ok(name)))
        };
        if validate && !has_layer(VALIDATION_LAYER) {
            return Err(no_validation_layer());
        }
        if renderdoc && !has_layer(RENDERDOC_LAYER) {
            return Err(no_renderdoc_layer());
        }
        let debug_utils = validate || renderdoc || offers(None, ext::debug_utils::NAME);
        let mut extensions = Vec::from_iter(extensions.iter().map(|name| name.as_ptr()));
        extensions.extend(debug_utils.then_some(ext::debug_utils::NAME.as_ptr()));

        let application =
            vk::ApplicationInfo::default().engine_name(c"vkseq").api_version(vk::API_VERSION_1_2);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        let layers = [(renderdoc, RENDERDOC_LAYER), (validate, VALIDATION_LAYER)];
        let layers = layers.iter().filter(|(wanted, _)| *wanted).map(|(_, name)| name.as_ptr());
        let layers = Vec::from_iter(layers);
        info = info.enabled_layer_names(&layers);
        // Without the second setting, current layers ignore what shaders read and write.
        let settings = [c"validate_sync", c"syncval_shader_accesses_heuristic"].map(switched_on);
        let mut current = vk::LayerSettingsCreateInfoEXT::default().settings(&settings);
        let synchronisation = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
        let mut older =
            vk::ValidationFeaturesEXT::default().enabled_validation_features(&synchronisation);
        let mut settings_extension = None;
        if validate {
            if offers(Some(VALIDATION_LAYER), ext::layer_settings::NAME) {
                settings_extension = Some(ext::layer_settings::NAME.as_ptr());
                info = info.push_next(&mut current);
            } else {
                extensions.push(ext::validation_features::NAME.as_ptr());
                info = info.push_next(&mut older);
            }
        }
        let create = |flags, more: [Option<_>; 2]| {
            let extensions =
                Vec::from_iter(extensions.iter().copied().chain(more.into_iter().flatten()));
            let info = info.flags(flags).enabled_extension_names(&extensions);
            // SAFETY: all that `info` points to lives until the call returns.
            unsafe { entry.create_instance(&info, None) }
        };
        // The loader hides a driver such as MoltenVK from those who do not ask for it. An old loader
        // refuses the question, and so does RenderDoc's layer where the loader lists the extension.
        // A loader from before the layers' settings refuses their extension too, but the layers read them without it.
        let portability = Some(khr::portability_enumeration::NAME.as_ptr());
        let attempts = [settings_extension, None].map(|settings| {
            [
                (vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR, [portability, settings]),
                (Default::default(), [None, settings]),
            ]
        });
        const REFUSED: vk::Result = vk::Result::ERROR_EXTENSION_NOT_PRESENT;
        let mut outcomes = attempts.into_iter().flatten().map(|(flags, more)| create(flags, more));
        let created =
            outcomes.find(|outcome| !matches!(outcome, Err(REFUSED))).unwrap_or(Err(REFUSED));
        let raw = created.map_err(|result| match result {
            vk::Result::ERROR_INCOMPATIBLE_DRIVER => Error::NoDriver("the loader has none".into()),
            vk::Result::ERROR_LAYER_NOT_PRESENT if validate => no_validation_layer(),
            vk::Result::ERROR_LAYER_NOT_PRESENT if renderdoc => no_renderdoc_layer(),
            _ => Error::vulkan("vkCreateInstance", result),
        })?;

        let messenger = vk::DebugUtilsMessengerEXT::null();
        let mut instance =
            Self { entry, raw, debug_utils, messenger, log: ValidationLog::default() };
        if validate {
            let info = instance.log.messenger_info();
            // SAFETY: the extension is enabled, and `drop` destroys the messenger before the log.
            instance.messenger =
                unsafe { instance.utils().create_debug_utils_messenger(&info, None) }
                    .map_err(|result| Error::vulkan("vkCreateDebugUtilsMessengerEXT", result))?;
        }
        Ok(instance)
    }

    /// Every device in the loader's order, with all that it supports and `options` allow asking about.
    pub(crate) fn devices(
        &self,
        options: &DeviceOptions,
    ) -> Result<Vec<(vk::PhysicalDevice, Capabilities)>> {
        // SAFETY: the instance is alive.
        let devices = match unsafe { self.raw.enumerate_physical_devices() } {
            Ok(devices) if !devices.is_empty() => devices,
            Ok(_) | Err(vk::Result::ERROR_INITIALIZATION_FAILED) => {
                return Err(Error::NoDriver("no driver has a device".into()));
            }
            Err(result) => return Err(Error::vulkan("vkEnumeratePhysicalDevices", result)),
        };
        let describe = |device| {
            // SAFETY: the device came from this instance, which is of Vulkan 1.2.
            unsafe {
                let features = DeviceFeatures::supported(&self.raw, device)?.allowed_by(options);
                Ok((device, Capabilities::query(&self.entry, &self.raw, device, features)?))
            }
        };
        devices.into_iter().map(describe).collect()
    }

    /// Makes a device with one compute queue and the features that `capabilities` calls for.
    /// The caller destroys it.
    pub(crate) fn open(
        &self,
        physical: vk::PhysicalDevice,
        capabilities: &Capabilities,
        options: &DeviceOptions,
    ) -> Result<Adoption> {
        // SAFETY: the device came from this instance.
        let families = unsafe { self.raw.get_physical_device_queue_family_properties(physical) };
        // Long work on the graphics queue would freeze the desktop.
        let family = (0..families.len() as u32)
            .filter(|&index| families[index as usize].queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|&index| {
                families[index as usize].queue_flags.contains(vk::QueueFlags::GRAPHICS)
            })
            .ok_or_else(|| {
                Error::Unsupported(format!("{} has no compute queue", capabilities.name))
            })?;

        // SAFETY: the device came from this instance, which is of Vulkan 1.2.
        let (supported, offered) = unsafe {
            (
                DeviceFeatures::supported(&self.raw, physical)?,
                offered_extensions(&self.raw, physical)?,
            )
        };
        let DeviceFeatures { pipeline_statistics, pipeline_robustness, .. } =
            supported.allowed_by(options);
        let features =
            DeviceFeatures { pipeline_statistics, pipeline_robustness, ..capabilities.features() };
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(family)
            .queue_priorities(&[1.0])];
        // A device that has this one must be made with it.
        let subset = Some(khr::portability_subset::NAME).filter(|name| offered(name));
        let extensions =
            Vec::from_iter(features.extensions().into_iter().chain(subset).map(CStr::as_ptr));
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions);
        let mut chain = features.chain();
        // SAFETY: `info` has no chain of its own, and asks only for what the device supports.
        let device = unsafe { self.raw.create_device(physical, &chain.attach(info), None) }
            .map_err(|result| Error::vulkan("vkCreateDevice", result))?;
        // SAFETY: the device was made with this queue.
        let queue = unsafe { device.get_device_queue(family, 0) };

        let mut adoption =
            Adoption::new(&self.entry, &self.raw, physical, &device, family, features);
        adoption.debug_utils = self.debug_utils;
        adoption.queue = Some(Arc::new(parking_lot::Mutex::new(queue)));
        Ok(adoption)
    }

    fn utils(&self) -> ext::debug_utils::Instance {
        ext::debug_utils::Instance::new(&self.entry, &self.raw)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: `Gpu` destroys its device before it drops the instance.
        unsafe {
            if self.messenger != vk::DebugUtilsMessengerEXT::null() {
                self.utils().destroy_debug_utils_messenger(self.messenger, None);
            }
            self.raw.destroy_instance(None);
        }
    }
}

fn switched_on(name: &'static CStr) -> vk::LayerSettingEXT<'static> {
    static ON: vk::Bool32 = vk::TRUE;
    // ash's `values` would count bytes, where Vulkan counts values.
    let setting = vk::LayerSettingEXT {
        value_count: 1,
        p_values: (&raw const ON).cast(),
        ..Default::default()
    };
    setting.layer_name(VALIDATION_LAYER).setting_name(name).ty(vk::LayerSettingTypeEXT::BOOL32)
}

fn no_renderdoc_layer() -> Error {
    Error::Unsupported(
        "a capture was asked for, but VK_LAYER_RENDERDOC_Capture is missing; install RenderDoc, \
         or Debian's librenderdoc"
            .into(),
    )
}

fn no_validation_layer() -> Error {
    Error::Unsupported(
        "validation was asked for, but VK_LAYER_KHRONOS_validation is missing; install the Vulkan \
         SDK or Debian's vulkan-validationlayers"
            .into(),
    )
}
