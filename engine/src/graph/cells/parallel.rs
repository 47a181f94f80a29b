//! A long linear scan of few elements, in parallel along time.
//!
//! A chunk of steps is then one affine map of the states. One scan finds those maps for all chunks side by side, a short one
//! takes the states through the chunks, and a third runs all chunks from their own first states.

use std::ops::Range;

use super::Found;
use super::scan::{Scan, Scanned};
use crate::Capabilities;
use crate::graph::ElementType::F32;
use crate::graph::ir::{Checked, Function, Primitive, Value};
use crate::ops::{Expression, FormulaScan};

/// Fewer take less time than the further dispatches.
const FEWEST_STEPS: usize = 1024;
/// It does twice the work, so it pays only where this many threads would leave most of a core idle.
const MOST_FOR_A_CORE: usize = 32;
const FEWEST_CORES: usize = 8;

impl Scan {
    pub fn in_parallel(&self, device: &Capabilities) -> Option<Scanned> {
        let count = self.states.len();
        let pays = self.steps >= FEWEST_STEPS
            && self.states[0].len() <= MOST_FOR_A_CORE * device.cores.unwrap_or(FEWEST_CORES);
        let is_linear = self.next.iter().all(|next| next.is_affine(|number| number < count));
        (pays && is_linear && self.domain().len() < FormulaScan::MOST_AXES)
            .then(|| self.in_chunks().ok())?
    }

    fn in_chunks(&self) -> Found<Scanned> {
        let length = self.steps.isqrt();
        let (chunks, rest) = (self.steps / length, self.steps % length);
        let [whole_chunks, last_chunk] = match self.reverse {
            true => [rest..self.steps, 0..rest],
            false => [0..self.steps - rest, self.steps - rest..self.steps],
        };
        let mut all = self.side_by_side(whole_chunks, [chunks, length])?;
        let Scanned { last_states, all_steps: before_each } =
            self.through_chunks(all.maps()?.in_turn()?.last_states).in_turn()?;
        let before_each = before_each.iter().map(|states| states.reshape(all.domain()));
        all.states = before_each.collect::<Checked<_>>()?;
        let by_time = all.in_turn()?.all_steps.into_iter().map(|steps| {
            let width = steps.len() / (chunks * length);
            steps.reshape(&[length, chunks, width])?.moved(1, 0).reshape(&[
                chunks * length,
                1,
                width,
            ])
        });
        let all_steps = by_time.collect::<Checked<Vec<_>>>()?;
        if rest == 0 {
            return Ok(Scanned { last_states, all_steps });
        }
        let inputs = self.inputs.iter().map(|input| input.slice(0, last_chunk.clone())).collect();
        let of_rest =
            Self { steps: rest, states: last_states, inputs, ..self.clone() }.in_turn()?;
        let joined = all_steps.into_iter().zip(of_rest.all_steps).map(|(before, after)| match self
            .reverse
        {
            true => Value::concat(&[after, before], 0),
            false => Value::concat(&[before, after], 0),
        });
        Ok(Scanned { last_states: of_rest.last_states, all_steps: joined.collect::<Checked<_>>()? })
    }

    /// With the chunks as a first axis of the domain, and states of zeros.
    fn side_by_side(&self, times: Range<usize>, [chunks, length]: [usize; 2]) -> Checked<Self> {
        let domain = [&[chunks], self.domain()].concat();
        let inputs = self.inputs.iter().map(|input| {
            let by_chunk =
                input.slice(0, times.clone()).with_axes(0..1, &[chunks, length])?.moved(1, 0);
            // Neighbouring threads then read neighbouring elements, in both scans.
            Value::repeating(Primitive::Map(Function::Cast), vec![by_chunk], F32)
        });
        Ok(Self {
            steps: length,
            states: vec![Value::zeros(&domain)?; self.states.len()],
            parameters: self
                .parameters
                .iter()
                .map(|parameter| parameter.broadcast(&domain))
                .collect::<Checked<_>>()?,
            inputs: inputs.collect::<Checked<_>>()?,
            ..self.clone()
        })
    }

    /// With more states and no outputs: after its own come their derivatives by the first ones, row by row.
    fn maps(&self) -> Checked<Self> {
        let count = self.states.len();
        let moved = |number| {
            Expression::input(if number < count { number } else { number + count * count })
        };
        let own = Vec::from_iter(self.next.iter().map(|next| next.substituted(moved)));
        let pairs = || (0..count).flat_map(|row| (0..count).map(move |column| (row, column)));
        let derivatives = pairs().map(|(row, column)| {
            let terms = (0..count)
                .map(|by| own[row].gradient(by, &Expression::input(count * (1 + by) + column)));
            terms.reduce(|sum, term| sum + term).expect("there is a state")
        });
        let identity =
            pairs().map(|(row, column)| Value::filled(F32, row == column, self.domain()));
        Ok(Self {
            states: self.states.iter().cloned().map(Ok).chain(identity).collect::<Checked<_>>()?,
            next: own.iter().cloned().chain(derivatives).collect(),
            outputs: Vec::new(),
            totals: Vec::new(),
            ..self.clone()
        })
    }

    /// Takes the states through those maps, and gives them before each.
    fn through_chunks(&self, maps: Vec<Value>) -> Self {
        let count = self.states.len();
        let next = (0..count).map(|row| {
            (0..count).fold(Expression::input(count + row), |sum, column| {
                let [state, factor] = [column, count * (2 + row) + column].map(Expression::input);
                // A product of many factors may overflow where no step does.
                sum + state.select(&state * factor, 0.0)
            })
        });
        Self {
            steps: maps[0].shape()[0],
            parameters: Vec::new(),
            inputs: maps,
            next: next.collect(),
            outputs: (0..count).map(Expression::input).collect(),
            totals: Vec::new(),
            ..self.clone()
        }
    }
}
