use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `f32`.
    F32,
    /// [`f16`](crate::f16).
    F16,
    /// `u8`, for copies and casts.
    U8,
    /// `u32`.
    U32,
    /// `i32`.
    I32,
    /// `i64`, for ids, copies and casts.
    I64,
}

impl DType {
    /// The size of one element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 => 2,
            Self::F32 | Self::U32 | Self::I32 => 4,
            Self::I64 => 8,
        }
    }

    /// Whether this is `F32` or `F16`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16)
    }

    /// The number by which kernels know the type.
    pub(crate) const fn code(self) -> usize {
        use vkseq_shaders::copy::convert;
        match self {
            Self::F32 => convert::F32,
            Self::F16 => convert::F16,
            Self::U8 => convert::U8,
            Self::U32 => convert::U32,
            Self::I32 => convert::I32,
            Self::I64 => convert::I64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that a tensor can hold.
pub trait Element: bytemuck::Pod + sealed::Sealed {
    /// The matching tensor type.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f32 => F32, half::f16 => F16, u8 => U8, u32 => U32, i32 => I32, i64 => I64);
