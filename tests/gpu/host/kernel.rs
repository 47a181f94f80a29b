//! The application's own compute pipeline, which runs before, between and after vkseq's.

use naga::valid::{Capabilities, ValidationFlags, Validator};
use vkseq::ash::vk;

use super::app::App;
use super::arena::Arena;

/// `destination[i] = scale * source[i] + shift`, with places in elements of an arena.
#[derive(Clone, Copy)]
pub struct Affine {
    pub source: usize,
    pub destination: usize,
    pub count: usize,
    pub scale: f32,
    pub shift: f32,
}

/// The kernel, bound to one arena.
pub struct Kernel<'a> {
    app: &'a App,
    set_layout: vk::DescriptorSetLayout,
    layout: vk::PipelineLayout,
    pipeline: vk::Pipeline,
    pool: vk::DescriptorPool,
    set: vk::DescriptorSet,
}

const STAGE: vk::ShaderStageFlags = vk::ShaderStageFlags::COMPUTE;
const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;

impl<'a> Kernel<'a> {
    pub fn new(app: &'a App, arena: &Arena<'_>) -> Self {
        let (device, code) = (&app.device, compile());
        // SAFETY: each object is made from the ones before it, as the shader declares them.
        unsafe {
            let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(STORAGE);
            let bindings = [binding.descriptor_count(1).stage_flags(STAGE)];
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layout = device.create_descriptor_set_layout(&info, None).unwrap();

            let sets = [set_layout];
            let push = [vk::PushConstantRange { stage_flags: STAGE, offset: 0, size: 16 }];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets);
            let layout =
                device.create_pipeline_layout(&info.push_constant_ranges(&push), None).unwrap();

            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            let module = device.create_shader_module(&info, None).unwrap();
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(STAGE).name(c"main");
            let info = vk::ComputePipelineCreateInfo::default().stage(stage.module(module));
            let made =
                device.create_compute_pipelines(Default::default(), &[info.layout(layout)], None);
            device.destroy_shader_module(module, None);

            let sizes = [vk::DescriptorPoolSize { ty: STORAGE, descriptor_count: 1 }];
            let info = vk::DescriptorPoolCreateInfo::default().max_sets(1).pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&info, None).unwrap();
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool);
            let set = device.allocate_descriptor_sets(&info.set_layouts(&sets)).unwrap()[0];
            let whole =
                [vk::DescriptorBufferInfo::default().buffer(arena.buffer).range(vk::WHOLE_SIZE)];
            let write = vk::WriteDescriptorSet::default().dst_set(set).descriptor_type(STORAGE);
            device.update_descriptor_sets(&[write.buffer_info(&whole)], &[]);
            Self { app, set_layout, layout, pipeline: made.unwrap()[0], pool, set }
        }
    }

    pub fn dispatch(&self, commands: vk::CommandBuffer, work: Affine) {
        let (device, point) = (&self.app.device, vk::PipelineBindPoint::COMPUTE);
        let Affine { source, destination, count, scale, shift } = work;
        let push = [source as u32, destination as u32, scale.to_bits(), shift.to_bits()];
        // SAFETY: the command buffer is recording, and the set and the constants fit the layout.
        unsafe {
            device.cmd_bind_pipeline(commands, point, self.pipeline);
            device.cmd_bind_descriptor_sets(commands, point, self.layout, 0, &[self.set], &[]);
            device.cmd_push_constants(commands, self.layout, STAGE, 0, bytemuck::bytes_of(&push));
            device.cmd_dispatch(commands, count as u32, 1, 1);
        }
    }
}

impl Drop for Kernel<'_> {
    fn drop(&mut self) {
        let device = &self.app.device;
        // SAFETY: after the wait nothing uses them.
        unsafe {
            device.device_wait_idle().unwrap();
            device.destroy_descriptor_pool(self.pool, None);
            device.destroy_pipeline(self.pipeline, None);
            device.destroy_pipeline_layout(self.layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
        }
    }
}

fn compile() -> Vec<u32> {
    let module = naga::front::wgsl::parse_str(include_str!("affine.wgsl")).unwrap();
    let info =
        Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
    let options = naga::back::spv::Options { lang_version: (1, 3), ..Default::default() };
    naga::back::spv::write_vec(&module, &info, &options, None).unwrap()
}
