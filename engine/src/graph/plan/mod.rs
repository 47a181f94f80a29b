//! From a graph to a list of steps over views of buffers.
//!
//! Each node gets a buffer, and concatenations and outputs are copies. `chains` joins arithmetic into
//! formulas on the way. `orders` chooses the innermost axis of each buffer, and `places` does away with the copies that it can.
//! `fusion` then makes formulas the prologues and epilogues of the steps beside them.

mod chains;
mod fusion;
mod halves;
mod orders;
mod places;

use std::sync::Arc;

use crate::DType;
use crate::ops::Expression;
use rustc_hash::FxHashMap;

use crate::graph::constants::Wanted;
use crate::graph::ir::{Label, Layout, Node, NodeId, Primitive, Value, in_order};
use crate::layout::Axes;
use chains::Chains;
pub use halves::Halves;

#[derive(Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    /// In an order in which they can run.
    pub steps: Vec<Step>,
    /// For each state, its axes in the order of its memory.
    pub state_orders: Vec<Vec<usize>>,
}

pub struct Buffer {
    pub role: Role,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Scratch,
    /// By its place among the graph's inputs, or among the plan's outputs.
    Input(usize),
    Output(usize),
    /// The same memory before the frame, and as the next buffer after it.
    State(usize),
    NextState(usize),
    /// By its place among those that the plan wants.
    Constant(usize),
}

#[derive(Clone, PartialEq)]
pub struct View {
    pub buffer: usize,
    pub layout: Layout,
}

pub struct Step {
    pub action: Action,
    /// One that is neutral, or that nothing reads, is left out.
    pub inputs: Vec<Option<View>>,
    pub outputs: Vec<Option<View>>,
    /// The buffers of those before any were moved. They say which steps depend on which.
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    pub label: Option<Arc<Label>>,
    /// The places of the inputs that it multiplies in f16.
    pub rounds: Axes<usize>,
    /// Steps with the same number follow one another and share a dispatch. All but one are formulas or copies.
    pub kernel: usize,
}

pub enum Action {
    Primitive(Primitive),
    Formula(Expression),
    /// By its place among the plan's loops, once its body is compiled.
    Loop(usize),
    Copy,
    /// A copy that the next step changes.
    Start,
    /// A copy of zeros.
    Clear,
    /// A copy that turned out not to be needed.
    Nothing,
}

/// An input that is state, and the value that it has after the frame.
pub struct Carried {
    pub input: usize,
    pub next: Value,
    /// Whether the plan chooses the order of its axes in memory.
    pub may_reorder: bool,
}

struct Lowering<'a> {
    plan: Plan,
    halves: &'a Halves,
    /// That of each result of a node.
    buffers: FxHashMap<(NodeId, usize), usize>,
    wanted: Vec<Wanted>,
    /// Whether work on constants alone is this plan's job, and not left to another.
    makes_constants: bool,
}

impl Step {
    pub fn all_views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(&self.outputs).flatten()
    }

    pub fn uses(&self, buffer: usize) -> bool {
        self.all_views().any(|view| view.buffer == buffer)
    }

    /// Whether it is a formula or a copy that takes each element of each tensor once, in order.
    pub fn is_dense_formula(&self) -> bool {
        matches!(self.action, Action::Formula(_) | Action::Copy)
            && self.all_views().all(|view| view.layout.is_dense())
    }
}

impl Plan {
    /// The work of a run, and the constants that it reads.
    pub fn of_run(
        outputs: &[Value],
        states: &[Carried],
        halves: &Halves,
        fuses: bool,
    ) -> (Self, Vec<Wanted>) {
        let ports = outputs
            .iter()
            .map(|value| Wanted { value: value.clone(), dtype: value.element_type().dtype() });
        Lowering::new(halves, false).finish(&Vec::from_iter(ports), states, fuses)
    }

    /// The work that makes some of those, and the arrays that it reads.
    pub fn of_constants(outputs: &[Wanted], halves: &Halves, fuses: bool) -> (Self, Vec<Wanted>) {
        Lowering::new(halves, true).finish(outputs, &[], fuses)
    }

