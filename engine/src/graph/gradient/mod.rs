//! Derives gradients: a pass that puts a backward graph in place of each `Gradients` node.
//!
//! It walks back from the loss once, and asks `rules` what each node passes on to its inputs. What it adds are
//! nodes like any others, so they are fused and planned as those are, and go if nothing reads them.

mod loops;
mod rules;

use std::slice;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ir::{
    Checked, Layout, Node, NodeId, Primitive, Problem, Replaced, Value, in_order, label_new,
    rebuilt,
};
use crate::{Error, Result};

impl Value {
    /// The gradient in each of `inputs`, which are views of the graph's, from that of each end.
    pub fn gradients(ends: &[(Self, Self)], inputs: &[Self]) -> Checked<Vec<Self>> {
        let leaves = Vec::from_iter(inputs.iter().map(|input| Self::whole(&input.node, 0)));
        let shapes = Vec::from_iter(leaves.iter().map(|leaf| leaf.shape().to_vec()));
        let (values, seeds): (Vec<_>, Vec<_>) = ends.iter().cloned().unzip();
        let all = [values, seeds, leaves].concat();
        let results =
            Node::values(Primitive::Gradients(ends.len()), all, super::ElementType::F32, &shapes);
        results.iter().zip(inputs).map(|(result, input)| result.copied_as(&input.layout)).collect()
    }
}

/// The nodes that a gradient of these values could reach, each after its inputs.
pub fn reached(ends: &[Value]) -> Vec<&Arc<Node>> {
    let is_stopped =
        |node: &Node| matches!(node.primitive, Primitive::Detach) && node.inputs[1].is_all(0.0);
    in_order(ends, |node| node.element_type.is_float() && !node.is_steady && !is_stopped(node))
}

pub fn is_asked_for(ends: &[Value]) -> bool {
    in_order(ends, |node| !node.is_steady).into_iter().any(|node| is_request(node))
}

fn is_request(node: &Node) -> bool {
    matches!(node.primitive, Primitive::Gradients(_))
}

/// A gradient that is taken of another one waits for the next round.
pub fn derive(mut outputs: Vec<Value>) -> Result<Vec<Value>> {
    loop {
        let mut waiting = FxHashSet::default();
        let mut ready = Vec::new();
        for node in in_order(&outputs, |node| !node.is_steady) {
            let waits = node.inputs.iter().any(|input| waiting.contains(&input.id()));
            waiting.extend((waits || is_request(node)).then_some(Arc::as_ptr(node)));
            ready.extend((is_request(node) && !waits).then_some(node));
        }
        if ready.is_empty() {
            return Ok(outputs);
        }
        let mut replaced = Replaced::default();
        while let Some(first) = ready.first() {
            // Optimisers that minimise one loss share its backward pass.
            let (ends, _) = split(first);
            let alike = Vec::from_iter(ready.extract_if(.., |other| split(other).0 == ends));
            let leaves = alike.iter().flat_map(|request| split(request).1);
            let gradients = backward(ends, leaves.map(Value::id).collect(), &mut replaced)?;
            for request in alike {
                let of_leaves =
                    split(request).1.iter().map(|leaf| match gradients.get(&leaf.id()) {
                        Some(gradient) => Ok(gradient.clone()),
                        None => Value::zeros(leaf.shape()),
                    });
                let of_leaves = of_leaves.collect::<Checked<_>>().map_err(refusal(request))?;
                replaced.insert(Arc::as_ptr(request), of_leaves);
            }
        }
        outputs = rebuilt(&outputs, &replaced).map_err(Problem::of_graph)?;
    }
}

/// The ends of a request and then their gradients, and its leaves.
fn split(request: &Node) -> (&[Value], &[Value]) {
    request.inputs.split_at(request.inputs.len() - request.shapes.len())
}

fn refusal(node: &Node) -> impl FnOnce(Problem) -> Error {
    |problem| match node.label.get() {
        Some(label) => label.refuse(problem),
        None => problem.of_graph(),
    }
}

/// The gradient of each leaf that gets one. A loss that gives its gradient from the same pass is noted in `replaced`.
fn backward(
    ends_and_seeds: &[Value],
    mut varies: FxHashSet<NodeId>,
    replaced: &mut Replaced,
) -> Result<FxHashMap<NodeId, Value>> {
    let (ends, seeds) = ends_and_seeds.split_at(ends_and_seeds.len() / 2);
    let mut nodes = reached(ends);
    nodes.retain(|&node| {
        let id = Arc::as_ptr(node);
        varies.contains(&id)
            || node.inputs.iter().any(|input| varies.contains(&input.id())) && varies.insert(id)
    });

    let mut arrived = Arrived::default();
    ends.iter().zip(seeds).for_each(|(end, seed)| arrived.add(end, seed.clone()));
    let mut of_leaves = FxHashMap::default();
    for node in nodes.into_iter().rev() {
        let d_results = arrived.take(node).map_err(refusal(node))?;
        if d_results.iter().all(Value::is_absent) {
            continue;
        } else if matches!(node.primitive, Primitive::Input(_)) {
            of_leaves.insert(Arc::as_ptr(node), d_results[0].clone());
            continue;
        }
        let is_wanted = |input: &Value| {
            varies.contains(&input.id()) && input.len() > 0 && input.element_type().is_float()
        };
        let d_inputs = rules::gradients(node, &d_results, is_wanted).map_err(refusal(node))?;
        node.label.get().map(|label| label_new(&d_inputs, label));
        replaced
            .extend(rules::in_one_pass(node, &d_inputs[0]).map(|both| (Arc::as_ptr(node), both)));
        for (input, d_input) in node.inputs.iter().zip(d_inputs) {
            if is_wanted(input) && !d_input.is_absent() {
                arrived.add(input, d_input);
            }
        }
    }
    Ok(of_leaves)
}

/// For each result of a node, the gradients of its views.
#[derive(Default)]
struct Arrived(FxHashMap<(NodeId, usize), Vec<(Layout, Value)>>);

impl Arrived {
    fn add(&mut self, value: &Value, gradient: Value) {
        self.0
            .entry((value.id(), value.result))
            .or_default()
            .push((value.layout.clone(), gradient));
    }

    /// The whole gradient of each result, which is absent if none has arrived.
    fn take(&mut self, node: &Arc<Node>) -> Checked<Vec<Value>> {
        let totals = node.shapes.iter().enumerate().map(|(result, shape)| {
            let Some(views) = self.0.remove(&(Arc::as_ptr(node), result)) else {
                return Ok(Value::absent());
            };
            let total = Value::summed_into(shape, views)?;
            node.label.get().map(|label| label_new(slice::from_ref(&total), label));
            Ok(total)
        });
        totals.collect()
    }
}
