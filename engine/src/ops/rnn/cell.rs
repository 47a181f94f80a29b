//! What tells one cell from another, besides its arithmetic in `rnn/cells/`.
//!
//! A layer's step is a list of parts: the cell's own, then any projection and any norm. Each is a stage of the forward
//! pass. The backward pass visits them in reverse.

use std::ops::Range;

use vkseq_shaders::rnn::cell as kernel;

use super::stages::{Stage, Sums};
use super::{Cell, CellWeights, Recurrent, RecurrentShape, Reset, Update};
use crate::Capabilities;
use crate::ops::Activation;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Description {
    /// What labels and errors call its forward and its backward pass.
    pub names: [&'static str; 2],
    /// The rows of weights that a unit has, up to 4.
    pub gates: usize,
    /// The kernels' number for it.
    pub arithmetic: usize,
    /// The first gate of each of its stages.
    pub stages: &'static [usize],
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
    arithmetic: kernel::PLAIN,
    stages: &[0],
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
                arithmetic: kernel::LSTM,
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
                arithmetic: if matches!(reset, Reset::After) {
                    kernel::GRU
                } else {
                    kernel::EARLY_RESET_GRU
                },
                stages: if matches!(reset, Reset::After) { &[0] } else { &[0, 2] },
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
enum Kind {
    /// A product with the rows of `weight_hh` from this gate on.
    Hidden {
        first_gate: usize,
    },
    Projection,
    Norm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Part {
    kind: Kind,
    gates: usize,
    units: usize,
    /// The width of the messages that it reads.
    incoming: usize,
}

pub(super) fn parts(shape: &RecurrentShape, options: &Recurrent<'_>) -> Vec<Part> {
    let (cell, output) = (options.cell.description(), shape.output());
    let ends = cell.stages[1..].iter().chain([&cell.gates]);
    let of_cell = cell.stages.iter().zip(ends).map(|(&first_gate, end)| Part {
        kind: Kind::Hidden { first_gate },
        gates: end - first_gate,
        units: shape.hidden,
        incoming: output,
    });
    let linear = |kind, incoming| Part { kind, gates: 1, units: output, incoming };
    let projection = shape.projection.map(|_| linear(Kind::Projection, shape.hidden));
    let norm = options.norm_hidden.then(|| linear(Kind::Norm, output));
    of_cell.chain(projection).chain(norm).collect()
}

/// The part whose sums a stage of the backward pass takes back, and likewise the stage of a part. The first stage takes
/// those of the step after it.
pub(super) fn mirrored(place: usize, count: usize) -> usize {
    (count - place) % count
}

/// What the kernels are told of the cell of a layer with these weights.
pub(super) fn arithmetic(
    device: &Capabilities,
    options: &Recurrent<'_>,
    weights: &CellWeights,
) -> kernel::Arguments {
    let cell = options.cell.description();
    let gate = options.gate_activation.unwrap_or(Activation::Sigmoid);
    let output = options.output_activation.unwrap_or(Activation::Tanh);
    let usual_candidate = cell.candidate.unwrap_or(Activation::Tanh);
    let candidate = options.candidate_activation.unwrap_or(usual_candidate);
    let are_usual =
        [gate, candidate, output] == [Activation::Sigmoid, usual_candidate, Activation::Tanh];
    let is_rough = cell.candidate.is_none() && candidate == Activation::Tanh;
    let [gate, candidate, output] = [gate, candidate, output].map(Activation::arguments);
    kernel::Arguments {
        arithmetic: cell.arithmetic,
        gates: cell.gates,
        saved: cell.saved,
        has_cell_state: cell.has_cell_state,
        reads_hidden: cell.reads_hidden,
        input_gradients: if cell.has_input_gradient { cell.gates } else { 0 },
        peepholes: if weights.peepholes.is_some() { cell.peepholes } else { 0 },
        takes_new: cell.takes_new,
        coupled: cell.may_couple && options.coupled_gates,
        other_activations: !(are_usual && options.clip.is_none()),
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

impl Part {
    pub fn forward(&self) -> Stage {
        self.stage(self.units, self.gates, self.incoming)
    }

    pub fn backward(&self) -> Stage {
        self.stage(self.incoming, 1, self.gates * self.units)
    }

    fn stage(&self, units: usize, gates: usize, incoming: usize) -> Stage {
        let sums = match self.kind {
            Kind::Norm => Sums::Statistics { terms: units },
            _ => Sums::Products { gates, incoming },
        };
        Stage { units, sums }
    }

    /// Its rows of its matrix, and of the biases.
    pub fn rows(&self) -> Range<usize> {
        let first =
            if let Kind::Hidden { first_gate } = self.kind { first_gate * self.units } else { 0 };
        first..first + self.gates * self.units
    }

    pub fn matrix<'w, T>(&self, weights: &'w CellWeights<T>) -> Option<&'w T> {
        match self.kind {
            Kind::Hidden { .. } => Some(&weights.weight_hh),
            Kind::Projection => weights.weight_hr.as_ref(),
            Kind::Norm => None,
        }
    }

    pub fn bias<'w, T>(&self, weights: &'w CellWeights<T>) -> Option<&'w T> {
        weights.bias_hh.as_ref().filter(|_| matches!(self.kind, Kind::Hidden { .. }))
    }
}
