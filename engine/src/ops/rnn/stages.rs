//! A step as the kernels see it, in either pass and for any cell: `rnn/stages.wgsl` describes it.

use std::ops::Range;

use vkseq_shaders::rnn::place::MOST_STAGES;

use super::SweepPlan;
use crate::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stage {
    /// Those whose arithmetic it does.
    pub units: usize,
    pub sums: Sums,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sums {
    /// So many for each unit, over so many messages.
    Products { gates: usize, incoming: usize },
    /// Of so many pairs of terms.
    Statistics { terms: usize },
}

impl Stage {
    pub fn has_products(&self) -> bool {
        matches!(self.sums, Sums::Products { .. })
    }

    pub fn gates(&self) -> usize {
        if let Sums::Products { gates, .. } = self.sums { gates } else { 0 }
    }

    pub fn incoming(&self) -> usize {
        if let Sums::Products { incoming, .. } = self.sums { incoming } else { 0 }
    }

    pub fn terms(&self) -> usize {
        if let Sums::Statistics { terms } = self.sums { terms } else { 0 }
    }
}

impl SweepPlan {
    /// The kernels' table with an entry for each stage that `counts`, and the first of those for all others.
    pub(super) fn table(
        &self,
        counts: fn(&Stage) -> bool,
        entries: impl Iterator<Item = usize>,
    ) -> [usize; MOST_STAGES] {
        let entries = Vec::from_iter(
            self.stages.iter().zip(entries).map(|(stage, entry)| counts(stage).then_some(entry)),
        );
        let first = entries.iter().flatten().next().copied().unwrap_or(0);
        std::array::from_fn(|stage| entries.get(stage).copied().flatten().unwrap_or(first))
    }

    pub(super) fn message_type(&self) -> DType {
        if self.side.is_some() { DType::F16 } else { DType::F32 }
    }

    /// How many messages a term of statistics takes the room of.
    pub(super) fn term_size(&self) -> usize {
        size_of::<f32>() / self.message_type().size()
    }

    /// The columns of a row of messages that each stage reads, in whole vectors or matrices. A norm may keep a word after its terms.
    pub(super) fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        self.stages.iter().scan(0, |end, stage| {
            let width = match stage.sums {
                Sums::Products { incoming, .. } => incoming,
                Sums::Statistics { terms } => (2 * terms + 1) * self.term_size(),
            };
            let start = *end;
            *end += width.next_multiple_of(self.side.unwrap_or(4));
            Some(start..*end)
        })
    }

    /// Of a row of messages, for one head.
    pub(super) fn pitch(&self) -> usize {
        self.blocks().last().map_or(0, |block| block.end)
    }
}
