//! One kernel launch, checked against the device's limits.

use std::ops::Range;
use std::time::Duration;

use vkseq_shaders::{ABSENT, Binding, Launch, Module, PUSH_WORDS};

use super::Recorder;
use super::labels::LabelPath;
use crate::error::within_limit;
use crate::tensor::Storage;
use crate::{Capabilities, DType, DeviceKind, Error, Result, Tensor};

/// The groups along one axis that every device can launch.
const AXIS_GROUPS: usize = 65_535;

/// The workgroups of a dispatch, and what scheduling needs to know of their work.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    groups: [usize; 3],
    flops: Option<usize>,
    residency: f32,
}

impl Grid {
    pub fn new(x: usize, y: usize, z: usize) -> Self {
        Self { groups: [x, y, z], flops: None, residency: 0.0 }
    }

    /// At least `count` groups, which the kernel numbers with `flat_group`.
    pub fn groups(count: usize) -> Self {
        let rows = count.div_ceil(AXIS_GROUPS).max(1);
        Self::new(count.div_ceil(rows), rows, 1)
    }

    /// Enough groups for `count` items.
    pub fn items(count: usize, per_group: usize) -> Self {
        Self::groups(count.div_ceil(per_group))
    }

    /// For a kernel whose time follows its arithmetic, not the bytes that it binds.
    pub fn flops(self, flops: usize) -> Self {
        Self { flops: Some(flops), ..self }
    }

    /// For groups that wait for one another: the share of the device that they must have at once.
    pub fn resident(self, share: f32) -> Self {
        Self { residency: share, ..self }
    }
}

pub(super) struct Dispatch {
    pub module: &'static Module,
    pub constants: Vec<u32>,
    pub push: [u32; PUSH_WORDS],
    pub groups: [u32; 3],
    /// One for each of the module's bindings.
    pub accesses: Vec<Access>,
    pub operation: &'static str,
    pub labels: LabelPath,
    /// Dispatches never move before the operation that they belong to.
    pub starts_operation: bool,
    pub after_fence: bool,
    pub residency: f32,
    pub estimate: Duration,
}

/// A bound range. It is rounded out to the alignment, as the validation layers see it.
pub(super) struct Access {
    pub storage: Storage,
    pub bytes: Range<usize>,
    pub writes: bool,
}

impl Recorder {
    /// Records a kernel, unless the grid is empty. The operation sees to it that the kernel stays
    /// inside its tensors.
    pub(crate) fn dispatch<'t>(
        &mut self,
        kernel: impl Into<Launch<&'t Tensor>>,
        grid: Grid,
    ) -> Result<()> {
        if grid.groups.contains(&0) {
            return Ok(());
        }
        let mut launch = kernel.into();
        self.check_fits(&launch, &grid)?;
        let mut accesses = Vec::with_capacity(launch.operands.len());
        for (binding, tensor) in launch.module.bindings.iter().zip(launch.operands) {
            let (access, start) = self.bind(binding, tensor)?;
            match binding.start_word {
                Some(word) => launch.push[word] = start,
                None => {
                    assert_eq!(start, 0, "{} needs `{}` aligned", launch.module.name, binding.name)
                }
            }
            accesses.push(access);
        }
        let bytes = accesses.iter().map(|access| access.bytes.len()).sum();
        self.dispatches.push(Dispatch {
            module: launch.module,
            constants: launch.constants,
            push: launch.push,
            groups: grid.groups.map(|count| count as u32),
            accesses,
            operation: self.operation_name(),
            labels: self.labels.current.clone(),
            starts_operation: self
                .operation
                .is_none_or(|(_, first)| first == self.dispatches.len()),
            after_fence: std::mem::take(&mut self.fenced),
            residency: grid.residency,
            estimate: estimate(&self.capabilities, grid.flops, bytes),
        });
        Ok(())
    }

    /// Whether anything recorded so far writes into a tensor's buffer.
    pub(crate) fn writes(&self, tensor: &Tensor) -> bool {
        let mut accesses = self.dispatches.iter().flat_map(|dispatch| &dispatch.accesses);
        accesses.any(|access| access.writes && access.storage.id() == tensor.storage.id())
    }

    /// Whether one dispatch can bind all of a tensor.
    pub(crate) fn can_bind(&self, tensor: &Tensor) -> bool {
        self.bound_range(tensor).len() <= self.capabilities.binding_bytes
    }

    fn bound_range(&self, tensor: &Tensor) -> Range<usize> {
        let (span, alignment) = (tensor.byte_span(), self.capabilities.binding_alignment);
        span.start / alignment * alignment..span.end.next_multiple_of(4)
    }

    /// The range to bind, and where the tensor starts in it.
    fn bind(&mut self, binding: &Binding, tensor: Option<&Tensor>) -> Result<(Access, u32)> {
        let writes = binding.writes;
        let Some(tensor) = tensor.filter(|tensor| !tensor.is_empty()) else {
            // Vulkan wants a range all the same. One of its own causes no barrier.
            let storage = self.scratch(DType::U8, &[16])?.storage;
            return Ok((Access { storage, bytes: 0..16, writes }, tensor.map_or(ABSENT, |_| 0)));
        };
        if *tensor.device() != self.device {
            return Err(Error::argument(
                self.operation_name(),
                binding.name,
                "belongs to another device",
            ));
        }
        let bytes = self.bound_range(tensor);
        let what =
            format_args!("the size in bytes of `{}`, which one binding must hold,", binding.name);
        within_limit(self.operation_name(), what, bytes.len(), self.capabilities.binding_bytes)?;
        let start = tensor.layout.offset - bytes.start / tensor.dtype().size();
        Ok((Access { storage: tensor.storage.clone(), bytes, writes }, start as u32))
    }

    fn check_fits(&self, launch: &Launch<&Tensor>, grid: &Grid) -> Result<()> {
        let (device, Module { name, needs, bindings, .. }) = (&self.capabilities, launch.module);
        let lacks = (needs.subgroups && device.subgroup_size.is_none())
            || (needs.float_atomics && !device.float_atomics)
            || (needs.f16 && !device.f16)
            || (needs.cooperative_matrix && device.cooperative_matrix.is_none());
        if lacks {
            return Err(Error::Unsupported(format!(
                "{name} needs a feature that {} lacks",
                device.name
            )));
        }
        let sizes = [
            ("threads", launch.threads, device.threads),
            ("bytes of shared memory", launch.shared_bytes, device.shared_bytes),
            ("storage buffers", bindings.len(), device.bindings),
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

/// A slow device of its kind.
fn flops_per_second(device: &Capabilities) -> f64 {
    if device.kind == DeviceKind::Discrete { 1e12 } else { 1e11 }
}

/// An upper guess at a dispatch's time, for cutting batches.
fn estimate(device: &Capabilities, flops: Option<usize>, bytes: usize) -> Duration {
    const LAUNCH: Duration = Duration::from_micros(10);
    const FLOPS_PER_BYTE: usize = 10;
    LAUNCH
        + Duration::from_secs_f64(
            flops.unwrap_or(bytes * FLOPS_PER_BYTE) as f64 / flops_per_second(device),
        )
}
