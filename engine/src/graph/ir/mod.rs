//! The graph of primitives that operators build, with concrete shapes.
//!
//! A [`Value`] is a strided view of a node's result, so reshapes, transposes and slices are no nodes at all.
//! A small node whose inputs are constants is computed as it is built, if `fold` knows how. Values hold their
//! nodes, so what no output needs goes by itself.

mod attention;
mod build;
mod composite;
mod fold;
mod function;
mod layer;
mod loops;
mod matrix_state;
mod noise;
mod primitive;
mod problem;
mod rewrite;
mod steady;
mod unview;
mod views;

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub use build::Operand;
use fold::Effort;
pub use function::Function;
pub use layer::{Layer, LayerInputs};
pub use loops::{Lifted, Loop, LoopRole, Tracer};
pub use primitive::Primitive;
pub use problem::{Checked, Label, Problem, bail, ensure};
pub use rewrite::{Replaced, rebuilt, renewed, substituted, with_inputs_for};
pub(crate) use steady::{Memo, Origin};

pub use crate::layout::Layout;

use crate::graph::element::Number;
use crate::graph::{Array, ElementType};
use crate::layout::Axes;
use crate::limits;

/// Weights keep their digits and their range in f16 if the largest of them has a size in here.
pub const LARGEST_F16_WEIGHT: RangeInclusive<f64> = 1e-3..=65_504.0;

pub struct Node {
    pub primitive: Primitive,
    pub inputs: Vec<Value>,
    /// Of all its results, unless it is a loop.
    pub element_type: ElementType,
    /// Of each result.
    pub shapes: SmallVec<[Axes<usize>; 1]>,
    /// Whether it depends on no input of the graph.
    pub is_steady: bool,
    /// Of the call, or the model's node, that it comes from.
    pub label: OnceLock<Arc<Label>>,
    /// Of the innermost loop in the making whose steps it differs between, or else 0.
    pub level: u64,
    origin: OnceLock<Origin>,
}

pub type NodeId = *const Node;

#[derive(Clone)]
pub struct Value {
    pub node: Arc<Node>,
    pub result: usize,
    /// Over that result, as if it were dense.
    pub layout: Layout,
}

impl Node {
    fn new(
        primitive: Primitive,
        inputs: Vec<Value>,
        element_type: ElementType,
        shapes: &[impl AsRef<[usize]>],
    ) -> Self {
        let is_steady = !matches!(primitive, Primitive::Input(_))
            && inputs.iter().all(|input| input.node.is_steady);
        let level = inputs.iter().map(|input| input.node.level).max().unwrap_or(0);
        let shapes = shapes.iter().map(|shape| Axes::from_slice(shape.as_ref())).collect();
        let (label, origin) = Default::default();
        Self { primitive, inputs, element_type, shapes, is_steady, label, level, origin }
    }

    /// All its results, as they are.
    pub fn values(
        primitive: Primitive,
        inputs: Vec<Value>,
        element_type: ElementType,
        shapes: &[impl AsRef<[usize]>],
    ) -> Vec<Value> {
        let node = Arc::new(Self::new(primitive, inputs, element_type, shapes));
        (0..node.shapes.len()).map(|result| Value::whole(&node, result)).collect()
    }

    pub fn type_of(&self, result: usize) -> ElementType {
        if let Primitive::Loop(body) = &self.primitive {
            body.type_of(result)
        } else {
            self.element_type
        }
    }

    /// The same of other inputs, of the same shapes and types.
    pub fn with_inputs(&self, inputs: Vec<Value>) -> Vec<Value> {
        Self::values(self.primitive.clone(), inputs, self.element_type, &self.shapes)
    }
}

impl Drop for Node {
    /// A long chain would overflow the stack if each node dropped its inputs itself.
    fn drop(&mut self) {
        let (mut inputs, mut waiting) = (std::mem::take(&mut self.inputs), Vec::new());
        while let Some(mut value) = inputs.pop().or_else(|| waiting.pop()) {
            if let Some(orphan) =
                Arc::get_mut(&mut value.node).filter(|orphan| !orphan.inputs.is_empty())
            {
                waiting.append(&mut std::mem::replace(
                    &mut inputs,
                    std::mem::take(&mut orphan.inputs),
                ));
            }
        }
    }
}

