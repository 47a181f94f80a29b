//! `LSTM`, `GRU` and `RNN`, with their gates put into vkseq's order.

use std::ops::Range;

use vkseq::graph::import::{Checked, Layer, Value, bail, ensure};
use vkseq::ops::{Activation, Cell, CellWeights, Recurrent, Reset, Update};

use super::Call;
use super::quantised::centred;
use crate::ElementType;

pub fn layer(call: &Call<'_>, cell: Cell) -> Checked<Vec<Value>> {
    with_weights(call, cell, [call.input(1)?, call.input(2)?])
}

pub fn gru(call: &Call<'_>) -> Checked<Vec<Value>> {
    layer(
        call,
        Cell::Gru(
            if call.flag("linear_before_reset", false)? { Reset::After } else { Reset::Before },
            Update::KeepsOld,
        ),
    )
}

/// Its matrices are stored the other way round, with scales for each direction or each column.
pub fn quantised_lstm(call: &Call<'_>) -> Checked<Vec<Value>> {
    let matrix = |input: usize| {
        let weight = call.input(input)?;
        weight.sizes::<3>(["W", "R"][input - 1])?;
        let [scale, zero] =
            [6, 7].map(|first| call.input(first + 2 * input).and_then(|own| own.extended(3)));
        centred(&weight.moved(2, 1), Some(&zero?), 0)?.mul(&scale?)
    };
    with_weights(call, Cell::Lstm, [&matrix(1)?, &matrix(2)?])
}

fn with_weights(call: &Call<'_>, cell: Cell, [w, r]: [&Value; 2]) -> Checked<Vec<Value>> {
    let is_batch_first = call.flag("layout", false)?;
    let by_time =
        |own: &Value| if is_batch_first && own.rank() == 3 { own.moved(1, 0) } else { own.clone() };
    let (directions, reverse) = call.choice(
        "direction",
        &[("forward", (1, false)), ("reverse", (1, true)), ("bidirectional", (2, false))],
    )?;
    let x = by_time(call.x()?);
    let ([steps, batch, inputs], [.., hidden], _) =
        (x.sizes("X")?, r.sizes::<3>("R")?, call.attribute("hidden_size"));
    let shaped = |name: &str, own: Value, shape: &[usize]| {
        ensure!(own.shape() == shape, "`{name}` has shape {:?}; expected {shape:?}", own.shape());
        Checked::Ok(own)
    };
    // ONNX has an LSTM's gates as i, o, f, g, and a GRU's as z, r, n.
    let (rows, order) =
        (cell.gates() * hidden, [&[0][..], &[], &[1, 0, 2], &[0, 2, 3, 1]][cell.gates() - 1]);
    let reordered = |all: &Value, direction: usize, order: &[usize], first: usize| {
        let of_direction = all.slice(0, direction..direction + 1).without_axes(&[0])?;
        let gate = |gate: &usize| {
            of_direction.slice(0, first + gate * hidden..first + (gate + 1) * hidden)
        };
        Value::concat(&Vec::from_iter(order.iter().map(gate)), 0)
    };
    let optional = |input, name, shape: &[usize]| {
        call.optional(input).map(|given| shaped(name, by_time(given), shape)).transpose()
    };
    let w = shaped("W", w.clone(), &[directions, rows, inputs])?;
    let r = shaped("R", r.clone(), &[directions, rows, hidden])?;
    let bias = optional(3, "B", &[directions, 2 * rows])?;
    let lengths = call
        .optional(4)
        .map(|_| shaped("sequence_lens", call.indices(4)?, &[batch]))
        .transpose()?;
    let first_hidden = optional(5, "initial_h", &[directions, batch, hidden])?;
    let [first_cell, peepholes] = match cell {
        Cell::Lstm => [
            optional(6, "initial_c", &[directions, batch, hidden])?,
            optional(7, "P", &[directions, 3 * hidden])?,
        ],
        _ => [None, None],
    };
    let weights = |direction| {
        let part = |all: &Option<Value>, order, first| {
            all.as_ref().map(|all| reordered(all, direction, order, first)).transpose()
        };
        let mut weights = CellWeights::new(
            reordered(&w, direction, order, 0)?,
            reordered(&r, direction, order, 0)?,
        );
        weights.bias_ih = part(&bias, order, 0)?;
        weights.bias_hh = part(&bias, order, rows)?;
        weights.peepholes = part(&peepholes, &[0, 2, 1], 0)?;
        Ok(weights)
    };
    let run = |range: Range<usize>, options| {
        let state = |all: &Option<Value>| all.as_ref().map(|all| all.slice(0, range.clone()));
        let plain = Layer::new(x.clone(), range.clone().map(weights).collect::<Checked<_>>()?);
        Layer {
            lengths: lengths.clone(),
            hidden: state(&first_hidden),
            cell: state(&first_cell),
            ..plain
        }
        .run(options)
    };

    let clip = call.floats("clip")?.and_then(<[_]>::first).copied();
    let options = Recurrent::new(cell).clip(clip).coupled_gates(call.flag("input_forget", false)?);
    let results = match with_activations(call, options, directions)?[..] {
        [(forward, own), (backward, other)] if own != other => {
            let both = run(0..1, forward)?.into_iter().zip(run(1..2, backward.reverse(true))?);
            both.zip([2, 0, 0])
                .map(|(both, axis)| Value::concat(&<[_; 2]>::from(both), axis))
                .collect::<Checked<_>>()?
        }
        ref all => run(0..directions, all[0].0.reverse(reverse).bidirectional(directions == 2))?,
    };
    let y = results[0].reshape(&[steps, batch, directions, hidden])?.permute(if is_batch_first {
        &[1, 0, 2, 3]
    } else {
        &[0, 2, 1, 3]
    });
    // As in ONNX Runtime, a row with no steps ends with zeros and not with its first state.
    let starts_from_zeros = first_hidden.iter().chain(&first_cell).all(|state| state.is_all(0.0));
    let lengths = lengths.map_or_else(
        || Value::filled(ElementType::I32, steps, &[]),
        |lengths| lengths.extended(2),
    )?;
    let is_settled = starts_from_zeros || lengths.uniform().is_some_and(|length| length.is_true());
    let states = results[1..].iter().map(|last| {
        Ok(by_time(&if is_settled { last.clone() } else { lengths.select(last, 0.0)? }))
    });
    [Ok(y)].into_iter().chain(states).collect()
}

