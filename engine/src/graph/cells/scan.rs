//! A step with no product, for a kernel that keeps the state in registers.

use std::sync::Arc;

use super::step::Step;
use super::terms::{Kind, Terms, is_exact_in_f32};
use super::{Found, Fused, LoopKind, Obstacle};
use crate::Capabilities;
use crate::graph::ElementType::F32;
use crate::graph::ir::{Checked, Node, Primitive, Value};
use crate::ops::{Expression, FormulaScan, Reduction};

/// The terms of a sum along the domain's last axis, if a value is one that the kernel can take.
fn summed<'v>(whole: &'v Value, domain: &[usize]) -> Option<&'v Value> {
    let (Primitive::Reduce(Reduction::Sum, axes), [terms]) =
        (&whole.node.primitive, &whole.node.inputs[..])
    else {
        return None;
    };
    let is_along_last =
        axes[..] == [terms.rank() as isize - 1] && terms.shape().last() == domain.last();
    let fits = terms.len() == domain.iter().product::<usize>()
        && domain.last()? <= &FormulaScan::LONGEST_LINE;
    (is_along_last && fits && whole.element_type().is_float()).then_some(terms)
}

/// Flat tensors side by side along their last axis. Absent if there are none.
fn packed(
    parts: impl IntoIterator<Item = Checked<Value>>,
    leading: usize,
    axis: usize,
) -> Checked<Value> {
    let parts = parts.into_iter().map(|part| {
        part.and_then(|part| part.reshape(&[leading, part.len() / leading])?.cast(F32))
    });
    let parts = parts.collect::<Checked<Vec<_>>>()?;
    if parts.is_empty() { Ok(Value::absent()) } else { Value::concat(&parts, axis) }
}

pub fn fuse<'a>(step: &'a Step<'a>, domain: &'a [usize], device: &Capabilities) -> Found<Fused> {
    let (count, steps, mut terms) =
        (domain.iter().product::<usize>(), step.steps, Terms::new(step, domain));
    let is_formula =
        |whole: &Value| whole.node.primitive.is_elementwise() || step.state(whole.id()).is_some();
    let frontier = step.frontier(|whole| {
        summed(whole, domain).is_some() || (is_formula(whole) && whole.len() == count)
    });
    let (totals, outputs): (Vec<_>, Vec<_>) =
        frontier.into_iter().partition(|whole| summed(whole, domain).is_some());
    let mut formula = |value: &Value| terms.formula(&terms.term(value)?, false);
    let results = outputs
        .iter()
        .chain(totals.iter().filter_map(|whole| summed(whole, domain)))
        .map(&mut formula);
    let results = results.collect::<Found<Vec<Expression>>>()?;
    let last_states = step
        .last_states()
        .map(|state| formula(&state.inner).map(|_| state.inner.id()))
        .collect::<Found<Vec<_>>>()?;
    let (leaves, next) = terms.sorted()?;

    let [states, parameters, inputs] =
        [Kind::Carried, Kind::Parameter, Kind::Input].map(|kind| leaves.of(kind));
    let most = [states.len() + parameters.len(), inputs.len(), outputs.len()]
        .into_iter()
        .fold(0, usize::max);
    if let Some(whole) = outputs.iter().find(|whole| !is_exact_in_f32(whole)) {
        return Err(Obstacle::at(&whole.node, "gives integers"));
    } else if domain.len() > FormulaScan::MOST_AXES {
        return Err(Obstacle(format!("its state has over {} axes", FormulaScan::MOST_AXES)));
    } else if states.is_empty()
        || most > FormulaScan::MOST_INPUTS
        || 2 * size_of::<f32>() * most * count > device.binding_bytes
    {
        return Err(Obstacle("a step reads or writes too much".into()));
    }
    let first = states
        .iter()
        .map(|term| step.at_first(term))
        .chain(parameters.iter().map(|&term| Ok(term.clone())));
    let compact = Vec::from_iter(
        inputs.iter().map(|term| Value { layout: term.layout.compact(), ..Value::clone(term) }),
    );
    let given = vec![
        packed(first, 1, 0)?,
        packed(compact.iter().map(|term| step.sequences.all_steps(term)), steps, 1)?,
    ];
    let scan = FormulaScan {
        formulas: leaves.formulas(next.iter().chain(&results))?,
        shape: domain.to_vec(),
        input_axes: compact
            .iter()
            .map(|term| term.shape().iter().map(|&extent| extent > 1).collect())
            .collect(),
        states: states.len(),
        reverse: step.reverse,
    };
    let lines = count / domain.last().unwrap_or(&1);
    let shapes = [
        given[0].shape().to_vec(),
        vec![steps, outputs.len(), count],
        vec![steps, totals.len(), lines],
    ];
    shapes.iter().try_for_each(|shape| Value::zeros(shape).map(drop))?;
    let made = Node::values(Primitive::FormulaScan(Arc::new(scan)), given, F32, &shapes);

    let last_states = last_states
        .into_iter()
        .filter_map(|state| states.iter().position(|term| term.id() == state));
    let last_states = last_states.map(|place| made[0].slice(0, place..place + 1)).collect();
    let frontier = [outputs, totals].into_iter().zip(&made[1..]);
    let frontier = frontier.flat_map(|(wholes, all)| {
        wholes.into_iter().zip((0..).map(|place| all.slice(1, place..place + 1)))
    });
    Ok(Fused {
        results: step.results(last_states, frontier)?,
        kind: LoopKind::Scan,
        reason: "it has no product",
    })
}
