use anyhow::Result;
use ndarray::s;
use vkseq::ops::{
    self, Cell, CellWeights, Gradient, Recurrence, Recurrent, RecurrentGradients, Saved, State,
};
use vkseq::{DType, Program, Recorder, Tensor};

use super::batch::Batch;
use super::scanned::{Gradients, scanned};
use crate::data::{Data, Expected, poisoned};
use crate::measure::Work;
use crate::name::Name;
use crate::reference::Stack;

/// `fwd` is the input projection and the recurrence. `train` adds the gradients of the input and of all weights.
pub fn sequence(data: &mut Data, name: &Name, cell: Cell) -> Result<Work> {
    let (rows, hidden, steps) = (name.size("b")?, name.size("h")?, name.size("t")?);
    let (input, layers) =
        (name.optional("i").unwrap_or(hidden), name.optional("l").unwrap_or(1).max(1));
    let (stack, batch) = (Stack::random(data, cell, input, hidden, layers), Batch::new(data, rows));
    let host_x = data.uniform([steps * batch.distinct, input], 1.0);
    let traces = stack.forward(&host_x, batch.distinct);

    let (weights, options) = (as_named(name, stack.upload(data)?)?, Recurrent::new(cell));
    let x = data.upload(&batch.deal(host_x.view()))?.reshape(&[steps, rows, input])?;
    let y = data.output(&[steps, rows, hidden])?;
    let length = name.optional("len").filter(|_| name.has("fwd")).map(|length| length.min(steps));
    let mut host_y = batch.deal(traces[layers - 1].y());
    host_y.slice_mut(s![length.unwrap_or(steps) * rows.., ..]).fill(0.0);
    let mut expected = vec![Expected::new("y", &y, host_y.view(), data.tolerance())];
    if name.has("fwd") && name.has("scan") {
        return scanned(cell, &weights, [&x, &y], None, expected);
    } else if name.has("fwd") {
        let lengths = length
            .map(|length| Tensor::from_slice(&data.device, &vec![length as u32; rows], &[rows]))
            .transpose()?;
        let record = move |rec: &mut Recorder| {
            Recurrence::new(&weights, options)
                .input(&x)
                .lengths(lengths.as_ref())
                .output(&y)
                .record(rec)
        };
        return Ok(Work::new(&data.device, expected, record));
    }

    let (host_d_y, counts) =
        (data.uniform([steps * batch.distinct, hidden], 1.0), batch.counts(steps));
    let (host_d_x, d_layers) = stack.backward(&traces, &host_d_y * &counts);
    let d_y = data.upload(&batch.deal(host_d_y.view()))?.reshape(y.shape())?;
    let d_x = data.output(x.shape())?;
    let d_weights = weights
        .iter()
        .map(|own| own.try_map(|_, weight| poisoned(&data.device, DType::F32, weight.shape())));
    let d_weights = d_weights.collect::<Result<Vec<_>, _>>()?;
    let tolerance = data.gradient_tolerance();
    expected.push(Expected::new(
        "d_x",
        &d_x,
        batch.deal((host_d_x / counts).view()).view(),
        tolerance,
    ));
    for (got, want) in d_weights.iter().zip(&d_layers) {
        let pairs = got.named().zip(want.arrays());
        expected.extend(pairs.map(|((name, got), want)| Expected::new(name, got, want, tolerance)));
    }
    if name.has("scan") {
        let gradients = Gradients { d_y: &d_y, d_x: &d_x, d_weights: &d_weights };
        return scanned(cell, &weights, [&x, &y], Some(gradients), expected);
    }
    Ok(Work::new(&data.device, expected, move |rec| {
        let mut saved = Saved::default();
        Recurrence::new(&weights, options).input(&x).output(&y).saved(&mut saved).record(rec)?;
        let targets =
            d_weights.iter().map(|own| own.try_map(|_, tensor| Ok(Gradient::Set(tensor))));
        let targets = targets.collect::<Result<Vec<_>, _>>()?;
        let gradients = RecurrentGradients::default().x(Gradient::Set(&d_x)).weights(&targets);
        ops::recurrent_backward(rec, &x, &weights, &saved, Some(&d_y), None, &gradients)
    }))
}

/// Stored the other way round, or frozen, where the row's name says so.
fn as_named(name: &Name, weights: Vec<CellWeights>) -> vkseq::Result<Vec<CellWeights>> {
    let store = |_, weight: &Tensor| {
        let flips = name.has("transposed") && weight.shape().len() == 2;
        let flipped = |tensor: &Tensor| tensor.transpose(0, -isize::from(flips));
        let source = flipped(weight)?;
        let stored = Tensor::empty(weight.device(), weight.dtype(), source.shape())?;
        weight.device().run(|rec| ops::copy(rec, &source, &stored))?;
        flipped(&if name.has("frozen") { stored.frozen()? } else { stored })
    };
    weights.iter().map(|own| own.try_map(store)).collect()
}

/// Floats from the host, one LSTM step, and floats back. An `easy` row has ordinary tensors, and records each step with `Device::run`.
pub fn stream(data: &mut Data, name: &Name) -> Result<Work> {
    const CHECKED_STEPS: usize = 5;
    let (rows, hidden) = (name.size("b")?, name.size("h")?);
    let stack = Stack::random(data, Cell::Lstm, hidden, hidden, 1);
    let frames = data.uniform([CHECKED_STEPS * rows, hidden], 1.0);
    let traces = stack.forward(&frames, rows);
    let frames = Vec::from_iter(frames.iter().map(|&value| value as f32));

    let (device, weights) = (&data.device, stack.upload(data)?);
    let is_easy = name.has("easy");
    let allocate = if is_easy { Tensor::empty } else { Tensor::mapped };
    let frame = || allocate(device, DType::F32, &[rows, hidden]);
    let zeros = || Tensor::zeros(device, DType::F32, &[1, rows, hidden]);
    let (x, y, state) = (frame()?, frame()?, State::new(zeros()?, Some(zeros()?)));
    let expected = Expected::new(
        "y",
        &y,
        traces[0].y().slice(s![(CHECKED_STEPS - 1) * rows.., ..]),
        data.tolerance(),
    );
    let (input, output) = (x.clone(), y.clone());
    let step = move |rec: &mut Recorder| {
        Recurrence::new(&weights, Recurrent::new(Cell::Lstm))
            .input(&x)
            .output(&y)
            .state(&state)
            .record(rec)
    };
    let (first_frame, work) =
        (frames[..input.len()].to_vec(), Work::new(device, [expected], step.clone()));
    let exchange = move |program: &Program, frames: &[f32]| {
        frames.chunks(input.len()).try_for_each(|frame| {
            input.write(frame)?;
            if is_easy {
                input.device().run(&step)?
            } else {
                drop(program.submit()?)
            }
            output.to_vec::<f32>().map(drop)
        })
    };
    let first_run = exchange.clone();
    Ok(Work {
        first_run: Some(Box::new(move |program| Ok(first_run(program, &frames)?))),
        round_trip: Some(Box::new(move |program| Ok(exchange(program, &first_frame)?))),
        ..work
    })
}
