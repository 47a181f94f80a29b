//! Decides which values of an f16 model are stored in f16: the operands of products, and what is only on its
//! way to one or to an output. All else is in the middle of a formula, where f16 would overflow or vanish.

use std::rc::Rc;

use crate::DType;
use rustc_hash::FxHashMap;

use crate::graph::ir::{LARGEST_F16_WEIGHT, Node, NodeId, Primitive, Value, in_order};
use crate::graph::{Array, ElementType};

/// What a reader wants of a value. The last of these that any reader wants holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    Stored,
    Computed,
    Multiplied,
}

pub struct Halves(FxHashMap<NodeId, Wish>);

impl Halves {
    pub fn new(ends: &[Value]) -> Self {
        let mut all = Self(ends.iter().map(|end| (end.id(), Wish::Stored)).collect());
        for node in in_order(ends, |_| true).into_iter().rev() {
            let only_stores = node.primitive.only_moves() && all.dtype(node) == DType::F16;
            for (place, input) in node.inputs.iter().enumerate() {
                let wish = match node.primitive.operands_of_product().contains(&place) {
                    true => Wish::Multiplied,
                    false if only_stores => Wish::Stored,
                    false => Wish::Computed,
                };
                all.0.entry(input.id()).and_modify(|own| *own = wish.max(*own)).or_insert(wish);
            }
        }
        all
    }

    /// The type that holds a node's results on the device.
    pub fn dtype(&self, node: &Rc<Node>) -> DType {
        let is_computed = self.0.get(&Rc::as_ptr(node)) == Some(&Wish::Computed);
        match node.element_type {
            ElementType::F16 if is_computed && !matches!(node.primitive, Primitive::Input(_)) => {
                DType::F32
            }
            other => other.dtype(),
        }
    }

    /// Weights that were folded in f32 go back to f16 for a product, if they fit.
    pub fn packed(&self, value: &Value, array: Array) -> Array {
        let is_folded =
            value.element_type() == ElementType::F16 && array.element_type() == ElementType::F32;
        let largest = || array.numbers().map(|own| own.float().abs()).fold(0.0, f64::max);
        let is_multiplied = self.0.get(&value.id()) == Some(&Wish::Multiplied);
        if is_folded && is_multiplied && LARGEST_F16_WEIGHT.contains(&largest()) {
            return array.cast(ElementType::F16);
        }
        array
    }
}
