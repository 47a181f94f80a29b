//! The linear recurrence, as `scan/linear.wgsl` scans it.

use vkseq_shaders::scan::linear as kernel;

use crate::kernel::copy::{Write, record_copy};
use crate::kernel::pieces::bindable;
use crate::kernel::walk::Walk;
use crate::kernel::{Operation, operation};
use crate::layout::Axes;
use crate::ops::{Expression, Gradient};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`linear_recurrence`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LinearRecurrence<'a> {
    /// The axis of time; the first by default.
    pub axis: isize,
    /// Runs from the last step to the first.
    pub reverse: bool,
    /// The state before the first step, in place of zeros. It broadcasts to `b` without the axis of time.
    pub first: Option<&'a Tensor>,
}

setters!(LinearRecurrence<'a> { axis: isize, reverse: bool; first: Option<&'a Tensor> });

impl LinearRecurrence<'_> {
    /// Declares the inputs, and gives the first state with all its axes.
    fn read(
        &self,
        op: &mut Operation<'_>,
        a: &Tensor,
        shape_of: &Tensor,
    ) -> Result<Option<Tensor>> {
        let mut state = shape_of.shape().to_vec();
        state.remove(shape_of.layout.axis(op.operation_name(), self.axis)?);
        op.input("a", a)?.floats()?.fitting(shape_of.shape())?;
        self.first
            .map(|first| op.input("first", first)?.floats()?.fitting(&state)?.broadcast(&state))
            .transpose()
    }

    /// A sequence with time as its first axis, and in the order of the steps.
    fn in_order(&self, sequence: &Tensor) -> Result<Tensor> {
        let axis = sequence.layout.axis("linear_recurrence", self.axis)?;
        let others = (0..sequence.shape().len()).filter(|&other| other != axis);
        let by_time = sequence.with_axes(&Vec::from_iter([axis].into_iter().chain(others)));
        if self.reverse { by_time.flip(0) } else { Ok(by_time) }
    }
}

/// `y[t] = a[t] y[t - 1] + b[t]`, as a parallel scan: the core of minGRU, LRU and SRU. `a` broadcasts to `b`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let half = Tensor::from_slice(&device, &[0.5f32], &[])?;
/// let b = Tensor::from_slice(&device, &[4.0f32, 0.0, 2.0], &[3])?;
/// device.run(|rec| linear_recurrence(rec, &half, &b, &b, &LinearRecurrence::default()))?;
/// assert_eq!(b.to_vec::<f32>()?, [4.0, 2.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn linear_recurrence(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    y: &Tensor,
    options: &LinearRecurrence<'_>,
) -> Result<()> {
    operation(rec, "linear_recurrence", |op| {
        op.input("b", b)?.floats()?;
        let first = options.read(op, a, b)?;
        op.output("y", y)?.floats()?.shaped(b.shape())?;
        let [a, b, y] =
            [&a.broadcast(b.shape())?, b, &op.apart(y)?].map(|sequence| options.in_order(sequence));
        record(op, [&y?, &a?, &b?], first.as_ref())
    })
}

