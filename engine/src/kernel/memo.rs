//! Remembers the results of the planners' searches, which take milliseconds for a large GPU.

use std::hash::Hash;

use parking_lot::RwLock;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Architecture, Capabilities};

/// All that a search may read of a device, so that its result holds for any device that is equal in this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Machine {
    pub architecture: Architecture,
    pub cores: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub binding_bytes: usize,
    pub subgroup_size: Option<usize>,
    pub loop_turns: Option<usize>,
}

impl From<&Capabilities> for Machine {
    fn from(device: &Capabilities) -> Self {
        let Capabilities { architecture, threads, shared_bytes, subgroup_size, loop_turns, .. } =
            *device;
        Self {
            architecture,
            cores: device.cores_or_guess(),
            threads,
            shared_bytes,
            binding_bytes: device.binding_bytes,
            subgroup_size,
            loop_turns,
        }
    }
}

/// For a function of its key alone.
pub(crate) struct Memo<K, V>(RwLock<FxHashMap<K, V>>);

impl<K: Copy + Eq + Hash, V: Copy> Memo<K, V> {
    /// It starts anew when it holds this many, which is some megabytes.
    const MOST: usize = 50_000;

    pub const fn new() -> Self {
        Self(RwLock::new(FxHashMap::with_hasher(FxBuildHasher)))
    }

    pub fn get(&self, key: K, search: impl FnOnce() -> V) -> V {
        if let Some(&found) = self.0.read().get(&key) {
            return found;
        }
        let (value, mut all) = (search(), self.0.write());
        if all.len() >= Self::MOST {
            all.clear();
        }
        all.insert(key, value);
        value
    }
}

#[cfg(test)]
impl<K: Copy + Eq + Hash, V: Copy> Memo<K, V> {
    pub fn asked(&self) -> Vec<K> {
        self.0.read().keys().copied().collect()
    }

    /// Gives `value` in place of the search's result, while `record` runs.
    pub fn forcing<T>(&self, key: K, value: V, record: impl FnOnce() -> T) -> T {
        self.0.write().insert(key, value);
        let result = record();
        self.0.write().remove(&key);
        result
    }
}

/// The cheapest few, since the choice is among those, and a few more of up to three times the cost.
#[cfg(test)]
pub(crate) fn worth_timing<T: Copy + PartialEq>(
    mut plans: Vec<T>,
    cycles: impl Fn(&T) -> usize,
) -> Vec<T> {
    const CHEAPEST: usize = 7;
    const OTHERS: usize = 3;
    plans.sort_by_key(&cycles);
    plans.dedup();
    let most = plans.first().map_or(0, |cheapest| 3 * cycles(cheapest));
    plans.retain(|plan| cycles(plan) <= most);
    let (cheapest, others) = plans.split_at(CHEAPEST.min(plans.len()));
    let others = others.iter().rev().step_by(others.len().div_ceil(OTHERS).max(1));
    cheapest.iter().chain(others).copied().collect()
}
