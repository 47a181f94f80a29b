//! Products of matrices that are windows into tensors, as `conv/contraction.wgsl` describes them.
//! Convolutions, their gradients and batches of products are all this one implicit GEMM.

mod kernels;
mod operand;

#[cfg(test)]
pub(in crate::ops) use kernels::LaneGroups;
pub(in crate::ops) use operand::Operand;

use crate::kernel::copy::{Write, record_copy};
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::ops::{Activation, Expression, Precision};
use crate::record::flops_per_dispatch;
use crate::{DType, Recorder, Result, Tensor, limits};

/// How much longer a product takes without tiles, which one with a shorter side may have to do.
const DIRECT_SLOWDOWN: usize = 8;
const NARROWEST_TILE: usize = 16;

/// The places of the three indices in lists.
pub(in crate::ops) const M: usize = 0;
pub(in crate::ops) const N: usize = 1;
pub(in crate::ops) const K: usize = 2;

/// The two indices of `a`, `b` and `c`.
const INDICES: [[usize; 2]; 3] = [[M, K], [N, K], [M, N]];

#[derive(Clone)]
pub(in crate::ops) struct Contraction {
    /// `a`, `b` and `c`. They are floats, and `c` overlaps neither of the others.
    pub operands: [Operand; 3],
    /// Of the digits y and x of each index.
    pub radices: [[usize; 2]; 3],
    /// The index whose radices follow the size of the input, and so must not choose the pipeline.
    pub places: usize,
    /// `[groups, outer digit]` in f32, and the index that it goes with.
    pub bias: Option<(Tensor, usize)>,
    pub activation: Activation,
    pub precision: Precision,
    /// `Add` has no bias and no activation.
    pub write: Write,
    /// Whether some elements of the tensor of `c` are in no window. They get a sum of zero.
    pub has_gaps: bool,
    /// Whether `c` is its whole tensor, so that parts of k can be summed apart.
    pub may_split: bool,
}

impl Contraction {
    pub fn new(
        operands: [Operand; 3],
        radices: [[usize; 2]; 3],
        precision: Precision,
        write: Write,
    ) -> Self {
        Self {
            operands,
            radices,
            places: N,
            bias: None,
            activation: Activation::None,
            precision,
            write,
            has_gaps: false,
            may_split: false,
        }
    }

    pub fn record(&self, rec: &mut Recorder) -> Result<()> {
        let c = &self.operands[2].tensor;
        if c.is_empty() {
            return Ok(());
        }
        let digits =
            [&[self.groups()][..], &[M, N, K].map(|index| self.digits(index)).concat()].concat();
        let pieces = halved(&digits, |piece| self.part(piece).map(|part| part.digit_to_cut(rec)))?;
        let is_summed_in_turn = pieces.iter().any(follows_another);
        let is_plain = c.dtype() == DType::F32 && self.activation == Activation::None;
        if (is_summed_in_turn && !is_plain) || (c.dtype() == DType::F16 && !rec.capabilities().f16)
        {
            let mut sums = Self { activation: Activation::None, ..self.clone() };
            sums.operands[2].tensor = rec.scratch(DType::F32, c.shape())?;
            sums.record(rec)?;
            return Expression::input(0).activate(self.activation).record(
                rec,
                &[&sums.operands[2].tensor],
                c,
            );
        }
        if self.has_gaps && self.write == Write::Set {
            self.fill_gaps(rec)?;
        }
        pieces.iter().try_for_each(|piece| self.part(piece)?.launch(rec))
    }

    fn fill_gaps(&self, rec: &mut Recorder) -> Result<()> {
        const NEW: usize = usize::MAX;
        let bias = self.bias.as_ref().map(|(bias, index)| {
            bias.with_axes(if *index == M {
                &[0, 1, NEW, NEW, NEW]
            } else {
                &[0, NEW, 1, NEW, NEW]
            })
        });
        let sum = if bias.is_some() { Expression::input(0) } else { 0f32.into() };
        sum.activate(self.activation).record(rec, &Vec::from_iter(&bias), &self.operands[2].tensor)
    }

    fn groups(&self) -> usize {
        self.operands[2].tensor.shape()[0]
    }

