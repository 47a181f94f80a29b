//! Views of views, which the graph is made of. Their arguments are known to be good.

use std::ops::RangeInclusive;

use super::{Axes, Axis, Layout, in_memory_order};

/// These give an axis with one element no stride, so that equal views compare equal.
impl Layout {
    pub fn new(shape: &[usize], strides: &[isize], offset: isize) -> Self {
        let is_empty = shape.contains(&0);
        let (shape, mut strides) =
            (Axes::from_slice(shape), Axes::from_slice(&strides[..shape.len()]));
        strides
            .iter_mut()
            .zip(&shape)
            .filter(|&(_, &extent)| extent == 1 || is_empty)
            .for_each(|(stride, _)| *stride = 0);
        // The offset of a place for `through` may be negative, and wraps.
        Self { shape, strides, offset: if is_empty { 0 } else { offset as usize } }
    }

    pub fn row_major(shape: &[usize]) -> Self {
        let (mut strides, mut inner) =
            (Axes::from_elem(0, shape.len()), isize::from(!shape.contains(&0)));
        for (stride, &extent) in
            strides.iter_mut().zip(shape).rev().filter(|&(_, &extent)| extent != 1)
        {
            (*stride, inner) = (inner, inner * extent as isize);
        }
        Self { shape: Axes::from_slice(shape), strides, offset: 0 }
    }

    pub fn start(&self) -> isize {
        self.offset as isize
    }

    /// So many elements of an axis, a step apart. They are all inside it.
    pub fn along(&self, axis: usize, start: usize, count: usize, step: isize) -> Self {
        let (mut shape, mut strides) = (self.shape.clone(), self.strides.clone());
        (shape[axis], strides[axis]) = (count, if count > 1 { strides[axis] * step } else { 0 });
        Self::new(&shape, &strides, self.start() + start as isize * self.strides[axis])
    }

    pub fn flipped(&self, axis: usize) -> Self {
        self.along(axis, self.shape[axis].saturating_sub(1), self.shape[axis], -1)
    }

