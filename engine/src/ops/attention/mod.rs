//! Attention, whose scores are never stored. `attention/result.wgsl` has the idea.

mod kernels;
mod plan;

use super::{Precision, fill};
use crate::error::within_limit;
use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::kernel::{Operation, operation};
use crate::record::flops_per_dispatch;
use crate::{DType, Recorder, Result, Tensor, limits};
use kernels::Call;

/// The options of [`attention`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Attention<'a> {
    /// Of the scores. By default it is 1 over the root of the keys' width.
    pub scale: Option<f32>,
    /// It broadcasts to `[batch, heads, queries, keys]`. Floats are added to the scores, and a u8 of zero hides a key.
    pub mask: Option<&'a Tensor>,
    /// Whether a query sees only the keys up to its own place.
    pub causal: bool,
    /// The keys that come before the place of the first query, as those in a cache do.
    pub past: usize,
    /// How the products are multiplied.
    pub precision: Precision,
    /// The result of a query that sees no key. A softmax that was written out gives NaN.
    pub(crate) blind: f32,
}

setters!(Attention<'a> { causal: bool, past: usize, precision: Precision; scale: Option<f32>, mask: Option<&'a Tensor> });

/// `y = softmax(scale q kᵀ + mask) v`, for `q` of `[batch, heads, queries, width]`, and `k` and `v` of `[batch, key heads, keys, their widths]`.
/// Neighbouring heads of queries may share one of keys. A query that sees no key gets zeros.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let q = Tensor::zeros(&device, DType::F32, &[1, 1, 2, 1])?;
/// let v = Tensor::from_slice(&device, &[2.0f32, 4.0], &[1, 1, 2, 1])?;
/// let y = Tensor::empty(&device, DType::F32, &[1, 1, 2, 1])?;
/// device.run(|rec| attention(rec, &q, &v, &v, &y, &Attention::default().causal(true)))?;
/// assert_eq!(y.to_vec::<f32>()?, [2.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn attention(
    rec: &mut Recorder,
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    y: &Tensor,
    options: &Attention<'_>,
) -> Result<()> {
    operation(rec, "attention", |op| {
        let scores = check(op, [q, k, v, y], options)?;
        let (width, value_width) = (q.shape()[3], v.shape()[3]);
        if y.is_empty() || scores[3] == 0 {
            return fill(op, y, options.blind);
        }
        let mask = options.mask.map(|mask| mask.broadcast(&scores)).transpose()?;
        let inputs = [in_quads(op, q)?, in_quads(op, k)?, in_quads(op, v)?];
        let is_direct = has_quads(y) && !op.overlaps_input(y);
        let target = if is_direct {
            y.clone()
        } else {
            op.scratch(DType::F32, &[&scores[..3], &[value_width.next_multiple_of(4)]].concat())?
        };
        let options = Attention {
            scale: Some(options.scale.unwrap_or(1.0 / (width.max(1) as f32).sqrt())),
            ..*options
        };
        let whole = Call { inputs, mask, y: target.clone(), options };
        for piece in
            halved(&[scores[0], k.shape()[1], scores[1] / k.shape()[1], scores[2]], |piece| {
                whole.part(piece)?.too_long(op)
            })?
        {
            whole.part(&piece)?.record(op)?;
        }
        if is_direct {
            Ok(())
        } else {
            record_copy(op, &target.slice(3, ..value_width)?, y, Write::Set)
        }
    })
}

