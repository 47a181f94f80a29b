//! Arithmetic on elements. A chain of it becomes one dispatch.

use std::ops;

use super::{Operand, Value, about, as_floats, floats, promoted};
use crate::DType;
use crate::graph::ElementType;
use crate::graph::ir::{self, Checked, Function, Primitive, ensure};
use crate::ops::Activation;

fn binary(function: Function, a: &ir::Value, b: &ir::Value) -> Checked<ir::Value> {
    let needs_floats = matches!(function, Function::Div | Function::Atan2);
    let a = match a.element_type() {
        _ if needs_floats => &as_floats(a)?,
        ElementType::Bool if !function.gives_truth() && b.element_type() == ElementType::Bool => {
            &a.cast(ElementType::I32)?
        }
        _ => a,
    };
    let operands = promoted(&[a, b])?;
    about("other", ir::Value::map(function, &[&operands[0], &operands[1]]))
}

macro_rules! operators {
    ($($trait:ident::$method:ident $function:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$trait<T> for Value<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.with(stringify!($method), other, |a, b| binary(Function::$function, a, b))
            }
        }

        impl<'g> ops::$trait<Value<'g>> for f32 {
            type Output = Value<'g>;

            #[track_caller]
            fn $method(self, other: Value<'g>) -> Value<'g> {
                other.with(stringify!($method), self, |b, a| binary(Function::$function, a, b))
            }
        }
    )*};
}

operators!(Add::add Add, Sub::sub Sub, Mul::mul Mul, Div::div Div, BitAnd::bitand And, BitOr::bitor Or);

impl ops::Neg for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.then("neg", |x| x.apply(Function::Neg))
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.then("not", |x| x.apply(Function::Not))
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $method:ident = $function:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self) -> Self {
            self.then(stringify!($method), |x| as_floats(x)?.apply($function))
        }
    )*};
}

macro_rules! functions_of_two {
    ($($(#[$doc:meta])* $method:ident = |$a:ident, $b:ident| $function:ident($first:ident, $second:ident);)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $method(self, other: impl Operand<'g>) -> Self {
            self.with(stringify!($method), other, |$a, $b| binary(Function::$function, $first, $second))
        }
    )*};
}

/// `+`, `-`, `*` and `/` take any [`Operand`] on the right, and an `f32` on the left. `/` gives floats. `&`, `|` and `!` are logical.
impl<'g> Value<'g> {
    functions! {
        /// `max(x, 0)`.
        relu = Function::Activate(Activation::Relu);
        /// `1 / (1 + e^-x)`.
        sigmoid = Function::Activate(Activation::Sigmoid);
        /// The hyperbolic tangent.
        tanh = Function::Activate(Activation::Tanh);
        /// `x Φ(x)`.
        gelu = Function::Activate(Activation::Gelu);
        /// `x sigmoid(x)`.
        silu = Function::Activate(Activation::Swish);
        /// `log(1 + e^x)`.
        softplus = Function::Activate(Activation::Softplus);
        /// `e^x`.
        exp = Function::Activate(Activation::Exp);
        /// The natural logarithm.
        log = Function::Activate(Activation::Log);
        /// The square root.
        sqrt = Function::Activate(Activation::Sqrt);
        /// The sine.
        sin = Function::Activate(Activation::Sin);
        /// The cosine.
        cos = Function::Cos;
        /// The arc tangent.
        atan = Function::Atan;
        /// The error function.
        erf = Function::Erf;
        /// Rounded down.
        floor = Function::Floor;
        /// Rounded up.
        ceil = Function::Ceil;
        /// Rounded to the nearest whole number, and a half to the even one.
        round = Function::Round;
        /// Whether it is NaN.
        is_nan = Function::IsNan;
    }

    functions_of_two! {
        /// To a power.
        pow = |x, other| Pow(x, other);
        /// With the sign of the divisor.
        remainder = |x, other| Modulo(x, other);
        /// The angle of the point `(other, self)`.
        atan2 = |x, other| Atan2(x, other);
        /// The larger. Equals share the gradient.
        maximum = |x, other| Max(x, other);
        /// The smaller.
        minimum = |x, other| Min(x, other);
        /// `==`.
        eq = |x, other| Equal(x, other);
        /// `<`.
        lt = |x, other| Less(x, other);
        /// `<=`.
        le = |x, other| LessOrEqual(x, other);
        /// `>`.
        gt = |x, other| Less(other, x);
        /// `>=`.
        ge = |x, other| LessOrEqual(other, x);
    }

    /// Any of the activations.
    #[track_caller]
    pub fn activate(self, activation: Activation) -> Self {
        self.then("activate", |x| as_floats(x)?.activate(activation))
    }

    /// Kept between two bounds.
    #[track_caller]
    pub fn clamp(self, min: f32, max: f32) -> Self {
        self.activate(Activation::Clamp { min, max })
    }

    /// `|x|`.
    #[track_caller]
    pub fn abs(self) -> Self {
        self.then("abs", |x| x.activate(Activation::Abs))
    }

    /// -1, 0 or 1.
    #[track_caller]
    pub fn sign(self) -> Self {
        self.then("sign", |x| x.apply(Function::Sign))
    }

    /// PyTorch's `where`: `then` where this is true, and `otherwise` elsewhere.
    #[track_caller]
    pub fn if_else(self, then: impl Operand<'g>, otherwise: impl Operand<'g>) -> Self {
        self.with("if_else", then, |test, then| {
            let choices = promoted(&[then, &otherwise.resolve(self.graph)?])?;
            test.select(&choices[0], &choices[1])
        })
    }

    /// `filler` where `mask` is true.
    #[track_caller]
    pub fn masked_fill(self, mask: impl Operand<'g>, filler: f32) -> Self {
        self.with("masked_fill", mask, |x, mask| {
            let filler = ir::Value::filled(x.element_type(), f64::from(filler), &[])?;
            about("mask", mask.broadcast(x.shape()))?.select(&filler, x)
        })
    }

    /// In another type, as by [`copy`](crate::ops::copy()).
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Self {
        self.then("cast", |x| x.converted(ElementType::of(dtype)))
    }

    /// In a graph that [trains](crate::graph::GraphOptions::training), each element is zero with probability `rate`, and
    /// otherwise scaled by `1 / (1 - rate)`. Each run draws a new mask. In any other graph it changes nothing.
    #[track_caller]
    pub fn dropout(self, rate: f32) -> Self {
        self.then("dropout", |x| {
            ensure!((0.0..=1.0).contains(&rate), "`rate` is {rate}; expected 0 to 1");
            if rate == 0.0 {
                return Ok(x.clone());
            }
            let (random, counter) = self.graph.random()?;
            floats("x", x)?
                .through(Primitive::Dropout(rate, random), &[&counter], x.shape())?
                .in_training_or(x)
        })
    }
}
