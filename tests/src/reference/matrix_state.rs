//! Recurrences with a matrix for a state, a step and an element at a time.

use super::{Real, Traced};
use crate::Array;

/// As `ops::matrix_recurrence` names them.
#[allow(missing_docs)]
pub struct MatrixRecurrence {
    pub q: Traced,
    pub k: Traced,
    pub v: Traced,
    pub decay: Option<Traced>,
    pub beta: Option<Traced>,
    pub a: Option<Traced>,
    pub b: Option<Traced>,
    pub first: Option<Traced>,
    pub lengths: Option<Array>,
    pub resets: Option<Array>,
}

impl MatrixRecurrence {
    /// `y`, the last state, and the state after every step.
    pub fn results(&self) -> [Traced; 3] {
        let (&[batch, steps, heads, value], key) = (&self.v.shape[..], self.q.shape[3]) else {
            panic!("`v` has four axes")
        };
        let zeros = |shape: &[usize]| Array::full(shape, 0.0).constant();
        let mut y = zeros(&self.v.shape);
        let mut last = self.first.clone().unwrap_or_else(|| zeros(&[batch, heads, key, value]));
        let mut states = zeros(&[batch, steps, heads, key, value]);
        for index in 0..batch * heads * value {
            let (row, head, column) = (index / value / heads, index / value % heads, index % value);
            let mut state = Vec::from_iter((0..key).map(|at| last[&[row, head, at, column]]));
            for step in 0..steps {
                if self.lengths.as_ref().is_none_or(|all| (step as f64) < all.values[row]) {
                    let place = y.position(&[row, step, head, column]);
                    y.values[place] = self.step(&mut state, [row, step, head, column]);
                }
                for (at, &element) in state.iter().enumerate() {
                    let places = [
                        states.position(&[row, step, head, at, column]),
                        last.position(&[row, head, at, column]),
                    ];
                    (states.values[places[0]], last.values[places[1]]) = (element, element);
                }
            }
        }
        [y, last, states]
    }

    /// Moves one column of the state on, and gives its `y`.
    fn step(&self, state: &mut [Real], at @ [row, step, head, _]: [usize; 4]) -> Real {
        let element = |x: &Traced, key: usize| {
            x[&[row, step, head * x.shape[2] / self.v.shape[2], key][..x.shape.len()]]
        };
        let read = |x: &Traced, state: &[Real]| -> Real {
            state.iter().enumerate().map(|(key, &kept)| element(x, key) * kept).sum()
        };
        let write = |x: &Traced, factor: Real, state: &mut [Real]| {
            state
                .iter_mut()
                .enumerate()
                .for_each(|(key, kept)| *kept = *kept + element(x, key) * factor);
        };
        if self.resets.as_ref().is_some_and(|all| all[&[row, step]] != 0.0) {
            state.fill(0.0.into());
        }
        let recalled = self.a.as_ref().map(|a| read(a, state));
        if let Some(decay) = &self.decay {
            state
                .iter_mut()
                .enumerate()
                .for_each(|(key, kept)| *kept = *kept * element(decay, key).exp());
        }
        let written = match &self.beta {
            Some(beta) => element(beta, 0) * (self.v[&at] - read(&self.k, state)),
            None => self.v[&at],
        };
        write(&self.k, written, state);
        if let Some((b, recalled)) = self.b.as_ref().zip(recalled) {
            write(b, recalled, state);
        }
        read(&self.q, state)
    }
}
