//! Whether two views that interleave have a byte in common.
//!
//! Count one view's indices up from its lowest byte, and the other's down from its highest. They
//! meet where the strides of both, each times an index, add up to the distance between those bytes.

use std::collections::BTreeMap;

use super::Layout;

const MOST_TRIES: usize = 1 << 24;

/// A stride in bytes that may be taken up to `most` times, and what the smaller ones can add to it.
struct Term {
    stride: usize,
    most: usize,
    rest_reach: usize,
    /// Of this stride and all smaller ones but 1.
    divisor: usize,
}

/// For views that are not empty, each with the size of its elements. A search that takes too long
/// counts as a yes.
pub(crate) fn share_bytes(a: (&Layout, usize), b: (&Layout, usize)) -> bool {
    let mut strides = BTreeMap::from([(1, a.1 + b.1 - 2)]);
    for (layout, size) in [a, b] {
        for (&extent, stride) in layout.shape.iter().zip(&layout.strides) {
            *strides.entry(stride.unsigned_abs() * size).or_default() += extent - 1;
        }
    }
    strides.retain(|&stride, &mut most| stride == 1 || stride * most > 0);
    let slack = strides.remove(&1).unwrap_or(0);
    let (mut terms, mut rest_reach, mut divisor) = (Vec::new(), slack, 0);
    for (stride, most) in strides {
        divisor = greatest_common_divisor(divisor, stride);
        terms.push(Term { stride, most, rest_reach, divisor });
        rest_reach += stride * most;
    }
    let distance = (b.0.span().end * b.1 - 1).checked_sub(a.0.span().start * a.1);
    distance.is_some_and(|distance| adds_up(&terms, slack, distance, &mut 0))
}

/// Whether the terms, with up to `slack` single bytes, can make `sum`.
fn adds_up(terms: &[Term], slack: usize, sum: usize, tries: &mut usize) -> bool {
    *tries += 1;
    if *tries > MOST_TRIES {
        return true;
    }
    let Some((term, smaller)) = terms.split_last() else { return sum <= slack };
    let fewest = sum.saturating_sub(term.rest_reach).div_ceil(term.stride);
    let mut counts = fewest..=term.most.min(sum / term.stride);
    let works = |count| adds_up(smaller, slack, sum - count * term.stride, tries);
    sum % term.divisor <= slack && counts.any(works)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if a == 0 { b } else { greatest_common_divisor(b % a, a) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{Rng, SeedableRng};

    use super::*;

    fn bytes_of((layout, size): (&Layout, usize)) -> BTreeSet<isize> {
        let mut places = vec![layout.offset as isize];
        for (&extent, &stride) in layout.shape.iter().zip(&layout.strides) {
            let along = |place: isize| (0..extent as isize).map(move |at| place + at * stride);
            places = places.into_iter().flat_map(along).collect();
        }
        let size = size as isize;
        places.into_iter().flat_map(|place| place * size..(place + 1) * size).collect()
    }

    #[test]
    fn the_search_agrees_with_listing_every_byte() {
        let (mut random, mut shared) = (rand_pcg::Pcg64Mcg::seed_from_u64(1), 0);
        for _ in 0..3000 {
            let [a, b] = [(); 2].map(|()| {
                let (rank, size) = (random.random_range(0..4), 1 << random.random_range(0..3));
                let shape = Vec::from_iter((0..rank).map(|_| random.random_range(1..5)));
                let strides =
                    (0..rank).map(|_| random.random_range(-12..=12i32) as isize).collect();
                (
                    Layout {
                        shape: shape.into(),
                        strides,
                        offset: (480 + random.random_range(0..24)) / size,
                    },
                    size,
                )
            });
            let (a, b) = ((&a.0, a.1), (&b.0, b.1));
            let expected = !bytes_of(a).is_disjoint(&bytes_of(b));
            assert_eq!(share_bytes(a, b), expected, "{a:?} and {b:?}");
            shared += usize::from(expected);
        }
        assert!((500..2500).contains(&shared), "{shared} pairs share");
    }

    #[test]
    fn large_regular_views_need_no_search() {
        let every = |step, offset| Layout {
            shape: smallvec::smallvec![1 << 28],
            strides: smallvec::smallvec![step],
            offset,
        };
        assert!(!share_bytes((&every(2, 0), 4), (&every(4, 1), 4)));
        assert!(share_bytes((&every(2, 0), 4), (&every(3, 1), 4)));
    }
}
