//! The types of a model's elements, and single elements on the host.

use std::fmt;
use std::ops::RangeInclusive;

use crate::DType;
use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};

/// The type of a tensor's elements in a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is the Rust type of its name")]
pub enum ElementType {
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    BF16,
    F32,
    F64,
}

/// Holds an element of any type exactly.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum Number {
    Float(f64),
    Integer(i128),
}

impl ElementType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
        }
    }

    /// The type that holds it on the device. Booleans are 0 and 1, and a u64 keeps its bits.
    pub const fn dtype(self) -> DType {
        match self {
            Self::Bool | Self::U8 => DType::U8,
            Self::I8 | Self::U16 | Self::I16 | Self::I32 => DType::I32,
            Self::U32 => DType::U32,
            Self::U64 | Self::I64 => DType::I64,
            Self::F16 => DType::F16,
            Self::BF16 | Self::F32 | Self::F64 => DType::F32,
        }
    }

    /// The one that is the same as a type of the device's.
    #[doc(hidden)]
    pub const fn of(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::F16,
            DType::U8 => Self::U8,
            DType::U32 => Self::U32,
            DType::I32 => Self::I32,
            DType::I64 => Self::I64,
            _ => Self::F32,
        }
    }

    #[doc(hidden)]
    pub const fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    /// Whether it is a float of 16 bits. Those only store values: arithmetic on them is in f32.
    #[doc(hidden)]
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The values of an integer type, or of a boolean.
    #[doc(hidden)]
    pub fn range(self) -> RangeInclusive<i128> {
        let count = 1 << (8 * self.size());
        match self {
            Self::Bool => 0..=1,
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => 0..=count - 1,
            _ => -count / 2..=count / 2 - 1,
        }
    }

    #[doc(hidden)]
    pub fn read(self, bytes: &[u8]) -> Number {
        use Number::{Float, Integer};
        match self {
            Self::Bool => Integer((bytes[0] != 0).into()),
            Self::U8 => Integer(bytes[0].into()),
            Self::I8 => Integer(read::<i8>(bytes).into()),
            Self::U16 => Integer(read::<u16>(bytes).into()),
            Self::I16 => Integer(read::<i16>(bytes).into()),
            Self::U32 => Integer(read::<u32>(bytes).into()),
            Self::I32 => Integer(read::<i32>(bytes).into()),
            Self::U64 => Integer(read::<u64>(bytes).into()),
            Self::I64 => Integer(read::<i64>(bytes).into()),
            Self::F16 => Float(read::<f16>(bytes).into()),
            Self::BF16 => Float(read::<bf16>(bytes).into()),
            Self::F32 => Float(read::<f32>(bytes).into()),
            Self::F64 => Float(read(bytes)),
        }
    }

    /// Floats are rounded, and integers wrap.
    #[doc(hidden)]
    pub fn write(self, number: Number, bytes: &mut Vec<u8>) {
        match self {
            Self::Bool => bytes.push(number.is_true().into()),
            Self::F16 => bytes.extend_from_slice(&f16::from_f64(number.float()).to_le_bytes()),
            Self::BF16 => bytes.extend_from_slice(&bf16::from_f64(number.float()).to_le_bytes()),
            Self::F32 => bytes.extend_from_slice(&(number.float() as f32).to_le_bytes()),
            Self::F64 => bytes.extend_from_slice(&number.float().to_le_bytes()),
            _ => bytes.extend_from_slice(&number.whole().to_le_bytes()[..self.size()]),
        }
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Integer(value) => value as f64,
        }
    }

    pub fn whole(self) -> i128 {
        match self {
            Self::Float(value) => value as i128,
            Self::Integer(value) => value,
        }
    }

    /// For a size or an index, so it saturates.
    pub fn integer(self) -> i64 {
        self.whole().clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }
}

/// The two zeros differ, as their reciprocals do.
impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Integer(a), Self::Integer(b)) => a == b,
            _ => false,
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Integer(value) => write!(f, "{value}"),
        }
    }
}

impl From<usize> for Number {
    fn from(value: usize) -> Self {
        Self::Integer(value as i128)
    }
}

impl From<bool> for Number {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}
