//! The handshake with an application that makes its own device: what to enable, and what it did.

use std::ffi::{CStr, c_void};
use std::mem::offset_of;

use ash::vk::TaggedStructure;
use ash::{ext, khr, vk};

use crate::{DeviceOptions, Error, FastPath, Result};

/// The device features that vkseq can use. Only `timeline_semaphore` is required.
///
/// Ask [`supported`](Self::supported), switch off what you do not want, and enable the rest with
/// [`extensions`](Self::extensions) and [`chain`](Self::chain). If you enable `vulkanMemoryModel` for
/// yourself, enable `vulkanMemoryModelDeviceScope` too, since vkseq's atomics have that scope.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceFeatures {
    /// Required: `timelineSemaphore`.
    pub timeline_semaphore: bool,
    /// `subgroupSizeControl` and `computeFullSubgroups`, of `VK_EXT_subgroup_size_control` or
    /// Vulkan 1.3. The subgroup and resident kernels need them.
    pub subgroup_size_control: bool,
    /// `shaderBufferFloat32Atomics` and `shaderBufferFloat32AtomicAdd`, of
    /// `VK_EXT_shader_atomic_float`.
    pub float_atomics: bool,
    /// `shaderFloat16`, `storageBuffer16BitAccess` and `uniformAndStorageBuffer16BitAccess`.
    pub f16: bool,
    /// `cooperativeMatrix` of `VK_KHR_cooperative_matrix`, with `vulkanMemoryModel` and
    /// `vulkanMemoryModelDeviceScope`.
    pub cooperative_matrix: bool,
    /// `pipelineExecutableInfo` of `VK_KHR_pipeline_executable_properties`. Only
    /// [`DeviceOptions::statistics`](crate::DeviceOptions::statistics) uses it.
    pub pipeline_statistics: bool,
    /// `pipelineRobustness` of `VK_EXT_pipeline_robustness` or Vulkan 1.4. With it, no pipeline that
    /// vkseq makes checks the bounds of buffers. NVIDIA's driver otherwise does, on any device.
    pub pipeline_robustness: bool,
}

/// A feature bit's place: a structure's type and a byte offset in it.
type Place = (vk::StructureType, usize);

/// One feature of [`DeviceFeatures`] in Vulkan's terms.
struct Feature {
    field: fn(&mut DeviceFeatures) -> &mut bool,
    extension: Option<&'static CStr>,
    /// Each bit's own structure first, then the per-version structure that also has it.
    bits: &'static [&'static [Place]],
}