/// The nodes that values depend on, each after its inputs. It stays out of those that `enters` refuses.
pub fn in_order(values: &[Value], enters: impl Fn(&Node) -> bool) -> Vec<&Arc<Node>> {
    in_order_by(values, |node| enters(node).then_some(&node.inputs[..]))
}

/// Likewise, where `inputs` says what a node depends on.
pub fn in_order_by<'a>(
    values: &'a [Value],
    inputs: impl Fn(&'a Arc<Node>) -> Option<&'a [Value]>,
) -> Vec<&'a Arc<Node>> {
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    let mut stack = Vec::from_iter(values.iter().rev().map(|value| (&value.node, false)));
    while let Some((node, has_inputs)) = stack.pop() {
        if has_inputs {
            order.push(node);
        } else if let Some(inputs) = inputs(node).filter(|_| seen.insert(Arc::as_ptr(node))) {
            stack.push((node, true));
            stack.extend(inputs.iter().rev().map(|input| (&input.node, false)));
        }
    }
    order
}

/// Gives a label to the nodes under these values that have none yet, and returns them.
pub fn label_new<'a>(values: &'a [Value], label: &Arc<Label>) -> SmallVec<[&'a Arc<Node>; 8]> {
    let claims = |value: &&Value| {
        value.node.label.get().is_none() && value.node.label.set(label.clone()).is_ok()
    };
    let mut new =
        SmallVec::<[_; 8]>::from_iter(values.iter().filter(claims).map(|value| &value.node));
    let mut next = 0;
    while let Some(&node) = new.get(next) {
        new.extend(node.inputs.iter().filter(claims).map(|input| &input.node));
        next += 1;
    }
    new
}

#[allow(clippy::len_without_is_empty, reason = "it is no collection")]
impl Value {
    pub fn whole(node: &Arc<Node>, result: usize) -> Self {
        Self { node: node.clone(), result, layout: Layout::row_major(&node.shapes[result]) }
    }

    /// A node with one result, or the constant that it comes to.
    pub fn new(
        primitive: Primitive,
        inputs: Vec<Self>,
        element_type: ElementType,
        shape: &[usize],
    ) -> Checked<Self> {
        if checked_len(shape)? == 0 && !matches!(primitive, Primitive::Input(_)) {
            return Ok(Array::of(element_type, shape, []).into());
        }
        let effort = fold::effort(&inputs, element_type, shape);
        if effort == Effort::Now
            && let Some(array) = fold::fold(&primitive, &inputs, element_type, shape)?
        {
            return Ok(Self::held_in(array, element_type));
        }
        let value = Self::whole(&Arc::new(Node::new(primitive, inputs, element_type, &[shape])), 0);
        Ok(if effort == Effort::Once { value.known()?.unwrap_or(value) } else { value })
    }

    /// A constant of this type, which the array may hold in a wider one.
    fn held_in(array: Array, element_type: ElementType) -> Self {
        let shapes = &[Axes::from_slice(array.shape())];
        Self::whole(
            &Arc::new(Node::new(Primitive::Constant(array), Vec::new(), element_type, shapes)),
            0,
        )
    }

    /// Stands for an optional input that is left out.
    pub fn absent() -> Self {
        Node::values(Primitive::Absent, Vec::new(), ElementType::F32, &[[]]).remove(0)
    }

    pub fn is_absent(&self) -> bool {
        matches!(self.node.primitive, Primitive::Absent)
    }

    pub fn zeros(shape: &[usize]) -> Checked<Self> {
        Self::filled(ElementType::F32, 0.0, shape)
    }

    /// One number, which takes no memory in any shape.
    pub fn filled(
        element_type: ElementType,
        number: impl Into<Number>,
        shape: &[usize],
    ) -> Checked<Self> {
        Self::from(Array::of(element_type, &[], [number.into()])).broadcast(shape)
    }

    /// A constant of one axis.
    pub fn list(
        element_type: ElementType,
        length: usize,
        number: impl Fn(usize) -> Number,
    ) -> Checked<Self> {
        ensure!(
            length <= limits::LIST,
            "makes a list of {length} elements, over the limit of {}",
            limits::LIST
        );
        Ok(Array::of(element_type, &[length], (0..length).map(number)).into())
    }

    /// 0, 1, 2 and so on.
    pub fn counting(length: usize) -> Checked<Self> {
        Self::list(ElementType::I32, length, Number::from)
    }

