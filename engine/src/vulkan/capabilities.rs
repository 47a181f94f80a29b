use ash::{khr, nv, vk};

use super::DeviceFeatures;
use super::features::offered_extensions;
use crate::{Error, FastPath, Result};

/// What sort of processor a device is. The default device is the first of the best sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory, or a virtual one.
    Integrated,
    /// A driver that runs on the host, such as lavapipe.
    Cpu,
}

/// All that plans depend on: a device's limits, and the fast paths that it gets.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The device's name.
    pub name: String,
    /// The driver's name and version.
    pub driver: String,
    /// The sort of device.
    pub kind: DeviceKind,
    /// The Vulkan version as major, minor and patch.
    pub vulkan: [u32; 3],
    /// The most bytes that one dispatch can bind of one tensor.
    pub binding_bytes: usize,
    /// The alignment of a bound range's start, in bytes. Tensors themselves need none.
    pub binding_alignment: usize,
    /// The most tensors that one dispatch can bind.
    pub bindings: usize,
    /// The most bytes in one tensor.
    pub buffer_bytes: usize,
    /// The most threads in a workgroup.
    pub threads: usize,
    /// The shared memory of a workgroup, in bytes.
    pub shared_bytes: usize,
    /// The size that subgroups are pinned to, where they are used.
    pub subgroup_size: Option<usize>,
    /// Whether gradients may use float atomics.
    pub float_atomics: bool,
    /// Whether kernels may compute in f16.
    pub f16: bool,
    /// The side of the square f16 cooperative matrices with f32 sums, where they are used.
    pub cooperative_matrix: Option<usize>,
    /// The number of cores (NVIDIA's multiprocessors), where the driver tells it.
    pub cores: Option<usize>,
    /// Whether the resident recurrence may run. It is the default only where `cores` is known.
    pub resident: bool,
    /// The most loop turns that the driver lets one thread make, where it has such a cap.
    pub loop_turns: Option<usize>,
}

/// The least that Vulkan guarantees. Change its fields to plan for a device that is not here.
impl Default for Capabilities {
    fn default() -> Self {
        Self {
            name: "a described device".into(),
            driver: String::new(),
            kind: DeviceKind::Integrated,
            vulkan: [1, 2, 0],
            binding_bytes: 1 << 27,
            binding_alignment: 256,
            bindings: 4,
            buffer_bytes: 1 << 30,
            threads: 128,
            shared_bytes: 16 << 10,
            subgroup_size: None,
            float_atomics: false,
            f16: false,
            cooperative_matrix: None,
            cores: None,
            resident: false,
            loop_turns: None,
        }
    }
}

impl Capabilities {
    /// Whether plans may use a fast path.
    pub fn has(&self, path: FastPath) -> bool {
        match path {
            FastPath::FloatAtomics => self.float_atomics,
            FastPath::Subgroups => self.subgroup_size.is_some(),
            FastPath::CooperativeMatrix => self.cooperative_matrix.is_some(),
            FastPath::F16 => self.f16,
            FastPath::Resident => self.resident,
            _ => false,
        }
    }

    /// The same device without a fast path, and without those that are built on it.
    #[must_use]
    pub fn without(mut self, path: FastPath) -> Self {
        match path {
            FastPath::FloatAtomics => self.float_atomics = false,
            FastPath::Subgroups => self.subgroup_size = None,
            FastPath::CooperativeMatrix => self.cooperative_matrix = None,
            FastPath::F16 => self.f16 = false,
            FastPath::Resident => self.resident = false,
            _ => {}
        }
        self.resident &= self.subgroup_size.is_some();
        self.cooperative_matrix.take_if(|_| !self.f16 || self.subgroup_size.is_none());
        self
    }

    /// The features that a device needs for these capabilities.
    pub(super) fn features(&self) -> DeviceFeatures {
        DeviceFeatures {
            timeline_semaphore: true,
            subgroup_size_control: self.subgroup_size.is_some(),
            float_atomics: self.float_atomics,
            f16: self.f16,
            cooperative_matrix: self.cooperative_matrix.is_some(),
        }
    }

