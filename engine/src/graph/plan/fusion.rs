//! Gives each step its time, and lets formulas share the kernel of a step beside them.
//!
//! A formula or a copy joins the kernel that makes its latest input, if it reads each element of that once and all its
//! other inputs are there before. It is then a part of the epilogue, and nothing waits longer for it. A sum takes the
//! formulas that make its terms as its prologue. The views of all that join are put into the kernel's order and shape.

use rustc_hash::FxHashMap;

use super::{Action, Buffer, Plan, Role, Step, View};
use crate::graph::ir::{Layout, Primitive};
use crate::layout::{Axes, common_shape, fewest_axes, in_memory_order};
use crate::ops::{Epilogue, Formulas, Reduction, THIN_ROWS};
use crate::{DType, limits};

/// Longer formulas would crowd the registers of a product.
const MOST_FLOPS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Prologue,
    Main,
    Epilogue,
}

/// Steps over the same elements: a primitive with its epilogue, a prologue, or formulas alone.
#[derive(Clone)]
struct Group {
    steps: Vec<usize>,
    /// That of all views of the formulas.
    shape: Axes<usize>,
    flops: usize,
    part: Part,
}

struct Fuser<'a> {
    plan: &'a mut Plan,
    times: Vec<(usize, Part)>,
    groups: Vec<Group>,
    /// All from here on are by the buffers before any were moved.
    ready: Vec<usize>,
    readers: Vec<usize>,
    /// The only step that writes it and that step's group, if it has one.
    makers: Vec<Option<(usize, usize)>>,
    /// The copy in f16 of a buffer that has one.
    twins: FxHashMap<usize, usize>,
}

impl Step {
    /// Whether it has an epilogue, for its first result.
    fn has_epilogue(&self) -> bool {
        use Primitive::{Backward, Conv, Linear, Matmul, Norm};
        match &self.action {
            Action::Primitive(Linear(_) | Conv(_) | Matmul | Norm { .. }) => true,
            Action::Primitive(Backward(forward)) => matches!(**forward, Linear(_) | Conv(_)),
            _ => self.is_sum(),
        }
    }

    fn is_sum(&self) -> bool {
        matches!(
            self.action,
            Action::Primitive(Primitive::Reduce(Reduction::Sum | Reduction::Mean, _))
        )
    }

    fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.all_views().map(|view| &view.layout)
    }

    fn result(&self) -> &View {
        self.outputs[0].as_ref().expect("a step in a group has a result")
    }

    fn set_layouts(&mut self, layouts: &mut impl Iterator<Item = Layout>) {
        self.views().flatten().zip(layouts).for_each(|(view, layout)| view.layout = layout);
    }
}

impl Plan {
    /// Gives the time of each step, and its part in its kernel.
    pub(super) fn fuse(&mut self, fuses: bool) -> Vec<(usize, Part)> {
        let (steps, buffers) = (self.steps.len(), self.buffers.len());
        let mut readers = vec![0; buffers];
        self.steps.iter().flat_map(|step| &step.reads).for_each(|&buffer| readers[buffer] += 1);
        let mut fuser = Fuser {
            plan: self,
            times: vec![(0, Part::Main); steps],
            groups: Vec::new(),
            ready: vec![0; buffers],
            readers,
            makers: vec![None; buffers],
            twins: FxHashMap::default(),
        };
        let mut is_written = vec![false; buffers];
        for index in 0..steps {
            let group = fuser.place(index, fuses);
            for (place, &buffer) in fuser.plan.steps[index].writes.iter().enumerate() {
                let is_first = !std::mem::replace(&mut is_written[buffer], true);
                fuser.makers[buffer] =
                    group.filter(|_| is_first && place == 0).map(|group| (index, group));
                fuser.ready[buffer] = fuser.ready[buffer].max(fuser.times[index].0);
            }
        }
        fuser.times
    }
}

