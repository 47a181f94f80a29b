//! Tensors on the host.

use std::ops::Range;
use std::sync::Arc;

use crate::{DType, Device, Element, Tensor, f16};
use bytes::Bytes;

use super::ir::{Layout, Memo, checked_len, ensure};
use crate::graph::ElementType;
use crate::graph::element::Number;
use crate::layout::Axes;
use crate::{Error, Result};

/// A tensor on the host, in one of a model's types. Numbers and slices of them become one by `into`.
#[derive(Clone)]
pub struct Array {
    element_type: ElementType,
    shape: Axes<usize>,
    bytes: Bytes,
    pub(super) memo: Arc<Memo>,
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        (self.element_type, &self.shape, &self.bytes)
            == (other.element_type, &other.shape, &other.bytes)
    }
}

/// Names the Rust type of a `DType`, and the `ElementType` that is the same.
macro_rules! with_types {
    ($dtype:expr, |$rust:ident, $same:ident| $body:expr) => {
        with_types!($dtype, $rust, $same, $body, F32 f32, F16 f16, U8 u8, U32 u32, I32 i32, I64 i64)
    };
    ($dtype:expr, $rust:ident, $same:ident, $body:expr, $($variant:ident $own:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $rust = $own;
                let $same = ElementType::$variant;
                $body
            })*
        }
    };
}

impl Array {
    /// From its elements in row-major order, each little-endian.
    pub fn new(element_type: ElementType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Self::over(element_type, shape.to_vec(), bytes.into())
            .map_err(|problem| Error::argument("Array", "bytes", problem))
    }

