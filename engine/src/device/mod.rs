//! The public handle to a device, and the state that its tensors and programs share.

mod capture;
mod choice;
mod options;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use capture::Capture;
pub use options::DeviceOptions;
use parking_lot::Mutex;

use crate::graph::constants::Constants;
use crate::record::{Ledger, Spares, Unretired, Uploads};
use crate::vulkan::{Gpu, Instance, Timeline, ValidationLog};
use crate::{
    Adoption, Capabilities, Error, FastPath, PipelineReport, Recorder, Result, Span, Usage,
};

/// A Vulkan device: one that vkseq made, or an application's.
///
/// Cloning gives another handle to the same device, and threads may use it side by side. It lives
/// until its last handle, tensor and program are dropped, and then waits for its work.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// First, so that dropping waits for the GPU before anything else goes.
    timeline: Option<Timeline>,
    gpu: Arc<Gpu>,
    pub log: ValidationLog,
    /// What plans are made for.
    planned: Capabilities,
    tuning_note: Option<String>,
    pub ledger: Ledger,
    pub profile: Option<Mutex<Vec<Span>>>,
    pub spares: Spares,
    pub uploads: Uploads,
    pub constants: Constants,
    /// How many graphs have drawn random numbers without a seed.
    pub unseeded_graphs: AtomicU32,
    /// Recordings that were dropped unretired, and so may still be running.
    pub abandoned: Mutex<Vec<Unretired>>,
}

impl Device {
    /// Every Vulkan device of this machine, with the fast paths that it offers.
    pub fn list() -> Result<Vec<Capabilities>> {
        let options = DeviceOptions::default();
        Ok(Instance::new(&options, &[])?
            .devices(&options)?
            .into_iter()
            .map(|(_, device)| device)
            .collect())
    }

    /// Makes an instance and a device of vkseq's own.
    pub fn new(options: &DeviceOptions) -> Result<Self> {
        let instance = Instance::new(options, &[])?;
        let (physical, mut offered): (Vec<_>, Vec<_>) =
            instance.devices(options)?.into_iter().unzip();
        let index = options.choose(&offered)?;
        let opened = instance.open(
            physical[index],
            &options.restrict(offered.swap_remove(index)),
            options,
        )?;
        Self::start(Gpu::owning(instance, &opened, options)?, &opened, options)
    }

    /// Runs on an application's device. vkseq uses only the features that `adoption` says are
    /// enabled, and destroys nothing that it did not make.
    ///
    /// # Safety
    /// The handles belong together, the instance and the device are of Vulkan 1.2 or later, and all
    /// that `adoption` says is true. They stay alive until this device and everything made from it
    /// is gone, which [`close`](Self::close) confirms. By then the device's work in the
    /// application's command buffers has finished.
    #[allow(unsafe_code)]
    pub unsafe fn adopt(adoption: &Adoption, options: &DeviceOptions) -> Result<Self> {
        // SAFETY: the caller's promise.
        let device = Self::start(unsafe { Gpu::borrowing(adoption, options)? }, adoption, options)?;
        device.0.timeline.iter().for_each(Timeline::share);
        Ok(device)
    }

    fn start(gpu: Gpu, adoption: &Adoption, options: &DeviceOptions) -> Result<Self> {
        let (gpu, mut tuning_note) = (Arc::new(gpu), None);
        let mut planned = options.planned(&gpu.capabilities);
        match options.tuning.as_ref().map(|bytes| planned.tuned(bytes)) {
            Some(Ok(tuned)) => planned = tuned,
            Some(Err(note)) => tuning_note = Some(note),
            None => {}
        }
        Ok(Self(Arc::new(Shared {
            timeline: adoption.queue.clone().map(|queue| Timeline::new(&gpu, queue)).transpose()?,
            log: gpu.validation_log(),
            planned,
            tuning_note,
            gpu,
            ledger: Ledger::new(),
            profile: options.profile.then(Mutex::default),
            spares: Spares::default(),
            uploads: Uploads::default(),
            constants: Constants::default(),
            unseeded_graphs: AtomicU32::new(0),
            abandoned: Mutex::default(),
        })))
    }

