//! Cuts a model where a node needs a value from the device. One stage computes that value, and the next starts from the answer.
//!
//! At a node of the main graph, or between the steps of its loops, all that later nodes read is handed on. Deeper in,
//! the next stage starts where this one did, and has the answer when it comes to the question again.

use std::slice;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use vkseq::graph::import::{Node, NodeId, Primitive, Value, in_order};

use super::loops::Progress;
use super::scope::{Entry, Item, Scope};
use super::{Bindings, Question, Stop, Walk, Walked};
use crate::read::{File, Label};
use crate::{Array, Error, limits};

/// Where a walk starts. By default that is the model's first node.
#[derive(Clone, Default)]
pub struct Position {
    pub(super) node: usize,
    /// All that this node and later ones read.
    pub(super) live: Option<Vec<(String, Entry)>>,
    pub(super) progress: Option<Progress>,
    pub(super) answers: Vec<Array>,
    /// How many of those are for the first node, and do not depend on how masks are treated.
    kept_answers: usize,
    pub(super) counts_masks: bool,
    pub(super) stream: u32,
}

impl Position {
    pub(super) fn counting_masks(&self) -> Self {
        Self {
            counts_masks: true,
            answers: self.answers[..self.kept_answers].to_vec(),
            ..self.clone()
        }
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let live =
            self.live.iter_mut().flatten().filter_map(|(_, entry)| entry.as_mut().ok()?.as_mut());
        live.flat_map(Item::values_mut)
            .chain(self.progress.iter_mut().flat_map(Progress::values_mut))
    }
}

pub struct Cut {
    question: Value,
    label: Arc<Label>,
    position: Position,
    /// Whether the position is at the question's node.
    has_moved: bool,
}

/// A cut, whose values are inputs of the next stage.
pub struct Paused {
    position: Position,
    /// For each value that the host reads: the input that stands for it, or none if the walk will ask for it.
    answered: Vec<Option<Value>>,
    has_moved: bool,
}

impl Walk<'_> {
    pub(super) fn cut(
        &self,
        question: Question,
        from: &Position,
        node: usize,
        scope: &Scope<'_>,
    ) -> Walked<Cut> {
        let Question { value, label, is_outermost, progress } = question;
        let mut position = from.clone();
        if is_outermost {
            let graph = &self.file.graph;
            let read = graph.nodes[node..].iter().flat_map(crate::read::Node::names_read);
            let mut seen = FxHashSet::default();
            let read = read
                .chain(graph.outputs.iter().map(|port| &*port.name))
                .filter(|&name| seen.insert(name));
            let live = Vec::from_iter(
                read.filter_map(|name| Some((name.to_owned(), scope.items.get(name)?.clone()))),
            );
            if live.iter().any(|(_, entry)| matches!(entry, Ok(Some(Item::Masked(..))))) {
                return Err(Stop::NeedsCounts);
            }
            let stream = self.first_stream.wrapping_add(self.nodes as u32);
            position = Position {
                node,
                live: Some(live),
                progress,
                stream,
                counts_masks: from.counts_masks,
                ..Position::default()
            };
        }
        Ok(Cut { question: value, label, position, has_moved: is_outermost })
    }
}

fn is_small(node: &Node) -> bool {
    node.shapes.iter().all(|shape| shape.iter().product::<usize>() <= limits::SETTING)
}

impl Cut {
    /// The model's inputs and weights that the question depends on.
    fn sources(&self, file: &File, bindings: &Bindings<'_>) -> Vec<String> {
        let nodes = in_order(slice::from_ref(&self.question), |node| !node.is_steady);
        let nodes = FxHashSet::from_iter(nodes.into_iter().map(Arc::as_ptr));
        let inputs = file.graph.inputs.iter().zip(&bindings.inputs);
        let inputs = inputs.filter_map(|(port, given)| Some((port.name.as_str(), given.as_ref()?)));
        let weights = bindings.weights.iter().map(|(&name, weight)| (name, weight));
        let sources = inputs.chain(weights).filter(|(_, given)| nodes.contains(&given.id()));
        sources.map(|(name, _)| name.into()).collect()
    }

