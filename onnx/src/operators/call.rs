//! What an operator sees of its node.

use std::cell::Cell;

use vkseq::graph::import::{Checked, Value, bail, ensure};
use vkseq::ops::Random;

use crate::read::{Attribute, Graph, Node};

/// Attributes that change no result of ours: they are about training, types that we lack, or what the shapes tell.
const IDLE: [&str; 8] = [
    "broadcast",
    "consumed_inputs",
    "is_test",
    "momentum",
    "round_mode",
    "saturate",
    "stash_type",
    "storage_order",
];

/// A node's own stream of random numbers.
#[derive(Clone, Copy)]
pub struct Noise<'a> {
    pub random: Random<'static>,
    pub counter: &'a Value,
}

#[derive(Clone)]
pub struct Call<'a> {
    inputs: Vec<Option<Value>>,
    /// How many inputs the operator has asked about.
    inputs_known: Cell<usize>,
    /// Each with whether it has been read.
    attributes: Vec<(&'a str, &'a Attribute, Cell<bool>)>,
    is_taken: Option<&'a Value>,
    /// For a value that the operator has computed itself, and asked the host for.
    answer: Option<Value>,
    pub noise: Option<Noise<'a>>,
    /// How many the node has, and how many of those have names.
    pub outputs: usize,
    pub named_outputs: usize,
    pub is_cast_to_floats: bool,
    pub opset: i64,
}

impl<'a> Call<'a> {
    pub fn new(
        node: &'a Node,
        inputs: Vec<Option<Value>>,
        attributes: impl Iterator<Item = (&'a str, &'a Attribute)>,
        opset: i64,
        is_taken: Option<&'a Value>,
    ) -> Self {
        Self {
            inputs,
            inputs_known: Cell::new(0),
            attributes: attributes
                .map(|(name, attribute)| (name, attribute, Cell::new(IDLE.contains(&name))))
                .collect(),
            is_taken,
            answer: None,
            noise: None,
            outputs: node.outputs.len(),
            named_outputs: node.outputs.iter().filter(|name| !name.is_empty()).count(),
            is_cast_to_floats: node.is_cast_to_floats,
            opset,
        }
    }

    /// An input or an attribute that the operator has not read might change its meaning.
    pub fn finish(&self) -> Checked<()> {
        let given = self.inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.check_count(given, self.inputs_known.get())?;
        let unread = self.attributes.iter().find(|(.., is_read)| !is_read.get());
        unread.map_or(Ok(()), |(name, ..)| bail!("the attribute `{name}` is not supported"))
    }

    pub fn check_count(&self, given: usize, most: usize) -> Checked<()> {
        ensure!(given <= most, "has {given} inputs, but takes at most {most}");
        Ok(())
    }

    pub fn with_inputs(&self, changed: impl Fn(usize, &Value) -> Checked<Value>) -> Checked<Self> {
        let inputs = self.inputs.iter().enumerate();
        let inputs = inputs
            .map(|(place, input)| input.as_ref().map(|input| changed(place, input)).transpose());
        Ok(Self { inputs: inputs.collect::<Checked<_>>()?, ..self.clone() })
    }

    /// Builds with another first input. What that reads counts as read.
    pub fn with_x<T>(&self, x: &Value, build: impl FnOnce(&Self) -> Checked<T>) -> Checked<T> {
        let other = Self { inputs: vec![Some(x.clone())], ..self.clone() };
        let built = build(&other)?;
        self.attributes
            .iter()
            .zip(&other.attributes)
            .for_each(|(own, theirs)| own.2.set(theirs.2.get()));
        Ok(built)
    }

    /// Has `known` make a constant of the input that `needed` is a view of, or else of `needed` itself.
    pub fn learn<E>(
        &mut self,
        needed: &Value,
        known: impl FnOnce(&Value) -> Result<Value, E>,
    ) -> Result<(), E> {
        let mut sources = self
            .inputs
            .iter_mut()
            .flatten()
            .filter(|input| (input.id(), input.result) == (needed.id(), needed.result));
        let first = sources.next();
        match sources.find(|input| *input == needed).or(first) {
            Some(input) => *input = known(input)?,
            None => self.answer = Some(known(needed)?),
        }
        Ok(())
    }

    /// The one number that an operator computes itself and needs on the host.
    pub fn known(&self, value: &Value) -> Checked<usize> {
        super::size(self.answer.as_ref().unwrap_or(value).number()?.integer())
    }

