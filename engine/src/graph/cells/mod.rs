//! Gives a loop a kernel of its own, if its step is formulas for each unit around products and norms.
//!
//! `step` opens the loop's body again, `exchanges` finds where its units meet, and `terms` turns the rest into formulas. `sweep` takes a step with
//! an exchange to the recurrent kernels, and `scan` takes one with none. What no state depends on is done afterwards, for all steps at once.

mod exchanges;
mod heads;
mod parallel;
mod scan;
mod step;
mod sweep;
mod terms;
mod units;

use std::fmt;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::GraphOptions;
use super::ir::{
    Checked, Loop, LoopRole, Node, NodeId, Primitive, Problem, Replaced, Value, in_order, rebuilt,
};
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
    /// In [`ops::matrix_recurrence`](crate::ops::matrix_recurrence), and in its backward pass. Other states have a plan of their own.
    MatrixState,
    /// Each step is a chunk of a long loop that is trained. That loop has a plan of its own.
    Chunks,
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
            Self::MatrixState => "as a recurrence with a matrix state",
            Self::Chunks => "each a chunk of another loop",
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

struct Pass<'a> {
    device: &'a Capabilities,
    options: &'a GraphOptions,
    /// Takes a body through the passes that come before this one.
    plain: &'a dyn Fn(&[Value]) -> Checked<Vec<Value>>,
}

pub(super) fn fuse(
    ends: &[Value],
    device: &Capabilities,
    options: &GraphOptions,
    plain: impl Fn(&[Value]) -> Checked<Vec<Value>>,
) -> Checked<(Vec<Value>, Vec<LoopPlan>)> {
    let pass = Pass { device, options, plain: &plain };
    // Gradients come first, so that the others keep only what those turn out to read.
    let (ends, of_gradients) = pass.fuse_all(ends, |role| role == LoopRole::Recomputing)?;
    let (ends, plans) = pass.fuse_all(&ends, |_| true)?;
    Ok((ends, [plans, of_gradients].concat()))
}

impl Pass<'_> {
    fn fuse_all(
        &self,
        ends: &[Value],
        takes: fn(LoopRole) -> bool,
    ) -> Checked<(Vec<Value>, Vec<LoopPlan>)> {
        let nodes = in_order(ends, |node| !node.is_steady);
        let reads = nodes.iter().flat_map(|node| &node.inputs).chain(ends);
        let reads = reads.filter(|value| matches!(value.node.primitive, Primitive::Loop(_)));
        let read = FxHashSet::from_iter(reads.map(|value| (value.id(), value.result)));
        let (mut replaced, mut plans) = (Replaced::default(), Vec::new());
        for (node, body, beside) in
            loops(&nodes).into_iter().filter(|(_, body, _)| takes(body.role))
        {
            let id = Arc::as_ptr(node);
            let is_read =
                Vec::from_iter((0..node.shapes.len()).map(|result| read.contains(&(id, result))));
            let (kind, reason) = match self.fuse(node, body, &is_read, beside) {
                Ok(Fused { results, kind, reason }) => {
                    replaced.insert(id, results);
                    (kind, reason.into())
                }
                Err(_) if body.role == LoopRole::Recomputing => {
                    replaced.insert(id, with_all_lifted(node, body, &is_read)?);
                    continue;
                }
                Err(_) if body.role == LoopRole::Chunks => {
                    (LoopKind::Chunks, "training keeps only the state before each".into())
                }
                Err(Obstacle(reason)) => (LoopKind::General, reason),
            };
            let node = node.label.get().map_or(String::new(), |label| label.name.clone());
            plans.push(LoopPlan { node, steps: body.steps, kind, reason });
        }
        Ok((rebuilt(ends, &replaced)?, plans))
    }

    fn fuse(&self, node: &Node, body: &Loop, is_read: &[bool], beside: usize) -> Found<Fused> {
        self.options.fusion.then_some(()).ok_or(Obstacle("fusion is off".into()))?;
        let step = Step::open(node, body, &(self.plain)(&body.ends)?, is_read)?;
        match step.exchanges.is_empty() {
            true => first_found(
                step.domains()?.iter().map(|domain| scan::fuse(&step, domain, self.device)),
            ),
            false => sweep::fuse(&step, self.device, self.options, beside),
        }
    }
}

/// Or else what was in the way of the first attempt.
fn first_found<T>(mut attempts: impl Iterator<Item = Found<T>>) -> Found<T> {
    let first = attempts.next().expect("there is an attempt");
    first.or_else(|obstacle| attempts.find_map(Result::ok).ok_or(obstacle))
}

/// Each with how many others have as many loops before them, and so may run beside it.
fn loops<'n>(nodes: &[&'n Arc<Node>]) -> Vec<(&'n Arc<Node>, &'n Loop, usize)> {
    let (mut depths, mut loops) = (FxHashMap::<NodeId, usize>::default(), Vec::new());
    for &node in nodes {
        let mut depth =
            node.inputs.iter().filter_map(|input| depths.get(&input.id())).copied().max();
        if let Primitive::Loop(body) = &node.primitive {
            loops.push((node, &**body, *depth.insert(depth.unwrap_or(0) + 1)));
        }
        depths.extend(depth.map(|depth| (Arc::as_ptr(node), depth)));
    }
    let mut counts = FxHashMap::<usize, usize>::default();
    loops.iter().for_each(|&(.., depth)| *counts.entry(depth).or_default() += 1);
    loops.into_iter().map(|(node, body, depth)| (node, body, counts[&depth] - 1)).collect()
}

/// The results of a gradient as a plain loop, with all that depends on no state done for all steps at once.
fn with_all_lifted(node: &Node, body: &Loop, is_read: &[bool]) -> Checked<Vec<Value>> {
    let places =
        Vec::from_iter((0..is_read.len()).filter(|&place| place < body.states || is_read[place]));
    let all = Vec::from_iter(body.results());
    let (tracer, ends) =
        body.opened(&node.inputs, &Vec::from_iter(places.iter().map(|&place| all[place].clone())))?;
    let mut results = vec![Value::absent(); all.len()];
    for (place, result) in places.into_iter().zip(tracer.close(
        body.steps,
        &ends[..body.states],
        &ends[body.states..],
    )?) {
        results[place] = result;
    }
    Ok(results)
}
