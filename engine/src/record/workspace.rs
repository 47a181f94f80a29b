//! The memory and descriptors that a recording has to itself, and their reuse by later ones.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Recorder;
use crate::layout::Layout;
use crate::tensor::Storage;
use crate::vulkan::{Buffer, CommandPool, DescriptorSets, Gpu, Memory, SetCounts};
use crate::{DType, Result, Tensor};

/// A larger transfer is taken for a load, whose buffer is not worth keeping.
const LARGEST_KEPT_STAGING: usize = 16 << 20;
/// Likewise for the buffers of work that runs once.
const LARGEST_KEPT_ONE_OFF: usize = 1 << 20;

/// What a workspace must hold.
#[derive(Default)]
pub(super) struct Demand {
    pub scratch_bytes: usize,
    pub report_bytes: usize,
    pub sets: SetCounts,
}

pub(super) struct Workspace {
    pub descriptors: DescriptorSets,
    pub scratch: Option<Arc<Buffer>>,
    pub reports: Option<Arc<Buffer>>,
}

impl Workspace {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self { descriptors: DescriptorSets::new(gpu), scratch: None, reports: None }
    }

    pub fn grow_to(&mut self, gpu: &Arc<Gpu>, demand: &Demand) -> Result<()> {
        let buffers = [
            (&mut self.scratch, "scratch", demand.scratch_bytes, Memory::Device),
            (&mut self.reports, "fault record", demand.report_bytes, Memory::Mapped),
        ];
        for (slot, name, bytes, memory) in buffers {
            if bytes > size(slot) {
                *slot = None;
                *slot = Some(Buffer::new(gpu, name, bytes, memory)?);
            }
        }
        self.descriptors.reserve(&demand.sets)
    }
}

fn size(buffer: &Option<Arc<Buffer>>) -> usize {
    buffer.as_ref().map_or(0, |buffer| buffer.bytes)
}

/// Those of programs that have been dropped. A driver takes longer to make them than a small model takes to run.
type Pools = Mutex<Vec<(Workspace, CommandPool)>>;

/// Where a program leaves its pools. It does not keep the device open.
pub(super) struct PoolReturn {
    pools: Weak<Pools>,
    /// Work that runs once is likely to come again, so it leaves its memory too.
    runs_once: bool,
}

impl PoolReturn {
    pub fn give(&self, workspace: &mut Workspace, commands: CommandPool) {
        /// For a write, a run and a read that are under way together.
        const MOST_KEPT: usize = 4;
        let Some(pools) = self.pools.upgrade() else { return };
        let kept = |slot: &mut Option<Arc<Buffer>>| {
            slot.take_if(|buffer| self.runs_once && buffer.bytes <= LARGEST_KEPT_ONE_OFF)
        };
        let mut pools = pools.lock();
        if pools.len() < MOST_KEPT {
            let (scratch, reports) = (kept(&mut workspace.scratch), kept(&mut workspace.reports));
            pools.push((
                Workspace { descriptors: workspace.descriptors.take(), scratch, reports },
                commands,
            ));
        }
    }
}

/// What frames leave for later frames.
#[derive(Default)]
pub(crate) struct Spares {
    pools: Arc<Pools>,
    workspaces: Mutex<Vec<Workspace>>,
    /// Those for a recording's first transfer, for its second, and so on, so that a small one never
    /// takes the buffer of a large one. A buffer is free while nothing else holds it.
    staging: Mutex<Vec<Vec<Arc<Buffer>>>>,
}

impl Spares {
    /// The one with the least scratch that is enough, so that one large recording among small ones
    /// does not make them all large in turn. Failing that, the largest is to grow.
    pub(super) fn take(&self, demand: &Demand) -> Option<Workspace> {
        let mut spare = self.workspaces.lock();
        let misfit = |&index: &usize| {
            let Workspace { descriptors, scratch, reports } = &spare[index];
            let lacks_more = size(reports) < demand.report_bytes || !descriptors.has(&demand.sets);
            (
                size(scratch) < demand.scratch_bytes,
                lacks_more,
                size(scratch).abs_diff(demand.scratch_bytes),
            )
        };
        (0..spare.len()).min_by_key(misfit).map(|index| spare.swap_remove(index))
    }

