//! The body of a loop, on stand-ins again and with the loop's own inputs in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Found, Obstacle, heads};
use crate::graph::ElementType::F32;
use crate::graph::ir::{
    Checked, Lifted, Loop, Node, NodeId, Primitive, Replaced, Tracer, Value, in_order, substituted,
};
use crate::ops::Activation;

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
    pub products: Vec<Product>,
    at_first: Replaced,
}

pub struct State {
    pub inner: Value,
    pub next: Value,
}

/// `x` times a matrix that is the same in all steps.
pub struct Product {
    pub id: NodeId,
    /// `[rows, inputs]`
    pub x: Value,
    /// `[outputs, inputs]`
    pub weight: Value,
    pub bias: Option<Value>,
    pub activation: Activation,
    /// The blocks on the diagonal of `weight`. It is zero elsewhere.
    pub heads: usize,
}

impl<'a> Step<'a> {
    /// `ends` stand for the body's own.
    pub fn open(
        node: &'a Node,
        body: &Loop,
        ends: &[Value],
        is_read: impl Fn(usize) -> bool,
    ) -> Found<Self> {
        let (mut tracer, mut stand_ins, mut at_first) =
            (Tracer::default(), Replaced::default(), Replaced::default());
        let first_time = if body.reverse { body.steps - 1 } else { 0 };
        for (place, (inner, outer)) in body.inputs.iter().zip(&node.inputs).enumerate() {
            let (stand_in, first) = match body.is_sliced[place] {
                _ if place < body.states => (tracer.state(outer), Some(outer.clone())),
                true => (
                    tracer.slice(outer),
                    Some(outer.slice(0, first_time..first_time + 1).without_axes(&[0])?),
                ),
                false => (outer.clone(), None),
            };
            at_first.extend(first.map(|first| (stand_in.id(), vec![first])));
            stand_ins.insert(inner.id(), vec![stand_in]);
        }
        let results = substituted(&[ends, &body.inputs[..body.states]].concat(), stand_ins)?;
        let is_batch = |rows| {
            body.inputs[..body.states].iter().any(|state| state.shape().first() == Some(&rows))
        };
        let (results, diagonals) = heads::joined(&results, &tracer, is_batch)?;
        let states = results[ends.len()..]
            .iter()
            .zip(&results)
            .map(|(inner, next)| State { inner: inner.clone(), next: next.clone() });
        let mut step = Self {
            node,
            sequences: tracer.lifted(body.steps, &[])?,
            tracer,
            steps: body.steps,
            reverse: body.reverse,
            states: states.collect(),
            results: results
                .into_iter()
                .enumerate()
                .map(|(result, value)| is_read(result).then_some(value))
                .collect(),
            recurrent: Vec::new(),
            products: Vec::new(),
            at_first,
        };
        step.recurrent = step.find_recurrent();
        step.products = step
            .recurrent
            .iter()
            .filter_map(|node| step.product(node, &diagonals).transpose())
            .collect::<Found<_>>()?;
        Ok(step)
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

    /// Nothing for a node that is a formula or only names values.
    fn product(&self, node: &Arc<Node>, diagonals: &[heads::Diagonal]) -> Found<Option<Product>> {
        let (x, weight, bias, activation) = match (&node.primitive, &node.inputs[..]) {
            (
                Primitive::Map(_)
                | Primitive::Formula(_)
                | Primitive::Concat(_)
                | Primitive::Input(_),
                _,
            ) => return Ok(None),
            (Primitive::Linear(options), [x, weight, bias]) => {
                (x, weight.clone(), Some(bias), options.activation)
            }
            (Primitive::Backward(forward), [_, weight, _, _, d_y]) if matches!(**forward, Primitive::Linear(options) if options.activation == Activation::None) => {
                (d_y, weight.permute(&[1, 0]), None, Activation::None)
            }
            _ => {
                return Err(Obstacle::at(
                    node,
                    "is no formula, and no product with a fixed matrix",
                ));
            }
        };
        if self.varies(&weight) || bias.is_some_and(|bias| self.varies(bias)) || weight.len() == 0 {
            return Err(Obstacle::at(node, "has no matrix that stays the same"));
        }
        let x = x.reshape(&[x.len() / weight.shape()[1], weight.shape()[1]])?;
        Ok(Some(Product {
            id: Arc::as_ptr(node),
            heads: diagonals
                .iter()
                .find(|diagonal| diagonal.matrix == weight)
                .map_or(1, |diagonal| diagonal.heads),
            x,
            weight,
            bias: bias.filter(|bias| !bias.is_all(0.0)).cloned(),
            activation,
        }))
    }

    /// The shapes in which its formulas may see their operands: that of the largest state, also with its last axis cut into heads.
    pub fn domains(&self) -> Found<Vec<Vec<usize>>> {
        let states = self
            .varying(&Vec::from_iter(self.results.iter().flatten().cloned()))
            .into_iter()
            .chain(self.recurrent.clone());
        let largest = states
            .filter_map(|node| self.state(Arc::as_ptr(&node)))
            .max_by_key(|state| state.inner.len());
        let largest = largest
            .map(|state| &state.inner)
            .filter(|state| state.len() > 0)
            .ok_or(Obstacle("it has no state".into()))?;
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

    /// A value of the first step.
    pub fn at_first(&self, value: &Value) -> Checked<Value> {
        substituted(std::slice::from_ref(value), self.at_first.clone())?.remove(0).cast(F32)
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
