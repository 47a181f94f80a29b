//! The gradient of a loop is a loop the other way, whose body is derived.
//!
//! It reads the state that each step started from, and the sums that it kept. All that it computes again thus depends on no state of its own.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::derive;
use crate::graph::ElementType::F32;
use crate::graph::ir::{
    Checked, Function, Loop, LoopRole, Node, Primitive, Replaced, Tracer, Value, in_order,
    label_new, substituted,
};
use crate::limits;
use crate::ops::Reduction;

pub fn gradients(
    node: &Arc<Node>,
    body: &Loop,
    d_results: &[Value],
    is_wanted: impl Fn(&Value) -> bool,
) -> Checked<Vec<Value>> {
    let mut tracer = Tracer::default();
    tracer.reverse = !body.reverse;
    tracer.role = if body.role == LoopRole::Chunks { body.role } else { LoopRole::Recomputing };
    let is_float = |place: usize| body.inputs[place].element_type().is_float();
    let mut seeds = Vec::new();
    for (result, (end, d)) in body.results().zip(d_results).enumerate() {
        if result < body.states && is_float(result) {
            let d_last = if d.is_absent() { Value::zeros(end.shape())? } else { d.clone() };
            seeds.push((end.clone(), tracer.state(&d_last)));
        } else if !d.is_absent() {
            seeds.push((end.clone(), tracer.slice(d)));
        }
    }
    let wanted = (0..body.inputs.len()).filter(|&place| {
        if place < body.states { is_float(place) } else { is_wanted(&node.inputs[place]) }
    });
    let wanted = Vec::from_iter(wanted);
    let leaves = Vec::from_iter(wanted.iter().map(|&place| body.inputs[place].clone()));
    let of_step = derive(Value::gradients(&seeds, &leaves)?)?;

    let stand_ins =
        body.inputs.iter().zip(&node.inputs).enumerate().map(|(place, (inner, outer))| {
            let stand_in = match body.is_sliced[place] {
                _ if place < body.states => {
                    tracer.slice(&Value::whole(node, body.ends.len() + place))
                }
                true => tracer.slice(outer),
                false => outer.clone(),
            };
            (inner.id(), vec![stand_in])
        });
    let mut stand_ins = Replaced::from_iter(stand_ins);
    for (result, sum) in body.ends.iter().enumerate().rev().take(body.kept) {
        if *sum == Value::whole(&sum.node, 0) {
            stand_ins.insert(sum.id(), vec![tracer.slice(&Value::whole(node, result))]);
        }
    }
    let of_step = substituted(&of_step, stand_ins)?;

    let (mut next, mut outputs, mut shared) = (Vec::new(), Vec::new(), Vec::new());
    for (&place, d) in wanted.iter().zip(of_step) {
        let gradients = match body.is_sliced[place] {
            _ if place < body.states => &mut next,
            true => &mut outputs,
            false => &mut shared,
        };
        gradients.push(d.cast(F32)?);
    }
    let (states, sliced) = (next.len(), outputs.len());

    // What all steps read gets the sum of their gradients.
    let (products, terms): (Vec<_>, Vec<_>) =
        terms(&tracer, &shared).into_iter().partition(|term| is_of_weights(&tracer, term));
    for term in &terms {
        next.push(tracer.state(&Value::zeros(term.shape())?).add(term)?);
    }
    outputs.extend(
        products
            .iter()
            .flat_map(|term| [term.node.inputs.first(), term.node.inputs.last()])
            .flatten()
            .cloned(),
    );
    let mut last = tracer.close(body.steps, &next, &outputs)?;
    node.label.get().map(|label| label_new(&last, label));
    let mut stacked = last.split_off(next.len());
    let mut sums = Replaced::default();
    let mut replace = |term: &Value, sum: Value| {
        sums.entry(term.id()).or_insert_with(|| vec![Value::absent(); term.node.shapes.len()])
            [term.result] = sum;
    };
    terms.iter().zip(last.split_off(states)).for_each(|(term, sum)| replace(term, sum));
    let mut of_all_steps = FxHashMap::default();
    for (term, [x, d_y]) in products.iter().zip(stacked.split_off(sliced).as_chunks().0) {
        let results = match of_all_steps.entry(term.id()) {
            Entry::Occupied(made) => made.into_mut(),
            Entry::Vacant(place) => place.insert(for_all_steps(&term.node, x, d_y)?),
        };
        replace(term, results[term.result].clone());
    }

    let (sliced, whole): (Vec<_>, Vec<_>) =
        wanted.into_iter().partition(|&place| body.is_sliced[place]);
    let mut d_inputs = vec![Value::absent(); node.inputs.len()];
    for (place, d) in
        whole.into_iter().chain(sliced).zip([last, substituted(&shared, sums)?, stacked].concat())
    {
        d_inputs[place] = d;
    }
    Ok(d_inputs)
}

