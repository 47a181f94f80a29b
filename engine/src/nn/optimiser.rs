use std::sync::atomic::{AtomicBool, Ordering};

use super::Parameter;
use super::parameter::Marked;
use crate::ops::{self, AdamW, Clip, Expression, Scalar, Sgd, optimise};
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
    /// Dynamic loss scaling, for f16: start the backward pass from [`Optimiser::d_loss`], or the step is refused.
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
/// whose gradient norm is not finite changes no parameter, and nor does one with a bad rate.
#[derive(Debug)]
pub struct Optimiser {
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
    has_given_d_loss: AtomicBool,
}

#[derive(Debug)]
struct Trained {
    name: String,
    parameter: Parameter,
    gradient: Marked,
    moments: Option<[Tensor; 2]>,
    /// Its place among the parameters.
    number: usize,
    steps: Tensor,
}

impl Trained {
    fn tensors(&self) -> optimise::Trained<'_> {
        optimise::Trained {
            parameter: self.parameter.value(),
            gradient: Some(&self.gradient.tensor),
            moments: self.moments.as_ref().map(<[Tensor; 2]>::each_ref),
            steps: self.moments.as_ref().and(Some(&self.steps)),
        }
    }

    /// One f32: `value` if its gradient is new, and else `otherwise`.
    fn if_marked(&self, rec: &mut Recorder, value: &Tensor, otherwise: f32) -> Result<Tensor> {
        let [is_new, own] = Expression::inputs();
        let chosen = rec.scratch(DType::F32, &[1])?;
        ops::evaluate(rec, &is_new.select(own, otherwise), &[&self.gradient.mark, value], &chosen)?;
        Ok(chosen)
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
        let mut distinct: Vec<&(String, Parameter)> = Vec::new();
        for named in parameters {
            if !distinct.iter().any(|(_, earlier)| earlier.is_tied_to(&named.1)) {
                distinct.push(named);
            }
        }
        // Marks lie in bindings of their own, so that they can be set side by side.
        let words = device.capabilities().binding_alignment / size_of::<u32>();
        let marks = Tensor::empty(device, DType::U32, &[distinct.len(), words])?.named("marks");
        let steps = Tensor::zeros(device, DType::U32, &[distinct.len()])?;
        let trained =
            distinct.into_iter().cloned().enumerate().map(|(number, (name, parameter))| {
                let gradient = parameter.gradient_or(|| {
                    let value = parameter.value();
                    let tensor = Tensor::zeros(value.device(), DType::F32, value.shape())?;
                    Ok(Marked { tensor, mark: marks.select(0, number)?.slice(0, ..1)? })
                })?;
                let steps = steps.slice(0, number..=number)?;
                Ok(Trained { name, parameter, gradient, moments: None, number, steps })
            });
        let mut trained = trained.collect::<Result<Vec<_>>>()?;
        // Last, since zeroing a gradient may have set its mark.
        device.set_up(|rec| ops::fill(rec, &marks, 0u32))?;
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
            steps,
            norm: scalar(0.0)?,
            loss_scale: scalar(FIRST_LOSS_SCALE)?,
            good_steps: Tensor::zeros(device, DType::U32, &[1])?,
            marks,
            has_given_d_loss: AtomicBool::new(false),
        })
    }

    /// One f32. Write it between submissions, or from a recorded operation. One that is negative or not
    /// finite is a fault.
    pub fn rate(&self) -> &Tensor {
        &self.rate
    }

    /// One f32: the norm of the latest step's gradients, before clipping.
    pub fn norm(&self) -> &Tensor {
        &self.norm
    }

    /// The gradient of the loss to start the backward pass from: 1, or the loss scale.
    pub fn d_loss(&self) -> Scalar<'_> {
        self.has_given_d_loss.store(true, Ordering::Relaxed);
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
    /// A gradient is applied once. A parameter whose gradient nothing has written since the last step is
    /// left out, also from the norm, the weight decay and its count of steps, as one with no gradient is in PyTorch.
    pub fn step(&self, rec: &mut Recorder) -> Result<()> {
        rec.all_or_nothing("optimiser", |rec| {
            self.check_scaled(rec)?;
            let (new, mut marked): (Vec<_>, Vec<_>) =
                self.parameters.iter().partition(|own| rec.has_new(&own.gradient.tensor));
            new.iter().for_each(|own| _ = own.parameter.take_skipped());
            marked.retain(|own| !own.parameter.take_skipped());
            self.record_norm(rec, &new, &marked)?;
            let runs = new.chunk_by(|own, next| own.number + 1 == next.number);
            let mut runs = Vec::from_iter(runs.map(|run| (run, self.norm.clone())));
            for alone in marked.chunks(1) {
                // A norm that is not finite skips the update.
                runs.push((alone, alone[0].if_marked(rec, &self.norm, f32::NAN)?));
            }
            runs.iter().try_for_each(|(run, norm)| self.update(rec, run, norm))?;
            self.clear_marks(rec)?;
            for (run, norm) in &runs {
                let steps = self.steps.slice(0, run[0].number..run[0].number + run.len())?;
                ops::count_step(rec, &steps, norm, &self.rate)?;
            }
            self.loss_scale().map_or(Ok(()), |scale| {
                let interval = LOSS_SCALE_GROWTH_INTERVAL;
                ops::update_loss_scale(rec, &self.norm, scale, &self.good_steps, interval)
            })
        })
    }

    fn check_scaled(&self, rec: &Recorder) -> Result<()> {
        let is_used =
            || self.has_given_d_loss.load(Ordering::Relaxed) || rec.uses(&self.loss_scale);
        if self.options.loss_scaling && !is_used() {
            let problem = "is set, but no backward pass starts from the scale; \
                give `Optimiser::d_loss` to the loss before recording the step";
            return Err(Error::argument("optimiser", "loss_scaling", problem));
        }
        Ok(())
    }

    fn record_norm(&self, rec: &mut Recorder, new: &[&Trained], marked: &[&Trained]) -> Result<()> {
        let mut parts = Vec::from_iter(new.iter().map(|own| own.gradient.tensor.clone()));
        for trained in marked {
            let norm = rec.scratch(DType::F32, &[1])?;
            ops::gradient_norm(rec, &[&trained.gradient.tensor], None, &norm)?;
            parts.push(trained.if_marked(rec, &norm, 0.0)?);
        }
        ops::gradient_norm(rec, &Vec::from_iter(&parts), self.loss_scale(), &self.norm)
    }

    fn update(&self, rec: &mut Recorder, stepped: &[&Trained], norm: &Tensor) -> Result<()> {
        let OptimiserOptions { rule, weight_decay, betas, eps, max_norm, .. } = self.options;
        let clip = Clip::default().norm(norm).max_norm(max_norm).loss_scale(self.loss_scale());
        let sgd = Sgd::new(&self.rate).weight_decay(weight_decay).clip(clip);
        let adamw = AdamW::new(&self.rate, &stepped[0].steps).betas(betas).eps(eps);
        let tensors = Vec::from_iter(stepped.iter().map(|trained| trained.tensors()));
        let mut bunches = tensors.chunks(optimise::TENSORS_AT_ONCE).flat_map(apart_if_overlapping);
        bunches.try_for_each(|together| match rule {
            Rule::Sgd => sgd.step(rec, together),
            Rule::AdamW => adamw.weight_decay(weight_decay).clip(clip).step(rec, together),
        })
    }

    fn clear_marks(&self, rec: &mut Recorder) -> Result<()> {
        let all = self.parameters.iter().map(|trained| &trained.gradient.mark);
        let elsewhere = all.filter(|mark| !mark.may_overlap(&self.marks));
        elsewhere.chain([&self.marks]).try_for_each(|marks| ops::fill(rec, marks, 0u32))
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