    /// From its elements in row-major order.
    pub fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        Self::new(ElementType::of(T::DTYPE), shape, bytemuck::cast_slice(values).to_vec())
    }

    /// Its elements in row-major order, [cast](Self::cast) to a type.
    pub fn to_vec<T: Element>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.cast(ElementType::of(T::DTYPE)).bytes)
    }

    fn holding(element_type: ElementType, shape: &[usize], bytes: Bytes) -> Self {
        Self { element_type, shape: Axes::from_slice(shape), bytes, memo: Arc::default() }
    }

    /// The elements of a tensor, cast to a type. It waits for the work that writes them.
    pub fn from_tensor(tensor: &Tensor, element_type: ElementType) -> Result<Self> {
        with_types!(tensor.dtype(), |T, same| {
            let bytes = Bytes::from_owner(Elements(tensor.to_vec::<T>()?));
            Ok(Self::holding(same, tensor.shape(), bytes).cast(element_type))
        })
    }

    /// The type of its elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its elements in row-major order, each little-endian.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// In another type, as ONNX's `Cast` makes it.
    #[must_use]
    pub fn cast(&self, element_type: ElementType) -> Self {
        if element_type == self.element_type {
            return self.clone();
        }
        Self::of(element_type, &self.shape, self.numbers())
    }

    /// Like [`cast`](Self::cast), but refuses to wrap an integer, to cut off a fraction or to overflow a float.
    /// Any other whole number than zero is true. The error gives it this `name`.
    pub fn checked_cast(&self, element_type: ElementType, name: &str) -> Result<Self> {
        if element_type == self.element_type {
            return Ok(self.clone());
        }
        let cast = self.cast(element_type);
        let is_kept = |old: Number, new: Number| match new {
            Number::Float(new) => new.is_finite() || !old.float().is_finite(),
            _ if old.float().fract() != 0.0 => false,
            Number::Integer(new) => new == old.whole() || element_type == ElementType::Bool,
        };
        let lost = self.numbers().zip(cast.numbers()).position(|(old, new)| !is_kept(old, new));
        lost.map_or(Ok(cast), |at| {
            let problem =
                format!("holds {} at position {at}, which is no {element_type}", self.get(at));
            Err(Error::argument("Array", name, problem))
        })
    }

    /// A tensor in device memory, of the type that [holds](ElementType::dtype) this one's.
    pub fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        with_types!(self.element_type.dtype(), |T, _same| Tensor::from_slice(
            device,
            &self.to_vec::<T>(),
            &self.shape
        ))
    }

    /// Like [`Tensor::write`], and casts the elements to the tensor's type.
    pub fn write_to(&self, tensor: &Tensor) -> Result<()> {
        with_types!(tensor.dtype(), |T, same| {
            let cast = self.cast(same);
            // A file's tensors need not be aligned.
            match bytemuck::try_cast_slice::<_, T>(&cast.bytes) {
                Ok(values) => tensor.write(values),
                Err(_) => tensor.write(&cast.to_vec::<T>()),
            }
        })
    }

    #[doc(hidden)]
    pub fn over(
        element_type: ElementType,
        shape: Vec<usize>,
        bytes: Bytes,
    ) -> Result<Self, String> {
        let needed = checked_len(&shape)? * element_type.size();
        ensure!(
            bytes.len() == needed,
            "has {} bytes of data, but {element_type} of shape {shape:?} takes {needed}",
            bytes.len()
        );
        Ok(Self::holding(element_type, &shape, bytes))
    }

    /// The numbers fill the shape.
    #[doc(hidden)]
    pub fn of(
        element_type: ElementType,
        shape: &[usize],
        numbers: impl IntoIterator<Item = Number>,
    ) -> Self {
        let mut bytes = Vec::with_capacity(shape.iter().product::<usize>() * element_type.size());
        numbers.into_iter().for_each(|number| element_type.write(number, &mut bytes));
        Self::holding(element_type, shape, bytes.into())
    }

    #[doc(hidden)]
    #[allow(clippy::len_without_is_empty, reason = "it is not for users")]
    pub fn len(&self) -> usize {
        self.bytes.len() / self.element_type.size()
    }

    #[doc(hidden)]
    pub fn get(&self, at: usize) -> Number {
        let size = self.element_type.size();
        self.element_type.read(&self.bytes[at * size..][..size])
    }

    #[doc(hidden)]
    pub fn numbers(&self) -> impl Iterator<Item = Number> {
        (0..self.len()).map(|at| self.get(at))
    }

    /// A view of it, made dense.
    #[doc(hidden)]
    pub fn viewed(&self, view: &Layout) -> Self {
        if !view.is_dense() {
            return Self::of(self.element_type, &view.shape, view.offsets().map(|at| self.get(at)));
        }
        Self { shape: view.shape.clone(), ..self.flat(view.offset..view.offset + view.len()) }
    }

    /// A range of its elements, with no copy.
    pub(super) fn flat(&self, range: Range<usize>) -> Self {
        let size = self.element_type.size();
        let bytes = self.bytes.slice(range.start * size..range.end * size);
        Self::holding(self.element_type, &[range.len()], bytes)
    }
}

/// Lends a vector's memory to `Bytes`.
struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Array({} {:?})", self.element_type, self.shape)
    }
}

macro_rules! from_numbers {
    ($($rust:ty => $element_type:ident, $number:ident;)*) => {$(
        impl From<$rust> for Array {
            fn from(value: $rust) -> Self {
                Self::of(ElementType::$element_type, &[], [Number::$number(value.into())])
            }
        }

        impl From<&[$rust]> for Array {
            fn from(values: &[$rust]) -> Self {
                Self::of(ElementType::$element_type, &[values.len()], values.iter().map(|&value| Number::$number(value.into())))
            }
        }

        impl<const N: usize> From<[$rust; N]> for Array {
            fn from(values: [$rust; N]) -> Self {
                values[..].into()
            }
        }
    )*};
}

from_numbers! {
    bool => Bool, Integer;
    i32 => I32, Integer;
    i64 => I64, Integer;
    u64 => U64, Integer;
    f32 => F32, Float;
    f64 => F64, Float;
}
