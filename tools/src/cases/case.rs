use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use safetensors::tensor::TensorView;
use serde::de::DeserializeOwned;
use vkseq::nn::{Weights, serialize};
use vkseq_onnx::Model;

use super::attributes::Attributes;
use super::bind;
use super::operands::Operands;
use crate::models::files::{self, Format};
use crate::models::{Job, Roles};
use crate::session::Session;

/// An operation with its options, its inputs and what is expected of it.
pub struct Case {
    file: Weights,
    path: PathBuf,
}

impl Case {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { file: Weights::open(path)?, path: path.into() })
    }

    /// Its own, and those of the model that it names.
    pub fn files(&self) -> Vec<PathBuf> {
        let model = self
            .json("attrs")
            .ok()
            .flatten()
            .and_then(|mut attributes| self.model_path(&mut attributes).ok());
        let data = model.iter().flat_map(Model::open).flat_map(|model| model.data_files().to_vec());
        data.chain(model.clone()).chain([self.path.clone()]).collect()
    }

    fn model_path(&self, attributes: &mut Attributes) -> Result<PathBuf> {
        Ok(self.path.with_file_name(attributes.required::<PathBuf>("model")?))
    }

    fn run_model(&self, session: &Session, mut attributes: Attributes) -> Result<Vec<u8>> {
        let path = self.model_path(&mut attributes)?;
        let state = attributes.take::<BTreeMap<_, _>>("state")?.into_iter().flatten().collect();
        let gradients = attributes.take("gradients")?.unwrap_or_default();
        attributes.finish("onnx")?;
        let roles = Roles::of_case(state, gradients);
        let inputs = files::with_prefix(&self.file, "in.")?;
        let outputs = Job::new(session, &Model::open(path)?, &roles, inputs)?.run(drop)?;
        Format::Safetensors.contents(&Vec::from_iter(
            outputs.into_iter().map(|(name, array)| (format!("out.{name}"), array)),
        ))
    }

    /// The outputs, as a safetensors file.
    pub fn run(&self, session: &Session) -> Result<Vec<u8>> {
        let operation =
            self.file.metadata("op").context("is not a case: its metadata has no `op`")?;
        let mut attributes: Attributes = self.json("attrs")?.unwrap_or_default();
        if operation == "onnx" {
            return self.run_model(session, attributes);
        }
        let views = attributes.take("views")?.unwrap_or_default();
        let mut operands = Operands::load(session, &self.file, &views)?;
        let mut rec = session.device.record();
        bind::record(operation, &mut rec, &mut operands, &mut attributes)?;
        attributes.finish(operation)?;
        let outputs = operands.into_outputs(operation)?;
        rec.finish()?.submit()?.wait()?;
        Ok(serialize(&outputs, &[])?)
    }

    /// The `out.` tensors, in the order of their names.
    pub fn expected(&self) -> Result<Vec<(&str, TensorView<'_>)>> {
        let outputs = self.file.names().filter(|name| name.starts_with("out."));
        let views = outputs.filter_map(|name| Some((name, self.file.raw(name)?))).map(
            |(name, (dtype, shape, bytes))| {
                Ok((
                    name,
                    TensorView::new(serde_json::from_value(dtype.into())?, shape.into(), bytes)?,
                ))
            },
        );
        views.collect()
    }

    /// The words of the error, if the case must be refused.
    pub fn refusal(&self) -> Result<Option<Vec<String>>> {
        self.json("error")
    }

    pub fn json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.file.metadata(key).map(serde_json::from_str).transpose();
        value.with_context(|| format!("the metadata `{key}`"))
    }
}
