//! Prepares a model, or one stage of it.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use vkseq::graph::import::{Carried, Compiled, Primitive, Replaced, Value, rebuilt};
use vkseq::ops::Random;
use vkseq::{Device, Tensor};

use crate::options::Cutting;
use crate::port::{Places, input_values};
use crate::prepared::{Signature, Source};
use crate::specialise::{Bindings, Cut, Paused, Position, Specialised, check_doubles, specialise};
use crate::state::Part;
use crate::{Array, ElementType, Error, Model, Options, Prepared, PreparedPort, Result};

/// What all stages of one preparation share.
pub(crate) struct Stages {
    model: Model,
    device: Device,
    options: Options,
    bindings: Bindings<'static>,
}

/// What it takes to prepare the stage after one.
pub(crate) struct Next {
    stages: Arc<Stages>,
    number: usize,
    signature: Signature,
    paused: Paused,
    /// How many of the stage's first outputs are for the host.
    pub sizes: usize,
}

/// The key of a model's noise, and the counter that each frame moves on.
#[derive(Clone, Debug)]
pub(crate) struct NoiseSource {
    seed: u64,
    counter: Tensor,
}

impl NoiseSource {
    pub fn new(model: &Model, device: &Device, options: &Options) -> Result<Option<Self>> {
        if !model.file.draws_noise() {
            return Ok(None);
        }
        let seed = options.graph.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Ok(Some(Self {
            seed,
            counter: Tensor::from_slice(device, &[0u32], &[1])?.named("counter"),
        }))
    }
}

impl Stages {
    /// The first stage, not yet rehearsed.
    pub fn first(
        model: &Model,
        device: &Device,
        options: Options,
        noise: Option<&NoiseSource>,
    ) -> Result<Prepared> {
        model.file.check_operators()?;
        let inputs = input_values(model.inputs(), &options)?;
        let mut signature = Signature::default();
        for (port, value) in model.inputs().iter().zip(&inputs) {
            let is_given =
                !options.fixed.contains_key(&port.name) && !options.states.contains_key(&port.name);
            match value.as_ref().filter(|_| is_given) {
                Some(value) => signature.add_input(PreparedPort::new(&port.name, value)),
                None => signature.sources.push(Source::Elsewhere),
            }
        }
        let derives = !options.gradients[1].is_empty();
        let mut bindings =
            Bindings { inputs, derives, most_steps: options.most_steps, ..Bindings::default() };
        if let Some(NoiseSource { seed, counter }) = noise {
            let input = Primitive::Input(signature.sources.len());
            let value = Value::new(input, Vec::new(), ElementType::U32, &[1])
                .map_err(Error::about("counter"))?;
            bindings.noise = Some((Random::new(*seed), value));
            signature.sources.push(Source::Weight(counter.clone()));
            signature.counter = Some(counter.clone());
        }
        let stages =
            Arc::new(Self { model: model.clone(), device: device.clone(), options, bindings });
        stages.prepare(0, signature, &Position::default())
    }

    fn prepare(
        self: &Arc<Self>,
        number: usize,
        mut signature: Signature,
        from: &Position,
    ) -> Result<Prepared> {
        let Self { model, device, options, .. } = &**self;
        let mut bindings = self.bindings.clone();
        let leaves =
            model.differentiated(device, &options.gradients[1], &mut bindings, &mut signature)?;
        let (outputs, states, next) = match specialise(&model.file, &bindings, from)? {
            Specialised::Whole(results) => {
                self.check_doubles(&results)?;
                let feeding = FxHashSet::from_iter(options.states.values());
                let plain = model
                    .outputs()
                    .iter()
                    .zip(&results)
                    .filter(|(port, _)| !feeding.contains(&port.name));
                let mut outputs: Vec<_>;
                (signature.outputs, outputs) = plain
                    .map(|(port, value)| (PreparedPort::new(&port.name, value), value.clone()))
                    .unzip();
                outputs.extend(model.backward(
                    &options.gradients,
                    &results,
                    &leaves,
                    &mut signature,
                )?);
                let states = self.states(Some(&results), &mut outputs, &mut signature)?;
                (outputs, states, None)
            }
            Specialised::Cut(cut) if self.refuses(&cut) => {
                return Err(cut.refusal(&model.file, &bindings));
            }
            Specialised::Cut(cut) => {
                let (mut outputs, next) = self.hand_over(*cut, number, &mut signature);
                self.check_doubles(&outputs)?;
                let states = self.states(None, &mut outputs, &mut signature)?;
                (outputs, states, Some(next))
            }
        };
        Ok(Prepared::new(
            device,
            signature,
            Compiled::new(device, &outputs, &states, &options.graph)?,
            next,
        ))
    }

    fn check_doubles(&self, outputs: &[Value]) -> Result<()> {
        if self.options.narrows_f64 { Ok(()) } else { check_doubles(outputs) }
    }

    fn refuses(&self, cut: &Cut) -> bool {
        let is_setting = |input: usize| {
            self.model
                .inputs()
                .get(input)
                .is_some_and(|port| !self.options.states.contains_key(&port.name))
        };
        match self.options.cutting {
            _ if self.bindings.derives => true,
            Cutting::Never => true,
            Cutting::ButForSettings => cut.is_about_settings(is_setting),
            Cutting::Always => false,
        }
    }

