//! vkseq inside a wgpu application, on wgpu's device, buffers and queue.
//!
//! One submission holds three command buffers: a wgpu compute pass writes the odd numbers, vkseq
//! sums them into squares, and wgpu copies those to the host.

mod interop;

use anyhow::{Result, ensure};
use vkseq::{DType, ops};
use wgpu::BufferUsages as Usage;

const COUNT: usize = 1000;
const BYTES: u64 = 4 * COUNT as u64;

const ODD_NUMBERS: &str = "
    @group(0) @binding(0) var<storage, read_write> x: array<u32>;
    @compute @workgroup_size(1)
    fn main(@builtin(global_invocation_id) id: vec3<u32>) { x[id.x] = 2u * id.x + 1u; }";

fn main() -> Result<()> {
    let mut description = wgpu::InstanceDescriptor::new_without_display_handle();
    description.backends = wgpu::Backends::VULKAN;
    let instance = wgpu::Instance::new(description);
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    // SAFETY: `engine` is closed below, before wgpu's device is dropped.
    let (device, queue, engine) = unsafe { interop::open(&adapter)? };

    let squares = run(&device, &queue, &engine)?;
    engine.close()?;
    println!("on {}: {:?} ... {}", adapter.get_info().name, &squares[..5], squares[COUNT - 1]);
    ensure!(squares.iter().zip(1..).all(|(&square, n)| square == n * n), "those are not squares");
    Ok(())
}

fn run(device: &wgpu::Device, queue: &wgpu::Queue, engine: &vkseq::Device) -> Result<Vec<u32>> {
    let buffer = |usage| {
        device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: BYTES,
            usage,
            mapped_at_creation: false,
        })
    };
    let x = buffer(Usage::STORAGE);
    let y = buffer(Usage::STORAGE | Usage::COPY_SRC | Usage::COPY_DST);
    let read_back = buffer(Usage::MAP_READ | Usage::COPY_DST);

    let mut before = device.create_command_encoder(&Default::default());
    write_odd_numbers(device, &mut before, &x);
    // wgpu zeroes a buffer that it has never seen written when it first reads it, which would
    // wipe out vkseq's result.
    before.clear_buffer(&y, 0, None);

    let mut rec = engine.record();
    // SAFETY: both buffers live until the recording is retired.
    let [x_tensor, y_tensor] =
        [&x, &y].map(|buffer| unsafe { interop::tensor(engine, buffer, DType::U32, &[COUNT]) });
    ops::scan(&mut rec, &x_tensor?, &y_tensor?, &ops::Scan::sum(0))?;
    // SAFETY: the commands are submitted once, in order with all other work on the buffers.
    let (during, recording) = unsafe { interop::encode(device, rec)? };

    let mut after = device.create_command_encoder(&Default::default());
    after.copy_buffer_to_buffer(&y, 0, &read_back, 0, BYTES);
    queue.submit([before.finish(), during, after.finish()]);
    read_back.map_async(wgpu::MapMode::Read, .., |_| {});
    device.poll(wgpu::PollType::wait_indefinitely())?;
    // SAFETY: the submission has finished.
    unsafe { recording.retire()? };
    Ok(bytemuck::cast_slice(&read_back.get_mapped_range(..)?).to_vec())
}

fn write_odd_numbers(device: &wgpu::Device, encoder: &mut wgpu::CommandEncoder, x: &wgpu::Buffer) {
    let source = wgpu::ShaderSource::Wgsl(ODD_NUMBERS.into());
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: x.as_entire_binding() }],
    });
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.set_bind_group(0, &bindings, &[]);
    pass.dispatch_workgroups(COUNT as u32, 1, 1);
}
