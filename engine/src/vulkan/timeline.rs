//! The queue, and the timeline semaphore that orders and tracks all our submissions to it.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use ash::vk;
use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::lock::locked;
use super::{Barrier, Buffer, CommandPool, DeviceKind, Gpu, Lock};
use crate::{Error, Result};

/// How long a wait polls before it sleeps. Waking costs 30 us after a short sleep, and 150 us after a few milliseconds.
const POLL: Duration = Duration::from_micros(200);
/// A discrete GPU shares no power with the core that polls, so a wait for it goes on, and lets other threads run meanwhile.
const POLL_YIELDING: Duration = Duration::from_millis(5);

/// Holds the lists of a usual submission with no allocation, for threads that must not allocate.
type Few<T> = SmallVec<[T; 4]>;

/// A value of a timeline semaphore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimelinePoint {
    /// The semaphore.
    pub semaphore: vk::Semaphore,
    /// The value.
    pub value: u64,
}

/// An application's timeline semaphores, for [`Program::submit_with`](crate::Program::submit_with).
#[derive(Debug, Default)]
pub struct SubmitOptions {
    wait: Few<TimelinePoint>,
    signal: Few<TimelinePoint>,
}

impl SubmitOptions {
    /// Starts the program only when `point` is reached.
    ///
    /// # Safety
    /// It is a timeline semaphore of the program's device that outlives the submission, and the
    /// value will be signalled.
    #[must_use]
    pub unsafe fn wait(mut self, point: TimelinePoint) -> Self {
        self.wait.push(point);
        self
    }

    /// Signals `point` when the program has finished.
    ///
    /// # Safety
    /// It is a timeline semaphore of the program's device that outlives the submission, and the
    /// value is above all that are signalled before it.
    #[must_use]
    pub unsafe fn signal(mut self, point: TimelinePoint) -> Self {
        self.signal.push(point);
        self
    }
}

pub(crate) struct Timeline {
    gpu: Arc<Gpu>,
    queue: Arc<dyn Lock<vk::Queue>>,
    pub semaphore: vk::Semaphore,
    /// For programs that were made before the queue was shared.
    exit: CommandPool,
    sharing: Once,
    state: Mutex<State>,
}

struct State {
    submitted: u64,
    /// Whether the application can submit to the queue.
    is_shared: bool,
    /// What running work uses, with the value at which it may be dropped.
    in_flight: VecDeque<(u64, Arc<dyn Any + Send + Sync>)>,
}

impl Timeline {
    pub fn new(gpu: &Arc<Gpu>, queue: Arc<dyn Lock<vk::Queue>>) -> Result<Self> {
        let mut exit = CommandPool::new(gpu)?;
        exit.record_batch(|encoder| encoder.barrier(Barrier::Exit))?;
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        // SAFETY: a `Gpu` always has the feature enabled.
        let semaphore = unsafe {
            gpu.raw.create_semaphore(&vk::SemaphoreCreateInfo::default().push_next(&mut kind), None)
        }
        .map_err(gpu.failed("vkCreateSemaphore"))?;
        gpu.name(semaphore, "timeline");
        let state =
            State { submitted: 0, is_shared: false, in_flight: VecDeque::with_capacity(64) };
        Ok(Self {
            gpu: gpu.clone(),
            queue,
            semaphore,
            exit,
            sharing: Once::new(),
            state: Mutex::new(state),
        })
    }

    /// From now on, the application's commands on the queue see what ours wrote with no barrier of theirs.
    pub fn share(&self) {
        self.sharing.call_once(|| {
            self.state.lock().is_shared = true;
            // Earlier work had no exit. A wait that fails makes the next submission fail too.
            let _ = self.wait(self.submitted(), Duration::MAX);
        });
    }

    /// What a program ends with. A barrier to all later commands takes 2 us, so only a shared queue gets one.
    pub fn last_barrier(&self) -> Barrier {
        if self.state.lock().is_shared { Barrier::Exit } else { Barrier::ToHost }
    }

