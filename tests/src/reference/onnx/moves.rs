//! Operators that move elements, or make them from shapes and indices.

use vkseq_onnx::ElementType::{F32, I64};

use super::Number::{Real, Whole};
use super::typed::{broadcast, place, with};
use super::{Call, Typed};
use crate::array::for_each_index;

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    if call.operator == "Constant" {
        let values = call.list("value_ints", 0)?;
        return Some(vec![Typed::integers(I64, &[values.len()], &values)]);
    }
    let x = call.optional(0)?;
    let (own, shape, rank, count) =
        (x.element_type, x.shape(), x.shape().len(), x.array.values.len());
    let y = match call.operator {
        "Reshape" => {
            let wanted = call.list("", 1)?.into_iter().enumerate();
            let wanted = Vec::from_iter(wanted.map(|(axis, extent)| match extent {
                0 if !call.flag("allowzero") => shape[axis] as i128,
                _ => extent,
            }));
            let known = wanted.iter().product::<i128>().unsigned_abs() as usize;
            x.reshaped(&Vec::from_iter(
                wanted.iter().map(|&own| if own < 0 { count / known } else { own as usize }),
            ))
        }
        "Flatten" => x.reshaped(
            &<[_; 2]>::from(shape.split_at(call.axis(1))).map(|axes| axes.iter().product()),
        ),
        "Squeeze" => {
            let named = call.places("axes", 1, rank);
            let is_gone =
                |axis: usize| named.as_ref().map_or(shape[axis] == 1, |all| all.contains(&axis));
            x.reshaped(&Vec::from_iter(
                (0..rank).filter(|&axis| !is_gone(axis)).map(|axis| shape[axis]),
            ))
        }
        "Unsqueeze" => {
            let rank = rank + call.list("axes", 1)?.len();
            let (new, mut old) = (call.places("axes", 1, rank)?, shape.iter().copied());
            x.reshaped(&Vec::from_iter(
                (0..rank).filter_map(|axis| if new.contains(&axis) { Some(1) } else { old.next() }),
            ))
        }
        "Transpose" => {
            let order = call.places("perm", 1, rank).unwrap_or_else(|| (0..rank).rev().collect());
            x.moved(&Vec::from_iter(order.iter().map(|&axis| shape[axis])), |at| {
                order
                    .iter()
                    .zip(at)
                    .fold(at.to_vec(), |index, (&axis, &own)| with(&index, axis, own))
            })
        }
        "Slice" => sliced(call)?,
        "Split" => {
            let (axis, mut end) = (call.axis(0), 0);
            let even = vec![shape[axis].div_ceil(call.outputs); call.outputs];
            let parts = call.places("split", 1, 0).unwrap_or(even).into_iter().map(|length| {
                let start = end;
                end = shape[axis].min(end + length);
                x.moved(&with(shape, axis, end - start), |at| with(at, axis, start + at[axis]))
            });
            return Some(parts.collect());
        }
        "Concat" => {
            let axis = call.axis(0);
            let places = call
                .inputs
                .iter()
                .flatten()
                .flat_map(|part| (0..part.shape()[axis]).map(move |at| (part, at)));
            let places = Vec::from_iter(places);
            Typed::from_fn(own, &with(shape, axis, places.len()), |at| {
                let (part, along) = places[at[axis]];
                part.array[&with(at, axis, along)]
            })
        }
        "Expand" => {
            Typed::from_fn(own, &broadcast([shape, &call.places("", 1, 0)?]), |at| x.array[at])
        }
        "Tile" => {
            let tiled = Vec::from_iter(
                call.places("", 1, 0)?.iter().zip(shape).map(|(count, extent)| count * extent),
            );
            x.moved(&tiled, |at| at.iter().zip(shape).map(|(at, extent)| at % extent).collect())
        }
        "Pad" => padded(call)?,
        "Gather" | "GatherElements" | "GatherND" => {
            let (result, source) = addresses(call);
            x.moved(&result, source)
        }
        "ScatterElements" | "ScatterND" => {
            let ((updates, target), mut table) = (addresses(call), x.array.clone());
            for_each_index(&updates, |at| {
                let (place, update) = (table.position(&target(at)), call.input(2).array[at]);
                let adds = call.word("reduction") == "add";
                table.values[place] = if adds { table.values[place].plus(update) } else { update };
            });
            Typed::new(own, table)
        }
        "OneHot" => {
            let (axis, depth) =
                (place(call.integer("axis", -1).into(), rank + 1), call.number(1)?.whole());
            let values = call.input(2);
            values.moved(&[&shape[..axis], &[depth as usize], &shape[axis..]].concat(), |at| {
                let id = x.array[&[&at[..axis], &at[axis + 1..]].concat()].whole();
                vec![[id, id + depth].contains(&(at[axis] as i128)).into()]
            })
        }
        "Trilu" => Typed::from_fn(own, shape, |at| {
            let above = at[rank - 1] as i128
                - at[rank - 2] as i128
                - call.number(1).map_or(0, |k| k.whole());
            let is_kept = if call.integer("upper", 1) == 1 { above >= 0 } else { above <= 0 };
            if is_kept { x.array[at] } else { Whole(0) }
        }),
        "EyeLike" => Typed::from_fn(own, shape, |at| {
            Whole((at[1] as i64 - at[0] as i64 == call.integer("k", 0)).into())
        }),
        "ReverseSequence" => x.moved(shape, |at| {
            let [time, batch] = [("time_axis", 0), ("batch_axis", 1)]
                .map(|(name, default)| call.integer(name, default) as usize);
            let length = call.input(1).array.values[at[batch]].whole() as usize;
            with(at, time, if at[time] < length { length - 1 - at[time] } else { at[time] })
        }),
        "NonZero" => {
            let mut found = Vec::new();
            for_each_index(shape, |at| {
                found.extend((x.array[at].real() != 0.0).then(|| at.to_vec()))
            });
            Typed::from_fn(I64, &[rank, found.len()], |at| Whole(found[at[1]][at[0]] as i128))
        }
        "Compress" => {
            let (axis, mask) = (call.axis(0), &call.input(1).array.values);
            let kept = Vec::from_iter((0..mask.len()).filter(|&at| mask[at] == Whole(1)));
            x.moved(&with(shape, axis, kept.len()), |at| with(at, axis, kept[at[axis]]))
        }
        "ConstantOfShape" => Typed::from_fn(F32, &call.places("", 0, 0)?, |_| Real(0.0)),
        "Range" => {
            let (start, end, step) = (call.number(0)?, call.number(1)?, call.number(2)?);
            let nth = |at: usize| start.plus(step.times(Whole(at as i128)));
            let count = (0..)
                .take_while(|&at| if step.real() > 0.0 { nth(at) < end } else { nth(at) > end });
            Typed::from_fn(own, &[count.count()], |at| nth(at[0]))
        }
        "Shape" => {
            let [start, end] = [("start", 0), ("end", rank as i64)]
                .map(|(name, default)| place(call.integer(name, default).into(), rank));
            Typed::from_fn(I64, &[end.saturating_sub(start)], |at| {
                Whole(shape[start + at[0]] as i128)
            })
        }
        "Size" => Typed::from_fn(I64, &[], |_| Whole(count as i128)),
        _ => return None,
    };
    Some(vec![y])
}

