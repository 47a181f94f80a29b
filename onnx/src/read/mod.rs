//! The first stage: from a file to graphs whose nodes are in order and whose tensors are whole.

mod order;
pub mod proto;
mod tensors;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashSet;

pub use tensors::{Stored, Tensors, element_type_numbered};
pub use vkseq::graph::import::Label;

use vkseq::graph::import::{bail, ensure};

use crate::{Array, Axis, Port, limits};

pub struct File {
    pub graph: Graph,
    /// Of ONNX's own operators.
    pub opset: i64,
    pub producer: String,
    pub metadata: BTreeMap<String, String>,
    /// By the operator that calls each.
    pub functions: BTreeMap<String, Function>,
    /// With those of its data files.
    pub bytes: usize,
    pub data_files: BTreeMap<PathBuf, Bytes>,
    /// The file as it was read, and where from.
    pub contents: Bytes,
    pub path: Option<PathBuf>,
    pub draws_noise: OnceLock<bool>,
    pub is_supported: OnceLock<bool>,
}

pub struct Function {
    pub body: Graph,
    pub opset: Option<i64>,
    pub defaults: Attributes,
}

pub struct Graph {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub weights: Vec<(String, Stored)>,
    pub nodes: Vec<Node>,
}

pub struct Node {
    pub label: Arc<Label>,
    /// An empty name stands for one that is left out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: Attributes,
    /// Whether all that reads its results is a cast to floats of at most 32 bits.
    pub is_cast_to_floats: bool,
}

pub type Attributes = Vec<(String, Attribute)>;

/// A single value is a list of one.
pub enum Attribute {
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Stored),
    Graph(Graph),
    /// To an attribute of the function that the node is in.
    Reference(String),
    Other,
}

/// `path` is where data files are looked for.
pub fn read(bytes: Bytes, path: Option<&Path>) -> Result<File, String> {
    ensure!(
        !bytes.starts_with(b"version https://git-lfs"),
        "is a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"
    );
    ensure!(
        bytes.get(4..8) != Some(b"ORTM"),
        "is in ONNX Runtime's own format, .ort; give the .onnx file that it was made from"
    );
    let tensors = &mut Tensors::new(path, bytes.len());
    let model = proto::Model::decode(bytes.clone())
        .map_err(|cause| format!("is not an ONNX model, or is damaged or cut short: {cause}"))?;
    let graph = graph(model.graph.ok_or("is not an ONNX model: it has no graph")?, tensors, 0)?;
    ensure!(!graph.outputs.is_empty(), "has no outputs");
    let mut functions = BTreeMap::new();
    for proto::Function { name, inputs, outputs, nodes, opsets, domain, defaults, overload } in
        model.functions
    {
        let [inputs, outputs] = [inputs, outputs]
            .map(|names| names.into_iter().map(|name| proto::Port { name, kind: None }).collect());
        let body =
            self::graph(proto::Graph { nodes, inputs, outputs, ..Default::default() }, tensors, 1)?;
        functions.insert(
            operator_name(&domain, &name, &overload),
            Function {
                body,
                opset: own_opset(&opsets)?,
                defaults: attributes(&name, defaults, tensors, 1)?,
            },
        );
    }
    // A model that only calls functions may leave it to them.
    let opset = own_opset(&model.opsets)?
        .or_else(|| functions.values().filter_map(|function| function.opset).max())
        .ok_or("names no version of ONNX's operators; it may be cut short")?;
    Ok(File {
        graph,
        opset,
        producer: format!("{} {}", text(&model.producer_name), text(&model.producer_version))
            .trim()
            .into(),
        metadata: model
            .metadata
            .iter()
            .map(|entry| (text(&entry.key), text(&entry.value)))
            .collect(),
        functions,
        bytes: tensors.bytes,
        data_files: std::mem::take(&mut tensors.files),
        contents: bytes,
        path: path.map(Path::to_owned),
        draws_noise: OnceLock::new(),
        is_supported: OnceLock::new(),
    })
}

