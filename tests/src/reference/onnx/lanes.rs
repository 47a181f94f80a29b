//! Operators along axes: reductions, rankings, scans and norms.

use vkseq_onnx::ElementType::{self, Bool, F32, I8, I16, I32, I64};

use super::Number::{Real, Whole};
use super::typed::{place, with};
use super::{Call, Number, Typed};

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let x = call.optional(0)?;
    let (own, shape, rank) = (x.element_type, x.shape(), x.shape().len());
    let each = |value: &dyn Fn(&[usize], f64) -> f64| {
        Typed::from_fn(own, shape, |at| Real(value(at, x.array[at].real())))
    };
    let eps = call.float("epsilon", 1e-5);
    let of_channel = |input: usize, at: &[usize]| {
        call.input(input).array.values[*at.get(1).unwrap_or(&0)].real()
    };
    let y = match call.operator {
        "GlobalMaxPool" => reduced(x, "ReduceMax", &Vec::from_iter(2..rank), true),
        "GlobalAveragePool" => reduced(x, "ReduceMean", &Vec::from_iter(2..rank), true),
        name if name.starts_with("Reduce") => {
            let axes = call.places("axes", 1, rank).unwrap_or_default();
            let is_all = axes.is_empty() && !call.flag("noop_with_empty_axes");
            reduced(
                x,
                name,
                &if is_all { (0..rank).collect() } else { axes },
                call.integer("keepdims", 1) == 1,
            )
        }
        "ArgMax" | "ArgMin" => {
            let best = ranked(
                x,
                call.axis(0),
                1,
                call.operator == "ArgMax",
                call.flag("select_last_index"),
            );
            reduced(&best, "ReduceSum", &[call.axis(0)], call.integer("keepdims", 1) == 1)
        }
        "TopK" => {
            let (axis, k) = (call.axis(-1), call.number(1)?.whole() as usize);
            let best = ranked(x, axis, k, call.integer("largest", 1) == 1, false);
            return Some(vec![
                x.moved(best.shape(), |at| with(at, axis, best.array[at].whole() as usize)),
                best,
            ]);
        }
        "CumSum" | "CumProd" => Typed::from_fn(own, shape, |at| {
            let axis = place(call.input(1).array.values[0].whole(), rank);
            let (lane, itself) = (x.lane(at, &[axis]), usize::from(!call.flag("exclusive")));
            let terms = if call.flag("reverse") {
                &lane[at[axis] + 1 - itself..]
            } else {
                &lane[..at[axis] + itself]
            };
            total(if call.operator == "CumSum" { "ReduceSum" } else { "ReduceProd" }, terms, own)
        }),
        "Softmax" | "LogSoftmax" => each(&|at, value| {
            let log = value - total("ReduceLogSumExp", &x.lane(at, &[call.axis(-1)]), own).real();
            if call.operator == "Softmax" { log.exp() } else { log }
        }),
        "LpNormalization" => each(&|at, value| {
            let kind = if call.integer("p", 2) == 1 { "ReduceL1" } else { "ReduceL2" };
            let length = total(kind, &x.lane(at, &[call.axis(-1)]), own).real();
            if length == 0.0 { 0.0 } else { value / length }
        }),
        "RMSNormalization" => Typed::from_fn(call.input(1).element_type, shape, |at| {
            let (mean, variance) = moments(&x.lane(at, &Vec::from_iter(call.axis(-1)..rank)));
            Real(
                x.array[at].real() / (variance + mean * mean + eps).sqrt()
                    * call.input(1).array[at].real(),
            )
        }),
        "LayerNormalization" => {
            let axes = Vec::from_iter(call.axis(-1)..rank);
            let y = each(&|at, value| {
                let (mean, variance) = moments(&x.lane(at, &axes));
                let shift = call.optional(2).map_or(0.0, |own| own.array[at].real());
                (value - mean) / (variance + eps).sqrt() * call.input(1).array[at].real() + shift
            });
            let statistic = |pick: &dyn Fn((f64, f64)) -> f64| {
                Typed::from_fn(F32, &kept(shape, &axes), |at| {
                    Real(pick(moments(&x.lane(at, &axes))))
                })
            };
            return Some(vec![
                y,
                statistic(&|own| own.0),
                statistic(&|own| (own.1 + eps).sqrt().recip()),
            ]);
        }
        "InstanceNormalization" | "GroupNormalization" => each(&|at, value| {
            let members = shape[1] / call.integer("num_groups", shape[1] as i64) as usize;
            let channels = at[1] / members * members..(at[1] / members + 1) * members;
            let group = channels
                .flat_map(|channel| x.lane(&with(at, 1, channel), &Vec::from_iter(2..rank)));
            let (mean, variance) = moments(&Vec::from_iter(group));
            (value - mean) / (variance + eps).sqrt() * of_channel(1, at) + of_channel(2, at)
        }),
        "BatchNormalization" => {
            let others = Vec::from_iter((0..rank).filter(|&axis| axis != 1));
            let y = each(&|at, value| {
                let stored = (of_channel(3, at), of_channel(4, at));
                let (mean, variance) =
                    if call.outputs > 1 { moments(&x.lane(at, &others)) } else { stored };
                (value - mean) / (variance + eps).sqrt() * of_channel(1, at) + of_channel(2, at)
            });
            let running = (3..call.outputs + 2).map(|input| {
                Typed::from_fn(own, call.input(input).shape(), |channel| {
                    let (at, momentum) =
                        (with(&vec![0; rank], 1, channel[0]), call.float("momentum", 0.9));
                    let new = <[f64; 2]>::from(moments(&x.lane(&at, &others)))[input - 3];
                    Real(momentum * of_channel(input, &at) + (1.0 - momentum) * new)
                })
            });
            return Some([y].into_iter().chain(running).collect());
        }
        _ => return None,
    };
    Some(vec![y])
}

