//! A loop is one node, whose body is a graph of its own.
//!
//! A [`Tracer`] hands out stand-ins for the states and for each step's slice of a sequence. A step is written with those,
//! and with any outer values. Closing the tracer then sorts its nodes: those that depend on no stand-in stay outside, those that
//! depend on no state are done for all steps at once (`lift`), and the rest are the body.

mod body;
mod for_training;
mod lift;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Checked, Function, Node, Primitive, Replaced, Value, ensure, in_order, substituted};
use crate::graph::ElementType::{self, I64};
use crate::limits;
use crate::ops::IndexKind;
use body::Body;
pub use lift::Lifted;

/// The inputs of its node are the first states, and then what the body reads. Its results are the last states, the
/// outputs of all steps, and the states that all steps started from.
#[derive(Clone)]
pub struct Loop {
    pub steps: usize,
    /// Whether it takes them from the last to the first.
    pub reverse: bool,
    pub states: usize,
    /// For each input of the node, the body's.
    pub inputs: Vec<Value>,
    /// For each of those, whether a step sees only its own slice of it.
    pub is_sliced: Vec<bool>,
    /// The next states, and then the outputs of a step.
    pub ends: Vec<Value>,
    /// So many of the last of those are there only for its gradient, which then need not compute them again.
    pub kept: usize,
    pub role: LoopRole,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum LoopRole {
    #[default]
    Plain,
    /// A gradient. Its steps have the formulas that depend on no state too, which a kernel computes faster than it reads them.
    Recomputing,
    /// Each step is a loop over a chunk of a long sequence.
    Chunks,
}

impl Loop {
    /// Values of the body in a new tracer, and with these as the inputs of the node.
    pub fn opened(&self, inputs: &[Value], values: &[Value]) -> Checked<(Tracer, Vec<Value>)> {
        let mut tracer = Tracer { reverse: self.reverse, ..Tracer::default() };
        let stand_ins =
            self.inputs.iter().zip(inputs).enumerate().map(|(place, (inner, outer))| {
                let stand_in = match self.is_sliced[place] {
                    _ if place < self.states => tracer.state(outer),
                    true => tracer.slice(outer),
                    false => outer.clone(),
                };
                (inner.id(), vec![stand_in])
            });
        let values = substituted(values, Replaced::from_iter(stand_ins))?;
        Ok((tracer, values))
    }

    /// All the results of its node.
    pub fn applied_to(self, inputs: Vec<Value>) -> Vec<Value> {
        let shapes = Vec::from_iter(self.results().enumerate().map(|(result, value)| {
            let steps = (result >= self.states).then_some(self.steps);
            [steps.as_slice(), value.shape()].concat()
        }));
        Node::values(Primitive::Loop(Arc::new(self)), inputs, ElementType::F32, &shapes)
    }

    /// The body's value behind each result of the node.
    pub fn results(&self) -> impl Iterator<Item = &Value> {
        self.ends.iter().chain(&self.inputs[..self.states])
    }

    /// The states and the slices.
    pub fn varying_inputs(&self) -> impl Iterator<Item = &Value> {
        let inputs = self.inputs.iter().enumerate();
        inputs
            .filter(|&(place, _)| place < self.states || self.is_sliced[place])
            .map(|(_, input)| input)
    }

    /// Of all steps, also those of inner loops.
    fn nodes(&self) -> usize {
        let nodes = in_order(&self.ends, |node| !node.is_steady).into_iter();
        let each =
            nodes.map(
                |node| if let Primitive::Loop(inner) = &node.primitive { inner.nodes() } else { 1 },
            );
        each.sum::<usize>().saturating_mul(self.steps)
    }

    pub fn type_of(&self, result: usize) -> ElementType {
        self.ends[result % self.ends.len()].element_type()
    }
}

impl fmt::Debug for Loop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loop({} steps)", self.steps)
    }
}

/// A stand-in, and the first state or the sequence that it stands for.
struct StandIn {
    inner: Value,
    outer: Value,
}

