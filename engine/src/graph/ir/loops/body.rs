//! Copies what is left of a step into a graph of its own, whose inputs are the states and all that it reads from outside.

use std::slice;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::lift::Lifted;
use super::{Loop, Tracer};
use crate::graph::ir::{
    Checked, Node, NodeId, Primitive, Value, checked_len, ensure, in_order, label_new,
};
use crate::limits::LOOP_NODES;

pub struct Body<'a> {
    lifted: &'a Lifted,
    states: usize,
    /// The inputs of the loop's node.
    outer: Vec<Value>,
    inputs: Vec<Value>,
    is_sliced: Vec<bool>,
    /// The body's value for each result of a node.
    copies: FxHashMap<(NodeId, usize), Value>,
}

impl<'a> Body<'a> {
    pub fn new(lifted: &'a Lifted) -> Self {
        let copies = FxHashMap::default();
        Self {
            lifted,
            states: 0,
            outer: Vec::new(),
            inputs: Vec::new(),
            is_sliced: Vec::new(),
            copies,
        }
    }

    /// States come before all other inputs.
    pub fn add_state(&mut self, stand_in: &Value, first: &Value) {
        let input = self.input(first, false);
        self.copies.insert((stand_in.id(), 0), input);
        self.states += 1;
    }

    fn input(&mut self, outer: &Value, is_sliced: bool) -> Value {
        let shape = outer.shape()[is_sliced.into()..].to_vec();
        let primitive = Primitive::Input(self.inputs.len());
        let input = Node::values(primitive, Vec::new(), outer.element_type(), &[shape]).remove(0);
        self.outer.push(outer.clone());
        self.inputs.push(input.clone());
        self.is_sliced.push(is_sliced);
        input
    }

    /// The body's own value for one of the step. A constant serves both.
    fn inside(&mut self, value: &Value) -> Checked<Value> {
        if value.node.is_steady {
            return Ok(value.clone());
        }
        let key = (value.id(), value.result);
        if !self.copies.contains_key(&key) {
            let input = match self.lifted.nodes.get(&value.id()) {
                Some(all_steps) => self.input(all_steps, true),
                None => self.input(&Value::whole(&value.node, value.result), false),
            };
            self.copies.insert(key, input);
        }
        self.copies[&key].copied_as(&value.layout)
    }

    /// The last states, and the rest of the ends for all steps.
    pub fn finish(mut self, ends: &[Value], steps: usize, tracer: &Tracer) -> Checked<Vec<Value>> {
        if ends.is_empty() {
            return Ok(Vec::new());
        }
        let Lifted { level, nodes: lifted, .. } = self.lifted;
        let stays = |node: &Node| node.level >= *level && !lifted.contains_key(&(node as NodeId));
        for node in in_order(ends, stays).into_iter().filter(|node| !node.inputs.is_empty()) {
            let results = match self.split_product(node)? {
                Some(sum) => vec![sum],
                None => node.with_inputs(
                    node.inputs.iter().map(|input| self.inside(input)).collect::<Checked<_>>()?,
                ),
            };
            node.label.get().map(|label| label_new(&results, label));
            self.copies.extend((0..).map(|result| (Arc::as_ptr(node), result)).zip(results));
        }
        let ends = ends.iter().map(|end| self.inside(end)).collect::<Checked<Vec<_>>>()?;
        let Self { states, outer, inputs, is_sliced, .. } = self;
        let Tracer { reverse, role, .. } = *tracer;
        let body = Loop { steps, reverse, states, inputs, is_sliced, ends, kept: 0, role };
        ensure!(
            body.nodes() <= LOOP_NODES,
            "has {} nodes in all its steps, over the limit of {LOOP_NODES}",
            body.nodes()
        );
        // The states of all steps are kept only for a gradient.
        for output in &body.ends[states..] {
            checked_len(&[&[steps], output.shape()].concat())?;
        }
        let count = body.ends.len();
        Ok(body.applied_to(outer).into_iter().take(count).collect())
    }

    /// In `cat([x, h]) W`, the share of `x` is one product for all steps.
    fn split_product(&mut self, node: &Node) -> Checked<Option<Value>> {
        let (&Primitive::Linear(options), [x, weight, bias]) = (&node.primitive, &node.inputs[..])
        else {
            return Ok(None);
        };
        let lifted = self.lifted;
        let is_joined =
            |(axis, _): &(usize, _)| axis + 1 == x.rank() && *x == Value::whole(&x.node, 0);
        let Some((axis, parts)) = x.parts_of_whole().filter(is_joined) else { return Ok(None) };
        let (ahead, waiting): (Vec<_>, Vec<_>) = parts.partition(|(_, part)| lifted.has(part));
        if ahead.is_empty()
            || waiting.is_empty()
            || !lifted.is_outer(weight)
            || !lifted.is_outer(bias)
        {
            return Ok(None);
        }
        let [weight_ahead, weight_waiting] = [&ahead, &waiting].map(|parts| {
            Value::concat(
                &Vec::from_iter(parts.iter().map(|(range, _)| weight.slice(1, range.clone()))),
                1,
            )
        });
        let product = |parts: Vec<Value>, axis, weight: &Value, bias: &Value| {
            let x = Value::concat(&parts, axis)?;
            let shape = [&x.shape()[..axis], &weight.shape()[..1]].concat();
            x.through(Primitive::Linear(options), &[weight, bias], &shape)
        };
        let parts = ahead.iter().map(|(_, part)| lifted.all_steps(part)).collect::<Checked<_>>()?;
        let all_steps = product(parts, axis + 1, &weight_ahead?, bias)?;
        node.label.get().map(|label| label_new(slice::from_ref(&all_steps), label));
        let parts = waiting.iter().map(|(_, part)| self.inside(part)).collect::<Checked<_>>()?;
        let weight_waiting = weight_waiting?;
        let rest =
            product(parts, axis, &self.inside(&weight_waiting)?, &Value::zeros(bias.shape())?)?;
        rest.add(&self.input(&all_steps, true)).map(Some)
    }
}
