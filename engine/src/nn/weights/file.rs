//! One safetensors file in memory, and what other files are.

use std::fs;
use std::io::Read;
use std::path::Path;

use safetensors::SafeTensors;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::error::within_limit;
use crate::{Error, Result, limits};

/// The bytes that give the header's length.
const LENGTH_BYTES: usize = 8;
/// Enough to hold the name of an archive's first member.
const START_BYTES: usize = 512;

pub(super) struct File {
    pub header: Metadata,
    bytes: Vec<u8>,
    data_start: usize,
}

impl File {
    pub fn open(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let failed = |cause| Error::File { path: path.into(), cause };
        let (mut file, mut bytes) = (fs::File::open(path).map_err(failed)?, Vec::new());
        file.by_ref().take(START_BYTES as u64).read_to_end(&mut bytes).map_err(failed)?;
        check_start(&origin, &bytes)?;
        file.read_to_end(&mut bytes).map_err(failed)?;
        Self::parse(&origin, bytes)
    }

    pub fn parse(origin: &str, bytes: Vec<u8>) -> Result<Self> {
        check_start(origin, &bytes[..bytes.len().min(START_BYTES)])?;
        match SafeTensors::read_metadata(&bytes) {
            Ok((length, header)) => Ok(Self { header, bytes, data_start: LENGTH_BYTES + length }),
            Err(cause) => Err(Error::Weights {
                origin: origin.into(),
                problem: format!("is a damaged or incomplete safetensors file: {cause}"),
            }),
        }
    }

    /// A copy, since the data need not be aligned.
    pub fn elements<T: bytemuck::Pod>(&self, info: &TensorInfo) -> Vec<T> {
        bytemuck::pod_collect_to_vec(self.bytes_of(info))
    }

    pub fn bytes_of(&self, info: &TensorInfo) -> &[u8] {
        &self.bytes[self.data_start..][info.data_offsets.0..info.data_offsets.1]
    }
}

/// Refuses other formats and overlong headers by the first bytes, before the rest is read.
fn check_start(origin: &str, bytes: &[u8]) -> Result<()> {
    const CONVERT: &str =
        "save its tensors with `safetensors.torch.save_file(model.state_dict(), path)`";
    const CONVERT_ARRAYS: &str = "save its arrays with `safetensors.numpy.save_file(arrays, path)`";
    let length = bytes.first_chunk().map(|&length| u64::from_le_bytes(length));
    let holds = |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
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
        [b'P', b'K', 3, 4, ..] if holds(".npy") => {
            format!("is a NumPy .npz archive, not safetensors; {CONVERT_ARRAYS}")
        }
        _ if bytes.starts_with(b"\x93NUMPY") => {
            format!("is a NumPy .npy file, not safetensors; {CONVERT_ARRAYS}")
        }
        [b'P', b'K', 3, 4, ..] if !holds("/data") => {
            "is a zip archive, not safetensors; if it holds such a file, unpack it".into()
        }
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => format!(
            "is a PyTorch .pt file (a zip or a pickle), not safetensors; load it in PyTorch and {CONVERT}"
        ),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`".into()
        }
        [0x08, 1..=32, ..] => format!(
            "is an ONNX file, not safetensors; open it with the crate vkseq-onnx or `vkseq infer`, or go back to the model in PyTorch and {CONVERT}"
        ),
        _ if holds("\"weight_map\"") => {
            "is an index of shards; open it by a path that ends in .json, beside its shards".into()
        }
        _ => "is not a safetensors file".into(),
    };
    Err(Error::Weights { origin: origin.into(), problem })
}
