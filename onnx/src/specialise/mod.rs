//! The second stage: walks a model's nodes once with concrete shapes, and lets each operator build its primitives.

mod branches;
mod doubles;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use doubles::check_doubles;

use vkseq::graph::import::{Problem, Value, in_order, label_new};

use crate::operators::Call;
use crate::read::{Attribute, File, Graph, Label, Node};
use crate::{Error, Result, limits, operators};

/// The values that have a name within one graph, and the graph around it.
struct Scope<'a> {
    /// An input that a function's caller left out has none.
    values: FxHashMap<&'a str, Result<Option<Value>, String>>,
    outer: Option<&'a Scope<'a>>,
    /// Of the function that it is in.
    attributes: &'a [(&'a str, &'a Attribute)],
    opset: i64,
    /// Within branches that the device chooses: whether it chooses them all.
    is_taken: Option<Value>,
    /// Names within a function are its own.
    is_in_function: bool,
    depth: usize,
}

/// What stands in for a model's own values, and which of them are asked for.
#[derive(Default)]
pub struct Bindings<'a> {
    /// For each of its inputs. One that has none takes its default.
    pub inputs: Vec<Option<Value>>,
    /// In place of stored tensors, by their names.
    pub weights: FxHashMap<&'a str, Value>,
    /// Inner values to give after the outputs.
    pub inner: Vec<&'a str>,
}

struct Walk<'a> {
    file: &'a File,
    bindings: &'a Bindings<'a>,
    inner: Vec<Option<Value>>,
    nodes: usize,
    folded_bytes: usize,
}

/// The model's outputs, and then the inner values that are asked for.
pub fn specialise(file: &File, bindings: &Bindings<'_>) -> Result<Vec<Value>> {
    let inner = vec![None; bindings.inner.len()];
    let mut walk = Walk { file, bindings, inner, nodes: 0, folded_bytes: 0 };
    let scope = Scope {
        values: FxHashMap::default(),
        outer: None,
        attributes: &[],
        opset: file.opset,
        is_taken: None,
        is_in_function: false,
        depth: 0,
    };
    let outputs = walk.graph(&file.graph, &bindings.inputs, scope)?;
    let declared = file.graph.outputs.iter().zip(outputs).map(|(port, output)| {
        output
            .cast(port.element_type.unwrap_or(output.element_type()))
            .map_err(Error::about(&port.name))
    });
    let inner = bindings.inner.iter().zip(walk.inner).map(|(name, value)| {
        value.ok_or_else(|| {
            Error::argument(name, "is no value that the model always computes from these inputs")
        })
    });
    declared.chain(inner).collect()
}

impl File {
    fn supports(&self, operator: &str) -> bool {
        operator == "If"
            || operators::named(operator).is_some()
            || self.functions.contains_key(operator)
    }

    /// How often each operator occurs, in branches and functions too.
    pub fn operators(&self) -> BTreeMap<&str, usize> {
        let (mut counts, mut graphs) = (BTreeMap::new(), vec![&self.graph]);
        while let Some(graph) = graphs.pop() {
            for operator in graph.all_nodes().into_iter().map(|node| node.label.operator.as_str()) {
                let count = counts.entry(operator).or_insert(0);
                graphs.extend(
                    self.functions
                        .get(operator)
                        .filter(|_| *count == 0)
                        .map(|function| &function.body),
                );
                *count += 1;
            }
        }
        counts
    }

    pub fn unsupported(&self) -> Vec<&str> {
        self.operators().into_keys().filter(|operator| !self.supports(operator)).collect()
    }

    /// An operator in a branch matters only if that is taken.
    pub fn check_operators(&self) -> Result<()> {
        if self.graph.nodes.iter().all(|node| self.supports(&node.label.operator)) {
            Ok(())
        } else {
            Err(self.refusal())
        }
    }

    fn refusal(&self) -> Error {
        Error::Unsupported(self.unsupported().into_iter().map(String::from).collect())
    }
}

