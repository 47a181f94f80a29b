//! What tells one cell from another, besides its arithmetic in `rnn/cells/`.
//!
//! A step is a list of stages. Each takes sums over the messages of the stage before it, applies some
//! arithmetic and leaves messages for the next. The last one's messages are the hidden state, which
//! the first one reads in the next step. The backward pass visits the same stages in reverse.

use std::ops::Range;

use vkseq_shaders::rnn::cell as kernel;

use super::{Cell, CellWeights, Recurrent, RecurrentShape, Reset, Update};
use crate::Capabilities;
use crate::ops::Activation;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Description {
    /// What labels and errors call its forward and its backward pass.
    pub names: [&'static str; 2],
    /// The rows of weights that a unit has, up to 4.
    pub gates: usize,
    /// For each stage, the kernels' number for its arithmetic and the gates whose sums it takes.
    pub stages: &'static [(usize, Range<usize>)],
    /// The values, up to 4, that a unit saves in a step for the backward pass.
    pub saved: usize,
    /// Whether a unit has a second state, which no other unit sees.
    pub has_cell_state: bool,
    /// Whether the arithmetic reads the unit's old hidden state.
    pub reads_hidden: bool,
    /// Whether a gate's products with the input and with the hidden state have different gradients,
    /// or are taken in different stages.
    pub has_input_gradient: bool,
    /// The weights of its own that a unit may have, up to 4.
    pub peepholes: usize,
    /// The candidate's activation, if it is not the gates' quick tanh.
    pub candidate: Option<Activation>,
    /// Whether it may have a projection, and coupled gates.
    pub may_project: bool,
    pub may_couple: bool,
    pub takes_new: bool,
}

const PLAIN: Description = Description {
    names: ["rnn", "rnn_backward"],
    gates: 1,
    stages: &[(kernel::PLAIN, 0..1)],
    saved: 1,
    has_cell_state: false,
    reads_hidden: false,
    has_input_gradient: false,
    peepholes: 0,
    candidate: None,
    may_project: false,
    may_couple: false,
    takes_new: false,
};

impl Cell {
    pub(crate) const fn description(self) -> Description {
        match self {
            Self::Lstm => Description {
                names: ["lstm", "lstm_backward"],
                gates: 4,
                stages: &[(kernel::LSTM, 0..4)],
                saved: 4,
                has_cell_state: true,
                peepholes: 3,
                may_project: true,
                may_couple: true,
                ..PLAIN
            },
            Self::Gru(reset, update) => Description {
                names: ["gru", "gru_backward"],
                gates: 3,
                stages: match reset {
                    Reset::After => &[(kernel::GRU, 0..3)],
                    Reset::Before => &[(kernel::GRU_GATES, 0..2), (kernel::GRU_CANDIDATE, 2..3)],
                },
                saved: 4,
                reads_hidden: true,
                has_input_gradient: true,
                takes_new: matches!(update, Update::TakesNew),
                ..PLAIN
            },
            Self::Tanh => Description { candidate: Some(Activation::Tanh), ..PLAIN },
            Self::Relu => Description { candidate: Some(Activation::Relu), ..PLAIN },
        }
    }
}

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
    arithmetic: usize,
    pub gates: usize,
    pub units: usize,
    /// The width of the messages that it reads.
    pub incoming: usize,
}

/// The cell's own, then any projection and any norm.
pub(super) fn stages(shape: &RecurrentShape, options: &Recurrent<'_>) -> Vec<Stage> {
    let output = shape.output();
    let own = options.cell.description().stages.iter().map(|(arithmetic, gates)| Stage {
        sums: Sums::Hidden { first_gate: gates.start },
        arithmetic: *arithmetic,
        gates: gates.len(),
        units: shape.hidden,
        incoming: output,
    });
    let linear = |sums, incoming| Stage {
        sums,
        arithmetic: kernel::LINEAR,
        gates: 1,
        units: output,
        incoming,
    };
    let projection = shape.projection.map(|_| linear(Sums::Projection, shape.hidden));
    own.chain(projection).chain(options.norm_hidden.then(|| linear(Sums::Norm, output))).collect()
}

impl Stage {
    /// That of a cell of formulas.
    pub fn of_formulas(gates: usize, units: usize, incoming: usize) -> Self {
        Self {
            sums: Sums::Hidden { first_gate: 0 },
            arithmetic: kernel::LINEAR,
            gates,
            units,
            incoming,
        }
    }

    /// What the kernels are told of it, for a layer with these weights.
    pub fn arguments(
        &self,
        device: &Capabilities,
        options: &Recurrent<'_>,
        weights: &CellWeights,
    ) -> kernel::Arguments {
        let (cell, first_gate) = match self.sums {
            Sums::Hidden { first_gate } => (options.cell.description(), first_gate),
            Sums::Projection | Sums::Norm => (Description { saved: 0, ..PLAIN }, 0),
        };
        let gate = options.gate_activation.unwrap_or(Activation::Sigmoid);
        let output = options.output_activation.unwrap_or(Activation::Tanh);
        let usual_candidate = cell.candidate.unwrap_or(Activation::Tanh);
        let candidate = options.candidate_activation.unwrap_or(usual_candidate);
        let are_usual =
            [gate, candidate, output] == [Activation::Sigmoid, usual_candidate, Activation::Tanh];
        let is_rough = cell.candidate.is_none() && candidate == Activation::Tanh;
        let [gate, candidate, output] = [gate, candidate, output].map(Activation::arguments);
        kernel::Arguments {
            arithmetic: self.arithmetic,
            gates: self.gates,
            saved: cell.saved,
            has_cell_state: cell.has_cell_state,
            reads_hidden: cell.reads_hidden,
            input_gradients: if cell.has_input_gradient { cell.gates } else { 0 },
            peepholes: if weights.peepholes.is_some() { cell.peepholes } else { 0 },
            follows: first_gate > 0,
            is_followed: first_gate + self.gates < cell.gates,
            takes_new: cell.takes_new,
            coupled: cell.may_couple && options.coupled_gates,
            other_activations: cell.saved > 0 && !(are_usual && options.clip.is_none()),
            tests_nan: !device.architecture.exp_keeps_nan,
            clip: options.clip.unwrap_or(0.0),
            gate: gate.activation,
            gate_alpha: gate.alpha,
            gate_beta: gate.beta,
            candidate: if is_rough { kernel::ROUGH_TANH } else { candidate.activation },
            candidate_alpha: candidate.alpha,
            candidate_beta: candidate.beta,
            output: output.activation,
            output_alpha: output.alpha,
            output_beta: output.beta,
        }
    }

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
