//! Arithmetic that notes its slopes on the tape.

use std::f64::consts::PI;
use std::iter::Sum;
use std::ops::{Add, Div, Mul, Sub};

use super::tape::{Node, record};

/// An f64, and its place on the tape unless it is a constant.
#[derive(Clone, Copy, Debug)]
pub struct Real {
    /// The number.
    pub value: f64,
    pub(super) node: Option<Node>,
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        Self { value, node: None }
    }
}

impl Real {
    /// A result, with its slope in each operand.
    fn derived(value: f64, slopes: impl IntoIterator<Item = (Self, f64)>) -> Self {
        let slopes = slopes.into_iter().filter_map(|(real, slope)| Some((real.node?, slope)));
        let mut slopes = slopes.peekable();
        Self { value, node: slopes.peek().is_some().then(|| record(slopes)) }
    }

    pub(super) fn dot(a: &[Self], b: &[Self]) -> Self {
        assert_eq!(a.len(), b.len());
        let pairs = || a.iter().zip(b);
        let value = pairs().map(|(a, b)| a.value * b.value).sum();
        Self::derived(value, pairs().flat_map(|(&a, &b)| [(a, b.value), (b, a.value)]))
    }

    pub(super) fn exp(self) -> Self {
        Self::derived(self.value.exp(), [(self, self.value.exp())])
    }

    pub(super) fn exp_m1(self) -> Self {
        Self::derived(self.value.exp_m1(), [(self, self.value.exp())])
    }

    pub(super) fn softsign(self) -> Self {
        let size = 1.0 + self.value.abs();
        Self::derived(self.value / size, [(self, size.powi(-2))])
    }

    pub(super) fn ln(self) -> Self {
        Self::derived(self.value.ln(), [(self, self.value.recip())])
    }

    pub(super) fn sqrt(self) -> Self {
        Self::derived(self.value.sqrt(), [(self, 0.5 / self.value.sqrt())])
    }

    pub(super) fn sin(self) -> Self {
        Self::derived(self.value.sin(), [(self, self.value.cos())])
    }

    /// The arc tangent.
    pub fn atan(self) -> Self {
        Self::derived(self.value.atan(), [(self, (1.0 + self.value.powi(2)).recip())])
    }

    pub(super) fn tanh(self) -> Self {
        Self::derived(self.value.tanh(), [(self, self.value.cosh().powi(-2))])
    }

    pub(super) fn sigmoid(self) -> Self {
        let slope = 0.5 / (1.0 + self.value.cosh());
        Self::derived(1.0 / (1.0 + (-self.value).exp()), [(self, slope)])
    }

    pub(super) fn softplus(self) -> Self {
        let value = self.value.max(0.0) + (-self.value.abs()).exp().ln_1p();
        Self::derived(value, [(self, 1.0 / (1.0 + (-self.value).exp()))])
    }

    /// One less the error function.
    pub fn erfc(self) -> Self {
        let slope = -2.0 / PI.sqrt() * (-self.value * self.value).exp();
        Self::derived(libm::erfc(self.value), [(self, slope)])
    }
}

macro_rules! operators {
    ($($trait:ident::$method:ident($a:ident, $b:ident) slopes $in_a:expr, $in_b:expr;)*) => {$(
        impl<T: Into<Real>> $trait<T> for Real {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let other = other.into();
                let ($a, $b) = (self.value, other.value);
                Self::derived($a.$method($b), [(self, $in_a), (other, $in_b)])
            }
        }
    )*};
}

operators! {
    Add::add(a, b) slopes 1.0, 1.0;
    Sub::sub(a, b) slopes 1.0, -1.0;
    Mul::mul(a, b) slopes b, a;
    Div::div(a, b) slopes 1.0 / b, -a / (b * b);
}

impl Sum for Real {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(0.0.into(), Add::add)
    }
}

#[test]
fn every_slope_agrees_with_finite_differences() {
    let inputs = [crate::Array::row(&[0.7, -1.3, 2.1])];
    super::assert_matches_finite_differences(&inputs, |inputs| {
        let [a, b, c] = inputs[0].values[..] else { unreachable!() };
        let curves = [
            b.exp(),
            a.ln(),
            c.sqrt(),
            b.tanh(),
            b.sigmoid(),
            b.softplus(),
            a.erfc(),
            b.sin(),
            c.atan(),
        ];
        [&curves[..], &[a + b, a - c, b * c, a / b, Real::dot(&[a, b], &[b, c])]].concat()
    });
}
