//! What the layers with a weight and a bias do alike.

use super::parameter::Target;
use super::{Accumulate, Parameter, Weights, prefixed};
use crate::{DType, Device, Result, Tensor};

/// A scale of ones and a shift of zeros.
pub(super) fn neutral(device: &Device, shape: &[usize]) -> Result<[Tensor; 2]> {
    let zeros = Tensor::zeros(device, DType::F32, shape)?;
    Ok([Tensor::from_slice(device, &vec![1f32; zeros.len()], shape)?, zeros])
}

/// `prefix.name`, if the file has it.
pub(super) fn optional(
    device: &Device,
    weights: &Weights,
    [prefix, name]: [&str; 2],
    shape: &[usize],
) -> Result<Option<Parameter>> {
    let name = prefixed(prefix, name);
    weights.contains(&name).then(|| weights.parameter(device, &name, shape)).transpose()
}

pub(super) fn named(
    prefix: &str,
    weight: Option<&Parameter>,
    bias: Option<&Parameter>,
) -> Vec<(String, Parameter)> {
    let all = [("weight", weight), ("bias", bias)].into_iter();
    all.filter_map(|(name, parameter)| Some((prefixed(prefix, name), parameter?.clone()))).collect()
}

pub(super) fn frozen(bias: Option<&Parameter>) -> Result<Option<Parameter>> {
    bias.map(Parameter::frozen).transpose()
}

pub(super) fn targets(
    weight: &Parameter,
    bias: Option<&Parameter>,
    accumulate: Accumulate,
) -> Result<[Target; 2]> {
    Ok([Target::new(Some(weight), accumulate)?, Target::new(bias, accumulate)?])
}
