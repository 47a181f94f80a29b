//! Sorts dispatches into phases. Those of one phase are independent; a barrier follows each phase.
//!
//! Within an operation, a dispatch goes into the earliest phase that its byte ranges allow. That is
//! what runs two directions at once, and stacked layers on a diagonal. Only a light one that waits for nothing,
//! such as a fill, goes as late as it can: its launch then hides behind other work, and its memory is held for less long.

use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::dispatch::{Access, Dispatch};

/// The indices of its dispatches.
pub(super) type Phase = SmallVec<[usize; 4]>;

/// So many start together about as quickly as one.
const FEW_DISPATCHES: usize = 4;

pub(super) fn phases(dispatches: &[Dispatch]) -> Vec<Phase> {
    let (all_places, nodes) = places(dispatches);
    let mut places = &all_places[..];
    // For each stretch of memory, the first phase in which it may be read, and written.
    let (mut readable, mut writable) = (Maxima::new(nodes), Maxima::new(nodes));
    let mut phases: Vec<Phase> = Vec::with_capacity(dispatches.len());
    let (mut earliest, mut may_wait) = (0, Vec::with_capacity(dispatches.len()));
    for (index, dispatch) in dispatches.iter().enumerate() {
        if dispatch.starts_operation || dispatch.after_fence {
            earliest = phases.len().saturating_sub(usize::from(!dispatch.after_fence));
        }
        let own = places.split_off(..accesses(dispatch).count()).unwrap_or_default();
        let allowed = |(access, place): (&Access, &Place)| {
            if access.writes { writable.over(place) } else { readable.over(place) }
        };
        let mut phase = accesses(dispatch).zip(own).map(allowed).fold(earliest, usize::max);
        let residency =
            |phase: &Phase| phase.iter().map(|&other| dispatches[other].residency).sum::<f32>();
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
            phases.push(Phase::new());
        }
        phases[phase].push(index);
        may_wait.push(phase == earliest && dispatch.is_light());
    }
    let mut rest = &mut may_wait[..];
    for operation in dispatches.chunk_by(|_, next| !next.starts_operation) {
        let own = rest.split_off_mut(..operation.len()).unwrap_or_default();
        if own.iter().filter(|&&waits| waits).count() <= FEW_DISPATCHES {
            own.fill(false);
        }
    }
    if may_wait.contains(&true) {
        phases = with_late_starts(dispatches, &phases, &may_wait, (&all_places, nodes));
    }
    // On NVIDIA a product that starts behind a light kernel takes up to twice as long.
    for phase in &mut phases {
        phase.sort_by_key(|&index| !dispatches[index].computes);
    }
    phases
}

/// Moves each dispatch that may wait to the phase before the first one of its operation that waits for it. Later operations
/// have no say, or those that finishing adds would change `scratch_bytes`.
fn with_late_starts(
    dispatches: &[Dispatch],
    phases: &[Phase],
    may_wait: &[bool],
    (mut places, nodes): (&[Place], usize),
) -> Vec<Phase> {
    let mut phase_of = vec![0; dispatches.len()];
    for (phase, members) in phases.iter().enumerate() {
        members.iter().for_each(|&index| phase_of[index] = phase);
    }
    // For each stretch of memory, how many phases before `end` it is next used, and next written.
    let (mut used, mut written) = (Maxima::new(nodes), Maxima::new(nodes));
    let mut end = phases.len();
    for (index, dispatch) in dispatches.iter().enumerate().rev() {
        let bound =
            places.split_off(places.len() - accesses(dispatch).count()..).unwrap_or_default();
        let awaited = |(access, place): (&Access, &Place)| {
            if access.writes { used.over(place) } else { written.over(place) }
        };
        if may_wait[index]
            && let Some(waiter) =
                accesses(dispatch).zip(bound).map(awaited).max().map(|before| end - before)
            && waiter < phases.len()
        {
            phase_of[index] = waiter - 1;
        }
        for (access, place) in accesses(dispatch).zip(bound) {
            used.raise(place, end - phase_of[index]);
            if access.writes {
                written.raise(place, end - phase_of[index]);
            }
        }
        // All that is noted so far then seems to lie past the last phase.
        end += if dispatch.starts_operation { phases.len() } else { 0 };
    }
    let mut moved = vec![Phase::new(); phases.len()];
    // Those that have moved come last, behind the work that others wait for.
    for have_moved in [false, true] {
        let members = (0..dispatches.len()).filter(|&index| may_wait[index] == have_moved);
        members.for_each(|index| moved[phase_of[index]].push(index));
    }
    moved.retain(|phase| !phase.is_empty());
    moved
}

