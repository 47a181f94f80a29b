use std::sync::Arc;

use vkseq::kernel::{Argument, Operation, operation};
use vkseq::ops::{self, Expression};
use vkseq::{DType, Device, Recorder, Tensor};

use crate::element::Number;
use crate::graph::Value;
use crate::plan::{Buffer, Plan, Role, Step};
use crate::record::Manner;
use crate::state::Part;
use crate::weights::Shared;
use crate::{ElementType, Error, Port, Result, State};

/// A model on a device, for one set of shapes.
pub struct Prepared {
    device: Device,
    signature: Signature,
    plan: Plan,
    /// For each of the plan's buffers that is a weight.
    weights: Vec<Option<Arc<Tensor>>>,
    manner: Manner,
    costs: Costs,
}

/// An input, an output or a state of a [`Prepared`] model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreparedPort {
    /// The model's name for it.
    pub name: String,
    /// Its type in the model.
    pub element_type: ElementType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

/// What a frame takes, with all outputs and with dense tensors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Costs {
    /// The kernels that it runs.
    pub dispatches: usize,
    /// Its temporaries, and one of each input, output and state.
    pub working_bytes: usize,
    /// The weights that it reads, without any forms that vkseq has packed of them.
    pub weight_bytes: usize,
    /// One [`State`].
    pub state_bytes: usize,
}

pub(crate) struct Signature {
    pub inputs: Vec<PreparedPort>,
    /// The place of each among the model's.
    pub input_numbers: Vec<usize>,
    pub outputs: Vec<PreparedPort>,
    pub states: Vec<Part>,
}

impl PreparedPort {
    pub(crate) fn new(port: &Port, value: &Value) -> Self {
        Self {
            name: port.name.clone(),
            element_type: value.element_type(),
            shape: value.shape().to_vec(),
        }
    }

    /// The type that holds it on the device.
    pub fn dtype(&self) -> DType {
        self.element_type.dtype()
    }

    /// Floats of either type pass for floats, and integers of any type for integers and booleans.
    fn check(&self, argument: Argument<'_>) -> vkseq::Result<()> {
        let integers = [DType::U8, DType::U32, DType::I32, DType::I64];
        if self.element_type.is_float() { argument.floats() } else { argument.of_type(&integers) }?
            .shaped(&self.shape)
            .map(drop)
    }

    /// The caller's tensor in the type that holds this input. An integer that it cannot hold is a fault.
    fn read(&self, op: &mut Operation<'_>, given: &Tensor) -> vkseq::Result<Tensor> {
        if self.element_type == ElementType::Bool && given.dtype() != self.dtype() {
            let truths = op.scratch(self.dtype(), given.shape())?;
            ops::evaluate(op, &Expression::input(0).is_true(), &[given], &truths)?;
            return Ok(truths);
        } else if given.dtype() != self.dtype() {
            self.check_fits(op, "inputs", given, self.element_type)?;
        }
        op.dense(given, self.dtype())
    }

    /// Records a fault for integers of this port that a type cannot hold, if they may be such.
    fn check_fits(
        &self,
        op: &mut Operation<'_>,
        argument: &'static str,
        values: &Tensor,
        to: ElementType,
    ) -> vkseq::Result<()> {
        let (own, allowed) = (ElementType::of(values.dtype()).range(), to.range());
        if to.is_float() || (allowed.contains(own.start()) && allowed.contains(own.end())) {
            return Ok(());
        }
        let [least, most] =
            [allowed.start(), allowed.end()].map(|&end| Number::Integer(end).integer());
        op.check_range(argument, values, least..=most, &format!("`{}` to fit {to}", self.name))
    }
}

