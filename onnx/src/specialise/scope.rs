//! What the names of a graph stand for.

use rustc_hash::FxHashMap;
use vkseq::graph::import::{Checked, Value, bail};

use super::masks::Tag;
use super::sequences::Sequence;
use crate::read::{Attribute, Node};

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Sequence(Sequence),
    /// A tensor that has a row for every element of a mask, where the model has one for each that is true.
    Masked(Value, Tag),
}

/// An input that a function's caller left out has no item. Reading what could not be made is the error.
pub type Entry = Result<Option<Item>, String>;

/// The names within one graph, and the graph around it.
#[derive(Default)]
pub struct Scope<'a> {
    pub items: FxHashMap<&'a str, Entry>,
    pub outer: Option<&'a Scope<'a>>,
    /// Of the function that it is in.
    pub attributes: &'a [(&'a str, &'a Attribute)],
    pub opset: i64,
    /// Within branches and steps that the device chooses: whether it chooses them all.
    pub is_taken: Option<Value>,
    /// Of random numbers. Within a loop it differs from step to step.
    pub counter: Option<Value>,
    /// Whether gradients will be derived.
    pub derives: bool,
    /// Names within a function or a loop cannot be asked for.
    pub is_private: bool,
    pub is_in_function: bool,
    pub depth: usize,
}

impl Item {
    pub fn tensor(&self) -> Checked<&Value> {
        match self {
            Self::Tensor(value) | Self::Masked(value, _) => Ok(value),
            Self::Sequence(_) => bail!("has a sequence where it takes a tensor"),
        }
    }

    pub fn is_masked(&self) -> bool {
        matches!(self, Self::Masked(..))
    }

    pub fn values_mut(&mut self) -> &mut [Value] {
        match self {
            Self::Tensor(value) | Self::Masked(value, _) => std::slice::from_mut(value),
            Self::Sequence(sequence) => &mut sequence.runs,
        }
    }
}

impl Scope<'_> {
    pub fn inner(&self) -> Scope<'_> {
        Scope {
            items: FxHashMap::default(),
            outer: Some(self),
            is_taken: self.is_taken.clone(),
            counter: self.counter.clone(),
            depth: self.depth + 1,
            ..*self
        }
    }

    /// A branch that the device does not take passes back no gradient, not even NaN.
    pub fn gated(&self, item: Item) -> Entry {
        match (&item, &self.is_taken) {
            (Item::Tensor(value), Some(is_taken)) if self.derives => {
                let gated = value.gated(is_taken).map_err(|problem| problem.to_string())?;
                Ok(Some(Item::Tensor(gated)))
            }
            _ => Ok(Some(item)),
        }
    }

    pub fn get(&self, name: &str) -> Entry {
        match (self.items.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(entry), _) => entry.clone(),
            (None, Some(outer)) => outer.get(name)?.map_or(Ok(None), |item| self.gated(item)),
            (None, None) => Err(format!("nothing in the model gives `{name}`")),
        }
    }

    /// A reference that the function's caller left out is no attribute.
    pub fn attributes_of<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl Iterator<Item = (&'a str, &'a Attribute)> {
        node.attributes.iter().filter_map(|(name, attribute)| match attribute {
            Attribute::Reference(wanted) => self
                .attributes
                .iter()
                .find(|(given, _)| given == wanted)
                .map(|given| (name.as_str(), given.1)),
            _ => Some((name.as_str(), attribute)),
        })
    }
}
