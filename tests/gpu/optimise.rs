//! Gradient norms, clipping, optimiser steps and loss scaling.

use vkseq::DType::{F32, I32, U32};
use vkseq::FastPath;
use vkseq::nn::{Optimiser, OptimiserOptions, Rule};
use vkseq::ops::{self, AdamW, Clip, Sgd};
use vkseq_tests::Tolerance::{Exact, OfEach, OfLargest};
use vkseq_tests::{
    Array, Known, Rig, assert_close, assert_refused, on_device, reference, with_and_without,
};

const LENGTHS: [usize; 10] = [0, 1, 2, 3, 4, 255, 1023, 1024, 1025, 4100];

fn scalar(rig: &Rig, value: f64) -> Known {
    rig.variable(F32, &Array::full(&[], value))
}

#[test]
fn gradients_are_clipped_by_their_joint_norm() {
    let lists: [&[usize]; 5] = [&[], &[0], &[3], &LENGTHS, &[300_001, 8]];
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(lists, |lengths| {
            let random = |&n: &usize| rig.variable(rig.float_type(), &rig.uniform(&[n], -8.0..8.0));
            let known: Vec<_> = lengths.iter().map(random).collect();
            let gradients: Vec<_> = known.iter().map(|gradient| &gradient.tensor).collect();
            let (norm, loss_scale) = (rig.output(F32, &[]), scalar(rig, 4.0));
            let clip = Clip::default().norm(&norm).max_norm(5.0).loss_scale(&*loss_scale);
            rig.run(|rec| {
                ops::gradient_norm(rec, &gradients, Some(&loss_scale), &norm)?;
                ops::clip_gradients(rec, &gradients, &clip)
            })?;
            let want = reference::norm(known.iter().map(|gradient| &gradient.host)) / 4.0;
            assert_close("norm", &norm, &Array::full(&[], want), OfEach(1e-6));
            let factor = reference::clip_factor(want, 5.0) / 4.0;
            for gradient in &known {
                assert_close(
                    "gradient",
                    gradient,
                    &gradient.host.map(|g| g * factor),
                    OfEach(1e-5),
                );
            }
            Ok(())
        })
    });
}

#[test]
fn sgd_clips_unscales_and_decays() {
    on_device(|rig| {
        rig.cases(LENGTHS, |length| {
            let gradient = rig.random(rig.float_type(), &[2, length], -9.0..9.0);
            let parameter = rig.variable(rig.float_type(), &rig.uniform(&[2, length], -1.0..1.0));
            let [rate, norm, loss_scale] =
                [0.5, rig.pick(&[1.0, 6.0]), 8.0].map(|x| scalar(rig, x));
            let clip = Clip::default().norm(&*norm).max_norm(2.0).loss_scale(&*loss_scale);
            let options = Sgd::new(&*rate).weight_decay(0.125).clip(clip);
            rig.run(|rec| ops::sgd(rec, &gradient, &parameter, &options))?;
            let factor = reference::clip_factor(norm.host.values[0], 2.0) / 8.0;
            let want =
                parameter.host.zip(&gradient.host, |p, g| p - 0.5 * (g * factor + 0.125 * p));
            assert_close("parameter", &parameter, &want, OfLargest(1e-6));
            Ok(())
        })
    });
}

#[test]
fn replays_of_adamw_follow_the_reference() {
    on_device(|rig| {
        rig.cases(LENGTHS, |length| {
            let (zeros, first_step) =
                (Array::full(&[length], 0.0), rig.pick(&[0, 0, 140, 100_000]));
            let parameter = rig.variable(F32, &rig.uniform(&[length], -1.0..1.0));
            let [gradient, mean, square] = [(); 3].map(|()| rig.variable(F32, &zeros));
            let steps = rig.variable(U32, &Array::full(&[], first_step.into()));
            let betas = rig.pick(&[[0.9, 0.999], [0.0, 0.5]]);
            let options = AdamW::new(0.125, &*steps).betas(betas).eps(1e-3).weight_decay(0.1);
            let program = rig.program(|rec| {
                ops::adamw(rec, &gradient, &parameter, [&mean, &square], &options)?;
                ops::advance(rec, &steps, 1, None)
            })?;

            let moments = [zeros.clone(), zeros];
            let mut want =
                reference::AdamW { parameter: parameter.host.clone(), moments, steps: first_step };
            for _ in 0..20 {
                let slopes = rig.uniform(&[length], -2.0..2.0).rounded(F32);
                gradient.write(&slopes.map(|slope| slope as f32).values)?;
                program.submit()?.wait()?;
                want.step(&slopes, 0.125, &options);
            }
            assert_close("parameter", &parameter, &want.parameter, OfLargest(1e-5));
            assert_close("mean", &mean, &want.moments[0], OfLargest(1e-6));
            assert_close("square", &square, &want.moments[1], OfEach(1e-5));
            Ok(())
        })
    });
}

