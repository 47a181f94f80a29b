//! A graph on a device: its plan, the constants that this reads, and the bodies of its loops.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::constants::{self, Held};
use super::ir::{Loop, Primitive, Value};
use super::passes::passes;
use super::plan::{Action, Buffer, Carried, Halves, Plan, Role, Step};
use super::record::Run;
use super::{GraphOptions, LoopPlan};
use crate::kernel::copy::Write;
use crate::kernel::{Operation, operation};
use crate::{Device, Recorder, Result, Tensor, ops};

/// What one run of a graph takes, with dense tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The kernels that it runs.
    pub dispatches: usize,
    /// Its temporaries. For a model, also one of each input, output and state.
    pub working_bytes: usize,
    /// The constants that it reads, without any forms that vkseq has packed of them.
    pub weight_bytes: usize,
    /// What it carries from one run to the next.
    pub state_bytes: usize,
}

#[doc(hidden)]
pub struct Compiled {
    plan: Plan,
    constants: Vec<Held>,
    bodies: Vec<Body>,
    /// With those inside them.
    pub loops: Vec<LoopPlan>,
    options: GraphOptions,
}

/// A step of a loop, which carries the states in place. Its outputs are the loop's other results.
struct Body {
    step: Compiled,
    steps: usize,
    reverse: bool,
    is_sliced: Vec<bool>,
}

type Bind<'a> = dyn FnMut(&mut Operation<'_>, &Buffer) -> Result<Option<Tensor>> + 'a;

impl Compiled {
    /// Takes the values through all passes, and does the work on constants alone that has not been done yet.
    pub fn new(
        device: &Device,
        outputs: &[Value],
        states: &[Carried],
        options: &GraphOptions,
    ) -> Result<Self> {
        let next_states = states.iter().map(|state| &state.next);
        let (ends, loops) = passes(
            outputs.iter().chain(next_states).cloned().collect(),
            &device.capabilities(),
            options,
        )?;
        let (outputs, next_states) = ends.split_at(outputs.len());
        let carried = |(state, next): (&Carried, &Value)| Carried { next: next.clone(), ..*state };
        let states = Vec::from_iter(states.iter().zip(next_states).map(carried));

        let has_matrices = device.capabilities().cooperative_matrix.is_some();
        let halves =
            &Halves::new(&ends, (has_matrices && options.fusion).then_some(options.precision));
        let (plan, wanted) = Plan::of_run(outputs, &states, halves, options.fusion);
        let settings = 1 + 2 * options.precision as usize + usize::from(options.fusion);
        let constants = constants::find_or_make(device, &wanted, settings, |missing| {
            let (plan, arrays) = Plan::of_constants(missing, halves, options.fusion);
            Self::with(device, plan, constants::for_one_use(device, &arrays)?, options)?
                .results(device)
        })?;
        let mut compiled = Self::with(device, plan, constants, options)?;
        compiled.loops = loops
            .into_iter()
            .chain(compiled.bodies.iter().flat_map(|body| body.step.loops.clone()))
            .collect();
        Ok(compiled)
    }

    fn with(
        device: &Device,
        mut plan: Plan,
        constants: Vec<Held>,
        options: &GraphOptions,
    ) -> Result<Self> {
        let mut bodies = Vec::new();
        for step in &mut plan.steps {
            if let Action::Primitive(Primitive::Loop(body)) = &step.action {
                bodies.push(Body::new(device, body, options)?);
                step.action = Action::Loop(bodies.len() - 1);
            }
        }
        Ok(Self { plan, constants, bodies, loops: Vec::new(), options: *options })
    }

