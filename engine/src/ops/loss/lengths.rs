//! The lengths of a batch's rows, which only the device knows.

use vkseq_shaders::loss::lengths as kernel;

use crate::kernel::{Operation, operation};
use crate::ops::Expression;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Declares `[batch]` lengths, and gives them as `loss/lengths.wgsl` leaves them.
pub(in crate::ops) fn checked_lengths(
    op: &mut Operation<'_>,
    lengths: &Tensor,
    [steps, batch]: [usize; 2],
) -> Result<Tensor> {
    op.argument("lengths", lengths)?.shaped(&[batch])?;
    let (lengths, checked) =
        (&op.read_integers("lengths", lengths)?, op.scratch(DType::U32, &[batch + 1])?);
    let fault = Some(&op.fault_slot("lengths", format!("each row's length to be 0 to {steps}"))?);
    let kernel = kernel::Kernel {
        lengths,
        length_type: lengths.dtype().code(),
        checked: &checked,
        fault,
        batch,
        steps,
    };
    op.launch(kernel, Grid::items(batch, kernel::THREADS)).map(|()| checked)
}

/// Fills `y`, of `[steps, batch]` and any type, with 1 at the steps within each row's length and 0 after.
/// For a batch that comes first, pass `y` [transposed](Tensor::transpose).
///
/// ```
/// # use vkseq::*;
/// # let device = Device::new(&DeviceOptions::default())?;
/// let lengths = Tensor::from_slice(&device, &[1, 3], &[2])?;
/// let y = Tensor::empty(&device, DType::U8, &[2, 3])?;
/// device.run(|rec| ops::length_mask(rec, &lengths, &y.transpose(0, 1)?))?;
/// assert_eq!(y.to_vec::<u8>()?, [1, 0, 0, 1, 1, 1]);
/// # Ok::<(), Error>(())
/// ```
pub fn length_mask(rec: &mut Recorder, lengths: &Tensor, y: &Tensor) -> Result<()> {
    operation(rec, "length_mask", |op| {
        let sizes @ [_, batch] = op.output("y", y)?.axes(["steps", "batch"])?;
        let lengths = &checked_lengths(op, lengths, sizes)?.slice(0, ..batch)?;
        Expression::position(0).less(Expression::input(0)).record(op, &[lengths], y)
    })
}
