//! Decides which values of an f16 model are stored in f16: the operands of products, and what is only on its
//! way to one or to an output. All else is in the middle of a formula, where f16 would overflow or vanish.
//!
//! An f32 value is stored so too, if all that reads it would round it to f16 anyway.

use std::sync::Arc;

use crate::DType;
use rustc_hash::FxHashMap;

use crate::graph::ElementType;
use crate::graph::ir::{Function, LARGEST_F16_WEIGHT, Node, NodeId, Primitive, Value, in_order};
use crate::ops::Precision;

/// What a reader wants of a value. The last of these that any reader wants holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    Stored,
    Computed,
    Multiplied,
}

pub struct Halves {
    wishes: FxHashMap<NodeId, Wish>,
    /// For each result: whether all its readers round it.
    is_rounded: FxHashMap<(NodeId, usize), bool>,
    precision: Option<Precision>,
}

impl Halves {
    /// `precision` is the graph's, on a device that multiplies in f16.
    pub fn new(ends: &[Value], precision: Option<Precision>) -> Self {
        let mut all = Self {
            wishes: ends.iter().map(|end| (end.id(), Wish::Stored)).collect(),
            is_rounded: ends.iter().map(|end| ((end.id(), end.result), false)).collect(),
            precision,
        };
        for node in in_order(ends, |_| true).into_iter().rev() {
            let only_stores = node.primitive.only_moves() && all.dtype(node, 0) == DType::F16;
            let is_rounded_copy = matches!(node.primitive, Primitive::Map(Function::Cast))
                && node.element_type == ElementType::F32
                && all.is_rounded.get(&(Arc::as_ptr(node), 0)) == Some(&true);
            for (place, input) in node.inputs.iter().enumerate() {
                let wish = match node.primitive.multiplies(place) {
                    true => Wish::Multiplied,
                    false if only_stores => Wish::Stored,
                    false => Wish::Computed,
                };
                all.wishes
                    .entry(input.id())
                    .and_modify(|most| *most = wish.max(*most))
                    .or_insert(wish);
                // A recurrence packs its own weights, in the type that its path wants.
                let packs =
                    input.node.is_steady && matches!(node.primitive, Primitive::Recurrence(_));
                let rounds = (all.rounds(node, place) && !packs) || is_rounded_copy;
                *all.is_rounded.entry((input.id(), input.result)).or_insert(true) &= rounds;
            }
        }
        all
    }

    /// Whether a node takes an input in f16.
    pub fn rounds(&self, node: &Node, place: usize) -> bool {
        self.precision.is_some_and(|precision| rounds(node, place, precision))
    }

    /// The type that holds a node's result on the device.
    pub fn dtype(&self, node: &Arc<Node>, result: usize) -> DType {
        let id = Arc::as_ptr(node);
        let is_computed = self.wishes.get(&id) == Some(&Wish::Computed);
        let is_rounded = self.is_rounded.get(&(id, result)) == Some(&true);
        match node.type_of(result) {
            ElementType::F16 if is_computed && !matches!(node.primitive, Primitive::Input(_)) => {
                DType::F32
            }
            ElementType::F32 if is_rounded && writes_halves(&node.primitive, result) => DType::F16,
            other => other.dtype(),
        }
    }

    /// Weights are kept in f16 if all that reads them rounds them. Those that were folded in f32 go back to f16 for a product, if they fit.
    pub fn of_constant(&self, value: &Value) -> DType {
        if value.element_type() == ElementType::F32
            && self.is_rounded.get(&(value.id(), value.result)) == Some(&true)
        {
            return DType::F16;
        }
        let Some(array) = value.array() else { return self.dtype(&value.node, value.result) };
        let is_folded =
            value.element_type() == ElementType::F16 && array.element_type() == ElementType::F32;
        let largest = || value.elements().map(|number| number.float().abs()).fold(0.0, f64::max);
        let is_multiplied = self.wishes.get(&value.id()) == Some(&Wish::Multiplied);
        if is_folded && is_multiplied && LARGEST_F16_WEIGHT.contains(&largest()) {
            return DType::F16;
        }
        array.element_type().dtype()
    }
}

/// Logits that were multiplied in f16 are read so too, as under PyTorch's autocast.
fn rounds(node: &Node, place: usize, precision: Precision) -> bool {
    let in_f16 = |primitive: &Primitive| primitive.precision(precision) == Precision::F16;
    match &node.primitive {
        Primitive::CrossEntropy(_) => {
            let source = &node.inputs[place].node.primitive;
            place == 0 && matches!(source, Primitive::Linear(_)) && in_f16(source)
        }
        Primitive::Backward(forward) => {
            let is_d_y =
                place + 1 == node.inputs.len() && !matches!(**forward, Primitive::Recurrence(_));
            let is_operand = place < node.shapes.len() && forward.multiplies(place);
            in_f16(forward) && (is_operand || is_d_y && forward.multiplies(0))
        }
        other => in_f16(other) && other.multiplies(place),
    }
}

/// Whether its kernel needs no further dispatch to write a result in f16.
fn writes_halves(primitive: &Primitive, result: usize) -> bool {
    use Primitive::{
        Attention, Conv, CrossEntropy, Formula, Linear, Map, Matmul, MatrixRecurrence, Norm,
        Recurrence,
    };
    matches!(
        (primitive, result),
        (
            Map(_)
                | Formula(_)
                | Linear(_)
                | Conv(_)
                | Matmul
                | Norm { .. }
                | Attention(_)
                | MatrixRecurrence(_)
                | Recurrence(_),
            0
        ) | (CrossEntropy(_), 1)
    )
}
