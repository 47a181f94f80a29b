//! The third stage: rewrites the graph into one with fewer, larger primitives.
//!
//! A rule looks at one node, and may name values that stand for it and for others. A pass tries its rules
//! on every node, and then builds the graph anew with those.

mod activations;
mod angles;
mod cells;
mod epilogues;
mod norms;
mod patterns;

use std::rc::Rc;

use crate::ops::Precision;
use rustc_hash::FxHashMap;

use crate::graph::ir::{Checked, NodeId, Primitive, Value, in_order, in_order_by, label_new};

/// Pairs of a node's only result and what stands for it.
type Replacements = Vec<(Value, Value)>;

type Rule = fn(&Value, &Context) -> Option<Replacements>;

/// These come first, as the others would take parts of their patterns away.
const PATTERNS: [Rule; 4] = [cells::lstm, cells::gru, norms::norm, activations::product];
const NEIGHBOURS: [Rule; 2] = [epilogues::epilogue, epilogues::padding];

/// A pass takes one more neighbour into each primitive. A bias, a batch norm and an activation are five.
const MOST_PASSES: usize = 8;

/// What a rule may ask about the rest of the graph.
struct Context {
    /// How often each node is read.
    uses: FxHashMap<NodeId, usize>,
    precision: Precision,
}

impl Context {
    fn is_only_use(&self, value: &Value) -> bool {
        self.uses.get(&value.id()) == Some(&1)
    }
}

pub fn passes(outputs: Vec<Value>, options: &crate::graph::GraphOptions) -> Checked<Vec<Value>> {
    let outputs = pass(&outputs, &[angles::atan2], Precision::default())?.unwrap_or(outputs);
    if options.fusion { simplify(outputs, options.precision) } else { Ok(outputs) }
}

pub fn simplify(outputs: Vec<Value>, precision: Precision) -> Checked<Vec<Value>> {
    let mut outputs = pass(&outputs, &PATTERNS, precision)?.unwrap_or(outputs);
    for _ in 0..MOST_PASSES {
        let Some(simpler) = pass(&outputs, &NEIGHBOURS, precision)? else { break };
        outputs = simpler;
    }
    Ok(outputs)
}

/// Nothing if no rule applies.
fn pass(outputs: &[Value], rules: &[Rule], precision: Precision) -> Checked<Option<Vec<Value>>> {
    let nodes = in_order(outputs, |node| !node.is_steady);
    let mut context = Context { uses: FxHashMap::default(), precision };
    for value in nodes.iter().flat_map(|node| &node.inputs).chain(outputs) {
        *context.uses.entry(value.id()).or_default() += 1;
    }
    let mut replaced = FxHashMap::default();
    for node in nodes {
        let root = Value::whole(node, 0);
        for (old, new) in rules.iter().find_map(|rule| rule(&root, &context)).unwrap_or_default() {
            node.label.get().map(|label| label_new(std::slice::from_ref(&new), label));
            replaced.insert(old.id(), [new.reshape(old.whole_shape())?]);
        }
    }
    if replaced.is_empty() { Ok(None) } else { rebuilt(outputs, &replaced).map(Some) }
}

/// A replacement is in terms of the old graph, and is rebuilt like any other value.
fn rebuilt(outputs: &[Value], replaced: &FxHashMap<NodeId, [Value; 1]>) -> Checked<Vec<Value>> {
    let mut new = FxHashMap::<NodeId, Vec<Value>>::default();
    let renewed = |new: &FxHashMap<NodeId, Vec<Value>>, values: &[Value]| {
        let of = |old: &Value| {
            new.get(&old.id()).map_or_else(
                || Ok(old.clone()),
                |results| results[old.result].copied_as(&old.layout),
            )
        };
        values.iter().map(of).collect::<Checked<Vec<_>>>()
    };
    let sources = |node: &_| replaced.get(&Rc::as_ptr(node)).map(|only| &only[..]);
    for node in in_order_by(outputs, |node| {
        (!node.is_steady).then(|| sources(node).unwrap_or(&node.inputs))
    }) {
        let results = match (sources(node), &node.primitive) {
            (Some(replacement), _) => renewed(&new, replacement)?,
            (None, Primitive::Input(_)) => continue,
            (None, _) => node.with_inputs(renewed(&new, &node.inputs)?),
        };
        node.label.get().map(|label| label_new(&results, label));
        new.insert(Rc::as_ptr(node), results);
    }
    renewed(&new, outputs)
}

/// For a rule with one result.
fn only(root: &Value, new: Checked<Value>) -> Option<Replacements> {
    Some(vec![(root.clone(), new.ok()?)])
}
