//! Least squares on the logarithms of times. The models round and take maxima, so it searches one
//! coefficient at a time, in ever smaller steps.

use serde_json::Value;

use super::{Coefficients, Sample};
use crate::Capabilities;

/// The root of the mean square.
pub(super) fn error(
    device: &Capabilities,
    timings: &[(Sample, usize)],
    coefficients: &Coefficients,
) -> f64 {
    let squares = timings.iter().map(|(sample, cycles)| {
        (sample.cycles(device, coefficients).max(1) as f64 / *cycles.max(&1) as f64).ln().powi(2)
    });
    (squares.sum::<f64>() / timings.len() as f64).sqrt()
}

/// A coefficient that no timing depends on stays as it is.
pub(super) fn least_squares(
    device: &Capabilities,
    timings: &[(Sample, usize)],
    first: &Coefficients,
) -> serde_json::Result<Coefficients> {
    let (mut best, mut least) = (serde_json::to_value(first)?, error(device, timings, first));
    let count = numbers(&mut best).len();
    for share in [2, 4, 8, 16, 32, 64, 128] {
        let mut before = f64::INFINITY;
        while least < before {
            before = least;
            for (index, rises) in (0..count).flat_map(|index| [(index, true), (index, false)]) {
                let mut tried = best.clone();
                let number = numbers(&mut tried).swap_remove(index);
                let old = number.as_u64().unwrap_or(0);
                let step = old.div_ceil(share).max(1);
                *number = if rises { old + step } else { old.saturating_sub(step).max(1) }.into();
                let off = error(device, timings, &serde_json::from_value(tried.clone())?);
                if off < least {
                    (best, least) = (tried, off);
                }
            }
        }
    }
    serde_json::from_value(best)
}

fn numbers(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(numbers).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(numbers).collect(),
        number => vec![number],
    }
}

#[test]
fn the_coefficients_that_made_some_timings_are_found_again() -> anyhow::Result<()> {
    let device = Capabilities::described("h100").unwrap();
    let sweeps = [[1, 64], [1, 512], [64, 256]]
        .map(|size| super::Sweep::of(&device, crate::ops::Cell::Lstm, size, false));
    let samples = Vec::from_iter(sweeps.into_iter().flatten().flatten().map(Sample::Sweep));
    let [built_in, mut true_ones] = [(); 2].map(|()| Coefficients::built_in(samples.iter()));
    (true_ones.model.step_dispatch, true_ones.model.trip) = (9000, 1500);
    let timings = Vec::from_iter(samples.iter().map(|own| (*own, own.cycles(&device, &true_ones))));

    let fitted = least_squares(&device, &timings, &built_in)?;
    assert!(error(&device, &timings, &built_in) > 0.2);
    assert!(error(&device, &timings, &fitted) < 0.02);
    assert!(fitted.model.step_dispatch.abs_diff(9000) < 900, "{}", fitted.model.step_dispatch);
    assert_eq!(fitted.model.gather, built_in.model.gather);
    Ok(())
}
