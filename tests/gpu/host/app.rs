//! The test application's instance, device and allocator.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, LazyLock, Mutex};

use vkseq::ash::{self, ext, vk};
use vkseq::gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};
use vkseq::{Adoption, Device, DeviceFeatures, DeviceOptions, Result};
use vkseq_tests::device_options;

use super::spy;

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// Never unloaded, since a test that fails leaves its driver's threads running.
// SAFETY: loading the system's Vulkan loader runs nothing but its initialisers.
static ENTRY: LazyLock<ash::Entry> = LazyLock::new(|| unsafe { ash::Entry::load() }.unwrap());

/// What the application enables.
#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    /// Every feature that vkseq can use, and debug utils.
    Full,
    /// Timeline semaphores, and nothing else.
    Bare,
    /// Like `Full`, without the layers, for tests that are too long for them.
    Unvalidated,
}

pub struct App {
    pub entry: ash::Entry,
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    pub enabled: DeviceFeatures,
    pub family: u32,
    pub queue: Arc<Mutex<vk::Queue>>,
    /// A family besides `family`, where the device has one.
    pub other_family: Option<u32>,
    pub allocator: Arc<Mutex<Allocator>>,
    pub validates: bool,
    setup: Setup,
    messages: Arc<Mutex<Vec<String>>>,
}

/// Runs a test in an application. An error, a validation message or an object left over fails it.
#[track_caller]
pub fn in_app(setup: Setup, test: impl FnOnce(&App) -> Result<()>) {
    let validates = device_options().validate && setup != Setup::Unvalidated;
    let entry = ENTRY.clone();
    let instance = create_instance(&entry, setup, validates);
    let messages = Arc::new(Mutex::new(Vec::new()));
    let listener = validates.then(|| Listener::new(&entry, &instance, &messages));

    let app = App::new(entry, instance, setup, validates, messages.clone());
    if let Err(error) = test(&app) {
        panic!("{error}");
    }
    let App { instance, device, allocator, .. } = app;
    let allocator = Arc::into_inner(allocator).expect("vkseq still holds the allocator");
    assert_eq!(allocator.lock().unwrap().generate_report().allocations.len(), 0);
    drop(allocator);
    assert_eq!(spy::live_objects(), spy::Live::default(), "objects outlived the test");
    // SAFETY: nothing that was made from them is left.
    unsafe {
        device.destroy_device(None);
        drop(listener);
        instance.destroy_instance(None);
    }
    assert_eq!(*messages.lock().unwrap(), [""; 0], "the validation layers are not silent");
}

impl App {
    fn new(
        entry: ash::Entry,
        instance: ash::Instance,
        setup: Setup,
        validates: bool,
        messages: Arc<Mutex<Vec<String>>>,
    ) -> Self {
        let physical = choose_device(&instance);
        // SAFETY: the device is this instance's, which is of Vulkan 1.2.
        let (families, supported) = unsafe {
            let families = instance.get_physical_device_queue_family_properties(physical);
            (families, DeviceFeatures::supported(&instance, physical).unwrap())
        };
        let mut computing = (0..families.len() as u32)
            .filter(|&at| families[at as usize].queue_flags.contains(vk::QueueFlags::COMPUTE));
        let (family, other_family) = (computing.next().unwrap(), computing.next());
        let wanted = if setup == Setup::Bare { DeviceFeatures::required() } else { supported };

        let queue = vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0]);
        let queues =
            [family].into_iter().chain(other_family).map(|at| queue.queue_family_index(at));
        let queues = Vec::from_iter(queues);
        let extensions = Vec::from_iter(wanted.extensions().iter().map(|name| name.as_ptr()));
        // As in most applications, some of vkseq's bits belong in a structure that is there already.
        let mut own = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut own);
        let mut chain = wanted.chain();
        // SAFETY: ash built the chain, and `info` asks only for what the device supports.
        let (device, enabled, queue) = unsafe {
            let info = chain.attach(info);
            let device = instance.create_device(physical, &info, None).unwrap();
            let queue = device.get_device_queue(family, 0);
            (spy::watch(&instance, device.handle()), DeviceFeatures::enabled_by(&info), queue)
        };
        assert_eq!(enabled, wanted);

        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: instance.clone(),
            device: device.clone(),
            physical_device: physical,
            debug_settings: Default::default(),
            buffer_device_address: false,
            allocation_sizes: vkseq::gpu_allocator::AllocationSizes::new(4 << 20, 4 << 20),
        });
        Self {
            allocator: Arc::new(Mutex::new(allocator.unwrap())),
            queue: Arc::new(Mutex::new(queue)),
            entry,
            instance,
            physical,
            device,
            enabled,
            family,
            other_family,
            validates,
            setup,
            messages,
        }
    }

    /// The handles alone: no queue, no allocator.
    pub fn adoption(&self) -> Adoption {
        let Self { entry, instance, physical, device, family, enabled, .. } = self;
        let mut adoption = Adoption::new(entry, instance, *physical, device, *family, *enabled);
        adoption.debug_utils = self.setup != Setup::Bare;
        adoption
    }

    pub fn adoption_with_queue(&self) -> Adoption {
        let mut adoption = self.adoption();
        adoption.queue = Some(self.queue.clone());
        adoption
    }

    /// With a queue, and with some of the device's functions replaced.
    pub fn adoption_through(&self, functions: ash::DeviceFnV1_0) -> Adoption {
        self.adoption_through_both(self.instance.fp_v1_0().clone(), functions)
    }

    pub fn adoption_through_both(
        &self,
        of_instance: ash::InstanceFnV1_0,
        of_device: ash::DeviceFnV1_0,
    ) -> Adoption {
        let Self { entry, instance, physical, device, family, enabled, .. } = self;
        let instance = ash::Instance::from_parts_1_3(
            instance.handle(),
            of_instance,
            instance.fp_v1_1().clone(),
            instance.fp_v1_3().clone(),
        );
        let device = ash::Device::from_parts_1_3(
            device.handle(),
            of_device,
            device.fp_v1_1().clone(),
            device.fp_v1_2().clone(),
            device.fp_v1_3().clone(),
        );
        let mut adoption = Adoption::new(entry, &instance, *physical, &device, *family, *enabled);
        adoption.queue = Some(self.queue.clone());
        adoption
    }

    pub fn adopt(&self, adoption: &Adoption) -> Result<Device> {
        self.adopt_with(adoption, &DeviceOptions::default())
    }

    pub fn adopt_with(&self, adoption: &Adoption, options: &DeviceOptions) -> Result<Device> {
        // SAFETY: the handles are the application's, and `in_app` checks that nothing outlives them.
        unsafe { Device::adopt(adoption, options) }
    }

    /// The validation messages so far, for a test that provokes some.
    pub fn take_messages(&self) -> Vec<String> {
        std::mem::take(&mut *self.messages.lock().unwrap())
    }
}