impl Prepared {
    pub(crate) fn new(
        device: &Device,
        signature: Signature,
        [mut plan, steady]: [Plan; 2],
        shared: &Shared,
        manner: Manner,
    ) -> Result<Self> {
        let mut weights = weights_of(&plan, device, shared)?;
        let mut results = computed_once(&steady, device, shared, manner)?.into_iter();
        for (weight, _) in weights
            .iter_mut()
            .zip(&plan.buffers)
            .filter(|(_, buffer)| matches!(buffer.role, Role::Steady))
        {
            *weight = results.next().map(Arc::new);
        }

        plan.buffers
            .iter_mut()
            .filter(|buffer| matches!(buffer.role, Role::Weight(_)))
            .for_each(|buffer| buffer.role = Role::Steady);

        // A rehearsal finds what the device refuses, packs weights for its kernels, and compiles those.
        let (mut rec, mut tensors) = (device.record(), tensors_of(&weights));
        for (number, Buffer { role, dtype, shape }) in plan.buffers.iter().enumerate() {
            match role {
                Role::State(_) => tensors[number] = Some(rec.scratch(*dtype, shape)?),
                Role::NextState(_) => tensors[number] = tensors[number - 1].clone(),
                _ => {}
            }
        }
        run_all(&plan, &mut rec, &mut tensors, manner)?;
        rec.warm_up()?;
        let mut distinct = Vec::from_iter(weights.iter().flatten());
        distinct.sort_by_key(|tensor| Arc::as_ptr(tensor));
        distinct.dedup_by_key(|tensor| Arc::as_ptr(tensor));
        let costs = Costs {
            dispatches: rec.dispatches(),
            working_bytes: rec.scratch_bytes(),
            weight_bytes: distinct.iter().map(|tensor| tensor.len() * tensor.dtype().size()).sum(),
            state_bytes: signature
                .states
                .iter()
                .map(|Part { port, .. }| port.shape.iter().product::<usize>() * port.dtype().size())
                .sum(),
        };
        Ok(Self { device: device.clone(), signature, plan, weights, manner, costs })
    }

    /// Those that [`record`](Self::record) takes: not the fixed ones, nor the state.
    pub fn inputs(&self) -> &[PreparedPort] {
        &self.signature.inputs
    }

    /// Those that [`record`](Self::record) can give: not the ones that feed the state.
    pub fn outputs(&self) -> &[PreparedPort] {
        &self.signature.outputs
    }

    /// What a frame takes.
    pub fn costs(&self) -> Costs {
        self.costs
    }

    /// The state at time zero: zeros, or for an input with a default that default. It also serves other
    /// preparations whose state has the same names and shapes.
    pub fn zero_state(&self) -> vkseq::Result<State> {
        State::first(&self.device, &self.signature.states, &self.plan.state_orders)
    }

    /// Records one frame, which reads the inputs, writes the outputs and moves the state on.
    ///
    /// The tensors may be any views, imported ones too. Those that are dense and of the port's
    /// [`dtype`](PreparedPort::dtype) are used where they lie. An integer that another type cannot hold is a fault.
    /// An output that is left out is not computed, and an
    /// input that the others do not need may be left out too.
    pub fn record<'s>(
        &self,
        rec: &mut Recorder,
        inputs: &[(&str, &Tensor)],
        outputs: &[(&str, &Tensor)],
        state: impl Into<Option<&'s State>>,
    ) -> vkseq::Result<()> {
        let (Self { signature, plan, .. }, state) = (self, state.into());
        operation(rec, "model", |op| {
            if *op.device() != self.device {
                return Err(
                    op.refuse("rec", "is for another device than the model was prepared on")
                );
            }
            let (inputs, outputs) = (
                by_port(op, &signature.inputs, inputs, "input")?,
                by_port(op, &signature.outputs, outputs, "output")?,
            );
            for (port, tensor) in signature.inputs.iter().zip(&inputs) {
                tensor.iter().try_for_each(|tensor| port.check(op.input(&port.name, tensor)?))?;
            }
            let states = signature.states.iter().zip(&plan.state_orders).map(
                |(Part { port, .. }, order)| {
                    let tensor =
                        state.and_then(|state| state.get(&port.name)).ok_or_else(|| {
                            op.refuse(
                                &port.name,
                                "is state, which `state` lacks; pass one from `zero_state`",
                            )
                        })?;
                    port.check(op.output(&port.name, tensor)?)?;
                    op.target_with_contents(&tensor.permute(order)?, port.dtype())
                },
            );
            let states = states.collect::<vkseq::Result<Vec<_>>>()?;
            let (steps, is_needed) = plan.needed(|role| {
                matches!(*role, Role::NextState(_))
                    || matches!(*role, Role::Output(number) if outputs[number].is_some())
            });

            let (mut tensors, mut converted) = (tensors_of(&self.weights), Vec::new());
            for ((buffer, tensor), _) in plan
                .buffers
                .iter()
                .zip(&mut tensors)
                .zip(is_needed)
                .filter(|(_, is_needed)| *is_needed)
            {
                match buffer.role {
                    Role::Input(number) => {
                        let place = signature.input_numbers.partition_point(|&own| own < number);
                        let given = inputs[place].ok_or_else(|| {
                            op.refuse(
                                &signature.inputs[place].name,
                                "is an input that is not given",
                            )
                        })?;
                        *tensor = Some(signature.inputs[place].read(op, given)?);
                    }
                    Role::Output(number) if let Some(given) = outputs[number] => {
                        signature.outputs[number]
                            .check(op.output(&signature.outputs[number].name, given)?)?;
                        let target = tensor.insert(op.target(given, buffer.dtype)?);
                        if given.dtype() != buffer.dtype {
                            converted.push((
                                &signature.outputs[number],
                                target.clone(),
                                given.dtype(),
                            ));
                        }
                    }
                    Role::State(number) | Role::NextState(number) => {
                        *tensor = Some(states[number].clone())
                    }
                    _ => {}
                }
            }
            steps
                .into_iter()
                .try_for_each(|step| plan.record(op, step, &mut tensors, self.manner))?;
            converted.iter().try_for_each(|(port, values, dtype)| {
                port.check_fits(op, "outputs", values, ElementType::of(*dtype))
            })
        })
    }
}