type Activations = [Option<Activation>; 3];

/// For each direction. Each activation takes as many of the alphas and betas as it has a use for.
fn with_activations(
    call: &Call<'_>,
    options: Recurrent<'static>,
    directions: usize,
) -> Checked<Vec<(Recurrent<'static>, Activations)>> {
    let (mut alphas, mut betas) = (
        call.floats("activation_alpha")?.unwrap_or_default().iter(),
        call.floats("activation_beta")?.unwrap_or_default().iter(),
    );
    let roles = [1..2, 0..0, 0..2, 0..3][options.cell.gates() - 1].clone();
    let names = call.texts("activations")?.unwrap_or_default();
    ensure!(
        names.is_empty() || names.len() >= directions * roles.len(),
        "has {} activations; expected {}",
        names.len(),
        directions * roles.len()
    );
    let mut chosen = vec![[None; 3]; directions];
    for (name, (direction, role)) in names
        .iter()
        .zip((0..directions).flat_map(|direction| roles.clone().map(move |role| (direction, role))))
    {
        let (mut alpha, mut beta) = (
            |default| alphas.next().copied().unwrap_or(default),
            |default| betas.next().copied().unwrap_or(default),
        );
        let activation = match name.to_lowercase().as_str() {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            "sigmoid" => Activation::Sigmoid,
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            "leakyrelu" => Activation::LeakyRelu(alpha(0.01)),
            "thresholdedrelu" => Activation::ThresholdedRelu(alpha(1.0)),
            "elu" => Activation::Elu(alpha(1.0)),
            "affine" => Activation::Affine { slope: alpha(1.0), offset: beta(0.0) },
            "scaledtanh" => Activation::ScaledTanh { outer: alpha(1.0), inner: beta(1.0) },
            "hardsigmoid" => Activation::HardSigmoid { slope: alpha(0.2), offset: beta(0.5) },
            _ => bail!("has the activation {name:?}, which is none of ONNX's"),
        };
        chosen[direction][role] = Some(activation);
    }
    Ok(chosen.into_iter().map(|own| (Layer::activated(options, own), own)).collect())
}
