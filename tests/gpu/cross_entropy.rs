use vkseq::DType::{F32, I32, I64};
use vkseq::ops::{self, CrossEntropy, Gradient};
use vkseq::{FastPath, Result};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, device_options, large_gpu, on_device,
    on_device_with, row_widths, with_and_without, with_small_bindings,
};

fn check(rig: &Rig, rows: &[usize], classes: usize) -> Result<()> {
    let shape = [rows, &[classes]].concat();
    let logits = rig.random(rig.float_type(), &shape, -6.0..6.0);
    let ignore_id = rig.pick(&[-100, 0]);
    let drawn = rig.uniform(rows, -0.2 * classes as f64..classes as f64);
    let targets = drawn.map(|class| if class < 0.0 { ignore_id as f64 } else { class });
    let targets = rig.input(rig.pick(&[I32, I64]), &targets);
    // As large as the number of rows, so that the gradient is near 1.
    let d_loss = rig.input(F32, &Array::full(&[], targets.len() as f64));
    let (loss, d_logits) = (rig.output(F32, &[]), rig.gradient(&shape));
    let options = CrossEntropy::default().ignore_id(ignore_id).d_loss(&*d_loss);
    rig.run(|rec| {
        ops::cross_entropy(rec, &logits, &targets, &loss, d_logits.argument(), &options)
    })?;

    let logits = logits.host.traced();
    let want = reference::cross_entropy(&logits, &targets.host, ignore_id);
    assert_close("loss", &loss, &want.plain(), OfLargest(1e-5));
    let all = gradients([(&want, &d_loss.host)]);
    d_logits.assert_close("d_logits", &all.of(&logits), OfLargest(1e-5));
    Ok(())
}

#[test]
fn any_number_of_classes_is_right() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(row_widths(rig), |n| check(rig, &[4], n))
    });
}

#[test]
fn a_row_that_fills_the_largest_lane_group_is_right() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        rig.cases([16_385, 32_768, 32_769], |classes| check(rig, &[2], classes))
    });
}

#[test]
fn the_mean_is_over_any_number_of_targets() {
    let shapes: [&[usize]; 8] =
        [&[], &[0], &[3, 0], &[2, 3, 5], &[257], &[1023], &[1025], &[40_000]];
    on_device(|rig| rig.cases(shapes, |rows| check(rig, rows, 5)));
}

/// Runs in place, checks both results, and returns what the wait said.
fn run_in_place(rig: &Rig, logits: &Array, targets: &[f64]) -> Result<()> {
    let (logits, targets) = (rig.variable(F32, logits), rig.input(I64, &Array::row(targets)));
    let (loss, options) = (rig.output(F32, &[]), CrossEntropy::default());
    let outcome = rig.run(|rec| {
        ops::cross_entropy(rec, &logits, &targets, &loss, Gradient::Set(&logits), &options)
    });
    let traced = logits.host.traced();
    let want = reference::cross_entropy(&traced, &targets.host, -100);
    assert_close("loss", &loss, &want.plain(), OfLargest(1e-5));
    let all = gradients([(&want, &Array::full(&[], 1.0))]);
    assert_close("d_logits", &logits, &all.of(&traced), OfLargest(1e-6));
    outcome
}

#[test]
fn the_gradient_may_replace_logits_that_are_huge_masked_or_long() {
    on_device(|rig| {
        let extreme = Array::new(&[2, 3], [1e4, -1e4, 0.0, f64::NEG_INFINITY, 1.0, 2.0]);
        run_in_place(rig, &extreme, &[1.0, 2.0])?;
        run_in_place(rig, &rig.uniform(&[2, 40_000], -9.0..9.0), &[39_999.0, 0.0])
    });
}

#[test]
fn a_row_that_is_all_masked_gives_nan() {
    on_device(|rig| run_in_place(rig, &Array::full(&[1, 3], f64::NEG_INFINITY), &[1.0]));
}

#[test]
fn with_every_target_ignored_the_loss_is_nan_and_the_gradient_zero() {
    on_device(|rig| run_in_place(rig, &rig.uniform(&[2, 3], -1.0..1.0), &[-100.0; 2]));
}

#[test]
fn a_bad_target_is_a_fault_and_is_left_out() {
    on_device(|rig| {
        rig.cases([3i64, -1, (1 << 32) + 1], |bad| {
            let outcome =
                run_in_place(rig, &rig.uniform(&[3, 3], -1.0..1.0), &[0.0, bad as f64, 2.0]);
            assert_refused(outcome, &[&format!("`targets` holds {bad} at position 1"), "below 3"]);
            Ok(())
        })
    });
}

#[test]
fn logits_and_targets_past_a_binding_are_cut() {
    with_small_bindings(|rig| {
        rig.cases(PAST_A_BINDING, |[rows, classes]| check(rig, &[rows], classes))?;
        let mut targets = vec![1.0; 40_000];
        targets[39_000] = 2.0;
        let outcome = run_in_place(rig, &rig.uniform(&[40_000, 2], -1.0..1.0), &targets);
        assert_refused(outcome, &["holds 2 at position 39000"]);
        Ok(())
    });
}

#[test]
fn smoothing_spreads_each_counted_target_over_all_classes() {
    on_device(|rig| {
        rig.cases([1, 6, 515, 40_000], |classes| {
            let logits = rig.random(F32, &[3, classes], -6.0..6.0);
            let targets = rig.input(I32, &Array::row(&[0.0, -100.0, classes as f64 - 1.0]));
            let (loss, d_logits) = (rig.output(F32, &[]), rig.gradient(logits.shape()));
            let options = CrossEntropy::default().label_smoothing(0.25);
            rig.run(|rec| {
                ops::cross_entropy(rec, &logits, &targets, &loss, d_logits.argument(), &options)
            })?;

            let logits = logits.host.traced();
            let logs = reference::softmax(&logits, 1, true);
            let even = [0, 2]
                .iter()
                .flat_map(|&row| logs.at(&[row]))
                .map(|&log| log / (-2.0 * classes as f64));
            let even: reference::Real = even.sum();
            let want = reference::cross_entropy(&logits, &targets.host, -100)
                .map(|plain| plain * 0.75 + even * 0.25);
            assert_close("loss", &loss, &want.plain(), OfLargest(1e-5));
            let all = gradients([(&want, &Array::full(&[], 1.0))]);
            d_logits.assert_close("d_logits", &all.of(&logits), OfLargest(1e-5));
            Ok(())
        })
    });
}
