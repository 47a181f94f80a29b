//! An optimiser's state. `step` applies gradients, and `minimise` has a graph derive them.

mod minimise;
mod options;
mod step;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub use options::{OptimiserOptions, Rule};

use super::Parameter;
use super::parameter::Marked;
use crate::ops::{self, Scalar, optimise};
use crate::{DType, Device, Error, Result, Tensor};

/// As in PyTorch's `GradScaler`.
const FIRST_LOSS_SCALE: f32 = 65_536.0;

/// Clips and applies the gradients of a set of parameters, with all its state on the device. A step
/// whose gradient norm is not finite changes no parameter, and nor does one with a bad rate. A clone is the same optimiser.
#[derive(Clone, Debug)]
pub struct Optimiser(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    options: OptimiserOptions,
    parameters: Vec<Trained>,
    rate: Tensor,
    /// A count for each parameter, since one may start late or pause.
    steps: Tensor,
    norm: Tensor,
    loss_scale: Tensor,
    good_steps: Tensor,
    /// Holds the marks of the gradients that it has made.
    marks: Tensor,
    /// Whether it scales the loss, and whether its graphs add to the gradients. The first use settles each.
    scales: OnceLock<bool>,
    accumulates: OnceLock<bool>,
    has_given_d_loss: AtomicBool,
}

#[derive(Debug)]
struct Trained {
    name: String,
    parameter: Parameter,
    gradient: Marked,
    /// One for each of the rule's `moments`.
    moments: Vec<Tensor>,
}

impl OptimiserOptions {
    /// What the rule keeps for each parameter, by its name in a checkpoint.
    fn moments(&self) -> &'static [&'static str] {
        match self.rule {
            Rule::AdamW => &["mean", "square"],
            Rule::Sgd if self.momentum > 0.0 => &["velocity"],
            Rule::Sgd => &[],
        }
    }
}

fn check_rate(operation: &'static str, rate: f32) -> Result<()> {
    if !(0.0..f32::INFINITY).contains(&rate) {
        return Err(Error::argument(operation, "rate", format!("is {rate}; expected 0 or more")));
    }
    Ok(())
}

impl Optimiser {
    /// A parameter that is tied to an earlier one is trained once.
    pub fn new(
        device: &Device,
        parameters: &[(String, Parameter)],
        options: &OptimiserOptions,
    ) -> Result<Self> {
        check_rate("Optimiser::new", options.rate)?;
        if options.rule == Rule::AdamW && options.momentum != 0.0 {
            return Err(Error::argument(
                "Optimiser::new",
                "momentum",
                "is for SGD; AdamW has `betas`",
            ));
        }
        let mut distinct: Vec<&(String, Parameter)> = Vec::new();
        for named in parameters {
            if !distinct.iter().any(|(_, earlier)| earlier.is_tied_to(&named.1)) {
                distinct.push(named);
            }
        }
        // Marks lie in bindings of their own, so that they can be set side by side.
        let words = device.capabilities().binding_alignment / size_of::<u32>();
        let marks = Tensor::empty(device, DType::U32, &[distinct.len(), words])?.named("marks");
        let trained = distinct.iter().enumerate().map(|(number, (name, parameter))| {
            let gradient = parameter.gradient_or(|| {
                let value = parameter.value();
                let tensor = Tensor::zeros(value.device(), DType::F32, value.shape())?;
                Ok(Marked { tensor, mark: marks.select(0, number)?.slice(0, ..1)? })
            })?;
            Ok(Trained {
                name: name.clone(),
                parameter: parameter.clone(),
                gradient,
                moments: Vec::new(),
            })
        });
        let mut trained = trained.collect::<Result<Vec<_>>>()?;
        // Last, since zeroing a gradient may have set its mark.
        device.set_up(|rec| ops::fill(rec, &marks, 0u32))?;
        let values = Vec::from_iter(distinct.iter().map(|(_, parameter)| parameter.value()));
        for _ in options.moments() {
            let moments = optimise::zeroed_moments(device, &values)?;
            trained
                .iter_mut()
                .zip(moments)
                .for_each(|(trained, moment)| trained.moments.push(moment));
        }
        let scalar = |value: f32| Tensor::from_slice(device, &[value], &[1]);
        Ok(Self(Arc::new(Shared {
            options: *options,
            parameters: trained,
            rate: scalar(options.rate)?,
            steps: Tensor::zeros(device, DType::U32, &[distinct.len()])?,
            norm: scalar(0.0)?,
            loss_scale: scalar(FIRST_LOSS_SCALE)?,
            good_steps: Tensor::zeros(device, DType::U32, &[1])?,
            marks,
            scales: OnceLock::new(),
            accumulates: OnceLock::new(),
            has_given_d_loss: AtomicBool::new(false),
        })))
    }

    /// The learning rate of the steps that are submitted from now on. Nothing needs building or recording again.
    pub fn set_rate(&self, rate: f32) -> Result<()> {
        check_rate("set_rate", rate)?;
        self.0.rate.write(&[rate])
    }

    /// One f32, which a recorded operation or a graph may write too. One that is negative or not finite is a fault.
    pub fn rate(&self) -> &Tensor {
        &self.0.rate
    }

    /// One f32: the norm of the latest step's gradients, before clipping.
    pub fn norm(&self) -> &Tensor {
        &self.0.norm
    }

    /// The gradient of the loss to start a backward pass from, if you record that by hand: 1, or the loss scale.
    pub fn d_loss(&self) -> Scalar<'_> {
        self.0.has_given_d_loss.store(true, Ordering::Relaxed);
        self.0.loss_scale().map_or(Scalar::Constant(1.0), Scalar::Tensor)
    }

    /// All that a [`Checkpoint`](super::Checkpoint) needs of it to go on exactly. [`Weights::read_into`](super::Weights::read_into) restores each.
    pub fn state(&self) -> Vec<(String, Tensor)> {
        let Shared { options, parameters, rate, steps, loss_scale, good_steps, .. } = &*self.0;
        let scalars = [
            ("rate", rate),
            ("steps", steps),
            ("loss_scale", loss_scale),
            ("good_steps", good_steps),
        ];
        let moments = parameters.iter().flat_map(|Trained { name, moments, .. }| {
            let kinds = options.moments().iter().zip(moments);
            kinds.map(move |(kind, moment)| (format!("{kind}.{name}"), moment.clone()))
        });
        scalars
            .into_iter()
            .map(|(name, tensor)| (name.to_owned(), tensor.clone()))
            .chain(moments)
            .collect()
    }
}

impl Shared {
    fn loss_scale(&self) -> Option<&Tensor> {
        self.scales.get_or_init(|| self.options.loss_scaling).then_some(&self.loss_scale)
    }
}