/// A loop in the making.
pub struct Tracer {
    /// That of its stand-ins. A loop within it has a higher one.
    level: u64,
    pub reverse: bool,
    pub role: LoopRole,
    states: Vec<StandIn>,
    sequences: Vec<StandIn>,
}

impl Default for Tracer {
    fn default() -> Self {
        static LEVELS: AtomicU64 = AtomicU64::new(1);
        let level = LEVELS.fetch_add(1, Ordering::Relaxed);
        Self {
            level,
            reverse: false,
            role: LoopRole::Plain,
            states: Vec::new(),
            sequences: Vec::new(),
        }
    }
}

impl Tracer {
    fn stand_in(&self, element_type: ElementType, shape: &[usize]) -> Value {
        let mut node = Node::new(Primitive::Input(usize::MAX), Vec::new(), element_type, &[shape]);
        node.level = self.level;
        Value::whole(&Arc::new(node), 0)
    }

    /// The state that a step starts from.
    pub fn state(&mut self, first: &Value) -> Value {
        let inner = self.stand_in(first.element_type(), first.shape());
        self.states.push(StandIn { inner: inner.clone(), outer: first.clone() });
        inner
    }

    /// Nothing may read it any more.
    pub fn remove_state(&mut self, place: usize) {
        self.states.remove(place);
    }

    /// A step's index of the first axis.
    pub fn slice(&mut self, sequence: &Value) -> Value {
        let inner = self.stand_in(sequence.element_type(), &sequence.shape()[1..]);
        self.sequences.push(StandIn { inner: inner.clone(), outer: sequence.clone() });
        inner
    }

    /// Whether a value differs from step to step.
    pub fn varies(&self, value: &Value) -> bool {
        value.node.level >= self.level
    }

    /// A value of a step for so many steps, if it depends on no state but counters.
    pub fn ahead(&self, steps: usize, next: &[Value], value: &Value) -> Checked<Option<Value>> {
        let mut lifted = self.lifted(steps, next)?;
        lifted.extend(std::slice::from_ref(value));
        lifted.or_repeated(value)
    }

    /// Starts with the sequences, and the states that only count on the way to `next`.
    pub fn lifted(&self, steps: usize, next: &[Value]) -> Checked<Lifted> {
        let mut lifted = Lifted::new(self.level, steps);
        self.sequences
            .iter()
            .for_each(|StandIn { inner, outer }| lifted.insert(inner, outer.clone()));
        for (state, next) in self.states.iter().zip(next) {
            if let Some(increment) = self.increment(state, next)? {
                let counts = Value::counting(steps)?.cast(I64)?.extended(1 + next.rank())?;
                let counts = if self.reverse {
                    counts.with_layout(counts.layout.flipped(0))
                } else {
                    counts
                };
                lifted.insert(&state.inner, counted(&state.outer, &increment, &counts)?);
            }
        }
        Ok(lifted)
    }

    /// What each step adds to a state of integers, if that is all that happens to it.
    fn increment(&self, state: &StandIn, next: &Value) -> Checked<Option<Value>> {
        if next.element_type().is_float() || next.element_type() == ElementType::Bool {
            return Ok(None);
        }
        let mut total = Value::filled(I64, 0.0, next.shape())?;
        let mut rest = next.clone();
        while rest != state.inner {
            let (&Primitive::Map(function @ (Function::Add | Function::Sub)), [a, b]) =
                (&rest.node.primitive, &rest.node.inputs[..])
            else {
                return Ok(None);
            };
            let [before, term] =
                if function == Function::Add && self.varies(b) { [b, a] } else { [a, b] };
            if self.varies(term) || !rest.is_whole() || rest.element_type() != next.element_type() {
                return Ok(None);
            }
            total = Value::map(function, &[&total, &term.reshape(next.shape())?.cast(I64)?])?;
            rest = before.reshape(next.shape())?;
        }
        Ok(Some(total))
    }

