//! LSTM, GRU and the plain RNN, through the public API and whatever tiles the planner picks.

pub mod dropout_masks;
mod edges;
mod hand_over;
mod large_steps;
mod model;
mod padding;
mod planner;
mod refusals;
mod sequences;
mod streaming;
mod variants;
mod weights;

use vkseq::ops::{Cell, RecurrentPath, Reset, SweepPlan, Update};

const PATHS: [RecurrentPath; 3] =
    [RecurrentPath::Stepwise, RecurrentPath::OneWorkgroup, RecurrentPath::Resident];

/// The cells whose step is one product, which every path can run.
const FUSED_CELLS: [Cell; 5] =
    [Cell::Lstm, Cell::GRU, Cell::Gru(Reset::After, Update::TakesNew), Cell::Tanh, Cell::Relu];

fn holds_a_part(sweep: &SweepPlan) -> bool {
    sweep.reason.starts_with("a part of the weights")
}
