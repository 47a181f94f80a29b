//! Arrays of any of ONNX's types. Floats are computed in f64 and integers exactly.

use half::{bf16, f16};
use vkseq_onnx::ElementType::{self, *};

use crate::Array;

/// Each with its number in a file.
const NUMBERS: [(ElementType, i64); 13] = [
    (F32, 1),
    (U8, 2),
    (I8, 3),
    (U16, 4),
    (I16, 5),
    (I32, 6),
    (I64, 7),
    (Bool, 9),
    (F16, 10),
    (F64, 11),
    (U32, 12),
    (U64, 13),
    (BF16, 16),
];

/// ONNX's number for a type.
pub fn number_of(element_type: ElementType) -> i64 {
    NUMBERS.into_iter().find(|own| own.0 == element_type).expect("it has one").1
}

pub(super) fn numbered(number: i64) -> ElementType {
    NUMBERS.into_iter().find(|own| own.1 == number).expect("it is a type").0
}

/// An element.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[allow(missing_docs)]
pub enum Number {
    Real(f64),
    Whole(i128),
}

impl Number {
    /// As a float.
    pub fn real(self) -> f64 {
        match self {
            Self::Real(value) => value,
            Self::Whole(value) => value as f64,
        }
    }

    /// Cut toward zero.
    pub fn whole(self) -> i128 {
        match self {
            Self::Real(value) => value as i128,
            Self::Whole(value) => value,
        }
    }

    /// One function or the other, as both are integers or not.
    pub(super) fn with(
        self,
        other: Self,
        whole: fn(i128, i128) -> i128,
        real: fn(f64, f64) -> f64,
    ) -> Self {
        match (self, other) {
            (Self::Whole(a), Self::Whole(b)) => Self::Whole(whole(a, b)),
            _ => Self::Real(real(self.real(), other.real())),
        }
    }

    pub(super) fn plus(self, other: Self) -> Self {
        self.with(other, i128::wrapping_add, |a, b| a + b)
    }

    pub(super) fn times(self, other: Self) -> Self {
        self.with(other, i128::wrapping_mul, |a, b| a * b)
    }

    pub(super) fn larger(self, other: Self) -> Self {
        self.with(other, i128::max, |a, b| if a.is_nan() || a > b { a } else { b })
    }

    pub(super) fn smaller(self, other: Self) -> Self {
        self.with(other, i128::min, |a, b| if a.is_nan() || a < b { a } else { b })
    }

    pub(super) fn size(self) -> Self {
        self.with(self, |a, _| a.abs(), |a, _| a.abs())
    }
}

/// An array with its type.
#[derive(Clone, Debug)]
pub struct Typed {
    /// Integers are wrapped to it. Floats keep all their digits.
    pub element_type: ElementType,
    /// The elements.
    pub array: Array<Number>,
}

impl Typed {
    /// With each element cast to the type.
    pub fn new(element_type: ElementType, array: Array<Number>) -> Self {
        let bits = 8 * element_type.size() as u32;
        let array = array.map(|number| match element_type {
            F16 | BF16 | F32 | F64 => Number::Real(number.real()),
            Bool => Number::Whole((number.real() != 0.0).into()),
            U8 | U16 | U32 | U64 => Number::Whole(number.whole().rem_euclid(1 << bits)),
            _ => Number::Whole(number.whole() << (128 - bits) >> (128 - bits)),
        });
        Self { element_type, array }
    }

    /// From a function of each index.
    pub fn from_fn(
        element_type: ElementType,
        shape: &[usize],
        number: impl FnMut(&[usize]) -> Number,
    ) -> Self {
        Self::new(element_type, Array::from_fn(shape, number))
    }

    /// From floats.
    pub fn floats(element_type: ElementType, values: &Array) -> Self {
        Self::new(element_type, values.map(Number::Real))
    }

    /// From integers in row-major order.
    pub fn integers(
        element_type: ElementType,
        shape: &[usize],
        values: &[impl Copy + Into<i128>],
    ) -> Self {
        let values = values.iter().map(|&value| Number::Whole(value.into())).collect();
        Self::new(element_type, Array { shape: shape.to_vec(), values })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.array.shape
    }

    /// Whether its type is one of floats.
    pub fn is_float(&self) -> bool {
        [F16, BF16, F32, F64].contains(&self.element_type)
    }

    /// Its elements as floats.
    pub fn reals(&self) -> Array {
        self.array.map(Number::real)
    }

    /// What a file of its type holds of it.
    #[must_use]
    pub fn rounded(&self) -> Self {
        Self::read(self.element_type, self.shape(), &self.bytes())
    }

    /// Little-endian.
    pub fn bytes(&self) -> Vec<u8> {
        let bytes = |number: &Number| match self.element_type {
            F16 => f16::from_f64(number.real()).to_le_bytes().to_vec(),
            BF16 => bf16::from_f64(number.real()).to_le_bytes().to_vec(),
            F32 => (number.real() as f32).to_le_bytes().to_vec(),
            F64 => number.real().to_le_bytes().to_vec(),
            other => number.whole().to_le_bytes()[..other.size()].to_vec(),
        };
        self.array.values.iter().flat_map(bytes).collect()
    }

    /// The opposite of [`bytes`](Self::bytes).
    pub fn read(element_type: ElementType, shape: &[usize], bytes: &[u8]) -> Self {
        let number = |bytes: &[u8]| {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            match element_type {
                F16 => Number::Real(f16::from_bits(bits as u16).into()),
                BF16 => Number::Real(bf16::from_bits(bits as u16).into()),
                F32 => Number::Real(f32::from_bits(bits as u32).into()),
                F64 => Number::Real(f64::from_bits(bits)),
                _ => Number::Whole(bits.into()),
            }
        };
        let values = bytes.chunks(element_type.size()).map(number).collect();
        Self::new(element_type, Array { shape: shape.to_vec(), values })
    }

    /// Each element of the result is the one at the index that `source` gives.
    pub(super) fn moved(&self, shape: &[usize], source: impl Fn(&[usize]) -> Vec<usize>) -> Self {
        Self::from_fn(self.element_type, shape, |at| self.array[&source(at)])
    }

    pub(super) fn reshaped(&self, shape: &[usize]) -> Self {
        Self { array: self.array.reshaped(shape), ..*self }
    }

    /// The elements whose index is `at`, but along these axes.
    pub(super) fn lane(&self, at: &[usize], axes: &[usize]) -> Vec<Number> {
        let extents = Vec::from_iter(axes.iter().map(|&axis| self.shape()[axis]));
        let element = |along: &[usize]| {
            let index = axes
                .iter()
                .zip(along)
                .fold(at.to_vec(), |index, (&axis, &to)| with(&index, axis, to));
            self.array[&index]
        };
        Array::from_fn(&extents, element).values
    }
}

/// An index or a shape, with another number for one axis.
pub(super) fn with(index: &[usize], axis: usize, value: usize) -> Vec<usize> {
    [&index[..axis], &[value], &index[axis + 1..]].concat()
}

pub(super) fn broadcast<'a>(shapes: impl IntoIterator<Item = &'a [usize]>) -> Vec<usize> {
    shapes.into_iter().fold(Vec::new(), |joint, own| {
        let rank = joint.len().max(own.len());
        let [a, b] = [&joint[..], own].map(|shape| [&vec![1; rank - shape.len()], shape].concat());
        a.into_iter().zip(b).map(|(a, b)| if a == 1 { b } else { a }).collect()
    })
}

/// A place that may count from the end of so many.
pub(super) fn place(number: i128, count: usize) -> usize {
    (if number < 0 { number + count as i128 } else { number }) as usize
}