/// Gives the shape of the scores.
fn check(
    op: &mut Operation<'_>,
    [q, k, v, y]: [&Tensor; 4],
    options: &Attention<'_>,
) -> Result<[usize; 4]> {
    let [batch, heads, queries, width] =
        op.input("q", q)?.floats()?.axes(["batch", "heads", "queries", "width"])?;
    let keys = op.input("k", k)?.floats()?;
    let [_, key_heads, key_count, _] = keys.axes(["batch", "key heads", "keys", "width"])?;
    keys.shaped(&[batch, key_heads, key_count, width])?;
    if !heads.is_multiple_of(key_heads) {
        return Err(
            keys.refuse(format!("has {key_heads} heads, which do not divide the {heads} of `q`"))
        );
    }
    let values = op.input("v", v)?.floats()?;
    let [.., value_width] = values.axes(["batch", "key heads", "keys", "width"])?;
    values.shaped(&[batch, key_heads, key_count, value_width])?;
    within_limit("attention", "the width of a head", width.max(value_width), limits::HEAD_WIDTH)?;
    let scores = [batch, heads, queries, key_count];
    if let Some(mask) = options.mask {
        op.input("mask", mask)?.of_type(&[DType::F32, DType::F16, DType::U8])?.fitting(&scores)?;
    }
    if let Some(scale) = options.scale.filter(|scale| !scale.is_finite()) {
        return Err(op.refuse("scale", format!("is {scale}; expected a finite number")));
    }
    op.output("y", y)?.floats()?.shaped(&[batch, heads, queries, value_width])?;
    Ok(scores)
}

fn has_quads(tensor: &Tensor) -> bool {
    let mut outer = tensor.shape().iter().zip(tensor.strides()).take(3);
    tensor.shape()[3] > 0
        && tensor.shape()[3].is_multiple_of(4)
        && tensor.strides()[3] == 1
        && tensor.layout.offset.is_multiple_of(4)
        && outer.all(|(&extent, stride)| extent == 1 || stride % 4 == 0)
}

/// With rows of aligned quads, which are padded with zeros.
fn in_quads(op: &mut Operation<'_>, tensor: &Tensor) -> Result<Tensor> {
    if has_quads(tensor) {
        return Ok(tensor.clone());
    }
    let width = tensor.shape()[3];
    let padded = op.scratch(
        tensor.dtype(),
        &[&tensor.shape()[..3], &[width.max(1).next_multiple_of(4)]].concat(),
    )?;
    record_fill(op, &padded.slice(3, width..)?, 0u8)?;
    record_copy(op, tensor, &padded.slice(3, ..width)?, Write::Set).map(|()| padded)
}

impl Call<'_> {
    /// Of a piece of `[batch, key heads, heads for each of those, queries]`.
    fn part(&self, piece: &Piece) -> Result<Self> {
        let [q, k, v] = &self.inputs;
        let (key_heads, within, sharing) =
            (piece.range(1), piece.range(2), q.shape()[1] / k.shape()[1]);
        let heads =
            key_heads.start * sharing + within.start..(key_heads.end - 1) * sharing + within.end;
        let of_queries = |all: &Tensor| {
            all.slice(0, piece.range(0))?.slice(1, heads.clone())?.slice(2, piece.range(3))
        };
        let of_keys = |all: &Tensor| all.slice(0, piece.range(0))?.slice(1, key_heads.clone());
        Ok(Self {
            inputs: [of_queries(q)?, of_keys(k)?, of_keys(v)?],
            mask: self.mask.as_ref().map(of_queries).transpose()?,
            y: of_queries(&self.y)?,
            options: self.options.past(self.options.past.min(k.shape()[2]) + piece.range(3).start),
        })
    }

    /// The axis of such a piece to halve, if it is too much for one dispatch. Heads that share keys part only once those have.
    fn too_long(&self, rec: &Recorder) -> Result<Option<usize>> {
        let [q, k, v] = &self.inputs;
        let extents = [q.shape()[0], k.shape()[1], q.shape()[1] / k.shape()[1], q.shape()[2]];
        let flops =
            (2 * q.len() / q.shape()[3] * k.shape()[2]).saturating_mul(q.shape()[3] + v.shape()[3]);
        let of_queries = [q, &self.y]
            .into_iter()
            .chain(&self.mask)
            .find_map(|tensor| axis_past_binding(rec, tensor));
        let are_keys_too_large = !rec.can_bind(k) || !rec.can_bind(v);
        Ok(match of_queries {
            Some(2) if extents[3] > 1 => Some(3),
            _ if are_keys_too_large => (0..2).find(|&axis| extents[axis] > 1),
            None if flops <= flops_per_dispatch(rec.capabilities()) => None,
            _ => (0..4).find(|&axis| extents[axis] > 1),
        })
    }
}
