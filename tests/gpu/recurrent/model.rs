//! A random stack with its inputs, and the comparison of both passes with the reference.

use vkseq::DType::{self, F16, F32};
use vkseq::ops::{
    self, CellWeights, Gradient, Precision, Recurrent, RecurrentGradients, RecurrentPlan,
    RecurrentShape, Saved, State,
};
use vkseq::{Recorder, Result, Tensor};
use vkseq_tests::Tolerance::{self, OfLargest};
use vkseq_tests::reference::{Stack, Traced, gradients};
use vkseq_tests::{Array, GradientSlot, Known, Rig, assert_close};

use super::dropout_masks::masks;

pub struct Model<'r> {
    rig: &'r Rig,
    pub shape: RecurrentShape,
    options: Recurrent<'static>,
    pub weights: Vec<CellWeights<Known>>,
    pub x: Known,
    pub first: Option<KnownState>,
    lengths: Vec<usize>,
    lengths_on_device: Option<Known>,
}

/// `h` and `c`, of which only an LSTM is given the second.
type KnownState = [Known; 2];

/// `y`, `h_n` and `c_n`.
pub type Outputs = [Tensor; 3];

impl<'r> Model<'r> {
    /// Whether there are biases and a first state, and the layout of each matrix, are left to chance.
    pub fn new(rig: &'r Rig, shape: RecurrentShape, options: Recurrent<'static>) -> Result<Self> {
        let (dtype, directions) = (if shape.f16 { F16 } else { F32 }, directions(&options));
        let rows = options.cell.gates() * shape.hidden;
        let bias = || (rig.number(0..=3) > 0).then(|| rig.random(dtype, &[rows], -0.5..0.5));
        let weights = (0..shape.layers * directions).map(|sweep| {
            let input = if sweep < directions { shape.input } else { directions * shape.output() };
            let mut own = CellWeights::new(
                matrix(rig, dtype, rows, input)?,
                matrix(rig, dtype, rows, shape.output())?,
            );
            (own.bias_ih, own.bias_hh) = (bias(), bias());
            own.weight_hr = shape
                .projection
                .map(|width| matrix(rig, dtype, width, shape.hidden))
                .transpose()?;
            Ok(own)
        });
        Ok(Self {
            rig,
            shape,
            options,
            weights: weights.collect::<Result<_>>()?,
            x: rig.random(dtype, &sequence_shape(&shape, &options, shape.input), -1.0..1.0),
            first: (rig.number(0..=3) > 0).then(|| random_state(rig, &shape, &options)),
            lengths: vec![shape.steps; shape.batch],
            lengths_on_device: None,
        })
    }

    /// Puts NaN in the padding of the input. A length out of range counts as 0.
    pub fn with_lengths(mut self, dtype: DType, lengths: &Array) -> Self {
        let known = self.rig.input(dtype, lengths);
        let is_valid = |length: f64| (0.0..=self.shape.steps as f64).contains(&length);
        self.lengths =
            known.host.map(|length| if is_valid(length) { length as usize } else { 0 }).values;
        self.lengths_on_device = Some(known);
        self.x = self.rig.input(self.x.dtype(), &self.padded(&self.x.host, f64::NAN));
        self
    }

    pub fn with_first_state(mut self) -> Self {
        self.first = Some(random_state(self.rig, &self.shape, &self.options));
        self
    }

    pub fn with_peepholes(mut self) -> Self {
        for own in &mut self.weights {
            own.peepholes =
                Some(self.rig.random(self.x.dtype(), &[3 * self.shape.hidden], -1.0..1.0));
        }
        self
    }

    pub fn frozen(mut self) -> Result<Self> {
        let freeze =
            |_, known: &Known| Ok(Known { tensor: known.frozen()?, host: known.host.clone() });
        self.weights = self.weights.iter().map(|own| own.try_map(freeze)).collect::<Result<_>>()?;
        Ok(self)
    }

    pub fn with_random_lengths(self) -> Self {
        let drawn = self.rig.uniform(&[self.shape.batch], 0.0..1.3 * self.shape.steps as f64 + 1.0);
        let (dtype, steps) = (self.rig.integer_type(), self.shape.steps as f64);
        self.with_lengths(dtype, &drawn.map(|length| length.min(steps)))
    }

