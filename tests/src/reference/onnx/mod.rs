//! ONNX's operators as their specification defines them, an element at a time.

mod attention;
mod elements;
mod fused;
mod images;
mod lanes;
mod mixers;
mod moves;
mod products;
mod quantised;
mod recurrent;
mod typed;
mod windows;

use std::collections::HashMap;

use prost::Message as _;
pub use typed::{Number, Typed, number_of};

use crate::onnx::{Graph, Message};

#[derive(Clone, prost::Message)]
struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    integer: Option<i64>,
    #[prost(string, tag = 4)]
    word: String,
    #[prost(int64, repeated, tag = 8)]
    integers: Vec<i64>,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    operator: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    attributes: Vec<Message>,
}

impl Node {
    pub fn new(operator: &str, inputs: &[&str], outputs: &[&str], attributes: &[Message]) -> Self {
        let [inputs, outputs] =
            [inputs, outputs].map(|names| names.iter().map(|&name| name.into()).collect());
        Self {
            operator: operator.replace('/', "."),
            inputs,
            outputs,
            attributes: attributes.to_vec(),
        }
    }
}

/// All values of a graph by name, from those of its inputs.
pub fn evaluate(
    graph: &Graph,
    inputs: impl IntoIterator<Item = (String, Typed)>,
) -> HashMap<String, Typed> {
    let mut values = HashMap::<_, _>::from_iter(graph.weights.iter().cloned().chain(inputs));
    for (node, _) in &graph.nodes {
        let decoded = |own: &Message| Attribute::decode(&own.0[..]).expect("it is an attribute");
        let call = Call {
            operator: &node.operator,
            inputs: node.inputs.iter().map(|name| values.get(name)).collect(),
            attributes: node.attributes.iter().map(decoded).collect(),
            outputs: node.outputs.len(),
        };
        let results = call.results();
        values.extend(node.outputs.iter().cloned().zip(results));
    }
    values
}

struct Call<'a> {
    operator: &'a str,
    inputs: Vec<Option<&'a Typed>>,
    attributes: Vec<Attribute>,
    outputs: usize,
}

impl Call<'_> {
    fn results(&self) -> Vec<Typed> {
        let families = [
            attention::apply,
            elements::apply,
            fused::apply,
            images::apply,
            lanes::apply,
            mixers::apply,
            moves::apply,
            products::apply,
            quantised::apply,
            recurrent::apply,
            windows::apply,
        ];
        let results = families.iter().find_map(|apply| apply(self));
        results.unwrap_or_else(|| panic!("{} has no reference", self.operator))
    }

    /// Another operator with the same attributes.
    fn then(&self, operator: &str, inputs: &[Option<&Typed>]) -> Typed {
        let attributes = self.attributes.clone();
        Call { operator, inputs: inputs.to_vec(), attributes, outputs: 1 }.results().remove(0)
    }

    fn optional(&self, number: usize) -> Option<&Typed> {
        *self.inputs.get(number)?
    }

    fn input(&self, number: usize) -> &Typed {
        self.optional(number).unwrap_or_else(|| panic!("{} lacks input {number}", self.operator))
    }

    fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|own| own.name == name)
    }

    fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).and_then(|own| own.integer).unwrap_or(default)
    }

    fn flag(&self, name: &str) -> bool {
        self.integer(name, 0) != 0
    }

    fn float(&self, name: &str, default: f32) -> f64 {
        self.attribute(name).and_then(|own| own.float).unwrap_or(default).into()
    }

    fn word(&self, name: &str) -> &str {
        self.attribute(name).map_or("", |own| &own.word)
    }

    /// The attribute `axis`, of the first input.
    fn axis(&self, default: i64) -> usize {
        typed::place(self.integer("axis", default).into(), self.input(0).shape().len())
    }

    /// An attribute's integers, or else an input's.
    fn list(&self, name: &str, input: usize) -> Option<Vec<i128>> {
        let of_attribute =
            self.attribute(name).map(|own| own.integers.iter().map(|&own| own.into()).collect());
        of_attribute.or_else(|| Some(self.optional(input)?.array.map(Number::whole).values))
    }

    /// Likewise, where they are lengths or axes among so many.
    fn places(&self, name: &str, input: usize, count: usize) -> Option<Vec<usize>> {
        Some(self.list(name, input)?.into_iter().map(|own| typed::place(own, count)).collect())
    }

    fn number(&self, input: usize) -> Option<Number> {
        Some(self.optional(input)?.array.values[0])
    }
}
