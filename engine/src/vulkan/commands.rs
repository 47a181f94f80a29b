//! Command buffers, and the few commands that vkseq records.

use std::ffi::CStr;
use std::sync::Arc;

use ash::vk;

use super::{Gpu, Pipeline, Timestamps};
use crate::Result;

/// The command buffers of one program, one for each batch.
pub(crate) struct CommandPool {
    gpu: Arc<Gpu>,
    raw: vk::CommandPool,
    pub(super) batches: Vec<vk::CommandBuffer>,
    /// From an earlier program.
    idle: Vec<vk::CommandBuffer>,
}

impl CommandPool {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(gpu.queue_families[0]);
        // SAFETY: the family is one of the device's.
        let raw = unsafe { gpu.raw.create_command_pool(&info, None) }
            .map_err(gpu.failed("vkCreateCommandPool"))?;
        gpu.name(raw, "program");
        Ok(Self { gpu: gpu.clone(), raw, batches: Vec::new(), idle: Vec::new() })
    }

    /// For another program. It keeps the driver's memory.
    pub fn reset(&mut self) -> Result<()> {
        self.idle.append(&mut self.batches);
        // SAFETY: the timeline shares a program until its last submission has finished, and `&mut self` shows that it has.
        unsafe { self.gpu.raw.reset_command_pool(self.raw, vk::CommandPoolResetFlags::empty()) }
            .map_err(self.gpu.failed("vkResetCommandPool"))
    }

    pub fn batch_count(&self) -> usize {
        self.batches.len()
    }

    pub fn record_batch(&mut self, record: impl FnOnce(&mut Encoder<'_>)) -> Result<()> {
        let gpu = &self.gpu;
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(self.raw).command_buffer_count(1);
        // A program may be submitted again while it runs.
        let begin = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::SIMULTANEOUS_USE);
        // SAFETY: `&mut self` locks the pool, and the buffer is recording while `record` runs.
        let batch = unsafe {
            let batch = match self.idle.pop() {
                Some(batch) => batch,
                None => gpu
                    .raw
                    .allocate_command_buffers(&info)
                    .map_err(gpu.failed("vkAllocateCommandBuffers"))?[0],
            };
            gpu.raw
                .begin_command_buffer(batch, &begin)
                .map_err(gpu.failed("vkBeginCommandBuffer"))?;
            record(&mut Encoder::new(gpu, batch));
            gpu.raw.end_command_buffer(batch).map_err(gpu.failed("vkEndCommandBuffer"))?;
            batch
        };
        gpu.name(batch, &format!("batch {}", self.batches.len()));
        self.batches.push(batch);
        Ok(())
    }
}

impl Drop for CommandPool {
    fn drop(&mut self) {
        // SAFETY: the timeline holds a program until its last submission has finished.
        unsafe { self.gpu.raw.destroy_command_pool(self.raw, None) };
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Barrier {
    /// From everything before to our dispatches.
    Entry,
    BetweenDispatches,
    /// From our dispatches to the host, which a wait alone does not give.
    ToHost,
    /// From our dispatches to the host and to everything after.
    Exit,
}

/// A command buffer that is recording, outside a render pass.
pub(crate) struct Encoder<'a> {
    gpu: &'a Gpu,
    raw: vk::CommandBuffer,
    bound: vk::Pipeline,
}

impl<'a> Encoder<'a> {
    /// `raw` must be such a command buffer of this device, which no other thread uses.
    pub unsafe fn new(gpu: &'a Gpu, raw: vk::CommandBuffer) -> Self {
        Self { gpu, raw, bound: vk::Pipeline::null() }
    }

    pub fn dispatch(
        &mut self,
        pipeline: &Pipeline,
        set: vk::DescriptorSet,
        push: &[u8],
        [x, y, z]: [u32; 3],
    ) {
        let (device, point) = (&self.gpu.raw, vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the set and the push constants were made for this pipeline, and the recorder checked the grid.
        unsafe {
            if std::mem::replace(&mut self.bound, pipeline.raw) != pipeline.raw {
                device.cmd_bind_pipeline(self.raw, point, pipeline.raw);
            }
            device.cmd_bind_descriptor_sets(self.raw, point, pipeline.layout, 0, &[set], &[]);
            if !push.is_empty() {
                device.cmd_push_constants(
                    self.raw,
                    pipeline.layout,
                    vk::ShaderStageFlags::COMPUTE,
                    0,
                    push,
                );
            }
            device.cmd_dispatch(self.raw, x, y, z);
        }
    }

    pub fn barrier(&mut self, barrier: Barrier) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let our_writes = (Stage::COMPUTE_SHADER, Access::SHADER_WRITE);
        let our_accesses = (Stage::COMPUTE_SHADER, Access::SHADER_READ | Access::SHADER_WRITE);
        let host = Access::HOST_READ | Access::HOST_WRITE;
        let (before, after) = match barrier {
            Barrier::Entry => ((Stage::ALL_COMMANDS, Access::MEMORY_WRITE), our_accesses),
            Barrier::BetweenDispatches => (our_writes, our_accesses),
            Barrier::ToHost => (our_writes, (Stage::HOST, host)),
            Barrier::Exit => (
                our_writes,
                (
                    Stage::ALL_COMMANDS | Stage::HOST,
                    Access::MEMORY_READ | Access::MEMORY_WRITE | host,
                ),
            ),
        };
        let memory =
            [vk::MemoryBarrier::default().src_access_mask(before.1).dst_access_mask(after.1)];
        // SAFETY: a compute queue supports these stages, and each access belongs to its stage.
        unsafe {
            self.gpu.raw.cmd_pipeline_barrier(
                self.raw,
                before.0,
                after.0,
                vk::DependencyFlags::empty(),
                &memory,
                &[],
                &[],
            );
        }
    }

    pub fn begin_label(&mut self, text: &CStr) {
        if let Some(debug) = &self.gpu.debug {
            // SAFETY: the extension is enabled.
            unsafe {
                debug.cmd_begin_debug_utils_label(
                    self.raw,
                    &vk::DebugUtilsLabelEXT::default().label_name(text),
                )
            };
        }
    }

    pub fn end_label(&mut self) {
        if let Some(debug) = &self.gpu.debug {
            // SAFETY: the extension is enabled, and the recorder ends only labels that it began.
            unsafe { debug.cmd_end_debug_utils_label(self.raw) };
        }
    }

    /// Writes timestamp `index` once all before it has finished. The first one resets the pool.
    pub fn timestamp(&mut self, timestamps: &Timestamps, index: usize) {
        // SAFETY: the recorder writes each index below `count` once, in order.
        unsafe {
            if index == 0 {
                self.gpu.raw.cmd_reset_query_pool(
                    self.raw,
                    timestamps.raw,
                    0,
                    timestamps.count as u32,
                );
            }
            self.gpu.raw.cmd_write_timestamp(
                self.raw,
                vk::PipelineStageFlags::BOTTOM_OF_PIPE,
                timestamps.raw,
                index as u32,
            );
        }
    }
}
