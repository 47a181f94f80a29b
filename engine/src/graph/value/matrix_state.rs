//! Recurrences with a matrix for a state.

use super::{Operand, Value};
use crate::graph::ir;
use crate::ops::{MatrixInputs, Precision};

/// The options of [`Value::matrix_recurrence`], as [`ops::MatrixRecurrence`](crate::ops::MatrixRecurrence) describes them.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the operation's options have the same names")]
pub struct MatrixOptions<'g> {
    pub decay: Option<Value<'g>>,
    pub beta: Option<Value<'g>>,
    pub a: Option<Value<'g>>,
    pub b: Option<Value<'g>>,
    pub first: Option<Value<'g>>,
    pub lengths: Option<Value<'g>>,
    pub resets: Option<Value<'g>>,
    pub precision: Precision,
}

setters!(MatrixOptions<'g> { precision: Precision;
    decay: Option<Value<'g>>, beta: Option<Value<'g>>, a: Option<Value<'g>>, b: Option<Value<'g>>,
    first: Option<Value<'g>>, lengths: Option<Value<'g>>, resets: Option<Value<'g>>
});

impl<'g> Value<'g> {
    /// Of these queries, as [`ops::matrix_recurrence`](crate::ops::matrix_recurrence). It gives the outputs and the last state, in f32.
    #[track_caller]
    pub fn matrix_recurrence(self, k: Self, v: Self, options: MatrixOptions<'g>) -> (Self, Self) {
        let MatrixOptions { decay, beta, a, b, first, lengths, resets, precision } = options;
        let given = MatrixInputs { q: self, k, v, decay, beta, a, b, first, lengths, resets };
        let mut last = None;
        let y = self.then("matrix_recurrence", |_| {
            let inputs = given.try_map(|_, input| input.resolve(self.graph))?;
            let [y, state, _] = ir::Value::matrix_recurrence(&inputs, precision)?;
            last = Some(state);
            Ok(y)
        });
        (y, y.then("matrix_recurrence", |y| Ok(last.unwrap_or_else(|| y.clone()))))
    }
}
