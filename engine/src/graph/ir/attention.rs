//! Attention as a primitive, and as the products and the softmax that it stands for.

use super::{Checked, Function, Primitive, Value, ensure};
use crate::graph::ElementType::{Bool, F32};
use crate::limits;
use crate::ops::{Attention, Reduction, Softmax};

impl Value {
    /// Of these queries, as [`ops::attention`](crate::ops::attention). The mask is of floats or booleans.
    pub fn attention(
        &self,
        keys: &Self,
        values: &Self,
        mask: Option<&Self>,
        options: Attention<'static>,
    ) -> Checked<Self> {
        let ([batch, heads, queries, width], [_, key_heads, key_count, value_width]) =
            (self.sizes("q")?, values.sizes("v")?);
        ensure!(
            heads.is_multiple_of(key_heads),
            "has {heads} heads of queries for {key_heads} of keys"
        );
        for (name, given, width) in [("k", keys, width), ("v", values, value_width)] {
            let shape = [batch, key_heads, key_count, width];
            ensure!(
                given.shape() == shape,
                "`{name}` has shape {:?}; expected {shape:?}",
                given.shape()
            );
        }
        ensure!(options.scale.is_none_or(f32::is_finite), "`scale` is not finite");
        let scores = [batch, heads, queries, key_count];
        let mask = mask.map(|mask| {
            ensure!(
                mask.is_exact_in_f32(),
                "`mask` is {}; expected floats or booleans",
                mask.element_type()
            );
            mask.broadcast(&scores)
        });
        let mask = mask.transpose()?.unwrap_or_else(Self::absent);
        let y = self.through(
            Primitive::Attention(options),
            &[keys, values, &mask],
            &[batch, heads, queries, value_width],
        )?;
        // The passes leave work on constants alone.
        let is_plain =
            y.len() > 0 && (y.node.is_steady || width.max(value_width) > limits::HEAD_WIDTH);
        if is_plain { Self::written_out_attention(&y.node.inputs, options) } else { Ok(y) }
    }

    /// From the inputs of such a node.
    pub(crate) fn written_out_attention(
        inputs: &[Self],
        options: Attention<'static>,
    ) -> Checked<Self> {
        let [queries, keys, values, mask] = [0, 1, 2, 3].map(|place| &inputs[place]);
        let ([_, _, steps, width], key_count) = (queries.sizes("q")?, keys.shape()[2]);
        let scale = options.scale.map_or((width.max(1) as f64).powf(-0.5), f64::from);
        let [zero, never] = [0.0, f64::NEG_INFINITY].map(|number| Self::filled(F32, number, &[]));
        let (zero, never, mask) = (zero?, never?, mask.with_layout(mask.layout.compact()));
        let mut bias = match mask.element_type() {
            _ if mask.is_absent() => None,
            Bool => Some(mask.select(&zero, &never)?),
            _ => Some(mask),
        };
        if options.causal {
            let last =
                Self::counting(steps)?.add(options.past.min(key_count) as f64)?.extended(2)?;
            bias = Some(
                Self::counting(key_count)?
                    .less_or_equal(&last)?
                    .select(bias.as_ref().unwrap_or(&zero), &never)?,
            );
        }
        let scores = queries.mul(scale)?.times_shared_heads(&keys.moved(3, 2))?;
        scores.softmax_with(bias.as_ref())?.times_shared_heads(values)
    }

    /// The rows of all heads that share a matrix are those of one product.
    pub fn times_shared_heads(&self, matrices: &Self) -> Checked<Self> {
        let ([batch, heads, steps, width], shared) = (self.sizes("x")?, matrices.shape()[1]);
        let y = self.reshape(&[batch, shared, heads / shared * steps, width])?.matmul(matrices)?;
        y.reshape(&[batch, heads, steps, y.shape()[3]])
    }

    /// Of scores with a bias, along their last axis. A row whose bias is all minus infinity gets zeros.
    pub fn softmax_with(&self, bias: Option<&Self>) -> Checked<Self> {
        let softmax =
            |x: &Self| x.through(Primitive::Softmax(Softmax::default().axis(3)), &[], x.shape());
        let Some(bias) = bias else { return softmax(self) };
        let biased = self.add(&bias.broadcast(self.shape())?)?;
        let last = Vec::from_iter(bias.rank().checked_sub(1));
        let sees =
            bias.reduce(Reduction::Max, &last)?.equal(f64::NEG_INFINITY)?.apply(Function::Not)?;
        if sees.is_all(1.0) {
            softmax(&biased)
        } else {
            sees.select(&softmax(&sees.select(&biased, 0.0)?)?, 0.0)
        }
    }
}