/// The whole results that these are sums and concatenations of. Only they need to be summed over the steps.
fn terms(tracer: &Tracer, gradients: &[Value]) -> Vec<Value> {
    let (mut waiting, mut terms) = (Vec::from_iter(gradients), Vec::new());
    let (mut seen, mut collecting) = (FxHashSet::default(), FxHashSet::default());
    for node in in_order(gradients, |node| node.level > 0) {
        let is_summed = |input: &Value| {
            collecting.contains(&input.id()) || is_of_weights(tracer, input) || input.is_all(0.0)
        };
        let collects = match node.primitive {
            Primitive::Concat(_) | Primitive::Reduce(Reduction::Sum, _) => true,
            // Any other sum is one term, and takes one state.
            Primitive::Map(Function::Add | Function::Cast) => node.inputs.iter().all(is_summed),
            _ => false,
        };
        collecting.extend(collects.then_some(Arc::as_ptr(node)));
    }
    while let Some(value) = waiting.pop() {
        if value.is_all(0.0) || !seen.insert((value.id(), value.result)) {
            continue;
        } else if collecting.contains(&value.id()) {
            waiting.extend(&value.node.inputs);
        } else {
            terms.push(Value::whole(&value.node, value.result));
        }
    }
    terms
}

/// Whether it is the gradient of what a product or a norm has in all steps, whose sum over those is one large operation.
fn is_of_weights(tracer: &Tracer, value: &Value) -> bool {
    let (Primitive::Backward(forward), [x, .., d_y]) =
        (&value.node.primitive, &value.node.inputs[..])
    else {
        return false;
    };
    let has_rows = (2..limits::RANK).contains(&x.rank())
        && x.shape()[..x.rank() - 1] == d_y.shape()[..d_y.rank().saturating_sub(1)];
    let weights = &value.node.inputs[1..value.node.shapes.len()];
    matches!(**forward, Primitive::Linear(_) | Primitive::Matmul | Primitive::Norm { .. })
        && value.result > 0
        && has_rows
        && !weights.iter().any(|own| tracer.varies(own))
}

/// The backward node of such an operation again, with the steps as more rows.
fn for_all_steps(node: &Node, x: &Value, d_y: &Value) -> Checked<Vec<Value>> {
    let is_batched = matches!(&node.primitive, Primitive::Backward(forward) if matches!(**forward, Primitive::Matmul))
        && node.inputs[1].rank() > 2;
    let [x, d_y] = [x, d_y].map(|all| {
        let axis = all.rank() - 3;
        if is_batched {
            all.moved(0, axis).with_axes(axis..axis + 2, &[all.shape()[0] * all.shape()[axis + 1]])
        } else {
            Ok(all.clone())
        }
    });
    let inputs = [&[x?], &node.inputs[1..node.inputs.len() - 1], &[d_y?]].concat();
    let shapes =
        Vec::from_iter(inputs[..node.shapes.len()].iter().map(|input| input.shape().to_vec()));
    let results = Node::values(node.primitive.clone(), inputs, F32, &shapes);
    node.label.get().map(|label| label_new(&results, label));
    Ok(results)
}
