//! One kernel launch, checked against the device's limits.

use std::ops::Range;
use std::time::Duration;

use vkseq_shaders::{ABSENT, Binding, Launch, Module};

use super::grid::AXIS_GROUPS;
use super::labels::Label;
use super::{Grid, Recorder};
use crate::error::within_limit;
use crate::tensor::Storage;
use crate::vulkan::{Code, needs_full_subgroups};
use crate::{Capabilities, DeviceKind, Error, Result, Tensor};

/// The push constants that every device has.
const PUSH_WORDS: usize = 32;
/// An upper guess at the time of an empty dispatch.
const LAUNCH: Duration = Duration::from_micros(10);

#[derive(Clone)]
pub(super) struct Dispatch {
    pub module: &'static Module,
    /// The specialisation constants, and then so many words of linked code.
    pub constants: Vec<u32>,
    pub linked: usize,
    pub push: Vec<u32>,
    pub groups: [u32; 3],
    /// One for each of the module's bindings.
    pub accesses: Vec<Access>,
    pub operation: &'static str,
    pub label: Label,
    /// Dispatches never move before the operation that they belong to.
    pub starts_operation: bool,
    pub after_fence: bool,
    pub residency: f32,
    /// Whether arithmetic bounds it.
    pub computes: bool,
    pub estimate: Duration,
}

impl Dispatch {
    /// Whether it is little more than a copy.
    pub fn is_light(&self) -> bool {
        self.residency == 0.0 && (!self.computes || self.estimate < 2 * LAUNCH)
    }
}

/// A bound range. It is rounded out to the alignment, as the validation layers see it.
#[derive(Clone)]
pub(super) struct Access {
    pub storage: Storage,
    pub bytes: Range<usize>,
    pub writes: bool,
    /// Whether it only fills the binding of an absent tensor. No other dispatch uses its memory.
    pub is_filler: bool,
}