/// The tensor that is given for each port, if one is.
fn by_port<'t>(
    op: &Operation<'_>,
    ports: &[PreparedPort],
    given: &[(&str, &'t Tensor)],
    kind: &str,
) -> vkseq::Result<Vec<Option<&'t Tensor>>> {
    let mut tensors = vec![None; ports.len()];
    let mut next = 0;
    for &(name, tensor) in given {
        let names = || Vec::from_iter(ports.iter().map(|port| &port.name));
        // Many tensors mostly come in the ports' order.
        let place = (next..ports.len())
            .chain(0..next)
            .find(|&at| ports[at].name == name)
            .ok_or_else(|| {
                op.refuse(
                    name,
                    format!("is no {kind} of the prepared model, which has {:?}", names()),
                )
            })?;
        next = place + 1;
        if tensors[place].replace(tensor).is_some() {
            return Err(op.refuse(name, "is given twice"));
        }
    }
    Ok(tensors)
}

fn weights_of(plan: &Plan, device: &Device, shared: &Shared) -> Result<Vec<Option<Arc<Tensor>>>> {
    let arrays = Vec::from_iter(
        plan.buffers
            .iter()
            .map(|buffer| if let Role::Weight(array) = &buffer.role { Some(array) } else { None }),
    );
    let mut tensors =
        shared.tensors(device, &Vec::from_iter(arrays.iter().flatten().copied()))?.into_iter();
    Ok(arrays.iter().map(|array| array.and_then(|_| tensors.next())).collect())
}

fn tensors_of(weights: &[Option<Arc<Tensor>>]) -> Vec<Option<Tensor>> {
    weights.iter().map(|weight| weight.as_deref().cloned()).collect()
}

/// With scratch for whatever has no tensor. An error names its node.
fn run_all(
    plan: &Plan,
    rec: &mut Recorder,
    tensors: &mut [Option<Tensor>],
    manner: Manner,
) -> Result<()> {
    let mut current: Option<&Step> = None;
    let recorded = operation(rec, "model", |op| {
        plan.steps
            .iter()
            .try_for_each(|step| plan.record(op, current.insert(step), tensors, manner))
    });
    recorded.map_err(|error| match (&error, current.and_then(|step| step.label.as_ref())) {
        (vkseq::Error::Argument { .. } | vkseq::Error::Limit { .. }, Some(label)) => Error::Node {
            node: label.name.clone(),
            operator: label.operator.clone(),
            problem: error.to_string().replacen("model: ", "", 1),
        },
        _ => error.into(),
    })
}

/// The outputs of a plan with no inputs.
fn computed_once(
    plan: &Plan,
    device: &Device,
    shared: &Shared,
    manner: Manner,
) -> Result<Vec<Tensor>> {
    if plan.steps.is_empty() {
        return Ok(Vec::new());
    }
    let (mut tensors, mut outcome) = (tensors_of(&weights_of(plan, device, shared)?), Ok(()));
    let results = device.frozen(|rec| {
        let outputs = plan
            .buffers
            .iter()
            .zip(&mut tensors)
            .filter(|(buffer, _)| matches!(buffer.role, Role::Output(_)));
        let outputs = outputs
            .map(|(buffer, tensor)| {
                Ok(tensor.insert(rec.scratch(buffer.dtype, &buffer.shape)?).clone())
            })
            .collect();
        outcome = run_all(plan, rec, &mut tensors, manner);
        if outcome.is_ok() { outputs } else { Ok(Vec::new()) }
    });
    outcome.and(results.map_err(Error::from))
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Prepared({} dispatches)", self.costs.dispatches)
    }
}
