//! A kernel's walk over several views of one shape, as `common/views.wgsl` takes it.

use std::cmp::Reverse;

use smallvec::SmallVec;
use vkseq_shaders::common::views::{self, MOST_WORDS, PUSHED_WORDS};

use crate::layout::Axes;

pub(crate) struct Walk {
    /// Innermost first. There is always one.
    axes: Axes<WalkAxis>,
}

struct WalkAxis {
    extent: usize,
    /// Of each view.
    strides: SmallVec<[isize; 6]>,
}

impl Walk {
    /// Over the fewest axes, in the order of the first view's memory.
    pub fn new(shape: &[usize], views: &[&[isize]]) -> Self {
        let mut order = Axes::from_iter((0..shape.len()).filter(|&axis| shape[axis] != 1));
        order.sort_by_key(|&axis| Reverse(views[0][axis].unsigned_abs()));
        let mut axes = Axes::<WalkAxis>::new();
        for &axis in order.iter().rev() {
            let strides = SmallVec::from_iter(views.iter().map(|view| view[axis]));
            match axes.last_mut() {
                Some(inner) if inner.next_strides().eq(strides.iter().copied()) => {
                    inner.extent *= shape[axis];
                }
                _ => axes.push(WalkAxis { extent: shape[axis], strides }),
            }
        }
        if axes.is_empty() {
            axes.push(WalkAxis { extent: 1, strides: smallvec::smallvec![0; views.len()] });
        }
        Self { axes }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    /// Whether no four neighbours straddle two lines.
    pub fn has_quads(&self) -> bool {
        self.axes[0].extent.is_multiple_of(4)
    }

    /// Whether a view is the same all along a line.
    pub fn repeats(&self, view: usize) -> bool {
        self.axes[0].strides[view] == 0
    }

    /// Whether a view that starts at `offset` lies in aligned quads.
    pub fn is_in_quads(&self, view: usize, offset: usize) -> bool {
        offset.is_multiple_of(4)
            && self.axes[0].strides[view] == 1
            && self.axes[1..].iter().all(|axis| axis.strides[view] % 4 == 0)
    }

    /// `own` are the kernel's own words.
    pub fn arguments(&self, own: impl IntoIterator<Item = usize>) -> views::Arguments {
        let (rank, mut words) = (self.axes.len(), [0; MOST_WORDS]);
        let extents = self.axes[..rank - 1].iter().map(|axis| axis.extent);
        let strides = (0..self.axes[0].strides.len())
            .flat_map(|view| self.axes.iter().map(move |axis| axis.strides[view] as usize));
        extents.chain(strides).chain(own).enumerate().for_each(|(at, word)| words[at] = word);
        views::Arguments {
            rank,
            count: self.count(),
            words: std::array::from_fn(|quad| words.as_chunks().0[quad]),
            late_words: std::array::from_fn(|at| words[PUSHED_WORDS + at]),
        }
    }
}

impl WalkAxis {
    /// Those of an axis outside it with which it is one run.
    fn next_strides(&self) -> impl Iterator<Item = isize> {
        self.strides.iter().map(|stride| stride * self.extent as isize)
    }
}
