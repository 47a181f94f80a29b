//! The options that a case may give. Each operation reads its own.

use std::collections::BTreeMap;

use serde::Deserialize;
use vkseq::ops::Activation;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Attributes {
    pub views: BTreeMap<String, View>,
    pub activation: Option<ActivationName>,
    pub slope: Option<f32>,
    pub kind: Option<Kind>,
    pub axis: Option<isize>,
    pub eps: Option<f32>,
    pub exclusive: bool,
    pub reverse: bool,
    pub log: bool,
    pub padding_id: Option<i64>,
    pub mode: BagMode,
    pub lr: Option<f32>,
    pub ignore_id: Option<i64>,
    pub batch_first: bool,
    pub norm_hidden: bool,
    pub reset: ResetName,
    pub update: UpdateName,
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

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActivationName {
    None,
    Relu,
    Sigmoid,
    Tanh,
    Gelu,
    GeluTanh,
    Swish,
    Mish,
    LeakyRelu,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Add,
    Mul,
    Sum,
    Product,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BagMode {
    #[default]
    Sum,
    Mean,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResetName {
    #[default]
    After,
    Before,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UpdateName {
    #[default]
    KeepsOld,
    TakesNew,
}

impl Attributes {
    pub fn activation(&self) -> Activation {
        match self.activation.unwrap_or(ActivationName::None) {
            ActivationName::None => Activation::None,
            ActivationName::Relu => Activation::Relu,
            ActivationName::Sigmoid => Activation::Sigmoid,
            ActivationName::Tanh => Activation::Tanh,
            ActivationName::Gelu => Activation::Gelu,
            ActivationName::GeluTanh => Activation::GeluTanh,
            ActivationName::Swish => Activation::Swish,
            ActivationName::Mish => Activation::Mish,
            ActivationName::LeakyRelu => Activation::LeakyRelu(self.slope.unwrap_or(0.01)),
        }
    }
}
