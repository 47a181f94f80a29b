use crate::ops::{Precision, RecurrentPath};

/// How a graph runs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GraphOptions {
    /// How all products are multiplied, besides those whose layers ask for f16 themselves.
    pub precision: Precision,
    /// Runs recurrences on this path wherever it can run, in place of the fastest.
    pub path: Option<RecurrentPath>,
    /// On by default. Without it each node that is no view has dispatches and memory of its own, for debugging.
    pub fusion: bool,
    /// Whether dropout drops, and batch norms take and keep the statistics of the batch. By default they do in a
    /// graph that derives a gradient, and in no other.
    pub training: Option<bool>,
    /// Of dropout. By default each graph of a device draws other masks, the same in every run of the program.
    pub seed: Option<u64>,
}

setters!(GraphOptions { precision: Precision, fusion: bool; path: Option<RecurrentPath>, training: Option<bool>, seed: Option<u64> });

impl Default for GraphOptions {
    fn default() -> Self {
        Self {
            precision: Precision::default(),
            path: None,
            fusion: true,
            training: None,
            seed: None,
        }
    }
}
