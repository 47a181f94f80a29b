//! Gives a loop a kernel of its own, if its step is formulas for each unit around at most one product.
//!
//! `step` opens the loop's body again, and `terms` turns its values into formulas. `sweep` takes a step with a product to
//! the recurrent kernels, and `scan` takes one with none. What no state depends on is done afterwards, for all steps at once.

mod heads;
mod scan;
mod step;
mod sweep;
mod terms;

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::GraphOptions;
use super::ir::{Checked, Node, Primitive, Problem, Replaced, Value, in_order, label_new, rebuilt};
use crate::Capabilities;
use crate::ops::RecurrentPath;
use step::Step;

/// How a loop of a graph runs. Its text says all but the node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoopPlan {
    /// Its label, or the model's name for it. A backward pass has that of its forward pass.
    pub node: String,
    /// How many it takes.
    pub steps: usize,
    /// Where they run.
    pub kind: LoopKind,
    /// Why. For [`LoopKind::General`] it names the node that is in the way.
    pub reason: String,
}

/// Where the steps of a loop run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoopKind {
    /// In the recurrent kernels, on this path.
    Cell(RecurrentPath),
    /// In one kernel, with the state in registers.
    Scan,
    /// Each step is a graph, with dispatches of its own.
    General,
}

impl fmt::Display for LoopKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cell(RecurrentPath::Stepwise) => "as a cell on the stepwise path",
            Self::Cell(RecurrentPath::OneWorkgroup) => "as a cell in one workgroup",
            Self::Cell(RecurrentPath::Resident) => "as a cell on the resident path",
            Self::Scan => "in one kernel",
            Self::General => "a step at a time",
        })
    }
}

impl fmt::Display for LoopPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps, {}, since {}", self.steps, self.kind, self.reason)
    }
}

/// Why a loop gets no kernel of its own.
#[derive(Clone)]
struct Obstacle(String);

type Found<T> = Result<T, Obstacle>;

impl Obstacle {
    fn at(node: &Node, problem: &str) -> Self {
        let name = node.label.get().map(|label| format!("`{}` ({})", label.name, label.operator));
        Self(format!("{} {problem}", name.as_deref().unwrap_or("a node")))
    }
}

impl From<Problem> for Obstacle {
    fn from(problem: Problem) -> Self {
        Self(format!("it {problem}"))
    }
}

/// What stands for each result of a loop, and how it runs.
struct Fused {
    results: Vec<Value>,
    kind: LoopKind,
    reason: &'static str,
}

/// `plain` takes a body through the passes that come before this one.
pub(super) fn fuse(
    ends: &[Value],
    device: &Capabilities,
    options: &GraphOptions,
    plain: impl Fn(&[Value]) -> Checked<Vec<Value>>,
) -> Checked<(Vec<Value>, Vec<LoopPlan>)> {
    let nodes = in_order(ends, |node| !node.is_steady);
    let reads = nodes.iter().flat_map(|node| &node.inputs).chain(ends);
    let reads = reads.filter(|value| matches!(value.node.primitive, Primitive::Loop(_)));
    let read = FxHashSet::from_iter(reads.map(|value| (value.id(), value.result)));
    let (mut replaced, mut plans) = (Replaced::default(), Vec::new());
    for node in nodes {
        let Primitive::Loop(body) = &node.primitive else { continue };
        let fused = || {
            options.fusion.then_some(()).ok_or(Obstacle("fusion is off".into()))?;
            let step = Step::open(node, body, &plain(&body.ends)?, |result| {
                read.contains(&(Arc::as_ptr(node), result))
            })?;
            let on = |domain: &[usize]| match step.products.is_empty() {
                true => scan::fuse(&step, domain, device),
                false => sweep::fuse(&step, domain, device, options),
            };
            let mut attempts = step.domains()?.into_iter().map(|domain| on(&domain));
            let first = attempts.next().expect("there is a state");
            first.or_else(|obstacle| attempts.find_map(Result::ok).ok_or(obstacle))
        };
        let (kind, reason) = match fused() {
            Ok(Fused { results, kind, reason }) => {
                node.label.get().map(|label| label_new(&results, label));
                replaced.insert(Arc::as_ptr(node), results);
                (kind, reason.into())
            }
            Err(Obstacle(reason)) => (LoopKind::General, reason),
        };
        let node = node.label.get().map_or(String::new(), |label| label.name.clone());
        plans.push(LoopPlan { node, steps: body.steps, kind, reason });
    }
    Ok((rebuilt(ends, &replaced)?, plans))
}