/// Of several imports of ONNX's own operators, the highest counts.
fn own_opset(imports: &[proto::Opset]) -> Result<Option<i64>, String> {
    let highest = imports.iter().filter(|own| is_own(&own.domain)).map(|own| own.version).max();
    match highest {
        Some(newer) if newer > limits::OPSET => {
            bail!(
                "has opset {newer}, but vkseq knows those up to {}; export it with an older one",
                limits::OPSET
            )
        }
        _ => Ok(highest),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn is_own(domain: &str) -> bool {
    ["", "ai.onnx"].contains(&domain)
}

fn operator_name(domain: &str, name: &str, overload: &str) -> String {
    let name = if is_own(domain) { name.into() } else { format!("{domain}.{name}") };
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

fn graph(graph: proto::Graph, tensors: &mut Tensors<'_>, depth: usize) -> Result<Graph, String> {
    ensure!(
        depth <= limits::NESTING,
        "has branches {depth} deep, over the limit of {}",
        limits::NESTING
    );
    ensure!(
        graph.nodes.len() <= limits::NODES,
        "has {} nodes, over the limit of {}",
        graph.nodes.len(),
        limits::NODES
    );
    ensure!(
        graph.sparse_weights.is_empty(),
        "has sparse weights, which are not supported; save them dense"
    );
    let mut nodes = Vec::with_capacity(graph.nodes.len());
    for proto::Node { inputs, outputs, name, operator, attributes: own, domain, overload } in
        graph.nodes
    {
        let name = [&text(&name)]
            .into_iter()
            .chain(&outputs)
            .find(|name| !name.is_empty())
            .cloned()
            .unwrap_or_default();
        let attributes = attributes(&name, own, tensors, depth)?;
        let label =
            Arc::new(Label { name, operator: operator_name(&domain, &operator, &overload) });
        nodes.push(Node { label, inputs, outputs, attributes, is_cast_to_floats: false });
    }
    let weights = graph.weights.into_iter().map(|mut tensor| {
        let name = std::mem::take(&mut tensor.name);
        tensors.read(&name, tensor).map(|stored| (name, stored))
    });
    let [inputs, outputs] =
        [graph.inputs, graph.outputs].map(|ports| Vec::from_iter(ports.into_iter().map(port)));
    let results = Vec::from_iter(outputs.iter().map(|port| port.name.as_str()));
    let mut nodes = order::sorted(nodes, &results)?;
    find_casts_to_floats(&mut nodes, &results);
    Ok(Graph { inputs, outputs, weights: weights.collect::<Result<_, _>>()?, nodes })
}

fn find_casts_to_floats(nodes: &mut [Node], results: &[&str]) {
    let others = nodes.iter().filter(|node| !node.casts_to_floats()).flat_map(Node::names_read);
    let read_as_they_are = FxHashSet::from_iter(others.chain(results.iter().copied()));
    let is_cast = |node: &Node| node.outputs.iter().all(|name| !read_as_they_are.contains(&**name));
    let found = Vec::from_iter(nodes.iter().map(is_cast));
    nodes.iter_mut().zip(found).for_each(|(node, is_cast)| node.is_cast_to_floats = is_cast);
}

fn port(port: proto::Port) -> Port {
    let tensor = port.kind.and_then(|kind| kind.tensor).unwrap_or_default();
    // Some exporters write an open length as -1 or 0, and some name every one "?".
    let axis = |axis: proto::Axis| match axis.length.map(usize::try_from) {
        Some(Ok(length @ 1..)) => Axis::Fixed(length),
        _ if ["", "?", "None"].contains(&axis.name.as_str()) => Axis::Open,
        _ => Axis::Named(axis.name),
    };
    Port {
        name: port.name,
        element_type: element_type_numbered(tensor.element_type.into()).ok(),
        shape: tensor.shape.map(|shape| shape.axes.into_iter().map(axis).collect()),
        has_default: false,
    }
}

fn attributes(
    node: &str,
    all: Vec<proto::Attribute>,
    tensors: &mut Tensors<'_>,
    depth: usize,
) -> Result<Attributes, String> {
    let attribute = |own: proto::Attribute| {
        // By the numbers of `AttributeType`. A writer may leave out a value that is zero, or an old one the type.
        let value = match (own.kind, own.tensor, own.graph) {
            _ if !own.reference.is_empty() => Attribute::Reference(own.reference),
            (_, Some(tensor), _) => Attribute::Tensor(tensors.read(node, *tensor)?),
            (_, _, Some(inner)) => Attribute::Graph(graph(*inner, tensors, depth + 1)?),
            (kind, ..) if kind == 1 || (kind == 0 && own.float.is_some()) => {
                Attribute::Floats(vec![own.float.unwrap_or(0.0)])
            }
            (kind, ..) if kind == 2 || (kind == 0 && own.integer.is_some()) => {
                Attribute::Integers(vec![own.integer.unwrap_or(0)])
            }
            (kind, ..) if kind == 3 || (kind == 0 && own.text.is_some()) => {
                Attribute::Texts(vec![text(&own.text.unwrap_or_default())])
            }
            (6, ..) => Attribute::Floats(own.floats),
            (7, ..) => Attribute::Integers(own.integers),
            (8, ..) => Attribute::Texts(own.texts.iter().map(|own| text(own)).collect()),
            _ => Attribute::Other,
        };
        Ok((own.name, value))
    };
    all.into_iter().map(attribute).collect()
}

impl Node {
    /// Its output and its tensor, if it is a plain `Constant`.
    pub fn constant(&self) -> Option<(&String, &Stored)> {
        match (&self.inputs[..], &self.outputs[..], &self.attributes[..]) {
            ([], [output], [(name, Attribute::Tensor(stored))])
                if name == "value" && self.label.operator == "Constant" =>
            {
                Some((output, stored))
            }
            _ => None,
        }
    }

    pub fn branches(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().filter_map(|(_, own)| {
            if let Attribute::Graph(graph) = own { Some(graph) } else { None }
        })
    }

    fn casts_to_floats(&self) -> bool {
        let is_float =
            |to| element_type_numbered(to).is_ok_and(|own| own.is_float() && own.size() <= 4);
        self.label.operator == "Cast"
            && self.attributes.iter().any(|(name, own)| {
                name == "to"
                    && matches!(own, Attribute::Integers(to) if to.iter().copied().all(is_float))
            })
    }

    /// Its inputs, and what its branches take from outside.
    pub fn names_read(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.inputs.iter().map(String::as_str));
        for graph in self.branches() {
            let own = graph
                .nodes
                .iter()
                .flat_map(|node| &node.outputs)
                .chain(graph.weights.iter().map(|(name, _)| name))
                .chain(graph.inputs.iter().map(|port| &port.name));
            let own = FxHashSet::from_iter(own.map(String::as_str));
            let read = graph
                .nodes
                .iter()
                .flat_map(Self::names_read)
                .chain(graph.outputs.iter().map(|port| port.name.as_str()));
            names.extend(read.filter(|name| !own.contains(name)));
        }
        names
    }
}

impl Graph {
    /// Its weights and the tensors of its `Constant` nodes, and those of its branches.
    pub fn all_stored(&self) -> Vec<(&str, &Array)> {
        let constants = self.nodes.iter().filter_map(Node::constant);
        let here = self.weights.iter().map(|(name, stored)| (name, stored)).chain(constants);
        let here =
            here.filter_map(|(name, stored)| Some((name.as_str(), stored.as_ref().ok()?.array()?)));
        here.chain(self.nodes.iter().flat_map(Node::branches).flat_map(Self::all_stored)).collect()
    }

    /// Those of its branches too.
    pub fn all_nodes(&self) -> Vec<&Node> {
        self.nodes
            .iter()
            .flat_map(|node| [node].into_iter().chain(node.branches().flat_map(Self::all_nodes)))
            .collect()
    }
}
