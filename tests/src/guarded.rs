//! A view in a buffer of its own, with poison all around it.

use rand::Rng;
use rand::seq::SliceRandom;
use vkseq::{DType, Device, DeviceKind, Element, Result, Tensor, f16};

use crate::array::for_each_index;

/// Elements on each side of a view. They keep it aligned for any kernel.
const GUARD: usize = 64;

/// Where a view lies in its buffer, in elements.
pub struct Placement {
    shape: Vec<usize>,
    strides: Vec<isize>,
    offset: usize,
    buffer_len: usize,
}

impl Placement {
    /// Row-major, `shift` elements past an aligned start.
    pub fn dense(shape: &[usize], shift: usize) -> Self {
        let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
        Self::with_strides(shape, (0..shape.len()).map(inner).collect(), shift)
    }

    /// Axes in any order and direction, with steps and padding.
    pub fn strided(shape: &[usize], rng: &mut impl Rng) -> Self {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if rng.random() {
            order.shuffle(rng);
        }
        let (mut strides, mut stride) = (vec![0; shape.len()], 1);
        let rarely = 1.0 / (shape.len() + 2) as f64;
        for axis in order {
            stride *= if rng.random_bool(rarely) { 2 } else { 1 };
            strides[axis] = stride as isize * if rng.random_bool(rarely) { -1 } else { 1 };
            stride = stride * shape[axis].max(1) + [0, 0, 1, 4][rng.random_range(0..4)];
        }
        Self::with_strides(shape, strides, [0, 0, 1, 2, 3][rng.random_range(0..5)])
    }

    fn with_strides(shape: &[usize], strides: Vec<isize>, shift: usize) -> Self {
        let reach = |sign: isize| -> usize {
            let axes = shape.iter().zip(&strides);
            axes.map(|(&n, &stride)| n.saturating_sub(1) * (sign * stride).max(0) as usize).sum()
        };
        let offset = GUARD + shift + reach(-1);
        let buffer_len = (offset + reach(1) + 1 + GUARD).next_multiple_of(16);
        Self { shape: shape.to_vec(), strides, offset, buffer_len }
    }

    /// The bytes of each element, in row-major order. Neighbours come as one range.
    fn for_each_run(&self, size: usize, mut visit: impl FnMut(std::ops::Range<usize>)) {
        let (mut outer, mut run) = (self.shape.len(), 1);
        while outer > 0 && self.strides[outer - 1] == run as isize {
            outer -= 1;
            run *= self.shape[outer];
        }
        for_each_index(&self.shape[..outer], |index| {
            let steps = index.iter().zip(&self.strides).map(|(&at, stride)| at as isize * stride);
            let start = self.offset.wrapping_add_signed(steps.sum());
            visit(start * size..(start + run) * size);
        });
    }
}

pub struct Guarded {
    pub view: Tensor,
    buffer: Tensor,
    placement: Placement,
    /// What the buffer held at first.
    image: Vec<u8>,
    may_change: bool,
}

impl Guarded {
    /// The poison is NaN as f32 and as f16. It differs by `serial`, so that a copy of one buffer's
    /// guard into another's shows. A view with no `contents` is poison too.
    pub fn new(
        device: &Device,
        dtype: DType,
        placement: Placement,
        contents: Option<&[u8]>,
        may_change: bool,
        serial: usize,
    ) -> Result<Self> {
        let mut image = [0x80 | serial as u8, 0xff].repeat(placement.buffer_len * dtype.size() / 2);
        if let Some(mut rest) = contents {
            placement.for_each_run(dtype.size(), |run| {
                let (first, others) = rest.split_at(run.len());
                image[run].copy_from_slice(first);
                rest = others;
            });
        }
        // A CPU driver has only one kind of memory, and a mapped tensor needs no staging.
        let allocate = match crate::devices::real_device().kind {
            DeviceKind::Cpu => Tensor::mapped,
            _ => Tensor::empty,
        };
        let buffer = allocate(device, dtype, &[placement.buffer_len])?;
        (raw_access(dtype).0)(&buffer, &image)?;
        let view = buffer.view(&placement.shape, &placement.strides, placement.offset)?;
        Ok(Self { view, buffer, placement, image, may_change })
    }

    /// Panics if anything was written that should not have been.
    pub fn check(mut self) -> Result<()> {
        let dtype = self.buffer.dtype();
        let now = bytes_of(&self.buffer)?;
        if self.may_change {
            let copy =
                |run: std::ops::Range<usize>| self.image[run.clone()].copy_from_slice(&now[run]);
            self.placement.for_each_run(dtype.size(), copy);
        }
        if now != self.image {
            let byte = now.iter().zip(&self.image).take_while(|(now, was)| now == was).count();
            let distance = (byte / dtype.size()) as isize - self.placement.offset as isize;
            let role = if self.may_change { "outside the output" } else { "at the input" };
            panic!("a write {role} {:?}, {distance} elements from its first", self.view);
        }
        Ok(())
    }
}

/// Every bit of a tensor's elements, in row-major order.
pub fn bytes_of(tensor: &Tensor) -> Result<Vec<u8>> {
    (raw_access(tensor.dtype()).1)(tensor)
}

type RawAccess = (fn(&Tensor, &[u8]) -> Result<()>, fn(&Tensor) -> Result<Vec<u8>>);

/// How to write and read a tensor of this type as bytes.
fn raw_access(dtype: DType) -> RawAccess {
    fn of<T: Element>() -> RawAccess {
        (
            |tensor, bytes| tensor.write::<T>(&bytemuck::pod_collect_to_vec(bytes)),
            |tensor| Ok(bytemuck::cast_slice(&tensor.to_vec::<T>()?).to_vec()),
        )
    }
    match dtype {
        DType::F32 => of::<f32>(),
        DType::F16 => of::<f16>(),
        DType::U8 => of::<u8>(),
        DType::U32 => of::<u32>(),
        DType::I32 => of::<i32>(),
        _ => of::<i64>(),
    }
}
