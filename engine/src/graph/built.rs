//! A graph that is ready to record.

use super::builder::Effect;
use super::compiled::Compiled;
use super::ir::Problem;
use super::plan::{Buffer, Carried, Role};
use super::ports::{as_listed, dense_order};
use super::{Builder, Footprint, GraphOptions, gradient};
use crate::kernel::{Operation, operation};
use crate::{Device, Error, Program, Recorder, Result, Tensor, ops};

/// A model or a training step, fused, planned and compiled for the shapes of its tensors.
pub struct Graph {
    device: Device,
    compiled: Compiled,
    tensors: Tensors,
    effects: Vec<Effect>,
    /// Of noise, and of dropout in a graph that trains.
    counter: Option<Tensor>,
    reads_marks: bool,
    footprint: Footprint,
}

#[derive(Clone)]
struct Tensors {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The inputs that are outputs too.
    states: Vec<usize>,
}

impl Graph {
    /// Runs `build` once, and returns its first error. On a device adopted without a queue, encode its
    /// [`uploads`](Device::uploads) next.
    pub fn build(device: &Device, build: impl FnOnce(&Builder)) -> Result<Self> {
        Self::build_with(device, &GraphOptions::default(), build)
    }

    /// Like [`build`](Self::build), with options.
    pub fn build_with(
        device: &Device,
        options: &GraphOptions,
        build: impl FnOnce(&Builder),
    ) -> Result<Self> {
        let builder = Builder::new(device, options);
        build(&builder);
        let Builder {
            inputs,
            outputs,
            updates,
            effects,
            error,
            counter,
            reads_marks,
            has_noise,
            ..
        } = builder;
        error.into_inner().map_or(Ok(()), Err)?;
        let (inputs, mut written) = (inputs.into_inner(), outputs.into_inner().list);
        if written.is_empty() {
            return Err(Error::argument(
                "Graph::build",
                "build",
                "gives no output; call `output` or `minimise`",
            ));
        }
        let ends = Vec::from_iter(written.iter().map(|(_, value)| value.clone()));
        let trains = options.training.unwrap_or_else(|| gradient::is_asked_for(&ends));
        written.extend(updates.into_inner().list.into_iter().filter(|_| trains));

        let mut tensors = Tensors {
            inputs: inputs.list.iter().map(|(tensor, _)| tensor.clone()).collect(),
            outputs: Vec::new(),
            states: Vec::new(),
        };
        let mut outputs = Vec::new();
        let mut states = Vec::new();
        for (tensor, value) in written {
            if let Some(input) = inputs.place_of(&tensor) {
                let next =
                    value.reshape(tensors.inputs[input].shape()).map_err(Problem::of_graph)?;
                states.push(Carried { input, next, may_reorder: false });
                tensors.states.push(input);
            } else {
                outputs.push(value);
                tensors.outputs.push(tensor);
            }
        }
        let graph = Self {
            device: device.clone(),
            compiled: Compiled::new(device, &outputs, &states, &options.training(trains))?,
            tensors,
            effects: effects.into_inner(),
            counter: counter.into_inner().filter(|_| trains || has_noise.get()),
            reads_marks: reads_marks.get(),
            footprint: Footprint::default(),
        };
        Ok(Self { footprint: graph.rehearse()?, ..graph })
    }

    /// With scratch of its own in place of another recorder's.
    fn rehearse(&self) -> Result<Footprint> {
        let mut rec = self.device.record();
        let mut tensors = self.tensors.clone();
        for tensor in tensors.all().filter(|tensor| tensor.storage.owner().is_some()) {
            *tensor = rec.scratch(tensor.dtype(), tensor.shape())?;
        }
        self.record_on(&mut rec, &tensors)?;
        // It has found what the device refuses, and packed constants for the kernels.
        rec.warm_up()?;
        Ok(self.compiled.footprint(&rec))
    }

    /// Records one run, under the label `graph`. The recorder may become a [`Program`], or go
    /// [into your command buffer](Recorder::encode).
    pub fn record(&self, rec: &mut Recorder) -> Result<()> {
        self.record_on(rec, &self.tensors)
    }

