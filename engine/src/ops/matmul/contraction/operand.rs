//! One matrix of a contraction, as `conv/view.wgsl` describes it.

use std::ops::Range;

use crate::layout::merge_axes;
use crate::ops::elementwise::epilogue::Quads;
use crate::{Result, Tensor};

/// Those of the digits y and x of an operand's two indices.
type Radices = [[usize; 2]; 2];

#[derive(Clone)]
pub(in crate::ops) struct Operand {
    /// `[groups, outer digit of the first index, that of the second, y, x]`.
    pub tensor: Tensor,
    /// How far each index moves it along y and x.
    pub steps: [[isize; 2]; 2],
    pub start: [isize; 2],
    /// For each index: whether its outer digit runs fastest, and not x.
    pub is_outer_fastest: [bool; 2],
}

impl Operand {
    /// One whose y and x are the digits of one index.
    pub fn plain(tensor: Tensor, moved_by: usize) -> Self {
        Self {
            tensor,
            steps: [0, 1].map(|which| [(which == moved_by).into(); 2]),
            start: [0; 2],
            is_outer_fastest: [false; 2],
        }
    }

    /// With its two indices exchanged.
    pub fn swapped(self) -> Self {
        let mut swapped = Self { tensor: self.tensor.with_axes(&[0, 2, 1, 3, 4]), ..self };
        swapped.steps.reverse();
        swapped.is_outer_fastest.reverse();
        swapped
    }

    /// The coordinates that it touches along y or x.
    fn reach(&self, axis: usize, radices: Radices) -> Range<isize> {
        let moves =
            [0, 1].map(|which| self.steps[which][axis] * (radices[which][axis] as isize - 1));
        let end = |side: fn(isize, isize) -> isize| {
            self.start[axis] + side(moves[0], 0) + side(moves[1], 0)
        };
        end(isize::min)..end(isize::max) + 1
    }

    /// Whether some of its elements fall outside the tensor, along y and along x.
    pub(super) fn overhangs(&self, radices: Radices) -> [bool; 2] {
        [0, 1].map(|axis| {
            let Range { start, end } = self.reach(axis, radices);
            start < 0 || end > self.tensor.shape()[3 + axis] as isize
        })
    }

    /// The index that moves it furthest along y or x.
    pub(super) fn furthest_along(&self, axis: usize, radices: Radices) -> usize {
        let distance = |which: usize| {
            self.steps[which][axis].unsigned_abs() * (radices[which][axis].max(1) - 1)
        };
        usize::from(distance(1) > distance(0))
    }

    /// For these ranges of the groups, and of the digits of both indices.
    pub(super) fn part(
        &self,
        groups: Range<usize>,
        digits: [[Range<usize>; 3]; 2],
    ) -> Result<Self> {
        let outer = self.tensor.slice(0, groups)?.slice(1, digits[0][0].clone())?;
        let mut part = Self { tensor: outer.slice(2, digits[1][0].clone())?, ..*self };
        let radices = digits.each_ref().map(|[_, y, x]| [y.len(), x.len()]);
        for axis in 0..2 {
            let moved =
                |which: usize| self.steps[which][axis] * digits[which][1 + axis].start as isize;
            part.start[axis] += moved(0) + moved(1);
            let (reach, extent) =
                (part.reach(axis, radices), self.tensor.shape()[3 + axis] as isize);
            let [first, end] = [reach.start, reach.end].map(|end| end.clamp(0, extent));
            part.tensor =
                part.tensor.slice(3 + axis as isize, first as usize..end.max(first) as usize)?;
            part.start[axis] -= first;
        }
        Ok(part)
    }

    /// The radix and the stride in memory of each digit of an index, from the slowest.
    fn digits(&self, which: usize, radices: Radices) -> ([usize; 3], [isize; 3]) {
        let ([y, x], [down, across], strides) =
            (radices[which], self.steps[which], self.tensor.strides());
        let mut shape = [self.tensor.shape()[1 + which], y, x];
        let mut strides = [strides[1 + which], down * strides[3], across * strides[4]];
        if self.is_outer_fastest[which] {
            shape.rotate_left(1);
            strides.rotate_left(1);
        }
        (shape, strides)
    }

    /// How far apart in memory neighbours along an index are. Where it does not move, that says nothing.
    pub(super) fn pace(&self, which: usize, radices: Radices) -> usize {
        let (shape, strides) = self.digits(which, radices);
        let moving =
            shape.into_iter().zip(strides).rfind(|&(radix, stride)| radix > 1 && stride != 0);
        moving.map_or(usize::MAX, |(_, stride)| stride.unsigned_abs())
    }

    /// Whether `width` neighbours along an index, from a multiple of that, differ only in its outer digit.
    fn stays_at_one_place(&self, which: usize, radices: Radices, width: usize) -> bool {
        (self.is_outer_fastest[which] || radices[which] == [1; 2])
            && self.tensor.shape()[1 + which].is_multiple_of(width)
    }

    /// Where four neighbours along its second index lie in its tensor.
    pub(super) fn quads(&self, radices: Radices) -> Quads {
        let follows_x = !self.is_outer_fastest[1]
            && radices[0][1] == 1
            && (self.steps[1][1], self.start[1], radices[1][1]) == (1, 0, self.tensor.shape()[4]);
        match () {
            () if self.stays_at_one_place(1, radices, 4) => Quads::Along(2),
            () if follows_x => Quads::Along(4),
            () => Quads::Scattered,
        }
    }

    /// Whether along an index it is made of aligned runs of `width` elements.
    pub(super) fn is_in_runs(&self, which: usize, radices: Radices, width: usize) -> bool {
        let [own, other] = [which, 1 - which].map(|which| self.digits(which, radices));
        let (runs, strides) = (merge_axes(&own.0, [&own.1]), self.tensor.strides());
        let first = self.tensor.layout.offset as isize
            + self.start[0] * strides[3]
            + self.start[1] * strides[4];
        let others = other.0.into_iter().zip(other.1).chain([(self.tensor.shape()[0], strides[0])]);
        let distances = others.filter(|&(radix, _)| radix > 1).map(|(_, stride)| stride);
        let mut distances =
            distances.chain(runs[1..].iter().map(|run| run.strides[0])).chain([first]);
        (self.overhangs(radices) == [false; 2] || self.stays_at_one_place(which, radices, width))
            && runs[0].strides == [1]
            && runs[0].extent.is_multiple_of(width)
            && distances.all(|distance| distance % width as isize == 0)
    }
}