    /// The steps that these buffers depend on, and how often those read each buffer. One that is wanted counts as read.
    pub fn needed(&self, is_wanted: impl Fn(&Role) -> bool) -> (Vec<&Step>, Vec<usize>) {
        let mut readers =
            Vec::from_iter(self.buffers.iter().map(|buffer| usize::from(is_wanted(&buffer.role))));
        let mut steps = Vec::from_iter(self.steps.iter().rev().filter(|step| {
            let runs = step.writes.iter().any(|&buffer| readers[buffer] > 0);
            step.reads.iter().for_each(|&buffer| readers[buffer] += usize::from(runs));
            runs
        }));
        steps.reverse();
        (steps, readers)
    }

    /// A new one, whole.
    fn buffer(&mut self, role: Role, dtype: DType, shape: &[usize]) -> View {
        self.buffers.push(Buffer { role, dtype, shape: shape.to_vec() });
        View { buffer: self.buffers.len() - 1, layout: Layout::row_major(shape) }
    }
}

impl<'h> Lowering<'h> {
    fn new(halves: &'h Halves, makes_constants: bool) -> Self {
        let (plan, buffers, wanted) = Default::default();
        Self { plan, halves, buffers, wanted, makes_constants }
    }

    fn finish(
        mut self,
        outputs: &[Wanted],
        states: &[Carried],
        fuses: bool,
    ) -> (Plan, Vec<Wanted>) {
        let (mut state_buffers, mut buffer_of_input) = (Vec::new(), FxHashMap::default());
        for (number, Carried { input, next, .. }) in states.iter().enumerate() {
            let both = [Role::State(number), Role::NextState(number)]
                .map(|role| self.plan.buffer(role, next.element_type().dtype(), next.shape()));
            buffer_of_input.insert(*input, both[0].buffer);
            state_buffers.push(both);
        }
        let next = states.iter().map(|state| &state.next);
        let ends = Vec::from_iter(outputs.iter().map(|output| &output.value).chain(next).cloned());
        let nodes = in_order(&ends, |node| !self.is_given(node));
        let chains = Chains::new(&nodes, &ends, fuses);
        for node in nodes.into_iter().filter(|node| !chains.is_inside_one(node)) {
            let Primitive::Input(input) = node.primitive else {
                self.lower(node, &chains);
                continue;
            };
            let dtype = node.element_type.dtype();
            let new = || self.plan.buffer(Role::Input(input), dtype, &node.shapes[0]).buffer;
            self.buffers
                .insert((Arc::as_ptr(node), 0), *buffer_of_input.entry(input).or_insert_with(new));
        }
        let targets =
            Vec::from_iter(outputs.iter().zip(0..).map(|(Wanted { value, dtype }, number)| {
                self.plan.buffer(Role::Output(number), *dtype, value.shape())
            }));
        let next_states = state_buffers.iter().map(|[_, next]| next.clone());
        for (end, target) in ends.iter().zip(targets.into_iter().chain(next_states)) {
            self.copy(Action::Copy, end, target, &end.node);
        }
        let buffers = state_buffers.iter().map(|both| both.each_ref().map(|view| view.buffer));
        let states = buffers.zip(states.iter().map(|state| state.may_reorder));
        self.plan.place(&Vec::from_iter(states), fuses);
        (self.plan, self.wanted)
    }

    /// Whether it is there before this plan runs.
    fn is_given(&self, node: &Node) -> bool {
        matches!(node.primitive, Primitive::Constant(_) | Primitive::Absent)
            || (node.is_steady && !self.makes_constants)
    }

