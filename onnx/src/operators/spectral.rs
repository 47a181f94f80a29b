//! Fourier transforms.

use vkseq::graph::import::{Checked, Value, ensure};
use vkseq::ops::Dft;

use super::Call;
use super::size;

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
