//! Compute pipelines, made on first use and kept as long as the device.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use ash::vk;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use vkseq_shaders::Module;

use super::statistics::statistics;
use super::{Gpu, PipelineReport, pipeline_cache};
use crate::{Error, FastPath, Result};

/// A module's address. Names will not do, since two crates may choose the same.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ModuleId(usize);

impl ModuleId {
    pub fn of(module: &'static Module) -> Self {
        Self(std::ptr::from_ref(module).addr())
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Pipeline {
    pub(super) raw: vk::Pipeline,
    pub(super) layout: vk::PipelineLayout,
    pub(super) set_layout: vk::DescriptorSetLayout,
}

pub(super) struct Pipelines {
    cache: vk::PipelineCache,
    owns_cache: bool,
    /// By module, then by specialisation constants and linked code.
    made: Mutex<FxHashMap<ModuleId, FxHashMap<Vec<u32>, Pipeline>>>,
}

impl Pipelines {
    pub fn new(
        device: &ash::Device,
        theirs: Option<vk::PipelineCache>,
        saved: Option<&[u8]>,
    ) -> Result<Self> {
        let mut info = vk::PipelineCacheCreateInfo::default();
        if let Some(data @ [_, ..]) = saved.map(pipeline_cache::unseal) {
            info = info.initial_data(data);
        }
        let cache = match theirs {
            Some(cache) => cache,
            // SAFETY: the checksum shows that the data is as a driver wrote it.
            None => unsafe { device.create_pipeline_cache(&info, None) }
                .map_err(|result| Error::vulkan("vkCreatePipelineCache", result))?,
        };
        Ok(Self { cache, owns_cache: theirs.is_none(), made: Mutex::default() })
    }

    /// No work may still use a pipeline.
    pub unsafe fn destroy(self, device: &ash::Device) {
        // SAFETY: the caller's promise.
        unsafe {
            let all = self.made.into_inner().into_values().flat_map(FxHashMap::into_values);
            all.for_each(|pipeline| pipeline.destroy(device));
            if self.owns_cache {
                device.destroy_pipeline_cache(self.cache, None);
            }
        }
    }
}

impl Pipeline {
    /// Null handles are allowed, so a half-made pipeline can be destroyed too.
    unsafe fn destroy(self, device: &ash::Device) {
        // SAFETY: the caller promises that nothing uses them.
        unsafe {
            device.destroy_pipeline(self.raw, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}

impl Gpu {
    /// The recorder has checked the module's needs and sizes against the capabilities. `key` has the
    /// specialisation constants, and then so many words of code to link.
    pub fn pipeline(
        &self,
        module: &'static Module,
        key: &[u32],
        linked: usize,
    ) -> Result<Pipeline> {
        let id = ModuleId::of(module);
        if let Some(&found) = self.pipelines.made.lock().get(&id).and_then(|all| all.get(key)) {
            return Ok(found);
        }
        let (constants, linked) = key.split_at(key.len() - linked);
        // Compiling is slow, so it is done outside the lock, and a thread that loses the race discards its own.
        let (mut fresh, start) = (Pipeline::default(), Instant::now());
        let kept = self.compile(module, constants, linked, &mut fresh).map(|()| {
            match self.pipelines.made.lock().entry(id).or_default().entry(key.to_vec()) {
                Entry::Occupied(other) => *other.get(),
                Entry::Vacant(slot) => {
                    self.usage.lock().pipelines += 1;
                    self.report(module, [constants, linked], fresh, start.elapsed());
                    *slot.insert(std::mem::take(&mut fresh))
                }
            }
        });
        // SAFETY: whatever is still in `fresh` was never shared.
        unsafe { fresh.destroy(&self.raw) };
        kept
    }

    fn report(
        &self,
        module: &Module,
        [constants, linked]: [&[u32]; 2],
        made: Pipeline,
        compile_time: Duration,
    ) {
        let Some(reports) = &self.reports else { return };
        // SAFETY: where the device has these functions, `compile` has asked it to capture statistics.
        let told =
            self.statistics.as_ref().map(|functions| unsafe { statistics(functions, made.raw) });
        reports.lock().push(PipelineReport {
            kernel: module.name,
            constants: constants.to_vec(),
            formula: (!linked.is_empty()).then(|| FxBuildHasher.hash_one(linked)),
            compile_time,
            statistics: told.unwrap_or_default(),
        });
    }

    /// An application's cache keeps its own name.
    pub(super) fn name_pipeline_cache(&self) {
        if self.pipelines.owns_cache {
            self.name(self.pipelines.cache, "pipeline cache");
        }
    }

    pub fn saved_pipeline_cache(&self) -> Result<Vec<u8>> {
        // SAFETY: the cache is alive and synchronises itself.
        let data = unsafe { self.raw.get_pipeline_cache_data(self.pipelines.cache) };
        Ok(pipeline_cache::seal(&data.map_err(self.failed("vkGetPipelineCacheData"))?))
    }

    fn compile(
        &self,
        module: &Module,
        constants: &[u32],
        linked: &[u32],
        into: &mut Pipeline,
    ) -> Result<()> {
        self.make_layouts(module, into)?;
        let mut code = super::spirv::words(module.spirv);
        if !linked.is_empty() {
            super::link::link(&mut code, linked);
        }
        super::spirv::round_like_f16(&mut code, self.rounded_like_f16);
        if self.emulates_matrices {
            super::spirv::leave_matrices_rolled(&mut code);
        }
        if self.freezes_constants {
            super::spirv::freeze(&mut code, constants);
        }
        // SAFETY: the build validated our code, and `Recorder::dispatch` was promised that of others.
        let shader = unsafe {
            self.raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None)
        }
        .map_err(self.failed("vkCreateShaderModule"))?;
        self.name(shader, module.name);

        let entry = |id| vk::SpecializationMapEntry { constant_id: id, offset: 4 * id, size: 4 };
        let entries: Vec<_> = (0..constants.len() as u32).map(entry).collect();
        let specialisation = vk::SpecializationInfo::default()
            .map_entries(&entries)
            .data(bytemuck::cast_slice(constants));
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(shader)
            .name(module.entry_point);
        if !constants.is_empty() {
            stage = stage.specialization_info(&specialisation);
        }
        let mut pinned = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        if needs_full_subgroups(module) {
            stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            if let Some(size) = self.pinned_subgroup_size {
                pinned.required_subgroup_size = size;
                stage = stage.push_next(&mut pinned);
            }
        }
        let mut info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(into.layout);
        let mut unchecked = vk::PipelineRobustnessCreateInfoEXT::default()
            .storage_buffers(vk::PipelineRobustnessBufferBehaviorEXT::DISABLED)
            .uniform_buffers(vk::PipelineRobustnessBufferBehaviorEXT::DISABLED);
        if self.omits_bounds_checks {
            info = info.push_next(&mut unchecked);
        }
        if self.statistics.is_some() {
            info = info.flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR);
        }
        // SAFETY: all that `info` points to is alive, and a pipeline does not need its module afterwards.
        let created = unsafe {
            let created = self.raw.create_compute_pipelines(self.pipelines.cache, &[info], None);
            self.raw.destroy_shader_module(shader, None);
            created
        };
        into.raw =
            created.map_err(|(_, result)| self.failed("vkCreateComputePipelines")(result))?[0];
        self.name(into.raw, &format!("{} {constants:?}", module.name));
        Ok(())
    }

    fn make_layouts(&self, module: &Module, into: &mut Pipeline) -> Result<()> {
        let stage = vk::ShaderStageFlags::COMPUTE;
        let storage = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(stage);
        let bindings: Vec<_> =
            module.bindings.iter().map(|binding| storage.binding(binding.slot)).collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: the slots are distinct.
        into.set_layout = unsafe { self.raw.create_descriptor_set_layout(&info, None) }
            .map_err(self.failed("vkCreateDescriptorSetLayout"))?;
        self.name(into.set_layout, module.name);

        let sets = [into.set_layout];
        let push = Vec::from_iter((module.push_words > 0).then_some(vk::PushConstantRange {
            stage_flags: stage,
            offset: 0,
            size: 4 * module.push_words as u32,
        }));
        let info =
            vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&push);
        // SAFETY: the recorder keeps push constants within the size that every device has.
        into.layout = unsafe { self.raw.create_pipeline_layout(&info, None) }
            .map_err(self.failed("vkCreatePipelineLayout"))?;
        self.name(into.layout, module.name);
        Ok(())
    }
}

pub(crate) fn needs_full_subgroups(module: &Module) -> bool {
    module
        .needs
        .iter()
        .any(|path| matches!(path, FastPath::Subgroups | FastPath::CooperativeMatrix))
}
