//! vkseq inside a raw ash application, which keeps its queue to itself.
//!
//! Each frame writes a sample into the application's buffer, has vkseq take one step of a recurrent
//! filter in the frame's command buffer, and reads the result once the frame is done.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use vkseq::ash::{self, vk};
use vkseq::gpu_allocator::MemoryLocation;
use vkseq::gpu_allocator::vulkan::{
    Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use vkseq::nn::Rnn;
use vkseq::ops::{Cell, CellWeights, Recurrent, State};
use vkseq::{
    Adoption, BufferRegion, DType, Device, DeviceFeatures, DeviceOptions, EncodeOptions, Recorder,
    Recording, Tensor, WarmUpOptions,
};

const SAMPLES: [f32; 6] = [8.0, 0.0, 0.0, 3.0, 0.0, 1.0];
const IN_FLIGHT: usize = 2;

fn main() -> Result<()> {
    let app = App::new()?;
    let device = app.adopt()?;
    let outputs = run(&app, &device)?;
    // This confirms that nothing of vkseq's is left, so the application may destroy its device.
    device.close()?;
    app.destroy();

    println!("{SAMPLES:?} became {outputs:?}");
    ensure!(outputs == [8.0, 4.0, 2.0, 4.0, 2.0, 2.0], "that is not x + h / 2");
    Ok(())
}

fn run(app: &App, device: &Device) -> Result<Vec<f32>> {
    let mut frames = (0..IN_FLIGHT).map(|_| Frame::new(app, device)).collect::<Result<Vec<_>>>()?;
    let filter = Filter::new(device)?;
    let rehearse = |rec: &mut Recorder, frame: &Frame| filter.step(rec, &frame.x, &frame.y);
    device.warm_up(&frames, rehearse, &WarmUpOptions::default().in_flight(IN_FLIGHT))?;
    // vkseq has no queue, so the first frame also brings the weights and the first state.
    let mut rec = device.uploads();

    let mut outputs = Vec::new();
    for number in 0..SAMPLES.len() + IN_FLIGHT {
        let frame = &mut frames[number % IN_FLIGHT];
        outputs.extend(frame.finish(app)?);
        if let Some(&sample) = SAMPLES.get(number) {
            filter.step(&mut rec, &frame.x, &frame.y)?;
            frame.submit(app, sample, std::mem::replace(&mut rec, device.record()))?;
        }
    }
    frames.into_iter().try_for_each(|frame| frame.destroy(app))?;
    Ok(outputs)
}

/// `h' = relu(x + h / 2)`, with `h` kept on the device from frame to frame.
struct Filter {
    layer: Rnn,
    state: State,
}

impl Filter {
    fn new(device: &Device) -> vkseq::Result<Self> {
        let weight = |value: f32| Tensor::from_slice(device, &[value], &[1, 1]);
        let weights = [CellWeights::new(weight(1.0)?, weight(0.5)?)];
        let layer = Rnn::new(&weights, Recurrent::new(Cell::Relu))?;
        Ok(Self { state: layer.zero_state(1)?, layer })
    }

    fn step(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> vkseq::Result<()> {
        self.layer.call().input(x).output(y).state(&self.state).record(rec)
    }
}

/// What an application has before it hears of vkseq.
struct App {
    entry: ash::Entry,
    instance: ash::Instance,
    physical: vk::PhysicalDevice,
    device: ash::Device,
    family: u32,
    enabled: DeviceFeatures,
    allocator: Arc<Mutex<Allocator>>,
}

impl App {
    fn new() -> Result<Self> {
        // SAFETY: each handle is made from the ones before it, with only what they offer.
        unsafe {
            let entry = ash::Entry::load()?;
            let version = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let instance = entry.create_instance(
                &vk::InstanceCreateInfo::default().application_info(&version),
                None,
            )?;
            let physical = *instance.enumerate_physical_devices()?.first().context("no device")?;
            let families = instance.get_physical_device_queue_family_properties(physical);
            let computes = |family: &vk::QueueFamilyProperties| {
                family.queue_flags.contains(vk::QueueFlags::COMPUTE)
            };
            let family = families.iter().position(computes).context("no compute queue")? as u32;

            // Ask what vkseq can use, and add it to whatever the application enables anyway.
            let enabled = DeviceFeatures::supported(&instance, physical)?;
            let extensions = Vec::from_iter(enabled.extensions().iter().map(|name| name.as_ptr()));
            let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(family);
            let queues = [queue.queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions);
            let device = instance.create_device(physical, &enabled.chain().attach(info), None)?;

            let allocator = Arc::new(Mutex::new(Allocator::new(&AllocatorCreateDesc {
                instance: instance.clone(),
                device: device.clone(),
                physical_device: physical,
                debug_settings: Default::default(),
                buffer_device_address: false,
                allocation_sizes: Default::default(),
            })?));
            Ok(Self { entry, instance, physical, device, family, enabled, allocator })
        }
    }

    fn adopt(&self) -> vkseq::Result<Device> {
        let Self { entry, instance, physical, device, family, enabled, allocator } = self;
        let mut adoption = Adoption::new(entry, instance, *physical, device, *family, *enabled);
        adoption.allocator = Some(allocator.clone());
        // SAFETY: that describes what `new` made, and `main` closes vkseq before it destroys it.
        unsafe { Device::adopt(&adoption, &DeviceOptions::default()) }
    }

    fn allocator(&self) -> std::sync::MutexGuard<'_, Allocator> {
        self.allocator.lock().expect("no thread panics with the allocator")
    }

    fn destroy(self) {
        drop(self.allocator);
        // SAFETY: nothing that was made from them is left.
        unsafe {
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}

/// A frame in flight, with a buffer of two floats: its input and its output.
struct Frame {
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    done: vk::Fence,
    buffer: vk::Buffer,
    memory: Allocation,
    x: Tensor,
    y: Tensor,
    recording: Option<Recording>,
}

impl Frame {
    fn new(app: &App, device: &Device) -> Result<Self> {
        let raw = &app.device;
        // SAFETY: each handle is made from the ones before it. The tensors lie in a storage
        // buffer, which `destroy` keeps until their recordings are retired.
        unsafe {
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(app.family);
            let pool = raw.create_command_pool(&info, None)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
            let commands = raw.allocate_command_buffers(&info.command_buffer_count(1))?[0];
            let done = raw.create_fence(&Default::default(), None)?;

            let usage = vk::BufferUsageFlags::STORAGE_BUFFER | vk::BufferUsageFlags::TRANSFER_DST;
            let buffer =
                raw.create_buffer(&vk::BufferCreateInfo::default().size(8).usage(usage), None)?;
            let memory = app.allocator().allocate(&AllocationCreateDesc {
                name: "frame",
                requirements: raw.get_buffer_memory_requirements(buffer),
                location: MemoryLocation::GpuToCpu,
                linear: true,
                allocation_scheme: AllocationScheme::GpuAllocatorManaged,
            })?;
            raw.bind_buffer_memory(buffer, memory.memory(), memory.offset())?;
            let at = |offset| {
                Tensor::import(
                    device,
                    BufferRegion { buffer, offset, size: 4 },
                    DType::F32,
                    &[1, 1],
                )
            };
            Ok(Self { pool, commands, done, buffer, memory, x: at(0)?, y: at(4)?, recording: None })
        }
    }

    fn submit(&mut self, app: &App, sample: f32, rec: Recorder) -> Result<()> {
        let (raw, commands) = (&app.device, [self.commands]);
        // SAFETY: `finish` has waited for the frame's last use, and this is the only thread.
        unsafe {
            raw.reset_command_pool(self.pool, Default::default())?;
            raw.begin_command_buffer(self.commands, &Default::default())?;
            raw.cmd_update_buffer(self.commands, self.buffer, 0, &sample.to_ne_bytes());
            // vkseq records the barriers: from the update, and to the host.
            self.recording = Some(rec.encode(self.commands, &EncodeOptions::default())?);
            raw.end_command_buffer(self.commands)?;
            let submit = vk::SubmitInfo::default().command_buffers(&commands);
            Ok(raw.queue_submit(raw.get_device_queue(app.family, 0), &[submit], self.done)?)
        }
    }

    /// The output of the frame that was in flight here, if one was.
    fn finish(&mut self, app: &App) -> Result<Option<f32>> {
        let Some(recording) = self.recording.take() else { return Ok(None) };
        // SAFETY: the fence says that the command buffer has finished, and it is reset before its next use.
        unsafe {
            app.device.wait_for_fences(&[self.done], true, u64::MAX)?;
            app.device.reset_fences(&[self.done])?;
            recording.retire()?;
        }
        let bytes = self.memory.mapped_slice().context("the buffer is not mapped")?;
        Ok(Some(f32::from_ne_bytes(bytes[4..8].try_into()?)))
    }

    fn destroy(self, app: &App) -> Result<()> {
        // SAFETY: the frame has finished.
        unsafe {
            app.device.destroy_buffer(self.buffer, None);
            app.device.destroy_fence(self.done, None);
            app.device.destroy_command_pool(self.pool, None);
        }
        Ok(app.allocator().free(self.memory)?)
    }
}
