//! Products with leading axes that broadcast.

use super::Product;
use super::contraction::{Contraction, Operand};
use crate::kernel::copy::Write;
use crate::kernel::derived::dense;
use crate::ops::Precision;
use crate::ops::reduce::record_sum_to_shape;
use crate::{DType, Recorder, Result, Tensor};

/// `c = a b`, summed over the leading axes along which `c` is broadcast. The three are checked and apart.
pub(super) fn record(
    rec: &mut Recorder,
    [a, b, c]: [&Tensor; 3],
    leading: &[usize],
    precision: Precision,
    write: Write,
) -> Result<()> {
    let matrix = |tensor: &Tensor| {
        <[usize; 2]>::try_from(&tensor.shape()[tensor.shape().len() - 2..]).unwrap_or_default()
    };
    let count = |tensor: &Tensor| tensor.shape().iter().rev().skip(2).product::<usize>();
    let ([m, k], [_, n], batch) = (matrix(a), matrix(b), leading.iter().product::<usize>());
    let mut shaped = |tensor: &Tensor, shape: &[usize]| {
        tensor.reshape(shape).or_else(|_| dense(rec, tensor, tensor.dtype())?.reshape(shape))
    };
    // With one matrix on the right or as the result, the batch is only more rows, or more of the inner axis.
    if let (1, Ok(c)) = (count(b), c.reshape(&[batch * m, n]))
        && count(a) == batch
    {
        let (a, b) = (shaped(a, &[batch * m, k])?, b.reshape(&[k, n])?);
        return Product::new(&a, &b, precision).record(rec, &c, write);
    }
    if count(c) == 1 && [count(a), count(b)] == [batch; 2] {
        let (a, b) = (shaped(&a.transpose(-1, -2)?, &[batch * k, m])?, shaped(b, &[batch * k, n])?);
        return Product::new(&a.transpose(0, 1)?, &b, precision).record(
            rec,
            &c.reshape(&[m, n])?,
            write,
        );
    }

    let mut operand = |tensor: &Tensor, [rows, columns]: [usize; 2]| {
        let all = tensor.broadcast(&[leading, &[rows, columns]].concat())?;
        shaped(&all, &[batch, rows, columns, 1, 1]).map(|own| Operand::plain(own, 1))
    };
    let (a, b) = (operand(a, [m, k])?, operand(b, [k, n])?.swapped());
    let contract = |rec: &mut Recorder, c: Tensor, write| {
        let operands = [a.clone(), b.clone(), Operand::plain(c, 1)];
        Contraction { may_split: true, ..Contraction::new(operands, [[1; 2]; 3], precision, write) }
            .record(rec)
    };
    if let (true, Ok(c)) = (count(c) == batch, c.reshape(&[batch, m, n, 1, 1])) {
        return contract(rec, c, write);
    }
    let all = rec.scratch(DType::F32, &[leading, &[m, n]].concat())?;
    contract(rec, all.reshape(&[batch, m, n, 1, 1])?, Write::Set)?;
    record_sum_to_shape(rec, &all, c, write)
}
