//! A finished recording in vkseq's own command buffers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::dispatch::Dispatch;
use super::encode::encode;
use super::ledger::Account;
use super::resolve::{Command, Resolved, Resources};
use super::workspace::PoolReturn;
use super::{Recorder, Ticket};
use crate::vulkan::{Barrier, CommandPool, Timestamps};
use crate::{Device, Error, Result, SubmitOptions, Tensor, TimelinePoint};

/// How to finish a [`Program`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProgramOptions {
    /// Brackets the program with timestamps, for [`Program::gpu_time`].
    pub timed: bool,
    /// Long work is cut into batches that a slow GPU would finish in this time, 250 ms by default.
    /// Windows resets a GPU after 2 s.
    pub batch_time: Duration,
    /// The application's scratch, of [`Recorder::scratch_bytes`]. Programs may share one.
    pub scratch: Option<Tensor>,
}

impl Default for ProgramOptions {
    fn default() -> Self {
        Self { timed: false, batch_time: Duration::from_millis(250), scratch: None }
    }
}

setters!(ProgramOptions { timed: bool, batch_time: Duration; scratch: Option<Tensor> });

/// One timed dispatch, from [`Device::take_profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The labels around it, outermost first: the caller's, then operation, layer and phase.
    pub labels: Arc<[Arc<str>]>,
    /// The operation that was called, by you or by a node of a graph.
    pub operation: &'static str,
    /// The kernel's name.
    pub kernel: &'static str,
    /// When it started, on the device's clock.
    pub start: Duration,
    /// How long it took, with the barrier after it.
    pub duration: Duration,
}

/// Recorded operations, ready to be submitted any number of times, also while they run.
///
/// A replay allocates nothing on the device and writes no descriptors. A program keeps its tensors
/// alive, and may itself be dropped while it runs.
#[derive(Clone)]
pub struct Program(pub(super) Arc<Submittable>);

pub(super) struct Submittable {
    pub device: Device,
    pub account: Option<Arc<Account>>,
    encoded: Arc<Encoded>,
    /// Locked to submit, and to read the timestamps.
    latest: Mutex<Latest>,
    /// Each dispatch with its times still to come, if the device is profiling.
    profiled: Vec<Span>,
}

#[derive(Default)]
struct Latest {
    /// On the timeline.
    value: u64,
    /// Among the program's submissions, as `record/log_fault.wgsl` counts them.
    number: u32,
}

/// The part that the timeline holds while it runs. It has no `Device`, so that makes no cycle.
struct Encoded {
    /// Absent only while it is dropped.
    commands: Option<CommandPool>,
    last_barrier: Barrier,
    timestamps: Option<Timestamps>,
    resources: Resources,
    pool_return: PoolReturn,
}

impl Encoded {
    fn commands(&self) -> &CommandPool {
        self.commands.as_ref().expect("it has not been dropped")
    }
}

impl Drop for Encoded {
    fn drop(&mut self) {
        if let Some(commands) = self.commands.take() {
            self.pool_return.give(&mut self.resources.workspace, commands);
        }
    }
}

impl Recorder {
    /// Makes a program with the default options.
    pub fn finish(self) -> Result<Program> {
        self.finish_with(&ProgramOptions::default())
    }

    /// Makes a program: compiles the pipelines that are new, allocates scratch and encodes.
    pub fn finish_with(self, options: &ProgramOptions) -> Result<Program> {
        self.into_program(options, false)
    }

    /// For work that runs once. Its small buffers serve the next such work.
    pub(crate) fn submit_once(self) -> Result<Ticket> {
        self.device.0.spares.keep_one_off_staging(&self.staging);
        self.into_program(&ProgramOptions::default(), true)?.submit()
    }

    fn into_program(mut self, options: &ProgramOptions, runs_once: bool) -> Result<Program> {
        let device = self.device.clone();
        device.timeline()?;
        self.set_marks()?;
        self.log_faults()?;
        let (workspace, pool, pool_return) =
            device.0.spares.for_program(device.gpu(), runs_once)?;
        let resolved = self.resolve(options.scratch.as_ref(), |_| Some(workspace))?;
        Program::new(device, resolved, (pool, pool_return), options)
    }
}

