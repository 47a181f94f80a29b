//! The body of a loop, on stand-ins again and with the loop's own inputs in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::exchanges::{self, Exchange, Levels};
use super::{Found, Obstacle, heads};
use crate::graph::ir::{
    Checked, Layout, Lifted, Loop, Node, NodeId, Primitive, Tracer, Value, in_order,
};
use crate::ops::{FormulaCell, OutputPart};

pub struct Step<'a> {
    node: &'a Node,
    tracer: Tracer,
    pub steps: usize,
    pub reverse: bool,
    pub states: Vec<State>,
    /// The step's value behind each result of the loop that is read.
    results: Vec<Option<Value>>,
    /// The sequences that it takes slices of.
    pub sequences: Lifted,
    /// The nodes that the next states depend on, of those states that matter.
    recurrent: Vec<Arc<Node>>,
    pub exchanges: Vec<Exchange>,
    /// Of the nodes that a kernel could compute: those, and the formulas that follow them.
    levels: Levels,
}

pub struct State {
    pub first: Value,
    pub inner: Value,
    pub next: Value,
}

impl<'a> Step<'a> {
    /// `ends` stand for the body's own.
    pub fn open(node: &'a Node, body: &Loop, ends: &[Value], is_read: &[bool]) -> Found<Self> {
        let inner_states = &body.inputs[..body.states];
        let (tracer, results) = body.opened(&node.inputs, &[ends, inner_states].concat())?;
        let is_batch = |rows| inner_states.iter().any(|state| state.shape().first() == Some(&rows));
        let mut sequences = tracer.lifted(body.steps, &[])?;
        let results = exchanges::with_norms_undone(&results, &mut sequences)?;
        let (results, diagonals) = heads::joined(&results, &tracer, is_batch)?;
        let states = node.inputs.iter().zip(&results[ends.len()..]).zip(&results).map(
            |((first, inner), next)| State {
                first: first.clone(),
                inner: inner.clone(),
                next: next.clone(),
            },
        );
        let mut step = Self {
            node,
            sequences,
            tracer,
            steps: body.steps,
            reverse: body.reverse,
            states: states.collect(),
            results: results
                .into_iter()
                .zip(is_read)
                .map(|(value, is_read)| is_read.then_some(value))
                .collect(),
            recurrent: Vec::new(),
            exchanges: Vec::new(),
            levels: Levels::default(),
        };
        step.recurrent = step.find_recurrent();
        let mut levels = Levels::from_iter(step.states.iter().map(|state| (state.inner.id(), 0)));
        step.exchanges = exchanges::staged(
            &step.recurrent,
            &mut levels,
            |value| !step.varies(value),
            &diagonals,
        )?;
        step.levels = step.with_later_formulas(levels);
        Ok(step)
    }

    fn with_later_formulas(&self, mut levels: Levels) -> Levels {
        let mut after_the_loop = FxHashSet::default();
        for node in self.varying(&Vec::from_iter(self.outputs().cloned())) {
            let (id, level) = (Arc::as_ptr(&node), exchanges::level_of_inputs(&node, &levels));
            let is_formula =
                node.primitive.is_elementwise() || matches!(node.primitive, Primitive::Concat(_));
            let waits = node.inputs.iter().any(|input| after_the_loop.contains(&input.id()));
            match level {
                _ if levels.contains_key(&id) => {}
                Some(level) if is_formula && !waits => _ = levels.insert(id, level),
                _ => after_the_loop.extend((waits || level.is_some()).then_some(id)),
            }
        }
        levels
    }

    /// How many stages come before a value, if it depends on a state and a kernel could compute it.
    pub fn level(&self, value: &Value) -> Option<usize> {
        self.levels.get(&value.id()).copied()
    }

    pub fn stages(&self) -> usize {
        self.exchanges.iter().map(|exchange| exchange.stage + 1).fold(0, usize::max)
    }

    pub fn exchange(&self, value: &Value) -> Option<&Exchange> {
        self.exchanges.iter().find(|exchange| exchange.id == value.id() && value.result == 0)
    }

    pub fn varies(&self, value: &Value) -> bool {
        self.tracer.varies(value)
    }

    pub fn state(&self, node: NodeId) -> Option<&State> {
        self.states.iter().find(|state| state.inner.id() == node)
    }

    pub fn is_recurrent(&self, node: NodeId) -> bool {
        self.state(node).is_some() || self.recurrent.iter().any(|own| Arc::as_ptr(own) == node)
    }

    fn varying(&self, values: &[Value]) -> Vec<Arc<Node>> {
        in_order(values, |node| node.level >= self.sequences.level).into_iter().cloned().collect()
    }

    fn find_recurrent(&self) -> Vec<Arc<Node>> {
        let last_states = self.results[..self.states.len()].iter().flatten();
        let (mut next, outputs) =
            (Vec::from_iter(last_states.cloned()), Vec::from_iter(self.outputs().cloned()));
        loop {
            let reached = FxHashSet::from_iter(
                self.varying(&[&next[..], &outputs].concat()).iter().map(Arc::as_ptr),
            );
            let more = self
                .states
                .iter()
                .filter(|state| reached.contains(&state.inner.id()) && !next.contains(&state.next));
            let more = Vec::from_iter(more.map(|state| state.next.clone()));
            if more.is_empty() {
                return self.varying(&next);
            }
            next.extend(more);
        }
    }

