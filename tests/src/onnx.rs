//! Writes ONNX files field by field, so that they can be as odd as other programs make them.

use prost::encoding::{WireType, encode_key, encode_varint};
use vkseq_onnx::ElementType;

use crate::Array;
use crate::reference::onnx::{Node, Typed, number_of};

/// ONNX's numbers for types.
pub const FLOAT: i64 = 1;
#[allow(missing_docs)]
pub const INT64: i64 = 7;
#[allow(missing_docs)]
pub const BOOL: i64 = 9;

/// A protobuf message in the making.
#[derive(Clone, Debug, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    /// With a text, bytes or a message.
    #[must_use]
    pub fn with(mut self, tag: u32, bytes: impl AsRef<[u8]>) -> Self {
        encode_key(tag, WireType::LengthDelimited, &mut self.0);
        encode_varint(bytes.as_ref().len() as u64, &mut self.0);
        self.0.extend(bytes.as_ref());
        self
    }

    /// With each of these in a field of its own.
    #[must_use]
    pub fn with_numbers(mut self, tag: u32, numbers: impl IntoIterator<Item = i64>) -> Self {
        numbers
            .into_iter()
            .for_each(|number| prost::encoding::int64::encode(tag, &number, &mut self.0));
        self
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// An attribute with one integer.
pub fn integer(name: &str, value: i64) -> Message {
    Message::default().with(1, name).with_numbers(3, [value]).with_numbers(20, [2])
}

/// An attribute with a list of integers.
pub fn integers(name: &str, values: &[i64]) -> Message {
    Message::default().with(1, name).with_numbers(8, values.iter().copied()).with_numbers(20, [7])
}

/// An attribute with one float.
pub fn float(name: &str, value: f32) -> Message {
    let mut message = Message::default().with(1, name).with_numbers(20, [1]);
    prost::encoding::float::encode(2, &value, &mut message.0);
    message
}

/// An attribute with a branch.
pub fn branch(name: &str, graph: &Graph) -> Message {
    Message::default().with(1, name).with(6, &graph.message).with_numbers(20, [5])
}

/// An attribute with a word.
pub fn word(name: &str, value: &str) -> Message {
    Message::default().with(1, name).with(4, value).with_numbers(20, [3])
}

/// A tensor that has no data yet.
pub fn tensor(name: &str, element_type: i64, shape: &[usize]) -> Message {
    Message::default()
        .with(8, name)
        .with_numbers(2, [element_type])
        .with_numbers(1, shape.iter().map(|&extent| extent as i64))
}

/// A graph. Each method that adds a value gives its name.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    /// What has been added so far.
    pub message: Message,
    /// Functions and metadata.
    pub rest_of_model: Message,
    pub(crate) nodes: Vec<(Node, Message)>,
    pub(crate) weights: Vec<(String, Typed)>,
    prefix: String,
    names: usize,
}

impl Graph {
    /// Adds a field of the graph's.
    pub fn add(&mut self, tag: u32, field: Message) {
        self.message = std::mem::take(&mut self.message).with(tag, field);
    }

    /// An empty one whose names are none of this one's, for a branch.
    pub fn inner(&mut self) -> Self {
        Self { prefix: format!("{}_", self.name()), ..Self::default() }
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("{}v{}", self.prefix, self.names)
    }

    /// An axis is a number, a name, or empty if it is open.
    pub fn typed_input(&mut self, name: &str, element_type: i64, axes: &[impl ToString]) -> String {
        let axis = |own: String| {
            own.parse().map_or_else(
                |_| Message::default().with(2, &own),
                |length| Message::default().with_numbers(1, [length]),
            )
        };
        let shape =
            axes.iter().fold(Message::default(), |shape, own| shape.with(1, axis(own.to_string())));
        let kind = Message::default()
            .with(1, Message::default().with_numbers(1, [element_type]).with(2, shape));
        self.add(11, Message::default().with(1, name).with(2, kind));
        name.into()
    }

    /// Of f32.
    pub fn input(&mut self, name: &str, axes: &[impl ToString]) -> String {
        self.typed_input(name, FLOAT, axes)
    }

