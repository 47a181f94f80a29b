//! A product with a matrix for each head becomes one with a single matrix, which has those on its diagonal.
//! A step then has one kind of product. That matrix is computed only where heads read one another's units.

use std::sync::Arc;

use super::exchanges::is_read_past_first;
use crate::graph::ElementType::F32;
use crate::graph::ir::{Checked, Primitive, Replaced, Tracer, Value, in_order, rebuilt};
use crate::ops::Linear;

/// A matrix with a block for each head.
pub struct Diagonal {
    pub matrix: Value,
    /// `[heads, outputs, inputs]`
    pub blocks: Value,
}

/// For the values of a step. A matrix for each row of the batch is no head's, so the rows of the product must be those.
/// Also gives the new matrices.
pub fn joined(
    values: &[Value],
    tracer: &Tracer,
    is_batch: impl Fn(usize) -> bool,
) -> Checked<(Vec<Value>, Vec<Diagonal>)> {
    let (mut replaced, mut matrices) = (Replaced::default(), Vec::new());
    let nodes = in_order(values, |node| node.level > 0);
    for &node in &nodes {
        let (x, weights) = match (&node.primitive, &node.inputs[..]) {
            (Primitive::Matmul, [x, b]) if b.rank() == 3 => (x, b.permute(&[0, 2, 1])),
            (Primitive::Backward(forward), [x, b, _, d_y])
                if matches!(**forward, Primitive::Matmul)
                    && x.shape().first() == d_y.shape().first()
                    && x.rank() == 3 =>
            {
                (d_y, b.clone())
            }
            _ => continue,
        };
        let (&[heads, rows, inputs], &[own_heads, outputs, _]) = (x.shape(), weights.shape())
        else {
            continue;
        };
        if heads != own_heads
            || !is_batch(rows)
            || tracer.varies(&weights)
            || is_read_past_first(node, &nodes, values)
        {
            continue;
        }
        let is_own =
            Value::counting(heads)?.extended(4)?.equal(&Value::counting(heads)?.extended(2)?)?;
        let weight = is_own
            .select(&weights.with_axes(2..2, &[1])?, 0.0)?
            .reshape(&[heads * outputs, heads * inputs])?;
        let (x, bias) = (
            x.moved(0, 1).reshape(&[rows, heads * inputs])?,
            Value::filled(F32, 0.0, &[heads * outputs])?,
        );
        let y = x.through(
            Primitive::Linear(Linear::default()),
            &[&weight, &bias],
            &[rows, heads * outputs],
        )?;
        replaced.insert(Arc::as_ptr(node), vec![y.reshape(&[rows, heads, outputs])?.moved(0, 1)]);
        matrices.push(Diagonal { matrix: weight, blocks: weights });
    }
    Ok((rebuilt(values, &replaced)?, matrices))
}
