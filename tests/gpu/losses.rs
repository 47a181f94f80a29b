//! Losses that are weighted means, and masks from lengths.

use vkseq::DType::{F32, I32, U8};
use vkseq::Result;
use vkseq::ops::{self, Activation, Gradient, Loss};
use vkseq_tests::Tolerance::{Exact, OfEach, OfLargest};
use vkseq_tests::reference::{Real, Traced, curve, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, with_small_bindings,
};

fn check(rig: &Rig, shape: &[usize], is_binary: bool) -> Result<()> {
    let mask = rig.coin().then(|| {
        rig.input(rig.any_type(), &rig.uniform(&rig.broadcasting(shape), 0.5..3.0).map(f64::floor))
    });
    let weights = Array::from_fn(shape, |at| mask.as_ref().map_or(1.0, |mask| mask.host[at]));
    let masked = |values: Array| {
        values.zip(&weights, |value, weight| if weight == 0.0 { f64::NAN } else { value })
    };
    let [x, target] = [-20.0..20.0, 0.0..1.0]
        .map(|range| rig.input(rig.float_type(), &masked(rig.uniform(shape, range))));
    let (loss, d_x, d_loss) =
        (rig.output(F32, &[]), rig.gradient(shape), rig.random(F32, &[], 0.5..2.0));
    let options = Loss::default().mask(mask.as_deref()).d_loss(&*d_loss);
    let operation = if is_binary { ops::binary_cross_entropy } else { ops::mean_squared_error };
    rig.run(|rec| operation(rec, &x, &target, &loss, d_x.argument(), &options))?;

    let x = x.host.traced();
    let counted = (0..x.values.len()).filter(|&at| weights.values[at] > 0.0);
    let terms = counted.map(|at| {
        let (x, target) = (x.values[at], target.host.values[at]);
        (if is_binary {
            curve(Activation::Softplus, x) - x * target
        } else {
            (x - target) * (x - target)
        }) * weights.values[at]
    });
    let want = Traced {
        shape: vec![],
        values: vec![terms.sum::<Real>() / weights.values.iter().sum::<f64>()],
    };
    assert_close("loss", &loss, &want.plain(), OfEach(1e-5));
    d_x.assert_close("d_x", &gradients([(&want, &d_loss.host)]).of(&x), OfLargest(1e-5));
    Ok(())
}

#[test]
fn a_mask_weighs_the_mean_and_hides_what_it_covers() {
    on_device(|rig| {
        rig.cases(0..24, |case| {
            check(rig, &rig.shape(0..=3, usize::from(case < 20)..=6), rig.coin())
        })
    });
    with_small_bindings(|rig| rig.cases(PAST_A_BINDING, |shape| check(rig, &shape, rig.coin())));
}

#[test]
fn a_confident_answer_keeps_its_digits_and_the_gradient_may_replace_it() {
    on_device(|rig| {
        let (x, target) = (
            rig.variable(F32, &Array::row(&[30.0, -30.0])),
            rig.input(U8, &Array::row(&[1.0, 0.0])),
        );
        let (loss, tail) = (rig.output(F32, &[]), (-30f64).exp());
        rig.run(|rec| {
            ops::binary_cross_entropy(rec, &x, &target, &loss, Gradient::Set(&x), &Loss::default())
        })?;
        assert_close("loss", &loss, &Array::full(&[], tail), OfEach(1e-5));
        assert_close("d_x", &x, &Array::row(&[-tail / 2.0, tail / 2.0]), OfEach(1e-5));
        Ok(())
    });
}

#[test]
fn lengths_become_a_mask_and_a_bad_one_a_fault() {
    on_device(|rig| {
        rig.cases(0..10, |_| {
            let [steps, batch] = [rig.number(0..=9), rig.pick(&[0, 1, 4, 300])];
            let lengths = rig.random(rig.integer_type(), &[batch], 0.0..steps as f64 + 1.0);
            let y = rig.output(rig.any_type(), &[steps, batch]);
            rig.run(|rec| ops::length_mask(rec, &lengths, &y))?;
            assert_close(
                "y",
                &y,
                &Array::from_fn(y.shape(), |at| f64::from((at[0] as f64) < lengths.host[at])),
                Exact,
            );
            Ok(())
        })?;
        let (lengths, y) = (rig.input(I32, &Array::row(&[1.0, 3.0])), rig.output(U8, &[2, 2]));
        assert_refused(
            rig.run(|rec| ops::length_mask(rec, &lengths, &y)),
            &["length_mask", "`lengths` holds 3"],
        );
        assert_close("y", &y, &Array::new(&[2, 2], [1, 0, 0, 0]), Exact);
        Ok(())
    });
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let ([x, other], loss) =
            ([[2, 3], [3, 2]].map(|shape| rig.random(F32, &shape, 0.0..1.0)), rig.output(F32, &[]));
        let run = |target, loss, mask| {
            rig.run(|rec| {
                ops::mean_squared_error(
                    rec,
                    &x,
                    target,
                    loss,
                    Gradient::Skip,
                    &Loss::default().mask(mask),
                )
            })
        };
        assert_refused(run(&other, &loss, None), &["mean_squared_error: `target`", "[2, 3]"]);
        assert_refused(run(&x, &loss, Some(&*other)), &["`mask`", "[3, 2]"]);
        assert_refused(run(&x, &other, None), &["`loss`", "[3, 2]"]);
        Ok(())
    });
}
