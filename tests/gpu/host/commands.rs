//! The application's command buffers and timeline semaphores.

use vkseq::ash::vk;
use vkseq::{EncodeOptions, Recorder, Recording, Result, TimelinePoint};

use super::app::App;

/// Long enough for a busy machine, and short of a hang.
const PATIENCE_NANOSECONDS: u64 = 120_000_000_000;

pub struct Semaphore<'a> {
    app: &'a App,
    raw: vk::Semaphore,
}

impl<'a> Semaphore<'a> {
    pub fn new(app: &'a App) -> Self {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the feature is enabled.
        Self { app, raw: unsafe { app.device.create_semaphore(&info, None) }.unwrap() }
    }

    pub fn at(&self, value: u64) -> TimelinePoint {
        TimelinePoint { semaphore: self.raw, value }
    }

    pub fn value(&self) -> u64 {
        // SAFETY: the semaphore is alive.
        unsafe { self.app.device.get_semaphore_counter_value(self.raw) }.unwrap()
    }

    pub fn signal(&self, value: u64) {
        let info = vk::SemaphoreSignalInfo::default().semaphore(self.raw).value(value);
        // SAFETY: tests signal rising values.
        unsafe { self.app.device.signal_semaphore(&info) }.unwrap();
    }

    pub fn wait(&self, value: u64) {
        let (semaphores, values) = ([self.raw], [value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is alive.
        unsafe { self.app.device.wait_semaphores(&info, PATIENCE_NANOSECONDS) }.unwrap();
    }
}

impl Drop for Semaphore<'_> {
    fn drop(&mut self) {
        // SAFETY: after the wait nothing uses it.
        unsafe {
            self.app.device.device_wait_idle().unwrap();
            self.app.device.destroy_semaphore(self.raw, None);
        }
    }
}

/// One frame's command buffer, with the recordings in it.
pub struct Frame<'a> {
    app: &'a App,
    family: u32,
    pool: vk::CommandPool,
    pub commands: vk::CommandBuffer,
    done: vk::Fence,
    recordings: Vec<Recording>,
}

impl<'a> Frame<'a> {
    /// Ready to record.
    pub fn new(app: &'a App) -> Self {
        Self::on_family(app, app.family)
    }

    pub fn on_family(app: &'a App, family: u32) -> Self {
        let device = &app.device;
        // SAFETY: the device has a queue of this family.
        let frame = unsafe {
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
            let pool = device.create_command_pool(&info, None).unwrap();
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
            let commands =
                device.allocate_command_buffers(&info.command_buffer_count(1)).unwrap()[0];
            let done = device.create_fence(&Default::default(), None).unwrap();
            Self { app, family, pool, commands, done, recordings: Vec::new() }
        };
        frame.restart();
        frame
    }

    pub fn encode(&mut self, rec: Recorder, options: &EncodeOptions) -> Result<()> {
        let recording = self.encode_unkept(rec, options)?;
        self.recordings.push(recording);
        Ok(())
    }

    pub fn encode_unkept(&self, rec: Recorder, options: &EncodeOptions) -> Result<Recording> {
        // SAFETY: the command buffer is recording, and frames go to one queue in order.
        unsafe { rec.encode(self.commands, options) }
    }

    /// From compute shaders to compute shaders and the host.
    pub fn barrier(&self) {
        use vk::{AccessFlags as Access, PipelineStageFlags as Stage};
        let memory = vk::MemoryBarrier::default()
            .src_access_mask(Access::SHADER_WRITE)
            .dst_access_mask(Access::SHADER_READ | Access::SHADER_WRITE | Access::HOST_READ);
        self.barrier_between(Stage::COMPUTE_SHADER, Stage::COMPUTE_SHADER | Stage::HOST, memory);
    }

    pub fn barrier_between(
        &self,
        before: vk::PipelineStageFlags,
        after: vk::PipelineStageFlags,
        memory: vk::MemoryBarrier<'_>,
    ) {
        let (device, flags) = (&self.app.device, vk::DependencyFlags::empty());
        // SAFETY: the command buffer is recording.
        unsafe {
            device.cmd_pipeline_barrier(self.commands, before, after, flags, &[memory], &[], &[])
        };
    }

    /// For `replay`.
    pub fn end(&self) {
        // SAFETY: the command buffer is recording.
        unsafe { self.app.device.end_command_buffer(self.commands) }.unwrap();
    }

    /// Submits the command buffer as it is, and waits for it.
    pub fn replay(&self) {
        let (device, commands) = (&self.app.device, [self.commands]);
        let submit = vk::SubmitInfo::default().command_buffers(&commands);
        // SAFETY: it has ended and is not running, and the queue is locked.
        unsafe {
            device.queue_submit(*self.app.queue.lock().unwrap(), &[submit], self.done).unwrap();
            device.wait_for_fences(&[self.done], true, PATIENCE_NANOSECONDS).unwrap();
            device.reset_fences(&[self.done]).unwrap();
        }
    }

    pub fn submit(&self) {
        self.submit_between(None, None);
    }

    pub fn submit_between(&self, wait: Option<TimelinePoint>, signal: Option<TimelinePoint>) {
        let split = |point: Option<TimelinePoint>| -> (Vec<_>, Vec<_>) {
            point.iter().map(|point| (point.semaphore, point.value)).unzip()
        };
        let (wait, signal, commands) = (split(wait), split(signal), [self.commands]);
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; wait.0.len()];
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait.1)
            .signal_semaphore_values(&signal.1);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .wait_semaphores(&wait.0)
            .wait_dst_stage_mask(&stages)
            .signal_semaphores(&signal.0)
            .push_next(&mut values);
        let (device, _lock) = (&self.app.device, self.app.queue.lock().unwrap());
        // SAFETY: the queue is locked, and the command buffer is recorded and not pending.
        unsafe {
            device.end_command_buffer(self.commands).unwrap();
            device
                .queue_submit(device.get_device_queue(self.family, 0), &[info], self.done)
                .unwrap();
        }
    }

    /// Waits for the submission, retires its recordings, and is then ready to record again.
    pub fn finish(&mut self) -> Result<()> {
        // SAFETY: the fence is the submission's.
        unsafe { self.app.device.wait_for_fences(&[self.done], true, PATIENCE_NANOSECONDS) }
            .unwrap();
        self.restart();
        // SAFETY: the command buffer has finished and is reset.
        let retired = self.recordings.drain(..).map(|recording| unsafe { recording.retire() });
        retired.fold(Ok(()), Result::and)
    }

    pub fn run(&mut self) -> Result<()> {
        self.submit();
        self.finish()
    }

    fn restart(&self) {
        let device = &self.app.device;
        // SAFETY: no submission is pending.
        unsafe {
            device.reset_fences(&[self.done]).unwrap();
            device.reset_command_pool(self.pool, Default::default()).unwrap();
            device.begin_command_buffer(self.commands, &Default::default()).unwrap();
        }
    }
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        // SAFETY: after the wait nothing uses them.
        unsafe {
            self.app.device.device_wait_idle().unwrap();
            self.app.device.destroy_command_pool(self.pool, None);
            self.app.device.destroy_fence(self.done, None);
        }
    }
}
