//! The render pass, and a pipeline for each draw of `picture.wgsl`.

use std::ffi::CStr;
use std::io::Cursor;

use anyhow::Result;
use vkseq::ash::prelude::VkResult;
use vkseq::ash::{util, vk};

use super::chart::Params;
use super::context::Context;

const SPIRV: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/picture.spv"));
const ENTRY_POINTS: [[&CStr; 2]; 3] = [
    [c"ink_vertex", c"ink_fragment"],
    [c"curve_vertex", c"curve_fragment"],
    [c"map_vertex", c"map_fragment"],
];
pub const BINDINGS: u32 = 3;
pub const STAGES: vk::ShaderStageFlags = vk::ShaderStageFlags::ALL_GRAPHICS;

pub struct Pipelines<'c> {
    context: &'c Context<'c>,
    pub format: vk::SurfaceFormatKHR,
    pub pass: vk::RenderPass,
    pub set_layout: vk::DescriptorSetLayout,
    pub layout: vk::PipelineLayout,
    module: vk::ShaderModule,
    /// Ink, curve and heat map, in the order of drawing.
    pub draws: [vk::Pipeline; 3],
}

impl<'c> Pipelines<'c> {
    pub fn new(context: &'c Context<'c>) -> Result<Self> {
        let mut all = Self {
            context,
            format: context.surface_format()?,
            pass: Default::default(),
            set_layout: Default::default(),
            layout: Default::default(),
            module: Default::default(),
            draws: Default::default(),
        };
        all.pass = all.render_pass()?;
        let storage = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(STAGES);
        let bindings = Vec::from_iter((0..BINDINGS).map(|slot| storage.binding(slot)));
        let push = [vk::PushConstantRange {
            stage_flags: STAGES,
            offset: 0,
            size: size_of::<Params>() as u32,
        }];
        let code = util::read_spv(&mut Cursor::new(SPIRV))?;
        // SAFETY: the build validated the code, and the layouts are those that it declares.
        unsafe {
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            all.set_layout = context.device.create_descriptor_set_layout(&info, None)?;
            let sets = [all.set_layout];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            all.layout =
                context.device.create_pipeline_layout(&info.push_constant_ranges(&push), None)?;
            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            all.module = context.device.create_shader_module(&info, None)?;
        }
        for (index, names) in ENTRY_POINTS.into_iter().enumerate() {
            all.draws[index] = all.pipeline(names)?;
        }
        Ok(all)
    }

    fn render_pass(&self) -> VkResult<vk::RenderPass> {
        let attachments = [vk::AttachmentDescription::default()
            .format(self.format.format)
            .samples(vk::SampleCountFlags::TYPE_1)
            .load_op(vk::AttachmentLoadOp::CLEAR)
            .store_op(vk::AttachmentStoreOp::STORE)
            .stencil_load_op(vk::AttachmentLoadOp::DONT_CARE)
            .stencil_store_op(vk::AttachmentStoreOp::DONT_CARE)
            .final_layout(vk::ImageLayout::PRESENT_SRC_KHR)];
        let colour =
            [vk::AttachmentReference::default().layout(vk::ImageLayout::COLOR_ATTACHMENT_OPTIMAL)];
        let subpasses = [vk::SubpassDescription::default().color_attachments(&colour)];
        // The image changes its layout only once it has been acquired.
        let output = vk::PipelineStageFlags::COLOR_ATTACHMENT_OUTPUT;
        let dependencies = [vk::SubpassDependency::default()
            .src_subpass(vk::SUBPASS_EXTERNAL)
            .src_stage_mask(output)
            .dst_stage_mask(output)
            .dst_access_mask(
                vk::AccessFlags::COLOR_ATTACHMENT_READ | vk::AccessFlags::COLOR_ATTACHMENT_WRITE,
            )];
        let info = vk::RenderPassCreateInfo::default()
            .attachments(&attachments)
            .subpasses(&subpasses)
            .dependencies(&dependencies);
        // SAFETY: all that `info` points to is alive.
        unsafe { self.context.device.create_render_pass(&info, None) }
    }

    fn pipeline(&self, [vertex, fragment]: [&CStr; 2]) -> VkResult<vk::Pipeline> {
        let stage = vk::PipelineShaderStageCreateInfo::default().module(self.module);
        let stages = [
            stage.stage(vk::ShaderStageFlags::VERTEX).name(vertex),
            stage.stage(vk::ShaderStageFlags::FRAGMENT).name(fragment),
        ];
        let no_vertices = vk::PipelineVertexInputStateCreateInfo::default();
        let strips = vk::PipelineInputAssemblyStateCreateInfo::default()
            .topology(vk::PrimitiveTopology::TRIANGLE_STRIP);
        let viewport =
            vk::PipelineViewportStateCreateInfo::default().viewport_count(1).scissor_count(1);
        let filled = vk::PipelineRasterizationStateCreateInfo::default().line_width(1.0);
        let samples = vk::PipelineMultisampleStateCreateInfo::default()
            .rasterization_samples(vk::SampleCountFlags::TYPE_1);
        let over = [vk::PipelineColorBlendAttachmentState::default()
            .blend_enable(true)
            .src_color_blend_factor(vk::BlendFactor::SRC_ALPHA)
            .dst_color_blend_factor(vk::BlendFactor::ONE_MINUS_SRC_ALPHA)
            .dst_alpha_blend_factor(vk::BlendFactor::ONE)
            .color_write_mask(vk::ColorComponentFlags::RGBA)];
        let blend = vk::PipelineColorBlendStateCreateInfo::default().attachments(&over);
        let dynamic = vk::PipelineDynamicStateCreateInfo::default()
            .dynamic_states(&[vk::DynamicState::VIEWPORT, vk::DynamicState::SCISSOR]);
        let info = vk::GraphicsPipelineCreateInfo::default()
            .stages(&stages)
            .vertex_input_state(&no_vertices)
            .input_assembly_state(&strips)
            .viewport_state(&viewport)
            .rasterization_state(&filled)
            .multisample_state(&samples)
            .color_blend_state(&blend)
            .dynamic_state(&dynamic)
            .layout(self.layout)
            .render_pass(self.pass);
        // SAFETY: all that `info` points to is alive, and the module has these entry points.
        let made = unsafe {
            self.context.device.create_graphics_pipelines(Default::default(), &[info], None)
        };
        made.map(|pipelines| pipelines[0]).map_err(|(_, result)| result)
    }
}

impl Drop for Pipelines<'_> {
    fn drop(&mut self) {
        let device = &self.context.device;
        // SAFETY: the renderer waits for its last frame first, and null handles are allowed.
        unsafe {
            self.draws.iter().for_each(|&pipeline| device.destroy_pipeline(pipeline, None));
            device.destroy_shader_module(self.module, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
            device.destroy_render_pass(self.pass, None);
        }
    }
}
