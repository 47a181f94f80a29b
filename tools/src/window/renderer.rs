//! Draws a frame between two legs of training. A frame that would have to wait is left out.
//!
//! The engine's programs begin and end with full barriers, so a frame on their queue needs none.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use vkseq::ash::prelude::VkResult;
use vkseq::ash::vk;
use vkseq::{DType, Device, Tensor};
use winit::window::Window;

use super::chart::{self, Chart};
use super::context::Context;
use super::ink::Ink;
use super::pipelines::{BINDINGS, Pipelines, STAGES};
use super::swapchain::{Image, Swapchain};
use crate::progress::Progress;

/// Frames take their time from training, above all on a CPU driver.
const FRAME_TIME: Duration = Duration::from_millis(33);

pub struct Renderer<'c> {
    context: &'c Context<'c>,
    /// With the window's size when it was made.
    swapchain: Option<(Swapchain<'c>, [u32; 2])>,
    pipelines: Pipelines<'c>,
    descriptors: vk::DescriptorPool,
    set: vk::DescriptorSet,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    acquired: vk::Semaphore,
    done: vk::Fence,
    ink: Tensor,
    /// What the latest frame reads, kept alive for it.
    shown: Vec<Tensor>,
    next_frame: Instant,
}

impl<'c> Renderer<'c> {
    pub fn new(context: &'c Context<'c>, engine: &Device) -> Result<Self> {
        let mut renderer = Self {
            context,
            swapchain: None,
            pipelines: Pipelines::new(context)?,
            descriptors: Default::default(),
            set: Default::default(),
            pool: Default::default(),
            commands: Default::default(),
            acquired: Default::default(),
            done: Default::default(),
            ink: Tensor::mapped(engine, DType::U32, &[Ink::MOST_WORDS])?.named("window ink"),
            shown: Vec::new(),
            next_frame: Instant::now(),
        };
        let (device, set_layouts) = (&context.device, [renderer.pipelines.set_layout]);
        let sizes = [vk::DescriptorPoolSize {
            ty: vk::DescriptorType::STORAGE_BUFFER,
            descriptor_count: BINDINGS,
        }];
        // SAFETY: each object is made from the ones before it.
        unsafe {
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            renderer.descriptors = device.create_descriptor_pool(&info, None)?;
            let info =
                vk::DescriptorSetAllocateInfo::default().descriptor_pool(renderer.descriptors);
            renderer.set = device.allocate_descriptor_sets(&info.set_layouts(&set_layouts))?[0];
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(context.family);
            renderer.pool = device.create_command_pool(&info, None)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(renderer.pool);
            renderer.commands = device.allocate_command_buffers(&info.command_buffer_count(1))?[0];
            renderer.acquired = device.create_semaphore(&Default::default(), None)?;
            let info = vk::FenceCreateInfo::default().flags(vk::FenceCreateFlags::SIGNALED);
            renderer.done = device.create_fence(&info, None)?;
        }
        Ok(renderer)
    }

