//! From what a driver says to what plans may count on, with all that is known of single drivers.

use std::ffi::CStr;

use ash::{amd, arm, khr, nv, vk};

use super::features::offered_extensions;
use super::{Capabilities, DeviceFeatures, DeviceKind};
use crate::architecture::Polling;
use crate::{Architecture, Error, Result};

// PCI's numbers for them.
const AMD: u32 = 0x1002;
const NVIDIA: u32 = 0x10de;
const INTEL: u32 = 0x8086;

/// A driver's answers. Those to questions that it does not know are zero.
#[derive(Default)]
pub(super) struct Properties {
    pub all: vk::PhysicalDeviceProperties,
    core_1_1: vk::PhysicalDeviceVulkan11Properties<'static>,
    core_1_2: vk::PhysicalDeviceVulkan12Properties<'static>,
    sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    buffers: vk::PhysicalDeviceMaintenance4Properties<'static>,
    dots: vk::PhysicalDeviceShaderIntegerDotProductProperties<'static>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    amd: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    arm: vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM<'static>,
}

impl Capabilities {
    /// `device` must belong to `instance`, and support `features`.
    pub(super) unsafe fn query(
        entry: &ash::Entry,
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
        features: DeviceFeatures,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let properties = unsafe { Properties::query(instance, device, features)? };
        let mut capabilities = properties.capabilities(features);
        if features.cooperative_matrix && properties.has_real_matrices(&capabilities) {
            // SAFETY: the caller's promise, and the feature implies the extension.
            capabilities.cooperative_matrix = unsafe { matrix_side(entry, instance, device)? };
        }
        Ok(capabilities)
    }
}

impl Properties {
    /// `device` must belong to `instance`, and support `features`.
    pub unsafe fn query(
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
        features: DeviceFeatures,
    ) -> Result<Self> {
        let (mut own, mut all) = (Self::default(), vk::PhysicalDeviceProperties2::default());
        own.buffers.max_buffer_size = u64::MAX;
        // SAFETY: the caller's promise.
        let offered = unsafe { offered_extensions(instance, device)? };
        let questions: [(bool, &mut dyn vk::ExtendsPhysicalDeviceProperties2); _] = [
            (features.timeline_semaphore, &mut own.core_1_1),
            (features.timeline_semaphore, &mut own.core_1_2),
            (features.subgroup_size_control, &mut own.sizes),
            (offered(khr::maintenance4::NAME), &mut own.buffers),
            (offered(khr::shader_integer_dot_product::NAME), &mut own.dots),
            (offered(nv::shader_sm_builtins::NAME), &mut own.nvidia),
            (offered(amd::shader_core_properties2::NAME), &mut own.amd),
            (offered(arm::shader_core_builtins::NAME), &mut own.arm),
        ];
        for (_, answer) in questions.into_iter().filter(|(is_known, _)| *is_known) {
            all = all.push_next(answer);
        }
        // SAFETY: the caller's promise; each structure is chained only where the device knows it.
        unsafe { instance.get_physical_device_properties2(device, &mut all) };
        own.all = all.properties;
        Ok(own)
    }

