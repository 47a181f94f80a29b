//! Both passes of a recurrent stack.

use super::{Tensors, gradient};
use crate::graph::ir::LayerInputs;
use crate::ops::{self, Gradient, Recurrence, Recurrent, RecurrentGradients, Saved, State};
use crate::{DType, Recorder, Result};

pub fn forward(
    rec: &mut Recorder,
    options: Recurrent<'static>,
    inputs: Tensors<'_>,
    outputs: Tensors<'_>,
    saved: Option<&mut Saved>,
) -> Result<()> {
    let LayerInputs { x, lengths, hidden, cell, counter, weights } = unlisted(inputs);
    let first = hidden.map(|hidden| State::new(hidden, cell));
    let last = state(rec, &outputs[1..], weights[0].weight_hh.shape()[1])?;
    let dropout = options.dropout.zip(counter.as_ref());
    let dropout = dropout.map(|((rate, random), counter)| (rate, random.counter(counter)));
    let call = Recurrence::new(weights, options.dropout(dropout))
        .input(&x)
        .lengths(lengths.as_ref())
        .first_state(first.as_ref())
        .last_state(last.as_ref())
        .saved(saved);
    outputs[0].iter().fold(call, Recurrence::output).record(rec)
}

pub fn backward(
    rec: &mut Recorder,
    saved: &Saved,
    inputs: Tensors<'_>,
    d_results: Tensors<'_>,
    d_inputs: Tensors<'_>,
) -> Result<()> {
    let LayerInputs { x, weights, .. } = unlisted(inputs);
    let d_last = state(rec, &d_results[1..], weights[0].weight_hh.shape()[1])?;
    if let (Some(d_last), None) = (&d_last, &d_results[1]) {
        ops::fill(rec, &d_last.hidden, 0u8)?;
    }
    let targets = inputs.iter().zip(d_inputs).map(|(input, d)| input.as_ref().map(|_| gradient(d)));
    let d = unlisted(&Vec::from_iter(targets));
    let [hidden, cell] = [d.hidden, d.cell].map(|part| part.unwrap_or(Gradient::Skip));
    let gradients = RecurrentGradients { x: d.x, hidden, cell, weights: &d.weights };
    ops::recurrent_backward(
        rec,
        &x,
        &weights,
        saved,
        d_results[0].as_ref(),
        d_last.as_ref(),
        &gradients,
    )
}

fn unlisted<T: Clone>(list: &[Option<T>]) -> LayerInputs<T> {
    LayerInputs::unlisted(list).expect("a recurrence has the inputs of a layer")
}

/// From a hidden and a cell state. Beside a lone cell state, the hidden one is scratch of this width.
fn state(rec: &mut Recorder, parts: Tensors<'_>, width: usize) -> Result<Option<State>> {
    let hidden = match (&parts[0], &parts[1]) {
        (None, Some(cell)) => {
            Some(rec.scratch(DType::F32, &[cell.shape()[0], cell.shape()[1], width])?)
        }
        (hidden, _) => hidden.clone(),
    };
    Ok(hidden.map(|hidden| State::new(hidden, parts[1].clone())))
}
