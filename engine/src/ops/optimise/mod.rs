//! Gradient norms, clipping, optimiser steps and loss scaling, with no read-back.

pub(super) mod counter;
mod norm;
mod update;

pub(crate) use update::{TENSORS_AT_ONCE, Trained, zeroed_moments};
use vkseq_shaders::optimise::{rescale, update as kernel};

use self::update::Update;
use super::Scalar;
use crate::kernel::pieces::pieces;
use crate::kernel::{Operation, operation};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// What an optimiser does to a gradient before it uses it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Clip<'a> {
    /// The result of [`gradient_norm`]. If it is not finite the step is skipped.
    pub norm: Option<&'a Tensor>,
    /// Gradients are scaled down so that `norm` would be at most this. Infinite by default.
    pub max_norm: f32,
    /// The factor that the loss was scaled by, which is taken off again.
    pub loss_scale: Option<&'a Tensor>,
}

setters!(Clip<'a> { max_norm: f32; norm: Option<&'a Tensor>, loss_scale: Option<&'a Tensor> });

impl Default for Clip<'_> {
    fn default() -> Self {
        Self { norm: None, max_norm: f32::INFINITY, loss_scale: None }
    }
}

/// The options of [`sgd`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sgd<'a> {
    /// The learning rate.
    pub rate: Scalar<'a>,
    /// 0 by default.
    pub weight_decay: f32,
    /// None by default.
    pub clip: Clip<'a>,
    /// The share of `velocity` that is kept in each step; 0 by default.
    pub momentum: f32,
    /// Takes Nesterov's momentum.
    pub nesterov: bool,
    /// For momentum, in the parameter's shape. It starts as zeros.
    pub velocity: Option<&'a Tensor>,
}

setters!(Sgd<'a> { weight_decay: f32, clip: Clip<'a>, momentum: f32, nesterov: bool; velocity: Option<&'a Tensor> });

impl<'a> Sgd<'a> {
    /// Plain gradient descent.
    pub fn new(rate: impl Into<Scalar<'a>>) -> Self {
        Self {
            rate: rate.into(),
            weight_decay: 0.0,
            clip: Clip::default(),
            momentum: 0.0,
            nesterov: false,
            velocity: None,
        }
    }

    pub(crate) fn step(&self, rec: &mut Recorder, all: &[Trained<'_>]) -> Result<()> {
        operation(rec, "sgd", |op| {
            let Self { rate, weight_decay, clip, momentum, nesterov, .. } = *self;
            op.check_not_negative("momentum", momentum)?;
            let rule = match (momentum > 0.0, nesterov) {
                (false, _) => kernel::SGD,
                _ if all.iter().any(|trained| trained.moments[0].is_none()) => {
                    return Err(op.refuse("velocity", "is not given, but `momentum` needs it"));
                }
                (true, false) => kernel::MOMENTUM,
                (true, true) => kernel::NESTEROV,
            };
            let rate = Some(read_rate(op, rate)?);
            Update { rule, rate, momentum, weight_decay, clip, ..Update::default() }
                .record(op, all.iter().map(|&trained| ("parameter", trained)))
        })
    }
}

/// The options of [`adamw`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AdamW<'a> {
    /// The learning rate.
    pub rate: Scalar<'a>,
    /// How many steps came before this one.
    pub steps: Scalar<'a, u32>,
    /// The decay of the two moments; 0.9 and 0.999 by default.
    pub betas: [f64; 2],
    /// 1e-8 by default.
    pub eps: f32,
    /// 0.01 by default.
    pub weight_decay: f32,
    /// None by default.
    pub clip: Clip<'a>,
}

setters!(AdamW<'a> { betas: [f64; 2], eps: f32, weight_decay: f32, clip: Clip<'a> });