    /// The other sizes of floats that must be rounded to nearest if f16 is, unless the device cannot.
    pub fn rounded_like_f16(&self) -> Option<&'static [u32]> {
        let floats = &self.core_1_2;
        let others: &[u32] = match floats.rounding_mode_independence {
            vk::ShaderFloatControlsIndependence::ALL => &[],
            vk::ShaderFloatControlsIndependence::TYPE_32_ONLY => &[64],
            _ => &[32, 64],
        };
        // Only a size that can be given a rounding mode can differ in it.
        let others = match floats.shader_rounding_mode_rte_float64 {
            vk::TRUE => others,
            _ => others.strip_suffix(&[64]).unwrap_or(others),
        };
        let has_all = floats.shader_rounding_mode_rte_float16 == vk::TRUE
            && (floats.shader_rounding_mode_rte_float32 == vk::TRUE || !others.contains(&32));
        has_all.then_some(others)
    }

    /// SwiftShader optimises without looking at specialisation constants. It would inline every
    /// activation at every call in every cell, which takes tens of gigabytes.
    pub fn keeps_dead_branches(&self) -> bool {
        self.core_1_2.driver_id == vk::DriverId::GOOGLE_SWIFTSHADER
    }

    /// Without cooperative matrices, which take a question of their own.
    fn capabilities(&self, features: DeviceFeatures) -> Capabilities {
        let Self { all, core_1_1, core_1_2, .. } = self;
        let text = |name: std::result::Result<&CStr, _>| {
            name.unwrap_or_default().to_string_lossy().into_owned()
        };
        let (limits, version) = (all.limits, all.api_version);
        let bindings = (limits.max_per_stage_descriptor_storage_buffers)
            .min(limits.max_descriptor_set_storage_buffers)
            .min(limits.max_per_stage_resources);
        let buffer_bytes = core_1_1.max_memory_allocation_size.min(self.buffers.max_buffer_size);
        let subgroup_size = self.subgroup_size().filter(|_| features.subgroup_size_control);
        // A pipeline that requires a subgroup size may have only so many subgroups.
        let pinned_threads = subgroup_size
            .filter(|_| self.has_several_sizes())
            .map(|size| self.sizes.max_compute_workgroup_subgroups.saturating_mul(size as u32));
        let threads = (limits.max_compute_work_group_invocations)
            .min(limits.max_compute_work_group_size[0])
            .min(pinned_threads.unwrap_or(u32::MAX));
        // The product of AMD's first extension would count the units that are switched off too.
        let cores = (self.nvidia.shader_sm_count)
            .max(self.amd.active_compute_unit_count)
            .max(self.arm.shader_core_count);
        Capabilities {
            name: text(all.device_name_as_c_str()),
            driver: format!(
                "{} {}",
                text(core_1_2.driver_name_as_c_str()),
                text(core_1_2.driver_info_as_c_str())
            ),
            kind: match all.device_type {
                vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
                vk::PhysicalDeviceType::CPU => DeviceKind::Cpu,
                _ => DeviceKind::Integrated,
            },
            architecture: self.architecture(),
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
            threads: threads as usize,
            shared_bytes: limits.max_compute_shared_memory_size as usize,
            subgroup_size,
            float_atomics: features.float_atomics,
            // Left to itself Turing rounds toward zero, and an overflow would hide from loss scaling.
            f16: features.f16 && self.rounded_like_f16().is_some(),
            cooperative_matrix: None,
            cores: (cores > 0).then_some(cores as usize),
            resident: subgroup_size.is_some(),
            // Mesa 22's lavapipe ends a shader's loops silently at this count.
            loop_turns: self.is_lavapipe().then_some(65_535),
            resident_in_turn: false,
        }
    }

    fn architecture(&self) -> Architecture {
        use vk::DriverId as Driver;
        let family = match self.all.vendor_id {
            _ if self.all.device_type == vk::PhysicalDeviceType::CPU => Architecture::CPU,
            // Metal's scheduling is not the hardware's own.
            _ if self.core_1_2.driver_id == Driver::MOLTENVK => Architecture::OTHER_GPU,
            NVIDIA => Architecture::NVIDIA,
            AMD => Architecture::AMD,
            INTEL => Architecture::INTEL,
            _ => Architecture::OTHER_GPU,
        };
        match self.core_1_2.driver_id {
            Driver::NVIDIA_PROPRIETARY | Driver::MESA_RADV | Driver::MESA_LLVMPIPE => {
                Architecture { polling: Polling::Volatile, exp_keeps_nan: true, ..family }
            }
            _ => family,
        }
    }

    fn is_lavapipe(&self) -> bool {
        self.core_1_2.driver_id == vk::DriverId::MESA_LLVMPIPE
    }

    /// Whether a pipeline must require its subgroup size. The default too is only a hint then.
    pub fn has_several_sizes(&self) -> bool {
        self.sizes.min_subgroup_size != self.sizes.max_subgroup_size
    }

    /// Only a size that can be pinned, or that cannot vary. A wrong one would give wrong sums silently.
    fn subgroup_size(&self) -> Option<usize> {
        use vk::SubgroupFeatureFlags as Operations;
        let needed = Operations::BASIC
            | Operations::VOTE
            | Operations::ARITHMETIC
            | Operations::BALLOT
            | Operations::SHUFFLE
            | Operations::SHUFFLE_RELATIVE;
        let (compute, sizes) = (vk::ShaderStageFlags::COMPUTE, &self.sizes);
        let is_sure =
            !self.has_several_sizes() || sizes.required_subgroup_size_stages.contains(compute);
        let size = (self.architecture().lanes)
            .max(sizes.min_subgroup_size as usize)
            .min(sizes.max_subgroup_size as usize);
        let is_usable = self.core_1_1.subgroup_supported_operations.contains(needed)
            && self.core_1_1.subgroup_supported_stages.contains(compute);
        (is_sure && is_usable && (4..=64).contains(&size)).then_some(size)
    }

    /// lavapipe takes up to seven times as long to compile them where their loops are unrolled.
    pub fn emulates_matrices(&self) -> bool {
        self.core_1_2.driver_id == vk::DriverId::MESA_LLVMPIPE
    }

    /// Whether to believe an offer of cooperative matrices, and to ask for their shapes at all.
    fn has_real_matrices(&self, capabilities: &Capabilities) -> bool {
        let Some(lanes) = capabilities.subgroup_size.filter(|_| capabilities.f16) else {
            return false;
        };
        // AMD's own drivers have offered them without the hardware, and crashed when asked. They came
        // with RDNA3, as did this instruction.
        let has_mixed_dots =
            self.dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE;
        match self.core_1_2.driver_id {
            vk::DriverId::AMD_PROPRIETARY | vk::DriverId::AMD_OPEN_SOURCE => has_mixed_dots,
            // It offers them with 16 lanes too, but crashes when it compiles them.
            vk::DriverId::MESA_LLVMPIPE => lanes == 8,
            // A kernel may take 8 lanes with matrices for lavapipe's, which need no barrier.
            _ => lanes > 8,
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(vendor: u32, driver: vk::DriverId, sizes: [u32; 2], can_pin: bool) -> Properties {
        let (mut own, compute) = (Properties::default(), vk::ShaderStageFlags::COMPUTE);
        (own.all.vendor_id, own.core_1_2.driver_id) = (vendor, driver);
        own.all.limits.max_compute_work_group_invocations = 1024;
        own.all.limits.max_compute_work_group_size = [1024; 3];
        own.core_1_1.subgroup_size = 32;
        own.core_1_1.subgroup_supported_operations = vk::SubgroupFeatureFlags::from_raw(0xff);
        own.core_1_1.subgroup_supported_stages = compute;
        own.core_1_2.shader_rounding_mode_rte_float16 = vk::TRUE;
        [own.sizes.min_subgroup_size, own.sizes.max_subgroup_size] = sizes;
        own.sizes.max_compute_workgroup_subgroups = 64;
        own.sizes.required_subgroup_size_stages =
            if can_pin { compute } else { Default::default() };
        own
    }

    fn with_all_features(properties: &Properties) -> Capabilities {
        let mut features = DeviceFeatures::required();
        (features.subgroup_size_control, features.f16) = (true, true);
        properties.capabilities(features)
    }

    #[test]
    fn subgroups_are_used_only_at_a_size_that_is_sure() {
        use vk::DriverId as Driver;
        for (properties, lanes, threads) in [
            (gpu(INTEL, Driver::INTEL_OPEN_SOURCE_MESA, [8, 32], true), Some(8), 512),
            (gpu(INTEL, Driver::INTEL_OPEN_SOURCE_MESA, [16, 32], true), Some(16), 1024),
            (gpu(INTEL, Driver::MOLTENVK, [8, 32], false), None, 1024),
            (gpu(AMD, Driver::MOLTENVK, [32, 64], false), None, 1024),
            (gpu(AMD, Driver::MESA_RADV, [32, 64], true), Some(32), 1024),
            (gpu(AMD, Driver::MESA_RADV, [64, 64], false), Some(64), 1024),
        ] {
            let device = with_all_features(&properties);
            assert_eq!((device.subgroup_size, device.threads), (lanes, threads));
            assert_eq!(device.resident, lanes.is_some());
        }
    }

    #[test]
    fn resident_is_the_default_on_amd_and_not_on_arm() {
        let mut radeon = gpu(AMD, vk::DriverId::MESA_RADV, [32, 64], true);
        let mut mali = gpu(0x13b5, vk::DriverId::ARM_PROPRIETARY, [16, 16], true);
        (radeon.amd.active_compute_unit_count, mali.arm.shader_core_count) = (84, 10);
        let [radeon, mali] = [&radeon, &mali].map(with_all_features);
        assert_eq!((radeon.cores, radeon.resides_by_default()), (Some(84), true));
        assert_eq!((mali.cores, mali.resides_by_default()), (Some(10), false));
    }

    #[test]
    fn only_known_drivers_poll_without_atomics() {
        use vk::DriverId as Driver;
        for (vendor, driver, polling) in [
            (NVIDIA, Driver::NVIDIA_PROPRIETARY, Polling::Volatile),
            (NVIDIA, Driver::MESA_NVK, Polling::Atomic),
            (AMD, Driver::AMD_PROPRIETARY, Polling::Atomic),
            (INTEL, Driver::INTEL_OPEN_SOURCE_MESA, Polling::ReadModifyWrite),
        ] {
            assert_eq!(gpu(vendor, driver, [32, 32], true).architecture().polling, polling);
        }
    }

    #[test]
    fn amd_is_believed_about_matrices_from_rdna3() {
        let mut radeon = gpu(AMD, vk::DriverId::AMD_PROPRIETARY, [32, 64], true);
        assert!(!radeon.has_real_matrices(&with_all_features(&radeon)));
        radeon.dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated = vk::TRUE;
        assert!(radeon.has_real_matrices(&with_all_features(&radeon)));
    }

    #[test]
    fn f16_needs_rounding_to_nearest() {
        let mut properties = gpu(NVIDIA, vk::DriverId::NVIDIA_PROPRIETARY, [32, 32], true);
        assert!(with_all_features(&properties).f16);
        properties.core_1_2.shader_rounding_mode_rte_float16 = vk::FALSE;
        assert!(!with_all_features(&properties).f16);
    }

    #[test]
    fn floats_that_share_their_rounding_with_f16_get_it_too() {
        use vk::ShaderFloatControlsIndependence as Independence;
        let others = |independence, [f32, f64]: [bool; 2]| {
            let mut properties = gpu(INTEL, vk::DriverId::INTEL_OPEN_SOURCE_MESA, [8, 32], true);
            properties.core_1_2.rounding_mode_independence = independence;
            properties.core_1_2.shader_rounding_mode_rte_float32 = f32.into();
            properties.core_1_2.shader_rounding_mode_rte_float64 = f64.into();
            properties.rounded_like_f16()
        };
        assert_eq!(others(Independence::ALL, [true; 2]), Some(&[][..]));
        assert_eq!(others(Independence::TYPE_32_ONLY, [true; 2]), Some(&[64][..]));
        assert_eq!(others(Independence::NONE, [true; 2]), Some(&[32, 64][..]));
        assert_eq!(others(Independence::NONE, [true, false]), Some(&[32][..]));
        assert_eq!(others(Independence::NONE, [false, true]), None);
    }
}
