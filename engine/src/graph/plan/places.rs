//! Decides where results lie. A buffer that is copied whole moves to where the copy goes, so parts of a
//! concatenation, outputs and the next state are written where they belong. So does one that a step
//! may overwrite, if nothing else reads it.

use std::ops::RangeInclusive;

use super::fusion::Part;
use super::{Action, Buffer, Plan, Role, Step, View};
use crate::graph::ir::{Layout, Primitive};

/// A step, and the place of a view among its inputs and then its outputs.
pub(super) type Slot = (usize, usize);

impl Step {
    /// Of a view of one buffer to the same view of another.
    pub(super) fn copy(from: usize, to: usize, layout: &Layout, kernel: usize) -> Self {
        let [inputs, outputs] =
            [from, to].map(|buffer| vec![Some(View { buffer, layout: layout.clone() })]);
        Self {
            action: Action::Copy,
            inputs,
            outputs,
            reads: vec![from],
            writes: vec![to],
            label: None,
            rounds: Default::default(),
            kernel,
        }
    }

    pub(super) fn views(&mut self) -> impl Iterator<Item = &mut Option<View>> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }

    fn copied(&self) -> Option<[&View; 2]> {
        matches!(self.action, Action::Copy | Action::Start)
            .then(|| Some([self.inputs[0].as_ref()?, self.outputs[0].as_ref()?]))?
    }

    /// The output that its first input could lie in.
    fn home_of_input(&self) -> Option<usize> {
        match &self.action {
            Action::Copy | Action::Start => Some(0),
            Action::Primitive(primitive) => primitive.result_in_place(),
            _ => None,
        }
    }
}

impl Plan {
    /// `states` has the two buffers of each, and whether its axes may be reordered.
    pub(super) fn place(&mut self, states: &[([usize; 2], bool)], fuses: bool) {
        let mut slots = vec![Vec::new(); self.buffers.len()];
        let mut readers = vec![0; self.buffers.len()];
        self.steps.iter().flat_map(|step| &step.reads).for_each(|&buffer| readers[buffer] += 1);
        for (index, step) in self.steps.iter_mut().enumerate() {
            let writes_all = matches!(step.action, Action::Primitive(Primitive::Custom(_)));
            for output in step.outputs.iter_mut().filter(|_| !writes_all) {
                output.take_if(|view| {
                    readers[view.buffer] == 0
                        && matches!(self.buffers[view.buffer].role, Role::Scratch)
                });
            }
            for (place, view) in step.views().enumerate() {
                view.iter().for_each(|view| slots[view.buffer].push((index, place)));
            }
        }
        let orders =
            states.iter().map(|&(both, may_reorder)| self.order_state(both, may_reorder, &slots));
        self.state_orders = orders.collect();
        if fuses {
            self.choose_orders(&slots);
        }
        // From the last, so that a buffer has found its own place before others move into it.
        let mut is_overwritten = vec![false; self.buffers.len()];
        for index in (0..self.steps.len()).rev().filter(|_| fuses) {
            let step = &self.steps[index];
            let Some(home) = step.home_of_input() else { continue };
            let source = step.reads[0];
            let overwrites =
                !matches!(step.action, Action::Copy) || is_overwritten[step.writes[home]];
            if !overwrites || readers[source] == 1 {
                is_overwritten[source] |= self.move_source(index, home, &mut slots) && overwrites;
            }
        }
        for step in &mut self.steps {
            let is_idle = |[from, to]: [&View; 2]| {
                let roles = [from, to].map(|view| &self.buffers[view.buffer].role);
                let stays = matches!(roles, [Role::State(old), Role::NextState(new)] if old == new);
                from.layout == to.layout && (from.buffer == to.buffer || stays)
            };
            if step.copied().is_some_and(|both| is_idle(both) || both[1].layout.len() == 0) {
                (step.action, step.inputs, step.outputs) =
                    (Action::Nothing, Vec::new(), Vec::new());
            }
        }
        let times = self.fuse(fuses);
        self.sort(times);
        self.keep_old_states(states.len());
    }

    pub(super) fn view(&self, (step, place): Slot) -> &View {
        let Step { inputs, outputs, .. } = &self.steps[step];
        inputs
            .get(place)
            .unwrap_or_else(|| &outputs[place - inputs.len()])
            .as_ref()
            .expect("a slot holds a view")
    }

    /// Lets some views of a dense buffer see it lie at `place`, unless one cannot.
    pub(super) fn relocate(
        &mut self,
        slots: &[Slot],
        place: &Layout,
        buffer: Option<usize>,
    ) -> bool {
        let Some(layouts) = slots
            .iter()
            .map(|&slot| self.view(slot).layout.through(place))
            .collect::<Option<Vec<_>>>()
        else {
            return false;
        };
        for (&(step, place), layout) in slots.iter().zip(layouts) {
            let view = self.steps[step]
                .views()
                .nth(place)
                .and_then(Option::as_mut)
                .expect("a slot holds a view");
            *view = View { buffer: buffer.unwrap_or(view.buffer), layout };
        }
        true
    }

