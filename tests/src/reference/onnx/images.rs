//! Operators that move or sample pixels.

use super::Number::Real;
use super::{Call, Typed};

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let (x, side) = (call.optional(0)?, call.integer("blocksize", 1) as usize);
    let has_corners = call.flag("align_corners");
    let y = match (call.operator, x.shape()) {
        ("DepthToSpace", &[batch, depth, height, width]) => {
            let channels = depth / side / side;
            x.moved(&[batch, channels, height * side, width * side], |at| {
                let within = at[2] % side * side + at[3] % side;
                let channel = if call.word("mode") == "CRD" {
                    at[1] * side * side + within
                } else {
                    within * channels + at[1]
                };
                vec![at[0], channel, at[2] / side, at[3] / side]
            })
        }
        ("SpaceToDepth", &[batch, channels, height, width]) => {
            x.moved(&[batch, channels * side * side, height / side, width / side], |at| {
                let within = at[1] / channels;
                vec![
                    at[0],
                    at[1] % channels,
                    at[2] * side + within / side,
                    at[3] * side + within % side,
                ]
            })
        }
        ("AffineGrid", _) => {
            let [batch, _, height, width] = call.places("", 1, 0)?[..] else { return None };
            let centre = |at: usize, length: usize| match has_corners {
                true => 2.0 * at as f64 / (length - 1) as f64 - 1.0,
                false => (2 * at + 1) as f64 / length as f64 - 1.0,
            };
            Typed::from_fn(x.element_type, &[batch, height, width, 2], |at| {
                let point = [centre(at[2], width), centre(at[1], height), 1.0];
                Real((0..3).map(|part| x.array[&[at[0], at[3], part]].real() * point[part]).sum())
            })
        }
        ("GridSample", &[batch, channels, height, width]) => {
            let grid = call.input(1).reals();
            Typed::from_fn(x.element_type, &[batch, channels, grid.shape[1], grid.shape[2]], |at| {
                let [across, down] = [(0, width), (1, height)]
                    .map(|(part, length)| shares(call, grid[&[at[0], at[2], at[3], part]], length));
                let pixel = |place: usize| {
                    let (row, column) = (place / width, place % width);
                    down[row] * across[column] * x.array[&[at[0], at[1], row, column]].real()
                };
                Real((0..height * width).map(pixel).sum())
            })
        }
        _ => return None,
    };
    Some(vec![y])
}

/// What each pixel of an axis gives to a point.
fn shares(call: &Call<'_>, mut point: f64, length: usize) -> Vec<f64> {
    while call.word("padding_mode") == "reflection" && point.abs() > 1.0 {
        point = 2.0 * point.signum() - point;
    }
    let last = length as f64 - 1.0;
    let mut place = if call.flag("align_corners") {
        (point + 1.0) * last / 2.0
    } else {
        (point * length as f64 + last) / 2.0
    };
    if call.word("padding_mode") != "zeros" {
        place = place.clamp(0.0, last);
    }
    if call.word("mode") == "nearest" {
        place = place.round_ties_even();
    }
    (0..length).map(|pixel| (1.0 - (place - pixel as f64).abs()).max(0.0)).collect()
}
