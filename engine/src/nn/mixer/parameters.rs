//! The names, shapes and first values of a mixer's parameters.

use super::MixerKind::{self, GatedDeltaNet, Mamba, Mamba2};
use super::MixerSize;
use crate::nn::{Initialiser, Parameter, Weights, affine, prefixed};
use crate::{Device, Result};

type Named = Vec<(String, Parameter)>;

/// Qwen3-Next has this projection and `in_proj_ba`, where Qwen3.5 has four.
pub(super) const PACKED: &str = "in_proj_qkvz.weight";

/// All but the biases that a configuration may leave out.
fn shapes(kind: MixerKind, size: &MixerSize, is_packed: bool) -> Vec<(&'static str, Vec<usize>)> {
    let MixerSize { width, heads, key, value, taps, rank, .. } = *size;
    let (inner, channels) = (size.inner(), size.channels(kind));
    let projection = |name, parts: &[usize]| {
        (name, vec![parts.iter().copied().fold(0, usize::saturating_add), width])
    };
    let mut all = match kind {
        Mamba => vec![
            projection("in_proj.weight", &[inner, inner]),
            ("x_proj.weight", vec![rank.saturating_add(key.saturating_mul(2)), inner]),
            ("dt_proj.weight", vec![inner, rank]),
            ("dt_proj.bias", vec![inner]),
            ("D", vec![inner]),
        ],
        Mamba2 => vec![
            projection("in_proj.weight", &[inner, channels, heads]),
            ("norm.weight", vec![inner]),
            ("D", vec![heads]),
        ],
        GatedDeltaNet if is_packed => vec![
            projection(PACKED, &[channels, inner]),
            projection("in_proj_ba.weight", &[heads, heads]),
            ("norm.weight", vec![value]),
        ],
        GatedDeltaNet => vec![
            projection("in_proj_qkv.weight", &[channels]),
            projection("in_proj_z.weight", &[inner]),
            projection("in_proj_b.weight", &[heads]),
            projection("in_proj_a.weight", &[heads]),
            ("norm.weight", vec![value]),
        ],
    };
    all.extend((kind != Mamba).then(|| ("dt_bias", vec![heads])));
    all.extend([
        ("A_log", if kind == Mamba { vec![heads, key] } else { vec![heads] }),
        ("conv1d.weight", vec![channels, 1, taps]),
        ("out_proj.weight", vec![width, inner]),
    ]);
    all
}

pub(super) fn random(
    initialiser: &mut Initialiser,
    kind: MixerKind,
    size: &MixerSize,
) -> Result<Named> {
    let mut all = shapes(kind, size, false);
    all.extend((kind != GatedDeltaNet).then(|| ("conv1d.bias", vec![size.channels(kind)])));
    let first = all.into_iter().map(|(name, shape)| {
        let within = |inputs: usize| (inputs as f32).sqrt().recip();
        let parameter = match name {
            "D" | "norm.weight" => initialiser.of_uniform(&shape, |_| 1.0),
            "A_log" => initialiser.of_uniform(&shape, |share| (1.0 + 15.0 * share).ln()),
            // Softplus turns it into the time step.
            "dt_bias" | "dt_proj.bias" => {
                initialiser.of_uniform(&shape, |share| (1e-3 * 100f32.powf(share)).exp_m1().ln())
            }
            "conv1d.bias" => initialiser.uniform(&shape, within(size.taps)),
            _ => initialiser.uniform(&shape, within(shape[shape.len() - 1])),
        };
        Ok((name.to_owned(), parameter?))
    });
    first.collect()
}

/// From a few of the shapes. `load` checks them all.
pub(super) fn described(
    weights: &Weights,
    prefix: &str,
    key_heads: usize,
) -> Result<(MixerKind, MixerSize)> {
    let has = |name| weights.contains(&prefixed(prefix, name));
    let extent = |name, axis: usize| {
        weights.shape(&prefixed(prefix, name)).map(|shape| shape.get(axis).copied().unwrap_or(1))
    };
    let [width, inner] = weights.matrix_shape(&prefixed(prefix, "out_proj.weight"))?;
    let (heads, channels) = (extent("A_log", 0)?, extent("conv1d.weight", 0)?);
    let size = MixerSize {
        width,
        heads,
        key_heads,
        key: channels.saturating_sub(inner) / 2 / key_heads.max(1),
        value: inner / heads.max(1),
        taps: extent("conv1d.weight", 2)?,
        rank: 0,
    };
    Ok(match (has("x_proj.weight"), has("in_proj.weight")) {
        (true, _) => (Mamba, size.key(extent("A_log", 1)?).rank(extent("dt_proj.weight", 1)?)),
        (false, true) => (Mamba2, size),
        (false, false) => (GatedDeltaNet, size),
    })
}

pub(super) fn load(
    device: &Device,
    weights: &Weights,
    prefix: &str,
    kind: MixerKind,
    size: &MixerSize,
) -> Result<Named> {
    let mut all = Named::new();
    for (name, shape) in shapes(kind, size, weights.contains(&prefixed(prefix, PACKED))) {
        all.push((name.into(), weights.parameter(device, &prefixed(prefix, name), &shape)?));
        let layer =
            name.strip_suffix(".weight").filter(|&layer| !["dt_proj", "norm"].contains(&layer));
        if let Some(bias) = layer.map(|layer| prefixed(layer, "bias")) {
            let found = affine::optional(device, weights, [prefix, &bias], &shape[..1])?;
            all.extend(found.map(|found| (bias, found)));
        }
    }
    // Kin of these layers have further norms or gates, without which their results would be wrong.
    let start = prefixed(prefix, "");
    let mut names = weights.names().filter_map(|name| name.strip_prefix(&start));
    match names.find(|name| !prefix.is_empty() && all.iter().all(|(known, _)| known != name)) {
        Some(other) => Err(weights.refuse(format!("`{start}{other}` is no part of a {kind:?}"))),
        None => Ok(all),
    }
}