    /// The outputs of a plan with no inputs.
    fn results(&self, device: &Device) -> Result<Vec<Tensor>> {
        device.frozen(|rec| {
            let mut outputs = Vec::new();
            let mut bind = |op: &mut Operation<'_>, buffer: &Buffer| {
                let output = op.scratch(buffer.dtype, &buffer.shape)?;
                outputs.push(output.clone());
                Ok(Some(output))
            };
            operation(rec, "constants", |op| self.record(op, &|_| true, &mut bind))?;
            Ok(outputs)
        })
    }

    /// For each state, its axes in the order of its memory.
    pub fn state_orders(&self) -> &[Vec<usize>] {
        &self.plan.state_orders
    }

    /// Records what the states and the wanted outputs need. For each input, state and output among that, `bind`
    /// gives a dense tensor of the buffer's type, or none for scratch.
    pub fn record(
        &self,
        op: &mut Operation<'_>,
        is_wanted: &dyn Fn(usize) -> bool,
        bind: &mut Bind<'_>,
    ) -> Result<()> {
        op.profile_parts();
        let (steps, readers) = self.plan.needed(|role| match *role {
            Role::Output(number) => is_wanted(number),
            _ => matches!(role, Role::NextState(_)),
        });
        let mut tensors = Vec::<Option<Tensor>>::with_capacity(readers.len());
        for (number, buffer) in self.plan.buffers.iter().enumerate() {
            tensors.push(match buffer.role {
                Role::State(_) => bind(op, buffer)?
                    .map_or_else(|| op.scratch(buffer.dtype, &buffer.shape), Ok)
                    .map(Some)?,
                Role::NextState(_) => tensors[number - 1].clone(),
                Role::Input(_) | Role::Output(_) if readers[number] > 0 => {
                    match bind(op, buffer)? {
                        Some(tensor) if tensor.is_mapped() => {
                            Some(self.near(op, &steps, number, tensor)?)
                        }
                        other => other,
                    }
                }
                Role::Constant(place) => Some(self.constants[place].tensor.clone()),
                _ => None,
            });
        }
        let mut run = Run {
            plan: &self.plan,
            options: &self.options,
            tensors,
            saved: FxHashMap::default(),
            repeat: &|rec, body, inputs, results| self.bodies[body].record(rec, inputs, results),
            readers,
        };
        steps.chunk_by(|a, b| a.kernel == b.kernel).try_for_each(|kernel| run.record(op, kernel))
    }

    /// Each access to a mapped tensor crosses the bus. So one that is large, or that many steps use, passes through scratch, unless a
    /// lone formula takes it in order.
    fn near(
        &self,
        op: &mut Operation<'_>,
        steps: &[&Step],
        buffer: usize,
        mapped: Tensor,
    ) -> Result<Tensor> {
        const SMALL_BYTES: usize = 1 << 16;
        const FEW_STEPS: usize = 3;
        let users = Vec::from_iter(steps.iter().filter(|step| step.uses(buffer)));
        let is_streamed = matches!(users[..], [only] if only.is_dense_formula() && steps.iter().filter(|step| step.kernel == only.kernel).count() == 1);
        let is_input = matches!(self.plan.buffers[buffer].role, Role::Input(_));
        let is_small =
            mapped.len() * mapped.dtype().size() <= SMALL_BYTES && users.len() <= FEW_STEPS;
        match () {
            () if is_small || is_streamed => Ok(mapped),
            () if is_input => op.stand_in(&mapped, mapped.dtype(), false),
            () => op.through_scratch(&mapped, mapped.dtype(), Write::Set),
        }
    }

    fn all_constants(&self) -> Vec<&Held> {
        let of_bodies = self.bodies.iter().flat_map(|body| body.step.all_constants());
        self.constants.iter().chain(of_bodies).collect()
    }

    /// With the dispatches and the scratch of a recording of it.
    pub fn footprint(&self, recording: &Recorder) -> Footprint {
        let mut distinct = self.all_constants();
        distinct.sort_by_key(|held| Arc::as_ptr(&held.constant));
        distinct.dedup_by_key(|held| Arc::as_ptr(&held.constant));
        let bytes = |Held { tensor, .. }: &&Held| tensor.len() * tensor.dtype().size();
        let states =
            self.plan.buffers.iter().filter(|buffer| matches!(buffer.role, Role::State(_)));
        Footprint {
            dispatches: recording.dispatches(),
            working_bytes: recording.scratch_bytes(),
            weight_bytes: distinct.iter().map(bytes).sum(),
            state_bytes: states
                .map(|state| state.shape.iter().product::<usize>() * state.dtype.size())
                .sum(),
        }
    }
}

impl Body {
    fn new(device: &Device, body: &Loop, options: &GraphOptions) -> Result<Self> {
        let results = Vec::from_iter(body.results().cloned());
        let (next, outputs) = results.split_at(body.states);
        let carried = |(input, next): (usize, &Value)| Carried {
            input,
            next: next.clone(),
            may_reorder: false,
        };
        let states = Vec::from_iter(next.iter().enumerate().map(carried));
        let step = Compiled::new(device, outputs, &states, options)?;
        Ok(Self {
            step,
            steps: body.steps,
            reverse: body.reverse,
            is_sliced: body.is_sliced.clone(),
        })
    }

    fn record(
        &self,
        rec: &mut Recorder,
        inputs: &[Option<Tensor>],
        results: &[Option<Tensor>],
    ) -> Result<()> {
        let (last, stacked) = results.split_at(self.step.plan.state_orders.len());
        let inputs = Vec::from_iter(inputs.iter().flatten());
        operation(rec, "loop", |op| {
            inputs.iter().try_for_each(|input| op.input("inputs", input).map(drop))?;
            // For each of a step's buffers, a dense tensor that holds it for all steps.
            let mut dense = FxHashMap::<Role, Tensor>::default();
            for at in 0..self.steps {
                let at = if self.reverse { self.steps - 1 - at } else { at };
                let mut bind =
                    |op: &mut Operation<'_>, &Buffer { role, dtype, ref shape }: &Buffer| {
                        let whole = match (dense.get(&role), role) {
                            (Some(whole), _) => whole.clone(),
                            (None, Role::State(place)) => {
                                let state = op.scratch(dtype, shape)?;
                                ops::copy(op, inputs[place], &state).map(|()| state)?
                            }
                            (None, Role::Input(place)) => op.dense(inputs[place], dtype)?,
                            (None, Role::Output(place)) if let Some(output) = &stacked[place] => {
                                op.target(output, dtype)?
                            }
                            (None, _) => return Ok(None),
                        };
                        let whole = dense.entry(role).or_insert(whole);
                        match role {
                            Role::State(_) => Ok(Some(whole.clone())),
                            Role::Input(place) if !self.is_sliced[place] => Ok(Some(whole.clone())),
                            _ => whole.select(0, at).map(Some),
                        }
                    };
                self.step.record(op, &|place| stacked[place].is_some(), &mut bind)?;
                // Or the work of later steps would start now, each with scratch of its own.
                op.fence();
            }
            let read =
                last.iter().enumerate().filter_map(|(place, last)| Some((place, last.as_ref()?)));
            read.into_iter().try_for_each(|(place, last)| {
                let target = op.apart(last)?;
                ops::copy(op, &dense[&Role::State(place)], &target)
            })
        })
    }
}
