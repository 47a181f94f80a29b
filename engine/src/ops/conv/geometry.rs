//! The three contractions of a convolution.
//!
//! Its windows slide over the `wide` tensor, and each gives an element of the `narrow` one. A transposed
//! convolution goes the other way, with the same weights. All three tensors are `[groups, _, _, y, x]`:
//! the weights with narrow and wide channels in between, and the others with their channels and the batch.

use crate::Tensor;
use crate::ops::matmul::contraction::{Contraction, K, Operand};
use crate::ops::{Epilogue, Precision, Window};

pub(super) struct Geometry {
    pub windows: [Window; 2],
    pub precision: Precision,
}

/// Along y and x.
fn extents(tensor: &Tensor) -> [usize; 2] {
    [tensor.shape()[3], tensor.shape()[4]]
}

impl Geometry {
    /// The wide tensor as `[taps, places]`.
    fn unfolded(&self, wide: Tensor) -> Operand {
        let steps = [
            self.windows.map(|own| own.dilation as isize),
            self.windows.map(|own| own.stride as isize),
        ];
        Operand {
            tensor: wide,
            steps,
            start: self.windows.map(|own| -(own.before as isize)),
            is_outer_fastest: [false; 2],
        }
    }

    /// `narrow[filter, place] = weight[filter, tap] wide[tap, place]`.
    pub fn correlate(&self, weight: Tensor, wide: Tensor, epilogue: Epilogue) -> Contraction {
        let narrow = epilogue.first().clone();
        let radices = [[1; 2], extents(&narrow), extents(&weight)];
        let operands =
            [Operand::plain(weight, 1), self.unfolded(wide).swapped(), Operand::plain(narrow, 1)];
        Contraction {
            may_split: true,
            ..Contraction::new(operands, radices, self.precision, epilogue)
        }
    }

    /// `weight[filter, tap] = narrow[filter, place] wide[tap, place]`.
    pub fn weight_gradient(&self, narrow: Tensor, wide: Tensor, epilogue: Epilogue) -> Contraction {
        let weight = epilogue.first().clone();
        let radices = [[1; 2], extents(&weight), extents(&narrow)];
        let operands = [Operand::plain(narrow, 1), self.unfolded(wide), Operand::plain(weight, 1)];
        Contraction {
            places: K,
            may_split: true,
            ..Contraction::new(operands, radices, self.precision, epilogue)
        }
    }

    /// The transpose of [`correlate`](Self::correlate), with no products of zeros between the places.
    ///
    /// Only every so many taps reach an element of the wide tensor, from one that is its phase. So
    /// each phase is a filter of its own, in a convolution of stride 1 whose results interleave.
    pub fn spread(&self, weight: Tensor, narrow: Tensor, epilogue: Epilogue) -> Contraction {
        let wide = epilogue.first().clone();
        let (mut radices, mut has_gaps) = ([[0; 2]; 3], false);
        let operand = |tensor| Operand::plain(tensor, 0);
        let (taps, lengths) = (extents(&weight), extents(&wide));
        let mut all = [operand(weight).swapped(), operand(narrow).swapped(), operand(wide)];
        for (axis, window) in self.windows.iter().enumerate() {
            let [stride, dilation, before, taps, length] =
                [window.stride, window.dilation, window.before, taps[axis], lengths[axis]]
                    .map(|n| n as isize);
            let common = greatest_common_divisor(stride, dilation);
            let (period, hop) = (stride / common, dilation / common);
            let (phases, last_tap) = (period.min(taps), (taps - 1) / period);
            let first = -((phases - 1) * dilation - before).div_euclid(stride);
            let places = ((length - 1 + before).div_euclid(stride) - first + 1).max(0);
            has_gaps |= phases < stride;
            // Taps are taken from the last, so that they move forward over the narrow tensor.
            let moves = [
                ([1, -period], last_tap * period),
                ([1, hop], first - last_tap * hop),
                ([dilation, stride], first * stride - before),
            ];
            for (operand, ([by_first, by_second], start)) in all.iter_mut().zip(moves) {
                (operand.steps[0][axis], operand.steps[1][axis], operand.start[axis]) =
                    (by_first, by_second, start);
            }
            for (own, radix) in radices.iter_mut().zip([phases, places, last_tap + 1]) {
                own[axis] = radix as usize;
            }
        }
        Contraction { has_gaps, ..Contraction::new(all, radices, self.precision, epilogue) }
    }
}

fn greatest_common_divisor(a: isize, b: isize) -> isize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