    pub fn optional(&self, number: usize) -> Option<&Value> {
        self.inputs_known.update(|known| known.max(number + 1));
        self.inputs.get(number)?.as_ref()
    }

    /// An input whose values the device checks. In a branch that is not taken it is zeros, which are no fault.
    pub fn indices(&self, number: usize) -> Checked<Value> {
        let given = self.input(number)?;
        match self.is_taken {
            Some(is_taken) if given.array().is_none() => is_taken.select(given, 0.0),
            _ => Ok(given.clone()),
        }
    }

    pub fn input(&self, number: usize) -> Checked<&Value> {
        self.optional(number).map_or_else(|| bail!("lacks input {number}"), Ok)
    }

    /// The first input.
    pub fn x(&self) -> Checked<&Value> {
        self.input(0)
    }

    /// At least one.
    pub fn all(&self) -> Checked<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|number| self.input(number).cloned()).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let (_, own, is_read) = self.attributes.iter().find(|(own, ..)| *own == name)?;
        is_read.set(true);
        Some(own)
    }

    fn typed<T>(
        &self,
        name: &str,
        expected: &str,
        take: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Checked<Option<T>> {
        self.attribute(name)
            .map(|own| {
                take(own).map_or_else(|| bail!("the attribute `{name}` is not {expected}"), Ok)
            })
            .transpose()
    }

    pub fn integers(&self, name: &str) -> Checked<Option<&'a [i64]>> {
        self.typed(name, "integers", |own| {
            if let Attribute::Integers(all) = own { Some(&all[..]) } else { None }
        })
    }

    pub fn floats(&self, name: &str) -> Checked<Option<&'a [f32]>> {
        self.typed(name, "floats", |own| {
            if let Attribute::Floats(all) = own { Some(&all[..]) } else { None }
        })
    }

    pub fn texts(&self, name: &str) -> Checked<Option<&'a [String]>> {
        self.typed(name, "text", |own| {
            if let Attribute::Texts(all) = own { Some(&all[..]) } else { None }
        })
    }

    pub fn tensor(&self, name: &str) -> Checked<Option<Value>> {
        let stored = self.typed(name, "a tensor", |own| {
            if let Attribute::Tensor(stored) = own { Some(stored.clone()) } else { None }
        })?;
        Ok(stored.transpose()?)
    }

    pub fn graph(&self, name: &str) -> Checked<&'a Graph> {
        needed(
            name,
            self.typed(name, "a graph", |own| {
                if let Attribute::Graph(graph) = own { Some(graph) } else { None }
            })?,
        )
    }

    pub fn integer(&self, name: &str, default: impl Into<Option<i64>>) -> Checked<i64> {
        needed(name, self.integers(name)?.and_then(<[_]>::first).copied().or(default.into()))
    }

    pub fn flag(&self, name: &str, default: bool) -> Checked<bool> {
        Ok(self.integer(name, i64::from(default))? != 0)
    }

    pub fn float(&self, name: &str, default: f32) -> Checked<f32> {
        Ok(self.floats(name)?.and_then(<[_]>::first).copied().unwrap_or(default))
    }

    /// The value of the word that an attribute has. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Checked<T> {
        let word = self
            .texts(name)?
            .and_then(<[_]>::first)
            .map(String::as_str)
            .filter(|word| !word.is_empty())
            .unwrap_or(choices[0].0);
        let chosen = choices.iter().find(|(known, _)| *known == word);
        chosen.map_or_else(
            || {
                bail!(
                    "`{name}` is {word:?}; supported are {:?}",
                    Vec::from_iter(choices.iter().map(|own| own.0))
                )
            },
            |own| Ok(own.1),
        )
    }

    /// The attribute `axis`, of the first input.
    pub fn axis(&self, default: impl Into<Option<i64>>) -> Checked<usize> {
        self.x()?.axis(self.integer("axis", default)?)
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub fn list(&self, name: &str, input: usize) -> Checked<Option<Vec<i64>>> {
        match self.integers(name)? {
            Some(all) => Ok(Some(all.to_vec())),
            None => self.optional(input).map(Value::integers).transpose(),
        }
    }

    pub fn needed_list(&self, name: &str, input: usize) -> Checked<Vec<i64>> {
        needed(name, self.list(name, input)?)
    }
}

fn needed<T>(name: &str, value: Option<T>) -> Checked<T> {
    value.map_or_else(|| bail!("lacks `{name}`"), Ok)
}