    /// With no declared type.
    pub fn output(&mut self, name: &str, value: &str) {
        self.named_node("", "Identity", &[value], &[name], &[]);
        self.add(12, Message::default().with(1, name));
    }

    /// Of any type.
    pub fn constant(&mut self, values: &Typed) -> String {
        let name = self.name();
        self.named_constant(&name, values);
        name
    }

    /// With the name of an input, it is that one's default.
    pub fn named_constant(&mut self, name: &str, values: &Typed) {
        self.add(
            5,
            tensor(name, number_of(values.element_type), values.shape()).with(9, values.bytes()),
        );
        self.weights.push((name.into(), values.clone()));
    }

    /// Of f32.
    pub fn weight(&mut self, values: &Array) -> String {
        self.constant(&Typed::floats(ElementType::F32, values).rounded())
    }

    /// One f32.
    pub fn number(&mut self, value: f64) -> String {
        self.weight(&Array::full(&[], value))
    }

    /// Of i64.
    pub fn ids(&mut self, shape: &[usize], values: &[i64]) -> String {
        let name = self.name();
        self.add(5, tensor(&name, INT64, shape).with_numbers(7, values.iter().copied()));
        self.weights.push((name.clone(), Typed::integers(ElementType::I64, shape, values)));
        name
    }

    /// Of i64, with one axis.
    pub fn list(&mut self, values: &[i64]) -> String {
        self.ids(&[values.len()], values)
    }

    /// `operator` may begin with a domain and a slash.
    pub fn named_node(
        &mut self,
        name: &str,
        operator: &str,
        inputs: &[&str],
        outputs: &[&str],
        attributes: &[Message],
    ) {
        let for_reference = Node::new(operator, inputs, outputs, attributes);
        let (domain, operator) = operator.split_once('/').unwrap_or(("", operator));
        let node = inputs.iter().fold(
            Message::default().with(3, name).with(4, operator).with(7, domain),
            |node, input| node.with(1, input),
        );
        let node = outputs.iter().fold(node, |node, output| node.with(2, output));
        let node = attributes.iter().fold(node, |node, attribute| node.with(5, attribute));
        self.add(1, node.clone());
        self.nodes.push((for_reference, node));
    }

    /// For the body of a function.
    pub fn node_messages(&self) -> impl Iterator<Item = &Message> {
        self.nodes.iter().map(|(_, message)| message)
    }

    /// One with several outputs.
    pub fn node_of<const N: usize>(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: &[Message],
    ) -> [String; N] {
        let outputs = [(); N].map(|()| self.name());
        self.named_node("", operator, inputs, &outputs.each_ref().map(String::as_str), attributes);
        outputs
    }

    /// One with attributes.
    pub fn node(&mut self, operator: &str, inputs: &[&str], attributes: &[Message]) -> String {
        let [output] = self.node_of(operator, inputs, attributes);
        output
    }

    /// From a formula in prefix notation, such as `Mul x Sigmoid x`. `$0` is the first of `values`, and a number is a constant.
    pub fn formula(&mut self, text: &str, values: &[&str]) -> String {
        let mut stack = Vec::<String>::new();
        for word in text.split(' ').rev() {
            let value = if let Some(number) =
                word.strip_prefix('$').and_then(|own| own.parse::<usize>().ok())
            {
                values[number].into()
            } else if let Ok(number) = word.parse() {
                self.number(number)
            } else if word.starts_with(char::is_uppercase) {
                let count = if ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "MatMul", "PRelu"]
                    .contains(&word)
                {
                    2
                } else {
                    1
                };
                let operands = stack.split_off(stack.len() - count);
                self.node(word, &Vec::from_iter(operands.iter().rev().map(String::as_str)), &[])
            } else {
                word.into()
            };
            stack.push(value);
        }
        stack.concat()
    }

    /// The contents of a file.
    pub fn model(&self, opset: i64) -> Vec<u8> {
        let opsets = Message::default().with_numbers(2, [opset]);
        [
            Message::default().with_numbers(1, [9]).with(7, &self.message).with(8, opsets).0,
            self.rest_of_model.0.clone(),
        ]
        .concat()
    }
}