impl Fuser<'_> {
    /// Sets a step's time, and gives its group if others can join that.
    fn place(&mut self, index: usize, fuses: bool) -> Option<usize> {
        let step = &self.plan.steps[index];
        let inputs_ready = step.reads.iter().map(|&buffer| self.ready[buffer]).max().unwrap_or(0);
        self.times[index].0 = inputs_ready + usize::from(!matches!(step.action, Action::Nothing));
        if !fuses {
            return None;
        }
        for place in step.rounds.clone() {
            self.read_in_f16(index, place);
        }
        let step = &self.plan.steps[index];
        let result = step.outputs.first()?.as_ref().filter(|result| result.layout.len() > 0)?;
        let is_float = |view: &View| self.plan.buffers[view.buffer].dtype.is_float();
        (is_float(result) && step.inputs.iter().flatten().all(is_float)).then_some(())?;
        let (shape, flops) = match &step.action {
            Action::Copy => return self.join(index, inputs_ready, 0),
            Action::Formula(formula) => {
                let flops = Formulas::new([formula]).filter(Formulas::are_on_floats)?.flops();
                if let Some(group) = self.join(index, inputs_ready, flops) {
                    return Some(group);
                }
                let step = &self.plan.steps[index];
                (merged_shape(&Vec::from_iter(step.layouts().cloned())), flops)
            }
            _ if step.has_epilogue() => (result.layout.shape.clone(), 0),
            _ => return None,
        };
        self.groups.push(Group { steps: vec![index], shape, flops, part: Part::Epilogue });
        if self.plan.steps[index].is_sum() {
            self.take_prologue(index);
        }
        Some(self.groups.len() - 1)
    }

    fn is_formula(&self, index: usize) -> bool {
        !matches!(self.plan.steps[index].action, Action::Primitive(_))
    }

    /// Adds a formula or a copy to the group that makes its latest inputs, if it can.
    fn join(&mut self, index: usize, time: usize, flops: usize) -> Option<usize> {
        let step = &self.plan.steps[index];
        let latest =
            step.reads.iter().enumerate().filter(|&(_, &buffer)| self.ready[buffer] == time);
        let latest = latest.map(|(place, &buffer)| Some((place, self.makers[buffer]?)));
        let latest = latest.collect::<Option<Vec<_>>>()?;
        let &(place, (maker, number)) = latest.first()?;
        let group = &self.groups[number];

        let layouts = Vec::from_iter(step.layouts().cloned());
        let layouts =
            in_order_of(&layouts, &layouts[place], &self.plan.steps[maker].result().layout)?;
        let shape = common_shape(&merged_shape(&layouts), &group.shape)
            .filter(|shape| shape.len() <= limits::RANK)?;
        let layouts = reshaped(layouts.iter(), &shape)?;
        let reads_in_step = latest.iter().all(|&(place, (maker, other))| {
            other == number
                && self.plan.steps[maker].result().layout.reshaped(&shape).as_ref()
                    == Some(&layouts[place])
        });
        let kernel = self.plan.steps[maker].kernel;
        (reads_in_step
            && group.flops + flops <= MOST_FLOPS
            && self.has_bindings(kernel, number, index))
        .then_some(())?;

        let formulas =
            Vec::from_iter(group.steps.iter().copied().filter(|&other| self.is_formula(other)));
        let others =
            reshaped(formulas.iter().flat_map(|&other| self.plan.steps[other].layouts()), &shape)?;
        let mut layouts = others.into_iter().chain(layouts);
        for other in formulas.into_iter().chain([index]) {
            self.plan.steps[other].set_layouts(&mut layouts);
        }
        let group = &mut self.groups[number];
        group.steps.push(index);
        (group.shape, group.flops) = (shape, group.flops + flops);
        (self.plan.steps[index].kernel, self.times[index]) = (kernel, (time, group.part));
        Some(number)
    }

    /// Whether a kernel with a group could bind all that it would read and store with one more step.
    fn has_bindings(&self, kernel: usize, number: usize, index: usize) -> bool {
        // A prologue's group is older than that of its sum.
        let first = self.groups[number].steps[0];
        let partner = Some(&self.plan.steps[first])
            .filter(|step| step.is_sum())
            .and_then(|sum| self.makers[sum.reads[0]]);
        let prologue = partner.map(|(_, group)| group).filter(|&group| {
            self.plan.steps[self.groups[group].steps[0]].kernel == kernel && group != number
        });
        let members =
            [number].into_iter().chain(prologue).flat_map(|group| &self.groups[group].steps);
        let steps = Vec::from_iter(members.chain([&index]).map(|&member| &self.plan.steps[member]));

        let reads_inside = |buffer: usize| {
            steps.iter().flat_map(|step| &step.reads).filter(|&&read| read == buffer).count()
        };
        let is_stored =
            |step: &&&Step| reads_inside(step.writes[0]) < self.readers[step.writes[0]].max(1);
        let mut loaded = Axes::new();
        for step in &steps {
            let views = step.inputs.iter().flatten().zip(&step.reads);
            // Of a primitive's own inputs, only a bias goes through the epilogue.
            let skipped = if matches!(step.action, Action::Primitive(_)) { 2 } else { 0 };
            let from_memory = views
                .skip(skipped)
                .filter(|&(_, &read)| steps.iter().all(|other| other.writes[0] != read));
            loaded.extend(from_memory.map(|(view, _)| view.buffer));
        }
        loaded.sort_unstable();
        loaded.dedup();
        // A state is read through the binding that writes it.
        loaded.retain(|&mut buffer| {
            let is_next = |step: &&Step| matches!((self.plan.buffers[buffer].role, self.plan.buffers[step.result().buffer].role), (Role::State(old), Role::NextState(new)) if old == new);
            !steps.iter().any(is_next)
        });
        loaded.len() <= Epilogue::MOST_INPUTS
            && steps.iter().filter(is_stored).count() <= Epilogue::MOST_OUTPUTS
    }

    /// Makes the formulas that give a sum its terms its prologue, if they have no other kernel.
    fn take_prologue(&mut self, index: usize) -> Option<()> {
        let sum = &self.plan.steps[index];
        let (maker, number) = self.makers[sum.reads[0]]?;
        let (group, terms) = (&self.groups[number], &sum.inputs[0].as_ref()?.layout);
        (group.part == Part::Epilogue && self.is_formula(group.steps[0])).then_some(())?;
        let layouts = Vec::from_iter(
            group.steps.iter().flat_map(|&member| self.plan.steps[member].layouts().cloned()),
        );
        let layouts = in_order_of(&layouts, &self.plan.steps[maker].result().layout, terms)?;
        let shape = common_shape(&merged_shape(&layouts), &terms.shape)
            .filter(|shape| shape.len() <= limits::RANK)?;
        let mut layouts = reshaped(layouts.iter(), &shape)?.into_iter();

        let (kernel, time) = (self.plan.steps[maker].kernel, self.times[maker].0);
        self.has_bindings(kernel, number, index).then_some(())?;
        let group = &mut self.groups[number];
        (group.shape, group.part) = (shape, Part::Prologue);
        for &member in &group.steps {
            self.plan.steps[member].set_layouts(&mut layouts);
            self.times[member].1 = Part::Prologue;
        }
        (self.plan.steps[index].kernel, self.times[index].0) = (kernel, time);
        Some(())
    }

    /// Lets the kernel that makes an f32 input store it in f16 too, so that no dispatch has to convert it.
    fn read_in_f16(&mut self, index: usize, place: usize) -> Option<()> {
        let step = &self.plan.steps[index];
        let read = step.inputs[..place].iter().flatten().count();
        let (buffer, source) = (step.inputs[place].as_ref()?.buffer, *step.reads.get(read)?);
        let (maker, _) = self.makers[source]?;
        let view = &step.inputs[place].as_ref()?.layout;
        (view.len() > THIN_ROWS * view.shape.last()?).then_some(())?;
        let Buffer { dtype, shape, .. } = &self.plan.buffers[buffer];
        let whole = self.plan.steps[maker].result().layout.clone();
        (*dtype == DType::F32 && whole.len() == shape.iter().product::<usize>()).then_some(())?;

        let twin = match self.twins.get(&source) {
            Some(&twin) => twin,
            None => self.add_twin(source, View { buffer, layout: whole }, shape.clone())?,
        };
        let step = &mut self.plan.steps[index];
        (step.inputs[place].as_mut()?.buffer, step.reads[read]) = (twin, twin);
        self.readers[source] -= 1;
        self.readers[twin] += 1;
        Some(())
    }

    /// An f16 buffer, which a copy in the kernel of `source` fills. `whole` is where that lies.
    fn add_twin(&mut self, source: usize, whole: View, shape: Vec<usize>) -> Option<usize> {
        let (twin, copy, time) =
            (self.plan.buffers.len(), self.plan.steps.len(), self.ready[source]);
        self.plan.buffers.push(Buffer { role: Role::Scratch, dtype: DType::F16, shape });
        self.plan.steps.push(Step {
            reads: vec![source],
            ..Step::copy(whole.buffer, twin, &whole.layout, copy)
        });
        self.times.push((time, Part::Main));
        self.ready.push(time);
        self.readers.push(0);
        self.makers.push(None);
        self.readers[source] += 1;
        if self.join(copy, time, 0).is_none() {
            self.plan.steps.pop();
            self.times.pop();
            self.readers[source] -= 1;
            return None;
        }
        self.twins.insert(source, twin);
        Some(twin)
    }
}

