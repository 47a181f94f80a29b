use anyhow::{Result, bail};
use vkseq::ops::{
    self, Cell, CellWeights, Recurrence, Recurrent, RecurrentGradients, Reset, Saved, State, Update,
};
use vkseq::{DType, Recorder, Tensor};

use super::{Attributes, Operands};

pub fn lstm(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    stack(rec, case, attributes, Cell::Lstm)
}

pub fn gru(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let reset =
        attributes.choice("reset", &[("after", Reset::After), ("before", Reset::Before)])?;
    let updates = [("keeps_old", Update::KeepsOld), ("takes_new", Update::TakesNew)];
    let update = attributes.choice("update", &updates)?;
    stack(rec, case, attributes, Cell::Gru(reset, update))
}

pub fn rnn(rec: &mut Recorder, case: &mut Operands, attributes: &mut Attributes) -> Result<()> {
    let cell = attributes.choice("activation", &[("tanh", Cell::Tanh), ("relu", Cell::Relu)])?;
    stack(rec, case, attributes, cell)
}

fn stack(
    rec: &mut Recorder,
    case: &mut Operands,
    attributes: &mut Attributes,
    cell: Cell,
) -> Result<()> {
    let (x, lengths) = (case.input("x")?, case.optional("lengths"));
    let options = Recurrent::new(cell)
        .bidirectional(case.has("weight_ih_l0_reverse") || case.has("weight_hh_l0_reverse"))
        .batch_first(attributes.flag("batch_first")?)
        .reverse(attributes.flag("reverse")?)
        .norm_hidden(attributes.flag("norm_hidden")?)
        .coupled_gates(attributes.flag("coupled_gates")?)
        .clip(attributes.take::<f32>("clip")?)
        .gate_activation(attributes.optional_activation("gate_activation")?)
        .candidate_activation(attributes.optional_activation("candidate_activation")?)
        .output_activation(attributes.optional_activation("output_activation")?)
        .lengths(lengths.as_ref())
        .precision(case.session.precision)
        .path(case.session.path);
    let suffixes = suffixes(case, options.bidirectional);
    let weights =
        suffixes.iter().map(|suffix| weights(case, suffix)).collect::<Result<Vec<_>>>()?;

    let &[outer, inner, _] = x.shape() else {
        bail!("`x` has shape {:?}; expected [steps, batch, input]", x.shape());
    };
    let &[rows, width] = weights[0].weight_hh.shape() else {
        bail!("`weight_hh_l0` has shape {:?}; expected a matrix", weights[0].weight_hh.shape());
    };
    let batch = if options.batch_first { outer } else { inner };
    let directions = 1 + usize::from(options.bidirectional);
    let y = case.output("y", x.dtype(), &[outer, inner, directions * width])?;
    let h_n = case.output("h_n", DType::F32, &[weights.len(), batch, width])?;
    let c_n = (cell == Cell::Lstm)
        .then(|| case.output("c_n", DType::F32, &[weights.len(), batch, rows / 4]));
    let last = State::new(h_n, c_n.transpose()?);

    let (h0, c0) = (case.optional("h0"), case.optional("c0"));
    let first = state(h0.clone(), c0.clone(), &last)?;
    let d_y = case.optional("d_y");
    let d_last = state(case.optional("d_h_n"), case.optional("d_c_n"), &last)?;
    let mut saved = (d_y.is_some() || d_last.is_some()).then(Saved::default);
    let call = Recurrence::new(&weights, options).input(&x).output(&y).saved(saved.as_mut());
    call.first_state(first.as_ref()).last_state(&last).record(rec)?;
    let Some(saved) = saved else { return Ok(()) };

    let (d_x, d_h0, d_c0) =
        (case.gradient("x", &x)?, case.gradient("h0", &h0)?, case.gradient("c0", &c0)?);
    let outputs = weights.iter().zip(&suffixes).map(|(own, suffix)| {
        own.try_map(|role, weight| case.gradient(&format!("{role}{suffix}"), weight))
    });
    let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    let d_weights = outputs.iter().map(|own| own.try_map(|_, output| Ok(output.set())));
    let d_weights = d_weights.collect::<Result<Vec<_>, _>>()?;
    let gradients = RecurrentGradients::default()
        .x(d_x.set())
        .hidden(d_h0.set())
        .cell(d_c0.set())
        .weights(&d_weights);
    Ok(ops::recurrent_backward(
        rec,
        &x,
        &weights,
        &saved,
        d_y.as_ref(),
        d_last.as_ref(),
        &gradients,
    )?)
}

/// What the names of each direction of each layer end in.
fn suffixes(case: &Operands, bidirectional: bool) -> Vec<String> {
    let directions = &["", "_reverse"][..1 + usize::from(bidirectional)];
    let layers = (0..).take_while(|&layer| layer == 0 || case.has(&format!("weight_ih_l{layer}")));
    layers.flat_map(|layer| directions.iter().map(move |end| format!("_l{layer}{end}"))).collect()
}

fn weights(case: &mut Operands, suffix: &str) -> Result<CellWeights> {
    let name = |role: &str| format!("{role}{suffix}");
    let mut weights =
        CellWeights::new(case.input(&name("weight_ih"))?, case.input(&name("weight_hh"))?);
    weights.bias_ih = case.optional(&name("bias_ih"));
    weights.bias_hh = case.optional(&name("bias_hh"));
    weights.weight_hr = case.optional(&name("weight_hr"));
    weights.peepholes = case.optional(&name("peepholes"));
    Ok(weights)
}

/// A case may give a cell state and leave the hidden one to be zero.
fn state(hidden: Option<Tensor>, cell: Option<Tensor>, like: &State) -> Result<Option<State>> {
    let zeros = || Tensor::zeros(like.hidden.device(), DType::F32, like.hidden.shape());
    Ok(match (hidden, cell) {
        (None, None) => None,
        (hidden, cell) => Some(State::new(hidden.map_or_else(zeros, Ok)?, cell)),
    })
}