impl<'a> AdamW<'a> {
    /// PyTorch's defaults.
    pub fn new(rate: impl Into<Scalar<'a>>, steps: impl Into<Scalar<'a, u32>>) -> Self {
        Self {
            rate: rate.into(),
            steps: steps.into(),
            betas: [0.9, 0.999],
            eps: 1e-8,
            weight_decay: 0.01,
            clip: Clip::default(),
        }
    }

    /// A parameter may have a count of steps of its own.
    pub(crate) fn step(&self, rec: &mut Recorder, all: &[Trained<'_>]) -> Result<()> {
        operation(rec, "adamw", |op| {
            let Self { rate, steps, betas, eps, weight_decay, clip } = *self;
            if !betas.iter().all(|beta| (0.0..1.0).contains(beta)) {
                return Err(op.refuse("betas", format!("is {betas:?}; expected 0 to just under 1")));
            }
            let (rate, steps) = (Some(read_rate(op, rate)?), op.read_scalar("steps", steps)?);
            let counted =
                all.iter().map(|own| Trained { steps: own.steps.or(Some(&steps)), ..*own });
            Update {
                rule: kernel::ADAMW,
                rate,
                betas,
                eps,
                weight_decay,
                clip,
                ..Update::default()
            }
            .record(op, counted.map(|trained| ("parameter", trained)))
        })
    }
}

/// The L2 norm of all `gradients` together, divided by the `loss_scale` if there is one.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let [a, b] = [3.0f32, 4.0].map(|value| Tensor::from_slice(&device, &[value], &[1]).unwrap());
/// let norm = Tensor::empty(&device, DType::F32, &[])?;
/// device.run(|rec| ops::gradient_norm(rec, &[&a, &b], None, &norm))?;
/// assert!((norm.to_vec::<f32>()?[0] - 5.0).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
pub fn gradient_norm(
    rec: &mut Recorder,
    gradients: &[&Tensor],
    loss_scale: Option<&Tensor>,
    norm: &Tensor,
) -> Result<()> {
    operation(rec, "gradient_norm", |op| {
        let mut pieces = Vec::new();
        for (index, gradient) in gradients.iter().enumerate() {
            let gradient = op.read(&format!("gradients[{index}]"), gradient, gradient.shape())?;
            pieces.extend(bindable_pieces(op, &gradient)?);
        }
        let loss_scale = single(op, "loss_scale", loss_scale)?;
        op.output("norm", norm)?.floats()?.single()?;
        let norm = &op.target(norm, DType::F32)?;
        norm::record(op, &pieces, loss_scale, norm)
    })
}

/// Scales `gradients` in place as `clip` says, like PyTorch's `clip_grad_norm_`. The optimisers do
/// this on the way, with no pass of its own.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let gradient = Tensor::from_slice(&device, &[3.0f32, 4.0], &[2])?;
/// let norm = Tensor::empty(&device, DType::F32, &[])?;
/// device.run(|rec| {
///     gradient_norm(rec, &[&gradient], None, &norm)?;
///     clip_gradients(rec, &[&gradient], &Clip::default().norm(&norm).max_norm(1.0))
/// })?;
/// assert!((gradient.to_vec::<f32>()?[0] - 0.6).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
pub fn clip_gradients(rec: &mut Recorder, gradients: &[&Tensor], clip: &Clip<'_>) -> Result<()> {
    operation(rec, "clip_gradients", |op| {
        let named = gradients.iter().enumerate().map(|(index, &parameter)| {
            (
                format!("gradients[{index}]"),
                Trained { parameter, gradient: None, moments: [None; 2], steps: None },
            )
        });
        Update { rule: kernel::CLIP, clip: *clip, ..Update::default() }.record(op, named)
    })
}

/// One step of gradient descent on one parameter.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let [weight, gradient] = [1.0f32, 4.0].map(|value| Tensor::from_slice(&device, &[value], &[1]).unwrap());
/// device.run(|rec| sgd(rec, &gradient, &weight, &Sgd::new(0.5)))?;
/// assert_eq!(weight.to_vec::<f32>()?, [-1.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn sgd(
    rec: &mut Recorder,
    gradient: &Tensor,
    parameter: &Tensor,
    options: &Sgd<'_>,
) -> Result<()> {
    options.step(
        rec,
        &[Trained {
            parameter,
            gradient: Some(gradient),
            moments: [options.velocity, None],
            steps: None,
        }],
    )
}

