//! Files of named arrays: safetensors, and NumPy's.

use std::path::Path;

use anyhow::{Context, Result};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use vkseq::nn::Weights;
use vkseq_onnx::{Array, ElementType};

use super::numpy;

pub use numpy::Arrays;

const TYPES: [(ElementType, Dtype); 13] = [
    (ElementType::Bool, Dtype::BOOL),
    (ElementType::U8, Dtype::U8),
    (ElementType::I8, Dtype::I8),
    (ElementType::U16, Dtype::U16),
    (ElementType::I16, Dtype::I16),
    (ElementType::U32, Dtype::U32),
    (ElementType::I32, Dtype::I32),
    (ElementType::U64, Dtype::U64),
    (ElementType::I64, Dtype::I64),
    (ElementType::F16, Dtype::F16),
    (ElementType::BF16, Dtype::BF16),
    (ElementType::F32, Dtype::F32),
    (ElementType::F64, Dtype::F64),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Safetensors,
    /// One array, with no name.
    Npy,
    Npz,
}

impl Format {
    pub fn of(path: &Path) -> Self {
        match path.extension().map(|own| own.to_ascii_lowercase()) {
            Some(own) if own == "npy" => Self::Npy,
            Some(own) if own == "npz" => Self::Npz,
            _ => Self::Safetensors,
        }
    }

    /// A `.npy` file takes the first.
    pub fn contents(self, arrays: &[(String, Array)]) -> Result<Vec<u8>> {
        match self {
            Self::Npy => numpy::array_file(&arrays[0].1),
            Self::Npz => numpy::archive(arrays),
            Self::Safetensors => {
                let views = arrays.iter().map(|(name, array)| {
                    let (_, dtype) = TYPES
                        .into_iter()
                        .find(|(own, _)| *own == array.element_type())
                        .context("safetensors has no such type")?;
                    Ok((name, TensorView::new(dtype, array.shape().into(), array.bytes())?))
                });
                Ok(safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?)
            }
        }
    }
}

/// The array of a `.npy` file has the file's name. Of a case file, only the inputs are read.
pub fn read(path: &Path) -> Result<Arrays> {
    let numpy = |parse: &dyn Fn(Vec<u8>) -> Result<Arrays>| {
        std::fs::read(path)
            .map_err(Into::into)
            .and_then(parse)
            .with_context(|| path.display().to_string())
    };
    match Format::of(path) {
        Format::Npy => numpy(&|bytes| {
            Ok([(
                path.file_stem().unwrap_or_default().to_string_lossy().into(),
                numpy::array(&bytes[..])?,
            )]
            .into())
        }),
        Format::Npz => numpy(&numpy::arrays),
        Format::Safetensors => {
            let file = Weights::open(path)?;
            with_prefix(&file, if file.metadata("op").is_some() { "in." } else { "" })
        }
    }
}

/// By the rest of their names.
pub fn with_prefix(file: &Weights, prefix: &str) -> Result<Arrays> {
    let arrays = file
        .names()
        .filter_map(|name| Some((name.strip_prefix(prefix)?, file.raw(name)?)))
        .map(|(name, (dtype, shape, bytes))| {
            let (element_type, _) = TYPES
                .into_iter()
                .find(|(_, own)| own.to_string() == dtype)
                .with_context(|| format!("`{name}` is {dtype}, which no model takes"))?;
            Ok((name.to_owned(), Array::new(element_type, shape, bytes.to_vec())?))
        });
    arrays.collect()
}