fn create_instance(entry: &ash::Entry, setup: Setup, validates: bool) -> ash::Instance {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    let mut extensions = Vec::from_iter((setup != Setup::Bare).then_some(ext::debug_utils::NAME));

    let layers = [VALIDATION_LAYER.as_ptr()];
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
    if validates {
        // SAFETY: the call has no preconditions.
        let offered =
            unsafe { entry.enumerate_instance_extension_properties(Some(VALIDATION_LAYER)) };
        let has_settings = (offered.expect("the validation layer is missing").iter())
            .any(|found| found.extension_name_as_c_str() == Ok(ext::layer_settings::NAME));
        info = info.enabled_layer_names(&layers);
        if has_settings {
            extensions.extend([ext::debug_report::NAME, ext::layer_settings::NAME]);
            info = info.push_next(&mut current);
        } else {
            extensions.extend([ext::debug_report::NAME, ext::validation_features::NAME]);
            info = info.push_next(&mut older);
        }
    }
    let extensions = Vec::from_iter(extensions.iter().map(|name| name.as_ptr()));
    // SAFETY: all that `info` points to is alive.
    unsafe { entry.create_instance(&info.enabled_extension_names(&extensions), None) }.unwrap()
}

/// The device that the other tests run on.
fn choose_device(instance: &ash::Instance) -> vk::PhysicalDevice {
    let wanted = Device::new(&device_options().validate(false)).unwrap().capabilities().name;
    // SAFETY: the instance is alive, and the devices are its own.
    unsafe {
        let mut all = instance.enumerate_physical_devices().unwrap().into_iter();
        all.find(|&device| {
            let properties = instance.get_physical_device_properties(device);
            properties.device_name_as_c_str().unwrap().to_string_lossy() == wanted
        })
        .unwrap()
    }
}

/// Hears the layers through the older `VK_EXT_debug_report`, so that debug utils can stay off.
struct Listener(ext::debug_report::Instance, vk::DebugReportCallbackEXT);

#[expect(deprecated)]
impl Listener {
    fn new(entry: &ash::Entry, instance: &ash::Instance, log: &Arc<Mutex<Vec<String>>>) -> Self {
        use vk::DebugReportFlagsEXT as Kind;
        let functions = ext::debug_report::Instance::new(entry, instance);
        let info = vk::DebugReportCallbackCreateInfoEXT::default()
            .flags(Kind::ERROR | Kind::WARNING | Kind::PERFORMANCE_WARNING)
            .pfn_callback(Some(hear))
            .user_data(Arc::as_ptr(log).cast_mut().cast());
        // SAFETY: the extension is enabled, and the log outlives the listener.
        let callback = unsafe { functions.create_debug_report_callback(&info, None) }.unwrap();
        Self(functions, callback)
    }
}

#[expect(deprecated)]
impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: the instance is destroyed after the listener.
        unsafe { self.0.destroy_debug_report_callback(self.1, None) };
    }
}

unsafe extern "system" fn hear(
    _: vk::DebugReportFlagsEXT,
    _: vk::DebugReportObjectTypeEXT,
    _: u64,
    _: usize,
    _: i32,
    _: *const c_char,
    message: *const c_char,
    log: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes a string, and the pointer that `Listener::new` gave it.
    let (message, log) = unsafe { (CStr::from_ptr(message), &*log.cast::<Mutex<Vec<String>>>()) };
    log.lock().unwrap().push(message.to_string_lossy().into_owned());
    vk::FALSE
}