    /// Like [`record`](Self::record), with the second tensor of each pair in place of the first, which the graph was
    /// built with. The two have the same shape and type. So one graph serves several frames in flight.
    pub fn record_with(
        &self,
        rec: &mut Recorder,
        substitutes: &[(&Tensor, &Tensor)],
    ) -> Result<()> {
        let refuse = |problem: String| Err(Error::argument("graph", "substitutes", problem));
        let mut tensors = self.tensors.clone();
        for &(old, new) in substitutes {
            if (old.dtype(), old.shape()) != (new.dtype(), new.shape()) {
                return refuse(format!("has {new:?} in place of {old:?}"));
            }
            let listed = as_listed(old)?;
            let mut built_with =
                self.tensors.inputs.iter().chain(&self.tensors.outputs).zip(tensors.all());
            let Some((_, tensor)) = built_with.find(|(built, _)| built.is_same_view(&listed))
            else {
                return refuse(format!("has {old:?}, which the graph was not built with"));
            };
            *tensor = new.permute(&dense_order(old))?.reshape(tensor.shape())?;
        }
        self.record_on(rec, &tensors)
    }

    fn record_on(
        &self,
        rec: &mut Recorder,
        Tensors { inputs, outputs, states }: &Tensors,
    ) -> Result<()> {
        operation(rec, "graph", |op| {
            if *op.device() != self.device {
                return Err(op.refuse("rec", "is for another device than the graph was built on"));
            }
            if self.reads_marks {
                op.set_marks()?;
            }
            let mut is_state = vec![false; inputs.len()];
            states.iter().for_each(|&input| is_state[input] = true);
            for (input, _) in inputs.iter().zip(is_state).filter(|(_, is_state)| !is_state) {
                op.input("input", input)?;
            }
            let mut bind = |op: &mut Operation<'_>, buffer: &Buffer| match buffer.role {
                Role::Input(number) => op.dense(&inputs[number], buffer.dtype).map(Some),
                Role::State(number) => {
                    let state = op.output("output", &inputs[states[number]])?;
                    op.target_with_contents(&state, buffer.dtype).map(Some)
                }
                Role::Output(number) => {
                    let output = op.output("output", &outputs[number])?;
                    op.target(&output, buffer.dtype).map(Some)
                }
                _ => Ok(None),
            };
            self.compiled.record(op, &|_| true, &mut bind)?;
            self.effects.iter().try_for_each(|effect| effect(op))?;
            self.counter.iter().try_for_each(|counter| ops::advance(op, counter, 1, None))
        })
    }

    /// One run as a program, to submit at will.
    pub fn program(&self) -> Result<Program> {
        let mut rec = self.device.record();
        self.record(&mut rec)?;
        rec.finish()
    }

    /// Records one run, submits it and waits. For many runs, a [`program`](Self::program) is faster.
    pub fn run(&self) -> Result<()> {
        self.device.run(|rec| self.record(rec))
    }

    /// What a [`Checkpoint`](crate::nn::Checkpoint) needs of it to go on exactly: the `counter` of its dropout, and as
    /// `carried.0` and so on, all that a run leaves for the next, such as running statistics and recurrent states.
    pub fn state(&self) -> Vec<(String, Tensor)> {
        let carried = self.tensors.states.iter().map(|&input| &self.tensors.inputs[input]);
        let stored =
            carried.filter(|tensor| tensor.storage.owner().is_none() && !tensor.has_mark());
        let named =
            stored.enumerate().map(|(at, tensor)| (format!("carried.{at}"), tensor.clone()));
        named.chain(self.counter.clone().map(|counter| ("counter".into(), counter))).collect()
    }

    /// What a run takes.
    pub fn footprint(&self) -> Footprint {
        self.footprint
    }

    /// How each of its [loops](Builder::scan) runs, also those of the backward pass.
    pub fn loops(&self) -> &[super::LoopPlan] {
        &self.compiled.loops
    }
}

impl Tensors {
    fn all(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.inputs.iter_mut().chain(&mut self.outputs)
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graph({} dispatches)", self.footprint.dispatches)
    }
}
