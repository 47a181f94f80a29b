//! A step as a list of stages. This and `cells.wgsl` are all that tells one cell from another.
//!
//! A stage takes sums over the messages of the stage before it, applies a cell's arithmetic and
//! leaves messages for the next. The last one's messages are the hidden state, which the first one
//! reads in the next step. The backward pass visits the same stages in reverse.

use std::ops::Range;

use vkseq_shaders::recurrent::forward as kernel;

use super::{Cell, CellWeights, Recurrent, RecurrentShape, Reset};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sums {
    /// A product with the rows of `weight_hh` from this gate on.
    Hidden {
        first_gate: usize,
    },
    Projection,
    Norm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stage {
    pub sums: Sums,
    /// The number by which kernels know the arithmetic.
    pub cell: usize,
    pub gates: usize,
    pub units: usize,
    /// The width of the messages that it reads.
    pub inbox: usize,
}

pub(super) fn stages(shape: &RecurrentShape, options: &Recurrent<'_>) -> Vec<Stage> {
    let output = shape.output();
    let gated = |cell, gates: Range<usize>| Stage {
        sums: Sums::Hidden { first_gate: gates.start },
        cell,
        gates: gates.len(),
        units: shape.hidden,
        inbox: output,
    };
    let linear = |sums, inbox| Stage { sums, cell: kernel::LINEAR, gates: 1, units: output, inbox };
    let mut stages = match options.cell {
        Cell::Lstm => vec![gated(kernel::LSTM, 0..4)],
        Cell::Gru(Reset::After, _) => vec![gated(kernel::GRU, 0..3)],
        Cell::Gru(Reset::Before, _) => {
            vec![gated(kernel::GRU_GATES, 0..2), gated(kernel::GRU_CANDIDATE, 2..3)]
        }
        Cell::Tanh => vec![gated(kernel::TANH, 0..1)],
        Cell::Relu => vec![gated(kernel::RELU, 0..1)],
    };
    stages.extend(shape.projection.map(|_| linear(Sums::Projection, shape.hidden)));
    stages.extend(options.norm_hidden.then(|| linear(Sums::Norm, output)));
    stages
}

impl Stage {
    pub fn columns(&self) -> usize {
        self.gates * self.units
    }

    /// Its rows of its matrix, and of the biases.
    pub fn rows(&self) -> Range<usize> {
        let first =
            if let Sums::Hidden { first_gate } = self.sums { first_gate * self.units } else { 0 };
        first..first + self.columns()
    }

    pub fn matrix<'w, T>(&self, weights: &'w CellWeights<T>) -> Option<&'w T> {
        match self.sums {
            Sums::Hidden { .. } => Some(&weights.weight_hh),
            Sums::Projection => weights.weight_hr.as_ref(),
            Sums::Norm => None,
        }
    }

    pub fn bias<'w, T>(&self, weights: &'w CellWeights<T>) -> Option<&'w T> {
        weights.bias_hh.as_ref().filter(|_| matches!(self.sums, Sums::Hidden { .. }))
    }
}