macro_rules! bit {
    ($field:ident in $($structure:ident),+) => {
        &[$((vk::$structure::STRUCTURE_TYPE, offset_of!(vk::$structure<'static>, $field))),+]
    };
}

/// The 19th bit of `VkPhysicalDeviceVulkan14Features`, which ash does not have.
const PIPELINE_ROBUSTNESS_IN_1_4: Place =
    (vk::StructureType::from_raw(55), offset_of!(Link, bits) + 18 * size_of::<vk::Bool32>());

#[rustfmt::skip]
const FEATURES: [Feature; 7] = [
    Feature { field: |all| &mut all.timeline_semaphore, extension: None, bits: &[
        bit!(timeline_semaphore in PhysicalDeviceTimelineSemaphoreFeatures, PhysicalDeviceVulkan12Features),
    ] },
    Feature { field: |all| &mut all.subgroup_size_control, extension: Some(ext::subgroup_size_control::NAME), bits: &[
        bit!(subgroup_size_control in PhysicalDeviceSubgroupSizeControlFeatures, PhysicalDeviceVulkan13Features),
        bit!(compute_full_subgroups in PhysicalDeviceSubgroupSizeControlFeatures, PhysicalDeviceVulkan13Features),
    ] },
    Feature { field: |all| &mut all.float_atomics, extension: Some(ext::shader_atomic_float::NAME), bits: &[
        bit!(shader_buffer_float32_atomics in PhysicalDeviceShaderAtomicFloatFeaturesEXT),
        bit!(shader_buffer_float32_atomic_add in PhysicalDeviceShaderAtomicFloatFeaturesEXT),
    ] },
    Feature { field: |all| &mut all.f16, extension: None, bits: &[
        bit!(shader_float16 in PhysicalDeviceShaderFloat16Int8Features, PhysicalDeviceVulkan12Features),
        bit!(storage_buffer16_bit_access in PhysicalDevice16BitStorageFeatures, PhysicalDeviceVulkan11Features),
        bit!(uniform_and_storage_buffer16_bit_access in PhysicalDevice16BitStorageFeatures, PhysicalDeviceVulkan11Features),
    ] },
    Feature { field: |all| &mut all.cooperative_matrix, extension: Some(khr::cooperative_matrix::NAME), bits: &[
        bit!(cooperative_matrix in PhysicalDeviceCooperativeMatrixFeaturesKHR),
        bit!(vulkan_memory_model in PhysicalDeviceVulkanMemoryModelFeatures, PhysicalDeviceVulkan12Features),
        bit!(vulkan_memory_model_device_scope in PhysicalDeviceVulkanMemoryModelFeatures, PhysicalDeviceVulkan12Features),
    ] },
    Feature { field: |all| &mut all.pipeline_statistics, extension: Some(khr::pipeline_executable_properties::NAME), bits: &[
        bit!(pipeline_executable_info in PhysicalDevicePipelineExecutablePropertiesFeaturesKHR),
    ] },
    Feature { field: |all| &mut all.pipeline_robustness, extension: Some(ext::pipeline_robustness::NAME), bits: &[
        &[bit!(pipeline_robustness in PhysicalDevicePipelineRobustnessFeaturesEXT)[0], PIPELINE_ROBUSTNESS_IN_1_4],
    ] },
];

impl DeviceFeatures {
    /// The least that vkseq runs with.
    pub fn required() -> Self {
        Self { timeline_semaphore: true, ..Self::default() }
    }

    /// All that a device offers and vkseq can use. A device older than Vulkan 1.2 offers nothing.
    ///
    /// # Safety
    /// `device` belongs to `instance`, which was made for Vulkan 1.2 or later.
    pub unsafe fn supported(instance: &ash::Instance, device: vk::PhysicalDevice) -> Result<Self> {
        // SAFETY: the caller's promise; the chain holds only structures of offered extensions.
        unsafe {
            if instance.get_physical_device_properties(device).api_version < vk::API_VERSION_1_2 {
                return Ok(Self::default());
            }
            let offered = offered_extensions(instance, device)?;
            let asked = Self::from_fn(|feature| feature.extension.is_none_or(&offered));
            let mut chain = asked.chain();
            let head = chain.attach(vk::DeviceCreateInfo::default()).p_next.cast_mut();
            let mut answers = vk::PhysicalDeviceFeatures2 { p_next: head, ..Default::default() };
            instance.get_physical_device_features2(device, &mut answers);
            Ok(Self::set_in(head))
        }
    }

    /// What a device made from `info` really has enabled.
    ///
    /// # Safety
    /// The `p_next` chain of `info` is valid.
    pub unsafe fn enabled_by(info: &vk::DeviceCreateInfo<'_>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::set_in(info.p_next) }
    }

    /// The device extensions to enable for these features.
    pub fn extensions(&self) -> Vec<&'static CStr> {
        self.chosen().filter_map(|feature| feature.extension).collect()
    }

    /// The structures that enable these features.
    pub fn chain(&self) -> FeatureChain {
        let bits = self.chosen().flat_map(|feature| feature.bits);
        FeatureChain(bits.map(|&places| (places, Link::new(places[0].0))).collect())
    }

    /// Without what the options rule out, so that the driver is never asked about that.
    pub(super) fn allowed_by(self, options: &DeviceOptions) -> Self {
        let bases = [FastPath::CooperativeMatrix, FastPath::F16, FastPath::Subgroups];
        Self {
            cooperative_matrix: self.cooperative_matrix
                && !bases.iter().any(|path| options.without.contains(path)),
            pipeline_statistics: self.pipeline_statistics && options.statistics,
            ..self
        }
    }

    fn chosen(mut self) -> impl Iterator<Item = &'static Feature> {
        const ALL: &[Feature] = &FEATURES;
        ALL.iter().filter(move |feature| *(feature.field)(&mut self))
    }

    fn from_fn(has: impl Fn(&Feature) -> bool) -> Self {
        let mut all = Self::default();
        for feature in &FEATURES {
            *(feature.field)(&mut all) = has(feature);
        }
        all
    }

    unsafe fn set_in(chain: *const c_void) -> Self {
        // SAFETY: the caller passes a valid chain, and `find` points into one of its structures.
        let is_set = |places| unsafe { find(chain, places).is_some_and(|bit| *bit != vk::FALSE) };
        Self::from_fn(|feature| feature.bits.iter().all(|&places| is_set(places)))
    }
}

/// Feature structures for a `VkDeviceCreateInfo`, from [`DeviceFeatures::chain`].
pub struct FeatureChain(Vec<(&'static [Place], Link)>);

/// Room for any of the feature structures above.
#[repr(C)]
struct Link {
    s_type: vk::StructureType,
    p_next: *const c_void,
    bits: [vk::Bool32; 16],
}

impl Link {
    fn new(s_type: vk::StructureType) -> Self {
        Self { s_type, p_next: std::ptr::null(), bits: [vk::FALSE; 16] }
    }
}

impl FeatureChain {
    /// Enables the features in `info`. Call it after pushing your own structures: where one of them
    /// has the bit, such as `PhysicalDeviceVulkan12Features`, the bit is set there, since Vulkan
    /// forbids naming a feature twice.
    ///
    /// # Safety
    /// The `p_next` chain of `info` is valid and writable, as ash's `push_next` leaves it.
    pub unsafe fn attach<'a>(
        &'a mut self,
        mut info: vk::DeviceCreateInfo<'a>,
    ) -> vk::DeviceCreateInfo<'a> {
        for (places, link) in &mut self.0 {
            // SAFETY: the caller's promise; the links that we add live for `'a`.
            unsafe {
                if find(info.p_next, places).is_none() {
                    link.p_next = info.p_next;
                    info.p_next = std::ptr::from_mut(link).cast();
                }
                if let Some(bit) = find(info.p_next, places) {
                    *bit = vk::TRUE;
                }
            }
        }
        info
    }
}

/// The bit at the first of `places` whose structure is in the chain.
unsafe fn find(chain: *const c_void, places: &[Place]) -> Option<*mut vk::Bool32> {
    let mut link = chain.cast::<vk::BaseOutStructure<'_>>().cast_mut();
    while !link.is_null() {
        // SAFETY: the caller passes a valid chain, and an offset belongs to its structure's type.
        unsafe {
            if let Some(&(_, offset)) = places.iter().find(|&&(kind, _)| kind == (*link).s_type) {
                return Some(link.byte_add(offset).cast());
            }
            link = (*link).p_next;
        }
    }
    None
}

/// A test of whether the device offers an extension. `device` must belong to `instance`.
pub(super) unsafe fn offered_extensions(
    instance: &ash::Instance,
    device: vk::PhysicalDevice,
) -> Result<impl Fn(&CStr) -> bool> {
    // SAFETY: the caller's promise.
    let all = unsafe { instance.enumerate_device_extension_properties(device) }
        .map_err(|result| Error::vulkan("vkEnumerateDeviceExtensionProperties", result))?;
    Ok(move |name: &CStr| all.iter().any(|found| found.extension_name_as_c_str() == Ok(name)))
}
