//! Operators that move the pixels of `[batch, channels, height, width]`.

use vkseq::graph::import::{Checked, Function, Layout, Number, Value, checked_len, ensure};
use vkseq::ops::{Activation, IndexKind, Indexing, Reduction};

use super::{Call, size, sizes};
use crate::ElementType::{F32, I32};

/// The side of a block, and whether the channels of a pixel's block are neighbours.
fn blocks(call: &Call<'_>) -> Checked<(usize, bool)> {
    let side = size(call.integer("blocksize", None)?)?;
    ensure!((1..1 << 15).contains(&side), "has blocks of {side}");
    Ok((side, call.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

pub fn depth_to_space(call: &Call<'_>) -> Checked<Value> {
    let (x, (side, are_neighbours)) = (call.x()?, blocks(call)?);
    let [batch, depth, height, width] = x.sizes("input")?;
    let channels = depth / (side * side);
    let split = match are_neighbours {
        true => x.with_axes(1..2, &[channels, side, side])?,
        false => x.with_axes(1..2, &[side, side, channels])?.moved(3, 1),
    };
    split.permute(&[0, 1, 4, 2, 5, 3]).reshape(&[batch, channels, height * side, width * side])
}

pub fn space_to_depth(call: &Call<'_>) -> Checked<Value> {
    let (x, (side, are_neighbours)) = (call.x()?, blocks(call)?);
    let [_, channels, height, width] = x.sizes("input")?;
    let split =
        x.with_axes(2..4, &[height / side, side, width / side, side])?.permute(&[0, 1, 3, 5, 2, 4]);
    if are_neighbours { split } else { split.moved(1, 3) }
        .with_axes(1..4, &[channels * side * side])
}

/// `Col2Im`: the sum of overlapping blocks. Each pixel gathers its terms, so the order of the sum is fixed.
pub fn fold(call: &Call<'_>) -> Checked<Value> {
    let (x, image, block) =
        (call.x()?, sizes(&call.input(1)?.integers()?)?, sizes(&call.input(2)?.integers()?)?);
    let ([batch, rows, _], rank) = (x.sizes("input")?, image.len());
    let listed =
        |name, count, default| call.integers(name)?.map_or(Ok(vec![default; count]), sizes);
    let (strides, dilations, pads) =
        (listed("strides", rank, 1)?, listed("dilations", rank, 1)?, listed("pads", 2 * rank, 0)?);
    ensure!(
        (1..=2).contains(&rank)
            && [block.len(), strides.len(), dilations.len(), pads.len() / 2] == [rank; 4]
            && ![&block, &strides, &dilations].iter().any(|list| list.contains(&0)),
        "has an image of {image:?} and blocks of {block:?}; one or two axes are supported, with a stride, a dilation and two pads each"
    );
    let counts = (0..rank).map(|axis| {
        let room = (image[axis] + pads[axis] + pads[rank + axis])
            .checked_sub((block[axis] - 1) * dilations[axis] + 1);
        room.map_or(0, |room| room / strides[axis] + 1)
    });
    let counts = Vec::from_iter(counts);
    let channels = rows / checked_len(&block)?;
    let mut y = x.reshape(&[&[batch, channels], &block[..], &counts].concat())?;
    for axis in 0..rank {
        // The taps and the blocks of this axis go last, and become its pixels.
        let last = y.rank() - 1;
        let pairs = y.moved(2, last).moved(1 + rank - axis, last);
        y = overlap_add(&pairs, image[axis], [strides[axis], dilations[axis], pads[axis]])?;
    }
    Ok(y)
}

/// From `[..., taps, blocks]` to `[..., length]`.
fn overlap_add(x: &Value, length: usize, [stride, dilation, before]: [usize; 3]) -> Checked<Value> {
    let axis = x.rank() - 2;
    let [taps, blocks] = [x.shape()[axis], x.shape()[axis + 1]];
    let overlaps = ((taps - 1) * dilation / stride + 1).min(blocks);
    let pixel = Value::counting(length)?.add(before as f64)?;
    let latest = pixel.div(stride as f64)?.min(blocks as f64 - 1.0)?;
    let block = latest.sub(&Value::counting(overlaps)?.extended(2)?)?;
    let distance = pixel.sub(&block.mul(stride as f64)?)?;
    let tap = distance.div(dilation as f64)?;
    let tests = [
        block.less(0.0)?.apply(Function::Not)?,
        tap.less(taps as f64)?,
        tap.mul(dilation as f64)?.equal(&distance)?,
    ];
    let is_there = tests[1..]
        .iter()
        .try_fold(tests[0].clone(), |all, test| Value::map(Function::And, &[&all, test]))?;
    let places = is_there.select(&tap.mul(blocks as f64)?.add(&block)?, 0.0)?;
    let terms = x
        .with_axes(axis..axis + 2, &[taps * blocks])?
        .gather(&places, Indexing::new(IndexKind::Slices(axis as isize)))?;
    is_there.select(&terms, 0.0)?.reduce(Reduction::Sum, &[axis])?.without_axes(&[axis])
}

pub fn affine_grid(call: &Call<'_>) -> Checked<Value> {
    let (theta, shape, has_corners) =
        (call.x()?, sizes(&call.input(1)?.integers()?)?, call.flag("align_corners", false)?);
    ensure!(
        shape.len() == 4 && theta.shape() == [shape[0], 2, 3],
        "has a size of {shape:?} and a theta of shape {:?}; two spatial axes are supported",
        theta.shape()
    );
    let column = |place: usize| theta.slice(2, place..place + 1).reshape(&[shape[0], 1, 1, 2]);
    let centres = |length: usize| {
        let span = (length as f64 - f64::from(has_corners)).max(1.0);
        // A lone corner is the first one.
        let first = if has_corners { -1.0 } else { 1.0 / span - 1.0 };
        Value::list(F32, length, |at| Number::Float(first + 2.0 * at as f64 / span))
    };
    column(0)?
        .mul(&centres(shape[3])?.extended(2)?)?
        .add(&column(1)?.mul(&centres(shape[2])?.extended(3)?)?)?
        .add(&column(2)?)
}

#[derive(Clone, Copy, PartialEq)]
enum Outside {
    Zeros,
    Border,
    Reflection,
}

pub fn sample_grid(call: &Call<'_>) -> Checked<Value> {
    let (x, grid) = (call.x()?, call.input(1)?.cast(F32)?);
    let ([batch, channels, height, width], [_, rows, columns, _]) =
        (x.sizes("X")?, grid.sizes("grid")?);
    let is_linear =
        call.choice("mode", &[("linear", true), ("bilinear", true), ("nearest", false)])?;
    let outside = call.choice(
        "padding_mode",
        &[
            ("zeros", Outside::Zeros),
            ("border", Outside::Border),
            ("reflection", Outside::Reflection),
        ],
    )?;
    let has_corners = call.flag("align_corners", false)?;
    ensure!(height * width > 0, "samples an empty image");
    let points = grid.reshape(&[batch, 1, rows * columns, 2])?;
    let [across, down] = [(0, width), (1, height)].map(|(part, length)| {
        let place = pixel_at(
            &points.slice(3, part..part + 1).without_axes(&[3])?,
            length,
            has_corners,
            outside,
        )?;
        neighbours(&place, length, is_linear)
    });
    let (across, down) = (across?, down?);
    let pixels = x.copied_as(&Layout::row_major(&[batch, channels, height * width]))?;
    let blend = |pixels: &Value| {
        let mut terms = down
            .iter()
            .flat_map(|row| across.iter().map(move |column| (row, column)))
            .map(|((row, row_share), (column, column_share))| {
                let places = row.mul(width as f64)?.add(column)?.broadcast(&[
                    batch,
                    channels,
                    rows * columns,
                ])?;
                let (taken, share) = (
                    pixels.gather(&places, Indexing::new(IndexKind::Elements(2)))?,
                    row_share.mul(column_share)?,
                );
                share.select(&if is_linear { taken.mul(&share)? } else { taken }, 0.0)
            });
        let first = terms.next().expect("there is a neighbour");
        terms.fold(first, |sum, term| sum?.add(&term?))
    };
    if is_linear { pixels.in_floats(blend) } else { blend(&pixels) }?
        .reshape(&[batch, channels, rows, columns])
}

/// From -1 to 1 to the pixels of an axis.
fn pixel_at(point: &Value, length: usize, has_corners: bool, outside: Outside) -> Checked<Value> {
    let (span, edge) = if has_corners { (length as f64 - 1.0, 0.0) } else { (length as f64, -0.5) };
    let mut share = point.add(1.0)?;
    if outside == Outside::Reflection {
        let round_trip = Value::map(Function::Modulo, &[&share, &Value::filled(F32, 4.0, &[])?])?;
        share = round_trip.min(&round_trip.mul(-1.0)?.add(4.0)?)?;
    }
    let place = share.mul(span / 2.0)?.add(edge)?;
    if outside == Outside::Zeros {
        Ok(place)
    } else {
        place.activate(Activation::Clamp { min: 0.0, max: length as f32 - 1.0 })
    }
}

/// The pixels around a place, each with its share. One outside the axis has none.
fn neighbours(place: &Value, length: usize, is_linear: bool) -> Checked<Vec<(Value, Value)>> {
    let one = Value::filled(F32, 1.0, &[])?;
    let below = place.apply(Function::Floor)?;
    let beyond = place.sub(&below)?;
    let all = match is_linear {
        true => vec![(below.add(1.0)?, beyond.clone()), (below, one.sub(&beyond)?)],
        false => vec![(place.apply(Function::Round)?, one)],
    };
    let inside = all.into_iter().map(|(pixel, share)| {
        let is_inside = pixel
            .equal(&pixel.activate(Activation::Clamp { min: 0.0, max: length as f32 - 1.0 })?)?;
        Ok((is_inside.select(&pixel, 0.0)?.cast(I32)?, is_inside.select(&share, 0.0)?))
    });
    inside.collect()
}
