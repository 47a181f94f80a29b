use super::Axes;

/// One axis of a walk over `N` views of the same shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis<const N: usize> {
    pub extent: usize,
    pub strides: [isize; N],
}

/// The fewest axes that visit the same elements in the same order, innermost first. There is
/// always at least one.
pub(crate) fn merge_axes<const N: usize>(shape: &[usize], strides: [&[isize]; N]) -> Axes<Axis<N>> {
    Axis::merged(shape, 0..shape.len(), strides)
}

impl<const N: usize> Axis<N> {
    /// Like [`merge_axes`], for axes that are visited in this order from the outermost.
    pub fn merged(
        shape: &[usize],
        order: impl DoubleEndedIterator<Item = usize>,
        views: [&[isize]; N],
    ) -> Axes<Self> {
        let axis = |(first, extent): (usize, usize)| Self {
            extent,
            strides: views.map(|view| view[first]),
        };
        let mut axes = Axes::from_iter(runs(shape, order, &views).into_iter().map(axis));
        if axes.is_empty() {
            axes.push(Self { extent: 1, strides: [1; N] });
        }
        axes
    }
}

/// The shape with the fewest axes that views with these strides can all take.
pub(crate) fn fewest_axes<'s>(
    shape: &[usize],
    strides: impl Iterator<Item = &'s [isize]>,
) -> Axes<usize> {
    let runs = runs(shape, 0..shape.len(), &Axes::from_iter(strides));
    runs.into_iter().rev().map(|(_, extent)| extent).collect()
}

/// Each run of axes that all views step through as one: its innermost axis and its elements.
pub(crate) fn runs(
    shape: &[usize],
    order: impl DoubleEndedIterator<Item = usize>,
    views: &[&[isize]],
) -> Axes<(usize, usize)> {
    let mut runs = Axes::<(usize, usize)>::new();
    for axis in order.rev().filter(|&axis| shape[axis] != 1) {
        match runs.last_mut() {
            Some((first, extent))
                if views.iter().all(|view| view[*first] * *extent as isize == view[axis]) =>
            {
                *extent *= shape[axis];
            }
            _ => runs.push((axis, shape[axis])),
        }
    }
    runs
}

/// The axes of a view, from the one with the longest stride.
pub(crate) fn in_memory_order(strides: &[isize]) -> Axes<usize> {
    let mut order = Axes::from_iter(0..strides.len());
    order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis].unsigned_abs()));
    order
}

/// The shape with the fewest axes that splits the axes of two others, which have equally many elements and are not empty.
pub(crate) fn common_shape(a: &[usize], b: &[usize]) -> Option<Axes<usize>> {
    let mut blocks = Axes::from_slice(&[1]);
    for shape in [a, b] {
        blocks.extend(shape.iter().rev().scan(1, |inner, extent| {
            *inner *= extent;
            Some(*inner)
        }));
    }
    blocks.sort_unstable();
    blocks.dedup();
    blocks
        .windows(2)
        .rev()
        .map(|pair| pair[1].is_multiple_of(pair[0]).then(|| pair[1] / pair[0]))
        .collect()
}
