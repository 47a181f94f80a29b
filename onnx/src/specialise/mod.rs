//! From a model's nodes to a graph of primitives with concrete shapes.
//!
//! It walks the nodes once. Where one needs a number that only the device knows, the walk stops with a question, and
//! `stages` cuts the model there.

mod branches;
mod doubles;
mod loops;
mod masks;
mod scope;
mod sequences;
mod stages;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use vkseq::graph::import::{Checked, Problem, Value, label_new};
use vkseq::ops::Random;

pub use doubles::check_doubles;
pub use stages::{Cut, Paused, Position};

use crate::operators::{self, Call, Noise, Operator};
use crate::read::{File, Graph, Label, Node};
use crate::{Array, Error, Result, limits};
use loops::Progress;
use scope::{Entry, Item, Scope};

/// What stands in for a model's own values, and which of them are asked for.
#[derive(Clone, Default)]
pub struct Bindings<'a> {
    /// For each of its inputs. One that has none takes its default.
    pub inputs: Vec<Option<Value>>,
    /// In place of stored tensors, by their names.
    pub weights: FxHashMap<&'a str, Value>,
    /// Inner values to give after the outputs.
    pub inner: Vec<&'a str>,
    /// For a model that draws noise: its key, and its counter.
    pub noise: Option<(Random<'static>, Value)>,
    /// Whether gradients will be derived.
    pub derives: bool,
    /// Of one loop, if not the most that vkseq takes.
    pub most_steps: Option<usize>,
}

pub enum Specialised {
    /// The model's outputs, and then the inner values that are asked for.
    Whole(Vec<Value>),
    Cut(Box<Cut>),
}

/// Why a walk cannot go on.
enum Stop {
    Failed(Error),
    Asks(Box<Question>),
    /// The model does something with the rows that a mask chose that depends on their number.
    NeedsCounts,
}

struct Question {
    value: Value,
    label: Arc<Label>,
    /// Whether the walk can go on from its node, or from this step of its loop.
    is_outermost: bool,
    progress: Option<Progress>,
}

type Walked<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// For a problem of a node.
fn at(label: &Label) -> impl FnOnce(Problem) -> Stop {
    |problem| Stop::Failed(label.refuse(problem).into())
}

struct Walk<'a> {
    file: &'a File,
    bindings: &'a Bindings<'a>,
    /// To the questions that it is about to ask again, in order.
    answers: std::slice::Iter<'a, Array>,
    /// Whether the outermost node has taken one.
    has_replayed: bool,
    /// Of the loop that it is about to go on with.
    progress: Option<Progress>,
    /// Whether a mask chooses all its rows, and the results are sorted out afterwards.
    pads_masks: bool,
    inner: Vec<Option<Value>>,
    nodes: usize,
    /// Of random numbers, one for each node.
    first_stream: u32,
    folded_bytes: usize,
}

/// The graph from a position up to the model's end, or up to the next question.
pub fn specialise(file: &File, bindings: &Bindings<'_>, from: &Position) -> Result<Specialised> {
    let mut walk = Walk {
        file,
        bindings,
        answers: from.answers.iter(),
        has_replayed: false,
        progress: from.progress.clone(),
        pads_masks: !from.counts_masks,
        inner: vec![None; bindings.inner.len()],
        nodes: 0,
        first_stream: from.stream,
        folded_bytes: 0,
    };
    match walk.outermost(from) {
        Ok(specialised) => Ok(specialised),
        Err(Stop::Failed(error)) => Err(error),
        Err(Stop::NeedsCounts) => specialise(file, bindings, &from.counting_masks()),
        Err(Stop::Asks(_)) => unreachable!("a question becomes a cut"),
    }
}

impl<'a> Walk<'a> {
    fn outermost(&mut self, from: &'a Position) -> Walked<Specialised> {
        let Self { file: File { graph, opset, .. }, bindings, .. } = *self;
        let counter = bindings.noise.as_ref().map(|(_, counter)| counter.clone());
        let mut scope =
            Scope { opset: *opset, counter, derives: bindings.derives, ..Scope::default() };
        match &from.live {
            Some(live) => {
                scope.items.extend(live.iter().map(|(name, entry)| (name.as_str(), entry.clone())))
            }
            None => self.enter(
                graph,
                bindings.inputs.iter().map(|input| input.clone().map(Item::Tensor)),
                &mut scope,
            ),
        }
        for (place, node) in graph.nodes.iter().enumerate().skip(from.node) {
            self.has_replayed = false;
            match self.visit(node, &mut scope) {
                Err(Stop::Asks(question)) => {
                    return self
                        .cut(*question, from, place, &scope)
                        .map(|cut| Specialised::Cut(cut.into()));
                }
                other => other?,
            }
        }
        let outputs =
            graph.outputs.iter().zip(self.leave(graph, &scope)?).map(|(port, item)| match item {
                Item::Tensor(output) => {
                    let declared = output.cast(port.element_type.unwrap_or(output.element_type()));
                    Ok(declared.map_err(Error::about(&port.name))?)
                }
                Item::Sequence(_) => {
                    Err(Error::argument(&port.name, "is a sequence; an output must be a tensor")
                        .into())
                }
                Item::Masked(..) => Err(Stop::NeedsCounts),
            });
        let inner =
            bindings.inner.iter().zip(std::mem::take(&mut self.inner)).map(|(name, value)| {
                let problem = "is no value that the model always computes from these inputs";
                value.ok_or_else(|| Error::argument(name, problem).into())
            });
        outputs.chain(inner).collect::<Walked<_>>().map(Specialised::Whole)
    }

