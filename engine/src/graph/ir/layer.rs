//! The recurrence as a primitive.

use crate::ops::{self, Activation};

use super::{Checked, Node, Primitive, Value, checked_len};
use crate::graph::ElementType;

/// The inputs of a recurrence. All but the first two have an axis of directions first, and then vkseq's layout.
pub struct Layer {
    /// `[steps, batch, input]`.
    pub x: Value,
    pub lengths: Value,
    pub hidden: Value,
    pub cell: Value,
    pub weight_ih: Value,
    pub weight_hh: Value,
    pub bias_ih: Value,
    pub bias_hh: Value,
    pub peepholes: Value,
}

impl Layer {
    /// From the first state of zeros, with no biases, and with every row as long as the sequence.
    pub fn new(x: Value, weight_ih: Value, weight_hh: Value) -> Checked<Self> {
        let ([steps, batch, _], [directions, rows, width]) = (x.sizes("X")?, weight_hh.sizes("R")?);
        let zeros = |shape: &[usize]| {
            Value::filled(ElementType::F32, 0.0, &[&[directions], shape].concat())
        };
        Ok(Self {
            lengths: Value::filled(ElementType::I32, steps as f64, &[batch])?,
            hidden: zeros(&[batch, width])?,
            cell: zeros(&[batch, width])?,
            bias_ih: zeros(&[rows])?,
            bias_hh: zeros(&[rows])?,
            peepholes: zeros(&[3 * width])?,
            x,
            weight_ih,
            weight_hh,
        })
    }

    /// One of its directions alone.
    pub fn direction(&self, direction: usize) -> Self {
        let own = |all: &Value| all.slice(0, direction..direction + 1);
        Self {
            x: self.x.clone(),
            lengths: self.lengths.clone(),
            hidden: own(&self.hidden),
            cell: own(&self.cell),
            weight_ih: own(&self.weight_ih),
            weight_hh: own(&self.weight_hh),
            bias_ih: own(&self.bias_ih),
            bias_hh: own(&self.bias_hh),
            peepholes: own(&self.peepholes),
        }
    }

    /// With the activations of the gates, the candidate and the output. The usual ones are left out, as they have faster kernels.
    pub fn activated(
        options: ops::Recurrent<'static>,
        [gate, candidate, output]: [Option<Activation>; 3],
    ) -> ops::Recurrent<'static> {
        options
            .gate_activation(gate.filter(|&own| own != Activation::Sigmoid))
            .candidate_activation(candidate.filter(|&own| own != Activation::Tanh))
            .output_activation(output.filter(|&own| own != Activation::Tanh))
    }

    /// The outputs as `[steps, batch, directions * width]`, the last hidden state, and an LSTM's last cell state.
    pub fn run(self, options: ops::Recurrent<'static>) -> Checked<Vec<Value>> {
        let Self { x, lengths, hidden, cell, weight_ih, weight_hh, bias_ih, bias_hh, peepholes } =
            self;
        let ([steps, batch, _], [directions, _, width]) = (x.sizes("X")?, weight_hh.sizes("R")?);
        let (outputs, state, element_type) = (
            vec![steps, batch, directions * width],
            vec![directions, batch, width],
            x.element_type(),
        );
        checked_len(&outputs)?;
        let inputs =
            vec![x, lengths, hidden, cell, weight_ih, weight_hh, bias_ih, bias_hh, peepholes];
        let states = vec![state; 1 + usize::from(options.cell.has_cell_state())];
        Ok(Node::values(
            Primitive::Recurrence(options),
            inputs,
            element_type,
            [vec![outputs], states].concat(),
        ))
    }
}