    /// Moves the first input of a step to one of its outputs, if it can.
    fn move_source(&mut self, index: usize, home: usize, slots: &mut [Vec<Slot>]) -> bool {
        let Step { inputs, outputs, .. } = &self.steps[index];
        let (Some(from), Some(to)) = (&inputs[0], &outputs[home]) else { return false };
        let [source, target] = [from.buffer, to.buffer];
        let Buffer { role, dtype, shape } = &self.buffers[source];
        let may_move = matches!(role, Role::Scratch)
            && source != target
            && *dtype == self.buffers[target].dtype;
        let place = from.layout.undone(shape, &to.layout).filter(|_| may_move);
        let has_moved =
            place.is_some_and(|place| self.relocate(&slots[source], &place, Some(target)));
        if has_moved {
            let moved = std::mem::take(&mut slots[source]);
            slots[target].extend(moved);
        }
        has_moved
    }

    /// The axes along which steps read only a part go first in memory, so that the parts are dense.
    fn order_state(
        &mut self,
        [old, next]: [usize; 2],
        may_reorder: bool,
        slots: &[Vec<Slot>],
    ) -> Vec<usize> {
        let shape = self.buffers[old].shape.clone();
        let is_cut = |axis: usize| {
            slots[old]
                .iter()
                .any(|&slot| self.view(slot).layout.reach(&shape, axis).count() < shape[axis])
        };
        let (mut order, plain) = (Vec::from_iter(0..shape.len()), Vec::from_iter(0..shape.len()));
        order.sort_by_cached_key(|&axis| may_reorder && !is_cut(axis));
        let in_memory = Layout::row_major(&shape).permuted(&order);
        let place = in_memory.undone(&shape, &Layout::row_major(&in_memory.shape));
        if !place.is_some_and(|place| {
            self.relocate(&[&slots[old][..], &slots[next]].concat(), &place, None)
        }) {
            return plain;
        }
        [old, next]
            .into_iter()
            .for_each(|buffer| self.buffers[buffer].shape = in_memory.shape.to_vec());
        order
    }

    /// Each step as early as it can be. vkseq takes views that interleave to depend on one another, so a copy
    /// that came after the neighbouring part would have to wait for it.
    fn sort(&mut self, times: Vec<(usize, Part)>) {
        let mut timed = Vec::from_iter(times.into_iter().zip(self.steps.drain(..)));
        timed.sort_by_key(|((time, part), step)| (*time, step.kernel, *part));
        self.steps.extend(timed.into_iter().map(|(_, step)| step));
    }

    /// A step that reads old state which an earlier one may have overwritten reads a copy from the start of the frame.
    fn keep_old_states(&mut self, states: usize) {
        let mut written = vec![Vec::<Block>::new(); states];
        let mut kept = vec![None; states];
        let (mut copies, first_kernel) = (Vec::new(), self.steps.len());
        for step in &mut self.steps {
            for view in step.inputs.iter_mut().flatten() {
                let Buffer { role: Role::State(state), dtype, ref shape } =
                    self.buffers[view.buffer]
                else {
                    continue;
                };
                let read = block_of(view, shape);
                if !written[state].iter().any(|other| meet(&read, other)) {
                    continue;
                }
                let (old, shape) = (view.buffer, shape.clone());
                view.buffer = *kept[state].get_or_insert_with(|| {
                    copies.push(Step::copy(
                        old,
                        self.buffers.len(),
                        &Layout::row_major(&shape),
                        first_kernel + copies.len(),
                    ));
                    self.buffers.push(Buffer { role: Role::Scratch, dtype, shape });
                    self.buffers.len() - 1
                });
                step.reads.push(view.buffer);
            }
            for view in step.outputs.iter().flatten() {
                if let Buffer { role: Role::NextState(state), shape, .. } =
                    &self.buffers[view.buffer]
                {
                    written[*state].push(block_of(view, shape));
                }
            }
        }
        self.steps.splice(..0, copies);
    }
}

/// The indices along each axis.
type Block = Vec<RangeInclusive<usize>>;

fn block_of(view: &View, shape: &[usize]) -> Block {
    (0..shape.len()).map(|axis| view.layout.reach(shape, axis)).collect()
}

fn meet(a: &Block, b: &Block) -> bool {
    a.iter().zip(b).all(|(a, b)| a.start() <= b.end() && b.start() <= a.end())
}
