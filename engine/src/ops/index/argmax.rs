//! Picking one index along an axis: the largest, the smallest, or a draw from the softmax.

use vkseq_shaders::reduce::argmax as kernel;

use super::top_k::{Extreme, best_indices};
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::operation::is_wide;
use crate::kernel::rows::{MOST_QUADS, RowPlan, axis_last};
use crate::kernel::{Operation, operation};
use crate::ops::{Random, Scalar};
use crate::{DType, Recorder, Result, Tensor};

/// [`argmax`] or [`argmin`], with a choice among equals, for `x` of any type.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[5, 1, 5], &[3])?;
/// let y = Tensor::empty(&device, DType::I64, &[])?;
/// device.run(|rec| arg_extreme(rec, &x, &y, &Extreme::largest(0).last(true)))?;
/// assert_eq!(y.to_vec::<i64>()?, [2]);
/// # Ok::<(), Error>(())
/// ```
pub fn arg_extreme(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Extreme) -> Result<()> {
    operation(rec, "arg_extreme", |op| pick(op, ("x", x), y, options, None))
}

/// Like [`argmax`], for the first smallest element. NaN wins here too.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[5.0f32, 1.0, 1.0], &[3])?;
/// let y = Tensor::empty(&device, DType::I64, &[])?;
/// device.run(|rec| ops::argmin(rec, &x, &y, -1))?;
/// assert_eq!(y.to_vec::<i64>()?, [1]);
/// # Ok::<(), Error>(())
/// ```
pub fn argmin(rec: &mut Recorder, x: &Tensor, y: &Tensor, axis: isize) -> Result<()> {
    operation(rec, "argmin", |op| {
        pick(op, ("x", x), y, &Extreme::largest(axis).smallest(true), None)
    })
}

/// The index of the first largest element along `axis`; NaN counts as the largest. `y` has `x`'s
/// shape without that axis, and any integer type.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 5.0, 5.0], &[3])?;
/// let y = Tensor::empty(&device, DType::I64, &[])?;
/// device.run(|rec| ops::argmax(rec, &x, &y, -1))?;
/// assert_eq!(y.to_vec::<i64>()?, [1]);
/// # Ok::<(), Error>(())
/// ```
pub fn argmax(rec: &mut Recorder, x: &Tensor, y: &Tensor, axis: isize) -> Result<()> {
    operation(rec, "argmax", |op| pick(op, ("x", x), y, &Extreme::largest(axis), None))
}

/// Draws an index of the last axis from `softmax(logits / temperature)`. A temperature of 0 takes
/// the largest. A logit of minus infinity is never drawn, unless its row has no other.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let logits = Tensor::from_slice(&device, &[0.0, f32::NEG_INFINITY, 0.0], &[3])?;
/// let y = Tensor::empty(&device, DType::U32, &[100])?;
/// device.run(|rec| sample(rec, &logits.broadcast(&[100, 3])?, &y, 1.0.into(), &Random::new(7)))?;
/// let drawn = y.to_vec::<u32>()?;
/// assert!(drawn.contains(&0) && drawn.contains(&2) && !drawn.contains(&1));
/// # Ok::<(), Error>(())
/// ```
pub fn sample(
    rec: &mut Recorder,
    logits: &Tensor,
    y: &Tensor,
    temperature: Scalar<'_>,
    random: &Random<'_>,
) -> Result<()> {
    operation(rec, "sample", |op| {
        op.argument("logits", logits)?.floats()?;
        let temperature = op.read_amount("temperature", temperature)?;
        let counter = op.read_scalar("counter", random.counter)?;
        pick(
            op,
            ("logits", logits),
            y,
            &Extreme::largest(-1),
            Some(Noise { temperature, counter, seed: random.key() }),
        )
    })
}

struct Noise {
    temperature: Tensor,
    counter: Tensor,
    seed: [usize; 3],
}

fn pick(
    op: &mut Operation<'_>,
    (name, x): (&str, &Tensor),
    y: &Tensor,
    options: &Extreme,
    noise: Option<Noise>,
) -> Result<()> {
    let axis = op.input(name, x)?.layout.axis(op.operation_name(), options.axis)?;
    let mut shape = x.shape().to_vec();
    let width = shape.remove(axis);
    if width == 0 {
        return Err(op.refuse(
            name,
            format!("has shape {:?}, with nothing to choose from on axis {axis}", x.shape()),
        ));
    }
    op.output("y", y)?.integers()?.shaped(&shape)?;
    if !x.dtype().is_float() {
        let best = best_indices(op, &axis_last(x, axis)?, 1, options)?;
        return record_copy(op, &best.reshape(&shape)?, y, Write::Set);
    }
    let x = &op.dense(&axis_last(x, axis)?, DType::F32)?;
    let y = &op.target(y, if y.dtype() == DType::I32 { DType::I32 } else { DType::U32 })?;
    let plan = RowPlan::new(op.capabilities(), y.len(), width, MOST_QUADS);
    let noise = noise.as_ref();
    plan.passes(op, kernel::REDUCTIONS)?.iter().try_for_each(|pass| {
        let (part, y) = (&pass.of(x)?, &pass.of_rows(y)?);
        let kernel = kernel::Kernel {
            row: pass.arguments(is_wide(width, [x])),
            x: part,
            y,
            first_row: pass.rows().start,
            smallest: options.smallest,
            last: options.last,
            samples: noise.is_some(),
            temperature: noise.map(|noise| &noise.temperature),
            counter: noise.map(|noise| &noise.counter),
            seed: noise.map_or([0; 3], |noise| noise.seed),
        };
        op.launch(kernel, pass.grid())
    })
}