    pub fn options(&self) -> Recurrent<'_> {
        self.options.lengths(self.lengths_on_device.as_deref())
    }

    pub fn plan(&self) -> Result<RecurrentPlan> {
        RecurrentPlan::new(&self.rig.device.capabilities(), &self.shape, &self.options)
    }

    pub fn tensors(&self) -> Result<Vec<CellWeights>> {
        self.weights.iter().map(|own| own.try_map(|_, known| Ok(known.tensor.clone()))).collect()
    }

    pub fn state(&self, hidden: &Tensor, cell: &Tensor) -> State {
        State::new(hidden.clone(), self.options.cell.has_cell_state().then(|| cell.clone()))
    }

    pub fn outputs(&self) -> Outputs {
        let width = directions(&self.options) * self.shape.output();
        let y = self.rig.output(self.x.dtype(), &sequence_shape(&self.shape, &self.options, width));
        let [hidden, cell] =
            state_shapes(&self.shape, &self.options).map(|shape| self.rig.output(F32, &shape));
        [y, hidden, cell]
    }

    pub fn forward(
        &self,
        rec: &mut Recorder,
        outputs: &Outputs,
        saved: Option<&mut Saved>,
    ) -> Result<()> {
        let [y, hidden, cell] = outputs;
        let first = self.first.as_ref().map(|[hidden, cell]| self.state(hidden, cell));
        let last = self.state(hidden, cell);
        ops::Recurrence::new(&self.tensors()?, self.options())
            .input(&self.x)
            .output(y)
            .first_state(first.as_ref())
            .last_state(&last)
            .saved(saved)
            .record(rec)
    }

    /// Panics unless a forward pass left the reference's results.
    pub fn assert_outputs(&self, outputs: &Outputs) -> Result<()> {
        self.compare_outputs(outputs, &self.reference(Array::constant)?.outputs);
        Ok(())
    }

    /// Inference, then training with each pass in a program of its own.
    pub fn check(&self) -> Result<()> {
        let (rig, mut saved) = (self.rig, Saved::default());
        let (inferred, trained) = (self.outputs(), self.outputs());
        rig.run(|rec| self.forward(rec, &inferred, None))?;
        rig.run(|rec| self.forward(rec, &trained, Some(&mut saved)))?;
        let reference = self.reference(Array::traced)?;
        self.compare_outputs(&inferred, &reference.outputs);
        self.compare_outputs(&trained, &reference.outputs);
        self.check_backward(&saved, &reference)
    }

    fn check_backward(&self, saved: &Saved, reference: &Reference) -> Result<()> {
        let (rig, has_cell_state) = (self.rig, self.options.cell.has_cell_state());
        let [y, h_n, c_n] = &reference.outputs;
        let d_y =
            rig.input(self.x.dtype(), &self.padded(&rig.uniform(&y.shape, -1.0..1.0), f64::NAN));
        let d_last = random_state(rig, &self.shape, &self.options);
        let (has_d_y, has_d_last) =
            rig.pick(&[(true, true), (true, true), (true, false), (false, true)]);

        let (d_x, d_h0) = (rig.gradient(self.x.shape()), rig.gradient(&h_n.shape));
        let d_c0 = if has_cell_state { rig.gradient(&c_n.shape) } else { GradientSlot::Skip };
        let slots = self
            .weights
            .iter()
            .map(|own| own.try_map(|_, weight| Ok(rig.gradient(weight.shape()))));
        let slots = slots.collect::<Result<Vec<_>>>()?;
        let d_weights = slots.iter().map(|own| own.try_map(|_, slot| Ok(slot.argument())));
        let d_weights: Vec<CellWeights<Gradient<'_>>> = d_weights.collect::<Result<_>>()?;
        let wanted = RecurrentGradients::default()
            .x(d_x.argument())
            .hidden(d_h0.argument())
            .cell(d_c0.argument())
            .weights(&d_weights);
        rig.run(|rec| {
            let (d_y, d_last) =
                (has_d_y.then_some(&*d_y), has_d_last.then(|| self.state(&d_last[0], &d_last[1])));
            ops::recurrent_backward(
                rec,
                &self.x,
                &self.tensors()?,
                saved,
                d_y,
                d_last.as_ref(),
                &wanted,
            )
        })?;

        // The padding of `y` is constant, so the NaN in that of `d_y` reaches nothing.
        let given = [
            (y, &d_y, has_d_y),
            (h_n, &d_last[0], has_d_last),
            (c_n, &d_last[1], has_d_last && has_cell_state),
        ];
        let all = gradients(
            given.iter().filter(|given| given.2).map(|&(result, d, _)| (result, &d.host)),
        );
        let tolerance = self.tolerance(10.0);
        d_x.assert_close("d_x", &all.of(&reference.x), tolerance);
        d_h0.assert_close("d_h0", &all.of(&reference.first[0]), tolerance);
        d_c0.assert_close("d_c0", &all.of(&reference.first[1]), tolerance);
        for (sweep, (slots, weights)) in slots.iter().zip(&reference.weights).enumerate() {
            for ((name, slot), (_, weight)) in slots.named().zip(weights.named()) {
                slot.assert_close(
                    &format!("d_{name} of sweep {sweep}"),
                    &all.of(weight),
                    tolerance,
                );
            }
        }
        Ok(())
    }

    fn reference(&self, enter: fn(&Array) -> Traced) -> Result<Reference> {
        let weights = self.weights.iter().map(|own| own.try_map(|_, known| Ok(enter(&known.host))));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let first = match &self.first {
            Some(state) => state.each_ref().map(|part| enter(&part.host)),
            None => state_shapes(&self.shape, &self.options)
                .map(|shape| enter(&Array::full(&shape, 0.0))),
        };
        let masks = &masks(self.rig, &self.shape, &self.options)?;
        let stack =
            Stack { weights: &weights, options: self.options, lengths: &self.lengths, masks };
        let turned = |sequence: &Traced| sequence.transposed(0, self.options.batch_first.into());
        let x = enter(&self.x.host);
        let [y, hidden, cell] = stack.forward(&turned(&x), first.each_ref());
        Ok(Reference { outputs: [turned(&y), hidden, cell], weights, x, first })
    }

    fn compare_outputs(&self, got: &Outputs, want: &[Traced; 3]) {
        let names = &["y", "h_n", "c_n"][..if self.options.cell.has_cell_state() { 3 } else { 2 }];
        for ((name, got), want) in names.iter().zip(got).zip(want) {
            assert_close(name, got, &want.plain(), self.tolerance(1.0));
        }
    }

    fn tolerance(&self, factor: f64) -> Tolerance {
        let is_f16 = self.shape.f16 || self.options.precision == Precision::F16;
        OfLargest(factor * if is_f16 { 2e-3 } else { 1e-5 })
    }

    fn padded(&self, sequence: &Array, padding: f64) -> Array {
        let (time, row) = if self.options.batch_first { (1, 0) } else { (0, 1) };
        let is_real = |index: &[usize]| index[time] < self.lengths[index[row]];
        Array::from_fn(&sequence.shape, |at| if is_real(at) { sequence[at] } else { padding })
    }
}

