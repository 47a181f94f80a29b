//! Products of matrices that are windows into tensors, as `conv/contraction.wgsl` describes them.
//! Convolutions, their gradients and batches of products are all this one implicit GEMM.

mod kernels;
mod operand;

#[cfg(test)]
pub(in crate::ops) use kernels::LaneGroups;
pub(in crate::ops) use operand::Operand;

use crate::kernel::copy::{Write, record_fill};
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::ops::elementwise::epilogue::{Linked, Quads};
use crate::ops::{Epilogue, Precision};
use crate::record::flops_per_dispatch;
use crate::{Recorder, Result, limits};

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
    /// Its tensors lie as that of `c` does, which is the first of them.
    pub epilogue: Epilogue,
    pub precision: Precision,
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
        epilogue: Epilogue,
    ) -> Self {
        Self {
            operands,
            radices,
            places: N,
            epilogue,
            precision,
            has_gaps: false,
            may_split: false,
        }
    }

    pub fn record(&self, rec: &mut Recorder) -> Result<()> {
        let c = &self.operands[2].tensor;
        if c.is_empty() {
            return Ok(());
        }
        let pieces = self.pieces(rec)?;
        let is_summed_in_turn = pieces.iter().any(follows_another);
        if !is_summed_in_turn
            && !self.has_gaps
            && Linked::new(rec, &self.epilogue, Quads::Scattered).is_some()
        {
            return pieces.iter().try_for_each(|piece| self.part(piece)?.launch(rec));
        }
        self.epilogue.record_in_parts(rec, c.shape(), |rec, sums, first| {
            if self.has_gaps && first == Write::Set {
                record_fill(rec, sums, 0u8)?;
            }
            let [setting, adding] =
                [first, Write::Add].map(|write| self.with_epilogue(Epilogue::store(sums, write)));
            setting.pieces(rec)?.iter().try_for_each(|piece| {
                if follows_another(piece) { &adding } else { &setting }.part(piece)?.launch(rec)
            })
        })
    }

    fn pieces(&self, rec: &Recorder) -> Result<Vec<Piece>> {
        let digits =
            [&[self.groups()][..], &[M, N, K].map(|index| self.digits(index)).concat()].concat();
        halved(&digits, |piece| self.part(piece).map(|part| part.digit_to_cut(rec)))
    }

    fn with_epilogue(&self, epilogue: Epilogue) -> Self {
        let mut operands = self.operands.clone();
        operands[2].tensor = epilogue.first().clone();
        Self { operands, epilogue, ..*self }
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
        part.epilogue = self.epilogue.map(|tensor| {
            let whole = Operand { tensor: tensor.clone(), ..self.operands[2] };
            whole.part(piece.range(0), INDICES[2].map(ranges)).map(|part| part.tensor)
        })?;
        Ok(part)
    }

    /// An axis of a piece, if this is too much for one dispatch.
    fn digit_to_cut(&self, rec: &Recorder) -> Option<usize> {
        let factors = [0, 1].map(|number| (number, &self.operands[number].tensor));
        for (number, tensor) in
            factors.into_iter().chain(self.epilogue.tensors().map(|tensor| (2, tensor)))
        {
            let (operand, indices) = (&self.operands[number], INDICES[number]);
            match axis_past_binding(rec, tensor) {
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
            epilogue: self.epilogue.with_axes(&[0, 2, 1, 3, 4]),
            ..self
        }
    }

    /// With the channels as the fastest digit of each index that also has a window, if they come last in the data.
    fn in_memory_order(mut self) -> Self {
        for (index, (number, axis)) in [(M, (2, 1)), (N, (1, 1)), (K, (1, 2))] {
            let data = &self.operands[number].tensor;
            let has_window = index != self.places && self.radices[index] != [1; 2];
            let is_outer_fastest =
                has_window && data.shape()[axis] > 1 && data.strides()[axis] == 1;
            for (operand, indices) in self.operands.iter_mut().zip(INDICES) {
                if let Some(which) = indices.iter().position(|&other| other == index) {
                    operand.is_outer_fastest[which] = is_outer_fastest;
                }
            }
        }
        self
    }
}

/// Whether a piece adds to the sums of one with an earlier part of k.
fn follows_another(piece: &Piece) -> bool {
    (1..=3).any(|digit| piece.range(3 * K + digit).start > 0)
}