    /// A workspace, an empty command pool, and the way back for both.
    pub(super) fn for_program(
        &self,
        gpu: &Arc<Gpu>,
        runs_once: bool,
    ) -> Result<(Workspace, CommandPool, PoolReturn)> {
        let pool_return = PoolReturn { pools: Arc::downgrade(&self.pools), runs_once };
        let Some((mut workspace, mut commands)) = self.pools.lock().pop() else {
            return Ok((Workspace::new(gpu), CommandPool::new(gpu)?, pool_return));
        };
        // The ledger may still hold a fault record.
        for slot in [&mut workspace.scratch, &mut workspace.reports] {
            slot.take_if(|buffer| !runs_once || Arc::strong_count(buffer) > 1);
        }
        commands.reset().map(|()| (workspace, commands, pool_return))
    }

    pub(super) fn give(&self, workspace: Workspace) {
        self.workspaces.lock().push(workspace);
    }

    /// Keeps the buffers of a frame's transfers, unless they are large.
    pub(super) fn keep_staging(&self, used: &[Arc<Buffer>]) {
        let small =
            used.iter().enumerate().filter(|(_, buffer)| buffer.bytes <= LARGEST_KEPT_STAGING);
        small.for_each(|(transfer, buffer)| self.add_staging(transfer, buffer));
    }

    /// Likewise for work that runs once. A caller may queue up any number of writes, so only the first few stay.
    pub(super) fn keep_one_off_staging(&self, used: &[Arc<Buffer>]) {
        const MOST_KEPT: usize = 8;
        if let [buffer] = used
            && buffer.bytes <= LARGEST_KEPT_ONE_OFF
            && self.staging.lock().first().is_none_or(|kept| kept.len() < MOST_KEPT)
        {
            self.add_staging(0, buffer);
        }
    }

    pub(super) fn add_staging(&self, transfer: usize, buffer: &Arc<Buffer>) {
        let mut all = self.staging.lock();
        if all.len() <= transfer {
            all.resize(transfer + 1, Vec::new());
        }
        if all[transfer].iter().all(|other| !Arc::ptr_eq(other, buffer)) {
            all[transfer].push(buffer.clone());
        }
    }

    pub fn clear(&self) {
        // Dropping may take the application's allocator lock, so ours are released first.
        let workspaces = std::mem::take(&mut *self.workspaces.lock());
        let staging = std::mem::take(&mut *self.staging.lock());
        let pools = std::mem::take(&mut *self.pools.lock());
        drop((workspaces, staging, pools));
    }

    fn free_staging(&self, transfer: usize, bytes: usize) -> Option<Arc<Buffer>> {
        let all = self.staging.lock();
        let kept = all.get(transfer)?;
        let free =
            kept.iter().filter(|buffer| buffer.bytes >= bytes && Arc::strong_count(buffer) == 1);
        free.min_by_key(|buffer| buffer.bytes).cloned()
    }
}

impl Recorder {
    /// A mapped tensor for a transfer, with anything in it.
    pub(crate) fn staging(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::dense(self.operation_name(), shape)?;
        let bytes = layout.len() * dtype.size();
        let buffer = match self.device.0.spares.free_staging(self.staging.len(), bytes) {
            Some(buffer) => buffer,
            None => {
                self.device.collect()?;
                // Frames of changing sizes then share a few buffers.
                let bytes =
                    if bytes <= LARGEST_KEPT_STAGING { bytes.next_power_of_two() } else { bytes };
                Buffer::new(self.device.gpu(), "staging", bytes, Memory::Mapped)?
            }
        };
        self.staging.push(buffer.clone());
        Ok(Tensor::over(&self.device, Storage::Buffer(buffer), dtype, layout))
    }
}
