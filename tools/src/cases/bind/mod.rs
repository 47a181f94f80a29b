//! Each operation of a case file, as calls of the library.
//!
//! A binding takes its inputs, makes its outputs and records. Where the case has the gradient of
//! an output, it records the backward pass too.

mod embedding;
mod recurrent;
mod tensors;

use anyhow::{Context, Result};
use vkseq::Recorder;

use super::attributes::Attributes;
use super::operands::Operands;

type Binding = fn(&mut Recorder, &mut Operands, &mut Attributes) -> Result<()>;

const BINDINGS: [(&str, Binding); 15] = [
    ("argmax", tensors::argmax),
    ("assign", tensors::assign),
    ("cross_entropy", tensors::cross_entropy),
    ("embedding", embedding::lookup),
    ("embedding_bag", embedding::bag),
    ("embedding_sgd", embedding::sgd),
    ("fused", tensors::fused),
    ("gru", recurrent::gru),
    ("layer_norm", tensors::layer_norm),
    ("linear", tensors::linear),
    ("lstm", recurrent::lstm),
    ("materialize", tensors::materialize),
    ("rnn", recurrent::rnn),
    ("scan", tensors::scan),
    ("softmax", tensors::softmax),
];

pub fn record(
    operation: &str,
    rec: &mut Recorder,
    operands: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (_, binding) = BINDINGS.iter().find(|(name, _)| *name == operation).with_context(|| {
        let names = BINDINGS.map(|(name, _)| name).join(", ");
        format!("there is no operation {operation:?}; expected one of {names}")
    })?;
    binding(rec, operands, attributes)
}
