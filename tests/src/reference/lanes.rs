//! Operations that treat each lane along one axis by itself.

use vkseq::ops::{Extreme, Reduction, Scan, ScanKind};

use super::{Real, Traced};
use crate::Array;
use crate::array::for_each_index;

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

/// Divides by the root mean square over `axis` and all after it.
pub fn rms_norm(x: &Traced, axis: usize, eps: f64) -> Traced {
    let [rows, width] = [&x.shape[..axis], &x.shape[axis..]].map(|axes| axes.iter().product());
    let y = map_lanes(&x.reshaped(&[rows, width]), 1, width, |lane| {
        let size = (Real::dot(lane, lane) / lane.len() as f64 + eps).sqrt();
        lane.iter().map(|&x| x / size).collect()
    });
    y.reshaped(&x.shape)
}

/// With 1 for each of the axes. The elements that equal a maximum or a minimum share its gradient.
pub fn reduce(x: &Traced, kind: Reduction, axes: &[usize]) -> Traced {
    let kept = Vec::from_iter(
        (0..x.shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { x.shape[axis] }),
    );
    let totals = Array::full(&kept, 0.0);
    let mut lanes = vec![Vec::new(); totals.values.len()];
    for_each_index(&x.shape, |at| lanes[totals.position(at)].push(x[at]));
    let mean = |lane: &[Real]| lane.iter().copied().sum::<Real>() / lane.len() as f64;
    let extreme = |lane: &[Real], sign: f64| {
        let best = sign * lane.iter().map(|x| sign * x.value).fold(f64::NEG_INFINITY, f64::max);
        let chosen =
            Vec::from_iter(lane.iter().copied().filter(|x| x.value == best || x.value.is_nan()));
        if chosen.is_empty() { best.into() } else { mean(&chosen) }
    };
    let values = lanes.iter().map(|lane| match kind {
        Reduction::Sum => lane.iter().copied().sum(),
        Reduction::Mean => mean(lane),
        Reduction::Max => extreme(lane, 1.0),
        Reduction::Min => extreme(lane, -1.0),
        Reduction::Product => lane.iter().fold(1.0.into(), |product: Real, &x| product * x),
        other => panic!("{other:?} has no reference"),
    });
    Traced { shape: kept, values: values.collect() }
}

/// The places of each lane's best `k`, in order. NaN is the largest.
pub fn ranked(x: &Array, k: usize, options: &Extreme) -> Array {
    let axis = options.axis.rem_euclid(x.shape.len() as isize) as usize;
    let places = map_lanes(&x.constant(), axis, k, |lane| {
        let mut order = Vec::from_iter(0..lane.len());
        if options.last {
            order.reverse();
        }
        order.sort_by(|&a, &b| {
            let [a, b] = if options.smallest { [a, b] } else { [b, a] }.map(|at| lane[at].value);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
        order[..k].iter().map(|&at| (at as f64).into()).collect()
    });
    places.plain()
}

/// `y[t] = a[t] y[t - 1] + b[t]`. `a` broadcasts to `b`, and `first` to one step of it.
pub fn linear_recurrence(
    a: &Traced,
    b: &Traced,
    first: &Traced,
    axis: usize,
    reverse: bool,
) -> Traced {
    let (mut y, last) = (b.clone(), b.shape[axis].saturating_sub(1));
    for_each_index(&b.shape, |index| {
        let at_step = |step: usize| {
            [&index[..axis], &[if reverse { last - step } else { step }], &index[axis + 1..]]
                .concat()
        };
        let before = match index[axis] {
            0 => first[&[&index[..axis], &index[axis + 1..]].concat()],
            step => y[&at_step(step - 1)],
        };
        let at = &at_step(index[axis]);
        y.values[b.position(at)] = a[at] * before + b[at];
    });
    y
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
