//! Assertions on results and on errors.

use std::fmt::Debug;

use vkseq::{DType, Result, Tensor};

use crate::Array;

/// How far a result may be from its reference. An f16 result may also be rounded once.
#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    /// Not at all, not even by that rounding.
    Exact,
    /// This share of each expected value, for results that must keep their digits near zero.
    OfEach(f64),
    /// This share of the largest expected value, for sums of which some may cancel.
    OfLargest(f64),
    /// This share of the size of their terms, or of the largest expected value if that is more: for
    /// sums that may all cancel.
    OfTerms(f64, f64),
}

/// Panics with the first element that is wrong. NaN and the infinities match only themselves.
#[track_caller]
pub fn assert_close(name: &str, got: &Tensor, want: &Array, tolerance: Tolerance) {
    assert_eq!(got.shape(), want.shape, "the shape of `{name}`");
    let values = match Array::read(got) {
        Ok(array) => array.values,
        Err(error) => panic!("reading `{name}`: {error}"),
    };
    let finite = want.values.iter().filter(|value| value.is_finite());
    let largest = finite.fold(0.0, |largest, value| value.abs().max(largest));
    // Devices may flush subnormal f32 values to zero.
    let rounding = |want: f64| match got.dtype() {
        DType::F16 => (want.abs() / 2048.0).max(0.5f64.powi(25)),
        _ => f32::MIN_POSITIVE.into(),
    };
    let allowed = |want: f64| match tolerance {
        _ if !want.is_finite() => 0.0,
        Tolerance::Exact => 0.0,
        Tolerance::OfEach(share) => share * want.abs() + rounding(want),
        Tolerance::OfLargest(share) => share * largest + rounding(want),
        Tolerance::OfTerms(share, size) => share * size.max(largest) + rounding(want),
    };
    let is_right = |got: f64, want: f64| {
        got == want || (got.is_nan() && want.is_nan()) || (got - want).abs() <= allowed(want)
    };
    let mut wrong = (0..values.len()).filter(|&at| !is_right(values[at], want.values[at]));
    if let Some(at) = wrong.next() {
        let shape = &want.shape;
        let index = (0..shape.len())
            .map(|axis| at / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
        panic!(
            "{name}{:?} is {:e}; expected {:e} within {:.1e}. {} more are wrong in {got:?}",
            Vec::from_iter(index),
            values[at],
            want.values[at],
            allowed(want.values[at]),
            wrong.count()
        );
    }
}

/// Panics unless there is an error whose message has all these parts.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.expect_err(&format!("expected an error with {parts:?}")).to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is missing from: {message}");
    }
}
