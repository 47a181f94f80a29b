//! Loops that are written in Rust.

use super::ElementType::{I32, I64, U32};
use super::ir::{self, Checked, Tracer, ensure};
use super::{Builder, Operand, Value};
use crate::ops::{IndexKind, Indexing};

/// How [`Builder::scan_with`] goes through its sequences.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ScanOptions<'g> {
    /// From the last step to the first. Each output stays at its own step.
    pub reverse: bool,
    /// The steps of each row, as integers. Rows are the first axis of a step's slices, states and outputs. Past its length, a
    /// row's slices and outputs are zero and its states are kept. A length past the steps is a fault when the graph runs.
    pub lengths: Option<Value<'g>>,
}

setters!(ScanOptions<'g> { reverse: bool; lengths: Option<Value<'g>> });

/// `[steps, rows]`: whether a step is within a row's length.
fn liveness(lengths: &ir::Value, steps: usize) -> Checked<ir::Value> {
    ensure!(
        lengths.rank() == 1 && matches!(lengths.element_type(), U32 | I32 | I64),
        "`lengths` is {} {:?}; expected a u32, i32 or i64 for each row",
        lengths.element_type(),
        lengths.shape()
    );
    // Looking a length up changes nothing, and reports one that is out of range.
    let checked = ir::Value::counting(steps + 1)?
        .gather(lengths, Indexing { by_lengths: true, ..Indexing::new(IndexKind::Slices(0)) })?;
    ir::Value::counting(steps)?.extended(2)?.less(&checked)
}

/// A value where its rows are live, and elsewhere another, or zero. Without lengths all are live.
fn where_live(
    is_live: Option<&ir::Value>,
    value: &ir::Value,
    otherwise: Option<&ir::Value>,
) -> Checked<ir::Value> {
    let Some(is_live) = is_live else { return Ok(value.clone()) };
    ensure!(
        value.shape().starts_with(is_live.shape()),
        "has a value of shape {:?}; with these `lengths` it should start with {:?}",
        value.shape(),
        is_live.shape()
    );
    let zero = ir::Value::filled(value.element_type(), 0.0, &[])?;
    is_live.extended(value.rank())?.select(value, otherwise.unwrap_or(&zero))
}

impl Builder {
    /// Takes a state through the first axis of a sequence, and gives the state after each step.
    ///
    /// `step` is called once, with a step's slice and the state before it, and gives the next state. It may use
    /// any other value of the graph. What does not depend on the state is computed for all steps at once.
    ///
    /// ```
    /// # use vkseq::*;
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let x = Tensor::from_slice(&device, &[4.0f32, 0.0, 2.0], &[3])?;
    /// let y = Tensor::empty(&device, DType::F32, &[3])?;
    /// Graph::build(&device, |g| g.output(g.scan(g.input(&x), g.full(&[], 0.0), |x, h| (x + h) / 2.0), &y))?.run()?;
    /// assert_eq!(y.to_vec::<f32>()?, [2.0, 1.0, 1.5]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn scan<'g>(
        &'g self,
        sequence: Value<'g>,
        first: Value<'g>,
        step: impl FnOnce(Value<'g>, Value<'g>) -> Value<'g>,
    ) -> Value<'g> {
        let ([_], [states]) = self.scan_many([sequence], [first], |[x], [state]| {
            let next = step(x, state);
            ([next], [next])
        });
        states
    }

    /// Like [`scan`](Self::scan), with several sequences of one length and several states. A step gives the next states
    /// and its outputs. The result is the last states, and each output with the steps as its first axis.
    #[track_caller]
    pub fn scan_many<'g, const X: usize, const S: usize, const Y: usize>(
        &'g self,
        sequences: [Value<'g>; X],
        first: [Value<'g>; S],
        step: impl FnOnce([Value<'g>; X], [Value<'g>; S]) -> ([Value<'g>; S], [Value<'g>; Y]),
    ) -> ([Value<'g>; S], [Value<'g>; Y]) {
        self.scan_with(ScanOptions::default(), sequences, first, step)
    }

    /// Like [`scan_many`](Self::scan_many), in reverse or with a length for each row.
    #[track_caller]
    pub fn scan_with<'g, const X: usize, const S: usize, const Y: usize>(
        &'g self,
        options: ScanOptions<'g>,
        sequences: [Value<'g>; X],
        first: [Value<'g>; S],
        step: impl FnOnce([Value<'g>; X], [Value<'g>; S]) -> ([Value<'g>; S], [Value<'g>; Y]),
    ) -> ([Value<'g>; S], [Value<'g>; Y]) {
        let resolved = |values: &[Value<'g>]| {
            values.iter().map(|value| value.resolve(self)).collect::<Checked<Vec<_>>>()
        };
        let (mut tracer, mut steps, mut is_live) = (Tracer::default(), 0, None);
        tracer.reverse = options.reverse;
        let slices = self.several("scan", || {
            let sequences = resolved(&sequences)?;
            let lengths = Vec::from_iter(sequences.iter().map(|sequence| sequence.shape().first()));
            ensure!(
                lengths.first().is_some_and(|first| first.is_some() && lengths.iter().all(|other| other == first)),
                "`sequences` have shapes {:?}; expected at least one, and the same first axis in all",
                Vec::from_iter(sequences.iter().map(ir::Value::shape))
            );
            steps = sequences[0].shape()[0];
            let all_steps = options.lengths.map(|lengths| liveness(&lengths.resolve(self)?, steps)).transpose()?;
            is_live = all_steps.as_ref().map(|all_steps| tracer.slice(all_steps));
            // Even NaN in the padding must reach no gradient.
            sequences.iter().map(|sequence| Ok(tracer.slice(&where_live(all_steps.as_ref(), sequence, None)?))).collect()
        });
        let states = self.several("scan", || {
            Ok(resolved(&first)?.iter().map(|first| tracer.state(first)).collect())
        });
        let depth = self.steps.borrow().len();
        let [] = self.several("scan", || {
            self.steps.borrow_mut().push(tracer.slice(&ir::Value::counting(steps)?));
            Ok(Vec::new())
        });
        let (next, outputs) = step(slices, states);
        self.steps.borrow_mut().truncate(depth);

        let mut stacked = Vec::new();
        let last = self.several("scan", || {
            let (before, next, outputs) =
                (resolved(&states)?, resolved(&next)?, resolved(&outputs)?);
            let next = next
                .iter()
                .zip(&before)
                .map(|(next, before)| where_live(is_live.as_ref(), next, Some(before)));
            let outputs = outputs.iter().map(|output| where_live(is_live.as_ref(), output, None));
            let (next, outputs) =
                (next.collect::<Checked<Vec<_>>>()?, outputs.collect::<Checked<Vec<_>>>()?);
            let mut results = tracer.close(steps, &next, &outputs)?;
            stacked = results.split_off(S);
            Ok(results)
        });
        (last, self.several("scan", || Ok(stacked)))
    }
}