    /// Those that matter.
    pub fn live_states(&self) -> impl Iterator<Item = &State> {
        let read = self.varying(&Vec::from_iter(self.results.iter().flatten().cloned()));
        let nodes = FxHashSet::from_iter(read.iter().chain(&self.recurrent).map(Arc::as_ptr));
        let states = self.states.iter().zip(&self.results);
        states
            .filter(move |(state, last)| {
                state.inner.len() > 0 && (last.is_some() || nodes.contains(&state.inner.id()))
            })
            .map(|(state, _)| state)
    }

    /// The shapes in which its formulas may see their operands: that of the largest state, also with its last axis cut into heads.
    pub fn domains(&self) -> Found<Vec<Vec<usize>>> {
        let largest = self.live_states().map(|state| &state.inner).max_by_key(|state| state.len());
        let largest = largest.ok_or(Obstacle("it has no state".into()))?;
        let mut domains = vec![largest.shape().to_vec()];
        let Some((&width, leading)) = largest.shape().split_last() else { return Ok(domains) };
        let operands = self.recurrent.iter().flat_map(|node| &node.inputs);
        let lasts = operands.filter_map(|operand| operand.shape().last());
        let heads = BTreeSet::from_iter(
            lasts.filter(|&&head| 1 < head && head < width && width.is_multiple_of(head)),
        );
        domains.extend(heads.into_iter().map(|&head| [leading, &[width / head, head]].concat()));
        Ok(domains)
    }

    /// The states whose last values are read.
    pub fn last_states(&self) -> impl Iterator<Item = &State> {
        self.states
            .iter()
            .zip(&self.results)
            .filter(|(_, result)| result.is_some())
            .map(|(state, _)| state)
    }

    fn outputs(&self) -> impl Iterator<Item = &Value> {
        self.results[self.states.len()..].iter().flatten()
    }

    /// The whole results that the kernel must give for all steps: the first on the way back from each output that it `takes`.
    pub fn frontier(&self, takes: impl Fn(&Value) -> bool) -> Vec<Value> {
        let (mut waiting, mut seen, mut found) =
            (Vec::from_iter(self.outputs()), FxHashSet::default(), Vec::new());
        waiting.reverse();
        while let Some(value) = waiting.pop() {
            if self.varies(value) && !self.sequences.has(value) && seen.insert(value.id()) {
                let whole = Value::whole(&value.node, value.result);
                if value.result == 0 && takes(&whole) {
                    found.push(whole)
                } else {
                    waiting.extend(&value.node.inputs)
                }
            }
        }
        found
    }

    /// Those of the loop, from the [last states](Self::last_states) and from the frontier for all steps.
    pub fn results(
        &self,
        last_states: Vec<Value>,
        frontier: impl IntoIterator<Item = (Value, Value)>,
    ) -> Found<Vec<Value>> {
        let mut lifted = Lifted::new(self.sequences.level, self.steps);
        lifted.nodes = FxHashMap::clone(&self.sequences.nodes);
        for (whole, all_steps) in frontier {
            lifted.insert(
                &whole,
                all_steps
                    .reshape(&[&[self.steps], whole.shape()].concat())?
                    .cast(whole.element_type())?,
            );
        }
        lifted.extend(&Vec::from_iter(self.outputs().cloned()));
        let mut last_states = last_states.into_iter();
        let results = self.results.iter().zip(&self.node.shapes).enumerate().map(
            |(place, (result, shape))| match result {
                None => Ok(Value::absent()),
                Some(next) if place < self.states.len() => Ok(last_states
                    .next()
                    .expect("there is one for each")
                    .reshape(shape)?
                    .cast(next.element_type())?),
                Some(output) => {
                    let all_steps = lifted
                        .or_repeated(output)?
                        .filter(|_| output.result == 0 || !self.varies(output));
                    all_steps.ok_or_else(|| {
                        Obstacle::at(&output.node, "cannot be done for all steps at once")
                    })
                }
            },
        );
        results.collect()
    }
}

/// Where a kernel leaves some values for all steps. Each has a result of its own, until the last has to take all the rest.
pub struct Outputs {
    /// Each `[steps, rows, columns]`.
    pub shapes: Vec<Vec<usize>>,
    places: Vec<OutputPart>,
}

impl Outputs {
    /// For values of so many elements in a step.
    pub fn new(steps: usize, rows: usize, sizes: impl Iterator<Item = usize>) -> Checked<Self> {
        let (mut shapes, mut columns) = (Vec::<Vec<usize>>::new(), Vec::new());
        for size in sizes {
            shapes.extend((shapes.len() < FormulaCell::MOST_RESULTS).then(|| vec![steps, rows, 0]));
            let result = shapes.len() - 1;
            columns.push((result, shapes[result][2], size / rows));
            shapes[result][2] += size / rows;
        }
        shapes.iter().try_for_each(|shape| Value::zeros(shape).map(drop))?;
        let places = columns.into_iter().map(|(result, start, count)| OutputPart {
            result,
            view: Layout::row_major(&shapes[result]).along(2, start, count, 1),
        });
        Ok(Self { places: places.collect(), shapes })
    }

    /// Of one of the values, in a shape that only cuts its axes or joins them to those of 1.
    pub fn place(&self, number: usize, shape: &[usize]) -> OutputPart {
        let OutputPart { result, view } = &self.places[number];
        let view = view.reshaped(&[&view.shape[..1], shape].concat());
        OutputPart { result: *result, view: view.expect("its columns are contiguous") }
    }

    pub fn values<'a>(&'a self, results: &'a [Value]) -> impl Iterator<Item = Value> {
        self.places
            .iter()
            .map(|OutputPart { result, view }| results[*result].with_layout(view.clone()))
    }
}
