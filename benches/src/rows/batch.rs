use ndarray::{Array2, ArrayView2, Axis};

use crate::data::Data;

/// Deals a few distinct sequences to the rows of a batch at random. The reference then runs only
/// those few, and every row is checked all the same.
pub struct Batch {
    pub distinct: usize,
    dealt: Vec<usize>,
}

impl Batch {
    pub fn new(data: &mut Data, rows: usize) -> Self {
        let distinct = rows.min(3);
        Self { distinct, dealt: (0..distinct).chain(data.ids(rows - distinct, distinct)).collect() }
    }

    /// For each step and row of the batch, its place among the steps of the distinct sequences.
    pub fn places(&self, steps: usize) -> Vec<usize> {
        (0..steps)
            .flat_map(|step| self.dealt.iter().map(move |own| step * self.distinct + own))
            .collect()
    }

    /// From `[steps * distinct, width]` to `[steps * rows, width]`.
    pub fn deal(&self, sequences: ArrayView2<f64>) -> Array2<f64> {
        sequences.select(Axis(0), &self.places(sequences.nrows() / self.distinct))
    }

    /// How many rows hold each, as `[steps * distinct, 1]`.
    pub fn counts(&self, steps: usize) -> Array2<f64> {
        let count = |own| self.dealt.iter().filter(|&&dealt| dealt == own).count() as f64;
        Array2::from_shape_fn([steps * self.distinct, 1], |(place, _)| count(place % self.distinct))
    }
}