    pub fn id(&self) -> NodeId {
        Arc::as_ptr(&self.node)
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn rank(&self) -> usize {
        self.layout.shape.len()
    }

    pub fn len(&self) -> usize {
        self.layout.len()
    }

    pub fn element_type(&self) -> ElementType {
        self.node.type_of(self.result)
    }

    /// Whether a kernel may hold it as an f32.
    pub fn is_exact_in_f32(&self) -> bool {
        self.element_type().is_float() || self.element_type() == ElementType::Bool
    }

    /// The shape of the result that it is a view of.
    pub fn whole_shape(&self) -> &[usize] {
        &self.node.shapes[self.result]
    }

    /// Whether it is all of its node's result, in order.
    pub fn is_whole(&self) -> bool {
        self.layout.is_dense() && self.len() == self.whole_shape().iter().product::<usize>()
    }

    /// Its shape, which must have so many axes.
    pub fn sizes<const N: usize>(&self, name: &str) -> Checked<[usize; N]> {
        self.shape()
            .try_into()
            .or_else(|_| bail!("`{name}` has shape {:?}; expected {N} axes", self.shape()))
    }

    /// An axis that may count from the end.
    pub fn axis(&self, axis: i64) -> Checked<usize> {
        axis_among(axis, self.rank())
    }

    /// What it is a view of, if the host has that.
    pub fn array(&self) -> Option<&Array> {
        if let Primitive::Constant(array) = &self.node.primitive { Some(array) } else { None }
    }

    /// Its elements in row-major order, or none if the host does not have them.
    pub fn elements(&self) -> impl Iterator<Item = Number> {
        self.array().into_iter().flat_map(|array| self.layout.offsets().map(|at| array.get(at)))
    }

    /// Its elements, which the host must be able to compute.
    pub fn numbers(&self) -> Checked<impl Iterator<Item = Number> + use<>> {
        ensure!(
            self.len() <= limits::LIST,
            "reads a list of {} elements, over the limit of {}",
            self.len(),
            limits::LIST
        );
        let known = self.known()?.ok_or_else(|| Problem::NotKnown(self.clone()))?;
        Ok(Vec::from_iter(known.elements()).into_iter())
    }

    pub fn integers(&self) -> Checked<Vec<i64>> {
        Ok(self.numbers()?.map(Number::integer).collect())
    }

    /// Its only element, which the host must have.
    pub fn number(&self) -> Checked<Number> {
        ensure!(self.len() == 1, "takes one number where it has shape {:?}", self.shape());
        self.numbers()?.next().ok_or_else(|| Problem::NotKnown(self.clone()))
    }

    /// The number that all its elements are known to be.
    pub fn uniform(&self) -> Option<Number> {
        let array = self.array().filter(|_| self.len() > 0)?;
        if self.layout.strides.iter().all(|&stride| stride == 0) {
            return Some(array.get(self.layout.offset));
        }
        let compact = self.layout.compact();
        let mut numbers = compact.offsets().map(|at| array.get(at));
        numbers
            .next()
            .filter(|&first| compact.len() <= array.len() && numbers.all(|other| other == first))
    }

    pub fn is_all(&self, number: f64) -> bool {
        let is_first =
            |array: &Array| self.len() > 0 && array.get(self.layout.offset).float() == number;
        self.array().is_some_and(is_first) && self.uniform().is_some()
    }
}

/// The elements of a shape that vkseq can hold. That of an empty one is bounded too, without its zeros.
pub fn checked_len(shape: &[usize]) -> Result<usize, String> {
    use limits::{ELEMENTS, RANK};
    ensure!(shape.len() <= RANK, "has {} axes, over the limit of {RANK}", shape.len());
    let product =
        shape.iter().fold(1, |product: usize, &extent| product.saturating_mul(extent.max(1)));
    ensure!(product <= ELEMENTS, "has shape {shape:?}, over the limit of {ELEMENTS} elements");
    Ok(shape.iter().product())
}

pub fn axis_among(axis: i64, rank: usize) -> Checked<usize> {
    ensure!(
        (-(rank as i64)..rank as i64).contains(&axis),
        "names axis {axis} of a tensor with {rank}"
    );
    Ok(axis.rem_euclid(rank as i64) as usize)
}

impl From<Array> for Value {
    fn from(array: Array) -> Self {
        let element_type = array.element_type();
        Self::held_in(array, element_type)
    }
}

/// The same view of the same node.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        (self.id(), self.result, &self.layout) == (other.id(), other.result, &other.layout)
    }
}
