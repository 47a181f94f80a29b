//! Rewrites the graph into one with fewer, larger primitives.
//!
//! A rule looks at one node, and may name values that stand for it and for others. A pass tries its rules
//! on every node, and then builds the graph anew with those.

mod activations;
mod angles;
mod cells;
mod epilogues;
mod norms;
mod patterns;

use crate::ops::Precision;
use rustc_hash::FxHashMap;

use crate::graph::ir::{Checked, NodeId, Value, in_order, label_new, rebuilt};

/// Pairs of a node's only result and what stands for it.
type Replacements = Vec<(Value, Value)>;

type Rule = fn(&Value, &Context) -> Option<Replacements>;

/// These come first, as the others would take parts of their patterns away.
const PATTERNS: [Rule; 4] = [cells::lstm, cells::gru, norms::norm, activations::product];
const AFFINE: [Rule; 2] = [epilogues::affine, epilogues::padding];
const NEIGHBOURS: [Rule; 3] = [epilogues::affine, epilogues::padding, epilogues::activation];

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

/// Finds the functions that exporters write out wrongly. It is needed for right results, not for speed.
pub fn restore(outputs: Vec<Value>) -> Checked<Vec<Value>> {
    Ok(pass(&outputs, &[angles::atan2], Precision::default())?.unwrap_or(outputs))
}

/// Finds the primitives that were written out.
pub fn recognise(outputs: Vec<Value>, precision: Precision) -> Checked<Vec<Value>> {
    Ok(pass(&outputs, &PATTERNS, precision)?.unwrap_or(outputs))
}

/// Takes in the scales and shifts, whose gradients the backward kernels give on the way.
pub fn fuse_affine(outputs: Vec<Value>, precision: Precision) -> Checked<Vec<Value>> {
    repeated(outputs, &AFFINE, precision)
}

/// Takes in the activations too, unless a gradient reads their inputs.
pub fn fuse(outputs: Vec<Value>, precision: Precision) -> Checked<Vec<Value>> {
    repeated(outputs, &NEIGHBOURS, precision)
}

fn repeated(mut outputs: Vec<Value>, rules: &[Rule], precision: Precision) -> Checked<Vec<Value>> {
    for _ in 0..MOST_PASSES {
        let Some(simpler) = pass(&outputs, rules, precision)? else { break };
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
            replaced.insert(old.id(), vec![new.reshape(old.whole_shape())?]);
        }
    }
    if replaced.is_empty() { Ok(None) } else { rebuilt(outputs, &replaced).map(Some) }
}

/// For a rule with one result.
fn only(root: &Value, new: Checked<Value>) -> Option<Replacements> {
    Some(vec![(root.clone(), new.ok()?)])
}