    /// The radices of all three.
    fn digits(&self, index: usize) -> [usize; 3] {
        let (operand, axis) = if index == K { (0, 2) } else { (2, 1 + index) };
        let [y, x] = self.radices[index];
        [self.operands[operand].tensor.shape()[axis], y, x]
    }

    fn sizes(&self) -> [usize; 3] {
        [M, N, K].map(|index| self.digits(index).into_iter().fold(1, usize::saturating_mul))
    }

    /// The radices of y and x of an operand's two indices.
    fn radices_of(&self, operand: usize) -> [[usize; 2]; 2] {
        INDICES[operand].map(|index| self.radices[index])
    }

    /// The axes of a piece are the groups, and then the digits of each index.
    fn part(&self, piece: &Piece) -> Result<Self> {
        let mut part = self.clone();
        if piece.is_whole() {
            return Ok(part);
        }
        let ranges = |index: usize| [1, 2, 3].map(|digit| piece.range(3 * index + digit));
        for (operand, indices) in part.operands.iter_mut().zip(INDICES) {
            *operand = operand.part(piece.range(0), indices.map(ranges))?;
        }
        part.radices =
            [M, N, K].map(|index| [2, 3].map(|digit| piece.range(3 * index + digit).len()));
        if follows_another(piece) {
            (part.bias, part.write) = (None, Write::Add);
        }
        if let Some((bias, index)) = &mut part.bias {
            *bias = bias.slice(0, piece.range(0))?.slice(1, piece.range(3 * *index + 1))?;
        }
        Ok(part)
    }

    /// An axis of a piece, if this is too much for one dispatch.
    fn digit_to_cut(&self, rec: &Recorder) -> Option<usize> {
        for (number, (operand, indices)) in self.operands.iter().zip(INDICES).enumerate() {
            match axis_past_binding(rec, &operand.tensor) {
                None => {}
                Some(0) => return Some(0),
                Some(outer @ (1 | 2)) => return Some(3 * indices[outer - 1] + 1),
                Some(axis) => {
                    let which = operand.furthest_along(axis - 3, self.radices_of(number));
                    return Some(3 * indices[which] + axis - 1);
                }
            }
        }
        let largest = |indices: &[usize]| {
            let digits =
                indices.iter().flat_map(|&index| (3 * index + 1..).zip(self.digits(index)));
            let groups = (indices[0] != K).then_some((0, self.groups()));
            digits.chain(groups).max_by_key(|&(_, radix)| radix).filter(|&(_, radix)| radix > 1)
        };
        let ([m, n, k], device) = (self.sizes(), rec.capabilities());
        let results = m.saturating_mul(n).saturating_mul(self.groups());
        let longest = device.loop_turns.map_or(limits::ELEMENTS / 2, |turns| turns / 16);
        let slowdown = if m.min(n) < NARROWEST_TILE { DIRECT_SLOWDOWN } else { 1 };
        let cut = if k > longest {
            largest(&[K])
        } else if results > limits::ELEMENTS / 2
            || 2 * slowdown * results * k > flops_per_dispatch(device)
        {
            largest(if self.may_split && k > results { &[K] } else { &[M, N] })
        } else {
            None
        };
        cut.map(|(axis, _)| axis)
    }

    /// The same with m and n exchanged.
    fn swapped(self) -> Self {
        let ([a, b, c], [m, n, k]) = (self.operands, self.radices);
        let other = |index: usize| [N, M, K][index];
        Self {
            operands: [b, a, c.swapped()],
            radices: [n, m, k],
            places: other(self.places),
            bias: self.bias.map(|(bias, index)| (bias, other(index))),
            ..self
        }
    }

    /// With a dense bias, which a piece of one with several groups is not.
    fn with_dense_bias(mut self, rec: &mut Recorder) -> Result<Self> {
        if let Some((bias, _)) = self.bias.as_mut().filter(|(bias, _)| !bias.is_dense()) {
            let dense = rec.scratch(DType::F32, bias.shape())?;
            record_copy(rec, bias, &dense, Write::Set)?;
            *bias = dense;
        }
        Ok(self)
    }
}

/// Whether a piece adds to the sums of one with an earlier part of k.
fn follows_another(piece: &Piece) -> bool {
    (1..=3).any(|digit| piece.range(3 * K + digit).start > 0)
}