impl Program {
    fn new(
        device: Device,
        resolved: Resolved,
        (mut pool, pool_return): (CommandPool, PoolReturn),
        options: &ProgramOptions,
    ) -> Result<Self> {
        let Resolved { dispatches, commands, labels, resources, faults } = resolved;
        let commands = &commands[..];
        let profiled = if device.0.profile.is_some() { commands } else { &[] };
        let last_stamp = profiled.len().max(options.timed.into());
        let timestamps =
            (last_stamp > 0).then(|| Timestamps::new(device.gpu(), last_stamp + 1)).transpose()?;
        let last_barrier = device.timeline()?.last_barrier();
        let mut done = 0;
        for batch in batches(&dispatches, commands, options.batch_time) {
            pool.record_batch(|encoder| {
                encoder.barrier(Barrier::Entry);
                if let (Some(timestamps), 0) = (&timestamps, done) {
                    encoder.timestamp(timestamps, 0);
                }
                encode(encoder, &dispatches, batch, &labels, |encoder, index| {
                    if let (Some(timestamps), [_, ..]) = (&timestamps, profiled) {
                        encoder.barrier(Barrier::BetweenDispatches);
                        encoder.timestamp(timestamps, done + index + 1);
                    }
                });
                done += batch.len();
                if let (Some(timestamps), [], true) =
                    (&timestamps, profiled, done == commands.len())
                {
                    encoder.timestamp(timestamps, 1);
                }
                encoder.barrier(last_barrier);
            })?;
        }
        Ok(Self(Arc::new(Submittable {
            account: device.0.ledger.open(faults),
            encoded: Arc::new(Encoded {
                commands: Some(pool),
                last_barrier,
                timestamps,
                resources,
                pool_return,
            }),
            device,
            latest: Mutex::default(),
            profiled: profiled
                .iter()
                .map(|command| &dispatches[command.dispatch])
                .map(|dispatch| Span {
                    labels: labels.path(dispatch.label),
                    operation: dispatch.operation,
                    kernel: dispatch.module.name,
                    start: Duration::ZERO,
                    duration: Duration::ZERO,
                })
                .collect(),
        })))
    }

    /// Starts the program after all earlier submissions, whose writes it sees.
    pub fn submit(&self) -> Result<Ticket> {
        self.submit_with(SubmitOptions::default())
    }

    /// Submits, waiting on and signalling an application's timeline semaphores.
    pub fn submit_with(&self, semaphores: SubmitOptions) -> Result<Ticket> {
        let Submittable { device, account, encoded, latest, profiled } = &*self.0;
        let timeline = device.timeline()?;
        let mut latest = latest.lock();
        device.collect()?;
        let value = timeline.submit(
            encoded.commands(),
            encoded.last_barrier,
            encoded.clone(),
            &encoded.resources.mapped,
            semaphores,
        )?;
        *latest = Latest { value, number: latest.number.wrapping_add(1) };
        account.iter().for_each(|account| device.0.ledger.enter(account, latest.number, value));
        let ticket = Ticket::new(self, TimelinePoint { semaphore: timeline.semaphore, value });
        if let (Some(profile), Some(timestamps)) = (&device.0.profile, &encoded.timestamps) {
            timeline.wait(value, Duration::MAX)?;
            let times = timestamps.read()?;
            profile.lock().extend(profiled.iter().zip(times.windows(2)).map(|(span, ends)| Span {
                start: ends[0],
                duration: ends[1].saturating_sub(ends[0]),
                ..span.clone()
            }));
        }
        Ok(ticket)
    }

    /// Waits for the latest submission and gives its time on the GPU. Needs [`ProgramOptions::timed`].
    pub fn gpu_time(&self) -> Result<Duration> {
        let latest = self.0.latest.lock();
        let Some(timestamps) = self.0.encoded.timestamps.as_ref().filter(|_| latest.value > 0)
        else {
            return Err(Error::argument(
                "gpu_time",
                "self",
                "was not finished as timed, or was never submitted",
            ));
        };
        self.0.device.timeline()?.wait(latest.value, Duration::MAX)?;
        let times = timestamps.read()?;
        Ok(times[times.len() - 1].saturating_sub(times[0]))
    }

    /// How many timeline batches a submission has.
    pub fn batches(&self) -> usize {
        self.0.encoded.commands().batch_count()
    }

