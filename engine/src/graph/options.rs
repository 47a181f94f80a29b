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
}

setters!(GraphOptions { precision: Precision, fusion: bool; path: Option<RecurrentPath> });

impl Default for GraphOptions {
    fn default() -> Self {
        Self { precision: Precision::default(), path: None, fusion: true }
    }
}