impl Scope<'_> {
    fn inner(&self) -> Scope<'_> {
        let (values, is_taken) = (FxHashMap::default(), self.is_taken.clone());
        Scope { values, outer: Some(self), is_taken, depth: self.depth + 1, ..*self }
    }

    /// A branch that the device does not take passes back no gradient, not even NaN.
    fn gated(&self, value: &Value) -> Result<Option<Value>, String> {
        let gated =
            self.is_taken.as_ref().map_or(Ok(value.clone()), |is_taken| value.gated(is_taken));
        gated.map(Some).map_err(|problem| problem.to_string())
    }

    fn get(&self, name: &str) -> Result<Option<Value>, String> {
        match (self.values.get(name), self.outer) {
            _ if name.is_empty() => Ok(None),
            (Some(value), _) => value.clone(),
            (None, Some(outer)) => outer.get(name)?.map_or(Ok(None), |value| self.gated(&value)),
            (None, None) => Err(format!("nothing in the model gives `{name}`")),
        }
    }

    /// A reference that the function's caller left out is no attribute.
    fn attributes_of<'a>(&'a self, node: &'a Node) -> Vec<(&'a str, &'a Attribute)> {
        let resolved = node.attributes.iter().filter_map(|(name, own)| match own {
            Attribute::Reference(wanted) => self
                .attributes
                .iter()
                .find(|(given, _)| given == wanted)
                .map(|given| (name.as_str(), given.1)),
            _ => Some((name.as_str(), own)),
        });
        resolved.collect()
    }
}

