//! Fourier transforms, term by term.

use std::f64::consts::TAU;

use crate::Array;

/// The first `bins` of the transform of `[..., points, 1 or 2]`, which is cut or padded to the length.
pub fn dft(x: &Array, length: usize, bins: usize, inverse: bool) -> Array {
    let [leading @ .., _, parts] = &x.shape[..] else { panic!("too few axes") };
    let turns = Vec::from_iter(
        (0..length)
            .map(|at| (if inverse { TAU } else { -TAU } * at as f64 / length as f64).sin_cos()),
    );
    Array::from_fn(&[leading, &[bins, 2]].concat(), |index| {
        let [row @ .., bin, part] = index else { unreachable!() };
        let terms = x.at(row).chunks(*parts).take(length).enumerate().map(|(at, point)| {
            let ((sin, cos), imaginary) = (turns[at * bin % length], point.get(1).unwrap_or(&0.0));
            [point[0] * cos - imaginary * sin, point[0] * sin + imaginary * cos][*part]
        });
        terms.sum::<f64>() / if inverse { length as f64 } else { 1.0 }
    })
}

/// The real signal of `[..., length]` whose spectrum has this first half.
pub fn real_inverse(half: &Array, length: usize) -> Array {
    let leading = &half.shape[..half.shape.len() - 2];
    let whole = Array::from_fn(&[leading, &[length, 2]].concat(), |index| {
        let [row @ .., bin, part] = index else { unreachable!() };
        let sign = if *part == 1 && 2 * bin > length { -1.0 } else { 1.0 };
        sign * half.at(row)[2 * (length - bin).min(*bin) + part]
    });
    Array::new(
        &[leading, &[length]].concat(),
        dft(&whole, length, length, true).values.into_iter().step_by(2),
    )
}

/// Of `[rows, samples]`, with a window as long as a frame.
pub fn stft(x: &Array, window: &[f64], hop: usize) -> Array {
    let frames = (x.shape[1] + hop).saturating_sub(window.len()) / hop;
    let framed = Array::from_fn(&[x.shape[0], frames, window.len(), 1], |at| {
        x.at(&at[..1])[at[1] * hop + at[2]] * window[at[2]]
    });
    dft(&framed, window.len(), window.len() / 2 + 1, false)
}

/// So many samples from `first` on, of `[rows, frames, bins, 2]`.
pub fn istft(x: &Array, window: &[f64], hop: usize, first: usize, samples: usize) -> Array {
    let frames = real_inverse(x, window.len());
    Array::from_fn(&[x.shape[0], samples], |at| {
        let (mut sum, mut squares) = (0.0, 0.0);
        for frame in 0..x.shape[1] {
            if let Some(place) =
                (first + at[1]).checked_sub(frame * hop).filter(|&place| place < window.len())
            {
                sum += frames.at(&[at[0], frame])[place] * window[place];
                squares += window[place].powi(2);
            }
        }
        if squares == 0.0 { 0.0 } else { sum / squares }
    })
}