/// For views of one shape.
fn merged_shape(layouts: &[Layout]) -> Axes<usize> {
    fewest_axes(&layouts[0].shape, layouts.iter().map(|layout| &layout.strides[..]))
}

fn reshaped<'a>(layouts: impl Iterator<Item = &'a Layout>, shape: &[usize]) -> Option<Vec<Layout>> {
    layouts.map(|layout| layout.reshaped(shape)).collect()
}

/// Views of one shape with their axes in a new order, in which `from` visits its elements as `to` does. Nothing if those two differ in their elements.
fn in_order_of(layouts: &[Layout], from: &Layout, to: &Layout) -> Option<Vec<Layout>> {
    if from == to {
        return Some(layouts.to_vec());
    }
    let [from_order, to_order] = [from, to].map(|layout| in_memory_order(&layout.strides));
    let (from_sorted, to_sorted) = (from.permuted(&from_order), to.permuted(&to_order));
    (from_sorted.offset == to_sorted.offset && from_sorted.merged() == to_sorted.merged())
        .then_some(())?;
    let shape = common_shape(&from_sorted.shape, &to_sorted.shape)?;
    let numbered = Layout::row_major(&to.shape).permuted(&to_order).reshaped(&shape)?;
    let order = in_memory_order(&numbered.strides);
    layouts
        .iter()
        .map(|layout| Some(layout.permuted(&from_order).reshaped(&shape)?.permuted(&order)))
        .collect()
}
