//! The recurrence as a primitive.

use super::{Checked, Node, Primitive, Value, checked_len, ensure};
use crate::ops::{self, Activation, CellWeights};

/// The inputs of a recurrence, as values or as tensors.
#[derive(Clone)]
pub struct LayerInputs<T> {
    pub x: T,
    pub lengths: Option<T>,
    pub hidden: Option<T>,
    pub cell: Option<T>,
    /// Of dropout.
    pub counter: Option<T>,
    /// For each direction of each layer.
    pub weights: Vec<CellWeights<T>>,
}

pub type Layer = LayerInputs<Value>;

/// In a node's list, the inputs before the weights, and the weights of one direction.
const BEFORE_WEIGHTS: usize = 5;
const WEIGHTS: usize = 6;

impl<T> LayerInputs<T> {
    /// From a first state of zeros, and with every row as long as the sequence.
    pub fn new(x: T, weights: Vec<CellWeights<T>>) -> Self {
        Self { x, lengths: None, hidden: None, cell: None, counter: None, weights }
    }

    fn listed(self) -> impl Iterator<Item = Option<T>> {
        let Self { x, lengths, hidden, cell, counter, weights } = self;
        let weights = weights.into_iter().flat_map(|weights| {
            let CellWeights { weight_ih, weight_hh, bias_ih, bias_hh, weight_hr, peepholes } =
                weights;
            [Some(weight_ih), Some(weight_hh), bias_ih, bias_hh, weight_hr, peepholes]
        });
        [Some(x), lengths, hidden, cell, counter].into_iter().chain(weights)
    }

    /// From a node's list.
    pub(crate) fn unlisted(list: &[Option<T>]) -> Option<Self>
    where
        T: Clone,
    {
        let (first, weights) = list.split_first_chunk::<BEFORE_WEIGHTS>()?;
        let [x, lengths, hidden, cell, counter] = first.clone();
        let weights = weights.as_chunks::<WEIGHTS>().0.iter().map(|weights| {
            let [weight_ih, weight_hh, bias_ih, bias_hh, weight_hr, peepholes] = weights.clone();
            Some(CellWeights {
                weight_ih: weight_ih?,
                weight_hh: weight_hh?,
                bias_ih,
                bias_hh,
                weight_hr,
                peepholes,
            })
        });
        Some(Self {
            x: x?,
            lengths,
            hidden,
            cell,
            counter,
            weights: weights.collect::<Option<_>>()?,
        })
    }

    pub(super) fn is_multiplied(place: usize) -> bool {
        place.checked_sub(BEFORE_WEIGHTS).map_or(place == 0, |place| place % WEIGHTS < 2)
    }
}

impl Layer {
    /// With the activations of the gates, the candidate and the output. The usual ones are left out, as they have faster kernels.
    pub fn activated(
        options: ops::Recurrent<'static>,
        [gate, candidate, output]: [Option<Activation>; 3],
    ) -> ops::Recurrent<'static> {
        options
            .gate_activation(gate.filter(|&gate| gate != Activation::Sigmoid))
            .candidate_activation(candidate.filter(|&candidate| candidate != Activation::Tanh))
            .output_activation(output.filter(|&output| output != Activation::Tanh))
    }

    /// The outputs, the last hidden state, and an LSTM's last cell state.
    pub fn run(mut self, options: ops::Recurrent<'static>) -> Checked<Vec<Value>> {
        let [first, second, _] = self.x.sizes("x")?;
        let (steps, batch) = if options.batch_first { (second, first) } else { (first, second) };
        let [rows, width] = self.weights[0].weight_hh.sizes("weight_hh")?;
        let [_, input] = self.weights[0].weight_ih.sizes("weight_ih")?;
        let outputs = vec![first, second, options.directions() * width];
        let [hidden, cell] = [width, rows / options.cell.gates()]
            .map(|width| vec![self.weights.len(), batch, width]);
        checked_len(&outputs)?;
        for (name, value, shape) in [
            ("x", Some(&self.x), &[first, second, input][..]),
            ("lengths", self.lengths.as_ref(), &[batch]),
            ("hidden", self.hidden.as_ref(), &hidden),
            ("cell", self.cell.as_ref(), &cell),
        ] {
            let given = value.map_or(shape, Value::shape);
            ensure!(given == shape, "`{name}` has shape {given:?}; expected {shape:?}");
        }

        // The kernels do without what changes nothing, but take a cell state only beside a hidden one.
        self.lengths.take_if(|lengths| lengths.is_all(steps as f64));
        let vectors = self.weights.iter_mut().flat_map(|weights| {
            [&mut weights.bias_ih, &mut weights.bias_hh, &mut weights.peepholes]
        });
        for optional in vectors.chain([&mut self.hidden, &mut self.cell]) {
            optional.take_if(|value| value.is_all(0.0));
        }
        if self.cell.is_some() && self.hidden.is_none() {
            self.hidden = Some(Value::zeros(&hidden)?);
        }

        let element_type = self.x.element_type();
        let inputs = self.listed().map(|input| input.unwrap_or_else(Value::absent)).collect();
        let shapes = &[outputs, hidden, cell, Vec::new()];
        let mut results =
            Node::values(Primitive::Recurrence(options), inputs, element_type, shapes);
        results.truncate(2 + usize::from(options.cell.has_cell_state()));
        Ok(results)
    }
}
