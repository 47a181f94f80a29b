use vkseq::graph::LoopPlan;
use vkseq::graph::import::{Buffer, Compiled, Number, Role, Value};
use vkseq::kernel::{Argument, Operation, operation};
use vkseq::ops::{self, Expression};
use vkseq::{DType, Device, Recorder, Tensor};

use crate::stage::Next;
use crate::state::Part;
use crate::{Array, Costs, ElementType, Error, Result, State};

/// A model on a device, for one set of shapes, or one [stage](Self::sizes) of it.
pub struct Prepared {
    device: Device,
    signature: Signature,
    compiled: Compiled,
    costs: Costs,
    next: Option<Next>,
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

/// Where an input of the graph comes from.
#[derive(Clone)]
pub(crate) enum Source {
    /// By its place in the signature.
    Port(usize),
    Weight(Tensor),
    /// It is fixed, state or left to its default.
    Elsewhere,
}

#[derive(Clone, Default)]
pub(crate) struct Signature {
    pub inputs: Vec<PreparedPort>,
    /// For each of the model's inputs, and then for those of its noise, of a backward pass or of earlier stages.
    pub sources: Vec<Source>,
    pub outputs: Vec<PreparedPort>,
    pub states: Vec<Part>,
    /// Of the noise, which a frame moves on.
    pub counter: Option<Tensor>,
}

impl Signature {
    pub fn add_input(&mut self, port: PreparedPort) {
        self.sources.push(Source::Port(self.inputs.len()));
        self.inputs.push(port);
    }
}

impl PreparedPort {
    pub(crate) fn new(name: &str, value: &Value) -> Self {
        Self {
            name: name.into(),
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
        compiled: Compiled,
        next: Option<Next>,
    ) -> Self {
        Self { device: device.clone(), signature, compiled, costs: Costs::default(), next }
    }

    /// Finds what the device refuses, packs constants for the kernels, and compiles those.
    pub(crate) fn rehearsed(self) -> Result<Self> {
        let mut rehearsal = self.device.record();
        operation(&mut rehearsal, "model", |op| {
            self.compiled.record(op, &|_| true, &mut |_, _| Ok(None))?;
            self.move_noise_on(op)
        })?;
        rehearsal.warm_up()?;
        Ok(Self { costs: self.compiled.footprint(&rehearsal), ..self })
    }

    fn move_noise_on(&self, rec: &mut Recorder) -> vkseq::Result<()> {
        self.signature.counter.iter().try_for_each(|counter| ops::advance(rec, counter, 1, None))
    }

    /// The first of its [`outputs`](Self::outputs), which the host must read to prepare the [`next`](Self::next) stage. The last stage has none.
    ///
    /// The other outputs of such a stage are [`inputs`](Self::inputs) of later ones, by the same names. Only the last stage gives the model's
    /// outputs and moves the state on.
    pub fn sizes(&self) -> &[PreparedPort] {
        &self.outputs()[..self.next.as_ref().map_or(0, |next| next.sizes)]
    }

    /// Prepares the stage after this one, from what a run of this one gave for its [`sizes`](Self::sizes). Keep the result
    /// for later runs that give the same.
    pub fn next(&self, sizes: &[Array]) -> Result<Self> {
        self.next_unrehearsed(sizes)?.rehearsed()
    }

    pub(crate) fn next_unrehearsed(&self, sizes: &[Array]) -> Result<Self> {
        let next = self
            .next
            .as_ref()
            .ok_or_else(|| Error::argument("sizes", "are given for the last stage"))?;
        next.prepare(self.sizes(), sizes)
    }

    /// The name of each state, and its shape after a frame. That is the [shape](crate::Options::shape) to prepare the next
    /// frame for, if it [grows](crate::Options::capacity).
    pub fn state_shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.signature.states.iter().map(|part| (part.port.name.as_str(), &part.next_shape[..]))
    }

    pub(crate) fn state_memory(&self) -> impl Iterator<Item = &PreparedPort> {
        self.signature.states.iter().map(|part| &part.port)
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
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

    /// How each of its loops runs.
    pub fn loops(&self) -> &[LoopPlan] {
        &self.compiled.loops
    }

    /// The state at time zero: zeros, or for an input with a default that default. It also serves other
    /// preparations whose state has the same names and shapes.
    pub fn zero_state(&self) -> vkseq::Result<State> {
        State::first(&self.device, &self.signature.states, self.compiled.state_orders())
    }

    /// Records one frame, which reads the inputs, writes the outputs and moves the state on.
    ///
    /// The tensors may be any views, imported ones too. Those that are dense and of the port's
    /// [`dtype`](PreparedPort::dtype) are used without a copy. An integer that another type cannot hold is a fault.
    /// An output that is left out is not computed, and an
    /// input that the others do not need may be left out too.
    pub fn record<'s>(
        &self,
        rec: &mut Recorder,
        inputs: &[(&str, &Tensor)],
        outputs: &[(&str, &Tensor)],
        state: impl Into<Option<&'s State>>,
    ) -> vkseq::Result<()> {
        let Self { signature, compiled, .. } = self;
        let state = state.into();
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
            let states = signature.states.iter().zip(compiled.state_orders()).map(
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

            let mut converted = Vec::new();
            let mut bind = |op: &mut Operation<'_>, buffer: &Buffer| match buffer.role {
                Role::Input(number) if let Source::Weight(weight) = &signature.sources[number] => {
                    Ok(Some(weight.clone()))
                }
                Role::Input(number) if let Source::Port(place) = signature.sources[number] => {
                    let port = &signature.inputs[place];
                    let given = inputs[place]
                        .ok_or_else(|| op.refuse(&port.name, "is an input that is not given"))?;
                    port.read(op, given).map(Some)
                }
                Role::Output(number) if let Some(given) = outputs[number] => {
                    let port = &signature.outputs[number];
                    port.check(op.output(&port.name, given)?)?;
                    let target = op.target(given, buffer.dtype)?;
                    if given.dtype() != buffer.dtype {
                        converted.push((port, target.clone(), given.dtype()));
                    }
                    Ok(Some(target))
                }
                Role::State(number) => Ok(Some(states[number].clone())),
                _ => Ok(None),
            };
            compiled.record(op, &|number| outputs[number].is_some(), &mut bind)?;
            self.move_noise_on(op)?;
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

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Prepared({} dispatches)", self.costs.dispatches)
    }
}
