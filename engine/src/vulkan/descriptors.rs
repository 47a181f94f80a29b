use std::sync::Arc;

use ash::vk;
use vkseq_shaders::Module;

use super::{Gpu, Pipeline};
use crate::Result;

/// The descriptor sets of one recording. Each is written once, so none changes while in use.
pub(crate) struct DescriptorPool {
    gpu: Arc<Gpu>,
    raw: vk::DescriptorPool,
    sets: usize,
    descriptors: usize,
}

impl DescriptorPool {
    pub fn new(gpu: &Arc<Gpu>, sets: usize, descriptors: usize) -> Result<Self> {
        let (sets, descriptors) = (sets.max(1), descriptors.max(1));
        let sizes = [vk::DescriptorPoolSize {
            ty: vk::DescriptorType::STORAGE_BUFFER,
            descriptor_count: descriptors as u32,
        }];
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(sets as u32).pool_sizes(&sizes);
        // SAFETY: neither count is zero.
        let raw = unsafe { gpu.raw.create_descriptor_pool(&info, None) }
            .map_err(gpu.failed("vkCreateDescriptorPool"))?;
        gpu.name(raw, "descriptors");
        Ok(Self { gpu: gpu.clone(), raw, sets, descriptors })
    }

    /// An empty pool with at least this room. The work that used the sets must have finished.
    pub fn recycled(self, sets: usize, descriptors: usize) -> Result<Self> {
        if sets > self.sets || descriptors > self.descriptors {
            return Self::new(&self.gpu, sets.max(self.sets), descriptors.max(self.descriptors));
        }
        // SAFETY: we own the pool, and only a retired recording gives its pool back.
        unsafe {
            self.gpu.raw.reset_descriptor_pool(self.raw, vk::DescriptorPoolResetFlags::empty())
        }
        .map_err(self.gpu.failed("vkResetDescriptorPool"))?;
        Ok(self)
    }

    /// A set with one range for each of the module's bindings.
    pub fn write(
        &mut self,
        module: &Module,
        pipeline: &Pipeline,
        ranges: &[vk::DescriptorBufferInfo],
    ) -> Result<vk::DescriptorSet> {
        let layouts = [pipeline.set_layout];
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(self.raw)
            .set_layouts(&layouts);
        // SAFETY: `&mut self` locks the pool.
        let set = unsafe { self.gpu.raw.allocate_descriptor_sets(&info) }
            .map_err(self.gpu.failed("vkAllocateDescriptorSets"))?[0];
        let storage = vk::WriteDescriptorSet::default()
            .dst_set(set)
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
        let writes: Vec<_> = (module.bindings.iter().zip(ranges))
            .map(|(binding, range)| {
                storage.dst_binding(binding.slot).buffer_info(std::slice::from_ref(range))
            })
            .collect();
        let _no_renaming = self.gpu.renaming.read();
        // SAFETY: the set is new, and the recorder made each range aligned, inside its buffer and within the limit.
        unsafe { self.gpu.raw.update_descriptor_sets(&writes, &[]) };
        self.gpu.name(set, module.name);
        Ok(set)
    }
}

impl Drop for DescriptorPool {
    fn drop(&mut self) {
        // SAFETY: work that uses the sets holds the pool until it has finished.
        unsafe { self.gpu.raw.destroy_descriptor_pool(self.raw, None) };
    }
}
