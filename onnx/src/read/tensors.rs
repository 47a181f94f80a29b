//! The elements of a stored tensor, in the model's file or in one beside it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use prost::bytes::Bytes;
use vkseq::graph::import::{Number, bail, checked_len, ensure};

use super::{proto, text};
use crate::{Array, ElementType};
use vkseq::graph::import::Value;

/// A constant that all preparations share, or why it cannot be used. That is an error only once a node needs it.
pub type Stored = Result<Value, String>;

pub struct Tensors<'a> {
    model: Option<&'a Path>,
    pub files: BTreeMap<PathBuf, Bytes>,
    /// Of the model's file and of the data files so far.
    pub bytes: usize,
}

impl<'a> Tensors<'a> {
    pub fn new(model: Option<&'a Path>, bytes: usize) -> Self {
        Self { model, files: BTreeMap::new(), bytes }
    }

    pub fn read(&mut self, name: &str, tensor: proto::Tensor) -> Result<Stored, String> {
        match element_type_numbered(tensor.element_type.into()) {
            Ok(element_type) => self
                .array(element_type, tensor)
                .map(|array| Ok(array.into()))
                .map_err(|problem| format!("the tensor `{name}` {problem}")),
            Err(unknown) => Ok(Err(format!("the tensor `{name}` has {unknown}"))),
        }
    }

    fn array(&mut self, element_type: ElementType, tensor: proto::Tensor) -> Result<Array, String> {
        let shape = tensor
            .shape
            .iter()
            .map(|&extent| usize::try_from(extent))
            .collect::<Result<Vec<_>, _>>();
        let shape = shape.map_err(|_| format!("has shape {:?}", tensor.shape))?;
        if tensor.is_external {
            let bytes =
                self.external(&tensor.external, checked_len(&shape)? * element_type.size())?;
            return Array::over(element_type, shape, bytes);
        } else if !tensor.raw.is_empty() {
            return Array::over(element_type, shape, tensor.raw);
        }
        let floats =
            tensor.floats.into_iter().map(f64::from).chain(tensor.doubles).map(Number::Float);
        let integers =
            tensor.integers.into_iter().map(i64::from).chain(tensor.longs).chain(tensor.unsigned);
        let (listed_as, mut bytes) =
            (if element_type.size() == 2 { ElementType::U16 } else { element_type }, Vec::new());
        floats
            .chain(integers.map(|own| Number::Integer(own.into())))
            .for_each(|number| listed_as.write(number, &mut bytes));
        Array::over(element_type, shape, bytes.into())
    }

    fn external(&mut self, entries: &[proto::Entry], needed: usize) -> Result<Bytes, String> {
        let entry = |key: &str| {
            entries.iter().find(|entry| entry.key == key).map(|entry| text(&entry.value))
        };
        let number = |key| {
            entry(key)
                .map(|own| own.parse::<usize>().map_err(|_| format!("has the {key} {own:?}")))
                .transpose()
        };
        let location = entry("location").unwrap_or_default();
        let file = self
            .file(&location)
            .map_err(|problem| format!("is in the data file {location:?}, {problem}"))?;
        let start = number("offset")?.unwrap_or(0);
        let end = number("length")?.unwrap_or(needed).saturating_add(start);
        ensure!(
            end <= file.len(),
            "ends at byte {end} of the data file {location:?}, which has {}",
            file.len()
        );
        Ok(file.slice(start..end))
    }

    /// Model hubs keep both files as links into one store, so the folder that the model really lies in counts too.
    fn file(&mut self, location: &str) -> Result<Bytes, String> {
        let Some(model) = self.model else {
            bail!("but the model was read from memory; open it by its path")
        };
        // A model that was saved on Windows has its separators.
        let relative = PathBuf::from(location.replace('\\', "/"));
        let stays_inside = relative
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(stays_inside, "which is outside the model's folder");
        let real = |path: PathBuf| {
            path.canonicalize().map_err(|cause| {
                format!("which cannot be read: {cause}; it belongs beside the model")
            })
        };
        let path = real(model.with_file_name(relative))?;
        let folders =
            [real(model.with_file_name("."))?, real(real(model.into())?.with_file_name("."))?];
        ensure!(
            folders.iter().any(|folder| path.starts_with(folder)),
            "which leads outside the model's folder"
        );
        ensure!(path.is_file(), "which is no file");
        if !self.files.contains_key(&path) {
            let bytes =
                fs::read(&path).map_err(|cause| format!("which cannot be read: {cause}"))?;
            self.bytes += bytes.len();
            self.files.insert(path.clone(), bytes.into());
        }
        Ok(self.files[&path].clone())
    }
}

/// By its number in `TensorProto.DataType`.
pub fn element_type_numbered(number: i64) -> Result<ElementType, String> {
    use ElementType::*;
    let known = [
        (1, F32),
        (2, U8),
        (3, I8),
        (4, U16),
        (5, I16),
        (6, I32),
        (7, I64),
        (9, Bool),
        (10, F16),
        (11, F64),
        (12, U32),
        (13, U64),
        (16, BF16),
    ];
    let found = known.into_iter().find(|&(own, _)| own == number);
    found
        .map(|(_, found)| found)
        .ok_or_else(|| format!("ONNX's element type {number}, which is not supported"))
}