    /// What new recordings plan with. A device that runs the resident recurrence by default loses
    /// it after a rescue, which shows that something else is using its cores.
    pub fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.0.planned.clone();
        if self.0.ledger.rescued.load(Ordering::Relaxed) && capabilities.cores.is_some() {
            capabilities = capabilities.without(FastPath::Resident);
        }
        capabilities
    }

    /// Why [`DeviceOptions::tuning`] was set aside, if it was.
    pub fn tuning_note(&self) -> Option<&str> {
        self.0.tuning_note.as_deref()
    }

    /// The raw handles, for Vulkan work of the application's own. They are valid until the last handle
    /// to this device is dropped: destroy all that was made from them before, and never them. Of a
    /// device that vkseq made, the queue is given under vkseq's lock, and the allocator is not given,
    /// and the first call waits for what has been submitted.
    pub fn handles(&self) -> &Adoption {
        self.0.timeline.iter().for_each(Timeline::share);
        &self.0.gpu.handles
    }

    /// Starts a recording of operations.
    pub fn record(&self) -> Recorder {
        Recorder::new(self)
    }

    /// Records, submits and waits, for work that runs once.
    pub fn run<T>(&self, record: impl FnOnce(&mut Recorder) -> Result<T>) -> Result<T> {
        let mut recorder = self.record();
        let result = record(&mut recorder)?;
        recorder.submit_once()?.wait()?;
        Ok(result)
    }

    /// Waits for all that vkseq has submitted, and returns a fault that nothing has returned yet.
    pub fn wait_idle(&self) -> Result<()> {
        if let Some(timeline) = &self.0.timeline {
            timeline.wait(timeline.submitted(), Duration::MAX)?;
        }
        self.collect()?;
        self.0.log.check()?;
        self.0.ledger.take_any()
    }

    /// Waits, destroys all that vkseq made, and returns any last fault or validation messages. Fails
    /// if a tensor, a program, a recording or another handle still keeps the device alive.
    pub fn close(self) -> Result<()> {
        let (idle, log) = (self.wait_idle(), self.0.log.clone());
        let others = Arc::strong_count(&self.0) - 1;
        let dropped = match others {
            0 => self.0.abandoned.lock().iter().try_for_each(|recording| recording.check(&self)),
            _ => Ok(()),
        };
        drop(self);
        idle.and(dropped)?;
        if others > 0 {
            return Err(Error::InUse(format!(
                "the device cannot close: {others} tensors, programs or handles still use it"
            )));
        }
        log.check()
    }

    /// The memory and pipelines that vkseq holds.
    pub fn usage(&self) -> Usage {
        *self.0.gpu.usage.lock()
    }

    /// Frees the scratch, descriptors and transfer buffers that a [warm-up](Self::warm_up), a [run](Self::run), a transfer or
    /// retired [`Recording`](crate::Recording)s left for reuse, and the weights that a model keeps while it has no preparation.
    pub fn trim(&self) {
        self.0.spares.clear();
        self.0.constants.trim();
    }

    /// The compiled pipelines, to be stored and given to [`DeviceOptions::pipeline_cache`].
    pub fn save_pipeline_cache(&self) -> Result<Vec<u8>> {
        self.0.gpu.saved_pipeline_cache()
    }

    /// The dispatches timed since the last call. Empty without [`DeviceOptions::profile`].
    pub fn take_profile(&self) -> Vec<Span> {
        self.0.profile.as_ref().map(|spans| std::mem::take(&mut *spans.lock())).unwrap_or_default()
    }

    /// The pipelines compiled so far, in their order. Empty without [`DeviceOptions::statistics`].
    pub fn pipelines(&self) -> Vec<PipelineReport> {
        self.0.gpu.reports.as_ref().map(|reports| reports.lock().clone()).unwrap_or_default()
    }

    /// Starts a RenderDoc capture of all that is submitted until [`Capture::finish`] writes it to
    /// `path`. Needs [`DeviceOptions::renderdoc`], or a program that was started from RenderDoc.
    ///
    /// ```no_run
    /// # use vkseq::*;
    /// let device = Device::new(&DeviceOptions::default().renderdoc(true))?;
    /// let x = Tensor::empty(&device, DType::F32, &[8])?.named("x");
    /// let capture = device.capture("fill.rdc")?;
    /// device.run(|rec| ops::fill(rec, &x, 1f32))?;
    /// capture.finish()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn capture(&self, path: impl AsRef<Path>) -> Result<Capture> {
        Capture::start(self, path.as_ref())
    }

    /// Reads the reports of finished work, and frees what it was the last to hold.
    pub(crate) fn collect(&self) -> Result<()> {
        if let Some(timeline) = &self.0.timeline {
            let reached = timeline.reached()?;
            self.0.ledger.settle(reached);
            timeline.release(reached);
        }
        Ok(())
    }

    /// A fault of finished work that nothing has returned yet.
    pub(crate) fn take_fault(&self) -> Result<()> {
        if self.0.ledger.is_empty() {
            return Ok(());
        }
        self.collect()?;
        self.0.ledger.take_any()
    }

    pub(crate) fn gpu(&self) -> &Arc<Gpu> {
        &self.0.gpu
    }

    pub(crate) fn has_queue(&self) -> bool {
        self.0.timeline.is_some()
    }

    pub(crate) fn timeline(&self) -> Result<&Timeline> {
        self.0.timeline.as_ref().ok_or_else(|| {
            Error::Unsupported("this device was adopted without a queue, so vkseq cannot submit; record into your own command buffer".into())
        })
    }
}

/// Handles are equal when they are of the same device.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.0.gpu.capabilities.name)
    }
}
