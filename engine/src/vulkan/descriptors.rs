use std::sync::Arc;

use ash::vk;
use rustc_hash::FxHashMap;
use vkseq_shaders::Module;

use super::{Gpu, ModuleId, Pipeline};
use crate::Result;

/// How many descriptor sets each module needs. Those of one module suit all its pipelines.
#[derive(Default)]
pub(crate) struct SetCounts(FxHashMap<ModuleId, SetCount>);

#[derive(Clone, Copy)]
struct SetCount {
    module: &'static Module,
    layout: vk::DescriptorSetLayout,
    count: usize,
}

impl SetCounts {
    /// Counts one more, and gives its number among the module's.
    pub fn add(&mut self, module: &'static Module, pipeline: &Pipeline) -> usize {
        let none = SetCount { module, layout: pipeline.set_layout, count: 0 };
        let sets = self.0.entry(ModuleId::of(module)).or_insert(none);
        sets.count += 1;
        sets.count - 1
    }

    /// Makes these enough for `other` too.
    pub fn cover(&mut self, other: &Self) {
        for (&id, theirs) in &other.0 {
            let own = self.0.entry(id).or_insert(*theirs);
            own.count = own.count.max(theirs.count);
        }
    }
}

/// The descriptor sets of one recording at a time. Each is written before use, and not while in use.
pub(crate) struct DescriptorSets {
    gpu: Arc<Gpu>,
    /// Null until there are sets.
    pool: vk::DescriptorPool,
    /// The most that it has been asked for.
    counts: SetCounts,
    sets: FxHashMap<ModuleId, Vec<vk::DescriptorSet>>,
}

impl DescriptorSets {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self {
            gpu: gpu.clone(),
            pool: vk::DescriptorPool::null(),
            counts: SetCounts::default(),
            sets: FxHashMap::default(),
        }
    }

    /// Leaves none here.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(&self.gpu))
    }

    pub fn has(&self, needed: &SetCounts) -> bool {
        needed.0.iter().all(|(id, sets)| sets.count <= self.sets.get(id).map_or(0, Vec::len))
    }

    /// If some are missing, makes all anew in a larger pool.
    pub fn reserve(&mut self, needed: &SetCounts) -> Result<()> {
        if self.has(needed) {
            return Ok(());
        }
        self.counts = std::mem::take(&mut self.take().counts);
        self.counts.cover(needed);
        let (gpu, all) = (&self.gpu, self.counts.0.values());
        let descriptors = all.clone().map(|sets| sets.count * sets.module.bindings.len().max(1));
        let sizes = [vk::DescriptorPoolSize {
            ty: vk::DescriptorType::STORAGE_BUFFER,
            descriptor_count: descriptors.sum::<usize>() as u32,
        }];
        let total: usize = all.clone().map(|sets| sets.count).sum();
        let info =
            vk::DescriptorPoolCreateInfo::default().max_sets(total as u32).pool_sizes(&sizes);
        // SAFETY: neither count is zero.
        let pool = unsafe { gpu.raw.create_descriptor_pool(&info, None) }
            .map_err(gpu.failed("vkCreateDescriptorPool"))?;
        self.pool = pool;
        gpu.name(pool, "descriptors");
        for &SetCount { module, layout, count } in all {
            let layouts = vec![layout; count];
            let info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(&layouts);
            // SAFETY: `&mut self` locks the pool.
            let sets = unsafe { gpu.raw.allocate_descriptor_sets(&info) }
                .map_err(gpu.failed("vkAllocateDescriptorSets"))?;
            sets.iter().for_each(|&set| gpu.name(set, module.name));
            self.sets.insert(ModuleId::of(module), sets);
        }
        Ok(())
    }

    /// A set that was reserved, by its number from [`SetCounts::add`].
    pub fn get(&self, module: &'static Module, number: usize) -> vk::DescriptorSet {
        self.sets[&ModuleId::of(module)][number]
    }

    /// Gives each set one range for each of its module's bindings. No work may be using the sets.
    pub fn write<'a>(
        &mut self,
        sets: impl Iterator<Item = (&'static Module, usize, &'a [vk::DescriptorBufferInfo])>,
    ) {
        let mut writes = Vec::with_capacity(16 * sets.size_hint().0);
        for (module, number, ranges) in sets {
            let storage = vk::WriteDescriptorSet::default()
                .dst_set(self.get(module, number))
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
            writes.extend(module.bindings.iter().zip(ranges).map(|(binding, range)| {
                storage.dst_binding(binding.slot).buffer_info(std::slice::from_ref(range))
            }));
        }
        let _no_renaming = self.gpu.renaming.read();
        // SAFETY: only a retired recording hands its sets on, and the recorder made each range
        // aligned, inside its buffer and within the limit.
        unsafe { self.gpu.raw.update_descriptor_sets(&writes, &[]) };
    }
}

impl Drop for DescriptorSets {
    fn drop(&mut self) {
        if self.pool != vk::DescriptorPool::null() {
            // SAFETY: work that uses the sets holds them until it has finished.
            unsafe { self.gpu.raw.destroy_descriptor_pool(self.pool, None) };
        }
    }
}
