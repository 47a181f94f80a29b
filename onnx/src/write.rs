//! Writes a model's file again with other weights. All else keeps its bytes, also the fields that we do not know.

use prost::Message;
use prost::bytes::{Buf, Bytes};
use prost::encoding::{self, DecodeContext, WireType};
use rustc_hash::FxHashMap;
use vkseq::graph::import::ensure;

use crate::Array;
use crate::read::{File, Tensors, proto};

/// The messages that lead to a tensor.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
}

impl Kind {
    /// That of the field with this tag, as `proto` has them.
    fn of_field(self, tag: u32) -> Option<Self> {
        Some(match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph, 5) | (Self::Attribute, 5) => Self::Tensor,
            _ => return None,
        })
    }
}

type Weights<'a> = FxHashMap<&'a str, Array>;

/// Tensors that were in data files are in the new file itself.
pub fn write(file: &File, weights: &Weights<'_>) -> Result<Vec<u8>, String> {
    let mut tensors = Tensors::new(file.path.as_deref(), 0);
    tensors.files = file.data_files.clone();
    let bytes = message(Kind::Model, file.contents.clone(), None, weights, &mut tensors)?;
    ensure!(
        i32::try_from(bytes.len()).is_ok(),
        "would have {} bytes, but an ONNX file holds under 2 GiB",
        bytes.len()
    );
    Ok(bytes)
}

/// `constant` is the output of the `Constant` node that the message is in.
fn message(
    kind: Kind,
    mut rest: Bytes,
    constant: Option<&str>,
    weights: &Weights<'_>,
    tensors: &mut Tensors<'_>,
) -> Result<Vec<u8>, String> {
    let node = (kind == Kind::Node)
        .then(|| proto::Node::decode(rest.clone()))
        .transpose()
        .map_err(text)?;
    let constant = match &node {
        Some(node) => {
            node.outputs.first().filter(|_| node.operator == "Constant").map(String::as_str)
        }
        None => constant,
    };
    let none = &Weights::default();
    let weights = if kind == Kind::Function { none } else { weights };
    let mut written = Vec::with_capacity(rest.len());
    while rest.has_remaining() {
        let start = rest.clone();
        let (tag, wire) = encoding::decode_key(&mut rest).map_err(text)?;
        let Some(inner) = kind.of_field(tag).filter(|_| wire == WireType::LengthDelimited) else {
            encoding::skip_field(wire, tag, &mut rest, DecodeContext::default()).map_err(text)?;
            written.extend_from_slice(&start[..start.len() - rest.len()]);
            continue;
        };
        let mut old = Bytes::new();
        encoding::bytes::merge(wire, &mut old, &mut rest, DecodeContext::default())
            .map_err(text)?;
        let new = match inner {
            Kind::Tensor if kind == Kind::Attribute => {
                tensor(old, |_| weights.get(constant?), tensors)?
            }
            Kind::Tensor => tensor(old, |name| weights.get(name), tensors)?,
            _ => message(inner, old, constant, weights, tensors)?,
        };
        encoding::bytes::encode(tag, &new, &mut written);
    }
    Ok(written)
}

fn tensor<'w>(
    old: Bytes,
    new: impl Fn(&str) -> Option<&'w Array>,
    tensors: &mut Tensors<'_>,
) -> Result<Vec<u8>, String> {
    let stored = proto::Tensor::decode(old.clone()).map_err(text)?;
    let array = match new(&stored.name) {
        Some(array) => array.clone(),
        None if stored.is_external => {
            tensors.read(&stored.name, stored.clone())??.array().expect("it is stored").clone()
        }
        None => return Ok(old.into()),
    };
    let proto::Tensor { name, shape, element_type, .. } = stored;
    let raw = Bytes::copy_from_slice(array.bytes());
    Ok(proto::Tensor { name, shape, element_type, raw, ..Default::default() }.encode_to_vec())
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
