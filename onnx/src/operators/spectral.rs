//! Fourier transforms, windows and filter banks.

use std::f64::consts::TAU;

use vkseq::graph::import::{Checked, Number, Value, checked_len, ensure};
use vkseq::ops::Dft;

use super::Call;
use super::{element_type, size};
use crate::ElementType::F32;

fn given_size(call: &Call<'_>, input: usize) -> Checked<Option<usize>> {
    call.optional(input).map(|own| size(own.number()?.integer())).transpose()
}

pub fn dft(call: &Call<'_>) -> Checked<Value> {
    let (x, inverse, is_one_sided) =
        (call.x()?, call.flag("inverse", false)?, call.flag("onesided", false)?);
    let axis = x.axis(
        call.list("axis", 2)?
            .and_then(|list| list.first().copied())
            .unwrap_or(if call.opset < 20 { 1 } else { -2 }),
    )?;
    ensure!(axis + 1 < x.rank(), "cannot transform along the axis of the real and imaginary parts");
    let points = x.shape()[axis];
    let length = given_size(call, 1)?.unwrap_or(if inverse && is_one_sided {
        2 * points.saturating_sub(1)
    } else {
        points
    });
    Ok(x.moved(axis, x.rank() - 2)
        .dft(Dft::new(length).inverse(inverse), is_one_sided)?
        .moved(x.rank() - 2, axis))
}

/// The frames are a view of the signal.
pub fn stft(call: &Call<'_>) -> Checked<Value> {
    let (x, window, hop) =
        (call.x()?.extended(3)?, call.optional(2), size(call.input(1)?.number()?.integer())?);
    x.sizes::<3>("signal")?;
    let frame = given_size(call, 3)?.or(window.map(Value::len)).unwrap_or(0);
    let frames = x.frames(1, frame, hop)?;
    let weighted =
        window.map_or(Ok(frames.clone()), |window| frames.mul(&window.reshape(&[frame, 1])?))?;
    weighted.dft(Dft::new(frame), call.flag("onesided", true)?)
}

/// `a - b cos(angle) + c cos(2 angle)`.
pub fn window(call: &Call<'_>, [a, b, c]: [f64; 3]) -> Checked<Value> {
    let length = size(call.x()?.number()?.integer())?;
    let period = length as f64 - f64::from(!call.flag("periodic", true)?);
    Value::list(element_type(call, "output_datatype", F32)?, length, |at| {
        let angle = TAU * at as f64 / period;
        Number::Float(a - b * angle.cos() + c * (2.0 * angle).cos())
    })
}

pub fn hamming(call: &Call<'_>) -> Checked<Value> {
    let alpha = if call.opset < 29 { 25.0 / 46.0 } else { 0.54 };
    window(call, [call.float("alpha", alpha)?.into(), call.float("beta", 1.0 - alpha)?.into(), 0.0])
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to bins.
pub fn mel_weights(call: &Call<'_>) -> Checked<Value> {
    let [bands, points] = [0, 1].map(|place| size(call.input(place)?.number()?.integer()));
    let [rate, low, high] = [2, 3, 4].map(|place| call.input(place)?.number().map(Number::float));
    let (bands, points, rate) = (bands?, points?, rate?);
    let [low, high] = [low?, high?].map(|hertz| (hertz / 700.0).ln_1p());
    let corner = |number: usize| {
        let hertz = 700.0 * (low + (high - low) * number as f64 / (bands + 2) as f64).exp_m1();
        ((points + 1) as f64 * hertz / rate).floor()
    };
    let shape = [points / 2 + 1, bands];
    let weights =
        Value::list(element_type(call, "output_datatype", F32)?, checked_len(&shape)?, |at| {
            let (bin, [left, peak, right]) =
                ((at / bands) as f64, [0, 1, 2].map(|offset| corner(at % bands + offset)));
            let foot = if bin < peak { left } else { right };
            let is_inside = left < bin && bin < right;
            Number::Float(if is_inside {
                (bin - foot) / (peak - foot)
            } else {
                f64::from(bin == peak)
            })
        });
    weights?.reshape(&shape)
}
