//! Chooses which axis of each buffer is innermost in memory.
//!
//! A convolution in f16 reads fastest with its channels last, and most other steps with their last axis last. Formulas
//! and pooling take any order, and hand on what the readers of their results want.

use super::places::Slot;
use super::{Action, Plan, Role, Step, View};
use crate::DType;
use crate::graph::ir::{Layout, Primitive};
use crate::layout::Axes;

/// A smaller convolution takes about as long in any order.
const FEWEST_MULTIPLICATIONS: usize = 1 << 20;

/// What a step wants of an input.
#[derive(Clone, Copy)]
enum Wish {
    /// That this axis of its view be innermost.
    Needs(usize),
    Prefers(usize),
    Any,
}

impl Step {
    fn forward_primitive(&self) -> Option<&Primitive> {
        match &self.action {
            Action::Primitive(Primitive::Backward(forward)) => Some(forward),
            Action::Primitive(primitive) => Some(primitive),
            _ => None,
        }
    }

    /// Whether it needs no further dispatch for any order of its first result.
    fn writes_any_order(&self) -> bool {
        use Primitive::{Conv, Linear, Pad, Pool};
        matches!(self.action, Action::Formula(_) | Action::Copy | Action::Clear)
            || matches!(self.forward_primitive(), Some(Conv(_) | Linear(_) | Pad(..) | Pool(_)))
    }
}

impl Plan {
    /// From the last step, so that the results of a buffer's readers have their orders before it does.
    pub(super) fn choose_orders(&mut self, slots: &[Vec<Slot>]) {
        let mut is_decided = vec![false; self.buffers.len()];
        for index in (0..self.steps.len()).rev() {
            let Some(Some(View { buffer, .. })) = self.steps[index].outputs.first() else {
                continue;
            };
            let buffer = *buffer;
            if self.buffers[buffer].role != Role::Scratch
                || std::mem::replace(&mut is_decided[buffer], true)
            {
                continue;
            }
            if let Some(axis) = self.wanted_innermost(buffer, &slots[buffer]) {
                let shape = &self.buffers[buffer].shape;
                let order =
                    Axes::from_iter((0..shape.len()).filter(|&other| other != axis).chain([axis]));
                let in_memory = Layout::row_major(shape).permuted(&order);
                let place = in_memory.undone(shape, &Layout::row_major(&in_memory.shape));
                place.map(|place| self.relocate(&slots[buffer], &place, None));
            }
        }
    }

    /// An axis of a buffer that is not innermost yet, if the readers agree and the writers allow.
    fn wanted_innermost(&self, buffer: usize, slots: &[Slot]) -> Option<usize> {
        let dense = Layout::row_major(&self.buffers[buffer].shape);
        let current = dense.innermost_axis()?;
        let (mut needed, mut preferred) = (None, None);
        for &(index, place) in slots {
            let (step, view) = (&self.steps[index], &self.view((index, place)).layout);
            if place >= step.inputs.len() {
                (place == step.inputs.len() && step.writes_any_order()).then_some(())?;
                continue;
            }
            let in_buffer = |axis: usize| {
                dense.strides.iter().position(|&stride| stride != 0 && stride == view.strides[axis])
            };
            match self.wish(step, place) {
                Wish::Needs(axis) => {
                    let axis = in_buffer(axis)?;
                    (*needed.get_or_insert(axis) == axis).then_some(())?;
                }
                Wish::Prefers(axis) => preferred = preferred.or(in_buffer(axis)),
                Wish::Any => {}
            }
        }
        needed.or(preferred).filter(|&axis| axis != current)
    }

    fn wish(&self, step: &Step, place: usize) -> Wish {
        let input = |place: usize| step.inputs[place].as_ref().expect("a slot holds a view");
        let shape = &input(place).layout.shape;
        let result = step.outputs[0].as_ref().map(|result| &result.layout);
        let as_result = result.and_then(Layout::innermost_axis).map_or(Wish::Any, Wish::Prefers);
        let last_axis = shape.iter().rposition(|&extent| extent > 1).map_or(Wish::Any, Wish::Needs);
        match step.forward_primitive() {
            None if matches!(step.action, Action::Start) => last_axis,
            None | Some(Primitive::Pad(..) | Primitive::Pool(_)) => as_result,
            Some(Primitive::Reduce(..)) => Wish::Any,
            Some(Primitive::Conv(options)) if place != 1 && shape.len() > 2 => {
                let weight = &input(1).layout;
                let is_large = weight.len() * (input(place).layout.len() / shape[1].max(1))
                    >= FEWEST_MULTIPLICATIONS;
                let in_f16 = step.rounds.contains(&place)
                    || self.buffers[input(place).buffer].dtype == DType::F16;
                match () {
                    () if shape[1] == options.groups => as_result,
                    () if is_large
                        && options.prefers_channels_last(shape[1], &weight.shape, in_f16) =>
                    {
                        Wish::Needs(1)
                    }
                    () => last_axis,
                }
            }
            Some(_) => last_axis,
        }
    }
}