    /// Submits the batches, each to start after the one before, and returns the last one's value.
    /// `owner` must hold `commands` and all that they use. `mapped` is in the order of addresses.
    pub fn submit(
        &self,
        commands: &CommandPool,
        last_barrier: Barrier,
        owner: Arc<dyn Any + Send + Sync>,
        mapped: &[Arc<Buffer>],
        theirs: SubmitOptions,
    ) -> Result<u64> {
        let reached = self.reached()?;
        // Held over the submission, so that no copy on the host can run beside it. They come before
        // our own lock, since a copy holds its buffer while it waits for the GPU.
        let mut mapped: SmallVec<[_; 64]> = mapped.iter().map(|buffer| buffer.host()).collect();
        let mut state = self.state.lock();

        let last = state.submitted + commands.batches.len() as u64;
        let points = |value, others: &[TimelinePoint], with_others: bool| -> (Few<_>, Few<_>) {
            let others =
                others.iter().filter(|_| with_others).map(|point| (point.semaphore, point.value));
            // Waiting for a value that has been reached orders nothing, and still takes 3 us.
            others.chain((value > reached).then_some((self.semaphore, value))).unzip()
        };
        let semaphores: Few<_> = (state.submitted..last)
            .map(|before| {
                (
                    points(before, &theirs.wait, before == state.submitted),
                    points(before + 1, &theirs.signal, before + 1 == last),
                )
            })
            .collect();
        let mut values: Few<_> = (semaphores.iter())
            .map(|(wait, signal)| {
                vk::TimelineSemaphoreSubmitInfo::default()
                    .wait_semaphore_values(&wait.1)
                    .signal_semaphore_values(&signal.1)
            })
            .collect();
        let stages: Few<_> = smallvec![vk::PipelineStageFlags::ALL_COMMANDS; theirs.wait.len() + 1];
        let exit =
            self.exit.batches.iter().filter(|_| state.is_shared && last_barrier != Barrier::Exit);
        let buffers: Few<Few<_>> = (commands.batches.iter())
            .map(|batch| [batch].into_iter().chain(exit.clone()).copied().collect())
            .collect();
        let infos: Few<_> = (buffers.iter().zip(&semaphores).zip(&mut values))
            .map(|((buffers, (wait, signal)), values)| {
                vk::SubmitInfo::default()
                    .command_buffers(buffers)
                    .wait_semaphores(&wait.0)
                    .wait_dst_stage_mask(&stages[..wait.0.len()])
                    .signal_semaphores(&signal.0)
                    .push_next(values)
            })
            .collect();
        // SAFETY: the queue is locked, our values only rise, and `SubmitOptions` vouches for theirs.
        locked(&*self.queue, |&mut queue| unsafe {
            self.gpu.raw.queue_submit(queue, &infos, vk::Fence::null())
        })
        .map_err(self.gpu.failed("vkQueueSubmit"))?;

        mapped.iter_mut().for_each(|host| host.last_use = last);
        state.submitted = last;
        state.in_flight.retain(|(_, earlier)| !Arc::ptr_eq(earlier, &owner));
        state.in_flight.push_back((last, owner));
        Ok(last)
    }

    pub fn submitted(&self) -> u64 {
        self.state.lock().submitted
    }

    pub fn reached(&self) -> Result<u64> {
        self.gpu.check_alive()?;
        // SAFETY: the semaphore is alive.
        let value = unsafe { self.gpu.raw.get_semaphore_counter_value(self.semaphore) };
        // Some drivers release all waiters of a lost device by setting the highest value.
        value
            .and_then(|value| {
                if value == u64::MAX { Err(vk::Result::ERROR_DEVICE_LOST) } else { Ok(value) }
            })
            .map_err(self.gpu.failed("vkGetSemaphoreCounterValue"))
    }

    /// Takes no lock, so it may be called with a buffer's held.
    pub fn wait(&self, value: u64, timeout: Duration) -> Result<()> {
        let poll = timeout.min(match self.gpu.capabilities.kind {
            // Polling would take a core from the work that it waits for.
            DeviceKind::Cpu => Duration::ZERO,
            DeviceKind::Discrete => POLL_YIELDING,
            _ => POLL,
        });
        let start = Instant::now();
        while self.reached()? < value {
            let waited = start.elapsed();
            if waited < poll {
                if waited < POLL {
                    std::hint::spin_loop()
                } else {
                    std::thread::yield_now()
                }
                continue;
            }
            let (semaphores, values) = ([self.semaphore], [value]);
            let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
            let nanoseconds = timeout.as_nanos().try_into().unwrap_or(u64::MAX);
            // SAFETY: the semaphore is alive.
            match unsafe { self.gpu.raw.wait_semaphores(&info, nanoseconds) } {
                Err(vk::Result::TIMEOUT) => return Err(Error::Timeout(timeout)),
                // Only a lost device ends a wait for a value that it has not reached.
                Ok(()) if self.reached()? < value => {
                    return Err(self.gpu.failed("vkWaitSemaphores")(vk::Result::ERROR_DEVICE_LOST));
                }
                waited => return waited.map_err(self.gpu.failed("vkWaitSemaphores")),
            }
        }
        Ok(())
    }

    /// Drops what the work up to `reached` was holding.
    pub fn release(&self, reached: u64) {
        // Dropping may take the application's allocator lock, so ours is released first.
        let finished = || self.state.lock().in_flight.pop_front_if(|(value, _)| *value <= reached);
        std::iter::from_fn(finished).for_each(drop);
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // Lavapipe's queue thread touches the semaphore once more after it has signalled it.
        let is_still_touched = self.gpu.capabilities.kind == DeviceKind::Cpu;
        if self.wait(self.submitted(), Duration::MAX).is_err() || is_still_touched {
            // SAFETY: the queue is locked. On a lost device this returns in finite time.
            let _ =
                locked(&*self.queue, |&mut queue| unsafe { self.gpu.raw.queue_wait_idle(queue) });
        }
        // SAFETY: no submission is left that could use it.
        unsafe { self.gpu.raw.destroy_semaphore(self.semaphore, None) };
    }
}
