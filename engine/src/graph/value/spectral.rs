//! Fourier transforms. The real and the imaginary part of a number are a last axis of 2.

use super::{Operand, Value, about, floats, shaped};
use crate::graph::ir::{self, Checked, Layout, ensure};
use crate::ops::{Dft, PadKind, Stft};

impl<'g> Value<'g> {
    /// As [`ops::dft`](crate::ops::dft()): from `[..., points, 1 or 2]` to all bins, `[..., length, 2]`.
    #[track_caller]
    pub fn dft(self, options: Dft) -> Self {
        self.then("dft", |x| floats("x", x)?.dft(options, false))
    }

    /// As [`ops::stft`](crate::ops::stft()): from `[..., samples]` to `[..., frames, frame / 2 + 1, 2]`.
    #[track_caller]
    pub fn stft(self, options: Stft<'_>) -> Self {
        self.then("stft", |x| {
            ensure!(floats("x", x)?.rank() > 0, "`x` has no axes; expected samples");
            let samples = x.rank() - 1;
            let mut margins = vec![[0; 2]; x.rank()];
            margins[samples] = [margin(&options); 2];
            let frames = x.padded(&margins, PadKind::Reflect)?.frames(
                samples,
                options.frame,
                options.hop,
            )?;
            frames
                .mul(&self.window(&options)?)?
                .extended(x.rank() + 2)?
                .dft(Dft::new(options.frame), true)
        })
    }

    /// As [`ops::istft`](crate::ops::istft()): the inverse of [`stft`](Self::stft), with so many samples.
    #[track_caller]
    pub fn istft(self, samples: usize, options: Stft<'_>) -> Self {
        self.then("istft", |spectra| {
            let Stft { frame, hop, .. } = options;
            ensure!(
                spectra.rank() >= 3 && frame > 0 && hop > 0,
                "has shape {:?}, frames of {frame} and a hop of {hop}",
                spectra.shape()
            );
            let (leading, last) = floats("x", spectra)?.shape().split_at(spectra.rank() - 3);
            let count = last[0];
            shaped("x", spectra, &[leading, &[count, frame / 2 + 1, 2]].concat())?;
            let window = self.window(&options)?;
            let frames = spectra
                .dft(Dft::new(frame).inverse(true), true)?
                .without_axes(&[spectra.rank() - 1])?;

            let kept = margin(&options)..margin(&options).saturating_add(samples);
            let length = (count.saturating_sub(1) * hop + frame).max(kept.end);
            let overlap_add = |frames: &ir::Value, leading: &[usize]| {
                let shape = [leading, &[length]].concat();
                ir::checked_len(&shape)?;
                let strides =
                    [&Layout::row_major(&shape).strides[..leading.len()], &[hop as isize, 1]]
                        .concat();
                let view = Layout::new(frames.shape(), &strides, 0);
                Checked::Ok(
                    ir::Value::summed_into(&shape, vec![(view, frames.clone())])?
                        .slice(leading.len(), kept.clone()),
                )
            };
            let weights = overlap_add(&window.mul(&window)?.broadcast(&[count, frame])?, &[])?;
            overlap_add(&frames.mul(&window)?, leading)?.div(&weights.select(&weights, 1.0)?)
        })
    }

    /// As long as a frame.
    fn window(self, options: &Stft<'_>) -> Checked<ir::Value> {
        ensure!(
            options.past.is_none(),
            "`past` is given; in a graph, `cat` a state before the chunk"
        );
        let Some(window) = options.window else {
            return ir::Value::filled(crate::graph::ElementType::F32, 1.0, &[options.frame]);
        };
        let window = window.resolve(self.graph)?;
        let spare = options.frame.saturating_sub(window.len());
        shaped("window", floats("window", &window)?, &[options.frame - spare])?;
        about("window", window.padded(&[[spare / 2, spare - spare / 2]], PadKind::Constant(0.0)))
    }
}

fn margin(options: &Stft<'_>) -> usize {
    if options.centred { options.frame / 2 } else { 0 }
}