/// The mean and the variance.
fn moments(lane: &[Number]) -> (f64, f64) {
    let mean_of = |term: &dyn Fn(f64) -> f64| {
        lane.iter().map(|own| term(own.real())).sum::<f64>() / lane.len() as f64
    };
    let mean = mean_of(&|value| value);
    (mean, mean_of(&|value| (value - mean).powi(2)))
}

fn kept(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().fold(shape.to_vec(), |shape, &axis| with(&shape, axis, 1))
}

fn reduced(x: &Typed, kind: &str, axes: &[usize], keeps: bool) -> Typed {
    let y = Typed::from_fn(x.element_type, &kept(x.shape(), axes), |at| {
        total(kind, &x.lane(at, axes), x.element_type)
    });
    let left = (0..x.shape().len()).filter(|axis| keeps || !axes.contains(axis));
    y.reshaped(&Vec::from_iter(left.map(|axis| y.shape()[axis])))
}

fn total(kind: &str, lane: &[Number], element_type: ElementType) -> Number {
    let sum =
        |term: fn(Number) -> Number| lane.iter().fold(Whole(0), |sum, &own| sum.plus(term(own)));
    let count = 1 << (8 * element_type.size());
    let (least, most) = match element_type {
        _ if element_type.dtype().is_float() => (Real(f64::NEG_INFINITY), Real(f64::INFINITY)),
        Bool => (Whole(0), Whole(1)),
        I8 | I16 | I32 | I64 => (Whole(-count / 2), Whole(count / 2 - 1)),
        _ => (Whole(0), Whole(count - 1)),
    };
    let largest = lane.iter().copied().fold(least, Number::larger);
    match kind {
        "ReduceSum" => sum(|own| own),
        "ReduceMean" if matches!(least, Real(_)) => Real(moments(lane).0),
        "ReduceMean" => Whole(sum(|own| own).whole() / lane.len().max(1) as i128),
        "ReduceProd" => lane.iter().copied().fold(Whole(1), Number::times),
        "ReduceMax" => largest,
        "ReduceMin" => lane.iter().copied().fold(most, Number::smaller),
        "ReduceL1" => sum(Number::size),
        "ReduceSumSquare" => sum(|own| own.times(own)),
        "ReduceL2" => sum(|own| own.times(own)).with(Whole(0), |a, _| a.isqrt(), |a, _| a.sqrt()),
        "ReduceLogSum" => Real(sum(|own| own).real().ln()),
        "ReduceLogSumExp" if lane.is_empty() => least,
        "ReduceLogSumExp" => Real(
            largest.real()
                + lane.iter().map(|own| (own.real() - largest.real()).exp()).sum::<f64>().ln(),
        ),
        _ => panic!("{kind} has no reference"),
    }
}

/// The places of the best `k` along an axis.
fn ranked(x: &Typed, axis: usize, k: usize, largest: bool, last_of_equals: bool) -> Typed {
    Typed::from_fn(I64, &with(x.shape(), axis, k), |at| {
        let lane = x.lane(at, &[axis]);
        let mut order = Vec::from_iter(0..lane.len());
        if last_of_equals {
            order.reverse();
        }
        order.sort_by(|&a, &b| {
            let (a, b) = if largest { (b, a) } else { (a, b) };
            lane[a].partial_cmp(&lane[b]).expect("no NaN is ranked")
        });
        Whole(order[at[axis]] as i128)
    })
}
