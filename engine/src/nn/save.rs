use std::collections::BTreeSet;

use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::{DType, Element, Error, Result, Tensor, f16};

/// The contents of a safetensors file with these tensors and this metadata. It waits for the work
/// that writes them. A tied tensor is stored under each of its names, as PyTorch expects.
/// The same arguments give the same bytes.
pub fn serialize(tensors: &[(String, Tensor)], metadata: &[(&str, String)]) -> Result<Vec<u8>> {
    let refuse = |problem: String| Error::argument("serialize", "tensors", problem);
    let mut names = BTreeSet::new();
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        return Err(refuse(format!("has the name `{name}` twice")));
    }
    if names.iter().any(|&name| name == "__metadata__") {
        return Err(refuse(
            "has the name `__metadata__`, which the format keeps for itself".into(),
        ));
    }
    let contents =
        tensors.iter().map(|(_, tensor)| contents(tensor)).collect::<Result<Vec<_>>>()?;
    let views = tensors.iter().zip(&contents).map(|((name, tensor), bytes)| {
        Ok((name, TensorView::new(stored_type(tensor.dtype()), tensor.shape().into(), bytes)?))
    });
    let metadata = metadata
        .iter()
        .map(|(key, value)| ((*key).to_owned(), value.clone()))
        .collect::<std::collections::HashMap<_, _>>();
    let metadata = Some(metadata).filter(|metadata| !metadata.is_empty());
    let mut bytes = views
        .collect::<Result<Vec<_>, _>>()
        .and_then(|views| safetensors::serialize(views, metadata))
        .map_err(|cause| refuse(cause.to_string()))?;
    sort_header(&mut bytes).map_err(|cause| refuse(cause.to_string()))?;
    Ok(bytes)
}

/// The `safetensors` crate writes metadata in an order that changes from run to run.
fn sort_header(file: &mut [u8]) -> serde_json::Result<()> {
    let (length, rest) = file.split_at_mut(size_of::<u64>());
    let header = &mut rest[..u64::from_le(bytemuck::pod_read_unaligned(length)) as usize];
    let mut entries: serde_json::Value = serde_json::from_slice(header)?;
    entries.sort_all_objects();
    serde_json::to_writer(header, &entries)
}

pub(super) fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::U8 => Dtype::U8,
        DType::U32 => Dtype::U32,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
    }
}

fn contents(tensor: &Tensor) -> Result<Vec<u8>> {
    fn of<T: Element>(tensor: &Tensor) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&tensor.to_vec::<T>()?).to_vec())
    }
    match tensor.dtype() {
        DType::F32 => of::<f32>(tensor),
        DType::F16 => of::<f16>(tensor),
        DType::U8 => of::<u8>(tensor),
        DType::U32 => of::<u32>(tensor),
        DType::I32 => of::<i32>(tensor),
        DType::I64 => of::<i64>(tensor),
    }
}
