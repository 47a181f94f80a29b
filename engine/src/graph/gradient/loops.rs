//! The gradient of a loop is a loop the other way, whose body is derived.
//!
//! It reads the state that each step started from, so all that it computes again depends on no state of its own, and is done for all steps at once.

use std::sync::Arc;

use super::derive;
use crate::graph::ElementType::F32;
use crate::graph::ir::{Checked, Loop, Node, Replaced, Tracer, Value, substituted};

pub fn gradients(
    node: &Arc<Node>,
    body: &Loop,
    d_results: &[Value],
    is_wanted: impl Fn(&Value) -> bool,
) -> Checked<Vec<Value>> {
    let mut tracer = Tracer::default();
    tracer.reverse = !body.reverse;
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
    let of_step = substituted(&of_step, Replaced::from_iter(stand_ins))?;

    // What all steps read gets the sum of their gradients.
    let (mut next, mut outputs) = (Vec::new(), Vec::new());
    for (&place, d) in wanted.iter().zip(of_step) {
        let d = d.cast(F32)?;
        match body.is_sliced[place] {
            _ if place < body.states => next.push(d),
            true => outputs.push(d),
            false => next.push(tracer.state(&Value::zeros(d.shape())?).add(&d)?),
        }
    }
    let (sliced, whole): (Vec<_>, Vec<_>) =
        wanted.into_iter().partition(|&place| body.is_sliced[place]);
    let mut d_inputs = vec![Value::absent(); node.inputs.len()];
    for (place, d) in
        whole.into_iter().chain(sliced).zip(tracer.close(body.steps, &next, &outputs)?)
    {
        d_inputs[place] = d;
    }
    Ok(d_inputs)
}
