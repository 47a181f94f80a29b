//! The sizes of a stack and of its input, and the checks that they agree.

use smallvec::smallvec;

use super::{CellWeights, Recurrent, State};
use crate::error::within_limit;
use crate::kernel::Operation;
use crate::layout::Axes;
use crate::{DType, Error, Result, Tensor, limits};

/// All the sizes that a [`RecurrentPlan`](super::RecurrentPlan) depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecurrentShape {
    /// The length of the sequence.
    pub steps: usize,
    /// Its rows.
    pub batch: usize,
    /// The width of the first layer's input.
    pub input: usize,
    /// The units of one direction of a layer.
    pub hidden: usize,
    /// The width that an LSTM's output is projected to.
    pub projection: Option<usize>,
    /// 1 by default.
    pub layers: usize,
    /// Whether the input and all weight matrices are f16.
    pub f16: bool,
}

setters!(RecurrentShape { layers: usize, f16: bool; projection: Option<usize> });

impl RecurrentShape {
    /// One f32 layer.
    pub fn new(steps: usize, batch: usize, input: usize, hidden: usize) -> Self {
        Self { steps, batch, input, hidden, projection: None, layers: 1, f16: false }
    }

    /// The width of one direction's output and hidden state.
    pub fn output(&self) -> usize {
        self.projection.unwrap_or(self.hidden)
    }

    pub(crate) fn check(&self, operation: &'static str, options: &Recurrent<'_>) -> Result<()> {
        if options.reverse && options.bidirectional {
            return Err(Error::argument(
                operation,
                "reverse",
                "cannot be used with two directions",
            ));
        }
        let cell = options.cell.description();
        let misplaced = [
            (
                "weight_hr",
                self.projection.is_some() && !cell.may_project,
                "only an LSTM has a projection",
            ),
            (
                "coupled_gates",
                options.coupled_gates && !cell.may_couple,
                "only an LSTM can couple its gates",
            ),
            (
                "gate_activation",
                options.gate_activation.is_some() && cell.gates == 1,
                "this cell has only a candidate",
            ),
            (
                "output_activation",
                options.output_activation.is_some() && !cell.has_cell_state,
                "only an LSTM has a cell state",
            ),
        ];
        if let Some((name, _, why)) =
            misplaced.into_iter().find(|&(_, is_misplaced, _)| is_misplaced)
        {
            return Err(Error::argument(operation, name, format!("is given, but {why}")));
        }
        if let Some(clip) = options.clip.filter(|&clip| clip.is_nan() || clip <= 0.0) {
            return Err(Error::argument(
                operation,
                "clip",
                format!("is {clip}; expected more than 0"),
            ));
        }
        within_limit(operation, "the hidden size", self.hidden.max(self.output()), limits::HIDDEN)?;
        within_limit(operation, "the number of steps", self.steps, limits::STEPS)?;
        let step = [self.batch, self.input.max(4 * self.hidden).max(self.output()), self.layers];
        let elements =
            step.into_iter().fold(1usize, |count, size| count.saturating_mul(size.max(1)));
        within_limit(operation, "the size of one step", elements, limits::ELEMENTS)
    }

