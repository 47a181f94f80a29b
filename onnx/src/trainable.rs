//! A model as a layer of a graph.

use std::path::Path;

use vkseq::graph::import::{self, Checked, Problem};
use vkseq::graph::{Builder, Operand, Value};
use vkseq::nn::{Parameter, replace_file};

use crate::port::{Places, checked_input};
use crate::specialise::{Bindings, Position, Specialised, check_doubles, specialise};
use crate::write::write;
use crate::{Array, ElementType, Error, Model, Result};

/// A [`Model`] with some of its weights as parameters, to apply in a [`Graph`](vkseq::Graph) and to write back.
#[derive(Debug)]
pub struct Trainable<'m> {
    model: &'m Model,
    /// Each with its type in the file.
    weights: Vec<(&'m str, ElementType, Parameter)>,
    narrows_f64: bool,
}

impl Model {
    /// The names of the floats that it stores, also in `Constant` nodes and in branches. A lone number with no axis is not listed.
    pub fn trainable_weights(&self) -> impl Iterator<Item = &str> {
        let stored = self.file.graph.all_stored().into_iter();
        stored
            .filter(|(_, array)| array.element_type().is_float() && !array.shape().is_empty())
            .map(|(name, _)| name)
    }

    /// Makes these weights f32 parameters on a device. All others stay constants, so with none it is a frozen layer.
    pub fn trainable(
        &self,
        device: &vkseq::Device,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Trainable<'_>> {
        self.file.check_operators()?;
        let mut weights = Vec::new();
        for (name, array) in self.stored_floats(names)? {
            let value = array.cast(ElementType::F32).to_tensor(device)?.named(name);
            weights.push((name, array.element_type(), Parameter::new(value)));
        }
        Ok(Trainable { model: self, weights, narrows_f64: false })
    }

    /// Each once.
    pub(crate) fn stored_floats(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<(&str, &Array)>> {
        let mut stored = self.file.graph.all_stored();
        stored.sort_by_key(|&(name, _)| name);
        let mut chosen = Vec::new();
        let mut is_chosen = vec![false; stored.len()];
        for name in names {
            let name = name.as_ref();
            let first = stored.partition_point(|&(other, _)| other < name);
            let count = stored[first..].partition_point(|&(other, _)| other == name);
            let refuse = |problem: &str| Err(Error::argument(name, problem));
            match &stored[first..first + count] {
                [] => return refuse("is no weight of the model; `trainable_weights` lists them"),
                [(_, array), ..] if !array.element_type().is_float() => {
                    return refuse("holds integers, which have no gradient");
                }
                [one, others @ ..] if others.iter().any(|other| other != one) => {
                    return refuse("is the name of different tensors in several branches");
                }
                [one, ..] => {
                    chosen.extend((!std::mem::replace(&mut is_chosen[first], true)).then_some(*one))
                }
            }
        }
        Ok(chosen)
    }
}

impl Trainable<'_> {
    /// As [`Options::narrow_f64`](crate::Options::narrow_f64).
    #[must_use]
    pub fn narrow_f64(self, narrows_f64: bool) -> Self {
        Self { narrows_f64, ..self }
    }

    /// Each by its name in the model, for an optimiser.
    pub fn parameters(&self) -> Vec<(String, Parameter)> {
        self.weights
            .iter()
            .map(|(name, _, parameter)| ((*name).into(), parameter.clone()))
            .collect()
    }

    /// Adds the model to a graph. An output may be any value that has a name in the model, and what
    /// comes after those is not computed. An input that a shape or a branch depends on must be a
    /// [`constant`](Builder::constant).
    #[track_caller]
    pub fn apply<'g, const N: usize>(
        &self,
        graph: &'g Builder,
        inputs: &[(&str, Value<'g>)],
        outputs: [&str; N],
    ) -> [Value<'g>; N] {
        graph.several("model", || {
            let given = inputs.iter().map(|&(name, value)| Ok((name, value.resolve(graph)?)));
            let given = given.collect::<Checked<Vec<_>>>()?;
            let weights =
                self.weights.iter().map(|(name, _, weight)| Ok((*name, weight.resolve(graph)?)));
            let noise = self.model.file.draws_noise().then(|| graph.noise_source()).transpose()?;
            let weights = weights.collect::<Checked<_>>()?;
            let bindings = Bindings { weights, noise, derives: true, ..Bindings::default() };
            self.outputs(bindings, given, &outputs)
                .map_err(|error| Problem::Invalid(error.to_string()))
        })
    }

    fn outputs<'a>(
        &self,
        mut bindings: Bindings<'a>,
        given: Vec<(&str, import::Value)>,
        names: &[&'a str],
    ) -> Result<Vec<import::Value>> {
        let ports = self.model.inputs();
        let places = Places::new(ports, "input");
        bindings.inputs = vec![None; ports.len()];
        for (name, value) in given {
            let place = places.of(name)?;
            if bindings.inputs[place].replace(checked_input(&ports[place], &value)?).is_some() {
                return Err(Error::argument(name, "is given twice"));
            }
        }
        if let Some((port, _)) = ports
            .iter()
            .zip(&bindings.inputs)
            .find(|(port, given)| given.is_none() && !port.has_default)
        {
            return Err(Error::argument(&port.name, "is an input that is not given"));
        }
        bindings.inner = names.to_vec();
        let outputs = match specialise(&self.model.file, &bindings, &Position::default())? {
            Specialised::Whole(mut all) => all.split_off(self.model.outputs().len()),
            Specialised::Cut(cut) => return Err(cut.refusal(&self.model.file, &bindings)),
        };
        if !self.narrows_f64 {
            check_doubles(&outputs)?;
        }
        Ok(outputs)
    }

    /// The contents of the model's file with the weights as they are now, each in the type that it had. It waits for the work that writes them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let weights = self.weights.iter().map(|(name, element_type, parameter)| {
            let trained = Array::from_tensor(parameter.value(), ElementType::F32)?;
            Ok((*name, trained.checked_cast(*element_type, name)?))
        });
        write(&self.model.file, &weights.collect::<Result<_>>()?)
            .map_err(|problem| Error::File { origin: "model".into(), problem })
    }

    /// Writes that to an `.onnx` file, which needs no data files. An earlier file is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Ok(replace_file(path.as_ref(), &self.to_bytes()?)?)
    }
}
