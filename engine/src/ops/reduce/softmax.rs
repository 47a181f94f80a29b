use vkseq_shaders::reduce::{softmax as forward, softmax_backward as backward};

use crate::kernel::copy::Write;
use crate::kernel::operation;
use crate::kernel::operation::is_wide;
use crate::kernel::rows::{FEW_ELEMENTS, MOST_QUADS, RowPlan, axis_last};
use crate::ops::Gradient;
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`softmax`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Softmax {
    /// The axis that sums to 1; the last by default, which is the fastest.
    pub axis: isize,
    /// Gives log-softmax.
    pub log: bool,
}

setters!(Softmax { axis: isize, log: bool });

impl Default for Softmax {
    fn default() -> Self {
        Self { axis: -1, log: false }
    }
}

/// Softmax or log-softmax along one axis. `y` may be `x`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[7.0, f32::NEG_INFINITY, 7.0], &[3])?;
/// device.run(|rec| softmax(rec, &x, &x, &Softmax::default()))?;
/// assert_eq!(x.to_vec::<f32>()?, [0.5, 0.0, 0.5]);
/// # Ok::<(), Error>(())
/// ```
pub fn softmax(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Softmax) -> Result<()> {
    operation(rec, "softmax", |op| {
        let axis = op.input("x", x)?.floats()?.layout.axis("softmax", options.axis)?;
        op.output("y", y)?.floats()?.shaped(x.shape())?;
        let width = x.shape()[axis];
        let x = &op.dense(&axis_last(x, axis)?, DType::F32)?;
        let y = &op.target_in_place(&axis_last(y, axis)?, DType::F32, &[x])?;
        // Attention's rows are as long as its sequence.
        let room = if x.len() < FEW_ELEMENTS / 4 { width.max(64) } else { width };
        let plan = RowPlan::new(op.capabilities(), x.len() / width.max(1), room, MOST_QUADS);
        let plan = RowPlan { width, ..plan.widened(op.capabilities()) };
        let (logarithm, wide) =
            (options.log, x.len() >= 4 * FEW_ELEMENTS && is_wide(width, [x, y]));
        plan.passes(op, forward::REDUCTIONS)?.iter().try_for_each(|pass| {
            let (x, y) = (&pass.of(x)?, &pass.of(y)?);
            op.launch(forward::Kernel { row: pass.arguments(wide), x, y, logarithm }, pass.grid())
        })
    })
}

/// The gradient of [`softmax`], from its output `y`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let y = Tensor::from_slice(&device, &[0.5f32, 0.5], &[2])?;
/// let d = Tensor::from_slice(&device, &[1.0f32, 0.0], &[2])?;
/// device.run(|rec| softmax_backward(rec, &y, &d, Gradient::Set(&d), &Softmax::default()))?;
/// assert_eq!(d.to_vec::<f32>()?, [0.25, -0.25]);
/// # Ok::<(), Error>(())
/// ```
pub fn softmax_backward(
    rec: &mut Recorder,
    y: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    options: &Softmax,
) -> Result<()> {
    operation(rec, "softmax_backward", |op| {
        let axis = op.input("y", y)?.floats()?.layout.axis("softmax_backward", options.axis)?;
        op.input("d_y", d_y)?.floats()?.shaped(y.shape())?;
        let d_x = &match op.gradient("d_x", d_x, y.shape())? {
            Some((d_x, Write::Set)) => op.target(&axis_last(&d_x, axis)?, DType::F32)?,
            Some((d_x, Write::Add)) => {
                op.through_scratch(&axis_last(&d_x, axis)?, DType::F32, Write::Add)?
            }
            None => return Ok(()),
        };
        let width = y.shape()[axis];
        let y = &op.dense(&axis_last(y, axis)?, DType::F32)?;
        let d_y = &op.dense(&axis_last(d_y, axis)?, DType::F32)?;
        let plan = RowPlan::new(op.capabilities(), y.len() / width.max(1), width, MOST_QUADS);
        let (logarithm, wide) = (options.log, is_wide(width, [y, d_y, d_x]));
        plan.passes(op, backward::REDUCTIONS)?.iter().try_for_each(|pass| {
            let (y, d_y, d_x) = (&pass.of(y)?, &pass.of(d_y)?, &pass.of(d_x)?);
            op.launch(
                backward::Kernel { row: pass.arguments(wide), y, d_y, d_x, logarithm },
                pass.grid(),
            )
        })
    })
}
