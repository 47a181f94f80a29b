//! A recurrent layer in a graph.

use super::Rnn;
use crate::Error;
use crate::graph::ir::{self, Checked, Layer, ensure};
use crate::graph::{Operand, Value};
use crate::ops::{Recurrent, State};

/// An [`Rnn`] over a sequence in a graph, still to be given what else it starts from.
#[derive(Clone, Copy, Debug)]
#[must_use = "call `apply`"]
pub struct RnnOver<'a, 'g> {
    rnn: &'a Rnn,
    x: Value<'g>,
    lengths: Option<Value<'g>>,
    first: [Option<Value<'g>>; 2],
    carried: Option<&'a State>,
}

/// What an [`Rnn`] gives in a graph.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RnnOutputs<'g> {
    /// The top layer's output at each step, with the input's leading axes.
    pub output: Value<'g>,
    /// The hidden state after each row's last step, `[layers * directions, batch, width]`.
    pub hidden: Value<'g>,
    /// An LSTM's cell state then.
    pub cell: Option<Value<'g>>,
}

impl Rnn {
    /// In a graph: the output at each step of `[steps, batch, input]`, from a state of zeros. `[batch, input]` is one step.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        self.over(x).apply().output
    }

    /// Like [`apply`](Self::apply), with lengths or a state, and with the last state.
    pub fn over<'g>(&self, x: Value<'g>) -> RnnOver<'_, 'g> {
        RnnOver { rnn: self, x, lengths: None, first: [None; 2], carried: None }
    }
}

impl<'a, 'g> RnnOver<'a, 'g> {
    /// The steps of each row. Past them its output is zero and its state is kept.
    pub fn lengths(self, lengths: impl Into<Option<Value<'g>>>) -> Self {
        Self { lengths: lengths.into(), ..self }
    }

    /// What it starts from, in place of zeros. Gradients pass into them.
    pub fn first_state(self, hidden: Value<'g>, cell: impl Into<Option<Value<'g>>>) -> Self {
        Self { first: [Some(hidden), cell.into()], carried: None, ..self }
    }

    /// Each run starts from this state and leaves its last one there. No gradient passes from run to run, so
    /// this trains on a long sequence a chunk at a time.
    pub fn state(self, state: &'a State) -> Self {
        Self { first: [None; 2], carried: Some(state), ..self }
    }

    /// Adds it to the graph.
    #[track_caller]
    pub fn apply(self) -> RnnOutputs<'g> {
        let cell = self.rnn.options.cell;
        let [output, hidden, last_cell] =
            self.x.graph().several(cell.description().names[0], || self.results());
        RnnOutputs { output, hidden, cell: cell.has_cell_state().then_some(last_cell) }
    }

    fn results(self) -> Checked<Vec<ir::Value>> {
        let graph = self.x.graph();
        let x = self.x.resolve(graph)?;
        let is_one_step = x.rank() == 2;
        let options = self.rnn.options.batch_first(self.rnn.options.batch_first && !is_one_step);
        let carried =
            self.carried.map_or([None; 2], |state| [Some(&state.hidden), state.cell.as_ref()]);
        let [hidden, cell] = [0, 1].map(|part| match carried[part] {
            Some(tensor) => tensor.resolve(graph).map(Some),
            None => self.first[part].map(|value| value.resolve(graph)).transpose(),
        });
        let (hidden, cell) = (hidden?, cell?);
        ensure!(
            cell.is_none() || options.cell.has_cell_state(),
            "`cell` is given, but only an LSTM has a cell state"
        );
        let weights = self.rnn.weights.iter().map(|weights| {
            weights.try_map(|name, weight| {
                weight.resolve(graph).map_err(|problem| Error::argument("rnn", name, problem))
            })
        });
        let weights = weights.collect::<crate::Result<_>>()?;
        let layer = Layer {
            lengths: self.lengths.map(|lengths| lengths.resolve(graph)).transpose()?,
            hidden,
            cell,
            ..Layer::new(if is_one_step { x.with_axes(0..0, &[1])? } else { x }, weights)
        };

        let mut results = self.with_dropout(layer, options)?;
        for (tensor, last) in carried.iter().zip(&results[1..]) {
            tensor.iter().try_for_each(|tensor| graph.write(last, tensor))?;
        }
        if is_one_step {
            results[0] = results[0].without_axes(&[0])?;
        }
        Ok(results)
    }

    /// The graph's random numbers stand in for the layer's, but for its seed.
    fn with_dropout(self, layer: Layer, options: Recurrent<'static>) -> Checked<Vec<ir::Value>> {
        let plain = layer.clone().run(options.dropout(None))?;
        let Some((rate, of_layer)) = options.dropout.filter(|&(rate, _)| rate != 0.0) else {
            return Ok(plain);
        };
        let (mut random, counter) = self.x.graph().random()?;
        random.seed ^= of_layer.seed;
        let dropping =
            Layer { counter: Some(counter), ..layer }.run(options.dropout((rate, random)))?;
        dropping
            .iter()
            .zip(&plain)
            .map(|(dropping, plain)| dropping.in_training_or(plain))
            .collect()
    }
}
