//! A step with no product, for a kernel that keeps the state in registers.

use std::sync::Arc;

use super::step::{Outputs, Step};
use super::terms::{Leaf, Terms, When, at_most_of_a_kind, place_of, section};
use super::{Found, Fused, LoopKind, Obstacle};
use crate::Capabilities;
use crate::graph::ElementType::F32;
use crate::graph::ir::{Checked, Node, Primitive, Value};
use crate::ops::{Expression, FormulaScan, Reduction, Source, Target};

/// Its formulas read the states, then the parameters, and then the inputs.
#[derive(Clone)]
pub struct Scan {
    pub steps: usize,
    pub reverse: bool,
    /// The first states. They and the parameters have the shape of the domain, and the inputs have the steps before that.
    pub states: Vec<Value>,
    pub parameters: Vec<Value>,
    pub inputs: Vec<Value>,
    pub next: Vec<Expression>,
    pub outputs: Vec<Expression>,
    /// The terms of outputs that are sums along the last axis.
    pub totals: Vec<Expression>,
}

pub struct Scanned {
    pub last_states: Vec<Value>,
    /// The outputs and then the totals, with the steps as their first axis.
    pub all_steps: Vec<Value>,
}

impl Scan {
    pub fn domain(&self) -> &[usize] {
        self.states[0].shape()
    }

    /// In one kernel, a step after another.
    pub fn in_turn(&self) -> Found<Scanned> {
        let (steps, domain, count) = (self.steps, self.domain(), self.states[0].len());
        at_most_of_a_kind(
            (self.states.len() + self.totals.len()).max(self.parameters.len()),
            "states or parameters",
        )?;
        let sources = (0..self.states.len())
            .map(Source::Carried)
            .chain((0..self.parameters.len()).map(Source::Parameter));
        let sources = Vec::from_iter(
            sources.chain((0..self.inputs.len()).map(|number| Source::Input { number, shift: 0 })),
        );
        let own = (0..).map(Target::Own).zip(self.next.iter().chain(&self.totals).cloned());
        let results =
            Vec::from_iter(own.chain((0..).map(Target::Output).zip(self.outputs.iter().cloned())));
        let outputs = Outputs::new(steps, 1, self.outputs.iter().map(|_| count))?;
        let scan = FormulaScan {
            section: section(&sources, &results)?,
            shape: domain.to_vec(),
            states: self.states.len(),
            parts: (0..self.outputs.len()).map(|number| outputs.place(number, domain)).collect(),
            reverse: self.reverse,
        };
        let first = self
            .states
            .iter()
            .chain(&self.parameters)
            .map(|term| term.cast(F32)?.with_axes(0..0, &[1]));
        let first = Value::concat(&first.collect::<Checked<Vec<_>>>()?, 0)?;
        let first = first.reshape(&[first.shape()[0], count])?;
        let totals = vec![steps, self.totals.len(), count / domain.last().unwrap_or(&1)];
        Value::zeros(&totals)?;
        let shapes = [&[first.shape().to_vec(), totals], &outputs.shapes[..]].concat();
        let made = Node::values(
            Primitive::FormulaScan(Arc::new(scan)),
            [&[first], &self.inputs[..]].concat(),
            F32,
            &shapes,
        );
        let last_states =
            (0..self.states.len()).map(|place| made[0].slice(0, place..place + 1).reshape(domain));
        let totals = (0..self.totals.len()).map(|place| made[1].slice(1, place..place + 1));
        Ok(Scanned {
            last_states: last_states.collect::<Checked<_>>()?,
            all_steps: outputs.values(&made[2..]).chain(totals).collect(),
        })
    }
}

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

pub fn fuse<'a>(step: &'a Step<'a>, domain: &[usize], device: &Capabilities) -> Found<Fused> {
    let (count, mut terms) = (domain.iter().product::<usize>(), Terms::new(step));
    let is_formula =
        |whole: &Value| whole.node.primitive.is_elementwise() || step.state(whole.id()).is_some();
    let frontier = step.frontier(|whole| {
        summed(whole, domain).is_some()
            || (is_formula(whole) && whole.len() == count && whole.is_exact_in_f32())
    });
    let (totals, outputs): (Vec<_>, Vec<_>) =
        frontier.into_iter().partition(|whole| summed(whole, domain).is_some());
    let term = |value: &Value| {
        value
            .reshape(domain)
            .map_err(|_| Obstacle::at(&value.node, "does not have an element for each unit"))
    };
    let results = outputs.iter().chain(totals.iter().filter_map(|whole| summed(whole, domain)));
    let results = results
        .map(|value| terms.formula(&term(value)?, When::After(0)))
        .collect::<Found<Vec<_>>>()?;
    let last_states =
        step.last_states().map(|state| term(&state.inner)).collect::<Found<Vec<_>>>()?;
    last_states.iter().try_for_each(|state| terms.formula(state, When::After(0)).map(drop))?;
    let (states, next): (Vec<_>, Vec<_>) = terms.carried()?.into_iter().unzip();
    let (parameters, inputs) = (terms.parameters(), terms.inputs());

    let most = (states.len() + parameters.len()).max(inputs.len()).max(outputs.len());
    if domain.len() > FormulaScan::MOST_AXES {
        return Err(Obstacle(format!("its state has over {} axes", FormulaScan::MOST_AXES)));
    } else if states.is_empty()
        || 4 * size_of::<f32>() * most * count > device.binding_bytes
        || device.bindings < FormulaScan::BINDINGS
    {
        return Err(Obstacle("a step reads or writes too much".into()));
    }
    let in_order = |formulas: &[Expression]| {
        let number = |leaf: usize| match &terms.leaves[leaf] {
            Leaf::Parameter(term) => states.len() + place_of(term, &parameters),
            Leaf::Input(all_steps, _) => {
                states.len() + parameters.len() + place_of(all_steps, &inputs)
            }
            Leaf::Carried(term) => place_of(term, &states),
            _ => unreachable!("it has no stages"),
        };
        Vec::from_iter(
            formulas
                .iter()
                .map(|formula| formula.substituted(|leaf| Expression::input(number(leaf)))),
        )
    };
    let first = states.iter().map(|term| {
        step.state(term.id()).expect("only states are carried").first.copied_as(&term.layout)
    });
    let scan = Scan {
        steps: step.steps,
        reverse: step.reverse,
        states: first.collect::<Checked<_>>()?,
        next: in_order(&next),
        outputs: in_order(&results[..outputs.len()]),
        totals: in_order(&results[outputs.len()..]),
        parameters,
        inputs,
    };
    let (scanned, reason) = match scan.in_parallel(device) {
        Some(scanned) => {
            (scanned, "it has no product, and is linear, so chunks of it run side by side")
        }
        None => (scan.in_turn()?, "it has no product"),
    };
    let last_states =
        last_states.iter().map(|term| scanned.last_states[place_of(term, &states)].clone());
    let results = step
        .results(last_states.collect(), outputs.into_iter().chain(totals).zip(scanned.all_steps))?;
    Ok(Fused { results, kind: LoopKind::Scan, reason })
}
