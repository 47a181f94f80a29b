//! Arrays of any shapes in, and arrays out.

mod memory;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use vkseq::{Device, Program};

use crate::options::Cutting;
use crate::port::Places;
use crate::stage::{NoiseSource, Stages};
use crate::{Array, Axis, Error, Model, Options, Prepared, Result, limits};
use memory::Memory;
use state::KeptState;

/// Runs a model on arrays of any shapes, and keeps its state on the device from call to call.
///
/// It prepares the model for each new set of shapes, and keeps the [latest](limits::KEPT_STAGES) preparations.
/// All share one scratch, and one buffer for each input and output.
pub struct Runner {
    model: Model,
    device: Device,
    options: Options,
    noise: Option<NoiseSource>,
    /// The inputs whose values a shape or a branch has turned out to depend on.
    settings: BTreeSet<String>,
    /// The inputs that [`set`](Self::set) has given for all calls.
    held: BTreeMap<String, Array>,
    state: KeptState,
    memory: Memory,
    /// By all shapes and settings, and the sizes that earlier stages gave.
    stages: FxHashMap<Vec<u8>, Stage>,
    /// Counts the stages that have run.
    clock: u64,
    dispatches: usize,
}

struct Stage {
    prepared: Arc<Prepared>,
    /// With its dispatches. Many lengths come only once, and a program that is dropped makes the next one cheap, so it is kept from the second run on.
    program: Option<(Program, usize)>,
    has_run: bool,
    last_run: u64,
}

/// Each output by its name.
pub type Outputs = BTreeMap<String, Array>;

type Inputs<'a> = BTreeMap<&'a str, Array>;

impl Model {
    /// A [`Runner`] for it, on a device that has a queue. The options need no shapes.
    pub fn runner(&self, device: &Device, options: &Options) -> Result<Runner> {
        self.file.check_operators()?;
        let mut options =
            Options { cutting: Cutting::ButForSettings, finds_caches: true, ..options.clone() };
        // A lone open axis is that of a cache if the state grows from nothing along it, and else that of the streams.
        options.tries_caches = self
            .inputs()
            .iter()
            .any(|port| options.states.contains_key(&port.name) && port.open_axes().len() == 1);
        Ok(Runner {
            model: self.clone(),
            device: device.clone(),
            noise: NoiseSource::new(self, device, &options)?,
            options,
            settings: BTreeSet::new(),
            held: BTreeMap::new(),
            state: KeptState::default(),
            memory: Memory::new(device),
            stages: FxHashMap::default(),
            clock: 0,
            dispatches: 0,
        })
    }
}

impl Runner {
    /// Gives all outputs but those that feed the state. Numbers are cast to the model's types, if those hold them.
    /// An array for a state [sets](Self::set) that first.
    pub fn run(&mut self, inputs: &[(&str, &Array)]) -> Result<Outputs> {
        self.run_until(inputs, || false)
    }

    /// Like [`run`](Self::run), but asks `is_interrupted` before each stage after the first, such as each batch of a loop's
    /// steps. If so, it returns [`Error::Interrupted`] and leaves the state as it was.
    pub fn run_until(
        &mut self,
        inputs: &[(&str, &Array)],
        mut is_interrupted: impl FnMut() -> bool,
    ) -> Result<Outputs> {
        let mut given = Inputs::new();
        for &(name, array) in inputs {
            if self.options.states.contains_key(name) {
                self.set(name, array)?;
            } else if given.insert(name, self.declared(name, array)?).is_some() {
                return Err(Error::argument(name, "is given twice"));
            }
        }
        let tries_caches = self.options.tries_caches && self.options.capacities.is_empty();
        loop {
            let error = match self.run_stages(&given, &mut is_interrupted) {
                Err(error) => error,
                outputs => return outputs,
            };
            if !self.learn_from(&error, &given) {
                // A bad call says nothing about the state.
                self.options.tries_caches |= tries_caches;
                return Err(self.blamed_on_state(error, &given));
            }
        }
    }

    /// A state that earlier calls have shaped is the likely cause if it differs from an input along an axis of one name.
    fn blamed_on_state(&self, error: Error, given: &Inputs<'_>) -> Error {
        let inputs =
            self.named_axes(self.all_inputs(given).map(|(name, array)| (name, array.shape())));
        let clash = self.named_axes(self.state.shapes()).into_iter().find_map(|(axis, state, own)| {
            let (_, input, other) = inputs.iter().find(|input| input.0 == axis && input.2 != own)?;
            Some(Error::argument(state, format!("is state with {own} along `{axis}`, where `{input}` has {other}; set or reset it ({error})")))
        });
        clash.filter(|_| matches!(error, Error::Node { .. })).unwrap_or(error)
    }

