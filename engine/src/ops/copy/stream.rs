//! The past of a stream that is cut into chunks.

use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::{Result, Tensor};

/// Declares `past`, and gives it with the chunk `x` after it along an axis. The end of that is the new past.
pub(in crate::ops) fn after_its_past(
    op: &mut Operation<'_>,
    x: &Tensor,
    past: &Tensor,
    past_shape: &[usize],
    axis: usize,
) -> Result<Tensor> {
    op.output("past", past)?.floats()?.shaped(past_shape)?;
    if op.overlaps_input(past) {
        return Err(op.refuse("past", "overlaps an input"));
    }
    let (mut shape, kept, chunk) = (x.shape().to_vec(), past_shape[axis], x.shape()[axis]);
    shape[axis] += kept;
    let (joined, axis) = (op.scratch(x.dtype(), &shape)?, axis as isize);
    record_copy(op, past, &joined.slice(axis, ..kept)?, Write::Set)?;
    record_copy(op, x, &joined.slice(axis, kept..)?, Write::Set)?;
    record_copy(op, &joined.slice(axis, chunk..)?, past, Write::Set)?;
    Ok(joined)
}