    /// How often finished submissions were found to have needed the rescue of a resident recurrence.
    /// The results were right but slow; record the program again to get one that does not depend on
    /// residency.
    pub fn rescues(&self) -> u64 {
        // Whatever makes this fail makes the next wait fail too.
        let _ = self.0.device.collect();
        self.0.account.as_ref().map_or(0, |account| account.rescues.load(Ordering::Relaxed))
    }
}

/// There is always at least one, so that an empty program still signals.
fn batches<'c>(
    dispatches: &[Dispatch],
    commands: &'c [Command],
    limit: Duration,
) -> Vec<&'c [Command]> {
    let (mut batches, mut start, mut time) = (Vec::new(), 0, Duration::ZERO);
    for (index, command) in commands.iter().enumerate() {
        let estimate = dispatches[command.dispatch].estimate;
        time += estimate;
        if time > limit && index > start {
            batches.push(&commands[start..index]);
            (start, time) = (index, estimate);
        }
    }
    batches.push(&commands[start..]);
    batches
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Program({} batches)", self.batches())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, DeviceOptions, ops};

    /// lavapipe runs dispatches in turn, so only validation can show that barriers are right. This
    /// shows that it is watching.
    #[test]
    fn a_missing_barrier_is_reported() {
        let device = Device::new(&DeviceOptions { validate: true, ..Default::default() }).unwrap();
        let [a, b, c] = [(); 3].map(|()| Tensor::zeros(&device, DType::F32, &[64]).unwrap());
        let run = |with_barriers: bool| {
            let mut rec = device.record();
            ops::copy(&mut rec, &a, &b)?;
            ops::copy(&mut rec, &b, &c)?;
            let mut resolved = rec.resolve(None, |_| None)?;
            resolved.commands.iter_mut().for_each(|command| command.after_barrier &= with_barriers);
            let (_, pool, pool_return) = device.0.spares.for_program(device.gpu(), false)?;
            Program::new(device.clone(), resolved, (pool, pool_return), &ProgramOptions::default())?
                .submit()?
                .wait()
        };
        run(true).unwrap();
        let error = run(false).unwrap_err().to_string().replace('_', "-");
        assert!(error.contains("READ-AFTER-WRITE"), "{error}");
    }

    #[test]
    fn a_product_starts_its_phase() {
        let device = Device::new(&DeviceOptions::default()).unwrap();
        let [a, b, y] = [(); 3].map(|()| Tensor::empty(&device, DType::F32, &[32, 32]).unwrap());
        let mut rec = device.record();
        ops::copy(&mut rec, &a, &b).unwrap();
        ops::matmul(&mut rec, &a, &a, &y, &ops::Matmul::default()).unwrap();
        assert_eq!(crate::record::schedule::phases(&rec.dispatches)[0][..], [1, 0]);
    }

    #[test]
    fn light_work_that_waits_for_nothing_starts_just_before_it_is_needed() {
        let device = Device::new(&DeviceOptions::default()).unwrap();
        let all = Tensor::empty(&device, DType::F32, &[7, 256]).unwrap();
        let (sum, mut rec) = (all.select(0, 6).unwrap(), device.record());
        crate::kernel::operation(&mut rec, "sums", |op| {
            (0..6).try_for_each(|row| {
                let term = all.select(0, row)?;
                ops::fill(op, &term, 1f32)?;
                ops::add(op, &sum, &term, &sum, ops::Activation::None)
            })
        })
        .unwrap();
        let phases = crate::record::schedule::phases(&rec.dispatches);
        let expected = [&[0][..], &[1, 2], &[3, 4], &[5, 6], &[7, 8], &[9, 10], &[11]];
        assert_eq!(phases, expected.map(crate::record::schedule::Phase::from_slice));
    }

    #[test]
    fn independent_operations_share_a_phase() {
        let device = Device::new(&DeviceOptions::default()).unwrap();
        let all = Tensor::empty(&device, DType::F32, &[4, 256]).unwrap();
        let [a, b, c, d] = [0, 1, 2, 3].map(|row| all.select(0, row).unwrap());
        let mut rec = device.record();
        for (from, to) in [(&a, &b), (&a, &c), (&b, &d), (&c, &a), (&a, &b)] {
            ops::copy(&mut rec, from, to).unwrap();
        }
        assert_eq!(
            crate::record::schedule::phases(&rec.dispatches),
            [&[0, 1][..], &[2, 3], &[4]].map(crate::record::schedule::Phase::from_slice)
        );
    }
}