#[test]
fn a_step_whose_norm_is_not_finite_changes_nothing() {
    on_device(|rig| {
        rig.cases([f64::NAN, f64::INFINITY, f64::NEG_INFINITY], |bad| {
            let gradient = rig.input(F32, &Array::row(&[1.0, bad, 2.0]));
            // As inputs, they are checked not to have changed.
            let [parameter, mean, square] = [(); 3].map(|()| rig.random(F32, &[3], 0.0..1.0));
            let norm = scalar(rig, 1.0);
            let clip = Clip::default().norm(&*norm);
            rig.run(|rec| {
                ops::gradient_norm(rec, &[&gradient], None, &norm)?;
                ops::sgd(rec, &gradient, &parameter, &Sgd::new(0.1).clip(clip))?;
                ops::adamw(
                    rec,
                    &gradient,
                    &parameter,
                    [&mean, &square],
                    &AdamW::new(0.1, 0).clip(clip),
                )
            })?;
            assert!(!norm.to_vec::<f32>()?[0].is_finite());
            Ok(())
        })
    });
}

#[test]
fn the_loss_scale_halves_on_overflow_and_doubles_after_a_good_run() {
    on_device(|rig| {
        let (norm, loss_scale) = (scalar(rig, 0.0), scalar(rig, 8.0));
        let good_steps = rig.variable(U32, &Array::full(&[], 0.0));
        let program =
            rig.program(|rec| ops::update_loss_scale(rec, &norm, &loss_scale, &good_steps, 2))?;
        let norms = [1.0, 1.0, 1.0, f32::INFINITY, 1.0, f32::NAN, 1.0, 1.0];
        for (value, want) in norms.into_iter().zip([8.0, 16.0, 16.0, 8.0, 8.0, 4.0, 4.0, 8.0]) {
            norm.write(&[value])?;
            program.submit()?.wait()?;
            assert_close("loss_scale", &loss_scale, &Array::full(&[], want), Exact);
        }
        Ok(())
    });
}

#[test]
fn a_counter_wraps_at_its_period_from_any_value() {
    let cases =
        [(8, 4, Some(10)), (u32::MAX, 2, None), (u32::MAX, 9, Some(10)), (3, u32::MAX, Some(7))];
    on_device(|rig| {
        rig.cases(cases, |(value, by, period)| {
            let counter = rig.variable(U32, &Array::full(&[], value.into()));
            rig.run(|rec| ops::advance(rec, &counter, by, period))?;
            let want = (f64::from(value) + f64::from(by)) % period.map_or(32f64.exp2(), f64::from);
            assert_close("counter", &counter, &Array::full(&[], want), Exact);
            Ok(())
        })
    });
}

#[test]
fn a_refused_clip_records_nothing_for_any_gradient() {
    on_device(|rig| {
        let [good, bad] = [F32, I32].map(|dtype| rig.random(dtype, &[5], 1.0..9.0));
        let norm = scalar(rig, 9.0);
        let clip = Clip::default().norm(&*norm).max_norm(1.0);
        rig.run(|rec| {
            assert_refused(
                ops::clip_gradients(rec, &[&good, &bad], &clip),
                &["`gradients[1]` is i32"],
            );
            let twice = ops::clip_gradients(rec, &[&good, &good], &clip);
            assert_refused(twice, &["`gradients[1]` overlaps the output `gradients[0]`"]);
            Ok(())
        })
    });
}

#[test]
fn bad_options_are_refused() {
    on_device(|rig| {
        let [gradient, parameter, mean] = [(); 3].map(|()| rig.random(F32, &[3], 0.0..1.0));
        let adamw =
            |options| rig.run(|rec| ops::adamw(rec, &gradient, &parameter, [&mean; 2], &options));
        let plain = AdamW::new(0.1, 0);
        assert_refused(adamw(plain.betas([0.9, 1.0])), &["`betas` is [0.9, 1.0]"]);
        assert_refused(adamw(plain.eps(-1.0)), &["`eps` is -1"]);
        assert_refused(adamw(plain.weight_decay(f32::NAN)), &["`weight_decay` is NaN"]);
        assert_refused(adamw(plain.clip(Clip::default().max_norm(1.0))), &["`max_norm`", "`norm`"]);
        assert_refused(adamw(plain), &["`moments[1]` overlaps the output `moments[0]`"]);
        assert_refused(adamw(AdamW::new(&*mean, 0)), &["`rate`", "one element"]);
        Ok(())
    });
}

#[test]
fn a_rate_that_is_negative_or_not_finite_is_refused() {
    on_device(|rig| {
        rig.cases([-0.1, f32::NAN, f32::INFINITY], |rate| {
            let [x, weight, mean, square] = [(); 4].map(|()| rig.output(F32, &[1, 1]));
            let (id, plain) = (rig.output(U32, &[1]), ops::Embedding::default());
            let rec = &mut rig.device.record();
            let options = OptimiserOptions::new(Rule::Sgd, rate);
            let refusals = [
                ops::sgd(rec, &x, &weight, &Sgd::new(rate)),
                ops::adamw(rec, &x, &weight, [&mean, &square], &AdamW::new(rate, 0)),
                ops::embedding_sgd(rec, &id, &x, &weight, rate.into(), &plain),
                Optimiser::new(&rig.device, &[], &options).map(drop),
            ];
            refusals
                .into_iter()
                .for_each(|refused| assert_refused(refused, &[&format!("`rate` is {rate}")]));
            Ok(())
        })
    });
}