    /// For a caller who takes no stages.
    pub fn refusal(&self, file: &File, bindings: &Bindings<'_>) -> Error {
        let Label { name, operator } = &*self.label;
        let inputs = self.sources(file, bindings);
        if inputs.is_empty() {
            let problem = "takes a shape, an axis or a branch from a value that only the device can compute; prepare the model in stages";
            return self.label.refuse(problem).into();
        }
        Error::DependsOnData { node: name.clone(), operator: operator.clone(), inputs }
    }

    /// Whether the host could answer by itself if it knew a few small inputs, for which `is_setting` holds.
    pub fn is_about_settings(&self, is_setting: impl Fn(usize) -> bool) -> bool {
        let nodes = in_order(slice::from_ref(&self.question), |node| !node.is_steady);
        let is_plain = |node: &&Arc<Node>| match node.primitive {
            Primitive::Input(number) => {
                is_setting(number) && (nodes.len() == 1 || !node.element_type.is_float())
            }
            Primitive::Map(_) | Primitive::Concat(_) | Primitive::Gather(_) => true,
            _ => false,
        };
        !nodes.is_empty() && nodes.iter().all(|node| is_small(node) && is_plain(node))
    }

    /// Gives what the host reads, and then what stays on the device. The latter are the next inputs from number `first_input` on.
    pub fn pause(mut self, first_input: usize) -> (Vec<Value>, Vec<Value>, Paused) {
        // The small integers that the question is made of often answer the next ones too.
        let is_near =
            |node: &Node| is_small(node) && !node.is_steady && !node.element_type.is_float();
        let passes =
            |node: &Node| matches!(node.primitive, Primitive::Map(_) | Primitive::Concat(_));
        let near = in_order(slice::from_ref(&self.question), |node| is_near(node) && passes(node));
        let around = near.iter().flat_map(|node| &node.inputs).chain([&self.question]);
        let mut is_read =
            FxHashSet::from_iter(around.filter(|value| is_near(&value.node)).map(key));
        is_read.extend(is_small(&self.question.node).then(|| key(&self.question)));

        let (mut read, mut kept, mut answered) = (Vec::new(), Vec::new(), Vec::new());
        let mut inputs = FxHashMap::default();
        for value in self.position.values_mut().filter(|_| self.has_moved) {
            let is_there =
                value.node.is_steady || matches!(value.node.primitive, Primitive::Input(_));
            if is_there && !is_read.contains(&key(value)) {
                continue;
            }
            let whole = inputs.entry(key(value)).or_insert_with(|| {
                let whole = Value::whole(&value.node, value.result);
                let input = Primitive::Input(first_input + kept.len());
                let stand_in =
                    Node::values(input, Vec::new(), whole.element_type(), &[whole.shape()])
                        .remove(0);
                if is_read.contains(&key(value)) {
                    read.push(whole);
                    answered.push(Some(stand_in.clone()));
                } else {
                    kept.push(whole);
                }
                stand_in
            });
            *value = whole.with_layout(value.layout.clone());
        }
        if !(is_read.contains(&key(&self.question)) && inputs.contains_key(&key(&self.question))) {
            read.push(self.question);
            answered.push(None);
        }
        (read, kept, Paused { position: self.position, answered, has_moved: self.has_moved })
    }
}

fn key(value: &Value) -> (NodeId, usize) {
    (value.id(), value.result)
}

impl Paused {
    /// The inputs that later stages may still read, or none if that is any.
    pub fn inputs_read(&mut self) -> Option<FxHashSet<usize>> {
        let numbers = self.position.values_mut().filter_map(|value| match value.node.primitive {
            Primitive::Input(number) => Some(number),
            _ => None,
        });
        self.has_moved.then(|| numbers.collect())
    }

    pub fn resumed(&self, answers: &[Array]) -> Position {
        let mut position = self.position.clone();
        let mut constants = FxHashMap::default();
        for (stand_in, answer) in self.answered.iter().zip(answers) {
            match stand_in {
                Some(stand_in) => _ = constants.insert(stand_in.id(), Value::from(answer.clone())),
                None => position.answers.push(answer.clone()),
            }
        }
        if self.has_moved {
            position.kept_answers = position.answers.len();
        }
        for value in position.values_mut() {
            if let Some(constant) = constants.get(&value.id()) {
                *value = constant.with_layout(value.layout.clone());
            }
        }
        position
    }
}