/// The inputs of the reference, and its results.
struct Reference {
    weights: Vec<CellWeights<Traced>>,
    x: Traced,
    first: [Traced; 2],
    outputs: [Traced; 3],
}

fn directions(options: &Recurrent<'_>) -> usize {
    1 + usize::from(options.bidirectional)
}

/// In either layout, and small enough for rounding errors not to grow from step to step.
fn matrix(rig: &Rig, dtype: DType, rows: usize, columns: usize) -> Result<Known> {
    let bound = 1.0 / (columns as f64).sqrt();
    if rig.number(0..=3) > 0 {
        return Ok(rig.random(dtype, &[rows, columns], -bound..bound));
    }
    rig.random(dtype, &[columns, rows], -bound..bound).transposed()
}

fn sequence_shape(shape: &RecurrentShape, options: &Recurrent<'_>, width: usize) -> [usize; 3] {
    let RecurrentShape { steps, batch, .. } = *shape;
    if options.batch_first { [batch, steps, width] } else { [steps, batch, width] }
}

fn state_shapes(shape: &RecurrentShape, options: &Recurrent<'_>) -> [[usize; 3]; 2] {
    [shape.output(), shape.hidden]
        .map(|width| [shape.layers * directions(options), shape.batch, width])
}

pub fn random_state(rig: &Rig, shape: &RecurrentShape, options: &Recurrent<'_>) -> KnownState {
    state_shapes(shape, options).map(|shape| rig.random(F32, &shape, -1.0..1.0))
}
