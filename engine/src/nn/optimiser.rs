use super::Parameter;
use super::parameter::Supply;
use crate::ops::{self, AdamW, Clip, Scalar, Sgd, optimise};
use crate::{DType, Device, Error, Recorder, Result, Tensor};

/// As in PyTorch's `GradScaler`.
const FIRST_LOSS_SCALE: f32 = 65_536.0;
const LOSS_SCALE_GROWTH_INTERVAL: u32 = 2000;

/// How an [`Optimiser`] moves the parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// Plain gradient descent.
    Sgd,
    /// AdamW.
    AdamW,
}

/// The settings of an [`Optimiser`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OptimiserOptions {
    /// The rule.
    pub rule: Rule,
    /// The first learning rate.
    pub rate: f32,
    /// 0 for SGD and 0.01 for AdamW by default.
    pub weight_decay: f32,
    /// AdamW's; 0.9 and 0.999 by default.
    pub betas: [f64; 2],
    /// AdamW's; 1e-8 by default.
    pub eps: f32,
    /// The global norm that gradients are clipped to. Infinite by default.
    pub max_norm: f32,
    /// Dynamic loss scaling, for f16: start the backward pass from [`Optimiser::d_loss`].
    pub loss_scaling: bool,
}

setters!(OptimiserOptions {
    weight_decay: f32,
    betas: [f64; 2],
    eps: f32,
    max_norm: f32,
    loss_scaling: bool
});

impl OptimiserOptions {
    /// PyTorch's defaults.
    pub fn new(rule: Rule, rate: f32) -> Self {
        let AdamW { betas, eps, weight_decay, .. } = AdamW::new(rate, 0);
        let weight_decay = if rule == Rule::AdamW { weight_decay } else { 0.0 };
        Self { rule, rate, weight_decay, betas, eps, max_norm: f32::INFINITY, loss_scaling: false }
    }
}

/// Clips and applies the gradients of a set of parameters, with all its state on the device. A step
/// whose gradient norm is not finite changes no parameter.
#[derive(Debug)]
pub struct Optimiser {
    options: OptimiserOptions,
    parameters: Vec<Trained>,
    rate: Tensor,
    steps: Tensor,
    norm: Tensor,
    loss_scale: Tensor,
    good_steps: Tensor,
}

#[derive(Debug)]
struct Trained {
    name: String,
    parameter: Parameter,
    gradient: Tensor,
    moments: Option<[Tensor; 2]>,
}

impl Trained {
    fn tensors(&self) -> optimise::Trained<'_> {
        optimise::Trained {
            parameter: self.parameter.value(),
            gradient: Some(&self.gradient),
            moments: self.moments.as_ref().map(<[Tensor; 2]>::each_ref),
        }
    }
}

impl Optimiser {
    /// A parameter that is tied to an earlier one is trained once.
    pub fn new(
        device: &Device,
        parameters: &[(String, Parameter)],
        options: &OptimiserOptions,
    ) -> Result<Self> {
        if !(0.0..f32::INFINITY).contains(&options.rate) {
            let problem = format!("is {}; expected 0 or more", options.rate);
            return Err(Error::argument("Optimiser::new", "rate", problem));
        }
        let mut trained: Vec<Trained> = Vec::new();
        for (name, parameter) in parameters {
            if !trained.iter().any(|earlier| earlier.parameter.is_tied_to(parameter)) {
                let (name, gradient) = (name.clone(), parameter.gradient_or(Tensor::zeros)?);
                trained.push(Trained {
                    name,
                    parameter: parameter.clone(),
                    gradient,
                    moments: None,
                });
            }
        }
        if options.rule == Rule::AdamW {
            let values = Vec::from_iter(trained.iter().map(|own| own.parameter.value()));
            let moments = optimise::zeroed_moments(device, &values)?;
            trained.iter_mut().zip(moments).for_each(|(own, both)| own.moments = Some(both));
        }
        let scalar = |value: f32| Tensor::from_slice(device, &[value], &[1]);
        Ok(Self {
            options: *options,
            parameters: trained,
            rate: scalar(options.rate)?,
            steps: Tensor::zeros(device, DType::U32, &[1])?,
            norm: scalar(0.0)?,
            loss_scale: scalar(FIRST_LOSS_SCALE)?,
            good_steps: Tensor::zeros(device, DType::U32, &[1])?,
        })
    }

