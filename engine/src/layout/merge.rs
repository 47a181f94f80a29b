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
    let mut axes: Axes<Axis<N>> = Axes::new();
    for (index, &extent) in shape.iter().enumerate().rev().filter(|&(_, &extent)| extent != 1) {
        let strides = strides.map(|strides| strides[index]);
        match axes.last_mut() {
            Some(inner)
                if inner.strides.map(|stride| stride * inner.extent as isize) == strides =>
            {
                inner.extent *= extent;
            }
            _ => axes.push(Axis { extent, strides }),
        }
    }
    if axes.is_empty() {
        axes.push(Axis { extent: 1, strides: [1; N] });
    }
    axes
}
