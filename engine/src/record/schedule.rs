//! Sorts dispatches into phases. Those of one phase are independent; a barrier follows each phase.
//!
//! Within an operation, a dispatch goes into the earliest phase that its byte ranges allow. That is
//! what runs two directions at once, and stacked layers on a diagonal.

use std::ops::Range;

use super::dispatch::{Access, Dispatch};

/// The indices of each phase's dispatches.
pub(super) fn phases(dispatches: &[Dispatch]) -> Vec<Vec<usize>> {
    let (places, stretches) = places(dispatches.iter().flat_map(accesses));
    let mut places = &places[..];
    // For each stretch of memory, the first phase in which it may be read, and written.
    let (mut readable, mut writable) = (Maxima::new(stretches), Maxima::new(stretches));
    let mut phases: Vec<Vec<usize>> = Vec::new();
    let mut earliest = 0;
    for (index, dispatch) in dispatches.iter().enumerate() {
        if dispatch.starts_operation || dispatch.after_fence {
            earliest = phases.len().saturating_sub(usize::from(!dispatch.after_fence));
        }
        let own = places.split_off(..accesses(dispatch).count()).unwrap_or_default();
        let allowed = |(access, place): (&Access, &Range<usize>)| {
            if access.writes { writable.over(place) } else { readable.over(place) }
        };
        let mut phase = accesses(dispatch).zip(own).map(allowed).fold(earliest, usize::max);
        let residency = |phase: &Vec<usize>| {
            phase.iter().map(|&other| dispatches[other].residency).sum::<f32>()
        };
        while dispatch.residency > 0.0
            && phases
                .get(phase)
                .map(residency)
                .is_some_and(|taken| taken > 0.0 && taken + dispatch.residency > 1.0)
        {
            phase += 1;
        }

        for (access, place) in accesses(dispatch).zip(own) {
            writable.raise(place, phase + 1);
            if access.writes {
                readable.raise(place, phase + 1);
            }
        }
        if phase == phases.len() {
            phases.push(Vec::new());
        }
        phases[phase].push(index);
    }
    phases
}

fn accesses(dispatch: &Dispatch) -> impl Iterator<Item = &Access> {
    dispatch.accesses.iter().filter(|access| !access.is_filler)
}

/// Cuts all memory into stretches at both ends of every access. Gives those of each, and their count.
fn places<'a>(accesses: impl Iterator<Item = &'a Access>) -> (Vec<Range<usize>>, usize) {
    let mut ends =
        Vec::from_iter(accesses.enumerate().flat_map(|(index, Access { storage, bytes, .. })| {
            [((storage.id(), bytes.start), 2 * index), ((storage.id(), bytes.end), 2 * index + 1)]
        }));
    ends.sort_unstable_by_key(|&(end, _)| end);
    let (mut places, mut stretches) = (vec![0..0; ends.len() / 2], 0);
    for same in ends.chunk_by(|a, b| a.0 == b.0) {
        for &(_, number) in same {
            let place = &mut places[number / 2];
            *(if number % 2 == 0 { &mut place.start } else { &mut place.end }) = stretches;
        }
        stretches += 1;
    }
    (places, stretches)
}

/// Numbers that only rise, as a segment tree: node `n` has the children `2n` and `2n + 1`.
struct Maxima(Vec<Node>);

#[derive(Clone, Copy, Default)]
struct Node {
    /// What all numbers under it were raised to.
    of_all: usize,
    /// The most that any was raised to, here or below.
    of_any: usize,
}

impl Maxima {
    fn new(count: usize) -> Self {
        Self(vec![Node::default(); 2 * count.next_power_of_two()])
    }

    fn over(&self, range: &Range<usize>) -> usize {
        let mut most = 0;
        visit(self.0.len() / 2, range, |node, is_inside| {
            most = most.max(if is_inside { self.0[node].of_any } else { self.0[node].of_all });
        });
        most
    }

    fn raise(&mut self, range: &Range<usize>, to: usize) {
        visit(self.0.len() / 2, range, |node, is_inside| {
            let Node { of_all, of_any } = &mut self.0[node];
            *of_any = to.max(*of_any);
            if is_inside {
                *of_all = to.max(*of_all);
            }
        });
    }
}

/// Visits the largest nodes inside a range that is not empty, and all nodes above its two ends.
fn visit(leaves: usize, range: &Range<usize>, mut each: impl FnMut(usize, bool)) {
    let (mut start, mut end) = (leaves + range.start, leaves + range.end);
    let (mut first, mut last) = (start, end - 1);
    while first > 0 {
        each(first, false);
        each(last, false);
        if start < end && start % 2 == 1 {
            each(start, true);
            start += 1;
        }
        if start < end && end % 2 == 1 {
            end -= 1;
            each(end, true);
        }
        [start, end, first, last] = [start, end, first, last].map(|node| node / 2);
    }
}

#[test]
fn maxima_agree_with_a_plain_list() {
    use rand::{Rng, SeedableRng};

    let mut rng = rand_pcg::Pcg64::seed_from_u64(1);
    for count in 1..40 {
        let (mut tree, mut list) = (Maxima::new(count), vec![0; count]);
        for round in 0..60 {
            let start = rng.random_range(0..count);
            let (range, to) =
                (start..rng.random_range(start..count) + 1, rng.random_range(0..=round));
            assert_eq!(Some(&tree.over(&range)), list[range.clone()].iter().max());
            tree.raise(&range, to);
            list[range].iter_mut().for_each(|number| *number = to.max(*number));
        }
    }
}