    /// The outputs of a stage that ends at a cut. Those that stay on the device are inputs of later ones.
    fn hand_over(
        self: &Arc<Self>,
        cut: Cut,
        number: usize,
        signature: &mut Signature,
    ) -> (Vec<Value>, Next) {
        let (read, kept, mut paused) = cut.pause(signature.sources.len());
        let (sizes, outputs) = (read.len(), [read, kept].concat());
        let port =
            |(place, value)| PreparedPort::new(&format!("stage {number}, output {place}"), value);
        let ports = Vec::from_iter(outputs.iter().enumerate().map(port));

        let (mut later, still_read) = (Signature::default(), paused.inputs_read());
        for (input, source) in signature.sources.iter().enumerate() {
            let is_read = input < self.model.inputs().len()
                || still_read.as_ref().is_none_or(|read| read.contains(&input));
            match source {
                &Source::Port(place) if is_read => later.add_input(signature.inputs[place].clone()),
                Source::Port(_) => later.sources.push(Source::Elsewhere),
                other => later.sources.push(other.clone()),
            }
        }
        ports[sizes..].iter().for_each(|port| later.add_input(port.clone()));
        // Only the last stage moves the noise on, so that all see the same.
        later.counter = signature.counter.take();
        signature.outputs = ports;
        (
            outputs,
            Next { stages: self.clone(), number: number + 1, signature: later, paused, sizes },
        )
    }

    /// The next value of each state. A stage that has no `results` leaves them as they are.
    fn states(
        &self,
        results: Option<&[Value]>,
        outputs: &mut Vec<Value>,
        signature: &mut Signature,
    ) -> Result<Vec<Carried>> {
        let Self { model, options, bindings, .. } = self;
        for (names, what) in [
            (Vec::from_iter(options.streams.keys()), "an axis of streams"),
            (options.capacities.keys().collect(), "a capacity"),
        ] {
            if let Some(name) = names.into_iter().find(|name| !options.states.contains_key(*name)) {
                return Err(Error::argument(name, format!("is given {what}, but is no state")));
            }
        }
        let input_places = Places::new(model.inputs(), "input");
        let output_places = Places::new(model.outputs(), "output");
        let (mut defaults, mut problem) = (None, None);
        let (mut states, mut outgrown, mut appended) =
            (Vec::new(), Vec::new(), Replaced::default());
        for (name, fed_by) in &options.states {
            let (input, output) = (input_places.of(name)?, output_places.of(fed_by)?);
            let (port, old) = (
                &model.inputs()[input],
                bindings.inputs[input].as_ref().expect("a state has a value"),
            );
            let next = results.map_or(old, |results| &results[output]);
            let default = port.has_default.then(|| {
                defaults
                    .get_or_insert_with(|| FxHashMap::from_iter(model.weights()))
                    .get(&**name)
                    .copied()
            });
            let part = Part::new(port, old, next, options, default.flatten())?;
            if let Some(growth) = part.outgrowth(port) {
                problem.get_or_insert_with(|| part.mismatch(fed_by, old, next).to_string());
                outgrown.push(growth);
                continue;
            }
            let whole = part.fed_by(fed_by, old, next)?;
            // What reads the longer cache then reads the state itself, to which only the new part is written.
            let is_appended = matches!(next.node.primitive, Primitive::Concat(_))
                && *next == Value::whole(&next.node, 0);
            if part.growth.is_some()
                && is_appended
                && whole.id() != next.id()
                && whole.element_type() == next.element_type()
                && whole.node.inputs.iter().all(|input| input.id() != next.id())
            {
                appended.insert(next.id(), vec![part.filled(&whole)]);
            }
            states.push(Carried { input, next: whole, may_reorder: part.growth.is_none() });
            signature.states.push(part);
        }
        if let Some(problem) = problem {
            return Err(Error::Outgrown { states: outgrown, problem });
        } else if options.tries_caches && options.capacities.is_empty() && results.is_some() {
            return Err(Error::argument("state", "does not grow"));
        }
        let ends =
            Vec::from_iter(outputs.iter().chain(states.iter().map(|state| &state.next)).cloned());
        let mut ends = rebuilt(&ends, &appended).map_err(Error::about("state"))?;
        states
            .iter_mut()
            .zip(ends.split_off(outputs.len()))
            .for_each(|(state, next)| state.next = next);
        *outputs = ends;
        Ok(states)
    }
}

impl Next {
    pub fn prepare(&self, ports: &[PreparedPort], sizes: &[Array]) -> Result<Prepared> {
        if sizes.len() != ports.len() {
            return Err(Error::argument(
                "sizes",
                format!("has {} arrays; expected {}", sizes.len(), ports.len()),
            ));
        }
        let answers =
            ports.iter().zip(sizes).map(|(port, array)| match array.shape() == port.shape {
                true => Ok(array.cast(port.element_type)),
                false => Err(Error::argument(
                    &port.name,
                    format!("has shape {:?}; expected {:?}", array.shape(), port.shape),
                )),
            });
        let position = self.paused.resumed(&answers.collect::<Result<Vec<_>>>()?);
        self.stages.prepare(self.number, self.signature.clone(), &position)
    }
}
