//! Attention that was written out: a product, a scale, a mask, a softmax and a product.

use super::Context;
use crate::graph::ElementType::F32;
use crate::graph::ir::Function::{Add, Div, Mul, Select};
use crate::graph::ir::{Layout, Primitive, Value};
use crate::ops::Attention;

/// Tiles of wider heads are so small that the products are faster.
const WIDEST: usize = 128;
/// Any score that is added to a number under this is lost in it.
const HIDING: f64 = -1e30;

/// If it is all of a node's result, with the same rows.
fn has_rows(value: &Value) -> bool {
    let last_two = |shape: &'_ [usize]| shape.last_chunk::<2>().copied();
    value.is_whole()
        && last_two(value.shape()).is_some_and(|own| Some(own) == last_two(value.whole_shape()))
}

/// Without a factor that is one number, and that.
fn unscaled(value: &Value, context: &Context) -> (Value, f64) {
    let number = |other: &Value| other.uniform().map(|number| number.float());
    let product = value.either(Mul, |own, other| Some((own.clone(), number(other)?)));
    let quotient =
        || value.operands(Div).and_then(|[own, other]| Some((own, number(&other)?.recip())));
    let is_float =
        |(own, _): &(Value, f64)| own.element_type().is_float() && context.is_only_use(value);
    product.or_else(quotient).filter(is_float).unwrap_or((value.clone(), 1.0))
}

/// The product under the scores, and their scale.
fn scaled_product(scores: &Value, context: &Context) -> Option<(Value, f64)> {
    let (product, scale) = unscaled(scores, context);
    (matches!(product.node.primitive, Primitive::Matmul)
        && has_rows(&product)
        && context.is_only_use(&product))
    .then_some((product, scale))
}

/// Likewise, with what is added to them.
fn masked_product(scores: &Value, context: &Context) -> Option<((Value, f64), Option<Value>)> {
    let added = || {
        scores.either(Add, |own, mask| Some((scaled_product(own, context)?, Some(mask.clone()))))
    };
    let filled = || {
        let [test, then, otherwise] = scores.operands(Select)?;
        let hiding = |fill: &Value| Some(fill.uniform()?.float()).filter(|&fill| fill < HIDING);
        let (own, biases) = match hiding(&then) {
            Some(fill) => (otherwise, [fill, 0.0]),
            None => (then, [0.0, hiding(&otherwise)?]),
        };
        let [then, otherwise] = biases.map(|bias| Value::filled(F32, bias, &[]).ok());
        Some((scaled_product(&own, context)?, Some(test.select(&then?, &otherwise?).ok()?)))
    };
    let plain = scaled_product(scores, context).map(|product| (product, None));
    plain.or_else(|| context.is_only_use(scores).then(|| added().or_else(filled))?)
}

pub(super) fn attention(root: &Value, context: &Context) -> Option<Value> {
    let (Primitive::Matmul, [shares, values]) = (&root.node.primitive, &root.node.inputs[..])
    else {
        return None;
    };
    let Primitive::Softmax(softmax) = shares.node.primitive else { return None };
    let scores = &shares.node.inputs[0];
    let (leading, &[queries, key_count]) = scores.shape().split_last_chunk()?;
    let is_along_keys = !softmax.log
        && softmax.axis.rem_euclid(scores.rank() as isize) as usize + 1 == scores.rank();
    let is_whole =
        has_rows(shares) && root.len() * key_count == shares.len() * values.shape().last()?;
    (is_along_keys && is_whole && context.is_only_use(shares)).then_some(())?;
    let ((product, scale), mask) = masked_product(scores, context)?;

    let heads = leading.last().copied().unwrap_or(1);
    let planes = [leading.iter().product::<usize>() / heads, heads];
    let in_heads = |operand: &Value, result: &[usize]| {
        let matrix = &operand.shape()[operand.rank() - 2..];
        operand
            .broadcast(&[&result[..result.len() - 2], matrix].concat())
            .ok()?
            .reshape(&[&planes, matrix].concat())
            .ok()
    };
    let [(q, of_queries), (k, of_keys)] =
        [0, 1].map(|place| unscaled(&product.node.inputs[place], context));
    let [q, k] = [q, k].map(|operand| in_heads(&operand, product.whole_shape()));
    let (q, k, v) = (q?, k?.moved(3, 2), in_heads(values, root.shape())?);
    let mask = match mask {
        Some(mask) => {
            Some(mask.seen_as(&Layout::row_major(&[planes[0], heads, queries, key_count]))?)
        }
        None => None,
    };
    let options = Attention {
        blind: f32::NAN,
        ..Attention::default().scale((scale * of_queries * of_keys) as f32)
    };
    (q.shape()[3].max(v.shape()[3]) <= WIDEST).then_some(())?;
    q.attention(&k, &v, mask.as_ref(), options).ok()?.cast(root.element_type()).ok()
}
