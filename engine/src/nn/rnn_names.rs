//! Finds a recurrent stack in a file, and reads its kind and sizes off the shapes.

use super::weights::unparametrized;
use super::{Parameter, Rnn, RnnSize, Weights, prefixed};
use crate::ops::{Cell, CellWeights, Recurrent, weight_name};
use crate::{Device, Error, Result};

impl Rnn {
    /// From the tensors under `prefix`, in the names of `nn.LSTM`, `nn.GRU`, `nn.RNN` or their cells.
    /// The shapes give the cell, the sizes, the layers and the directions.
    pub fn load(device: &Device, weights: &Weights, prefix: &str) -> Result<Self> {
        const NAMES: [&str; 6] =
            ["weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr", "peepholes"];
        let has = |name: &str| weights.contains(&prefixed(prefix, name));
        let is_cell = NAMES.iter().any(|name| has(name)) && !has("weight_ih_l0");
        // Any one tensor shows that a layer or a direction is there, so that a missing one is named.
        let own_prefix = prefixed(prefix, "");
        let suffixes = weights.names_from("").map(unparametrized).filter_map(|name| {
            let name = name.strip_prefix(&own_prefix)?;
            let suffix =
                NAMES.iter().find_map(|known| name.strip_prefix(known)?.strip_prefix("_l"))?;
            let rest = suffix.trim_start_matches(|digit: char| digit.is_ascii_digit());
            Some((suffix.strip_suffix(rest)?.parse::<u16>().ok()?, rest.starts_with("_reverse")))
        });
        let (layers, bidirectional) = suffixes
            .fold((1, false), |(layers, both), (layer, reverse)| {
                (layers.max(usize::from(layer) + 1), both | reverse)
            });
        let directions = 1 + usize::from(bidirectional);

        let short_name = |name: &str, sweep| {
            if is_cell { name.to_owned() } else { weight_name(name, sweep, directions) }
        };
        let anywhere = |names: &[&str]| {
            (0..layers * directions)
                .any(|sweep| names.iter().any(|name| has(&short_name(name, sweep))))
                .then_some(())
        };
        let biases = anywhere(&["bias_ih", "bias_hh"]);
        let present = CellWeights {
            bias_ih: biases,
            bias_hh: biases,
            weight_hr: anywhere(&["weight_hr"]),
            peepholes: anywhere(&["peepholes"]),
            ..CellWeights::new((), ())
        };
        let names = (0..layers * directions).map(|sweep| {
            present.try_map(|name, ()| Ok(prefixed(prefix, &short_name(name, sweep))))
        });
        Self::load_named(device, weights, &names.collect::<Result<Vec<_>>>()?, bidirectional, false)
    }

    /// From tensors of any names, with an entry for each direction of each layer. With `transposed`
    /// the matrices are stored as `[input, gates * hidden]`; the gates must be in PyTorch's order.
    pub fn load_named(
        device: &Device,
        weights: &Weights,
        names: &[CellWeights<impl AsRef<str>>],
        bidirectional: bool,
        transposed: bool,
    ) -> Result<Self> {
        let directions = 1 + usize::from(bidirectional);
        let Some(first) = names.first().filter(|_| names.len().is_multiple_of(directions)) else {
            return Err(Error::argument(
                "Rnn::load_named",
                "names",
                format!(
                    "has {} entries; expected {directions} for each of at least one layer",
                    names.len()
                ),
            ));
        };
        let matrix = |name: &str| {
            weights
                .matrix_shape(name)
                .map(|[rows, columns]| if transposed { [columns, rows] } else { [rows, columns] })
        };
        let ([_, input], [rows, output]) =
            (matrix(first.weight_ih.as_ref())?, matrix(first.weight_hh.as_ref())?);
        let projected = first.weight_hr.as_ref().map(|name| matrix(name.as_ref())).transpose()?;
        let hidden = projected.map_or(output, |[_, hidden]| hidden);
        let cell = [Cell::Lstm, Cell::GRU, Cell::Tanh].into_iter().find(|cell| hidden.checked_mul(cell.gates()) == Some(rows)).ok_or_else(|| {
            let (name, shape) = (first.weight_hh.as_ref(), weights.shape(first.weight_hh.as_ref()).unwrap_or_default());
            weights.refuse(format!("`{name}` has shape {shape:?}; expected [{}, {output}] for an LSTM, or 3 or 1 times {hidden} rows for a GRU or an RNN", hidden.saturating_mul(4)))
        })?;

        let options = Recurrent::new(cell).bidirectional(bidirectional);
        let size = RnnSize::new(input, hidden)
            .layers(names.len() / directions)
            .projection(projected.map(|_| output));
        size.shape(1).check("Rnn::load", &options)?;
        let load = |(sweep, own): (usize, &CellWeights<_>)| {
            own.try_map(|role, name| {
                let (name, mut shape) = (
                    AsRef::<str>::as_ref(name),
                    size.shape(1).of_weight(role, sweep / directions, &options),
                );
                if !transposed || shape.len() == 1 {
                    return weights.parameter(device, name, &shape);
                }
                shape.reverse();
                Ok(Parameter::new(
                    weights.parameter(device, name, &shape)?.value().transpose(0, 1)?,
                ))
            })
        };
        let weights = names.iter().enumerate().map(load).collect::<Result<_>>()?;
        Self::of_checked(weights, size, options)
    }
}
