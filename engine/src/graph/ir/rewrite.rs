//! Builds a graph anew, with other values in place of some nodes.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Checked, Node, NodeId, Value, in_order, in_order_by, label_new};

/// For each result of a node, a value of its shape.
pub type Replaced = FxHashMap<NodeId, Vec<Value>>;

/// A replacement is in terms of the old graph, and is rebuilt like any other value.
pub fn rebuilt(outputs: &[Value], replaced: &Replaced) -> Checked<Vec<Value>> {
    rebuilt_on(outputs, replaced, Replaced::default())
}

/// A substitute is taken as it is.
pub fn substituted(outputs: &[Value], substitutes: Replaced) -> Checked<Vec<Value>> {
    rebuilt_on(outputs, &Replaced::default(), substitutes)
}

/// The same views of what stands for their nodes.
pub fn renewed(new: &Replaced, values: &[Value]) -> Checked<Vec<Value>> {
    let mut renewed = Vec::with_capacity(values.len());
    for old in values {
        renewed.push(match new.get(&old.id()) {
            Some(results) => results[old.result].copied_as(&old.layout)?,
            None => old.clone(),
        });
    }
    Ok(renewed)
}

fn rebuilt_on(outputs: &[Value], replaced: &Replaced, mut new: Replaced) -> Checked<Vec<Value>> {
    if replaced.is_empty() && new.is_empty() {
        return Ok(outputs.to_vec());
    }
    let sources = |node: &_| replaced.get(&Arc::as_ptr(node)).map(Vec::as_slice);
    let nodes = in_order_by(outputs, |node| {
        let is_final = node.is_steady || new.contains_key(&Arc::as_ptr(node));
        (!is_final).then(|| sources(node).unwrap_or(&node.inputs))
    });
    for node in nodes {
        let results = match sources(node) {
            Some(replacement) => renewed(&new, replacement)?,
            None if !node.inputs.iter().any(|input| new.contains_key(&input.id())) => continue,
            None => node.with_inputs(renewed(&new, &node.inputs)?),
        };
        node.label.get().map(|label| label_new(&results, label));
        new.insert(Arc::as_ptr(node), results);
    }
    renewed(&new, outputs)
}

/// Replaces each node for which `choose` names one of its inputs by that input.
pub fn with_inputs_for(
    outputs: &[Value],
    choose: impl Fn(&Node) -> Option<usize>,
) -> Checked<Vec<Value>> {
    let nodes = in_order(outputs, |node| !node.is_steady).into_iter();
    let chosen = nodes
        .filter_map(|node| Some((Arc::as_ptr(node), vec![node.inputs[choose(node)?].clone()])));
    rebuilt(outputs, &chosen.collect())
}
