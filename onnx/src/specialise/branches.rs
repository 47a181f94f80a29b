//! `If`. A known test chooses a branch now. For one that is computed from a signal, or in a step of a loop, both
//! branches run and the device chooses. Any other is a setting, such as a sample rate, which the host is asked for.

use std::slice;

use vkseq::graph::import::{Checked, Function, Node, Value, in_order};

use super::{Item, Scope, Stop, Walk, Walked, at};
use crate::read;

impl Walk<'_> {
    pub(super) fn branches(
        &mut self,
        node: &read::Node,
        inputs: &[Option<Item>],
        scope: &Scope<'_>,
    ) -> Walked<Vec<Item>> {
        let (call, label) = (self.call(node, inputs, scope)?, &node.label);
        call.check_count(inputs.len(), 1).map_err(at(label))?;
        let take = |walk: &mut Self, is_true, scope| {
            let branch = call.graph(if is_true { "then_branch" } else { "else_branch" });
            walk.graph(branch.map_err(at(label))?, [], scope)
        };
        let test = call.input(0).map_err(at(label))?;
        if test.node.level > 0 || comes_from_signal(test) {
            let both = [true, false].into_iter().map(|is_true| {
                let outputs = take(self, is_true, scope.branch(test, is_true).map_err(at(label))?)?;
                match outputs.iter().any(Item::is_masked) {
                    true => Err(Stop::NeedsCounts),
                    false => Ok(outputs),
                }
            });
            let both = both.collect::<Walked<Vec<_>>>()?;
            if let Some(chosen) = choose(test, &both[0], &both[1]) {
                return chosen.map_err(at(label));
            }
        }
        let is_true = self.known(test, label, scope)?.number().map_err(at(label))?.is_true();
        take(self, is_true, scope.inner())
    }
}

impl Scope<'_> {
    /// For the branch that the device takes if `test` turns out as `is_true`.
    fn branch(&self, test: &Value, is_true: bool) -> Checked<Scope<'_>> {
        let test = test.reshape(&[])?;
        let is_taken = self.and_taken(if is_true { test } else { test.apply(Function::Not)? })?;
        Ok(Scope { is_taken: Some(is_taken), ..self.inner() })
    }

    pub(super) fn and_taken(&self, test: Value) -> Checked<Value> {
        self.is_taken
            .iter()
            .try_fold(test, |test, outer| Value::map(Function::And, &[&test, outer]))
    }
}

fn comes_from_signal(test: &Value) -> bool {
    let is_signal = |node: &Node| node.element_type.is_float() && !node.is_steady;
    let above_signals = in_order(slice::from_ref(test), |node| !is_signal(node));
    above_signals.iter().flat_map(|node| &node.inputs).any(|input| is_signal(&input.node))
}

/// Nothing unless both give tensors of the same shapes.
fn choose(test: &Value, then: &[Item], otherwise: &[Item]) -> Option<Checked<Vec<Item>>> {
    let pairs = then.iter().zip(otherwise).map(|(then, otherwise)| {
        Some([then.tensor().ok()?, otherwise.tensor().ok()?])
            .filter(|[a, b]| a.shape() == b.shape())
    });
    let pairs = pairs.collect::<Option<Vec<_>>>().filter(|_| then.len() == otherwise.len())?;
    let chosen =
        pairs.into_iter().map(|[then, otherwise]| test.reshape(&[])?.select(then, otherwise));
    Some(chosen.map(|value| value.map(Item::Tensor)).collect())
}