    /// `device` must belong to `instance`, and support `features`.
    pub(super) unsafe fn query(
        entry: &ash::Entry,
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
        features: DeviceFeatures,
    ) -> Result<Self> {
        let mut core_1_1 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut driver = vk::PhysicalDeviceDriverProperties::default();
        let mut sizes = vk::PhysicalDeviceSubgroupSizeControlProperties::default();
        let mut cores = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut buffers =
            vk::PhysicalDeviceMaintenance4Properties::default().max_buffer_size(u64::MAX);
        // SAFETY: the caller's promise; each structure is chained only where the device knows it.
        let properties = unsafe {
            let offered = offered_extensions(instance, device)?;
            let mut all = vk::PhysicalDeviceProperties2::default();
            if features.timeline_semaphore {
                all = all.push_next(&mut core_1_1).push_next(&mut driver);
            }
            if features.subgroup_size_control {
                all = all.push_next(&mut sizes);
            }
            if offered(khr::maintenance4::NAME) {
                all = all.push_next(&mut buffers);
            }
            if offered(nv::shader_sm_builtins::NAME) {
                all = all.push_next(&mut cores);
            }
            instance.get_physical_device_properties2(device, &mut all);
            all.properties
        };
        let subgroup_size =
            features.subgroup_size_control.then(|| subgroup_size(&core_1_1, &sizes)).flatten();
        let is_lavapipe = driver.driver_id == vk::DriverId::MESA_LLVMPIPE;
        // lavapipe offers its matrices with 16 lanes too, but crashes when it compiles them.
        let has_lanes = subgroup_size.is_some_and(|lanes| !is_lavapipe || lanes == 8);
        let cooperative_matrix = if features.cooperative_matrix && features.f16 && has_lanes {
            // SAFETY: the caller's promise, and the feature implies the extension.
            unsafe { matrix_side(entry, instance, device)? }
        } else {
            None
        };

        let text = |name: std::result::Result<&std::ffi::CStr, _>| {
            name.unwrap_or_default().to_string_lossy().into_owned()
        };
        let (limits, version) = (properties.limits, properties.api_version);
        let bindings = (limits.max_per_stage_descriptor_storage_buffers)
            .min(limits.max_descriptor_set_storage_buffers)
            .min(limits.max_per_stage_resources);
        let buffer_bytes = core_1_1.max_memory_allocation_size.min(buffers.max_buffer_size);
        let mut threads = limits
            .max_compute_work_group_invocations
            .min(limits.max_compute_work_group_size[0]) as usize;
        if let Some(size) = subgroup_size.filter(|&size| size != core_1_1.subgroup_size as usize) {
            // A pipeline that requires a subgroup size may have only so many subgroups.
            threads =
                threads.min(size.saturating_mul(sizes.max_compute_workgroup_subgroups as usize));
        }
        Ok(Self {
            name: text(properties.device_name_as_c_str()),
            driver: format!(
                "{} {}",
                text(driver.driver_name_as_c_str()),
                text(driver.driver_info_as_c_str())
            ),
            kind: match properties.device_type {
                vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
                vk::PhysicalDeviceType::CPU => DeviceKind::Cpu,
                _ => DeviceKind::Integrated,
            },
            vulkan: [
                vk::api_version_major(version),
                vk::api_version_minor(version),
                vk::api_version_patch(version),
            ],
            binding_bytes: limits.max_storage_buffer_range as usize,
            // At least 16, so that a tensor is aligned for vec4 loads in its binding as in its buffer.
            binding_alignment: limits.min_storage_buffer_offset_alignment.max(16) as usize,
            bindings: bindings as usize,
            buffer_bytes: buffer_bytes.try_into().unwrap_or(usize::MAX),
            threads,
            shared_bytes: limits.max_compute_shared_memory_size as usize,
            subgroup_size,
            float_atomics: features.float_atomics,
            f16: features.f16,
            cooperative_matrix,
            cores: Some(cores.shader_sm_count as usize).filter(|&count| count > 0),
            resident: subgroup_size.is_some(),
            // Mesa 22's lavapipe ends a shader's loops silently at this count.
            loop_turns: is_lavapipe.then_some(65_535),
        })
    }
}

/// 32 where the driver lets us choose it, since kernels are tuned for it, and its default otherwise.
fn subgroup_size(
    core: &vk::PhysicalDeviceVulkan11Properties<'_>,
    sizes: &vk::PhysicalDeviceSubgroupSizeControlProperties<'_>,
) -> Option<usize> {
    use vk::SubgroupFeatureFlags as Operations;
    let needed = Operations::BASIC
        | Operations::VOTE
        | Operations::ARITHMETIC
        | Operations::BALLOT
        | Operations::SHUFFLE
        | Operations::SHUFFLE_RELATIVE;
    let compute = vk::ShaderStageFlags::COMPUTE;
    let can_choose = sizes.required_subgroup_size_stages.contains(compute)
        && (sizes.min_subgroup_size..=sizes.max_subgroup_size).contains(&32);
    let size = if can_choose { 32 } else { core.subgroup_size as usize };
    let usable = core.subgroup_supported_operations.contains(needed)
        && core.subgroup_supported_stages.contains(compute);
    (usable && (4..=64).contains(&size)).then_some(size)
}

/// `device` must belong to `instance`, and offer `VK_KHR_cooperative_matrix`.
unsafe fn matrix_side(
    entry: &ash::Entry,
    instance: &ash::Instance,
    device: vk::PhysicalDevice,
) -> Result<Option<usize>> {
    use vk::ComponentTypeKHR as Type;
    let functions = khr::cooperative_matrix::Instance::new(entry, instance);
    // SAFETY: the caller's promise.
    let shapes = unsafe { functions.get_physical_device_cooperative_matrix_properties(device) }
        .map_err(|result| {
            Error::vulkan("vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR", result)
        })?;
    let offered = |side: u32| {
        shapes.iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                && [shape.a_type, shape.b_type] == [Type::FLOAT16; 2]
                && [shape.c_type, shape.result_type] == [Type::FLOAT32; 2]
                && shape.scope == vk::ScopeKHR::SUBGROUP
        })
    };
    Ok([16, 8].into_iter().find(|&side| offered(side)).map(|side| side as usize))
}
