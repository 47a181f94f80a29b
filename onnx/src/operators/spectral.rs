//! Fourier transforms.

use vkseq::graph::import::{Checked, Layout, Primitive, Value, bail, checked_len, ensure};
use vkseq::ops::Dft;

use super::size;
use crate::specialise::Call;

fn given_size(call: &Call<'_>, input: usize) -> Checked<Option<usize>> {
    call.optional(input).map(|own| size(own.number()?.integer())).transpose()
}

/// Along the axis before the parts. A one-sided result has half the bins, or for the inverse one part.
fn transformed(x: &Value, options: Dft, is_one_sided: bool) -> Checked<Value> {
    let [leading @ .., _, 1 | 2] = x.shape() else {
        bail!("has an input of shape {:?}; expected a last axis of 1 or 2", x.shape())
    };
    let last = match (is_one_sided, options.inverse) {
        (true, false) => [options.length / 2 + 1, 2],
        (true, true) => [options.length, 1],
        (false, _) => [options.length, 2],
    };
    x.through(Primitive::Dft(options), &[], &[leading, &last].concat())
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
    Ok(transformed(&x.moved(axis, x.rank() - 2), Dft::new(length).inverse(inverse), is_one_sided)?
        .moved(x.rank() - 2, axis))
}

/// The frames are a view of the signal.
pub fn stft(call: &Call<'_>) -> Checked<Value> {
    let (x, window, hop) =
        (call.x()?.extended(3)?, call.optional(2), size(call.input(1)?.number()?.integer())?);
    let ([batch, samples, parts], frame) =
        (x.sizes("signal")?, given_size(call, 3)?.or(window.map(Value::len)).unwrap_or(0));
    ensure!(
        hop > 0 && (1..=samples).contains(&frame),
        "has frames of {frame} and a step of {hop} for {samples} samples"
    );
    let (shape, strides) =
        (vec![batch, (samples - frame) / hop + 1, frame, parts], &x.layout.strides);
    checked_len(&shape)?;
    let strides = [strides[0], strides[1] * hop as isize, strides[1], strides[2]];
    let frames = x.with_layout(Layout::new(&shape, &strides, x.layout.start()));
    let weighted =
        window.map_or(Ok(frames.clone()), |window| frames.mul(&window.reshape(&[frame, 1])?))?;
    transformed(&weighted, Dft::new(frame), call.flag("onesided", true)?)
}
