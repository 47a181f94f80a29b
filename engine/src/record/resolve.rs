//! Gives a recorder's dispatches their order, memory, pipelines and descriptor sets.

use std::ops::Range;
use std::sync::Arc;

use ash::vk;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::dispatch::{Access, Dispatch};
use super::labels::Labels;
use super::reports::FaultRecord;
use super::scratch::{self, Placement};
use super::workspace::{Demand, Workspace};
use super::{Recorder, listed, schedule};
use crate::tensor::{Storage, StorageId, intersect};
use crate::vulkan::{Buffer, FAST_ALIGNMENT, Memory, ModuleId, Pipeline};
use crate::{Error, Result, Tensor};

/// A dispatch that is ready to encode.
pub(super) struct Command {
    /// Its place in `Resolved::dispatches`.
    pub dispatch: usize,
    pub pipeline: Pipeline,
    pub set: vk::DescriptorSet,
    pub after_barrier: bool,
}

pub(super) struct Resolved {
    /// In the order of recording, while the commands are in that of running.
    pub dispatches: Vec<Dispatch>,
    pub commands: Vec<Command>,
    pub labels: Labels,
    pub resources: Resources,
    pub faults: FaultRecord,
}

/// All that must stay alive while recorded commands may run.
pub(super) struct Resources {
    pub(super) workspace: Workspace,
    /// The mapped ones among `_buffers`, whose use the host must keep track of.
    pub(super) mapped: Vec<Arc<Buffer>>,
    _buffers: Vec<Arc<Buffer>>,
}

/// All that can be worked out before there is a workspace.
pub(super) struct Arrangement {
    phases: Vec<schedule::Phase>,
    placement: Placement,
    /// For each dispatch: its pipeline, and the number of its descriptor set among its module's.
    bound: Vec<(Pipeline, usize)>,
    /// The first dispatch that uses each set.
    set_users: Vec<usize>,
    pub demand: Demand,
}

impl Recorder {
    /// Compiles the pipelines that are new.
    pub(super) fn arrange(&self) -> Result<Arrangement> {
        let gpu = self.device.gpu();
        gpu.check_alive()?;
        let phases = schedule::phases(&self.dispatches);
        let placement = scratch::place(self, &phases);
        let mut demand = Demand {
            scratch_bytes: placement.bytes,
            report_bytes: 4 * self.reports.words(),
            ..Demand::default()
        };

        // The steps of a sequence bind the same ranges, and share one set.
        let accesses = self.dispatches.iter().flat_map(|dispatch| &dispatch.accesses);
        let ranges = listed(
            self.access_count(),
            accesses.map(|access| match access.storage {
                Storage::Scratch(_, index) => {
                    (StorageId::Scratch(placement.offsets[index as usize]), access.bytes.clone())
                }
                ref other => (other.id(), access.bytes.clone()),
            }),
        );
        let (mut ranges, mut sets) =
            (&ranges[..], FxHashMap::with_capacity_and_hasher(32, FxBuildHasher));
        let (mut bound, mut set_users) =
            (Vec::with_capacity(self.dispatches.len()), Vec::with_capacity(32));
        for (index, Dispatch { module, constants, linked, accesses, .. }) in
            self.dispatches.iter().enumerate()
        {
            let pipeline = gpu.pipeline(module, constants, *linked)?;
            let set = sets
                .entry((ModuleId::of(module), ranges.split_off(..accesses.len())))
                .or_insert_with(|| {
                    set_users.push(index);
                    demand.sets.add(module, &pipeline)
                });
            bound.push((pipeline, *set));
        }
        Ok(Arrangement { phases, placement, bound, set_users, demand })
    }

