use vkseq_shaders::loss::{count_targets, cross_entropy as kernel};

use crate::kernel::copy::Write;
use crate::kernel::operation::is_wide;
use crate::kernel::pieces::pieces;
use crate::kernel::rows::{MOST_QUADS, RowPlan};
use crate::kernel::{Operation, operation};
use crate::ops::elementwise::dropout::check_rate;
use crate::ops::reduce::record_sum;
use crate::ops::{Gradient, Scalar};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`cross_entropy`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CrossEntropy<'a> {
    /// Targets with this value are left out of the mean; -100 by default.
    pub ignore_id: i64,
    /// The share of each target that is spread evenly over all classes; 0 by default.
    pub label_smoothing: f32,
    /// The gradient of the loss, which scales `d_logits`: 1 by default, or the loss scale.
    pub d_loss: Scalar<'a>,
}

setters!(CrossEntropy<'a> { ignore_id: i64, label_smoothing: f32; d_loss: Scalar<'a> });

impl Default for CrossEntropy<'_> {
    fn default() -> Self {
        Self { ignore_id: -100, label_smoothing: 0.0, d_loss: Scalar::Constant(1.0) }
    }
}

/// The mean of `-log softmax(logits)[target]`, and its gradient from the same read of the logits.
///
/// Classes are on the last axis of `logits`, `targets` has the other axes, and `loss` one element.
/// `d_logits` may be `logits`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let logits = Tensor::zeros(&device, DType::F32, &[1, 2])?;
/// let targets = Tensor::from_slice(&device, &[1u32], &[1])?;
/// let loss = Tensor::empty(&device, DType::F32, &[])?;
/// let in_place = Gradient::Set(&logits);
/// device.run(|rec| cross_entropy(rec, &logits, &targets, &loss, in_place, &CrossEntropy::default()))?;
/// assert!((loss.to_vec::<f32>()?[0] - 2f32.ln()).abs() < 1e-6);
/// assert_eq!(logits.to_vec::<f32>()?, [0.5, -0.5]);
/// # Ok::<(), Error>(())
/// ```
pub fn cross_entropy(
    rec: &mut Recorder,
    logits: &Tensor,
    targets: &Tensor,
    loss: &Tensor,
    d_logits: Gradient<'_>,
    options: &CrossEntropy<'_>,
) -> Result<()> {
    operation(rec, "cross_entropy", |op| {
        let (leading, classes) = op.input("logits", logits)?.floats()?.split_last()?;
        let smoothing = options.label_smoothing;
        check_rate(op, "label_smoothing", smoothing)?;
        let are_halves =
            [logits].into_iter().chain(d_logits.tensor()).all(|own| own.dtype() == DType::F16);
        let halves = are_halves && op.capabilities().f16;
        let dtype = if halves { DType::F16 } else { DType::F32 };
        let x = &op.dense(logits, dtype)?;
        op.input("targets", targets)?.integers()?.shaped(&leading)?;
        let targets = &op.dense(targets, targets.dtype())?;
        let d_loss =
            d_logits.tensor().map(|_| op.read_scalar("d_loss", options.d_loss)).transpose()?;
        op.output("loss", loss)?.floats()?.single()?;
        let loss = &op.target(loss, DType::F32)?;
        let d_x = match op.gradient("d_logits", d_logits, logits.shape())? {
            Some((d_x, Write::Set)) => Some(op.target_in_place(&d_x, dtype, &[x])?),
            Some((d_x, Write::Add)) => Some(op.through_scratch(&d_x, DType::F32, Write::Add)?),
            None => None,
        };
        let rows = targets.len();
        if rows == 0 {
            return crate::ops::fill(op, loss, f32::NAN);
        }

        let counted = &count_targets(op, targets, classes, options.ignore_id)?;
        let losses = &op.scratch(DType::F32, &[rows])?;
        let wide = is_wide(classes, [Some(x), d_x.as_ref()]);
        let plan =
            RowPlan::new(op.capabilities(), rows, classes, MOST_QUADS).widened(op.capabilities());
        for pass in plan.passes(op, kernel::REDUCTIONS)? {
            let (x, d_x) = (&pass.of(x)?, pass.of_optional(d_x.as_ref())?);
            let (targets, losses) = (&pass.of_rows(targets)?, &pass.of_rows(losses)?);
            let kernel = kernel::Kernel {
                row: pass.arguments(wide),
                x,
                targets,
                target_type: targets.dtype().code(),
                ignored: words_of(options.ignore_id),
                smoothing,
                smooths: smoothing > 0.0,
                counted,
                d_loss: d_loss.as_ref(),
                losses,
                halves,
                d_x: d_x.as_ref(),
            };
            op.launch(kernel, pass.grid())?;
        }
        record_sum(op, losses, loss, [1, rows, 1], Write::Set)
    })
}

/// Checks dense `targets`, and gives how many enter the mean, as one f32.
fn count_targets(
    op: &mut Operation<'_>,
    targets: &Tensor,
    classes: usize,
    ignore_id: i64,
) -> Result<Tensor> {
    let (counted, lanes) = (op.scratch(DType::F32, &[1])?, op.capabilities().subgroup_size);
    let fault = op.fault_slot("targets", format!("a class below {classes}, or {ignore_id}"))?;
    for piece in pieces(op, &[targets.len()], 4) {
        let targets = &piece.of(&targets.flat()?)?;
        let kernel = count_targets::Kernel {
            targets,
            target_type: targets.dtype().code(),
            counted: &counted,
            fault: Some(&fault),
            ignored: words_of(ignore_id),
            first_row: piece.range(0).start,
            rows: targets.len(),
            classes,
            lane_group: 256,
            subgroups: lanes.is_some(),
            lanes: lanes.unwrap_or(1),
        };
        op.launch(kernel, Grid::groups(1))?;
    }
    Ok(counted)
}

fn words_of(id: i64) -> [usize; 2] {
    [id as u32, (id >> 32) as u32].map(|word| word as usize)
}
