//! Records a step: the norm, the updates, their counts and the loss scale.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::{Optimiser, OptimiserOptions, Rule, Shared, Trained};
use crate::ops::{self, AdamW, Clip, Expression, Sgd, optimise};
use crate::{DType, Error, Recorder, Result, Tensor};

/// As in PyTorch's `GradScaler`.
const LOSS_SCALE_GROWTH_INTERVAL: u32 = 2000;

impl Optimiser {
    /// Records one step, after the work whose gradients it is to apply: graphs that [`accumulate`](Self::accumulate), or a
    /// backward pass by hand. A graph that [minimises](Self::minimise) takes its step itself.
    ///
    /// A gradient is applied once. A parameter whose gradient nothing has written since the last step is
    /// left out, also from the norm, the weight decay and its count of steps, as one with no gradient is in PyTorch.
    pub fn step(&self, rec: &mut Recorder) -> Result<()> {
        let Shared { parameters, loss_scale, has_given_d_loss, .. } = &*self.0;
        if self.0.loss_scale().is_some()
            && !has_given_d_loss.load(Ordering::Relaxed)
            && !rec.uses(loss_scale)
        {
            let problem = "is set, but no backward pass starts from the scale; \
                give `Optimiser::d_loss` to the loss before recording the step";
            return Err(Error::argument("optimiser", "loss_scaling", problem));
        }
        let is_skipped =
            Vec::from_iter(parameters.iter().map(|trained| trained.parameter.take_skipped()));
        let (new, mut marked): (Vec<_>, Vec<_>) = (0..parameters.len())
            .partition(|&number| rec.has_new(&parameters[number].gradient.tensor));
        marked.retain(|&number| !is_skipped[number]);
        self.0.step(rec, &new, &marked)
    }
}

impl Shared {
    /// By their places: the parameters whose gradients are known to be new, and those whose marks tell.
    pub(super) fn step(&self, rec: &mut Recorder, new: &[usize], marked: &[usize]) -> Result<()> {
        rec.all_or_nothing("optimiser", |rec| {
            self.record_norm(rec, new, marked)?;
            let neighbours = new.chunk_by(|number, next| number + 1 == *next);
            let mut runs = Vec::from_iter(
                neighbours.map(|run| (run[0]..run[0] + run.len(), self.norm.clone())),
            );
            for &alone in marked {
                // A norm that is not finite skips the update.
                runs.push((
                    alone..alone + 1,
                    self.parameters[alone].if_marked(rec, &self.norm, f32::NAN)?,
                ));
            }
            runs.iter().try_for_each(|(run, norm)| self.update(rec, run.clone(), norm))?;
            self.clear_marks(rec)?;
            for (run, norm) in runs {
                ops::count_step(rec, &self.steps.slice(0, run)?, &norm, &self.rate)?;
            }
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

    fn record_norm(&self, rec: &mut Recorder, new: &[usize], marked: &[usize]) -> Result<()> {
        let mut parts = Vec::from_iter(
            new.iter().map(|&number| self.parameters[number].gradient.tensor.clone()),
        );
        for trained in marked.iter().map(|&number| &self.parameters[number]) {
            let norm = rec.scratch(DType::F32, &[1])?;
            ops::gradient_norm(rec, &[&trained.gradient.tensor], None, &norm)?;
            parts.push(trained.if_marked(rec, &norm, 0.0)?);
        }
        ops::gradient_norm(rec, &Vec::from_iter(&parts), self.loss_scale(), &self.norm)
    }

    fn update(&self, rec: &mut Recorder, run: Range<usize>, norm: &Tensor) -> Result<()> {
        let OptimiserOptions {
            rule, weight_decay, momentum, nesterov, betas, eps, max_norm, ..
        } = self.options;
        let counts = run
            .clone()
            .map(|number| self.steps.slice(0, number..=number))
            .collect::<Result<Vec<_>>>()?;
        let tensors =
            self.parameters[run].iter().zip(&counts).map(|(trained, count)| optimise::Trained {
                parameter: trained.parameter.value(),
                gradient: Some(&trained.gradient.tensor),
                moments: [0, 1].map(|kind| trained.moments.get(kind)),
                steps: (rule == Rule::AdamW).then_some(count),
            });
        let clip = Clip::default().norm(norm).max_norm(max_norm).loss_scale(self.loss_scale());
        let sgd = Sgd::new(&self.rate).momentum(momentum).nesterov(nesterov);
        let adamw = AdamW::new(&self.rate, &counts[0]).betas(betas).eps(eps);
        let tensors = Vec::from_iter(tensors);
        let mut bunches = tensors.chunks(optimise::TENSORS_AT_ONCE).flat_map(apart_if_overlapping);
        bunches.try_for_each(|together| match rule {
            Rule::Sgd => sgd.weight_decay(weight_decay).clip(clip).step(rec, together),
            Rule::AdamW => adamw.weight_decay(weight_decay).clip(clip).step(rec, together),
        })
    }

    fn clear_marks(&self, rec: &mut Recorder) -> Result<()> {
        let all = self.parameters.iter().map(|trained| &trained.gradient.mark);
        let elsewhere = all.filter(|mark| !mark.may_overlap(&self.marks));
        elsewhere.chain([&self.marks]).try_for_each(|marks| ops::fill(rec, marks, 0u32))
    }
}

impl Trained {
    /// One f32: `value` if its gradient is new, and else `otherwise`.
    fn if_marked(&self, rec: &mut Recorder, value: &Tensor, otherwise: f32) -> Result<Tensor> {
        let [is_new, given] = Expression::inputs();
        let chosen = rec.scratch(DType::F32, &[1])?;
        ops::evaluate(
            rec,
            &is_new.select(given, otherwise),
            &[&self.gradient.mark, value],
            &chosen,
        )?;
        Ok(chosen)
    }
}

/// Parameters that share memory and are not tied take their steps one after another.
fn apart_if_overlapping<'l, 't>(
    list: &'l [optimise::Trained<'t>],
) -> impl Iterator<Item = &'l [optimise::Trained<'t>]> {
    let overlaps = list.iter().enumerate().any(|(index, later)| {
        list[..index].iter().any(|earlier| earlier.parameter.may_overlap(later.parameter))
    });
    list.chunks(if overlaps { 1 } else { list.len() })
}
