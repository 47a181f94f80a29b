use std::collections::BTreeMap;

use vkseq::graph::GraphOptions;
use vkseq::ops::{Precision, RecurrentPath};

use crate::Array;

/// What a model is [prepared](crate::Model::prepare) for. Inputs and outputs go by the model's own names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) shapes: BTreeMap<String, Vec<usize>>,
    pub(crate) axes: BTreeMap<String, usize>,
    pub(crate) fixed: BTreeMap<String, Array>,
    /// From inputs to outputs.
    pub(crate) states: BTreeMap<String, String>,
    pub(crate) streams: BTreeMap<String, usize>,
    /// The outputs that gradients come from, and the inputs and weights that they go to.
    pub(crate) gradients: [Vec<String>; 2],
    /// Of states that grow: the axis, and the room along it.
    pub(crate) capacities: BTreeMap<String, (usize, usize)>,
    /// Whether a state starts with no length along an open axis that nothing gives, if it has several; and if it has one.
    pub(crate) finds_caches: bool,
    pub(crate) tries_caches: bool,
    pub(crate) cutting: Cutting,
    pub(crate) most_steps: Option<usize>,
    pub(crate) narrows_f64: bool,
    pub(crate) graph: GraphOptions,
}

/// Whether a model is cut into stages where it needs a value from the device.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Cutting {
    #[default]
    Never,
    /// Unless fixing a few small inputs would do.
    ButForSettings,
    Always,
}

impl Options {
    /// The shape of an input. It is needed where the model leaves an axis open, and it gives named axes their
    /// lengths for all inputs. An input with a default keeps that unless it is given a shape.
    pub fn shape(mut self, input: &str, shape: &[usize]) -> Self {
        self.shapes.insert(input.into(), shape.to_vec());
        self
    }

    /// The length of a named axis, such as `batch`, in every input that has it.
    pub fn axis(mut self, name: &str, length: usize) -> Self {
        self.axes.insert(name.into(), length);
        self
    }

    /// Makes an input a constant, so that shapes, axes and branches can depend on it. A list takes the
    /// input's shape. A value that the input's type cannot hold is refused.
    pub fn fixed(mut self, input: &str, value: impl Into<Array>) -> Self {
        self.fixed.insert(input.into(), value.into());
        self
    }

    /// Makes an input [state](crate::State), which that output feeds in the next frame.
    ///
    /// If it is given no shape and has one open axis, that is taken for its axis of streams, and is as long as
    /// the first open axis among the other inputs.
    pub fn state(mut self, input: &str, output: &str) -> Self {
        self.states.insert(input.into(), output.into());
        self
    }

    /// The axis of a state along which its streams lie, for [`State::reset_streams`](crate::State::reset_streams).
    /// By default it is the one axis that the model leaves open, if there is just one.
    pub fn streams(mut self, input: &str, axis: usize) -> Self {
        self.streams.insert(input.into(), axis);
        self
    }

    /// Lets a state grow along an axis, as a cache of keys and values does, up to this length. Its tensor has that length in
    /// all preparations, and its [`shape`](Self::shape) says how much of it is filled. A frame writes only the new part.
    /// A [`Runner`](crate::Runner) does this by itself.
    pub fn capacity(mut self, input: &str, axis: usize, length: usize) -> Self {
        self.capacities.insert(input.into(), (axis, length));
        self
    }

    /// Cuts the model into [stages](crate::Prepared::sizes) where a shape, a branch or the end of a loop depends on data.
    /// Without this, such a model is refused. A [`Runner`](crate::Runner) does this by itself.
    pub fn stages(mut self, cuts: bool) -> Self {
        self.cutting = if cuts { Cutting::Always } else { Cutting::Never };
        self
    }

    /// A loop that has not ended after so many steps is an error. By default that is [`STEPS`](vkseq::limits::STEPS).
    pub fn max_steps(mut self, steps: usize) -> Self {
        self.most_steps = Some(steps);
        self
    }

    /// Makes the model's noise repeat: each preparation or runner then draws the same frames. Without one, each draws its own.
    pub fn seed(mut self, seed: u64) -> Self {
        self.graph.seed = Some(seed);
        self
    }

    /// Adds a backward pass. For each name in `from`, an output's, it takes the input `d_NAME`. For each in `to`, an
    /// input's or a weight's, it gives the output `d_NAME`. To train a model, see [`Model::trainable`](crate::Model::trainable).
    pub fn gradients(mut self, from: &[&str], to: &[&str]) -> Self {
        self.gradients = [from, to].map(|names| names.iter().map(|&name| name.into()).collect());
        self
    }

    /// How products are multiplied. With f16, their weights and the values that only they read are kept in f16.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.graph.precision = precision;
        self
    }

    /// Runs recurrences on this path wherever it can run, in place of the fastest.
    pub fn path(mut self, path: impl Into<Option<RecurrentPath>>) -> Self {
        self.graph.path = path.into();
        self
    }

    /// Computes all f64 in f32. By default a model is refused if that would lose more than rounding does.
    pub fn narrow_f64(mut self, narrows: bool) -> Self {
        self.narrows_f64 = narrows;
        self
    }

    /// On by default. Without it each node that is no view has dispatches and memory of its own, for debugging.
    pub fn fusion(mut self, fuses: bool) -> Self {
        self.graph.fusion = fuses;
        self
    }
}
