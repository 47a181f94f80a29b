//! Joins recurrent layers that feed one another into one stack, whose layers run on a diagonal. ONNX has a node for each.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::graph::ir::{
    Checked, Layer, Node, NodeId, Primitive, Replaced, Value, in_order, rebuilt,
};
use crate::ops::{CellWeights, Recurrent};

struct Member<'a> {
    node: &'a Arc<Node>,
    options: Recurrent<'static>,
    inputs: Layer,
}

impl<'a> Member<'a> {
    /// Two directions have no diagonal, nor has a single step. Dropout would reach the outputs that were the last.
    fn of(node: &'a Arc<Node>) -> Option<Self> {
        let Primitive::Recurrence(options) = node.primitive else { return None };
        let given = node.inputs.iter().map(|input| (!input.is_absent()).then(|| input.clone()));
        let inputs = Layer::unlisted(&Vec::from_iter(given))?;
        let steps = inputs.x.shape()[usize::from(options.batch_first)];
        (steps > 1 && !options.bidirectional && options.dropout.is_none()).then_some(Self {
            node,
            options,
            inputs,
        })
    }

    fn continues(&self, below: &Self) -> bool {
        let sizes = |member: &Self| {
            let CellWeights { weight_hh, weight_hr, .. } = &member.inputs.weights[0];
            (weight_hh.shape().to_vec(), weight_hr.is_some())
        };
        // A first state from another layer could make a stack wait for itself.
        let waits_for_layer = || {
            let sources = in_order(&self.node.inputs[1..], |node| !node.is_steady);
            sources.into_iter().any(|source| matches!(source.primitive, Primitive::Recurrence(_)))
        };
        self.inputs.x.is_whole()
            && self.inputs.x.shape() == &below.node.shapes[0][..]
            && self.options.has_cell_of(&below.options)
            && self.inputs.lengths == below.inputs.lengths
            && sizes(self) == sizes(below)
            && !waits_for_layer()
    }
}

pub fn stacked(outputs: &[Value]) -> Checked<Vec<Value>> {
    let nodes = in_order(outputs, |node| !node.is_steady);
    let members = Vec::from_iter(nodes.iter().filter_map(|node| Member::of(node)));
    if members.len() < 2 {
        return Ok(outputs.to_vec());
    }
    let mut readers = FxHashMap::<NodeId, usize>::default();
    for value in nodes.iter().flat_map(|node| &node.inputs).chain(outputs) {
        *readers.entry(value.id()).or_default() += usize::from(value.result == 0);
    }
    let mut by_top = FxHashMap::<NodeId, Vec<Member<'_>>>::default();
    for member in members {
        let (below, top) = (member.inputs.x.id(), Arc::as_ptr(member.node));
        let joins = member.inputs.x.result == 0
            && readers[&below] == 1
            && by_top
                .get(&below)
                .and_then(|stack| stack.last())
                .is_some_and(|last| member.continues(last));
        let mut stack = joins.then(|| by_top.remove(&below)).flatten().unwrap_or_default();
        stack.push(member);
        by_top.insert(top, stack);
    }
    let mut replaced = Replaced::default();
    for stack in by_top.values().filter(|stack| stack.len() > 1) {
        let (results, mut first) = (joined(stack)?, 0);
        for Member { node, inputs, .. } in stack {
            let layers = first..first + inputs.weights.len();
            first = layers.end;
            let states = results[1..].iter().map(|state| state.slice(0, layers.clone()));
            replaced.insert(
                Arc::as_ptr(node),
                [results[0].clone()].into_iter().chain(states).collect(),
            );
        }
    }
    rebuilt(outputs, &replaced)
}

fn joined(stack: &[Member<'_>]) -> Checked<Vec<Value>> {
    // A layer's first states have the shapes of its last.
    let state = |result: usize, given: fn(&Layer) -> &Option<Value>| {
        let parts = stack.iter().map(|Member { node, inputs, .. }| {
            given(inputs).clone().map_or_else(|| Value::zeros(&node.shapes[result]), Ok)
        });
        let is_given = stack.iter().any(|member| given(&member.inputs).is_some());
        is_given.then(|| Value::concat(&parts.collect::<Checked<Vec<_>>>()?, 0)).transpose()
    };
    let whole = Layer {
        hidden: state(1, |layer| &layer.hidden)?,
        cell: state(2, |layer| &layer.cell)?,
        weights: stack.iter().flat_map(|member| member.inputs.weights.clone()).collect(),
        ..stack[0].inputs.clone()
    };
    whole.run(stack[0].options)
}