fn sliced(call: &Call<'_>) -> Option<Typed> {
    let (x, starts, ends) = (call.input(0), call.list("", 1)?, call.list("", 2)?);
    let axes = call.places("", 3, x.shape().len()).unwrap_or_else(|| (0..starts.len()).collect());
    let steps = call.list("", 4).unwrap_or_else(|| vec![1; starts.len()]);
    Some(axes.into_iter().enumerate().fold(x.clone(), |x, (number, axis)| {
        let (length, step) = (x.shape()[axis] as i128, steps[number]);
        let [start, end] =
            [starts[number], ends[number]].map(|own| if own < 0 { own + length } else { own });
        let first = if step > 0 { start.max(0) } else { start.max(0).min(length - 1) };
        let is_inside = |at: &i128| (0..length).contains(at) && (end - at) * step.signum() > 0;
        let taken = Vec::from_iter((0..).map(|count| first + count * step).take_while(is_inside));
        x.moved(&with(x.shape(), axis, taken.len()), |at| with(at, axis, taken[at[axis]] as usize))
    }))
}

fn padded(call: &Call<'_>) -> Option<Typed> {
    let (x, pads, rank) = (call.input(0), call.list("pads", 1)?, call.input(0).shape().len());
    let shape =
        (0..rank).map(|axis| (pads[axis] + x.shape()[axis] as i128 + pads[rank + axis]) as usize);
    Some(Typed::from_fn(x.element_type, &Vec::from_iter(shape), |at| {
        let source = (0..rank).map(|axis| {
            let (own, length) = (at[axis] as i128 - pads[axis], x.shape()[axis] as i128);
            let inside = match call.word("mode") {
                "edge" => own.clamp(0, length - 1),
                "wrap" => own.rem_euclid(length),
                "reflect" => length - 1 - (length - 1 - own.abs()).abs(),
                _ => own,
            };
            (0..length).contains(&inside).then_some(inside as usize)
        });
        let outside = call.number(2).unwrap_or(Whole(0));
        source.collect::<Option<Vec<_>>>().map_or(outside, |index| x.array[&index])
    }))
}

/// The shape of what the ids name, and where in the table each of its elements is.
fn addresses(call: &Call<'_>) -> (Vec<usize>, impl Fn(&[usize]) -> Vec<usize>) {
    let (table, ids) = (call.input(0).shape(), call.input(1));
    let (rank, shared) = (ids.shape().len(), call.integer("batch_dims", 0) as usize);
    let (axis, depth) = (call.axis(0), ids.shape().last().copied().unwrap_or(0));
    let shape = match call.operator {
        "Gather" => [&table[..axis], ids.shape(), &table[axis + 1..]].concat(),
        "GatherND" | "ScatterND" => [&ids.shape()[..rank - 1], &table[shared + depth..]].concat(),
        _ => ids.shape().to_vec(),
    };
    let id = move |at: &[usize], axis: usize| place(ids.array[at].whole(), table[axis]);
    let source = move |at: &[usize]| match call.operator {
        "Gather" => [&at[..axis], &[id(&at[axis..axis + rank], axis)], &at[axis + rank..]].concat(),
        "GatherND" | "ScatterND" => {
            let named =
                (0..depth).map(|part| id(&[&at[..rank - 1], &[part]].concat(), shared + part));
            [&at[..shared], &Vec::from_iter(named), &at[rank - 1..]].concat()
        }
        _ => with(at, axis, id(at, axis)),
    };
    (shape, source)
}