/// The gradients of [`linear_recurrence`], from its result `y`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let half = Tensor::from_slice(&device, &[0.5f32], &[])?;
/// let y = Tensor::from_slice(&device, &[4.0f32, 2.0, 3.0], &[3])?;
/// let d = Tensor::from_slice(&device, &[0.0f32, 0.0, 1.0], &[3])?;
/// let (skip, options) = (Gradient::Skip, LinearRecurrence::default());
/// device.run(|rec| linear_recurrence_backward(rec, &half, &y, &d, skip, Gradient::Set(&d), skip, &options))?;
/// assert_eq!(d.to_vec::<f32>()?, [0.25, 0.5, 1.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn linear_recurrence_backward(
    rec: &mut Recorder,
    a: &Tensor,
    y: &Tensor,
    d_y: &Tensor,
    d_a: Gradient<'_>,
    d_b: Gradient<'_>,
    d_first: Gradient<'_>,
    options: &LinearRecurrence<'_>,
) -> Result<()> {
    operation(rec, "linear_recurrence_backward", |op| {
        let shape = op.input("y", y)?.floats()?.tensor.shape();
        op.input("d_y", d_y)?.floats()?.shaped(shape)?;
        let first = options.read(op, a, y)?;
        if first.is_none() && d_first.tensor().is_some() {
            return Err(op.refuse("d_first", "is given, but there is no first state"));
        }
        // The gradient of each state, and its product with the state before.
        let (d_states, products) =
            (&op.scratch(DType::F32, shape)?, &op.scratch(DType::F32, shape)?);
        let [factors, y, d_y, d, terms] =
            [&a.broadcast(shape)?, y, d_y, d_states, products].map(|own| options.in_order(own));
        let (factors, y, d_y, d, terms) = (factors?, y?, d_y?, d?, terms?);
        let [left, right] = Expression::inputs();
        let (product, steps, start) = (&left * right, d.shape()[0], ..d.shape()[0].min(1));
        if let Some(last) = steps.checked_sub(1) {
            let back = |sequence: &Tensor, range| sequence.slice(0, range)?.flip(0);
            record_copy(op, &d_y.select(0, last)?, &d.select(0, last)?, Write::Set)?;
            let sequences =
                [&back(&d, 0..last)?, &back(&factors, 1..steps)?, &back(&d_y, 0..last)?];
            record(op, sequences, Some(&d_y.select(0, last)?))?;
            if d_a.tensor().is_some() {
                product.record(
                    op,
                    &[&d.slice(0, 1..)?, &y.slice(0, ..last)?],
                    &terms.slice(0, 1..)?,
                )?;
                let (d_start, target) = (&d.select(0, 0)?, &terms.select(0, 0)?);
                match &first {
                    Some(first) => product.record(op, &[d_start, first], target)?,
                    None => Expression::from(0f32).record(op, &[], target)?,
                }
            }
        }
        left.record_as_gradient(op, &[products], shape, ("d_a", d_a, a.shape()))?;
        left.record_as_gradient(op, &[d_states], shape, ("d_b", d_b, shape))?;
        let Some(first) = options.first else { return Ok(()) };
        let inputs = [&d.slice(0, start)?, &factors.slice(0, start)?];
        product.record_as_gradient(
            op,
            &inputs,
            inputs[0].shape(),
            ("d_first", d_first, first.shape()),
        )
    })
}

/// For `y`, `a` and `b` of one shape, with time first.
fn record(
    rec: &mut Recorder,
    sequences @ [y, a, b]: [&Tensor; 3],
    first: Option<&Tensor>,
) -> Result<()> {
    if y.is_empty() {
        return Ok(());
    }
    let first = first.map(|first| first.broadcast(y.shape())).transpose()?;
    let pieces = bindable(rec, &Vec::from_iter(sequences.into_iter().chain(&first)))?;
    if pieces.len() > 1 && y.dtype() != DType::F32 {
        // A piece starts from the last result of the one before, which must not be rounded.
        let exact = &rec.scratch(DType::F32, y.shape())?;
        record(rec, [exact, a, b], first.map(|first| first.select(0, 0)).transpose()?.as_ref())?;
        return record_copy(rec, exact, y, Write::Set);
    }
    pieces.iter().try_for_each(|piece| {
        let before = match piece.range(0).start.checked_sub(1) {
            Some(step) => Some(piece.with(0, step..step + 1).of(y)?),
            None => piece.of_optional(first.as_ref())?,
        };
        let before = before.map(|before| before.select(0, 0)).transpose()?;
        record_bound(rec, [&piece.of(y)?, &piece.of(a)?, &piece.of(b)?], before.as_ref())
    })
}

