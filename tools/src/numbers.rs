//! Parsers for options whose values have a range.

use std::ops::RangeBounds;

pub fn positive(text: &str) -> Result<f32, String> {
    within(text, f32::MIN_POSITIVE..=f32::MAX, "a number above 0")
}

pub fn not_negative(text: &str) -> Result<f32, String> {
    within(text, 0.0..=f32::MAX, "a number of 0 or more")
}

pub fn at_least_one(text: &str) -> Result<f32, String> {
    within(text, 1.0..=f32::MAX, "a number of 1 or more")
}

pub fn below_one(text: &str) -> Result<f32, String> {
    within(text, 0.0..1.0, "a number from 0 to just under 1")
}

fn within(text: &str, range: impl RangeBounds<f32>, expected: &str) -> Result<f32, String> {
    text.parse().ok().filter(|value| range.contains(value)).ok_or(format!("expected {expected}"))
}
