//! Norms over groups of channels, made of a layer norm and its epilogue.

use crate::kernel::operation;
use crate::ops::{Activation, Epilogue, Expression, LayerNorm, Output, norm_into};
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`group_norm`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GroupNorm<'a> {
    /// A divisor of the channels. With as many as there are channels, it is an instance norm.
    pub groups: usize,
    /// Added to the variance; 1e-5 by default.
    pub eps: f32,
    /// The scale of each channel.
    pub weight: Option<&'a Tensor>,
    /// The shift of each channel.
    pub bias: Option<&'a Tensor>,
    /// Applied last.
    pub activation: Activation,
}

setters!(GroupNorm<'a> { eps: f32, activation: Activation; weight: Option<&'a Tensor>, bias: Option<&'a Tensor> });

impl GroupNorm<'_> {
    /// With no scale and no shift.
    pub fn new(groups: usize) -> Self {
        Self { groups, eps: 1e-5, weight: None, bias: None, activation: Activation::None }
    }
}

/// Brings each group of channels of each row of `[batch, channels, ...]` to mean 0 and variance 1, then
/// scales, shifts and activates it.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 50.0, 10.0], &[1, 2, 2])?;
/// device.run(|rec| group_norm(rec, &x, &x, &GroupNorm::new(2)))?;
/// assert!(x.to_vec::<f32>()?.iter().zip([-1.0, 1.0, 1.0, -1.0]).all(|(got, want)| (got - want).abs() < 1e-4));
/// # Ok::<(), Error>(())
/// ```
pub fn group_norm(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    options: &GroupNorm<'_>,
) -> Result<()> {
    operation(rec, "group_norm", |op| {
        let GroupNorm { groups, eps, weight, bias, activation } = *options;
        let [batch, channels, places @ ..] = op.input("x", x)?.floats()?.tensor.shape() else {
            return Err(op.refuse(
                "x",
                format!("has shape {:?}; expected [batch, channels, ...]", x.shape()),
            ));
        };
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(op.refuse(
                "groups",
                format!("is {groups}; expected a divisor of {channels} channels"),
            ));
        }
        op.argument("y", y)?.floats()?.shaped(x.shape())?;
        let rows = [*batch, groups, channels / groups * places.iter().product::<usize>()];
        let (mut inputs, mut result) = (Vec::new(), Expression::input(0));
        for (name, given, scales) in [("weight", weight, true), ("bias", bias, false)] {
            let Some(given) = given else { continue };
            let shape = [&[*channels][..], &vec![1; places.len()]].concat();
            let by_channel =
                op.input(name, given)?.floats()?.shaped(&[*channels])?.reshape(&shape)?;
            inputs.push(by_channel.broadcast(x.shape())?);
            let number = Expression::input(inputs.len());
            result = if scales { result * number } else { result + number };
        }
        let x = op.dense(x, DType::F32)?.reshape(&rows)?;
        let epilogue = Epilogue { inputs, outputs: vec![(result.activate(activation), y.clone())] };
        norm_into(op, &x, Output::Fused(&epilogue), &LayerNorm::default().eps(eps), true)
    })
}