    fn graph<'g>(
        &mut self,
        graph: &'g Graph,
        inputs: impl IntoIterator<Item = Option<Item>>,
        mut scope: Scope<'g>,
    ) -> Walked<Vec<Item>> {
        self.enter(graph, inputs, &mut scope);
        graph.nodes.iter().try_for_each(|node| self.visit(node, &mut scope))?;
        self.leave(graph, &scope)
    }

    fn enter<'g>(
        &self,
        graph: &'g Graph,
        inputs: impl IntoIterator<Item = Option<Item>>,
        scope: &mut Scope<'g>,
    ) {
        scope.items.reserve(graph.inputs.len() + graph.weights.len() + graph.nodes.len());
        scope.items.extend(graph.inputs.iter().map(|port| (port.name.as_str(), Ok(None))));
        // An input's default stands in for one that is left out.
        for (name, stored) in &graph.weights {
            let entry = stored.clone().and_then(|value| self.stored(name, value, scope));
            scope.items.insert(name, entry);
        }
        let given = graph.inputs.iter().zip(inputs).filter(|(_, item)| item.is_some());
        scope.items.extend(given.map(|(port, item)| (port.name.as_str(), Ok(item))));
    }

    fn leave(&mut self, graph: &Graph, scope: &Scope<'_>) -> Walked<Vec<Item>> {
        for (name, found) in self.bindings.inner.iter().zip(&mut self.inner) {
            match scope.items.get(name).filter(|_| scope.is_taken.is_none() && !scope.is_private) {
                Some(Ok(Some(Item::Tensor(value)))) => *found = Some(value.clone()),
                Some(Ok(Some(Item::Masked(..)))) => return Err(Stop::NeedsCounts),
                _ => {}
            }
        }
        let outputs = graph.outputs.iter().map(|port| {
            let item = scope.get(&port.name).and_then(|item| item.ok_or("it is left out".into()));
            item.map_err(|problem| {
                Error::argument(&port.name, format!("is an output, but {problem}")).into()
            })
        });
        outputs.collect()
    }

    /// Gives a node's outputs their names.
    fn visit<'g>(&mut self, node: &'g Node, scope: &mut Scope<'g>) -> Walked<()> {
        // Half of most models' nodes are these.
        if let Some((name, Ok(constant))) = node.constant() {
            scope.items.insert(name, self.stored(name, constant.clone(), scope));
            return Ok(());
        }
        let mut inputs = Vec::with_capacity(node.inputs.len());
        for name in &node.inputs {
            inputs.push(scope.get(name).map_err(|problem| at(&node.label)(problem.into()))?);
        }
        let mut outputs = self.node(node, inputs, scope)?.into_iter();
        let Label { name: node_name, operator } = &*node.label;
        for name in &node.outputs {
            let entry = match outputs.next() {
                Some(item) => Ok(Some(item)),
                None => Err(format!(
                    "the output `{name}` of node `{node_name}` ({operator}) is not supported"
                )),
            };
            scope.items.insert(name, entry);
        }
        Ok(())
    }

    /// A stored tensor, or the parameter that stands in for it.
    fn stored(&self, name: &str, stored: Value, scope: &Scope<'_>) -> Entry {
        let Some(weight) = self.bindings.weights.get(name).filter(|_| !scope.is_in_function) else {
            return Ok(Some(Item::Tensor(stored)));
        };
        scope.gated(Item::Tensor(
            weight.cast(stored.element_type()).map_err(|problem| problem.to_string())?,
        ))
    }

    fn node(
        &mut self,
        node: &Node,
        mut inputs: Vec<Option<Item>>,
        scope: &Scope<'_>,
    ) -> Walked<Vec<Item>> {
        let (file, label, operator) = (self.file, &node.label, node.label.operator.as_str());
        self.nodes += 1;
        within("nodes", self.nodes, limits::NODES, label)?;
        within("levels of branches, loops and functions", scope.depth, limits::NESTING, label)?;
        let is_on_sequences =
            || inputs.iter().any(|input| matches!(input, Some(Item::Sequence(_))));
        let outputs = match operators::named(operator) {
            Some(_) if operator == "Identity" && is_on_sequences() => {
                inputs.into_iter().flatten().collect()
            }
            Some(build) if self.pads_masks && masks::is_involved(operator, &mut inputs) => {
                let call = self.call(node, &inputs, scope)?;
                masks::apply(operator, build, &call, &inputs, scope.derives)
                    .ok_or(Stop::NeedsCounts)?
            }
            Some(build) => {
                self.operator(build, node, &inputs, scope)?.into_iter().map(Item::Tensor).collect()
            }
            None if let Some(function) = file.functions.get(operator) => {
                let call = self.call(node, &vec![None; inputs.len()], scope)?;
                let given = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
                call.check_count(given, function.body.inputs.len()).map_err(at(label))?;
                let opset = function.opset.unwrap_or(scope.opset);
                let defaults =
                    function.defaults.iter().map(|(name, default)| (name.as_str(), default));
                let attributes = &Vec::from_iter(scope.attributes_of(node).chain(defaults));
                let inner = Scope {
                    outer: None,
                    attributes,
                    opset,
                    is_private: true,
                    is_in_function: true,
                    ..scope.inner()
                };
                return self.graph(&function.body, inputs, inner);
            }
            None if inputs.iter().flatten().any(Item::is_masked) => return Err(Stop::NeedsCounts),
            None if operator == "If" => self.branches(node, &inputs, scope)?,
            None if operator == "Loop" => self.counted_or_while(node, &inputs, scope)?,
            None if operator == "Scan" => self.scan(node, &inputs, scope)?,
            None if operators::SEQUENCE_OPERATORS.contains(&operator) => {
                vec![self.of_sequences(node, &inputs, scope)?]
            }
            None => return Err(file.refusal().into()),
        };
        self.labelled(outputs, label)
    }

    fn labelled(&mut self, mut outputs: Vec<Item>, label: &Arc<Label>) -> Walked<Vec<Item>> {
        for output in &mut outputs {
            let folded =
                label_new(output.values_mut(), label).into_iter().filter(|new| new.is_steady);
            self.folded_bytes += folded
                .map(|new| new.shapes[0].iter().product::<usize>() * new.element_type.size())
                .sum::<usize>();
        }
        let most = limits::FOLDED_BYTES + limits::FOLDED_PER_WEIGHT * self.file.bytes;
        within("bytes of folded constants", self.folded_bytes, most, label).map(|()| outputs)
    }

    fn call<'c>(
        &self,
        node: &'c Node,
        inputs: &[Option<Item>],
        scope: &'c Scope<'c>,
    ) -> Walked<Call<'c>> {
        let tensors = inputs
            .iter()
            .map(|input| input.as_ref().map(|item| item.tensor().cloned()).transpose());
        let tensors = tensors.collect::<Checked<_>>().map_err(at(&node.label))?;
        let mut call = Call::new(
            node,
            tensors,
            scope.attributes_of(node),
            scope.opset,
            scope.is_taken.as_ref(),
        );
        if let (Some((random, _)), Some(counter)) = (&self.bindings.noise, &scope.counter) {
            let stream = self.first_stream.wrapping_add(self.nodes as u32);
            // The graph around a model has given it a stream, which now tells the seed apart.
            let seed = random.seed.wrapping_add(u64::from(random.stream) << 32);
            call.noise = Some(Noise { random: Random::new(seed).stream(stream), counter });
        }
        Ok(call)
    }

    fn operator(
        &mut self,
        build: Operator,
        node: &Node,
        inputs: &[Option<Item>],
        scope: &Scope<'_>,
    ) -> Walked<Vec<Value>> {
        let mut call = self.call(node, inputs, scope)?;
        self.answering(&mut call, &node.label, scope, |call| {
            build(call).and_then(|outputs| call.finish().map(|()| outputs))
        })
    }

    /// Builds again with each value that turns out to be needed on the host.
    fn answering<T>(
        &mut self,
        call: &mut Call<'_>,
        label: &Arc<Label>,
        scope: &Scope<'_>,
        build: impl Fn(&Call<'_>) -> Checked<T>,
    ) -> Walked<T> {
        loop {
            match build(call) {
                Err(Problem::NotKnown(needed)) => {
                    call.learn(&needed, |value| self.known(value, label, scope))?
                }
                built => return built.map_err(at(label)),
            }
        }
    }

    /// A value as a constant.
    fn known(&mut self, value: &Value, label: &Arc<Label>, scope: &Scope<'_>) -> Walked<Value> {
        within("elements for the host to read", value.len(), limits::LIST, label)?;
        if let Some(known) = value.known().map_err(at(label))? {
            return Ok(known);
        }
        if value.node.level == 0
            && let Some(answer) = self.answers.next()
        {
            self.has_replayed = true;
            return Ok(answer.clone().into());
        }
        let is_outermost = scope.depth == 0 && !self.has_replayed;
        Err(Stop::Asks(
            Question { value: value.clone(), label: label.clone(), is_outermost, progress: None }
                .into(),
        ))
    }
}

fn within(what: &str, count: usize, limit: usize, label: &Label) -> Walked<()> {
    if count > limit {
        let problem = format!("with it the model has {count} {what}, over the limit of {limit}");
        return Err(at(label)(problem.into()));
    }
    Ok(())
}