    fn lower(&mut self, node: &Arc<Node>, chains: &Chains) {
        let results = Vec::from_iter(node.shapes.iter().enumerate().map(|(result, shape)| {
            self.plan.buffer(Role::Scratch, self.halves.dtype(node, result), shape)
        }));
        self.buffers.extend(
            (0..).zip(&results).map(|(result, view)| ((Arc::as_ptr(node), result), view.buffer)),
        );
        let (whole, inputs) = (results[0].clone(), &node.inputs);
        match &node.primitive {
            Primitive::Map(_) | Primitive::Formula(_) => {
                let (action, inputs) = chains.formula(node);
                self.step(action, inputs.iter().map(Some), results, node);
            }
            Primitive::Concat(axis) => {
                let mut start = 0;
                for part in inputs {
                    let place = View {
                        layout: whole.layout.along(*axis, start, part.shape()[*axis], 1),
                        ..whole
                    };
                    self.copy(Action::Copy, part, place, node);
                    start += part.shape()[*axis];
                }
            }
            scatter @ Primitive::Scatter { .. } => {
                self.copy(Action::Start, &inputs[0], whole, node);
                self.step(
                    Action::Primitive(scatter.clone()),
                    [&Value::whole(node, 0), &inputs[1], &inputs[2]].map(Some),
                    results,
                    node,
                );
            }
            other => {
                let needed = (0..inputs.len()).map(|number| {
                    (!is_neutral(other, number, &inputs[number])).then_some(&inputs[number])
                });
                self.step(Action::Primitive(other.clone()), needed, results, node);
            }
        }
    }

    fn copy(&mut self, action: Action, from: &Value, to: View, node: &Node) {
        if from.uniform().is_some_and(|number| number.float().to_bits() == 0) {
            self.step(Action::Clear, [], vec![to], node);
        } else {
            self.step(action, [Some(from)], vec![to], node);
        }
    }

    fn step<'a>(
        &mut self,
        action: Action,
        inputs: impl IntoIterator<Item = Option<&'a Value>>,
        outputs: Vec<View>,
        node: &Node,
    ) {
        let packs = matches!(action, Action::Primitive(_));
        let rounds = (0..node.inputs.len())
            .filter(|&place| packs && self.halves.rounds(node, place))
            .collect();
        let inputs =
            Vec::from_iter(inputs.into_iter().map(|input| input.map(|own| self.view(own, packs))));
        self.plan.steps.push(Step {
            action,
            reads: inputs.iter().flatten().map(|view| view.buffer).collect(),
            writes: outputs.iter().map(|view| view.buffer).collect(),
            inputs,
            outputs: outputs.into_iter().map(Some).collect(),
            label: node.label.get().cloned(),
            rounds,
            kernel: self.plan.steps.len(),
        });
    }

    /// A constant is packed in the order in which the step reads it. A run of one that is dense already, such as the first rows of a
    /// table of positions, stays in place unless the step `packs` it, so that other lengths find it there.
    fn view(&mut self, value: &Value, packs: bool) -> View {
        if !self.is_given(&value.node) {
            return View {
                buffer: self.buffers[&(value.id(), value.result)],
                layout: value.layout.clone(),
            };
        }
        let compact = value.layout.compact();
        let stays = !packs && !self.makes_constants && compact.is_dense() && compact.len() > 1;
        let (packed, layout) = match Layout::row_major(&compact.shape).broadcast(value.shape()) {
            Ok(layout) if !stays && compact.len() <= value.whole_shape().iter().product() => {
                (Value { layout: compact, ..value.clone() }, layout)
            }
            _ => (Value::whole(&value.node, value.result), value.layout.clone()),
        };
        let dtype = self.halves.of_constant(&packed);
        let buffer =
            self.plan.buffer(Role::Constant(self.wanted.len()), dtype, packed.shape()).buffer;
        self.wanted.push(Wanted { value: packed, dtype });
        View { buffer, layout }
    }
}

/// Whether an input is one that vkseq's operation can do without, and has the value that stands for none.
fn is_neutral(primitive: &Primitive, place: usize, input: &Value) -> bool {
    match (primitive, place) {
        _ if input.is_absent() => true,
        (Primitive::Backward(forward), _) => is_neutral(forward, place, input),
        (Primitive::Norm { .. }, 1) => input.is_all(1.0),
        (Primitive::Linear(_) | Primitive::Conv(_) | Primitive::Norm { .. }, 2) => {
            input.is_all(0.0)
        }
        _ => false,
    }
}
