//! Joins arithmetic into formulas, each of which is one dispatch.
//!
//! A function goes into the formula of those that read it, if they are all in one and all see it in the same view.

use std::sync::Arc;

use crate::ops::Expression;
use rustc_hash::FxHashMap;

use super::Action;
use crate::graph::ir::{Layout, Node, NodeId, Value};

/// With their constants, so many functions still fit one dispatch.
const MOST_FUNCTIONS: usize = 16;

/// The last node of a formula, and how its elements map to those of a node inside.
type Membership = (NodeId, Layout);

pub struct Chains {
    inside: FxHashMap<NodeId, Membership>,
}

impl Chains {
    /// `nodes` are in order, and `ends` are read from outside.
    pub fn new(nodes: &[&Arc<Node>], ends: &[Value], fuses: bool) -> Self {
        // What all readers of a node so far agree on.
        let mut claims =
            FxHashMap::<_, Option<Membership>>::from_iter(ends.iter().map(|end| (end.id(), None)));
        let (mut inside, mut sizes) = (FxHashMap::default(), FxHashMap::<NodeId, usize>::default());
        for node in nodes.iter().rev().filter(|_| fuses) {
            let id = Arc::as_ptr(node);
            let is_function = node.primitive.is_elementwise();
            let joins = |(last, view): &Membership| {
                is_function
                    && sizes[last] < MOST_FUNCTIONS
                    && node.inputs.iter().all(|input| view.through(&input.layout).is_some())
            };
            let (last, view) = claims
                .remove(&id)
                .flatten()
                .filter(joins)
                .unwrap_or_else(|| (id, Layout::row_major(&node.shapes[0])));
            *sizes.entry(last).or_default() += 1;
            for input in &node.inputs {
                let claim = is_function
                    .then(|| view.through(&input.layout))
                    .flatten()
                    .map(|view| (last, view));
                let agreed = claims.entry(input.id()).or_insert_with(|| claim.clone());
                if *agreed != claim {
                    *agreed = None;
                }
            }
            if last != id {
                inside.insert(id, (last, view));
            }
        }
        Self { inside }
    }

    pub fn is_inside_one(&self, node: &Arc<Node>) -> bool {
        self.inside.contains_key(&Arc::as_ptr(node))
    }

    /// The formula that ends in a node, and its inputs.
    pub fn formula(&self, last: &Arc<Node>) -> (Action, Vec<Value>) {
        let mut inputs = Vec::new();
        let formula = self.expression(
            last,
            &Layout::row_major(&last.shapes[0]),
            &mut inputs,
            &mut FxHashMap::default(),
        );
        let is_copy = formula == Expression::input(0);
        (if is_copy { Action::Copy } else { Action::Formula(formula) }, inputs)
    }

    fn expression(
        &self,
        node: &Node,
        view: &Layout,
        inputs: &mut Vec<Value>,
        known: &mut FxHashMap<NodeId, Expression>,
    ) -> Expression {
        node.formula(|place| {
            let input = &node.inputs[place];
            if let Some((_, view)) = self.inside.get(&input.id()) {
                return known.get(&input.id()).cloned().unwrap_or_else(|| {
                    let inner = self.expression(&input.node, view, inputs, known);
                    known.entry(input.id()).or_insert(inner).clone()
                });
            }
            let layout = view.through(&input.layout).expect("a function joins only then");
            let seen = Value { layout, ..input.clone() };
            let number = inputs.iter().position(|other| *other == seen).unwrap_or(inputs.len());
            inputs.extend((number == inputs.len()).then_some(seen));
            Expression::input(number)
        })
    }
}
