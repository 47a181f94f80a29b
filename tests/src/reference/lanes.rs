//! Operations that treat each lane along one axis by itself.

use vkseq::ops::{Scan, ScanKind};

use super::{Real, Traced};
use crate::Array;

/// Replaces each lane with one of `new_length`.
fn map_lanes(
    x: &Traced,
    axis: usize,
    new_length: usize,
    function: impl Fn(&[Real]) -> Vec<Real>,
) -> Traced {
    let (length, inner) = (x.shape[axis], x.shape[axis + 1..].iter().product());
    let mut shape = x.shape.clone();
    shape[axis] = new_length;
    let mut y = Array::full(&shape, 0.0).constant();
    for outer in 0..x.shape[..axis].iter().product() {
        for column in 0..inner {
            let place = |length: usize, at: usize| (outer * length + at) * inner + column;
            let lane: Vec<_> = (0..length).map(|at| x.values[place(length, at)]).collect();
            for (at, result) in function(&lane).into_iter().enumerate() {
                y.values[place(new_length, at)] = result;
            }
        }
    }
    y
}

/// To mean 0 and variance 1.
pub(super) fn normalised(lane: &[Real], eps: f64) -> Vec<Real> {
    let mean = lane.iter().copied().sum::<Real>() / lane.len() as f64;
    let centred: Vec<_> = lane.iter().map(|&x| x - mean).collect();
    let deviation = (Real::dot(&centred, &centred) / lane.len() as f64 + eps).sqrt();
    centred.into_iter().map(|x| x / deviation).collect()
}

/// Normalises over `axis` and all after it, then scales and shifts.
pub fn layer_norm(x: &Traced, weight: &Traced, bias: &Traced, axis: usize, eps: f64) -> Traced {
    let [rows, width] = [&x.shape[..axis], &x.shape[axis..]].map(|axes| axes.iter().product());
    let y = map_lanes(&x.reshaped(&[rows, width]), 1, width, |lane| {
        let affine = normalised(lane, eps).into_iter().zip(&weight.values).zip(&bias.values);
        affine.map(|((x, &weight), &bias)| x * weight + bias).collect()
    });
    y.reshaped(&x.shape)
}

/// Softmax, or its logarithm.
pub fn softmax(x: &Traced, axis: usize, log: bool) -> Traced {
    map_lanes(x, axis, x.shape[axis], |lane| {
        let largest = lane.iter().map(|x| x.value).fold(f64::MIN, f64::max);
        let shifted: Vec<_> = lane.iter().map(|&x| x - largest).collect();
        let total: Real = shifted.iter().map(|x| x.exp()).sum();
        shifted.into_iter().map(|x| if log { x - total.ln() } else { x.exp() / total }).collect()
    })
}

/// The place of each lane's first NaN, or else of its first largest element.
pub fn argmax(x: &Array, axis: usize) -> Array {
    let places = map_lanes(&x.constant(), axis, 1, |lane| {
        let largest = lane.iter().map(|x| x.value).fold(f64::NEG_INFINITY, f64::max);
        let first_nan = lane.iter().position(|x| x.value.is_nan());
        let place = first_nan.or(lane.iter().position(|x| x.value == largest));
        place.map(|place| (place as f64).into()).into_iter().collect()
    });
    places.plain().reshaped(&[&x.shape[..axis], &x.shape[axis + 1..]].concat())
}

/// The mean loss of the targets that name a class.
pub fn cross_entropy(logits: &Traced, targets: &Array, ignore_id: i64) -> Traced {
    let axis = logits.shape.len() - 1;
    let (logs, classes) = (softmax(logits, axis, true), logits.shape[axis]);
    let counts =
        |target: f64| target != ignore_id as f64 && (0.0..classes as f64).contains(&target);
    let counted = targets.values.iter().enumerate().filter(|&(_, &target)| counts(target));
    let picked: Vec<_> =
        counted.map(|(row, &at)| logs.values[row * classes + at as usize]).collect();
    Traced::from_fn(&[], |_| picked.iter().copied().sum::<Real>() / -(picked.len() as f64))
}

/// A cumulative sum or product.
pub fn scan(x: &Traced, options: &Scan) -> Traced {
    let axis = options.axis.rem_euclid(x.shape.len() as isize) as usize;
    let is_sum = options.kind == ScanKind::Sum;
    map_lanes(x, axis, x.shape[axis], |lane| {
        let (mut results, mut total) = (lane.to_vec(), Real::from(if is_sum { 0.0 } else { 1.0 }));
        for step in 0..lane.len() {
            let at = if options.reverse { lane.len() - 1 - step } else { step };
            let before = total;
            total = if is_sum { total + lane[at] } else { total * lane[at] };
            results[at] = if options.exclusive { before } else { total };
        }
        results
    })
}
