use anyhow::Result;
use ndarray::{Array1, Array2, Array3, ArrayView2, Axis, s};
use vkseq::ops::{self, Ctc, Gradient};

use crate::data::{Data, Expected};
use crate::measure::Work;
use crate::name::Name;

/// The loss and its gradient from logits, with a label for every five steps.
pub fn loss(data: &mut Data, name: &Name) -> Result<Work> {
    let (batch, steps, classes) = (name.size("b")?, name.size("t")?, name.size("v")?.max(2));
    let (logits, width) = (data.uniform([steps, batch, classes], 1.0), steps / 5);
    let labels =
        Vec::from_iter(data.ids(batch * width, classes - 1).into_iter().map(|label| label + 1));
    let (mut losses, mut gradients) = (Array1::zeros(batch), Array3::zeros(logits.dim()));
    for row in 0..batch {
        let (loss, gradient) =
            of_row(logits.slice(s![.., row, ..]), &labels[row * width..][..width]);
        losses[row] = loss;
        gradients.slice_mut(s![.., row, ..]).assign(&gradient);
    }
    let (y, d_logits) = (data.output(&[batch])?, data.output(logits.shape())?);
    let expected = [
        Expected::new("losses", &y, losses.view(), data.tolerance()),
        Expected::new("d_logits", &d_logits, gradients.view(), data.gradient_tolerance()),
    ];
    let (logits, targets) =
        (data.upload(&logits)?, data.upload_ids(&labels)?.reshape(&[batch, width])?);
    Ok(Work::new(&data.device, expected, move |rec| {
        ops::ctc(rec, &logits, &targets, &y, Gradient::Set(&d_logits), &Ctc::default())
    }))
}

fn of_row(logits: ArrayView2<f64>, labels: &[usize]) -> (f64, Array2<f64>) {
    let logs = &logits - &logits.exp().sum_axis(Axis(1)).ln().insert_axis(Axis(1));
    let states = Vec::from_iter(labels.iter().flat_map(|&label| [0, label]).chain([0]));
    let beginnings = paths(logs.view(), &states);
    let ends = paths(logs.slice(s![..;-1, ..]), &Vec::from_iter(states.iter().rev().copied()));
    let total = sum_of_logs(beginnings.row(logs.nrows() - 1).iter().rev().take(2).copied());
    let mut gradient = logs.exp();
    for ((step, state), through) in (beginnings + ends.slice(s![..;-1, ..;-1])).indexed_iter() {
        gradient[[step, states[state]]] -= (through - logs[[step, states[state]]] - total).exp();
    }
    (-total, gradient)
}

/// The logarithm of the chance of being in each state after each step.
fn paths(logs: ArrayView2<f64>, states: &[usize]) -> Array2<f64> {
    let mut all = Array2::from_elem((logs.nrows(), states.len()), f64::MIN);
    for (step, state) in ndarray::indices(all.dim()) {
        let reach = if state >= 2 && states[state] != states[state - 2] { 2 } else { state.min(1) };
        let before = match step {
            0 if state < 2 => 0.0,
            0 => f64::MIN,
            _ => sum_of_logs((state - reach..=state).map(|from| all[[step - 1, from]])),
        };
        all[[step, state]] = before + logs[[step, states[state]]];
    }
    all
}

fn sum_of_logs(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = terms.clone().fold(f64::MIN, f64::max);
    largest + terms.map(|term| (term - largest).exp()).sum::<f64>().ln()
}