/// One step of AdamW on one parameter. `moments` are the running mean and mean square of its
/// gradient, which start as zeros.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let gradient = Tensor::from_slice(&device, &[4.0f32], &[1])?;
/// let [weight, mean, square] = [(); 3].map(|()| Tensor::zeros(&device, DType::F32, &[1]).unwrap());
/// let steps = Tensor::zeros(&device, DType::U32, &[1])?;
/// device.run(|rec| {
///     adamw(rec, &gradient, &weight, [&mean, &square], &AdamW::new(0.1, &steps))?;
///     advance(rec, &steps, 1, None)
/// })?;
/// assert!((weight.to_vec::<f32>()?[0] + 0.1).abs() < 1e-6);
/// # Ok::<(), Error>(())
/// ```
pub fn adamw(
    rec: &mut Recorder,
    gradient: &Tensor,
    parameter: &Tensor,
    moments: [&Tensor; 2],
    options: &AdamW<'_>,
) -> Result<()> {
    options.step(
        rec,
        &[Trained { parameter, gradient: Some(gradient), moments: moments.map(Some), steps: None }],
    )
}

/// Dynamic loss scaling. Halves the f32 `loss_scale` if `norm` is not finite, and doubles it when
/// the u32 `good_steps` has counted `growth_interval` finite ones in a row.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let norm = Tensor::from_slice(&device, &[f32::INFINITY], &[1])?;
/// let loss_scale = Tensor::from_slice(&device, &[1024.0f32], &[1])?;
/// let good_steps = Tensor::zeros(&device, DType::U32, &[1])?;
/// device.run(|rec| ops::update_loss_scale(rec, &norm, &loss_scale, &good_steps, 2000))?;
/// assert_eq!(loss_scale.to_vec::<f32>()?, [512.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn update_loss_scale(
    rec: &mut Recorder,
    norm: &Tensor,
    loss_scale: &Tensor,
    good_steps: &Tensor,
    growth_interval: u32,
) -> Result<()> {
    operation(rec, "update_loss_scale", |op| {
        single(op, "norm", Some(norm))?;
        op.output("loss_scale", loss_scale)?.of_type(&[DType::F32])?.single()?;
        op.output("good_steps", good_steps)?.of_type(&[DType::U32])?.single()?;
        if growth_interval == 0 {
            return Err(op.refuse("growth_interval", "is 0; expected at least 1"));
        }
        op.launch(
            rescale::Kernel {
                norm,
                loss_scale,
                good_steps,
                growth_interval: growth_interval as usize,
            },
            Grid::groups(1),
        )
    })
}

/// The kernel gets a bad rate as it is, since it then leaves the moments alone too.
fn read_rate(op: &mut Operation<'_>, rate: Scalar<'_>) -> Result<Tensor> {
    let checked = op.read_amount("rate", rate)?;
    Ok(if let Scalar::Tensor(given) = rate { given.clone() } else { checked })
}

fn single<'a>(
    op: &mut Operation<'_>,
    name: &'a str,
    tensor: Option<&'a Tensor>,
) -> Result<Option<&'a Tensor>> {
    tensor
        .map(|tensor| Ok(op.input(name, tensor)?.of_type(&[DType::F32])?.single()?.tensor))
        .transpose()
}

/// A dense f32 tensor in flat pieces that each fit a binding, since an embedding table may not.
fn bindable_pieces(rec: &Recorder, tensor: &Tensor) -> Result<Vec<Tensor>> {
    let flat = tensor.flat()?;
    pieces(rec, flat.shape(), 4).iter().map(|piece| piece.of(&flat)).collect()
}