    /// The name of each axis that has one, its input and its length.
    fn named_axes<'a>(
        &'a self,
        shapes: impl Iterator<Item = (&'a str, &'a [usize])>,
    ) -> Vec<(&'a str, &'a str, usize)> {
        let of_input = |(input, shape): (&'a str, &'a [usize])| {
            let ports = self.model.inputs().iter().filter(move |port| port.name == input);
            let axes = ports.flat_map(|port| port.shape.iter().flatten()).zip(shape);
            axes.filter_map(move |(axis, &length)| {
                if let Axis::Named(name) = axis { Some((&**name, input, length)) } else { None }
            })
        };
        shapes.flat_map(of_input).collect()
    }

    /// Sets a state. Any other input stays on the device for all later calls that leave it out.
    pub fn set(&mut self, input: &str, array: &Array) -> Result<()> {
        let array = self.declared(input, array)?;
        if self.options.states.contains_key(input) {
            self.state.set(input, array);
        } else {
            self.memory.hold(input, &array)?;
            self.held.insert(input.into(), array);
        }
        Ok(())
    }

    /// A state as it is now, by the name of its input. There is none before the first call, unless it was set.
    pub fn state(&self, input: &str) -> Result<Array> {
        self.state.get(input)
    }

    /// The next call starts from the first state, in which a cache is empty. It may then have another number of streams.
    pub fn reset(&mut self) {
        self.state.reset();
    }

    /// The kernels that the latest call ran.
    pub fn dispatches(&self) -> usize {
        self.dispatches
    }

    fn declared(&self, name: &str, array: &Array) -> Result<Array> {
        let is_gradient = name
            .strip_prefix("d_")
            .is_some_and(|output| self.options.gradients[0].iter().any(|from| from == output));
        match self.model.inputs().iter().find(|port| port.name == name) {
            Some(_) if self.options.fixed.contains_key(name) => {
                Err(Error::argument(name, "is given, but is fixed too"))
            }
            Some(port) => port.declared(array),
            None if is_gradient => Ok(array.clone()),
            None => Err(Places::new(self.model.inputs(), "input").unknown(name)),
        }
    }

    /// Whether another attempt may get further.
    fn learn_from(&mut self, error: &Error, given: &Inputs<'_>) -> bool {
        match error {
            Error::Outgrown { states, .. } => {
                for (name, axis, length) in states {
                    self.options.capacities.insert(
                        name.clone(),
                        (*axis, length.next_power_of_two().max(state::LEAST_CAPACITY)),
                    );
                }
                self.stages.clear();
                true
            }
            Error::DependsOnData { inputs, .. }
                if inputs.iter().any(|name| !self.settings.contains(name)) =>
            {
                let is_small = |name: &String| {
                    given
                        .get(&**name)
                        .or(self.held.get(name))
                        .is_some_and(|array| array.len() <= limits::SETTING)
                };
                let are_settings = inputs.iter().all(is_small);
                self.settings.extend(inputs.iter().filter(|_| are_settings).cloned());
                are_settings || self.stop_trying_caches()
            }
            Error::Interrupted => false,
            _ => self.stop_trying_caches(),
        }
    }

    fn stop_trying_caches(&mut self) -> bool {
        let was_trying =
            self.options.capacities.is_empty() && std::mem::take(&mut self.options.tries_caches);
        if was_trying {
            self.stages.clear();
        }
        was_trying
    }

    fn all_inputs<'a>(
        &'a self,
        given: &'a Inputs<'_>,
    ) -> impl Iterator<Item = (&'a str, &'a Array)> {
        let held = self.held.iter().filter(|(name, _)| !given.contains_key(name.as_str()));
        given
            .iter()
            .map(|(&name, array)| (name, array))
            .chain(held.map(|(name, array)| (name.as_str(), array)))
    }

    /// Of the first stage.
    fn key(&self, given: &Inputs<'_>) -> Vec<u8> {
        let mut key = Vec::with_capacity(256);
        let mut add = |name: &str, shape: &[usize], bytes: &[u8]| {
            let lengths = [name.len(), shape.len(), bytes.len(), given.contains_key(name).into()];
            lengths.iter().chain(shape).for_each(|length| key.extend(length.to_le_bytes()));
            key.extend([name.as_bytes(), bytes].into_iter().flatten());
        };
        for (name, array) in self.all_inputs(given) {
            add(
                name,
                array.shape(),
                if self.settings.contains(name) { array.bytes() } else { &[] },
            );
        }
        self.state.shapes().for_each(|(name, shape)| add(name, shape, &[]));
        key
    }

    fn prepare_first(&self, given: &Inputs<'_>) -> Result<Prepared> {
        let mut options = self.options.clone();
        for (name, array) in self.all_inputs(given) {
            if self.model.inputs().iter().any(|port| port.name == name) {
                options = options.shape(name, array.shape());
            }
            if self.settings.contains(name) {
                options = options.fixed(name, array.clone());
            }
        }
        let is_missing = |name: &str| {
            !given.contains_key(name)
                && !self.held.contains_key(name)
                && !options.fixed.contains_key(name)
                && !options.states.contains_key(name)
        };
        if let Some(port) =
            self.model.inputs().iter().find(|port| !port.has_default && is_missing(&port.name))
        {
            return Err(Error::argument(
                &port.name,
                format!("is an input of {port}, which is not given"),
            ));
        }
        let options =
            self.state.shapes().fold(options, |options, (name, shape)| options.shape(name, shape));
        Stages::first(&self.model, &self.device, options, self.noise.as_ref())
    }

    fn run_stages(
        &mut self,
        given: &Inputs<'_>,
        is_interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Outputs> {
        let mut key = self.key(given);
        let mut prepared = self.stage(&key, |runner| runner.prepare_first(given))?;
        self.memory.write_inputs(&prepared, given)?;
        self.state.house(&prepared, &mut self.memory)?;
        self.dispatches = 0;
        loop {
            self.submit(&key, given)?;
            if prepared.sizes().is_empty() {
                let outputs = prepared
                    .outputs()
                    .iter()
                    .map(|port| Ok((port.name.clone(), self.memory.read(port)?)));
                return outputs.collect();
            } else if is_interrupted() {
                return Err(Error::Interrupted);
            }
            let sizes = prepared
                .sizes()
                .iter()
                .map(|port| self.memory.read(port))
                .collect::<Result<Vec<_>>>()?;
            key.push(u8::MAX);
            sizes.iter().for_each(|array| key.extend(array.bytes()));
            prepared = self.stage(&key, |_| prepared.next_unrehearsed(&sizes))?;
        }
    }

    fn stage(
        &mut self,
        key: &[u8],
        prepare: impl FnOnce(&Self) -> Result<Prepared>,
    ) -> Result<Arc<Prepared>> {
        self.clock += 1;
        if !self.stages.contains_key(key) {
            let stage = Stage {
                prepared: Arc::new(prepare(self)?),
                program: None,
                has_run: false,
                last_run: 0,
            };
            if self.stages.len() >= limits::KEPT_STAGES {
                let oldest = self.stages.values().map(|stage| stage.last_run).min();
                self.stages.retain(|_, stage| Some(stage.last_run) != oldest);
            }
            self.stages.insert(key.into(), stage);
        }
        let stage = self.stages.get_mut(key).expect("it has been added");
        stage.last_run = self.clock;
        Ok(stage.prepared.clone())
    }

    fn submit(&mut self, key: &[u8], given: &Inputs<'_>) -> Result<()> {
        self.drop_stale_programs();
        let Stage { prepared, program, .. } = &self.stages[key];
        let prepared = prepared.clone();
        let (program, dispatches) = match program {
            Some(recorded) => recorded.clone(),
            None => {
                let recorded = self.memory.record(&prepared, given, self.state.on_device())?;
                self.drop_stale_programs();
                let stage = self.stages.get_mut(key).expect("it has been added");
                stage.program =
                    std::mem::replace(&mut stage.has_run, true).then(|| recorded.clone());
                recorded
            }
        };
        self.dispatches += dispatches;
        let ticket = program.submit()?;
        // A fault leaves zeros, but the state has moved on all the same.
        self.state.move_on(&prepared);
        Ok(ticket.wait()?)
    }

    fn drop_stale_programs(&mut self) {
        if std::mem::take(&mut self.memory.has_moved) {
            self.stages.values_mut().for_each(|stage| stage.program = None);
        }
    }
}

impl std::fmt::Debug for Runner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Runner({} stages kept)", self.stages.len())
    }
}
