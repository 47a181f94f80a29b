//! Reads safetensors files as people really save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use super::Parameter;
use crate::error::within_limit;
use crate::{Device, Element, Error, Result, Tensor, limits};

/// The bytes that give the header's length.
const LENGTH_BYTES: usize = 8;

/// The tensors of a safetensors file, by name.
///
/// A name that `safetensors.torch.save_model` dropped because it is tied to another is found too.
pub struct Weights {
    origin: String,
    bytes: Vec<u8>,
    data_start: usize,
    header: Metadata,
    /// Sorted.
    names: Vec<String>,
}

impl Weights {
    /// Reads a file. One in another format is named as such, with what to do.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, origin) = (path.as_ref(), path.as_ref().display().to_string());
        let failed = |cause| Error::File { path: path.into(), cause };
        let (mut file, mut bytes) = (File::open(path).map_err(failed)?, Vec::new());
        file.by_ref().take(64).read_to_end(&mut bytes).map_err(failed)?;
        check_start(&origin, &bytes)?;
        file.read_to_end(&mut bytes).map_err(failed)?;
        Self::parse(origin, bytes)
    }

    /// From a file's contents.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        check_start("weights", &bytes)?;
        Self::parse("weights".into(), bytes)
    }

    fn parse(origin: String, bytes: Vec<u8>) -> Result<Self> {
        match SafeTensors::read_metadata(&bytes) {
            Ok((length, header)) => {
                let mut names = header.offset_keys();
                names.sort();
                Ok(Self { origin, bytes, data_start: LENGTH_BYTES + length, header, names })
            }
            Err(cause) => Err(Error::Weights {
                origin,
                problem: format!("is a damaged or incomplete safetensors file: {cause}"),
            }),
        }
    }

    /// The names of the stored tensors, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// A value of the file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Whether there is such a tensor.
    pub fn contains(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// A tensor's shape. The error for a missing one lists the nearest names.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(&self.info(name)?.shape)
    }

    /// A tensor in its stored type. bf16 and f64, which devices lack, become f32.
    pub fn tensor(&self, device: &Device, name: &str) -> Result<Tensor> {
        let info = self.info(name)?;
        let tensor = match info.dtype {
            Dtype::F16 => Tensor::from_slice(device, &self.values::<f16>(name)?, &info.shape),
            Dtype::U8 => Tensor::from_slice(device, &self.values::<u8>(name)?, &info.shape),
            Dtype::U32 => Tensor::from_slice(device, &self.values::<u32>(name)?, &info.shape),
            Dtype::I32 => Tensor::from_slice(device, &self.values::<i32>(name)?, &info.shape),
            Dtype::I64 => Tensor::from_slice(device, &self.values::<i64>(name)?, &info.shape),
            _ => Tensor::from_slice(device, &self.floats(name)?, &info.shape),
        };
        Ok(tensor?.named(name))
    }

    /// A float tensor of any precision and of this shape, as f32.
    pub fn parameter(&self, device: &Device, name: &str, shape: &[usize]) -> Result<Parameter> {
        self.check_shape(name, shape)?;
        Ok(Parameter::new(Tensor::from_slice(device, &self.floats(name)?, shape)?.named(name)))
    }

    /// Overwrites `target` with the tensor of the same shape, cast to its type.
    pub fn read_into(&self, name: &str, target: &Tensor) -> Result<()> {
        self.check_shape(name, target.shape())?;
        let stored = self.tensor(target.device(), name)?;
        target.device().run(|rec| crate::ops::copy(rec, &stored, target))
    }

    /// A tensor's elements on the host, if they are stored as `T`.
    pub fn values<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        let info = self.info(name)?;
        if info.dtype != super::save::stored_type(T::DTYPE) {
            return Err(self.refuse(format!("`{name}` is {}; expected {}", info.dtype, T::DTYPE)));
        }
        Ok(self.elements(info))
    }

    /// A float tensor's elements on the host, as f32.
    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        let info = self.info(name)?;
        Ok(match info.dtype {
            Dtype::F32 => self.elements(info),
            Dtype::F16 => self.elements(info).into_iter().map(f16::to_f32).collect(),
            Dtype::BF16 => self.elements(info).into_iter().map(bf16::to_f32).collect(),
            Dtype::F64 => self.elements(info).into_iter().map(|value: f64| value as f32).collect(),
            other => {
                return Err(
                    self.refuse(format!("`{name}` is {other}; expected F32, F16, BF16 or F64"))
                );
            }
        })
    }

    pub(super) fn matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        let shape = self.shape(name)?;
        shape
            .try_into()
            .map_err(|_| self.refuse(format!("`{name}` has shape {shape:?}; expected a matrix")))
    }

    pub(super) fn refuse(&self, problem: String) -> Error {
        Error::Weights { origin: self.origin.clone(), problem }
    }

    fn check_shape(&self, name: &str, expected: &[usize]) -> Result<()> {
        match self.shape(name)? {
            shape if shape == expected => Ok(()),
            shape => {
                Err(self.refuse(format!("`{name}` has shape {shape:?}; expected {expected:?}")))
            }
        }
    }

    /// A copy, since the data need not be aligned.
    fn elements<T: bytemuck::Pod>(&self, info: &TensorInfo) -> Vec<T> {
        bytemuck::pod_collect_to_vec(
            &self.bytes[self.data_start..][info.data_offsets.0..info.data_offsets.1],
        )
    }

    fn find(&self, name: &str) -> Option<&TensorInfo> {
        self.header.info(name).or_else(|| self.header.info(self.metadata(name)?))
    }

    fn info(&self, name: &str) -> Result<&TensorInfo> {
        self.find(name).ok_or_else(|| {
            // A forgotten prefix is the usual slip, so names that end the same come first.
            let last_part = name.rsplit('.').next().unwrap_or(name);
            let mut nearest: Vec<_> = self.names().collect();
            nearest.sort_by_cached_key(|other| {
                (
                    !other.ends_with(name),
                    !other.ends_with(last_part),
                    strsim::levenshtein(name, other),
                )
            });
            nearest.truncate(4);
            self.refuse(format!("has no tensor `{name}`; the nearest names are {nearest:?}"))
        })
    }
}

/// Refuses other formats and overlong headers by the first bytes, before the rest is read.
fn check_start(origin: &str, bytes: &[u8]) -> Result<()> {
    const CONVERT: &str =
        "save its tensors with `safetensors.torch.save_file(model.state_dict(), path)`";
    let length = bytes.first_chunk().map(|&length| u64::from_le_bytes(length));
    let problem = match bytes {
        _ if bytes.get(LENGTH_BYTES) == Some(&b'{') && length < Some(1 << 48) => {
            return within_limit(
                "Weights::open",
                format_args!("the size in bytes of the header of {origin}"),
                length.unwrap_or(0),
                limits::HEADER_BYTES,
            );
        }
        [] => "is empty; expected a safetensors file".into(),
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => format!(
            "is a PyTorch .pt file (a zip or a pickle), not safetensors; load it in PyTorch and {CONVERT}"
        ),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`".into()
        }
        [0x08, 1..=32, ..] => format!(
            "is an ONNX file, not safetensors; go back to the model in PyTorch and {CONVERT}"
        ),
        _ => "is not a safetensors file".into(),
    };
    Err(Error::Weights { origin: origin.into(), problem })
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Weights({}, {} tensors)", self.origin, self.names.len())
    }
}
