//! The fourth stage: from a graph to a list of steps over views of buffers.
//!
//! Each node gets a buffer, and concatenations and outputs are copies. `chains` joins arithmetic into
//! formulas on the way, and `places` then does away with the copies that it can.

mod chains;
mod places;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vkseq::DType;
use vkseq::ops::Expression;

use crate::graph::{Layout, Node, NodeId, Primitive, Value, in_order};
use crate::read::Label;
use crate::{Array, ElementType};
use chains::Chains;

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

pub enum Role {
    Scratch,
    /// By its place among the model's inputs, or among the plan's outputs.
    Input(usize),
    Output(usize),
    /// The same memory before the frame, and as the next buffer after it.
    State(usize),
    NextState(usize),
    Weight(Array),
    /// On the device already: a result of work on weights alone, in the order of that plan's outputs, or a weight
    /// that the host has let go of.
    Steady,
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
}

pub enum Action {
    Primitive(Primitive),
    Formula(Expression),
    Copy,
    /// A copy that the next step changes.
    Start,
    /// A copy that turned out not to be needed.
    Nothing,
}

/// A model's input that is state, and the value that it has after the frame.
pub struct Carried {
    pub input: usize,
    pub next: Value,
}

struct Lowering {
    plan: Plan,
    /// The first of each node's.
    buffers: FxHashMap<NodeId, usize>,
    /// Results of work on weights alone, if that is left to another plan.
    steady: Option<Vec<Value>>,
}

impl Plan {
    /// The work of a frame, and the work on weights alone whose results it reads.
    pub fn both(outputs: &[Value], states: &[Carried], fuses: bool) -> [Self; 2] {
        let (frame, steady) = Self::new(outputs, states, Some(Vec::new()), fuses);
        [frame, Self::new(&steady, &[], None, fuses).0]
    }

    fn new(
        outputs: &[Value],
        states: &[Carried],
        steady: Option<Vec<Value>>,
        fuses: bool,
    ) -> (Self, Vec<Value>) {
        let mut all = Lowering { plan: Self::default(), buffers: FxHashMap::default(), steady };
        let mut state_buffers = Vec::new();
        for (number, Carried { next, .. }) in states.iter().enumerate() {
            state_buffers.push(
                [Role::State(number), Role::NextState(number)]
                    .map(|role| all.plan.buffer(role, next.element_type(), next.shape())),
            );
        }
        let ends =
            Vec::from_iter(outputs.iter().chain(states.iter().map(|state| &state.next)).cloned());
        let nodes = in_order(&ends, |node| !all.is_given(node));
        let chains = Chains::new(&nodes, &ends, fuses);
        for node in nodes.into_iter().filter(|node| !chains.is_inside_one(node)) {
            let state = |input| {
                states
                    .iter()
                    .position(|state| state.input == input)
                    .map(|number| state_buffers[number][0].buffer)
            };
            match node.primitive {
                Primitive::Input(input) => {
                    let buffer = state(input).unwrap_or_else(|| {
                        all.plan
                            .buffer(Role::Input(input), node.element_type, &node.shapes[0])
                            .buffer
                    });
                    all.buffers.insert(Rc::as_ptr(node), buffer);
                }
                _ => all.lower(node, &chains),
            }
        }
        let targets = Vec::from_iter(outputs.iter().zip(0..).map(|(own, number)| {
            all.plan.buffer(Role::Output(number), own.element_type(), own.shape())
        }));
        for (end, target) in ends
            .iter()
            .zip(targets.into_iter().chain(state_buffers.iter().map(|[_, next]| next.clone())))
        {
            all.step(Action::Copy, [Some(end)], vec![target], &end.node);
        }
        all.plan.place(
            &Vec::from_iter(
                state_buffers.iter().map(|both| both.each_ref().map(|view| view.buffer)),
            ),
            fuses,
        );
        (all.plan, all.steady.unwrap_or_default())
    }

