//! The options of a case. Each operation takes its own, and any that is left over is refused.

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use vkseq::ops::Activation;

#[derive(Default, Deserialize)]
pub struct Attributes(Map<String, Value>);

impl Attributes {
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let value = self.0.remove(name).unwrap_or_default();
        serde_json::from_value(value).with_context(|| format!("the option `{name}`"))
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    /// The value of the word that the option names. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let word = self.take::<String>(name)?.unwrap_or_else(|| choices[0].0.into());
        let chosen = choices.iter().find(|(known, _)| *known == word).map(|&(_, value)| value);
        let words = Vec::from_iter(choices.iter().map(|(known, _)| known));
        chosen
            .with_context(|| format!("the option `{name}` is {word:?}; expected one of {words:?}"))
    }

    pub fn activation(&mut self) -> Result<Activation> {
        let choices = [
            ("none", Activation::None),
            ("relu", Activation::Relu),
            ("sigmoid", Activation::Sigmoid),
            ("tanh", Activation::Tanh),
            ("gelu", Activation::Gelu),
            ("gelu_tanh", Activation::GeluTanh),
            ("swish", Activation::Swish),
            ("mish", Activation::Mish),
            ("leaky_relu", Activation::LeakyRelu(0.01)),
        ];
        Ok(match self.choice("activation", &choices)? {
            Activation::LeakyRelu(slope) => {
                Activation::LeakyRelu(self.take("slope")?.unwrap_or(slope))
            }
            other => other,
        })
    }

    pub fn finish(self, operation: &str) -> Result<()> {
        if let Some(name) = self.0.keys().next() {
            bail!("`{operation}` has no use for the option `{name}` here");
        }
        Ok(())
    }
}

/// In elements of the flattened stored tensor.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    #[serde(default)]
    pub offset: usize,
}