    /// The last states, and then each output with the steps as a new first axis.
    pub fn close(self, steps: usize, next: &[Value], outputs: &[Value]) -> Checked<Vec<Value>> {
        ensure!(steps <= limits::STEPS, "has {steps} steps, over the limit of {}", limits::STEPS);
        for (number, (StandIn { inner, .. }, next)) in self.states.iter().zip(next).enumerate() {
            ensure!(
                (inner.element_type(), inner.shape()) == (next.element_type(), next.shape()),
                "state {number} is {} {:?} before a step, but {} {:?} after it",
                inner.element_type(),
                inner.shape(),
                next.element_type(),
                next.shape()
            );
        }
        if steps == 0 {
            let none = outputs
                .iter()
                .map(|y| Value::filled(y.element_type(), 0.0, &[&[0], y.shape()].concat()));
            return self.states.into_iter().map(|state| Ok(state.outer)).chain(none).collect();
        }
        let ends = [next, outputs].concat();
        let mut lifted = self.lifted(steps, next)?;
        lifted.extend(&ends);
        let is_collected = self.collected(&ends);
        let (mut carried, mut stacked) = (Vec::new(), Vec::from_iter(outputs));
        for ((state, next), &is_collected) in self.states.iter().zip(next).zip(&is_collected) {
            if is_collected {
                stacked.extend(&next.node.inputs[1..]);
            } else if !lifted.has(&state.inner) {
                carried.push((state, next));
            }
        }
        let ahead = stacked.iter().map(|y| lifted.or_repeated(y)).collect::<Checked<Vec<_>>>()?;
        let waiting = stacked.iter().zip(&ahead).filter(|(_, ahead)| ahead.is_none());
        let inner_ends = carried.iter().map(|&(_, next)| next).chain(waiting.map(|(&y, _)| y));
        let inner_ends = Vec::from_iter(inner_ends.cloned());

        if self.role == LoopRole::Recomputing {
            lifted.leave_formulas(&inner_ends);
        }
        let mut body = Body::new(&lifted);
        carried.iter().for_each(|(state, _)| body.add_state(&state.inner, &state.outer));
        let mut results = body.finish(&inner_ends, steps, &self)?;
        let mut of_steps = results.split_off(carried.len()).into_iter();
        let mut stacked = ahead.into_iter().filter_map(|ahead| ahead.or_else(|| of_steps.next()));
        let outputs = Vec::from_iter(stacked.by_ref().take(outputs.len()));
        let mut of_carried = results.into_iter();
        let last =
            self.states.iter().zip(next).zip(is_collected).map(|((state, next), is_collected)| {
                if let (true, &Primitive::Scatter { indexing, adds }) =
                    (is_collected, &next.node.primitive)
                {
                    let [ids, updates] = [(); 2].map(|()| {
                        let all = stacked.next().expect("both were stacked");
                        if self.reverse { all.with_layout(all.layout.flipped(0)) } else { all }
                    });
                    return state.outer.scatter(&ids, &updates, indexing, adds);
                }
                match self.increment(state, next)? {
                    Some(increment) => {
                        counted(&state.outer, &increment, &Value::filled(I64, steps, &[])?)
                    }
                    None => Ok(of_carried.next().expect("it was carried")),
                }
            });
        last.chain(outputs.into_iter().map(Ok)).collect()
    }

    /// For each state, whether steps only scatter into it. One scatter after the loop does that, and no step has to keep it.
    fn collected(&self, ends: &[Value]) -> Vec<bool> {
        let nodes = in_order(ends, |node| node.level >= self.level);
        let reads = |value: &Value| {
            let all = nodes.iter().flat_map(|node| &node.inputs).chain(ends);
            all.filter(|read| read.id() == value.id()).count()
        };
        let is_collected = |(state, next): (&StandIn, &Value)| {
            matches!(next.node.primitive, Primitive::Scatter { indexing, .. } if indexing.kind == IndexKind::Coordinates(0))
                && next.node.inputs[0] == state.inner
                && next.node.inputs.iter().all(|input| input.rank() < limits::RANK)
                && *next == Value::whole(&next.node, 0)
                && [reads(&state.inner), reads(next)] == [1; 2]
        };
        self.states.iter().zip(ends).map(is_collected).collect()
    }
}

fn counted(first: &Value, increment: &Value, counts: &Value) -> Checked<Value> {
    counts.mul(increment)?.add(&first.cast(I64)?)?.cast(first.element_type())
}