    /// A new one, whole.
    fn buffer(&mut self, role: Role, element_type: ElementType, shape: &[usize]) -> View {
        self.buffers.push(Buffer { role, dtype: element_type.dtype(), shape: shape.to_vec() });
        View { buffer: self.buffers.len() - 1, layout: Layout::dense(shape) }
    }
}

impl Lowering {
    /// Whether it is there before this plan runs.
    fn is_given(&self, node: &Node) -> bool {
        matches!(node.primitive, Primitive::Constant(_))
            || (node.is_steady && self.steady.is_some())
    }

    fn lower(&mut self, node: &Rc<Node>, chains: &Chains) {
        let results = Vec::from_iter(
            node.shapes
                .iter()
                .map(|shape| self.plan.buffer(Role::Scratch, node.element_type, shape)),
        );
        self.buffers.insert(Rc::as_ptr(node), results[0].buffer);
        let (whole, inputs) = (results[0].clone(), &node.inputs);
        match &node.primitive {
            Primitive::Map(_) => {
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
                    self.step(Action::Copy, [Some(part)], vec![place], node);
                    start += part.shape()[*axis];
                }
            }
            scatter @ Primitive::Scatter { .. } => {
                self.step(Action::Start, [Some(&inputs[0])], results.clone(), node);
                self.step(
                    Action::Primitive(scatter.clone()),
                    [&Value::whole(node, 0), &inputs[1], &inputs[2]].map(Some),
                    results,
                    node,
                );
            }
            other => {
                let needed = (0..inputs.len())
                    .map(|number| (!is_neutral(node, number)).then_some(&inputs[number]));
                self.step(Action::Primitive(other.clone()), needed, results, node);
            }
        }
    }

    fn step<'a>(
        &mut self,
        action: Action,
        inputs: impl IntoIterator<Item = Option<&'a Value>>,
        outputs: Vec<View>,
        node: &Node,
    ) {
        let inputs =
            Vec::from_iter(inputs.into_iter().map(|input| input.map(|own| self.view(own))));
        self.plan.steps.push(Step {
            action,
            reads: inputs.iter().flatten().map(|view| view.buffer).collect(),
            writes: outputs.iter().map(|view| view.buffer).collect(),
            inputs,
            outputs: outputs.into_iter().map(Some).collect(),
            label: node.label.get().cloned(),
        });
    }

    /// A constant is packed in the order in which the step reads it.
    fn view(&mut self, value: &Value) -> View {
        if let Some(array) = value.array() {
            let compact = value.layout.compact();
            let (array, layout) = match Layout::dense(&compact.shape).broadcast(value.shape()) {
                Some(packed) if compact.len() <= array.len() => (array.viewed(&compact), packed),
                _ => (array.clone(), value.layout.clone()),
            };
            return View {
                layout,
                ..self.plan.buffer(Role::Weight(array.clone()), array.element_type(), array.shape())
            };
        }
        let first = *self.buffers.entry(value.id()).or_insert_with(|| {
            let (first, steady) = (self.plan.buffers.len(), self.steady.get_or_insert_default());
            for (result, shape) in value.node.shapes.iter().enumerate() {
                self.plan.buffer(Role::Steady, value.element_type(), shape);
                steady.push(Value::whole(&value.node, result));
            }
            first
        });
        View { buffer: first + value.result, layout: value.layout.clone() }
    }
}

/// Whether an input is one that vkseq's operation can do without, and has the value that stands for none.
fn is_neutral(node: &Node, number: usize) -> bool {
    let input = &node.inputs[number];
    match (&node.primitive, number) {
        (Primitive::Norm { .. }, 1) => input.is_all(1.0),
        (Primitive::Recurrence(_), 1) => input.is_all(node.shapes[0][0] as f64),
        (Primitive::Recurrence(_), 2) => input.is_all(0.0) && node.inputs[3].is_all(0.0),
        (Primitive::Linear(_) | Primitive::Conv(_) | Primitive::Norm { .. }, 2)
        | (Primitive::Recurrence(_), 3 | 6..) => input.is_all(0.0),
        _ => false,
    }
}