    /// Breaks if the window is gone.
    pub fn draw(&mut self, window: &Window, progress: &Progress<'_>) -> Result<ControlFlow<()>> {
        // SAFETY: the fence is alive.
        let is_free = unsafe { self.context.device.get_fence_status(self.done)? };
        if !is_free || Instant::now() < self.next_frame {
            return Ok(ControlFlow::Continue(()));
        }
        let drawn = self.draw_now(window, progress);
        self.next_frame = Instant::now() + FRAME_TIME;
        match drawn.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            Some(&vk::Result::ERROR_SURFACE_LOST_KHR) => return Ok(ControlFlow::Break(())),
            Some(&(vk::Result::ERROR_OUT_OF_DATE_KHR | vk::Result::SUBOPTIMAL_KHR)) => {
                self.swapchain = None
            }
            Some(&(vk::Result::NOT_READY | vk::Result::TIMEOUT)) => {}
            _ => drawn.context("cannot draw in the window")?,
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The frame before has finished.
    fn draw_now(&mut self, window: &Window, progress: &Progress<'_>) -> Result<()> {
        let size: [u32; 2] = window.inner_size().into();
        self.swapchain.take_if(|(_, made_for)| *made_for != size);
        if self.swapchain.is_none() {
            self.swapchain =
                Swapchain::new(self.context, &self.pipelines, size)?.map(|new| (new, size));
        }
        let Some((swapchain, _)) = &self.swapchain else { return Ok(()) };

        let hidden = chart::bindable(progress.hidden)?;
        let extent = [swapchain.extent.width, swapchain.extent.height];
        let chart = Chart::new(progress, &hidden, extent, window.scale_factor());
        self.ink.slice(0, ..chart.ink.words().len())?.write(chart.ink.words())?;
        self.shown = vec![progress.losses.clone(), hidden, self.ink.clone()];
        self.bind();

        let swapchains = &self.context.swapchains;
        // SAFETY: the frame that waited on the semaphore has finished.
        let (index, _) = unsafe {
            swapchains.acquire_next_image(swapchain.raw, 0, self.acquired, vk::Fence::null())?
        };
        let image = &swapchain.images[index as usize];
        self.record(&chart, image, swapchain.extent)?;
        Ok(self.submit_and_present(swapchain.raw, index, image)?)
    }

    fn bind(&self) {
        let ranges = Vec::from_iter(self.shown.iter().map(Tensor::region).map(|region| {
            [vk::DescriptorBufferInfo {
                buffer: region.buffer,
                offset: region.offset,
                range: region.size,
            }]
        }));
        let write = vk::WriteDescriptorSet::default()
            .dst_set(self.set)
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
        let writes =
            ranges.iter().zip(0..).map(|(range, slot)| write.dst_binding(slot).buffer_info(range));
        // SAFETY: no frame is using the set, and each tensor starts where its buffer does.
        unsafe { self.context.device.update_descriptor_sets(&Vec::from_iter(writes), &[]) };
    }

    fn record(&self, chart: &Chart, image: &Image, extent: vk::Extent2D) -> VkResult<()> {
        let (device, commands, layout) =
            (&self.context.device, self.commands, self.pipelines.layout);
        let (point, area) = (vk::PipelineBindPoint::GRAPHICS, vk::Rect2D::from(extent));
        let viewport = vk::Viewport::default()
            .width(extent.width as f32)
            .height(extent.height as f32)
            .max_depth(1.0);
        let clear = [vk::ClearValue { color: vk::ClearColorValue { float32: chart::BACKGROUND } }];
        let pass = vk::RenderPassBeginInfo::default()
            .render_pass(self.pipelines.pass)
            .framebuffer(image.framebuffer)
            .render_area(area)
            .clear_values(&clear);
        // SAFETY: no frame is using the command buffer, and the chart's counts fit the bound tensors.
        unsafe {
            device.reset_command_pool(self.pool, Default::default())?;
            device.begin_command_buffer(commands, &Default::default())?;
            device.cmd_begin_render_pass(commands, &pass, vk::SubpassContents::INLINE);
            device.cmd_set_viewport(commands, 0, &[viewport]);
            device.cmd_set_scissor(commands, 0, &[area]);
            device.cmd_bind_descriptor_sets(commands, point, layout, 0, &[self.set], &[]);
            device.cmd_push_constants(
                commands,
                layout,
                STAGES,
                0,
                bytemuck::bytes_of(&chart.params),
            );
            for (pipeline, instances) in self.pipelines.draws.into_iter().zip(chart.instances()) {
                device.cmd_bind_pipeline(commands, point, pipeline);
                device.cmd_draw(commands, 4, instances, 0, 0);
            }
            device.cmd_end_render_pass(commands);
            device.end_command_buffer(commands)
        }
    }

    fn submit_and_present(
        &self,
        swapchain: vk::SwapchainKHR,
        index: u32,
        image: &Image,
    ) -> VkResult<()> {
        let (acquired, drawn, commands) = ([self.acquired], [image.drawn], [self.commands]);
        let submit = vk::SubmitInfo::default()
            .wait_semaphores(&acquired)
            .wait_dst_stage_mask(&[vk::PipelineStageFlags::COLOR_ATTACHMENT_OUTPUT])
            .command_buffers(&commands)
            .signal_semaphores(&drawn);
        let (swapchains, indices) = ([swapchain], [index]);
        let present = vk::PresentInfoKHR::default()
            .wait_semaphores(&drawn)
            .swapchains(&swapchains)
            .image_indices(&indices);
        let (device, queue) = (&self.context.device, self.context.queue());
        // SAFETY: the queue is locked, the image is acquired, and the fence is not pending.
        let is_suboptimal = unsafe {
            device.reset_fences(&[self.done])?;
            device.queue_submit(*queue, &[submit], self.done)?;
            self.context.swapchains.queue_present(*queue, &present)?
        };
        if is_suboptimal { Err(vk::Result::SUBOPTIMAL_KHR) } else { Ok(()) }
    }
}

impl Drop for Renderer<'_> {
    fn drop(&mut self) {
        self.context.wait_idle();
        let device = &self.context.device;
        // SAFETY: the queue is idle, and null handles are allowed.
        unsafe {
            device.destroy_fence(self.done, None);
            device.destroy_semaphore(self.acquired, None);
            device.destroy_command_pool(self.pool, None);
            device.destroy_descriptor_pool(self.descriptors, None);
        }
    }
}
