//! A kernel's walk over several views of one shape, as `common/views.wgsl` takes it.

use smallvec::SmallVec;
use vkseq_shaders::common::views::{self, MOST_WORDS, PUSHED_WORDS};

use crate::layout::{Axes, Axis, in_memory_order, runs};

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
        let axis = |(first, extent): (usize, usize)| WalkAxis {
            extent,
            strides: views.iter().map(|view| view[first]).collect(),
        };
        let merged = runs(shape, in_memory_order(&views[0][..shape.len()]).into_iter(), views);
        let mut axes = Axes::from_iter(merged.into_iter().map(axis));
        if axes.is_empty() {
            axes.push(WalkAxis { extent: 1, strides: smallvec::smallvec![0; views.len()] });
        }
        Self { axes }
    }

    /// Over these axes as they are, innermost first.
    pub fn along<const VIEWS: usize>(axes: &[Axis<VIEWS>]) -> Self {
        let axis =
            |axis: &Axis<VIEWS>| WalkAxis { extent: axis.extent, strides: axis.strides[..].into() };
        Self { axes: axes.iter().map(axis).collect() }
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
