//! Fourier transforms, whole and streaming.

use vkseq::DType::F32;
use vkseq::ops::{self, Dft, Pad, PadKind, Stft};
use vkseq::{Result, Tensor};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::{
    Array, Rig, assert_close, assert_refused, on_device, reference, with_small_bindings,
};

#[test]
fn any_length_is_transformed_both_ways() {
    on_device(|rig| {
        rig.cases([1, 2, 3, 12, 31, 64, 161, 400, 960, 2039, 2048], |length| {
            let leading = rig.shape(0..=2, 1..=2);
            let points = rig.pick(&[length, length, length + 3, length / 2]);
            let x = rig.random(
                rig.float_type(),
                &[&leading[..], &[points, rig.number(1..=2)]].concat(),
                -1.0..1.0,
            );
            let (bins, inverse) = (rig.pick(&[length, length / 2 + 1]), rig.coin());
            let want = reference::dft(&x.host, length, bins, inverse);
            let y = rig.output(rig.float_type(), &want.shape);
            rig.run(|rec| ops::dft(rec, &x, &y, &Dft::new(length).inverse(inverse)))?;
            assert_close("y", &y, &want, OfLargest(2e-6));
            Ok(())
        })
    });
}

fn check(rig: &Rig, [rows, samples]: [usize; 2], [frame, hop]: [usize; 2]) -> Result<()> {
    let window =
        rig.coin().then(|| rig.random(F32, &[frame - rig.pick(&[0, frame / 3])], 0.5..1.0));
    let options = Stft::new(frame, hop).window(window.as_deref()).centred(rig.coin());
    let x = rig.random(rig.float_type(), &[rows, samples], -1.0..1.0);
    let spectra =
        rig.random(rig.float_type(), &[rows, options.frames(samples), frame / 2 + 1, 2], -1.0..1.0);
    let (y, signal) =
        (rig.output(rig.float_type(), spectra.shape()), rig.output(rig.float_type(), x.shape()));
    rig.run(|rec| {
        ops::stft(rec, &x, &y, &options)?;
        ops::istft(rec, &spectra, &signal, &options)
    })?;

    let window = window.as_ref().map_or(Array::full(&[frame], 1.0), |window| window.host.clone());
    let (spare, margin) =
        (frame - window.values.len(), if options.centred { frame / 2 } else { 0 });
    let window = reference::pad(
        &window,
        &Pad::new(PadKind::Constant(0.0), &[[spare / 2, spare.div_ceil(2)]]),
    )
    .values;
    let padded = reference::pad(&x.host, &Pad::new(PadKind::Reflect, &[[margin; 2]]));
    assert_close("y", &y, &reference::stft(&padded, &window, hop), OfLargest(2e-6));
    assert_close(
        "signal",
        &signal,
        &reference::istft(&spectra.host, &window, hop, margin, samples),
        OfLargest(2e-6),
    );
    Ok(())
}

#[test]
fn frames_of_any_size_and_hop_are_transformed_and_added_back() {
    let framings = [[1, 1], [8, 2], [8, 8], [8, 11], [15, 4], [400, 160], [960, 480], [2048, 700]];
    on_device(|rig| {
        rig.cases(framings, |[frame, hop]| {
            check(rig, [rig.number(1..=2), frame + rig.number(0..=3 * hop)], [frame, hop])
        })?;
        rig.cases([[2, 3], [0, 20]], |shape| check(rig, shape, [8, 2]))
    });
    with_small_bindings(|rig| {
        rig.cases([[1, 70_001], [700, 100]], |shape| check(rig, shape, [15, 9]))
    });
}

#[test]
fn a_stream_gives_the_frames_of_the_whole_signal_and_then_the_signal_late() {
    on_device(|rig| {
        rig.cases([[8, 2], [8, 8], [15, 4], [400, 160]], |[frame, hop]| {
            let (chunks, overlap) = (rig.shape(4..=4, 1..=3), frame - hop);
            let (frames, window) =
                (chunks.iter().sum::<usize>(), rig.random(F32, &[frame], 0.2..1.0));
            let x = rig.random(F32, &[2, frames * hop], -1.0..1.0);
            let (spectra, y) =
                (rig.output(F32, &[2, frames, frame / 2 + 1, 2]), rig.output(F32, x.shape()));
            let [samples, sums] =
                [(); 2].map(|()| rig.variable(F32, &Array::full(&[2, overlap], 0.0)));
            let (options, mut start) = (Stft::new(frame, hop).window(&*window), 0);
            for length in chunks {
                let part = |whole: &Tensor, rate: usize| {
                    whole.slice(1, start * rate..(start + length) * rate)
                };
                rig.run(|rec| {
                    ops::stft(rec, &part(&x, hop)?, &part(&spectra, 1)?, &options.past(&*samples))?;
                    ops::istft(rec, &part(&spectra, 1)?, &part(&y, hop)?, &options.past(&*sums))
                })?;
                start += length;
            }
            let late = reference::pad(&x.host, &Pad::new(PadKind::Constant(0.0), &[[overlap, 0]]));
            assert_close(
                "spectra",
                &spectra,
                &reference::stft(&late, &window.host.values, hop),
                OfLargest(2e-6),
            );
            assert_close("y", &y, &Array::from_fn(x.shape(), |at| late[at]), OfLargest(1e-5));
            Ok(())
        })
    });
}

#[test]
fn frames_and_shapes_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let (x, y) = (rig.random(F32, &[9], 0.0..1.0), rig.output(F32, &[4, 3, 2]));
        let with = |options: Stft<'_>| rig.run(|rec| ops::stft(rec, &x, &y, &options));
        assert_refused(with(Stft::new(2049, 1)), &["stft", "2049", "2048"]);
        assert_refused(with(Stft::new(0, 1)), &["`frame` is 0"]);
        assert_refused(with(Stft::new(4, 0)), &["`hop` is 0"]);
        assert_refused(with(Stft::new(4, 2)), &["`y`", "[3, 3, 2]"]);
        assert_refused(with(Stft::new(4, 2).window(&*x)), &["`window`", "[9]", "[4]"]);
        assert_refused(with(Stft::new(4, 2).past(&*x)), &["`x` has 9 samples", "whole hops"]);
        assert_refused(
            rig.run(|rec| ops::istft(rec, &y, &x, &Stft::new(8, 2))),
            &["`x`", "[..., frames, 5, 2]"],
        );
        Ok(())
    });
}
