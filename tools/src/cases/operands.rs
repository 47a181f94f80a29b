use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use vkseq::nn::Weights;
use vkseq::ops::Gradient;
use vkseq::{DType, Tensor};

use super::attributes::View;
use crate::session::Session;

/// The tensors of a case on the device: the inputs that are still to be taken, and the outputs.
pub struct Operands<'a> {
    pub session: &'a Session,
    inputs: BTreeMap<String, Input>,
    outputs: Vec<(String, Tensor)>,
}

struct Input {
    stored: Tensor,
    view: Tensor,
}

/// The tensor for the gradient of an input, if there is that input.
pub struct GradientOutput(Option<Tensor>);

impl GradientOutput {
    pub fn set(&self) -> Gradient<'_> {
        self.0.as_ref().map_or(Gradient::Skip, Gradient::Set)
    }
}

impl<'a> Operands<'a> {
    pub fn load(
        session: &'a Session,
        file: &Weights,
        views: &BTreeMap<String, View>,
    ) -> Result<Self> {
        let mut inputs = BTreeMap::new();
        for name in file.names().filter_map(|name| name.strip_prefix("in.")) {
            let stored = file.tensor(&session.device, &format!("in.{name}"))?;
            inputs.insert(name.to_owned(), Input { view: stored.clone(), stored });
        }
        for (name, View { shape, strides, offset }) in views {
            let about = || format!("the view of `{name}`");
            let input =
                inputs.get_mut(name).context("there is no such input").with_context(about)?;
            input.view = input.stored.view(shape, strides, *offset).with_context(about)?;
        }
        Ok(Self { session, inputs, outputs: Vec::new() })
    }

    pub fn has(&self, name: &str) -> bool {
        self.inputs.contains_key(name)
    }

    pub fn optional(&mut self, name: &str) -> Option<Tensor> {
        self.inputs.remove(name).map(|input| input.view)
    }

    pub fn input(&mut self, name: &str) -> Result<Tensor> {
        self.optional(name).with_context(|| format!("the case has no input `{name}`"))
    }

    /// An input that the operation writes. The whole stored tensor is then an output.
    pub fn in_place(&mut self, name: &str) -> Result<Tensor> {
        self.outputs.extend(self.inputs.get(name).map(|input| (name.into(), input.stored.clone())));
        self.input(name)
    }

    pub fn output(&mut self, name: &str, dtype: DType, shape: &[usize]) -> vkseq::Result<Tensor> {
        let tensor = Tensor::empty(&self.session.device, dtype, shape)?.named(name);
        self.outputs.push((name.to_owned(), tensor.clone()));
        Ok(tensor)
    }

    pub fn output_like(&mut self, name: &str, like: &Tensor) -> vkseq::Result<Tensor> {
        self.output(name, like.dtype(), like.shape())
    }

    /// The output `d_NAME`, for the input `NAME`.
    pub fn gradient<'t>(
        &mut self,
        name: &str,
        input: impl Into<Option<&'t Tensor>>,
    ) -> vkseq::Result<GradientOutput> {
        let output = |input: &Tensor| self.output(&format!("d_{name}"), DType::F32, input.shape());
        Ok(GradientOutput(input.into().map(output).transpose()?))
    }

    /// By their names in a case file. An input that was not taken is a mistake in the case.
    pub fn into_outputs(self, operation: &str) -> Result<Vec<(String, Tensor)>> {
        if let Some(name) = self.inputs.keys().next() {
            bail!("`{operation}` has no use for the input `{name}`");
        }
        Ok(self.outputs.into_iter().map(|(name, tensor)| (format!("out.{name}"), tensor)).collect())
    }
}
