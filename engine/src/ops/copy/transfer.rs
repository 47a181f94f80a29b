//! Between the host and tensors. Staging is a mapped tensor and a copy kernel, so every transfer is
//! a dispatch like any other, and an application's buffers need no transfer usage.

use std::time::Duration;

use crate::kernel::argument::Argument;
use crate::kernel::operation;
use crate::ops::{copy, fill};
use crate::tensor::Storage;
use crate::vulkan::Memory;
use crate::{DType, Device, Element, Error, Recorder, Result, Tensor};

/// Records a write of `values`, in row-major order. They are copied now, and written on each replay.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::zeros(&device, DType::I32, &[2, 2])?;
/// device.run(|rec| ops::upload(rec, &[5, 6], &x.select(1, 0)?))?;
/// assert_eq!(x.to_vec::<i32>()?, [5, 0, 6, 0]);
/// # Ok::<(), Error>(())
/// ```
pub fn upload<T: Element>(rec: &mut Recorder, values: &[T], target: &Tensor) -> Result<()> {
    operation(rec, "upload", |op| {
        check_values(op.output("target", target)?, values)?;
        let staging = op.staging(T::DTYPE, target.shape())?;
        staging.write(values)?;
        copy(op, &staging, target)
    })
}

/// Records a copy of `x` into a new [mapped](Tensor::mapped) tensor, which can be read with no
/// further submission once the work has run.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1, 2, 3], &[3])?;
/// let on_host = device.run(|rec| ops::download(rec, &x.flip(0)?))?;
/// assert_eq!(on_host.to_vec::<i32>()?, [3, 2, 1]);
/// # Ok::<(), Error>(())
/// ```
pub fn download(rec: &mut Recorder, x: &Tensor) -> Result<Tensor> {
    operation(rec, "download", |op| {
        op.input("x", x)?;
        let staging = op.staging(x.dtype(), x.shape())?;
        staging.with_mapped_bytes(|bytes| bytes.fill(0))?;
        copy(op, x, &staging)?;
        Ok(staging)
    })
}

/// These submit for themselves, in order with all other submissions, unless the tensor is mapped
/// and dense. On a device adopted without a queue, record [`upload`] and [`download`] instead; there
/// the contents of a new tensor wait among the device's [`uploads`](Device::uploads).
impl Tensor {
    /// A dense tensor of zeros in device memory.
    pub fn zeros(device: &Device, dtype: DType, shape: &[usize]) -> Result<Self> {
        let tensor = Self::empty(device, dtype, shape)?;
        device.set_up(|rec| fill(rec, &tensor, 0u8))?;
        Ok(tensor)
    }

    /// A dense tensor in device memory, with `values` in row-major order.
    pub fn from_slice<T: Element>(device: &Device, values: &[T], shape: &[usize]) -> Result<Self> {
        let tensor = Self::empty(device, T::DTYPE, shape)?;
        check_values(Argument { operation: "write", name: "self", tensor: &tensor }, values)?;
        device.set_up(|rec| upload(rec, values, &tensor))?;
        Ok(tensor)
    }

    /// Writes `values` in row-major order. Work that was already submitted sees the old ones.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        check_values(Argument { operation: "write", name: "self", tensor: self }, values)?;
        match self.with_mapped_bytes(|bytes| bytes.copy_from_slice(bytemuck::cast_slice(values)))? {
            Some(()) => Ok(()),
            None => {
                let mut rec = self.device().record();
                upload(&mut rec, values, self)?;
                rec.submit_once().map(drop)
            }
        }
    }

    /// The elements in row-major order, after all submitted work that uses them. A fault of finished
    /// work that nothing has returned yet comes in their place; the next read gives them.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Argument { operation: "to_vec", name: "self", tensor: self }.of_type(&[T::DTYPE])?;
        match self.with_mapped_bytes(|bytes| bytemuck::pod_collect_to_vec(bytes))? {
            Some(values) => self.device().take_fault().map(|()| values),
            None => self.device().run(|rec| download(rec, self))?.to_vec(),
        }
    }

    /// Like [`to_vec`](Self::to_vec), into a slice of as many elements. On a dense mapped tensor this
    /// and [`write`](Self::write) allocate nothing.
    pub fn read<T: Element>(&self, values: &mut [T]) -> Result<()> {
        check_values(Argument { operation: "read", name: "self", tensor: self }, values)?;
        match self
            .with_mapped_bytes(|bytes| bytemuck::cast_slice_mut(values).copy_from_slice(bytes))?
        {
            Some(()) => self.device().take_fault(),
            None => self.device().run(|rec| download(rec, self))?.read(values),
        }
    }

    /// Lends the bytes of a dense mapped tensor, once the GPU is done with its buffer.
    fn with_mapped_bytes<R>(&self, work: impl FnOnce(&mut [u8]) -> R) -> Result<Option<R>> {
        let Storage::Buffer(buffer) = &self.storage else { return Ok(None) };
        if buffer.memory != Memory::Mapped || !self.is_dense() {
            return Ok(None);
        }
        let mut host = buffer.host();
        if host.open_recordings > 0 {
            return Err(Error::InUse("the host cannot touch this mapped tensor until the recordings that use it are retired, except in `Recording::between_runs`".into()));
        }
        if host.last_use > 0 {
            self.device().timeline()?.wait(host.last_use, Duration::MAX)?;
            host.last_use = 0;
        }
        Ok(Some(work(host.bytes().get_mut(self.byte_span()).unwrap_or_default())))
    }
}

fn check_values<T: Element>(target: Argument<'_>, values: &[T]) -> Result<()> {
    if target.of_type(&[T::DTYPE])?.len() != values.len() {
        let problem = format!(
            "has {} elements; shape {:?} has {}",
            values.len(),
            target.shape(),
            target.len()
        );
        return Err(Error::argument(target.operation, "values", problem));
    }
    Ok(())
}
