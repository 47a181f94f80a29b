//! Products with leading axes that broadcast.

use super::Product;
use super::contraction::{Contraction, Operand};
use crate::kernel::copy::Write;
use crate::kernel::derived::reshaped;
use crate::ops::reduce::fused::record_sum_into;
use crate::ops::{Epilogue, Precision, Prologue};
use crate::{DType, Recorder, Result, Tensor};

/// `a b`, summed over the leading axes along which a result of this shape is broadcast. All is checked and apart.
pub(super) fn record(
    rec: &mut Recorder,
    [a, b]: [&Tensor; 2],
    (epilogue, shape): (&Epilogue, &[usize]),
    leading: &[usize],
    precision: Precision,
) -> Result<()> {
    let matrix = |tensor: &Tensor| tensor.shape().last_chunk().copied().unwrap_or_default();
    let count = |shape: &[usize]| shape.iter().rev().skip(2).product::<usize>();
    let ([m, k], [_, n], batch) = (matrix(a), matrix(b), leading.iter().product::<usize>());
    let counts = [a.shape(), b.shape(), shape].map(count);
    // With one matrix on the right or as the result, the batch is only more rows, or more of the inner axis.
    if counts == [batch, 1, batch] {
        let (a, b) = (reshaped(rec, a, &[batch * m, k])?, b.reshape(&[k, n])?);
        return Product::new(&a, &b, precision).record_into(rec, epilogue);
    }
    if counts == [batch, batch, 1] {
        let a = reshaped(rec, &a.transpose(-1, -2)?, &[batch * k, m])?;
        let b = reshaped(rec, b, &[batch * k, n])?;
        return Product::new(&a.transpose(0, 1)?, &b, precision).record_into(rec, epilogue);
    }

    let mut operand = |tensor: &Tensor, [rows, columns]: [usize; 2]| {
        let all = tensor.broadcast(&[leading, &[rows, columns]].concat())?;
        reshaped(rec, &all, &[batch, rows, columns, 1, 1])
            .map(|matrices| Operand::plain(matrices, 1))
    };
    let (a, b) = (operand(a, [m, k])?, operand(b, [k, n])?.swapped());
    let contract = |rec: &mut Recorder, epilogue: Epilogue| {
        let operands = [a, b, Operand::plain(epilogue.first().clone(), 1)];
        Contraction {
            may_split: true,
            ..Contraction::new(operands, [[1; 2]; 3], precision, epilogue)
        }
        .record(rec)
    };
    if let Some(epilogue) = epilogue.reshaped(&[batch, m, n, 1, 1]) {
        return contract(rec, epilogue);
    }
    let all = rec.scratch(DType::F32, &[leading, &[m, n]].concat())?;
    contract(rec, Epilogue::store(&all.reshape(&[batch, m, n, 1, 1])?, Write::Set))?;
    let kept = [&vec![1; all.shape().len() - shape.len()], shape].concat();
    let summed = Vec::from_iter((0..kept.len()).filter(|&axis| kept[axis] != all.shape()[axis]));
    record_sum_into(rec, (&Prologue::load(&all), all.shape()), &summed, epilogue)
}
