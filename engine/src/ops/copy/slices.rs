//! Copies of parts: concatenation, and slices whose start lives on the GPU.

use crate::kernel::argument::Argument;
use crate::kernel::copy::{Moved, Source, Transfer, Write, record_copy};
use crate::kernel::{Operation, operation};
use crate::{Recorder, Result, Tensor};

/// Copies `parts` one after another along `axis` of `y`. Its backward pass is a slice of `d_y`.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let a = Tensor::from_slice(&device, &[1, 2], &[2, 1])?;
/// let y = Tensor::empty(&device, DType::I32, &[2, 2])?;
/// device.run(|rec| ops::concat(rec, &[&a, &a.flip(0)?], &y, 1))?;
/// assert_eq!(y.to_vec::<i32>()?, [1, 2, 2, 1]);
/// # Ok::<(), Error>(())
/// ```
pub fn concat(rec: &mut Recorder, parts: &[&Tensor], y: &Tensor, axis: isize) -> Result<()> {
    operation(rec, "concat", |op| {
        let index = y.layout.axis("concat", axis)?;
        let mut shape = y.shape().to_vec();
        for (number, part) in parts.iter().enumerate() {
            shape[index] = part.shape().get(index).copied().unwrap_or(0);
            op.input(&format!("parts[{number}]"), part)?.shaped(&shape)?;
        }
        shape[index] = parts.iter().map(|part| part.shape()[index]).sum();
        op.output("y", y)?.shaped(&shape)?;
        let y = op.apart(y)?;
        let mut start = 0;
        for part in parts {
            let end = start + part.shape()[index];
            record_copy(op, part, &y.slice(axis, start..end)?, Write::Set)?;
            start = end;
        }
        Ok(())
    })
}

/// Copies the slice of `x` that begins at index `start` of `axis` and has `y`'s shape. `start` is one
/// integer on the device. If the slice does not fit, `y` is zeros and the wait returns a fault.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let text = Tensor::from_slice(&device, &[10, 11, 12, 13], &[4])?;
/// let position = Tensor::from_slice(&device, &[1u32], &[1])?;
/// let window = Tensor::empty(&device, DType::I32, &[2])?;
/// device.run(|rec| ops::read_slice(rec, &text, &position, &window, 0))?;
/// assert_eq!(window.to_vec::<i32>()?, [11, 12]);
/// # Ok::<(), Error>(())
/// ```
pub fn read_slice(
    rec: &mut Recorder,
    x: &Tensor,
    start: &Tensor,
    y: &Tensor,
    axis: isize,
) -> Result<()> {
    operation(rec, "read_slice", |op| {
        let (x, start) = (op.input("x", x)?, op.input("start", start)?);
        let y = op.output("y", y)?;
        let part = op.apart(&y)?;
        move_slice(op, &x, start, Argument { tensor: &part, ..y }, axis, true)
    })
}

/// Copies `x` into the slice of `target` that begins at index `start` of `axis`. `start` is one
/// integer on the device. If the slice does not fit, nothing is written and the wait returns a fault.
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let text = Tensor::zeros(&device, DType::U32, &[3])?;
/// let token = Tensor::from_slice(&device, &[7u32], &[1])?;
/// let position = Tensor::from_slice(&device, &[2u32], &[1])?;
/// device.run(|rec| ops::write_slice(rec, &token, &position, &text, 0))?;
/// assert_eq!(text.to_vec::<u32>()?, [0, 0, 7]);
/// # Ok::<(), Error>(())
/// ```
pub fn write_slice(
    rec: &mut Recorder,
    x: &Tensor,
    start: &Tensor,
    target: &Tensor,
    axis: isize,
) -> Result<()> {
    operation(rec, "write_slice", |op| {
        let (x, start) = (op.input("x", x)?, op.input("start", start)?);
        op.output("target", target)?;
        let whole = if op.overlaps_input(target) {
            op.target_with_contents(target, target.dtype())?
        } else {
            target.clone()
        };
        move_slice(op, &whole, start, x, axis, false)
    })
}

fn move_slice(
    op: &mut Operation<'_>,
    whole: &Tensor,
    start: Argument<'_>,
    part: Argument<'_>,
    axis: isize,
    is_source: bool,
) -> Result<()> {
    let index = whole.layout.axis(op.operation_name(), axis)?;
    let length = part.shape().get(index).copied().unwrap_or(0).min(whole.shape()[index]);
    let first_slice = whole.slice(axis, ..length)?;
    let (start, part) =
        (start.integers()?.single()?.tensor, part.shaped(first_slice.shape())?.tensor);
    let starts = whole.shape()[index] - length + 1;
    let fault = &op.fault_slot("start", format!("0 to {}", starts - 1))?;
    let (source, target) = if is_source { (&first_slice, part) } else { (part, &first_slice) };
    let moved = Moved { whole, is_source, start, starts, stride: whole.strides()[index], fault };
    Transfer { source: Source::View(source), target, write: Write::Set, moved: Some(moved) }
        .record(op)
}