impl Walk<'_> {
    fn graph<'a>(
        &mut self,
        graph: &'a Graph,
        inputs: &[Option<Value>],
        mut scope: Scope<'a>,
    ) -> Result<Vec<Value>> {
        let bindings = self.bindings;
        let weights = graph.weights.iter().map(|(name, stored)| {
            (
                name.as_str(),
                stored.clone().and_then(|array| self.stored(name, array.into(), &scope)),
            )
        });
        let weights = Vec::from_iter(weights);
        let left_out = graph.inputs.iter().map(|port| (port.name.as_str(), Ok(None)));
        let given = graph.inputs.iter().zip(inputs).filter(|(_, value)| value.is_some());
        let given = given.map(|(port, value)| (port.name.as_str(), Ok(value.clone())));
        // An input's default stands in for one that is left out.
        scope.values.extend(left_out.chain(weights).chain(given));
        for node in &graph.nodes {
            let inputs = node.inputs.iter().map(|name| scope.get(name));
            let inputs = inputs
                .collect::<Result<_, _>>()
                .map_err(|problem| self.error(&node.label, problem.into()))?;
            let outputs = self.node(node, inputs, &scope)?;
            let Label { name, operator } = &*node.label;
            let lacking =
                node.outputs[outputs.len().min(node.outputs.len())..].iter().map(|output| {
                    Err(format!(
                        "the output `{output}` of node `{name}` ({operator}) is not supported"
                    ))
                });
            let outputs =
                node.outputs.iter().zip(outputs).map(|(name, output)| match &**operator {
                    "Constant" => self.stored(name, output, &scope),
                    _ => Ok(Some(output)),
                });
            let outputs = Vec::from_iter(outputs.chain(lacking));
            scope.values.extend(node.outputs.iter().map(String::as_str).zip(outputs));
        }
        if scope.is_taken.is_none() && !scope.is_in_function {
            for (name, found) in bindings.inner.iter().zip(&mut self.inner) {
                if let Some(Ok(Some(value))) = scope.values.get(name) {
                    *found = Some(value.clone());
                }
            }
        }
        graph
            .outputs
            .iter()
            .map(|port| {
                let value =
                    scope.get(&port.name).and_then(|own| own.ok_or("it is left out".into()));
                value.map_err(|problem| {
                    Error::argument(&port.name, format!("is an output, but {problem}"))
                })
            })
            .collect()
    }

    /// A stored tensor, or the parameter that stands in for it.
    fn stored(
        &self,
        name: &str,
        stored: Value,
        scope: &Scope<'_>,
    ) -> Result<Option<Value>, String> {
        let Some(weight) = self.bindings.weights.get(name).filter(|_| !scope.is_in_function) else {
            return Ok(Some(stored));
        };
        scope.gated(&weight.cast(stored.element_type()).map_err(|problem| problem.to_string())?)
    }

    fn node(
        &mut self,
        node: &Node,
        inputs: Vec<Option<Value>>,
        scope: &Scope<'_>,
    ) -> Result<Vec<Value>> {
        let (file, label, operator) = (self.file, &node.label, node.label.operator.as_str());
        self.nodes += 1;
        self.within("nodes", self.nodes, limits::NODES, label)?;
        self.within("levels of branches and functions", scope.depth, limits::NESTING, label)?;
        let call = Call::new(
            node,
            inputs,
            scope.attributes_of(node),
            scope.opset,
            scope.is_taken.as_ref(),
        );
        if let Some(build) = operators::named(operator) {
            let outputs = build(&call)
                .and_then(|outputs| call.finish().map(|()| outputs))
                .map_err(|problem| self.error(label, problem))?;
            let folded = label_new(&outputs, label).into_iter().filter(|new| new.is_steady);
            self.folded_bytes += folded
                .map(|new| new.shapes[0].iter().product::<usize>() * new.element_type.size())
                .sum::<usize>();
            self.within(
                "bytes of folded constants",
                self.folded_bytes,
                limits::FOLDED_BYTES + limits::FOLDED_PER_WEIGHT * file.bytes,
                label,
            )?;
            Ok(outputs)
        } else if operator == "If" {
            call.check_inputs(1).map_err(|problem| self.error(label, problem))?;
            self.branches(&call, label, scope)
        } else if let Some(function) = file.functions.get(operator) {
            call.check_inputs(function.body.inputs.len())
                .map_err(|problem| self.error(label, problem))?;
            let opset = function.opset.unwrap_or(scope.opset);
            let defaults = function.defaults.iter().map(|(name, own)| (name.as_str(), own));
            let attributes = &Vec::from_iter(scope.attributes_of(node).into_iter().chain(defaults));
            self.graph(
                &function.body,
                call.inputs(),
                Scope { outer: None, attributes, opset, is_in_function: true, ..scope.inner() },
            )
        } else {
            Err(file.refusal())
        }
    }

    fn within(&self, what: &str, count: usize, limit: usize, label: &Label) -> Result<()> {
        if count > limit {
            return Err(self.error(
                label,
                format!("with it the model has {count} {what}, over the limit of {limit}").into(),
            ));
        }
        Ok(())
    }

    fn error(&self, label: &Label, problem: Problem) -> Error {
        let (node, operator) = (label.name.clone(), label.operator.clone());
        match problem {
            Problem::Invalid(problem) => Error::Node { node, operator, problem },
            Problem::NotKnown(value) if value.node.is_steady => {
                Error::Node { node, operator, problem: "takes a shape, an axis or a branch from a value that only the device can compute".into() }
            }
            Problem::NotKnown(value) => {
                let sources = in_order(std::slice::from_ref(&value), |node| !node.is_steady);
                let is_source = |given: &Value| sources.iter().any(|node| Rc::ptr_eq(node, &given.node));
                let inputs = self.file.graph.inputs.iter().map(|port| port.name.as_str()).zip(&self.bindings.inputs);
                let inputs = inputs.filter_map(|(name, given)| Some((name, given.as_ref()?)));
                let weights = self.bindings.weights.iter().map(|(&name, weight)| (name, weight));
                let names = inputs.chain(weights).filter(|(_, given)| is_source(given)).map(|(name, _)| name.into());
                Error::DependsOnData { node, operator, inputs: names.collect() }
            }
        }
    }
}
