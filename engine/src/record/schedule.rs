//! Sorts dispatches into phases. Those of one phase are independent; a barrier follows each phase.
//!
//! Within an operation, a dispatch goes into the earliest phase that its byte ranges allow. That is
//! what runs two directions at once, and stacked layers on a diagonal.

use std::collections::HashMap;
use std::ops::Range;

use super::dispatch::Dispatch;
use crate::tensor::{StorageId, intersect};

/// The last phase in which a range was used in one way.
struct Use {
    bytes: Range<usize>,
    writes: bool,
    phase: usize,
}

/// The indices of each phase's dispatches.
pub(super) fn phases(dispatches: &[Dispatch]) -> Vec<Vec<usize>> {
    let mut phases: Vec<Vec<usize>> = Vec::new();
    let mut uses: HashMap<StorageId, Vec<Use>> = HashMap::new();
    let mut earliest = 0;
    for (index, dispatch) in dispatches.iter().enumerate() {
        if dispatch.starts_operation || dispatch.after_fence {
            earliest = phases.len().saturating_sub(usize::from(!dispatch.after_fence));
            uses.retain(|_, uses| {
                uses.retain(|earlier| earlier.phase >= earliest);
                !uses.is_empty()
            });
        }

        let mut phase = earliest;
        for access in &dispatch.accesses {
            for earlier in uses.get(&access.storage.id()).into_iter().flatten() {
                if (earlier.writes || access.writes) && intersect(&earlier.bytes, &access.bytes) {
                    phase = phase.max(earlier.phase + 1);
                }
            }
        }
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

        for access in &dispatch.accesses {
            let (uses, bytes, writes) =
                (uses.entry(access.storage.id()).or_default(), access.bytes.clone(), access.writes);
            match uses.iter_mut().find(|earlier| earlier.bytes == bytes && earlier.writes == writes)
            {
                Some(earlier) => earlier.phase = earlier.phase.max(phase),
                None => uses.push(Use { bytes, writes, phase }),
            }
        }
        if phase == phases.len() {
            phases.push(Vec::new());
        }
        phases[phase].push(index);
    }
    phases
}