    /// `spare` may give a workspace to use in place of a new one.
    pub(super) fn resolve(
        self,
        supplied: Option<&Tensor>,
        spare: impl FnOnce(&Demand) -> Option<Workspace>,
    ) -> Result<Resolved> {
        let (gpu, buffers) = (self.device.gpu(), self.buffers(supplied));
        self.check_uploaded(&buffers)?;
        let Arrangement { phases, placement, bound, set_users, mut demand } = self.arrange()?;
        let supplied = match supplied {
            Some(tensor) => {
                demand.scratch_bytes = 0;
                Some((tensor.region().buffer, self.check_scratch(tensor, placement.bytes)?.start))
            }
            None => None,
        };
        let mut workspace = spare(&demand).unwrap_or_else(|| Workspace::new(gpu));
        workspace.grow_to(gpu, &demand)?;
        if let Some(buffer) = &workspace.reports {
            buffer.host().bytes()[..demand.report_bytes].fill(0);
        }

        let raw = |buffer: &Option<Arc<Buffer>>| {
            buffer.as_ref().map_or(vk::Buffer::null(), |buffer| buffer.raw)
        };
        let (scratch, scratch_start) = supplied.unwrap_or((raw(&workspace.scratch), 0));
        let range = |access: &Access| {
            let (buffer, start) = match access.storage {
                Storage::Buffer(ref buffer) => (buffer.raw, 0),
                Storage::Scratch(_, index) => {
                    (scratch, scratch_start + placement.offsets[index as usize])
                }
                Storage::Report(_, part) => (raw(&workspace.reports), 4 * self.reports.start(part)),
            };
            let (offset, range) = ((start + access.bytes.start) as u64, access.bytes.len() as u64);
            vk::DescriptorBufferInfo { buffer, offset, range }
        };
        let users = || set_users.iter().map(|&index| (&self.dispatches[index], bound[index].1));
        let ranges = listed(
            self.access_count(),
            users().flat_map(|(dispatch, _)| &dispatch.accesses).map(range),
        );
        let mut ranges = &ranges[..];
        workspace.descriptors.write(users().map(|(dispatch, set)| {
            (dispatch.module, set, ranges.split_off(..dispatch.accesses.len()).unwrap_or_default())
        }));

        let in_order = phases.into_iter().flat_map(|phase| phase.into_iter().enumerate());
        let commands = listed(
            bound.len(),
            in_order.map(|(place, dispatch)| {
                let (pipeline, set) = bound[dispatch];
                let set = workspace.descriptors.get(self.dispatches[dispatch].module, set);
                Command { dispatch, pipeline, set, after_barrier: place == 0 }
            }),
        );
        let faults = FaultRecord { reports: self.reports, buffer: workspace.reports.clone() };
        let mapped =
            buffers.iter().filter(|buffer| buffer.memory == Memory::Mapped).cloned().collect();
        let resources = Resources { workspace, mapped, _buffers: buffers };
        Ok(Resolved {
            dispatches: self.dispatches,
            commands,
            labels: self.labels,
            resources,
            faults,
        })
    }

    fn access_count(&self) -> usize {
        self.dispatches.iter().map(|dispatch| dispatch.accesses.len()).sum()
    }

    /// Each buffer once, in the order of addresses, which is the order that they are locked in.
    fn buffers(&self, supplied: Option<&Tensor>) -> Vec<Arc<Buffer>> {
        let accesses = self.dispatches.iter().flat_map(|dispatch| &dispatch.accesses);
        let used =
            accesses.map(|access| &access.storage).chain(supplied.map(|tensor| &tensor.storage));
        let mut buffers = listed(
            self.access_count() + 1,
            used.filter_map(|storage| match storage {
                Storage::Buffer(buffer) => Some(buffer),
                _ => None,
            }),
        );
        buffers.sort_unstable_by_key(|buffer| Arc::as_ptr(buffer));
        buffers.dedup_by_key(|buffer| Arc::as_ptr(buffer));
        buffers.into_iter().cloned().collect()
    }

    /// The aligned part of an application's scratch that will be used.
    fn check_scratch(&self, tensor: &Tensor, bytes: usize) -> Result<Range<usize>> {
        let refuse = |problem: String| Err(Error::argument("finish", "scratch", problem));
        let span = tensor.byte_span();
        let start = span.start.next_multiple_of(FAST_ALIGNMENT);
        let used = start..start + bytes;
        let mut accesses = self.dispatches.iter().flat_map(|dispatch| &dispatch.accesses);
        if *tensor.device() != self.device {
            refuse("belongs to another device".into())
        } else if tensor.storage.owner().is_some() || tensor.is_frozen() {
            refuse("is frozen or is itself scratch; expected a tensor that can be written".into())
        } else if !tensor.is_dense() || (bytes > 0 && used.end > span.end) {
            refuse(format!(
                "has {} bytes; expected {} in a dense tensor",
                span.len(),
                self.scratch_bytes()
            ))
        } else if accesses.any(|access| {
            access.storage.id() == tensor.storage.id() && intersect(&access.bytes, &used)
        }) {
            refuse("overlaps a tensor that the operations use".into())
        } else {
            Ok(used)
        }
    }
}
