//! The types of a model's elements, and single elements on the host.

use std::fmt;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};
use vkseq::DType;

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Float(f64),
    Integer(i64),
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

    /// The type that holds it on the device. Booleans are 0 and 1, and f64 is computed as f32.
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

    pub(crate) const fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    /// By its number in `TensorProto.DataType`.
    pub(crate) fn numbered(number: i64) -> Result<Self, String> {
        use ElementType::*;
        let known = [
            (1, F32),
            (2, U8),
            (3, I8),
            (4, U16),
            (5, I16),
            (6, I32),
            (7, I64),
            (9, Bool),
            (10, F16),
            (11, F64),
            (12, U32),
            (13, U64),
            (16, BF16),
        ];
        let found = known.into_iter().find(|&(own, _)| own == number);
        found
            .map(|(_, found)| found)
            .ok_or_else(|| format!("ONNX's element type {number}, which is not supported"))
    }

    pub(crate) fn read(self, bytes: &[u8]) -> Number {
        use Number::{Float, Integer};
        match self {
            Self::Bool => Integer((bytes[0] != 0).into()),
            Self::U8 => Integer(bytes[0].into()),
            Self::I8 => Integer(read::<i8>(bytes).into()),
            Self::U16 => Integer(read::<u16>(bytes).into()),
            Self::I16 => Integer(read::<i16>(bytes).into()),
            Self::U32 => Integer(read::<u32>(bytes).into()),
            Self::I32 => Integer(read::<i32>(bytes).into()),
            Self::U64 | Self::I64 => Integer(read(bytes)),
            Self::F16 => Float(read::<f16>(bytes).into()),
            Self::BF16 => Float(read::<bf16>(bytes).into()),
            Self::F32 => Float(read::<f32>(bytes).into()),
            Self::F64 => Float(read(bytes)),
        }
    }

    /// Floats are rounded, and integers wrap.
    pub(crate) fn write(self, number: Number, bytes: &mut Vec<u8>) {
        match self {
            Self::Bool => bytes.push(number.is_true().into()),
            Self::F16 => bytes.extend_from_slice(&f16::from_f64(number.float()).to_le_bytes()),
            Self::BF16 => bytes.extend_from_slice(&bf16::from_f64(number.float()).to_le_bytes()),
            Self::F32 => bytes.extend_from_slice(&(number.float() as f32).to_le_bytes()),
            Self::F64 => bytes.extend_from_slice(&number.float().to_le_bytes()),
            _ => bytes.extend_from_slice(&number.integer().to_le_bytes()[..self.size()]),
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

    pub fn integer(self) -> i64 {
        match self {
            Self::Float(value) => value as i64,
            Self::Integer(value) => value,
        }
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }
}

impl From<bool> for Number {
    fn from(value: bool) -> Self {
        Self::Integer(value.into())
    }
}
