//! `Resize`, an axis at a time.

use vkseq::graph::import::{Checked, Number, Value, bail, ensure};

use super::Call;
use super::{axes_or_all, size, sizes};

/// One axis. `scaled` is its new length before that is rounded.
#[derive(Clone, Copy)]
struct Stretch {
    old: f64,
    new: f64,
    scaled: f64,
    scale: f64,
}

/// From a place in the result to one in the input.
type Source = fn(f64, Stretch) -> f64;

const SOURCES: [(&str, Source); 6] = [
    ("half_pixel", |at, own| (at + 0.5) / own.scale - 0.5),
    ("asymmetric", |at, own| at / own.scale),
    (
        "align_corners",
        |at, own| if own.new > 1.0 { at * (own.old - 1.0) / (own.new - 1.0) } else { 0.0 },
    ),
    (
        "pytorch_half_pixel",
        |at, own| if own.new > 1.0 { (at + 0.5) / own.scale - 0.5 } else { 0.0 },
    ),
    ("half_pixel_symmetric", |at, own| {
        own.old / 2.0 * (1.0 - own.new / own.scaled) + (at + 0.5) / own.scale - 0.5
    }),
    ("tf_half_pixel_for_nn", |at, own| (at + 0.5) / own.scale),
];

type Rounding = fn(f64) -> f64;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |at| (at - 0.5).ceil()),
    ("round_prefer_ceil", |at| (at + 0.5).floor()),
    ("floor", f64::floor),
    ("ceil", f64::ceil),
];

pub fn resize(call: &Call<'_>) -> Checked<Value> {
    let is_linear =
        call.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    ensure!(!call.flag("antialias", false)?, "has `antialias`, which is not supported");
    let _only_for_other_modes = ["cubic_coeff_a", "exclude_outside", "extrapolation_value"]
        .map(|name| call.attribute(name));
    let (source, rounding) = match call.opset {
        ..11 => (SOURCES[1].1, ROUNDINGS[2].1),
        _ => (
            call.choice("coordinate_transformation_mode", &SOURCES)?,
            call.choice("nearest_mode", &ROUNDINGS)?,
        ),
    };
    let along = |x: Value, (axis, own): (usize, Stretch)| {
        if own.scale == 1.0 || own.old == 0.0 {
            return Ok(x);
        }
        x.resampled(
            axis,
            size(own.new as i64)?,
            |at| source(at, own),
            (!is_linear).then_some(rounding),
        )
    };
    let (x, stretches) = (call.x()?, stretches(call)?);
    let resized = |x: &Value| stretches.into_iter().try_fold(x.clone(), along);
    if is_linear { x.in_floats(resized) } else { resized(x) }
}

fn stretches(call: &Call<'_>) -> Checked<Vec<(usize, Stretch)>> {
    let (x, given) = (call.x()?, |input| call.optional(input).filter(|own| own.len() > 0));
    let named = axes_or_all(call.integers("axes")?, x.rank())?;
    let old = Vec::from_iter(named.iter().map(|&axis| x.shape()[axis] as f64));
    let listed = call.floats("scales")?.map(|scales| Value::from(crate::Array::from(scales)));
    let (scales, rounding): (Vec<f64>, Rounding) =
        match (listed.as_ref().or(given(if call.opset < 11 { 1 } else { 2 })), given(3)) {
            // A scale in f32 may be a little under what was meant.
            (Some(scales), _) => (scales.numbers()?.map(Number::float).collect(), |scaled| {
                f64::from(scaled as f32).floor()
            }),
            (_, Some(lengths)) => (
                sizes(&lengths.integers()?)?
                    .into_iter()
                    .zip(old.iter().chain([&1.0; 8]))
                    .map(|(new, &old)| if new as f64 == old { 1.0 } else { new as f64 / old })
                    .collect(),
                f64::round,
            ),
            _ => bail!("has neither scales nor sizes"),
        };
    ensure!(
        scales.len() == named.len() && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()),
        "has {} scales or sizes for {} axes, or one that is not positive and finite",
        scales.len(),
        named.len()
    );
    let common: Option<fn(f64, f64) -> f64> = call.choice(
        "keep_aspect_ratio_policy",
        &[
            ("stretch", None),
            ("not_larger", Some(f64::min as _)),
            ("not_smaller", Some(f64::max as _)),
        ],
    )?;
    let common =
        common.filter(|_| given(3).is_some()).and_then(|pick| scales.iter().copied().reduce(pick));
    let all = named.into_iter().zip(old).zip(&scales).map(|((axis, old), &own)| {
        let scale = common.unwrap_or(own);
        (axis, Stretch { old, new: rounding(old * scale), scaled: old * scale, scale })
    });
    Ok(all.collect())
}
