//! The operators and methods that build an expression.

use std::ops;

use vkseq_shaders::elementwise::evaluate as kernel;

use super::{Expression, Function, Step};
use crate::DType;
use crate::ops::Activation;

macro_rules! constants {
    ($($rust:ty => $step:expr;)*) => {$(
        impl From<$rust> for Expression {
            fn from(value: $rust) -> Self {
                Self::leaf(($step)(value))
            }
        }
    )*};
}

constants! {
    f32 => |value: f32| Step::Float(value.to_bits());
    f64 => |value| Step::Float((value as f32).to_bits());
    i32 => |value| Step::Integer(i64::from(value));
    i64 => Step::Integer;
    bool => Step::Truth;
}

impl From<&Self> for Expression {
    fn from(other: &Self) -> Self {
        other.clone()
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident = $make:expr;)*) => {$(
        impl<T: Into<Expression>> ops::$trait<T> for Expression {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                ($make)(self, other.into())
            }
        }

        impl<T: Into<Expression>> ops::$trait<T> for &Expression {
            type Output = Expression;

            fn $method(self, other: T) -> Expression {
                self.clone().$method(other)
            }
        }
    )*};
}

operators! {
    Add::add = |a: Expression, b| a.apply(Function::Plain(kernel::ADD), [b]);
    Sub::sub = |a: Expression, b| a.apply(Function::Plain(kernel::SUBTRACT), [b]);
    Mul::mul = |a: Expression, b| a.apply(Function::Plain(kernel::MULTIPLY), [b]);
    Div::div = |a: Expression, b| a.apply(Function::Plain(kernel::DIVIDE), [b]);
    Rem::rem = |a: Expression, b| a.apply(Function::Plain(kernel::REMAINDER), [b]);
    BitAnd::bitand = |a: Expression, b: Expression| a.select(b.is_true(), false);
    BitOr::bitor = |a: Expression, b: Expression| a.select(true, b.is_true());
}

macro_rules! signs {
    ($($operand:ty),*) => {$(
        impl ops::Neg for $operand {
            type Output = Expression;

            fn neg(self) -> Expression {
                self.plain(kernel::NEGATE, [])
            }
        }

        impl ops::Not for $operand {
            type Output = Expression;

            fn not(self) -> Expression {
                self.equal(false)
            }
        }
    )*};
}

signs!(Expression, &Expression);

macro_rules! methods {
    ($($(#[$doc:meta])* $method:ident($($other:ident),*) = $function:expr;)*) => {
        impl Expression {$(
            $(#[$doc])*
            pub fn $method(&self, $($other: impl Into<Self>),*) -> Self {
                self.clone().apply($function, [$($other.into()),*])
            }
        )*}
    };
}

methods! {
    /// The size, of a float or an integer.
    abs() = Function::Curve(Activation::Abs);
    /// -1, 0 or 1.
    sign() = Function::Plain(kernel::SIGN_OF);
    /// The square root.
    sqrt() = Function::Curve(Activation::Sqrt);
    /// `e` to this power.
    exp() = Function::Curve(Activation::Exp);
    /// The natural logarithm.
    log() = Function::Curve(Activation::Log);
    /// The sine, of an argument of any size.
    sin() = Function::Curve(Activation::Sin);
    /// The cosine, likewise.
    cos() = Function::Plain(kernel::COSINE);
    /// The arc tangent.
    atan() = Function::Plain(kernel::ARC_TANGENT);
    /// The angle of the point `(x, self)`, from -π to π.
    atan2(x) = Function::Plain(kernel::ANGLE);
    /// The error function.
    erf() = Function::Plain(kernel::ERROR_FUNCTION);
    /// Rounded down.
    floor() = Function::Plain(kernel::FLOOR);
    /// Rounded up.
    ceil() = Function::Plain(kernel::CEILING);
    /// Rounded to the nearest whole number, and a half to the even one.
    round() = Function::Plain(kernel::ROUND);
    /// Rounded to the nearest bf16, and still an f32.
    round_to_bf16() = Function::Plain(kernel::ROUND_TO_BF16);
    /// Whether it is NaN.
    is_nan() = Function::Plain(kernel::IS_NAN);
    /// Whether it is either infinity.
    is_infinite() = Function::Plain(kernel::IS_INFINITE);
    /// Whether it is anything but zero.
    is_true() = Function::Plain(kernel::IS_NOT_ZERO);
    /// The smaller, or NaN if either is.
    min(other) = Function::Plain(kernel::MINIMUM_OF);
    /// The larger, or NaN if either is.
    max(other) = Function::Plain(kernel::MAXIMUM_OF);
    /// The remainder with the sign of the divisor, as Python's. That of `%` has the dividend's.
    modulo(divisor) = Function::Plain(kernel::MODULO);
    /// `==`.
    equal(other) = Function::Plain(kernel::EQUAL);
    /// `<`.
    less(other) = Function::Plain(kernel::LESS);
    /// `<=`.
    less_or_equal(other) = Function::Plain(kernel::LESS_OR_EQUAL);
    /// `then` where this is true, and `otherwise` elsewhere. The other may be NaN.
    select(then, otherwise) = Function::Plain(kernel::SELECT);
}

impl Expression {
    /// `>`.
    pub fn greater(&self, other: impl Into<Self>) -> Self {
        other.into().less(self)
    }

    /// `>=`.
    pub fn greater_or_equal(&self, other: impl Into<Self>) -> Self {
        other.into().less_or_equal(self)
    }

    /// To a power. A negative base has whole powers, and NaN for others.
    pub fn pow(&self, exponent: impl Into<Self>) -> Self {
        let exponent = exponent.into();
        match exponent.steps[exponent.result] {
            Step::Integer(2) => self * self,
            Step::Float(bits) if bits == 2f32.to_bits() => self.cast(DType::F32).pow(2),
            _ => self.plain(kernel::POWER, [exponent]),
        }
    }

    /// An activation of it. The result is a float, except for `None` and `Abs`.
    pub fn activate(&self, activation: Activation) -> Self {
        match activation {
            Activation::None => self.clone(),
            _ => self.clone().apply(Function::Curve(activation), []),
        }
    }

    /// What a tensor of that type would hold after a [`copy`](crate::ops::copy()).
    pub fn cast(&self, dtype: DType) -> Self {
        self.clone().apply(Function::Cast(dtype), [])
    }

    fn plain<const N: usize>(&self, function: usize, others: [Self; N]) -> Self {
        self.clone().apply(Function::Plain(function), others)
    }
}

impl Expression {
    /// For a norm, which needs neither an exact root nor an exact quotient.
    pub(crate) fn inverse_root(&self) -> Self {
        self.plain(kernel::INVERSE_ROOT, [])
    }
}
