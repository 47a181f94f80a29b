//! The values of a graph. Their methods are in files by family, with PyTorch's names and defaults.

mod elementwise;
mod indexing;
mod layers;
mod losses;
mod matrix_state;
mod reductions;
mod spectral;
mod views;

use std::fmt;

pub use layers::Interpolation;
pub use matrix_state::MatrixOptions;
pub use reductions::Axes;

use super::ir::{self, Checked, Primitive, bail, ensure};
use super::{Array, Builder, ElementType};
use crate::{DType, Tensor};

/// A tensor within a [`Graph`](super::Graph), as an input or as what is computed from inputs. It is `Copy`, and never changes.
///
/// Operators and methods make new ones. Operands broadcast, and an axis may count from the end.
#[derive(Clone, Copy)]
#[must_use = "a value is computed only if an output needs it"]
pub struct Value<'g> {
    pub(super) graph: &'g Builder,
    /// Absent after an error.
    pub(super) number: Option<usize>,
}

/// What may stand for a [`Value`] as an argument: a number, or a tensor or a parameter, which becomes an input.
pub trait Operand<'g> {
    #[doc(hidden)]
    fn resolve(self, graph: &'g Builder) -> Checked<ir::Value>;
}

impl<'g> Operand<'g> for Value<'g> {
    fn resolve(self, graph: &'g Builder) -> Checked<ir::Value> {
        match self.number.filter(|_| std::ptr::eq(self.graph, graph)) {
            Some(number) => Ok(graph.value(number)),
            None => bail!("has a value of another graph"),
        }
    }
}

impl<'g> Operand<'g> for &Tensor {
    fn resolve(self, graph: &'g Builder) -> Checked<ir::Value> {
        graph.leaf(self)
    }
}

macro_rules! numbers {
    ($($number:ty as $held:ty),*) => {$(
        impl<'g> Operand<'g> for $number {
            fn resolve(self, _: &'g Builder) -> Checked<ir::Value> {
                Ok(Array::from(self as $held).into())
            }
        }
    )*};
}

numbers!(f32 as f32, f64 as f32, i32 as i32, i64 as i64);

impl<'g> Value<'g> {
    /// The graph that it is in.
    pub fn graph(self) -> &'g Builder {
        self.graph
    }

    /// The length of each axis. It has none after an error, so prefer [`size`](Self::size) to indexing this.
    pub fn shape(self) -> Vec<usize> {
        self.resolve(self.graph).map_or(Vec::new(), |value| value.shape().to_vec())
    }

    /// The length of one axis. It is 1 after an error.
    #[track_caller]
    pub fn size(self, axis: isize) -> usize {
        let mut size = 1;
        _ = self.then("size", |x| {
            size = x.shape()[checked_axis(x, axis)?];
            Ok(x.clone())
        });
        size
    }

    /// The type of a tensor that holds it. That of a comparison is `U8`.
    pub fn dtype(self) -> DType {
        self.resolve(self.graph).map_or(DType::F32, |value| value.element_type().dtype())
    }

    /// The same value, through which no gradient passes.
    #[track_caller]
    pub fn detach(self) -> Self {
        self.then("detach", ir::Value::detached)
    }

    /// The gradient of this one number in an input or a parameter. All that are asked for share one backward pass.
    #[track_caller]
    pub fn gradient(self, input: impl Operand<'g>) -> Self {
        self.with("gradient", input, |loss, input| {
            let is_input = matches!(input.node.primitive, Primitive::Input(_));
            ensure!(is_input, "`input` is computed; expected an input or a parameter");
            floats("input", input)?;
            Ok(self.graph.derive(loss, None, std::slice::from_ref(input))?.remove(0))
        })
    }

    /// A new value from this one.
    #[track_caller]
    pub(crate) fn then(
        self,
        operator: &str,
        build: impl FnOnce(&ir::Value) -> Checked<ir::Value>,
    ) -> Self {
        self.graph.node(operator, || build(&self.resolve(self.graph)?))
    }

    /// A new value from this one and another.
    #[track_caller]
    pub(crate) fn with(
        self,
        operator: &str,
        other: impl Operand<'g>,
        build: impl FnOnce(&ir::Value, &ir::Value) -> Checked<ir::Value>,
    ) -> Self {
        self.then(operator, |x| build(x, &other.resolve(self.graph)?))
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({} {:?})", self.dtype(), self.shape())
    }
}

fn checked_axis(x: &ir::Value, axis: isize) -> Checked<usize> {
    let found = x.axis(axis as i64);
    found.or_else(|_| bail!("`axis` is {axis}, but shape {:?} has {} axes", x.shape(), x.rank()))
}

/// Says which argument a problem is with.
fn about<T>(argument: &str, outcome: Checked<T>) -> Checked<T> {
    outcome.or_else(|problem| bail!("`{argument}` does not fit: {problem}"))
}

fn floats<'v>(name: &str, value: &'v ir::Value) -> Checked<&'v ir::Value> {
    ensure!(
        value.element_type().is_float(),
        "`{name}` is {}; expected floats",
        value.element_type()
    );
    Ok(value)
}

fn integers<'v>(name: &str, value: &'v ir::Value) -> Checked<&'v ir::Value> {
    ensure!(
        !value.element_type().is_float(),
        "`{name}` is {}; expected integers",
        value.element_type()
    );
    Ok(value)
}

fn shaped<'v>(name: &str, value: &'v ir::Value, shape: &[usize]) -> Checked<&'v ir::Value> {
    ensure!(value.shape() == shape, "`{name}` has shape {:?}; expected {shape:?}", value.shape());
    Ok(value)
}

/// Integers become f32.
fn as_floats(value: &ir::Value) -> Checked<ir::Value> {
    if value.element_type().is_float() { Ok(value.clone()) } else { value.cast(ElementType::F32) }
}

/// All in one type: a float beats an integer, a tensor a lone constant of its kind, and a wider type a narrower one.
fn promoted(values: &[&ir::Value]) -> Checked<Vec<ir::Value>> {
    let standing = |value: &&&ir::Value| {
        let element_type = value.element_type();
        let is_number = value.rank() == 0 && value.array().is_some();
        (
            element_type.is_float(),
            element_type != ElementType::Bool,
            !is_number,
            element_type.size(),
        )
    };
    let common =
        values.iter().max_by_key(standing).map_or(ElementType::F32, |value| value.element_type());
    let would_wrap = |value: &&ir::Value| {
        !common.is_float()
            && value.array().is_some_and(|array| array.checked_cast(common, "").is_err())
    };
    let common = if values.iter().any(would_wrap) { ElementType::I64 } else { common };
    values.iter().map(|value| value.cast(common)).collect()
}