impl Recorder {
    /// Records a kernel, unless the grid is empty. The operation sees to it that the kernel stays
    /// inside its tensors.
    pub(crate) fn launch<'t>(
        &mut self,
        kernel: impl Into<Launch<&'t Tensor>>,
        grid: Grid,
    ) -> Result<()> {
        self.launch_linked(kernel, &Code::default(), grid)
    }

    /// Likewise, for a kernel with stubs. The code has a body for each.
    pub(crate) fn launch_linked<'t>(
        &mut self,
        kernel: impl Into<Launch<&'t Tensor>>,
        code: &Code,
        grid: Grid,
    ) -> Result<()> {
        if grid.groups.contains(&0) {
            return Ok(());
        }
        let mut launch = kernel.into();
        self.check_fits(&launch, &grid)?;
        let (mut accesses, mut filler) = (Vec::with_capacity(launch.tensors.len()), None);
        for (binding, tensor) in launch.module.bindings.iter().zip(launch.tensors) {
            let (access, start) = self.bind(binding, tensor, &mut filler)?;
            match binding.start_word {
                Some(word) => launch.push[word] = start,
                None if tensor.is_none() => {}
                None => {
                    assert_eq!(start, 0, "{} needs `{}` aligned", launch.module.name, binding.name)
                }
            }
            accesses.push(access);
        }
        let bytes = accesses.iter().map(|access| access.bytes.len()).sum();
        launch.constants.extend_from_slice(code.words());
        self.dispatches.push(Dispatch {
            module: launch.module,
            constants: launch.constants,
            linked: code.words().len(),
            push: launch.push,
            groups: grid.groups.map(|count| count as u32),
            accesses,
            operation: self.profiled_as.unwrap_or(self.operation_name()),
            label: self.labels.current,
            starts_operation: self
                .operation
                .is_none_or(|(_, first)| first == self.dispatches.len()),
            after_fence: std::mem::take(&mut self.fenced),
            residency: grid.residency,
            computes: grid.flops.is_some(),
            estimate: estimate(&self.capabilities, &grid, bytes),
        });
        Ok(())
    }

    /// Whether anything recorded so far binds a tensor's buffer.
    pub(crate) fn uses(&self, tensor: &Tensor) -> bool {
        let mut accesses = self.dispatches.iter().flat_map(|dispatch| &dispatch.accesses);
        accesses.any(|access| access.storage.id() == tensor.storage.id())
    }

    /// Whether one dispatch can bind all of a tensor.
    pub(crate) fn can_bind(&self, tensor: &Tensor) -> bool {
        self.bound_range(tensor).len() <= self.capabilities.binding_bytes
    }

    /// Whether a tensor starts where its bound range does.
    pub(crate) fn starts_its_binding(&self, tensor: &Tensor) -> bool {
        self.bound_range(tensor).start == tensor.layout.offset * tensor.dtype().size()
    }

    fn bound_range(&self, tensor: &Tensor) -> Range<usize> {
        let (span, alignment) = (tensor.byte_span(), self.capabilities.binding_alignment);
        // Vulkan's alignments are powers of two.
        span.start & !(alignment - 1)..span.end.next_multiple_of(4)
    }

    /// The range to bind, and where the tensor starts in it.
    fn bind(
        &mut self,
        binding: &Binding,
        tensor: Option<&Tensor>,
        filler: &mut Option<Storage>,
    ) -> Result<(Access, u32)> {
        let writes = binding.writes;
        let Some(tensor) = tensor.filter(|tensor| !tensor.is_empty()) else {
            // Vulkan wants a range all the same. One that is the dispatch's own causes no barrier.
            let storage = filler.get_or_insert_with(|| self.scratch_storage(16)).clone();
            return Ok((
                Access { storage, bytes: 0..16, writes, is_filler: true },
                tensor.map_or(ABSENT, |_| 0),
            ));
        };
        self.check_usable(binding.name, tensor, writes)?;
        let bytes = self.bound_range(tensor);
        let what =
            format_args!("the size in bytes of `{}`, which one binding must hold,", binding.name);
        within_limit(self.operation_name(), what, bytes.len(), self.capabilities.binding_bytes)?;
        let start = tensor.layout.offset - (bytes.start >> tensor.dtype().size().ilog2());
        Ok((
            Access { storage: tensor.storage.clone(), bytes, writes, is_filler: false },
            start as u32,
        ))
    }

    fn check_fits(&self, launch: &Launch<&Tensor>, grid: &Grid) -> Result<()> {
        let (device, Module { name, needs, bindings, .. }) = (&self.capabilities, launch.module);
        let unsupported = |problem: String| Err(Error::Unsupported(format!("{name} {problem}")));
        if let Some(path) = needs.iter().find(|&&path| !device.has(path)) {
            return unsupported(format!(
                "needs a feature that {} lacks: {}",
                device.name,
                path.name()
            ));
        }
        let lanes = device.subgroup_size.unwrap_or(1);
        if needs_full_subgroups(launch.module) && !launch.threads.is_multiple_of(lanes) {
            return unsupported(format!(
                "has {} threads, which do not fill subgroups of {lanes}",
                launch.threads
            ));
        }
        if grid.is_folded && !launch.module.counts_groups {
            return unsupported(format!(
                "cannot take over {AXIS_GROUPS} workgroups along x; number them with `flat_group` or \
                 `flat_thread` of `vkseq/launch`"
            ));
        }
        let sizes = [
            ("threads", launch.threads, device.threads),
            ("bytes of shared memory", launch.shared_bytes, device.shared_bytes),
            ("storage buffers", bindings.len(), device.bindings),
            ("words of push constants", launch.push.len(), PUSH_WORDS),
            ("workgroups along an axis", grid.groups.into_iter().fold(0, usize::max), AXIS_GROUPS),
        ];
        sizes.into_iter().try_for_each(|(what, asked, limit)| {
            within_limit(
                self.operation_name(),
                format_args!("the number of {what} for {name}"),
                asked,
                limit,
            )
        })
    }
}

/// The most arithmetic to put in one dispatch, so that batches can be cut short enough.
pub(crate) fn flops_per_dispatch(device: &Capabilities) -> usize {
    flops_per_second(device) as usize / 4
}

/// Likewise, the most steps that wait for one another.
pub(crate) const STEPS_PER_DISPATCH: usize = 1 << 17;

/// A slow device of its kind.
fn flops_per_second(device: &Capabilities) -> f64 {
    if device.kind == DeviceKind::Discrete { 1e12 } else { 1e11 }
}

/// An upper guess at a dispatch's time, for cutting batches.
fn estimate(device: &Capabilities, grid: &Grid, bytes: usize) -> Duration {
    const STEP_SECONDS: f64 = 2e-6;
    const FLOPS_PER_BYTE: usize = 10;
    let flops = grid.flops.unwrap_or(bytes * FLOPS_PER_BYTE).max(grid.least_flops);
    let seconds = flops as f64 / flops_per_second(device);
    LAUNCH + Duration::from_secs_f64(seconds.max(grid.serial_steps as f64 * STEP_SECONDS))
}