fn accesses(dispatch: &Dispatch) -> impl Iterator<Item = &Access> {
    dispatch.accesses.iter().filter(|access| !access.is_filler)
}

/// Some leaves of a buffer's segment tree, in which node `n` has the children `2n` and `2n + 1`.
#[derive(Clone, Default)]
struct Place {
    /// Where the tree's node 0 lies among those of all trees.
    tree: usize,
    leaves: Range<usize>,
}

/// Cuts each buffer at both ends of every access, with a leaf for each stretch. Gives the place of
/// each access, and the nodes of all trees.
fn places(dispatches: &[Dispatch]) -> (Vec<Place>, usize) {
    const NONE: usize = usize::MAX;
    let most = dispatches.iter().map(|dispatch| dispatch.accesses.len()).sum();
    // Each access with the one before it to the same buffer, and for each buffer the last.
    let (mut linked, mut lasts) =
        (Vec::with_capacity(most), FxHashMap::with_capacity_and_hasher(most, FxBuildHasher));
    for access in dispatches.iter().flat_map(accesses) {
        let before = lasts.insert(access.storage.id(), linked.len());
        linked.push((access, before.unwrap_or(NONE)));
    }
    let (mut places, mut nodes, mut ends) =
        (vec![Place::default(); linked.len()], 0, Vec::with_capacity(32));
    for last in lasts.into_values() {
        let of_buffer = std::iter::successors(Some(last), |&index| {
            Some(linked[index].1).filter(|&before| before != NONE)
        });
        // One that is only read, as weights are, orders nothing.
        if of_buffer.clone().all(|index| !linked[index].0.writes) {
            continue;
        }
        ends.clear();
        of_buffer.clone().for_each(|index| {
            ends.extend([linked[index].0.bytes.start, linked[index].0.bytes.end])
        });
        ends.sort_unstable();
        ends.dedup();
        let leaves = (ends.len() - 1).next_power_of_two();
        let leaf = |byte| leaves + ends.partition_point(|&end| end < byte);
        for index in of_buffer {
            let bytes = &linked[index].0.bytes;
            places[index] = Place { tree: nodes, leaves: leaf(bytes.start)..leaf(bytes.end) };
        }
        nodes += 2 * leaves;
    }
    (places, nodes)
}

/// Numbers that only rise, at the leaves of the trees.
struct Maxima(Vec<Node>);

#[derive(Clone, Copy, Default)]
struct Node {
    /// What all numbers under it were raised to.
    of_all: usize,
    /// The most that any was raised to, here or below.
    of_any: usize,
}

impl Maxima {
    fn new(nodes: usize) -> Self {
        Self(vec![Node::default(); nodes])
    }

    fn over(&self, place: &Place) -> usize {
        let mut most = 0;
        visit(place, |node, is_inside| {
            most = most.max(if is_inside { self.0[node].of_any } else { self.0[node].of_all });
        });
        most
    }

    fn raise(&mut self, place: &Place, to: usize) {
        visit(place, |node, is_inside| {
            let Node { of_all, of_any } = &mut self.0[node];
            *of_any = to.max(*of_any);
            if is_inside {
                *of_all = to.max(*of_all);
            }
        });
    }
}

/// Visits the largest nodes inside a place, and all nodes above its two ends. The default has none.
fn visit(place: &Place, mut visitor: impl FnMut(usize, bool)) {
    let mut each = |node, is_inside| visitor(place.tree + node, is_inside);
    let Range { mut start, mut end } = place.leaves;
    // Most buffers are only ever bound whole, and have a tree of one leaf.
    if start == 1 {
        return each(start, true);
    }
    let (mut first, mut last) = (start, end.saturating_sub(1));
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
        let (mut tree, mut list) = (Maxima::new(4 * count), vec![0; count]);
        let leaves = usize::next_power_of_two(count);
        for round in 0..60 {
            let start = rng.random_range(0..count);
            let (range, to) =
                (start..rng.random_range(start..count) + 1, rng.random_range(0..=round));
            let place = Place { tree: 0, leaves: leaves + range.start..leaves + range.end };
            assert_eq!(Some(&tree.over(&place)), list[range.clone()].iter().max());
            tree.raise(&place, to);
            list[range].iter_mut().for_each(|number| *number = to.max(*number));
        }
    }
}