    /// These axes in this order, and index 0 of the others.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        let (shape, strides): (Axes<_>, Axes<_>) =
            axes.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Self::new(&shape, &strides, self.start())
    }

    /// With 1 for each axis that only repeats.
    pub fn compact(&self) -> Self {
        let extents = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(&extent, &stride)| if stride == 0 { extent.min(1) } else { extent });
        Self { shape: extents.collect(), ..self.clone() }
    }

    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        Self::row_major(shape).through(self)
    }

    /// This is a view of a dense tensor. Gives the same elements if that tensor really lies as `place` says,
    /// unless no strides can reach them.
    ///
    /// An offset into the dense tensor has a digit for each of its axes. The view stays linear as long as
    /// no digit carries.
    pub fn through(&self, place: &Self) -> Option<Self> {
        // Most places are dense, and divisions are slow.
        if place.is_dense() && place.len() > 0 {
            return Some(Self::new(&self.shape, &self.strides, self.start() + place.start()));
        }
        let mut strides = Axes::from_elem(0, self.shape.len());
        let mut offset = place.start();
        let mut weight = 1;
        let digits = if self.len() == 0 { Axes::new() } else { place.merged() };
        for Axis { extent, strides: [stride] } in digits {
            let radix = extent as isize;
            let digit = |number: isize| number / weight % radix;
            let [mut least, mut most] = [digit(self.start()); 2];
            offset += least * stride;
            for ((&extent, &own), new) in self.shape.iter().zip(&self.strides).zip(&mut strides) {
                let reach = digit(own) * (extent as isize - 1);
                (least, most) = (least + reach.min(0), most + reach.max(0));
                *new += digit(own) * stride;
            }
            if least < 0 || most >= radix {
                return None;
            }
            weight *= radix;
        }
        Some(Self::new(&self.shape, &strides, offset))
    }

    /// Where this view takes each element of a dense tensor of `shape` once: how that tensor would have to
    /// lie for the view to come out as `wanted`.
    pub fn undone(&self, shape: &[usize], wanted: &Self) -> Option<Self> {
        let order = in_memory_order(&self.strides);
        let [own, wanted] = [self, wanted].map(|layout| {
            let backward = (0..self.shape.len()).filter(|&axis| self.strides[axis] < 0);
            backward.fold(layout.clone(), |layout, axis| layout.flipped(axis)).permuted(&order)
        });
        (own.is_dense() && own.len() == shape.iter().product::<usize>())
            .then(|| wanted.reshaped(shape))?
    }

    /// The indices that this view of a dense tensor of `shape` touches along one of its axes, or more.
    pub fn reach(&self, shape: &[usize], axis: usize) -> RangeInclusive<usize> {
        let strides = Axes::from_iter((0..shape.len()).map(|other| (other == axis).into()));
        let indices = Self::new(shape, &strides, 0);
        let Some(seen) = self.through(&indices) else { return 0..=shape[axis].saturating_sub(1) };
        let end = |side: fn(isize, isize) -> isize| {
            let moves = seen
                .shape
                .iter()
                .zip(&seen.strides)
                .map(|(&extent, stride)| side(stride * (extent as isize - 1), 0));
            (seen.start() + moves.sum::<isize>()) as usize
        };
        end(isize::min)..=end(isize::max)
    }

    /// Of all its elements, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + use<> {
        let runs = self.merged();
        let mut offset = self.start();
        let mut index = Axes::from_elem(0, runs.len());
        (0..self.len()).map(move |_| {
            let own = offset as usize;
            for (at, &Axis { extent, strides: [stride] }) in index.iter_mut().zip(&runs) {
                (*at, offset) = (*at + 1, offset + stride);
                if *at < extent {
                    break;
                }
                (*at, offset) = (0, offset - extent as isize * stride);
            }
            own
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::Layout;

    fn random_view(shape: &[usize], rng: &mut impl Rng) -> Layout {
        let mut view = Layout::row_major(shape);
        for _ in 0..rng.random_range(0..4) {
            let (axis, mut order) =
                (rng.random_range(0..view.shape.len()), Vec::from_iter(0..view.shape.len()));
            let (length, start) = (view.shape[axis], rng.random_range(0..view.shape[axis]));
            order.shuffle(rng);
            view = match rng.random_range(0..5) {
                0 => view.along(axis, start, (length - start).div_ceil(2), 2),
                1 => view.along(axis, length - 1, length, -1),
                2 => view.permuted(&order),
                3 => view.reshaped(&[length, view.len() / length]).unwrap_or(view),
                _ => view.broadcast(&[&[2], &view.shape[..]].concat()).unwrap_or(view),
            };
        }
        view
    }

    #[test]
    fn views_of_views_name_the_same_elements() {
        let (rng, mut found) = (&mut rand_pcg::Pcg64::seed_from_u64(1), [0; 2]);
        for _ in 0..3000 {
            let shape = Vec::from_iter((0..rng.random_range(1..4)).map(|_| rng.random_range(1..5)));
            let place = random_view(&shape, rng);
            let (view, places) = (random_view(&place.shape, rng), Vec::from_iter(place.offsets()));
            if let Some(both) = view.through(&place) {
                assert!(
                    both.offsets().eq(view.offsets().map(|at| places[at])),
                    "{view:?} through {place:?}"
                );
                found[0] += 1;
            }
            let wanted = Layout::row_major(&view.shape);
            if let Some(moved) = view.undone(&place.shape, &wanted) {
                let places = Vec::from_iter(moved.offsets());
                assert!(
                    wanted.offsets().eq(view.offsets().map(|at| places[at])),
                    "{view:?} undone"
                );
                found[1] += 1;
            }
            let (axis, inner) = (0, place.len() / place.shape[0]);
            assert!(
                view.offsets().all(|at| view.reach(&place.shape, axis).contains(&(at / inner)))
            );
        }
        assert!(found.iter().all(|count| (1000..3000).contains(count)), "{found:?}");
    }
}
