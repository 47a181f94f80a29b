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

    pub fn required<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.take(name)?.with_context(|| format!("the case needs the option `{name}`"))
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
        Ok(match self.optional_activation("activation")?.unwrap_or_default() {
            Activation::LeakyRelu(slope) => {
                Activation::LeakyRelu(self.take("slope")?.unwrap_or(slope))
            }
            other => other,
        })
    }

    /// A name, or a list of a name and its numbers.
    pub fn optional_activation(&mut self, option: &str) -> Result<Option<Activation>> {
        let Some(given) = self.take::<Value>(option)? else { return Ok(None) };
        let parts = given.as_array().map_or(std::slice::from_ref(&given), Vec::as_slice);
        let numbers = parts.iter().skip(1).map(|part| Some(part.as_f64()? as f32));
        let numbers: Option<Vec<f32>> = numbers.collect();
        Ok(Some(match (parts.first().and_then(Value::as_str), numbers.as_deref()) {
            (Some("none"), Some([])) => Activation::None,
            (Some("relu"), Some([])) => Activation::Relu,
            (Some("sigmoid"), Some([])) => Activation::Sigmoid,
            (Some("tanh"), Some([])) => Activation::Tanh,
            (Some("gelu"), Some([])) => Activation::Gelu,
            (Some("gelu_tanh"), Some([])) => Activation::GeluTanh,
            (Some("swish"), Some([])) => Activation::Swish,
            (Some("mish"), Some([])) => Activation::Mish,
            (Some("softsign"), Some([])) => Activation::Softsign,
            (Some("softplus"), Some([])) => Activation::Softplus,
            (Some("hard_swish"), Some([])) => Activation::HardSwish,
            (Some("exp"), Some([])) => Activation::Exp,
            (Some("log"), Some([])) => Activation::Log,
            (Some("sqrt"), Some([])) => Activation::Sqrt,
            (Some("abs"), Some([])) => Activation::Abs,
            (Some("sin"), Some([])) => Activation::Sin,
            (Some("elu"), Some([])) => Activation::Elu(1.0),
            (Some("hard_sigmoid"), Some([])) => {
                Activation::HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 }
            }
            (Some("clamp"), Some(&[min, max])) => Activation::Clamp { min, max },
            (Some("leaky_relu"), Some([])) => Activation::LeakyRelu(0.01),
            (Some("leaky_relu"), Some(&[slope])) => Activation::LeakyRelu(slope),
            (Some("elu"), Some(&[factor])) => Activation::Elu(factor),
            (Some("thresholded_relu"), Some(&[threshold])) => {
                Activation::ThresholdedRelu(threshold)
            }
            (Some("hard_sigmoid"), Some(&[slope, offset])) => {
                Activation::HardSigmoid { slope, offset }
            }
            (Some("affine"), Some(&[slope, offset])) => Activation::Affine { slope, offset },
            (Some("scaled_tanh"), Some(&[outer, inner])) => Activation::ScaledTanh { outer, inner },
            _ => bail!(
                "the option `{option}` is {given}; expected one of none, relu, sigmoid, tanh, gelu, \
                 gelu_tanh, swish, mish, softsign, softplus, hard_swish, exp, log, sqrt, abs, sin, elu, \
                 hard_sigmoid and leaky_relu; or a list of leaky_relu, elu or thresholded_relu and a \
                 number, or of hard_sigmoid, affine, scaled_tanh or clamp and two"
            ),
        }))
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
