//! Rewrites the graph into one with fewer, larger primitives.
//!
//! A rule looks at one node, and names values that stand for it, and perhaps for others.

mod activations;
mod angles;
mod attention;
mod cells;
mod columns;
mod folds;
mod matrix_states;
mod norms;
mod patterns;
mod stacks;

use std::slice;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::graph::ir::{
    Checked, Node, NodeId, Replaced, Value, in_order, label_new, rebuilt, renewed,
};
use crate::ops::Precision;
pub use matrix_states::matrix_states;

/// Pairs of a node's only result and what stands for it.
type Replacements = Vec<(Value, Value)>;

/// Sees the graph as it was built, since another rule might take a part of its pattern away.
type Pattern = fn(&Value) -> Option<Replacements>;

/// Sees what the rules have made of the nodes before, so that one primitive takes in a whole chain.
type Neighbour = fn(&Value, &Context) -> Option<Value>;

/// What a rule may ask about the rest of the graph.
struct Context {
    /// How often each node is read.
    uses: FxHashMap<NodeId, usize>,
    precision: Precision,
    /// The inputs of a loop's body that differ from step to step, and so are no parameters.
    varying: Vec<NodeId>,
}

impl Context {
    fn is_only_use(&self, value: &Value) -> bool {
        self.uses.get(&value.id()) == Some(&1)
    }
}

/// Finds what exporters write out. `atan2` is needed for right results, and the others for speed.
pub fn recognise(outputs: &[Value], fuses: bool) -> Checked<Vec<Value>> {
    const PATTERNS: [Pattern; 5] =
        [angles::atan2, cells::lstm, cells::gru, norms::norm, activations::product];
    let (patterns, mut replaced) =
        (&PATTERNS[..if fuses { PATTERNS.len() } else { 1 }], Replaced::default());
    for node in in_order(outputs, |node| !node.is_steady) {
        let root = Value::whole(node, 0);
        for (old, new) in patterns.iter().find_map(|pattern| pattern(&root)).unwrap_or_default() {
            replaced.insert(old.id(), vec![in_place_of(node, new.reshape(old.whole_shape())?)]);
        }
    }
    let outputs = rebuilt(outputs, &replaced)?;
    if fuses { stacks::stacked(&outputs) } else { Ok(outputs) }
}

/// Takes in the scales and shifts, whose gradients the backward kernels give on the way.
pub fn fuse_affine(
    outputs: &[Value],
    precision: Precision,
    varying: Vec<NodeId>,
) -> Checked<Vec<Value>> {
    take_in(outputs, &[folds::affine, folds::padding], precision, varying)
}

/// Takes in attention too, unless a gradient reads what it hides, and regroups the columns of products.
pub fn fuse(outputs: &[Value], precision: Precision) -> Checked<Vec<Value>> {
    let rules: [Neighbour; 4] =
        [folds::affine, folds::padding, folds::short_convolution, attention::attention];
    columns::split(&columns::merged(&take_in(outputs, &rules, precision, Vec::new())?)?)
}

fn take_in(
    outputs: &[Value],
    rules: &[Neighbour],
    precision: Precision,
    varying: Vec<NodeId>,
) -> Checked<Vec<Value>> {
    let nodes = in_order(outputs, |node| !node.is_steady);
    let mut context = Context { uses: FxHashMap::default(), precision, varying };
    context.uses.reserve(2 * nodes.len());
    for value in nodes
        .iter()
        .flat_map(|node| &node.inputs)
        .chain(outputs)
        .filter(|value| !value.node.is_steady)
    {
        *context.uses.entry(value.id()).or_default() += 1;
    }
    let mut new = Replaced::with_capacity_and_hasher(nodes.len(), Default::default());
    for node in nodes {
        let is_stale = node.inputs.iter().any(|input| new.contains_key(&input.id()));
        let mut results = if is_stale {
            node.with_inputs(renewed(&new, &node.inputs)?)
        } else {
            vec![Value::whole(node, 0)]
        };
        // A convolution takes in the padding of one axis at a time.
        while let Some(fused) = rules.iter().find_map(|rule| rule(&results[0], &context)) {
            results = vec![fused.reshape(&node.shapes[0])?];
            if results[0] != Value::whole(&results[0].node, 0) {
                break;
            }
        }
        if results[0].id() != Arc::as_ptr(node) {
            results[0] = in_place_of(node, results[0].clone());
            context.uses.insert(results[0].id(), context.uses[&Arc::as_ptr(node)]);
            new.insert(Arc::as_ptr(node), results);
        }
    }
    renewed(&new, outputs)
}

fn in_place_of(old: &Node, new: Value) -> Value {
    old.label.get().map(|label| label_new(slice::from_ref(&new), label));
    new
}

/// For a pattern with one result.
fn only(root: &Value, new: Checked<Value>) -> Option<Replacements> {
    Some(vec![(root.clone(), new.ok()?)])
}
