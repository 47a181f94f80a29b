//! Tensors: a range of a buffer, an element type and a layout.

mod forms;
mod import;
mod views;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use forms::{Detached, Form, Forms};
pub use import::BufferRegion;

use crate::layout::{Layout, share_bytes};
use crate::vulkan::{Buffer, Memory};
use crate::{DType, Device, Result};

/// Elements on a device, or a view of some. Cloning gives another handle to the same elements.
///
/// Views cost nothing, and every operation accepts them, as inputs and as outputs.
#[derive(Clone)]
pub struct Tensor {
    device: Device,
    pub(crate) storage: Storage,
    dtype: DType,
    pub(crate) layout: Layout,
    /// A frozen tensor has them, and no other.
    pub(crate) forms: Option<Arc<Forms>>,
}

// Recording moves tensors all the time, and a larger one takes a call of `memcpy`.
const _: () = assert!(size_of::<Result<Tensor>>() <= 128);

/// The recorder that a tensor belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Owner(pub u64);

#[derive(Clone)]
pub(crate) enum Storage {
    Buffer(Arc<Buffer>),
    /// A recording's scratch, by index. It gets its place when the recording is finished.
    Scratch(Owner, u32),
    /// A part of a recording's fault record.
    Report(Owner, Report),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Report {
    Faults,
    Rescues,
    Log,
}

/// Equal for storage that is the same memory, also when imported twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum StorageId {
    Buffer(ash::vk::Buffer),
    Scratch(usize),
    Report(Report),
}

/// Tells a view from all others, without keeping its memory.
#[derive(Debug, PartialEq)]
pub(crate) struct Identity(StorageId, Option<Owner>, DType, Layout);

impl Storage {
    pub fn id(&self) -> StorageId {
        match *self {
            Self::Buffer(ref buffer) => StorageId::Buffer(buffer.raw),
            Self::Scratch(_, index) => StorageId::Scratch(index as usize),
            Self::Report(_, part) => StorageId::Report(part),
        }
    }

    pub fn owner(&self) -> Option<Owner> {
        match *self {
            Self::Buffer(_) => None,
            Self::Scratch(owner, _) | Self::Report(owner, _) => Some(owner),
        }
    }
}

impl Tensor {
    /// A dense tensor in device memory, whose elements are unspecified until something writes them.
    pub fn empty(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        Self::allocate(device, dtype, shape, Memory::Device)
    }

    /// A dense tensor of zeros in memory that the host can reach. [`write`](Self::write) and
    /// [`to_vec`](Self::to_vec) on it are plain copies that need no submission, while kernels reach
    /// it more slowly: use it for small inputs and outputs where latency counts.
    pub fn mapped(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let tensor = Self::allocate(device, dtype, shape, Memory::Mapped)?;
        if let Storage::Buffer(buffer) = &tensor.storage {
            buffer.host().bytes().fill(0);
        }
        Ok(tensor)
    }

    fn allocate(device: &Device, dtype: DType, shape: &[usize], memory: Memory) -> Result<Self> {
        let layout = Layout::dense("allocate", shape)?;
        device.collect()?;
        let name = format!("tensor {dtype} {shape:?}");
        let buffer = Buffer::new(device.gpu(), &name, layout.len() * dtype.size(), memory)?;
        Ok(Self::over(device, Storage::Buffer(buffer), dtype, layout))
    }

    pub(crate) fn over(device: &Device, storage: Storage, dtype: DType, layout: Layout) -> Self {
        Self { device: device.clone(), storage, dtype, layout, forms: None }
    }

    /// Names the tensor's buffer for RenderDoc and the validation layers.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        if let Storage::Buffer(buffer) = &self.storage {
            buffer.set_name(name);
        }
        self
    }

    /// The device that holds the elements.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The distance between neighbours along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the elements lie in row-major order with no gaps.
    pub fn is_dense(&self) -> bool {
        self.layout.is_dense()
    }

    /// Whether it is, or is a view of, a [`frozen`](Self::frozen) tensor.
    pub fn is_frozen(&self) -> bool {
        self.forms.is_some()
    }

    pub(crate) fn is_mapped(&self) -> bool {
        matches!(&self.storage, Storage::Buffer(buffer) if buffer.memory == Memory::Mapped)
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity(self.storage.id(), self.storage.owner(), self.dtype, self.layout.clone())
    }

    /// The bytes of its storage from the lowest element to the end of the highest.
    pub(crate) fn byte_span(&self) -> Range<usize> {
        let span = self.layout.span();
        span.start * self.dtype.size()..span.end * self.dtype.size()
    }

    /// Whether the two may share memory. Interleaved views count as sharing.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        self.storage.id() == other.storage.id() && intersect(&self.byte_span(), &other.byte_span())
    }

    /// Whether the two really share memory. Views too irregular to search count as sharing.
    pub(crate) fn shares_bytes(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|tensor| (&tensor.layout, tensor.dtype.size()));
        self.may_overlap(other) && share_bytes(own, theirs)
    }

    /// Whether the two are the same elements in the same order.
    pub(crate) fn is_same_view(&self, other: &Self) -> bool {
        self.storage.id() == other.storage.id()
            && (self.dtype, self.layout.offset) == (other.dtype, other.layout.offset)
            && self.layout.merged() == other.layout.merged()
    }

    /// Whether the last axis can be read in aligned runs of `width` elements.
    pub(crate) fn is_aligned_to(&self, width: usize) -> bool {
        let axes = self.shape().iter().zip(self.strides()).rev();
        self.layout.offset.is_multiple_of(width)
            && axes.enumerate().all(|(from_last, (&extent, &stride))| match from_last {
                0 => stride == 1 && extent.is_multiple_of(width),
                _ => extent == 1 || stride.unsigned_abs().is_multiple_of(width),
            })
            && !self.shape().is_empty()
    }
}

pub(crate) fn intersect(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?}, strides {:?})", self.dtype, self.shape(), self.strides())
    }
}
