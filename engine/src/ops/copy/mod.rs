//! Copies between views: materialize, assign, cast and fill.

pub(super) mod frozen;
pub(super) mod slices;
pub(super) mod stream;
pub(super) mod transfer;

use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::kernel::operation;
use crate::{Element, Recorder, Result, Tensor};

/// Copies `x` into `target`, and leaves all else in the target's buffer alone.
///
/// Either may be any view, so this materializes a view and assigns into one; `x` is broadcast to the
/// target's shape. Between equal types every bit is kept. Otherwise it is a cast: floats round to
/// nearest, are cut toward zero on the way to integers, and integers wrap. NaN and floats past
/// the range of i64 give an unspecified integer. A target that overlaps itself is refused.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1u8, 2, 3, 4], &[2, 2])?;
/// let y = Tensor::zeros(&device, DType::F32, &[2, 3])?;
/// device.run(|rec| ops::copy(rec, &x.transpose(0, 1)?, &y.slice(1, 1..)?))?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 1.0, 3.0, 0.0, 2.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn copy(rec: &mut Recorder, x: &Tensor, target: &Tensor) -> Result<()> {
    operation(rec, "copy", |op| {
        let (x, target) = (op.input("x", x)?, op.output("target", target)?);
        let mismatch = || {
            x.refuse(format!(
                "has shape {:?}, which does not fit the target's {:?}",
                x.shape(),
                target.shape()
            ))
        };
        let x = x.broadcast(target.shape()).map_err(|_| mismatch())?;
        if x.is_same_view(&target) {
            Ok(())
        } else if op.overlaps_input(&target) {
            let scratch = op.through_scratch(&target, target.dtype(), Write::Set)?;
            record_copy(op, &x, &scratch, Write::Set)
        } else {
            record_copy(op, &x, &target, Write::Set)
        }
    })
}

/// Sets every element of `target`, casting `value` as [`copy()`] would.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::zeros(&device, DType::I32, &[4])?;
/// device.run(|rec| ops::fill(rec, &x.step(0, 2)?, -1))?;
/// assert_eq!(x.to_vec::<i32>()?, [-1, 0, -1, 0]);
/// # Ok::<(), Error>(())
/// ```
pub fn fill<T: Element>(rec: &mut Recorder, target: &Tensor, value: T) -> Result<()> {
    operation(rec, "fill", |op| {
        op.output("target", target)?;
        record_fill(op, target, value)
    })
}
