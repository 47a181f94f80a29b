//! Regroups the columns of linear layers with constant weights. A formula can be the epilogue of a whole product, but not of some of its columns.

use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::graph::ir::{Checked, Node, NodeId, Primitive, Replaced, Value, in_order, rebuilt};

fn has_constant_weights(node: &Node) -> bool {
    matches!(node.primitive, Primitive::Linear(_))
        && node.inputs[1..].iter().all(|input| input.node.is_steady)
}

/// Layers that read the same input become one, such as those of queries, keys and values.
pub fn merged(outputs: &[Value]) -> Checked<Vec<Value>> {
    let nodes = in_order(outputs, |node| !node.is_steady);
    let formulas = nodes.iter().filter(|node| node.primitive.is_elementwise());
    let have_epilogues =
        FxHashSet::from_iter(formulas.flat_map(|node| &node.inputs).map(Value::id));
    let mut by_input = FxHashMap::<NodeId, Vec<&Arc<Node>>>::default();
    for &node in &nodes {
        if has_constant_weights(node) && !have_epilogues.contains(&Arc::as_ptr(node)) {
            by_input.entry(node.inputs[0].id()).or_default().push(node);
        }
    }
    let mut replaced = Replaced::default();
    let runs = by_input.values().flat_map(|layers| layers.chunk_by(|a, b| are_alike(a, b)));
    for layers in runs.filter(|layers| layers.len() > 1) {
        let joined = |place: usize| {
            Value::concat(
                &Vec::from_iter(layers.iter().map(|layer| layer.inputs[place].clone())),
                0,
            )
        };
        let (x, weight, bias) = (&layers[0].inputs[0], joined(1)?, joined(2)?);
        let last = x.rank() - 1;
        let shape = [&x.shape()[..last], bias.shape()].concat();
        let (all, mut start) =
            (x.through(layers[0].primitive.clone(), &[&weight, &bias], &shape)?, 0);
        for layer in layers {
            let end = start + layer.shapes[0][last];
            replaced.insert(Arc::as_ptr(layer), vec![all.slice(last, start..end)]);
            start = end;
        }
    }
    rebuilt(outputs, &replaced)
}

/// The second must also start where it can be read in vectors.
fn are_alike(a: &Node, b: &Node) -> bool {
    let types = |node: &Node| [1, 2].map(|place| node.inputs[place].element_type());
    let precision = |node: &Node| node.primitive.precision(Default::default());
    a.inputs[0] == b.inputs[0]
        && (types(a), precision(a)) == (types(b), precision(b))
        && [a, b].iter().all(|node| node.inputs[2].len().is_multiple_of(8))
}

/// Some columns of a layer.
type Columns = (NodeId, RangeInclusive<usize>);

/// A layer is cut in two where formulas of its first or its last columns alone feed another kernel, as in the input layer of Mamba.
pub fn split(outputs: &[Value]) -> Checked<Vec<Value>> {
    let nodes = in_order(outputs, |node| !node.is_steady);
    let columns_of = |value: &Value| {
        let shape = value.whole_shape();
        let is_part = has_constant_weights(&value.node) && value.len() < shape.iter().product();
        is_part.then(|| (value.id(), value.layout.reach(shape, shape.len() - 1)))
    };
    // For each formula that depends on parts of layers through formulas alone: that part, if it is only one.
    let mut sources = FxHashMap::<NodeId, Option<Columns>>::default();
    let (mut cuts, mut read) = (FxHashMap::default(), FxHashMap::<NodeId, Vec<_>>::default());
    for node in &nodes {
        let inherited = node.inputs.iter().filter_map(|input| sources.get(&input.id()).cloned());
        if node.primitive.is_elementwise() {
            let direct = node.inputs.iter().filter_map(columns_of).map(Some);
            let source = direct.chain(inherited).reduce(|a, b| a.filter(|a| Some(a) == b.as_ref()));
            sources.extend(source.map(|source| (Arc::as_ptr(node), source)));
        } else if node.primitive.multiplies(0) {
            cuts.extend(inherited.flatten());
        }
    }
    for value in nodes
        .iter()
        .flat_map(|node| &node.inputs)
        .chain(outputs)
        .filter(|value| cuts.contains_key(&value.id()))
    {
        read.entry(value.id()).or_default().push(value);
    }
    let mut replaced = Replaced::default();
    for (id, columns) in cuts {
        let layer = &read[&id][0].node;
        let ([x, weight, bias], shape) =
            ([0, 1, 2].map(|place| &layer.inputs[place]), &layer.shapes[0]);
        let (last, count) = (shape.len() - 1, bias.len());
        let cut = if *columns.start() == 0 { columns.end() + 1 } else { *columns.start() };
        let is_on_one_side = |value: &&Value| {
            let reach = value.layout.reach(shape, last);
            *reach.end() < cut || *reach.start() >= cut
        };
        let is_at_one_end = (*columns.start() == 0) != (columns.end() + 1 == count);
        if is_at_one_end && read[&id].iter().all(is_on_one_side) {
            let [first, second] = [0..cut, cut..count].map(|part| {
                let shape = [&shape[..last], &[part.len()]].concat();
                x.through(
                    layer.primitive.clone(),
                    &[&weight.slice(0, part.clone()), &bias.slice(0, part)],
                    &shape,
                )
            });
            replaced.insert(id, vec![Value::concat(&[first?, second?], last)?]);
        }
    }
    rebuilt(outputs, &replaced)
}
