//! Loops that are written in Rust.

use super::ir::{self, Checked, Tracer, ensure};
use super::{Builder, Operand, Value};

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
        let resolved = |values: &[Value<'g>]| {
            values.iter().map(|value| value.resolve(self)).collect::<Checked<Vec<_>>>()
        };
        let (mut tracer, mut steps) = (Tracer::default(), 0);
        let slices = self.several("scan", || {
            let sequences = resolved(&sequences)?;
            let lengths = Vec::from_iter(sequences.iter().map(|sequence| sequence.shape().first()));
            ensure!(
                lengths.first().is_some_and(|first| first.is_some() && lengths.iter().all(|other| other == first)),
                "`sequences` have shapes {:?}; expected at least one, and the same first axis in all",
                Vec::from_iter(sequences.iter().map(ir::Value::shape))
            );
            steps = sequences[0].shape()[0];
            Ok(sequences.iter().map(|sequence| tracer.slice(sequence)).collect())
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
            let mut results = tracer.close(steps, &resolved(&next)?, &resolved(&outputs)?)?;
            stacked = results.split_off(S);
            Ok(results)
        });
        (last, self.several("scan", || Ok(stacked)))
    }
}
