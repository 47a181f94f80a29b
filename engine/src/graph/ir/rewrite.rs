//! Builds a graph anew, with other values in place of some nodes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Checked, Node, NodeId, Primitive, Value, in_order, in_order_by, label_new};

/// For each result of a node, a value of its shape.
pub type Replaced = FxHashMap<NodeId, Vec<Value>>;

/// A replacement is in terms of the old graph, and is rebuilt like any other value.
pub fn rebuilt(outputs: &[Value], replaced: &Replaced) -> Checked<Vec<Value>> {
    if replaced.is_empty() {
        return Ok(outputs.to_vec());
    }
    let mut new = Replaced::default();
    let renewed = |new: &Replaced, values: &[Value]| {
        let of = |old: &Value| match new.get(&old.id()) {
            Some(results) => results[old.result].copied_as(&old.layout),
            None => Ok(old.clone()),
        };
        values.iter().map(of).collect::<Checked<Vec<_>>>()
    };
    let sources = |node: &_| replaced.get(&Rc::as_ptr(node)).map(Vec::as_slice);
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

/// Replaces each node for which `choose` names one of its inputs by that input.
pub fn with_inputs_for(
    outputs: &[Value],
    choose: impl Fn(&Node) -> Option<usize>,
) -> Checked<Vec<Value>> {
    let nodes = in_order(outputs, |node| !node.is_steady).into_iter();
    let chosen =
        nodes.filter_map(|node| Some((Rc::as_ptr(node), vec![node.inputs[choose(node)?].clone()])));
    rebuilt(outputs, &chosen.collect())
}
