//! `If`. A known test chooses a branch now. For one that is computed from a signal both branches run,
//! and the device chooses. Any other is a setting, such as a sample rate, which the user should fix.

use std::slice;
use std::sync::Arc;

use vkseq::graph::import::{Checked, Function, Node, Problem, Value, in_order, label_new};

use super::{Call, Scope, Walk};
use crate::Result;
use crate::read::Label;

impl Walk<'_> {
    pub(super) fn branches(
        &mut self,
        call: &Call<'_>,
        label: &Arc<Label>,
        scope: &Scope<'_>,
    ) -> Result<Vec<Value>> {
        let take = |walk: &mut Self, is_true, scope| {
            let branch = call.graph(if is_true { "then_branch" } else { "else_branch" });
            walk.graph(branch.map_err(|problem| walk.error(label, problem))?, &[], scope)
        };
        match call.input(0).and_then(Value::number) {
            Ok(test) => take(self, test.is_true(), scope.inner()),
            Err(Problem::NotKnown(test)) if comes_from_signal(&test) => {
                let [then, otherwise] = [true, false].map(|is_true| {
                    let inner = scope
                        .branch(&test, is_true)
                        .map_err(|problem| self.error(label, problem))?;
                    take(self, is_true, inner)
                });
                let chosen = choose(&test, &then?, &otherwise?)
                    .map_err(|problem| self.error(label, problem))?;
                label_new(&chosen, label);
                Ok(chosen)
            }
            Err(problem) => Err(self.error(label, problem)),
        }
    }
}

impl Scope<'_> {
    /// For the branch that the device takes if `test` turns out as `is_true`.
    fn branch(&self, test: &Value, is_true: bool) -> Checked<Scope<'_>> {
        let test = test.reshape(&[])?;
        let own = if is_true { test } else { test.apply(Function::Not)? };
        let all = self
            .is_taken
            .iter()
            .try_fold(own, |own, outer| Value::map(Function::And, &[&own, outer]))?;
        Ok(Scope { is_taken: Some(all), ..self.inner() })
    }
}

fn comes_from_signal(test: &Value) -> bool {
    let is_signal = |node: &Node| node.element_type.is_float() && !node.is_steady;
    let above_signals = in_order(slice::from_ref(test), |node| !is_signal(node));
    above_signals.iter().flat_map(|node| &node.inputs).any(|input| is_signal(&input.node))
}

fn choose(test: &Value, then: &[Value], otherwise: &[Value]) -> Checked<Vec<Value>> {
    if !then.iter().map(Value::shape).eq(otherwise.iter().map(Value::shape)) {
        return Err(Problem::NotKnown(test.clone()));
    }
    let test = test.reshape(&[])?;
    then.iter().zip(otherwise).map(|(then, otherwise)| test.select(then, otherwise)).collect()
}