    /// One f32. Write it between submissions, or from a recorded operation.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// One f32: the norm of the latest step's gradients, before clipping.
    pub fn norm(&self) -> &Tensor {
        &self.norm
    }

    /// The gradient of the loss to start the backward pass from: 1, or the loss scale.
    pub fn d_loss(&self) -> Scalar<'_> {
        self.loss_scale().map_or(Scalar::Constant(1.0), Scalar::Tensor)
    }

    /// All that a checkpoint needs to go on exactly. [`Weights::read_into`](super::Weights::read_into) restores each.
    pub fn state(&self) -> Vec<(String, Tensor)> {
        let scalars = [
            ("rate", &self.rate),
            ("steps", &self.steps),
            ("loss_scale", &self.loss_scale),
            ("good_steps", &self.good_steps),
        ];
        let moments = self.parameters.iter().flat_map(|Trained { name, moments, .. }| {
            moments
                .iter()
                .flatten()
                .zip(["mean", "square"])
                .map(move |(moment, kind)| (format!("{kind}.{name}"), moment.clone()))
        });
        scalars
            .into_iter()
            .map(|(name, tensor)| (name.to_owned(), tensor.clone()))
            .chain(moments)
            .collect()
    }

    /// Records one step, after the backward pass whose gradients it is to apply.
    ///
    /// As in PyTorch, a parameter with no gradient is left out, also from the norm and the weight
    /// decay: one that every backward pass since the last step [skipped](super::Accumulate::Skip), or
    /// whose gradient nothing has asked for.
    pub fn step(&self, rec: &mut Recorder) -> Result<()> {
        let OptimiserOptions { rule, weight_decay, betas, eps, max_norm, .. } = self.options;
        let stepped = self.with_gradients(rec);
        let gradients = Vec::from_iter(stepped.iter().map(|trained| &trained.gradient));
        let clip =
            Clip::default().norm(&self.norm).max_norm(max_norm).loss_scale(self.loss_scale());
        rec.all_or_nothing("optimiser", |rec| {
            ops::gradient_norm(rec, &gradients, self.loss_scale(), &self.norm)?;
            let tensors = Vec::from_iter(stepped.iter().map(|trained| trained.tensors()));
            for together in tensors.chunks(optimise::TENSORS_AT_ONCE).flat_map(apart_if_overlapping)
            {
                match rule {
                    Rule::Sgd => Sgd::new(&self.rate)
                        .weight_decay(weight_decay)
                        .clip(clip)
                        .step(rec, together),
                    Rule::AdamW => AdamW::new(&self.rate, &self.steps)
                        .betas(betas)
                        .eps(eps)
                        .weight_decay(weight_decay)
                        .clip(clip)
                        .step(rec, together),
                }?;
            }
            ops::advance_if_finite(rec, &self.steps, &self.norm)?;
            self.loss_scale().map_or(Ok(()), |scale| {
                ops::update_loss_scale(
                    rec,
                    &self.norm,
                    scale,
                    &self.good_steps,
                    LOSS_SCALE_GROWTH_INTERVAL,
                )
            })
        })
    }

    fn with_gradients(&self, rec: &Recorder) -> Vec<&Trained> {
        let spend = |was| if was == Supply::Filled { Supply::Assumed } else { was };
        let supplies =
            Vec::from_iter(self.parameters.iter().map(|own| own.parameter.change_supply(spend)));
        // A step that is recorded before any backward pass can only be meant for all.
        let is_first = supplies.iter().all(|&supply| supply == Supply::None);
        let has_gradient = |(trained, supply): &(&Trained, Supply)| {
            matches!(supply, Supply::Assumed | Supply::Filled) || rec.writes(&trained.gradient)
        };
        let all = self.parameters.iter().zip(supplies);
        all.filter(|pair| is_first || has_gradient(pair)).map(|(trained, _)| trained).collect()
    }

    fn loss_scale(&self) -> Option<&Tensor> {
        self.options.loss_scaling.then_some(&self.loss_scale)
    }
}

/// Parameters that share memory and are not tied take their steps one after another.
fn apart_if_overlapping<'l, 't>(
    list: &'l [optimise::Trained<'t>],
) -> impl Iterator<Item = &'l [optimise::Trained<'t>]> {
    let overlaps = list.iter().enumerate().any(|(index, own)| {
        list[..index].iter().any(|earlier| earlier.parameter.may_overlap(own.parameter))
    });
    list.chunks(if overlaps { 1 } else { list.len() })
}
