use vkseq::DType::{F32, U32};
use vkseq::Result;
use vkseq::ops::{self, Random};
use vkseq_tests::Tolerance::OfEach;
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device, with_small_bindings};

/// 1 where an element of a dense tensor is kept, and 0 elsewhere.
fn mask(rig: &Rig, shape: &[usize], rate: f32, random: &Random<'_>) -> Result<Array> {
    let x = rig.variable(F32, &Array::full(shape, 1.0));
    rig.run(|rec| ops::dropout(rec, &x, &x, rate, random))?;
    Ok(Array::read(&x)?.map(|value| f64::from(value != 0.0)))
}

/// Panics unless the share of ones is within 4.5 standard deviations of `chance`.
#[track_caller]
fn assert_share(bits: &Array, chance: f64) {
    let count = bits.values.len() as f64;
    let share = bits.values.iter().sum::<f64>() / count;
    let deviation = (chance * (1.0 - chance) / count).sqrt();
    assert!((share - chance).abs() <= 4.5 * deviation, "a share of {share}; expected {chance}");
}

#[test]
fn the_mask_depends_on_the_place_alone_and_survivors_are_scaled() {
    on_device(|rig| {
        let (rate, random) = (0.25, Random::new(3));
        let kept = mask(rig, &[2100], rate, &random)?;
        rig.cases((0..=9).chain(510..=514), |width| {
            let x = rig.random(rig.float_type(), &[3, width], -1.0..1.0);
            let y = rig.output(rig.float_type(), x.shape());
            rig.run(|rec| ops::dropout(rec, &x, &y, rate, &random))?;
            let want = x.host.values.iter().zip(&kept.values).map(|(x, kept)| x * kept / 0.75);
            assert_close("y", &y, &Array::new(x.shape(), want), OfEach(1e-6));
            Ok(())
        })
    });
}

#[test]
fn elements_are_dropped_at_the_rate_and_independently() {
    on_device(|rig| {
        rig.cases([0.0, 0.1, 0.5, 0.99, 1.0], |rate| {
            let kept = mask(rig, &[100_000], rate, &Random::new(1))?;
            let chance = 1.0 - f64::from(rate);
            assert_share(&kept, chance);
            for lag in [1, 2, 4, 1024] {
                let pairs = kept
                    .values
                    .chunks_exact(2 * lag)
                    .flat_map(|block| (0..lag).map(move |at| block[at] * block[at + lag]));
                assert_share(&Array::row(&Vec::from_iter(pairs)), chance * chance);
            }
            Ok(())
        })
    });
}

#[test]
fn a_replay_draws_anew_once_its_counter_has_advanced() {
    on_device(|rig| {
        let counter = rig.variable(U32, &Array::row(&[0.0]));
        let (x, y) = (rig.input(F32, &Array::full(&[9000], 0.5)), rig.output(F32, &[9000]));
        let program = rig.program(|rec| {
            ops::dropout(rec, &x, &y, 0.5, &Random::new(1).counter(&*counter))?;
            ops::advance(rec, &counter, 1, Some(2))
        })?;
        let masks =
            [0u32, 1].map(|step| mask(rig, &[9000], 0.5, &Random::new(1).counter(step)).unwrap());
        assert_share(&masks[0].zip(&masks[1], |first, second| first * second), 0.25);
        for step in [0, 1, 0] {
            program.submit()?.wait()?;
            assert_close("y", &y, &masks[step], OfEach(1e-6));
        }
        Ok(())
    });
}

#[test]
fn a_rate_that_is_no_probability_is_refused() {
    on_device(|rig| {
        rig.cases([-0.5, 1.5, f32::NAN], |rate| {
            assert_refused(mask(rig, &[4], rate, &Random::new(0)), &[&format!("`rate` is {rate}")]);
            Ok(())
        })
    });
}

#[test]
fn past_a_binding_the_mask_is_the_same() {
    let mut masks = Vec::new();
    let mut draw =
        |rig: &Rig| mask(rig, &[3, 30_001], 0.5, &Random::new(1)).map(|kept| masks.push(kept));
    on_device(&mut draw);
    with_small_bindings(&mut draw);
    assert!(masks[0] == masks[1]);
}
