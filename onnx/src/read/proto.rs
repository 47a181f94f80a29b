//! The messages of ONNX's format, with the fields that we read.

use prost::Message;
use prost::bytes::Bytes;

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(bytes = "bytes", tag = 2)]
    pub producer_name: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub producer_version: Bytes,
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = 14)]
    pub metadata: Vec<Entry>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub outputs: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = 9)]
    pub opsets: Vec<Opset>,
    #[prost(string, tag = 10)]
    pub domain: String,
    #[prost(message, repeated, tag = 11)]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = 13)]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    pub weights: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Port>,
    #[prost(bytes = "bytes", repeated, tag = 15)]
    pub sparse_weights: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(bytes = "bytes", tag = 3)]
    pub name: Bytes,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
    #[prost(string, tag = 8)]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, optional, tag = 2)]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub integer: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = 4)]
    pub text: Option<Bytes>,
    #[prost(message, optional, boxed, tag = 5)]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, tag = 8)]
    pub integers: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = 9)]
    pub texts: Vec<Bytes>,
    #[prost(int32, tag = 20)]
    pub kind: i32,
    #[prost(string, tag = 21)]
    pub reference: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element_type: i32,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    /// All narrower types too, and the bits of 16-bit floats.
    #[prost(int32, repeated, tag = 5)]
    pub integers: Vec<i32>,
    #[prost(int64, repeated, tag = 7)]
    pub longs: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "bytes", tag = 9)]
    pub raw: Bytes,
    #[prost(double, repeated, tag = 10)]
    pub doubles: Vec<f64>,
    #[prost(int64, repeated, tag = 11)]
    pub unsigned: Vec<i64>,
    #[prost(message, repeated, tag = 13)]
    pub external: Vec<Entry>,
    #[prost(bool, tag = 14)]
    pub is_external: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Port {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub kind: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, optional, tag = 1)]
    pub tensor: Option<TensorType>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, tag = 1)]
    pub element_type: i32,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = 1)]
    pub axes: Vec<Axis>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Axis {
    #[prost(int64, optional, tag = 1)]
    pub length: Option<i64>,
    #[prost(string, tag = 2)]
    pub name: String,
}