    /// Reads the sizes off the arguments, and declares those as inputs.
    pub(crate) fn read(
        op: &mut Operation<'_>,
        weights: &[CellWeights],
        x: &Tensor,
        options: &Recurrent<'_>,
    ) -> Result<Self> {
        let directions = options.directions();
        if weights.is_empty() || !weights.len().is_multiple_of(directions) {
            let problem = format!(
                "has {} entries; expected {directions} for each of at least one layer",
                weights.len()
            );
            return Err(op.refuse("weights", problem));
        }
        let x = op.input("x", x)?.floats()?;
        let [steps, batch, input] = match *x.shape() {
            [batch, input] => [1, batch, input],
            [batch, steps, input] if options.batch_first => [steps, batch, input],
            _ => x.axes(["steps", "batch", "input"])?,
        };
        let first = &weights[0];
        let [_, output] =
            op.argument("weight_hh_l0", &first.weight_hh)?.axes(["gates * hidden", "hidden"])?;
        let mut shape = Self::new(steps, batch, input, output).layers(weights.len() / directions);
        if let Some(weight_hr) = &first.weight_hr {
            [_, shape.hidden] =
                op.argument("weight_hr_l0", weight_hr)?.axes(["output", "hidden"])?;
            shape.projection = Some(output);
        }
        let mut matrices = weights.iter().flat_map(|own| [&own.weight_ih, &own.weight_hh]);
        shape.f16 = x.dtype() == DType::F16 && matrices.all(|matrix| matrix.dtype() == DType::F16);
        shape.check(op.operation_name(), options)?;

        for (sweep, own) in weights.iter().enumerate() {
            if own.weight_hr.is_some() != shape.projection.is_some() {
                return Err(op.refuse(
                    &weight_name("weight_hr", sweep, directions),
                    "must be given in every layer or in none",
                ));
            }
            if own.peepholes.is_some() && options.cell.description().peepholes == 0 {
                return Err(op.refuse(
                    &weight_name("peepholes", sweep, directions),
                    "is given, but this cell has none",
                ));
            }
            for (name, tensor) in own.named() {
                let expected = shape.of_weight(name, sweep / directions, options);
                let mut check =
                    |name: &str| op.input(name, tensor)?.floats()?.shaped(&expected).map(drop);
                // The full name is spelled only for an error.
                check(name).or_else(|_| check(&weight_name(name, sweep, directions)))?;
            }
        }
        Ok(shape)
    }

    /// The shape of one of a layer's [`CellWeights`], by its name.
    pub(crate) fn of_weight(
        &self,
        name: &str,
        layer: usize,
        options: &Recurrent<'_>,
    ) -> Axes<usize> {
        let rows = options.cell.gates() * self.hidden;
        match name {
            "weight_ih" if layer == 0 => smallvec![rows, self.input],
            "weight_ih" => smallvec![rows, options.directions() * self.output()],
            "weight_hh" => smallvec![rows, self.output()],
            "weight_hr" => smallvec![self.output(), self.hidden],
            "peepholes" => smallvec![options.cell.description().peepholes * self.hidden],
            _ => smallvec![rows],
        }
    }

    /// The shapes of `h` and `c`.
    pub(crate) fn of_state(&self, options: &Recurrent<'_>) -> [[usize; 3]; 2] {
        [self.output(), self.hidden]
            .map(|width| [self.layers * options.directions(), self.batch, width])
    }

    /// The shape of the output that goes with `x`.
    pub(super) fn of_output(&self, x: &Tensor, options: &Recurrent<'_>) -> Vec<usize> {
        [&x.shape()[..x.shape().len() - 1], &[options.directions() * self.output()]].concat()
    }

    /// Checks a state that is read, and gives its `h` and `c`.
    pub(super) fn read_state(
        &self,
        op: &mut Operation<'_>,
        names: [&str; 2],
        state: Option<&State>,
        options: &Recurrent<'_>,
    ) -> Result<[Option<Tensor>; 2]> {
        let parts = parts(op, names, state, options)?;
        for ((name, part), shape) in names.iter().zip(&parts).zip(self.of_state(options)) {
            part.iter()
                .try_for_each(|part| op.input(name, part)?.floats()?.shaped(&shape).map(drop))?;
        }
        Ok(parts)
    }
}

pub(super) fn parts(
    op: &Operation<'_>,
    names: [&str; 2],
    state: Option<&State>,
    options: &Recurrent<'_>,
) -> Result<[Option<Tensor>; 2]> {
    match state {
        Some(State { cell: Some(_), .. }) if !options.cell.has_cell_state() => {
            Err(op.refuse(names[1], "is given, but only an LSTM has a cell state"))
        }
        Some(State { hidden, cell }) => Ok([Some(hidden.clone()), cell.clone()]),
        None => Ok([None, None]),
    }
}

/// PyTorch's name, such as `weight_ih_l1_reverse`.
pub(crate) fn weight_name(name: &str, sweep: usize, directions: usize) -> String {
    format!("{name}_l{}{}", sweep / directions, ["", "_reverse"][sweep % directions])
}

/// A checked sequence as `[steps, batch, width]`.
pub(super) fn time_first(sequence: &Tensor, options: &Recurrent<'_>) -> Result<Tensor> {
    match *sequence.shape() {
        [batch, width] => sequence.broadcast(&[1, batch, width]),
        _ if options.batch_first => sequence.transpose(0, 1),
        _ => Ok(sequence.clone()),
    }
}
