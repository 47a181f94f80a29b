//! A graph on a device: its plan, and the constants that this reads.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ir::Value;
use super::passes::passes;
use super::plan::{Buffer, Carried, Plan, Role};
use super::record::Run;
use super::{GraphOptions, constants};
use crate::kernel::{Operation, operation};
use crate::{Device, Error, Recorder, Result, Tensor};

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
    /// For each of the plan's buffers that is a constant.
    constants: Vec<Option<Arc<Tensor>>>,
    options: GraphOptions,
}

impl Compiled {
    /// Takes the values through all passes, and does the work on constants alone.
    pub fn new(
        device: &Device,
        outputs: &[Value],
        states: &[Carried],
        options: &GraphOptions,
    ) -> Result<Self> {
        let next_states = states.iter().map(|state| &state.next);
        let ends = outputs.iter().chain(next_states).cloned().collect();
        let mut outputs = passes(ends, options)?;
        let next_states = outputs.split_off(outputs.len() - states.len());
        let carried = |(state, next): (&Carried, Value)| Carried { next, ..*state };
        let states = Vec::from_iter(states.iter().zip(next_states).map(carried));

        let has_matrices = device.capabilities().cooperative_matrix.is_some();
        let [each_run, once] = Plan::both(&outputs, &states, options, has_matrices);
        let mut compiled = Self::with_constants(device, each_run, options)?;
        let mut results = Self::with_constants(device, once, options)?.results(device)?.into_iter();
        for (constant, buffer) in compiled.constants.iter_mut().zip(&mut compiled.plan.buffers) {
            match buffer.role {
                Role::Steady => *constant = results.next().map(Arc::new),
                Role::Weight(_) => buffer.role = Role::Steady,
                _ => {}
            }
        }
        Ok(compiled)
    }

    fn with_constants(device: &Device, plan: Plan, options: &GraphOptions) -> Result<Self> {
        let arrays = Vec::from_iter(plan.buffers.iter().map(|buffer| match &buffer.role {
            Role::Weight(array) => Some(array),
            _ => None,
        }));
        let given = Vec::from_iter(arrays.iter().flatten().copied());
        let mut tensors = constants::upload(device, &given)?.into_iter();
        let constants = arrays.iter().map(|array| array.and_then(|_| tensors.next())).collect();
        Ok(Self { plan, constants, options: *options })
    }

    /// The outputs of a plan with no inputs.
    fn results(&self, device: &Device) -> Result<Vec<Tensor>> {
        if self.plan.steps.is_empty() {
            return Ok(Vec::new());
        }
        device.frozen(|rec| {
            let mut outputs = Vec::new();
            let bind = |op: &mut Operation<'_>, buffer: &Buffer| {
                let output = op.scratch(buffer.dtype, &buffer.shape)?;
                outputs.push(output.clone());
                Ok(Some(output))
            };
            operation(rec, "constants", |op| self.record(op, |_| true, bind))?;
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
        is_wanted: impl Fn(usize) -> bool,
        mut bind: impl FnMut(&mut Operation<'_>, &Buffer) -> Result<Option<Tensor>>,
    ) -> Result<()> {
        op.profile_parts();
        let (steps, is_needed) = self.plan.needed(|role| match *role {
            Role::Output(number) => is_wanted(number),
            _ => matches!(role, Role::NextState(_)),
        });
        let mut tensors = Vec::<Option<Tensor>>::with_capacity(is_needed.len());
        for (number, buffer) in self.plan.buffers.iter().enumerate() {
            tensors.push(match buffer.role {
                Role::State(_) => bind(op, buffer)?
                    .map_or_else(|| op.scratch(buffer.dtype, &buffer.shape), Ok)
                    .map(Some)?,
                Role::NextState(_) => tensors[number - 1].clone(),
                Role::Input(_) | Role::Output(_) if is_needed[number] => bind(op, buffer)?,
                _ => self.constants[number].as_deref().cloned(),
            });
        }
        let mut run =
            Run { plan: &self.plan, options: &self.options, tensors, saved: FxHashMap::default() };
        steps.into_iter().try_for_each(|step| {
            run.record(op, step).map_err(|error| match (&error, &step.label) {
                (
                    Error::Argument { operation, .. } | Error::Limit { operation, .. },
                    Some(label),
                ) => label.refuse(&error.to_string()[operation.len() + ": ".len()..]),
                _ => error,
            })
        })
    }

    /// Of a rehearsal, which has found what the device refuses and packed constants for its kernels. This compiles those.
    pub fn footprint(&self, rehearsal: &Recorder) -> Result<Footprint> {
        rehearsal.warm_up()?;
        let mut distinct = Vec::from_iter(self.constants.iter().flatten());
        distinct.sort_by_key(|tensor| Arc::as_ptr(tensor));
        distinct.dedup_by_key(|tensor| Arc::as_ptr(tensor));
        let states =
            self.plan.buffers.iter().filter(|buffer| matches!(buffer.role, Role::State(_)));
        Ok(Footprint {
            dispatches: rehearsal.dispatches(),
            working_bytes: rehearsal.scratch_bytes(),
            weight_bytes: distinct.iter().map(|tensor| tensor.len() * tensor.dtype().size()).sum(),
            state_bytes: states
                .map(|state| state.shape.iter().product::<usize>() * state.dtype.size())
                .sum(),
        })
    }
}
