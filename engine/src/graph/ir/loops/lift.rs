//! Does the work of a step that depends on no state for all steps at once, with the steps as a new first axis.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::graph::ir::{Checked, Layout, Node, NodeId, Primitive, Value, in_order, label_new};
use crate::limits;
use crate::ops::{IndexKind, Indexing};

pub struct Lifted {
    pub level: u64,
    steps: usize,
    /// The whole result of each node, for all steps.
    pub nodes: FxHashMap<NodeId, Value>,
}

impl Lifted {
    pub fn new(level: u64, steps: usize) -> Self {
        Self { level, steps, nodes: FxHashMap::default() }
    }

    pub fn insert(&mut self, whole: &Value, all_steps: Value) {
        self.nodes.insert(whole.id(), all_steps);
    }

    pub fn has(&self, value: &Value) -> bool {
        self.nodes.contains_key(&value.id())
    }

    pub fn is_outer(&self, value: &Value) -> bool {
        value.node.level < self.level
    }

    /// Lifts all that it can of what these depend on. What cannot be lifted stays in the loop, which reports its faults.
    pub fn extend(&mut self, ends: &[Value]) {
        for node in in_order(ends, |node| node.level >= self.level) {
            let is_free = |input: &Value| self.is_outer(input) || self.has(input);
            if !node.inputs.is_empty()
                && !self.nodes.contains_key(&Arc::as_ptr(node))
                && node.inputs.iter().all(|input| is_free(input) && input.rank() < limits::RANK)
                && let Ok(Some(all_steps)) = self.node(node)
            {
                node.label.get().map(|label| label_new(std::slice::from_ref(&all_steps), label));
                self.nodes.insert(Arc::as_ptr(node), all_steps);
            }
        }
    }

    /// Puts the formulas of floats that these depend on back into the step.
    pub fn leave_formulas(&mut self, ends: &[Value]) {
        for node in in_order(ends, |node| node.level >= self.level) {
            let is_exact = Value::whole(node, 0).is_exact_in_f32()
                && node.inputs.iter().all(Value::is_exact_in_f32);
            if node.primitive.is_elementwise() && is_exact {
                self.nodes.remove(&Arc::as_ptr(node));
            }
        }
    }

    /// A value for all steps, unless it has to wait for the loop.
    pub fn or_repeated(&self, value: &Value) -> Checked<Option<Value>> {
        (self.is_outer(value) || self.has(value)).then(|| self.all_steps(value)).transpose()
    }

    /// Of one that is lifted or outer.
    pub fn all_steps(&self, value: &Value) -> Checked<Value> {
        let shape = [&[self.steps], value.shape()].concat();
        let Some(whole) = self.nodes.get(&value.id()) else { return value.broadcast(&shape) };
        let pitch = value.whole_shape().iter().product::<usize>() as isize;
        let strides = [&[pitch], &value.layout.strides[..]].concat();
        whole.copied_as(&Layout::new(&shape, &strides, value.layout.start()))
    }

    fn node(&self, node: &Node) -> Checked<Option<Value>> {
        use Primitive::*;
        let shape = &[&[self.steps], &node.shapes[0][..]].concat();
        let all =
            || node.inputs.iter().map(|input| self.all_steps(input)).collect::<Checked<Vec<_>>>();
        let x = || self.all_steps(&node.inputs[0]);
        let others = &Vec::from_iter(&node.inputs[1..]);
        let only_x_varies = others.iter().all(|input| self.is_outer(input));
        let after_steps = |axis: isize| axis + isize::from(axis >= 0);
        let along = |primitive| x()?.through(primitive, others, shape);
        Some(match node.primitive.clone() {
            // All steps of an outer product would take more memory than the loop's inputs.
            Map(_) | Formula(_) if self.spreads(node) => return Ok(None),
            same @ (Map(_) | Formula(_)) => Value::repeating(same, all()?, node.element_type),
            same @ (Detach | InTraining) => Value::new(same, all()?, node.element_type, shape),
            Concat(axis) => Value::concat(&all()?, axis + 1),
            same @ (Linear(_) | Norm { .. } | Dft(_)) if only_x_varies => along(same),
            Matmul if only_x_varies && others[0].rank() <= node.inputs[0].rank() => along(Matmul),
            same @ (Conv(_) | Pool(_)) if only_x_varies => {
                let rows = [shape[0] * shape[1]];
                let y = x()?.with_axes(0..2, &rows)?.through(
                    same,
                    others,
                    &[&rows, &shape[2..]].concat(),
                );
                y?.reshape(shape)
            }
            Pad(kind, sizes) => along(Pad(kind, [&[[0; 2]], &sizes[..]].concat())),
            Reduce(kind, axes) => along(Reduce(kind, axes.into_iter().map(after_steps).collect())),
            Softmax(options) => along(Softmax(options.axis(after_steps(options.axis)))),
            Gather(indexing) if self.is_outer(&node.inputs[0]) => {
                let taken = || node.inputs[0].gather(&self.all_steps(others[0])?, indexing);
                match indexing.kind {
                    IndexKind::Slices(axis @ 0..) => Ok(taken()?.moved(axis as usize, 0)),
                    IndexKind::Coordinates(0) => taken(),
                    _ => return Ok(None),
                }
            }
            Gather(indexing @ Indexing { kind: IndexKind::Slices(axis), .. }) if only_x_varies => {
                x()?.gather(
                    others[0],
                    Indexing { kind: IndexKind::Slices(after_steps(axis)), ..indexing },
                )
            }
            _ => return Ok(None),
        })
        .transpose()
    }

    /// Whether an elementwise node is larger than each input that varies.
    fn spreads(&self, node: &Node) -> bool {
        let mut varying = node.inputs.iter().filter(|input| self.has(input));
        varying.all(|input| input.layout.compact().len() < input.len())
    }
}
