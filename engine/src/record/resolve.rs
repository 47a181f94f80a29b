//! Gives a recorder's dispatches their order, memory, pipelines and descriptor sets.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use super::dispatch::{Access, Dispatch};
use super::reports::FaultRecord;
use super::{Recorder, schedule, scratch};
use crate::tensor::{Storage, intersect};
use crate::vulkan::{Buffer, DescriptorPool, FAST_ALIGNMENT, Gpu, Memory, Pipeline};
use crate::{Error, Result, Tensor};

/// A dispatch that is ready to encode.
pub(super) struct Command {
    pub dispatch: Dispatch,
    pub pipeline: Pipeline,
    pub set: vk::DescriptorSet,
    pub after_barrier: bool,
}

/// All that must stay alive while recorded commands may run.
pub(super) struct Resources {
    pub(super) workspace: Workspace,
    /// The mapped ones among `_buffers`, whose use the host must keep track of.
    pub(super) mapped: Vec<Arc<Buffer>>,
    _buffers: Vec<Arc<Buffer>>,
}

/// What a recording has to itself, and can hand on to a later one.
#[derive(Default)]
pub(crate) struct Workspace {
    descriptors: Option<DescriptorPool>,
    scratch: Option<Arc<Buffer>>,
    faults: Option<Arc<Buffer>>,
}

impl Workspace {
    /// Takes the spare one with the least scratch that is enough, so that one large recording among
    /// small ones does not make them all large in turn. Failing that, the largest is to grow.
    pub(super) fn best_of(spare: &mut Vec<Self>, scratch_bytes: usize) -> Self {
        let misfit = |&index: &usize| {
            let bytes = spare[index].scratch.as_ref().map_or(0, |buffer| buffer.bytes);
            (bytes < scratch_bytes, bytes.abs_diff(scratch_bytes))
        };
        (0..spare.len())
            .min_by_key(misfit)
            .map(|index| spare.swap_remove(index))
            .unwrap_or_default()
    }

    fn descriptors(
        &mut self,
        gpu: &Arc<Gpu>,
        sets: usize,
        descriptors: usize,
    ) -> Result<&mut DescriptorPool> {
        let pool = match self.descriptors.take() {
            Some(pool) => pool.recycled(sets, descriptors)?,
            None => DescriptorPool::new(gpu, sets, descriptors)?,
        };
        Ok(self.descriptors.insert(pool))
    }
}

/// Keeps the buffer in `slot` if it is large enough, and makes one otherwise.
fn reserve(
    slot: &mut Option<Arc<Buffer>>,
    gpu: &Arc<Gpu>,
    name: &str,
    bytes: usize,
    memory: Memory,
) -> Result<vk::Buffer> {
    if bytes > slot.as_ref().map_or(0, |buffer| buffer.bytes) {
        *slot = None;
        *slot = Some(Buffer::new(gpu, name, bytes, memory)?);
    }
    Ok(slot.as_ref().map_or(vk::Buffer::null(), |buffer| buffer.raw))
}

impl Recorder {
    /// `workspace` is told how many bytes of scratch its result will have to hold.
    pub(super) fn resolve(
        self,
        supplied: Option<&Tensor>,
        workspace: impl FnOnce(usize) -> Workspace,
    ) -> Result<(Vec<Command>, Resources, FaultRecord)> {
        let gpu = self.device.gpu();
        gpu.check_alive()?;
        let phases = schedule::phases(&self.dispatches);
        let placement = scratch::place(&self, &phases);
        let mut workspace = workspace(if supplied.is_some() { 0 } else { placement.bytes });
        let (scratch, scratch_start) = match supplied {
            Some(tensor) => {
                (tensor.region().buffer, self.check_scratch(tensor, placement.bytes)?.start)
            }
            None => (
                reserve(&mut workspace.scratch, gpu, "scratch", placement.bytes, Memory::Device)?,
                0,
            ),
        };
        let faults = reserve(
            &mut workspace.faults,
            gpu,
            "fault record",
            4 * self.reports.words(),
            Memory::Mapped,
        )?;
        if let Some(buffer) = &workspace.faults {
            buffer.host().bytes().fill(0);
        }
        let range = |access: &Access| {
            let (buffer, start) = match access.storage {
                Storage::Buffer(ref buffer) => (buffer.raw, 0),
                Storage::Scratch(index) => (scratch, scratch_start + placement.offsets[index]),
                Storage::Report(part) => (faults, 4 * self.reports.start(part)),
            };
            (buffer, (start + access.bytes.start) as u64, access.bytes.len() as u64)
        };

        // The steps of a sequence bind the same ranges, and share one set.
        let key = |dispatch: &Dispatch| {
            (dispatch.module.name, dispatch.accesses.iter().map(range).collect::<Vec<_>>())
        };
        let mut sets: HashMap<_, _> =
            self.dispatches.iter().map(|dispatch| (key(dispatch), None)).collect();
        let pool = workspace.descriptors(
            gpu,
            sets.len(),
            sets.keys().map(|(_, ranges)| ranges.len()).sum(),
        )?;

        let buffers = self.buffers(supplied);
        let mut dispatches: Vec<_> = self.dispatches.into_iter().map(Some).collect();
        let mut commands = Vec::with_capacity(dispatches.len());
        for phase in phases {
            for (place, dispatch) in
                phase.into_iter().filter_map(|index| dispatches[index].take()).enumerate()
            {
                let pipeline = gpu.pipeline(dispatch.module, &dispatch.constants)?;
                let set = match sets.entry(key(&dispatch)).or_default() {
                    Some(set) => *set,
                    unwritten => {
                        let ranges = dispatch.accesses.iter().map(range);
                        let ranges: Vec<_> = ranges
                            .map(|(buffer, offset, range)| vk::DescriptorBufferInfo {
                                buffer,
                                offset,
                                range,
                            })
                            .collect();
                        *unwritten.insert(pool.write(dispatch.module, &pipeline, &ranges)?)
                    }
                };
                commands.push(Command { dispatch, pipeline, set, after_barrier: place == 0 });
            }
        }
        let faults = FaultRecord { reports: self.reports, buffer: workspace.faults.clone() };
        let mapped =
            buffers.iter().filter(|buffer| buffer.memory == Memory::Mapped).cloned().collect();
        Ok((commands, Resources { workspace, mapped, _buffers: buffers }, faults))
    }

    /// Each buffer once, in the order of addresses, which is the order that they are locked in.
    fn buffers(&self, supplied: Option<&Tensor>) -> Vec<Arc<Buffer>> {
        let bound = self
            .dispatches
            .iter()
            .flat_map(|dispatch| &dispatch.accesses)
            .map(|access| &access.storage);
        let buffers =
            bound.chain(supplied.map(|tensor| &tensor.storage)).filter_map(
                |storage| match storage {
                    Storage::Buffer(buffer) => Some((Arc::as_ptr(buffer), buffer)),
                    _ => None,
                },
            );
        buffers.collect::<BTreeMap<_, _>>().into_values().cloned().collect()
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
