//! Each operation of a case file, as calls of the library.
//!
//! A binding takes its inputs, makes its outputs and records. Where the case has the gradient of
//! an output, it records the backward pass too.

mod embedding;
mod indexed;
mod losses;
mod matrix_state;
mod recurrent;
mod tensors;
mod windows;

use anyhow::{Context, Result};
use vkseq::Recorder;

use super::attributes::Attributes;
use super::operands::Operands;

type Binding = fn(&mut Recorder, &mut Operands, &mut Attributes) -> Result<()>;

const BINDINGS: [(&str, Binding); 34] = [
    ("argmax", indexed::argmax),
    ("assign", tensors::assign),
    ("attention", tensors::attention),
    ("bce", losses::bce),
    ("conv", windows::conv),
    ("cross_entropy", losses::cross_entropy),
    ("ctc", losses::ctc),
    ("ctc_decode", losses::ctc_decode),
    ("dft", windows::dft),
    ("embedding", embedding::lookup),
    ("embedding_bag", embedding::bag),
    ("embedding_sgd", embedding::sgd),
    ("fused", tensors::fused),
    ("gather", indexed::gather),
    ("group_norm", tensors::group_norm),
    ("gru", recurrent::gru),
    ("layer_norm", tensors::layer_norm),
    ("length_mask", losses::length_mask),
    ("linear", tensors::linear),
    ("linear_recurrence", tensors::linear_recurrence),
    ("lstm", recurrent::lstm),
    ("materialize", tensors::materialize),
    ("matmul", tensors::matmul),
    ("matrix_recurrence", matrix_state::matrix_recurrence),
    ("mse", losses::mse),
    ("pad", indexed::pad),
    ("pool", windows::pool),
    ("reduce", tensors::reduce),
    ("rnn", recurrent::rnn),
    ("scan", tensors::scan),
    ("scatter", indexed::scatter),
    ("softmax", tensors::softmax),
    ("stft", windows::stft),
    ("top_k", indexed::top_k),
];

pub fn record(
    operation: &str,
    rec: &mut Recorder,
    operands: &mut Operands,
    attributes: &mut Attributes,
) -> Result<()> {
    let (_, binding) = BINDINGS.iter().find(|(name, _)| *name == operation).with_context(|| {
        let names = BINDINGS.map(|(name, _)| name).join(", ");
        format!("there is no operation {operation:?}; expected onnx or one of {names}")
    })?;
    binding(rec, operands, attributes)
}