/// For sequences that fit a binding.
fn record_bound(rec: &mut Recorder, [y, a, b]: [&Tensor; 3], first: Option<&Tensor>) -> Result<()> {
    let plan = Plan::new(rec, y);
    let whole_chunks = y.shape()[0].div_ceil(plan.chunk) - 1;
    if whole_chunks == 0 {
        let first = first.map(|first| first.broadcast(y.shape())).transpose()?;
        return plan.launch(rec, [y, a, b], first.as_ref(), None, 1);
    }
    let mut scratch = |dtype, chunks| rec.scratch(dtype, &[&[chunks], &y.shape()[1..]].concat());
    let (factors, terms) =
        (&scratch(DType::I64, whole_chunks)?, &scratch(DType::F32, whole_chunks)?);
    let states = &scratch(DType::F32, whole_chunks + 1)?;
    plan.launch(rec, [terms, a, b], None, Some(factors), whole_chunks)?;
    let state = if first.is_some() { Expression::input(0) } else { 0f32.into() };
    state.record(rec, &Vec::from_iter(first), &states.select(0, 0)?)?;
    record_bound(rec, [&states.slice(0, 1..)?, factors, terms], first)?;
    plan.launch(rec, [y, a, b], Some(states), None, whole_chunks + 1)
}

struct Plan {
    run: usize,
    splits: usize,
    adjacent: usize,
    /// The steps that a group takes in turn.
    chunk: usize,
}

impl Plan {
    fn new(rec: &Recorder, y: &Tensor) -> Self {
        let (device, to_fill) = (rec.capabilities(), rec.capabilities().threads_to_fill());
        let (steps, columns) = (y.shape()[0], y.len() / y.shape()[0]);
        let run = (2 * device.architecture.loads_in_flight).max(4);
        let runs_along_time = y.strides()[0].unsigned_abs() == 1;
        let adjacent = if runs_along_time { 1 } else { columns.next_power_of_two().min(32) };
        let wanted = steps.div_ceil(run).min(to_fill.div_ceil(columns).max(if runs_along_time {
            32
        } else {
            1
        }));
        let splits = wanted.next_power_of_two().min(kernel::THREADS / adjacent);
        let (tile, threads) = (splits * run, columns * splits);
        let tiles = steps.div_ceil(tile);
        // With so few threads a second pass repays its reading.
        let most_tiles = if threads < to_fill / 4 && tiles > 8 {
            tiles.div_ceil(to_fill / threads)
        } else {
            tiles
        };
        // Few enough for a driver that caps the turns of loops.
        Self { run, splits, adjacent, chunk: tile * most_tiles.min(1024) }
    }

    /// With `factors`, it leaves those and in `y` the terms of each chunk. `first` has a state for each chunk.
    fn launch(
        &self,
        rec: &mut Recorder,
        sequences @ [y, a, b]: [&Tensor; 3],
        first: Option<&Tensor>,
        factors: Option<&Tensor>,
        chunks: usize,
    ) -> Result<()> {
        let (shape, chunk) = ([&[chunks], &b.shape()[1..]].concat(), self.chunk as isize);
        let strides = |tensor: Option<&Tensor>, steps: isize| {
            let mut own = tensor
                .map_or_else(|| Axes::from_elem(0, shape.len()), |own| own.layout.strides.clone());
            own[0] *= steps;
            own
        };
        let mut first_steps = strides(None, 0);
        first_steps[0] = chunk;
        let views = [
            strides(Some(y), if factors.is_some() { 1 } else { chunk }),
            strides(Some(a), chunk),
            strides(Some(b), chunk),
            strides(first, 1),
            strides(factors, 1),
            first_steps,
        ];
        let walk = Walk::new(&shape, &views.each_ref().map(Axes::as_slice));
        let in_time = sequences.map(|sequence| sequence.strides()[0] as usize);
        let kernel = kernel::Kernel {
            views: walk.arguments(in_time.into_iter().chain([b.shape()[0], self.chunk])),
            a,
            a_type: a.dtype().code(),
            b,
            b_type: b.dtype().code(),
            first,
            first_type: first.map_or(DType::F32, Tensor::dtype).code(),
            y,
            y_type: y.dtype().code(),
            factors,
            summarises: factors.is_some(),
            run: self.run,
            splits: self.splits,
            adjacent: self.adjacent,
        };
        rec.launch(kernel, Grid::items(walk.count(), kernel::THREADS / self.splits))
    }
}
