use std::path::Path;

use anyhow::{Context, Result};
use safetensors::tensor::TensorView;
use serde::de::DeserializeOwned;
use vkseq::nn::{Weights, serialize};

use super::attributes::Attributes;
use super::bind;
use super::operands::Operands;
use crate::session::Session;

/// An operation with its options, its inputs and what is expected of it.
pub struct Case(Weights);

impl Case {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Weights::open(path)?))
    }

    /// The outputs, as a safetensors file.
    pub fn run(&self, session: &Session) -> Result<Vec<u8>> {
        let operation = self.0.metadata("op").context("is not a case: its metadata has no `op`")?;
        let mut attributes: Attributes = self.json("attrs")?.unwrap_or_default();
        let views = attributes.take("views")?.unwrap_or_default();
        let mut operands = Operands::load(session, &self.0, &views)?;
        let mut rec = session.device.record();
        bind::record(operation, &mut rec, &mut operands, &mut attributes)?;
        attributes.finish(operation)?;
        let outputs = operands.into_outputs(operation)?;
        rec.finish()?.submit()?.wait()?;
        Ok(serialize(&outputs, &[])?)
    }

    /// The `out.` tensors, in the order of their names.
    pub fn expected(&self) -> Result<Vec<(&str, TensorView<'_>)>> {
        let outputs = self.0.names().filter(|name| name.starts_with("out."));
        let views = outputs.filter_map(|name| Some((name, self.0.raw(name)?))).map(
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
        let value = self.0.metadata(key).map(serde_json::from_str).transpose();
        value.with_context(|| format!("the metadata `{key}`"))
    }
}
