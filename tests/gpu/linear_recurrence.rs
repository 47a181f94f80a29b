use vkseq::DType::F32;
use vkseq::Result;
use vkseq::ops::{self, Gradient, LinearRecurrence};
use vkseq_tests::Tolerance::{OfLargest, OfTerms};
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, with_small_bindings,
};

fn check(rig: &Rig, shape: &[usize], axis: usize) -> Result<()> {
    let a =
        rig.random(rig.float_type(), &rig.broadcasting(shape), rig.pick(&[-0.9..0.9, 0.8..0.95]));
    let [b, d_y] = [(); 2].map(|()| rig.random(rig.float_type(), shape, -1.0..1.0));
    let state = rig.broadcasting(&[&shape[..axis], &shape[axis + 1..]].concat());
    let first = rig.coin().then(|| rig.random(rig.float_type(), &state, -1.0..1.0));
    let (y, [d_a, d_b, d_first]) =
        (rig.output(F32, shape), [a.shape(), shape, &state].map(|shape| rig.gradient(shape)));
    let options = LinearRecurrence::default()
        .axis(rig.either_way(axis, shape))
        .reverse(rig.coin())
        .first(first.as_deref());
    rig.run(|rec| {
        ops::linear_recurrence(rec, &a, &b, &y, &options)?;
        let d_first = if first.is_some() { d_first.argument() } else { Gradient::Skip };
        ops::linear_recurrence_backward(
            rec,
            &a,
            &y,
            &d_y,
            d_a.argument(),
            d_b.argument(),
            d_first,
            &options,
        )
    })?;

    let start = first.as_ref().map_or(Array::full(&state, 0.0), |first| first.host.clone());
    let [a, b, start] = [&a.host, &b.host, &start].map(Array::traced);
    let want = reference::linear_recurrence(&a, &b, &start, axis, options.reverse);
    assert_close("y", &y, &want.plain(), OfLargest(2e-6));
    let (all, summed) = (gradients([(&want, &d_y.host)]), OfTerms(1e-5, (y.len() as f64).sqrt()));
    d_a.assert_close("d_a", &all.of(&a), summed);
    d_b.assert_close("d_b", &all.of(&b), OfLargest(2e-6));
    first.inspect(|_| d_first.assert_close("d_first", &all.of(&start), summed));
    Ok(())
}

#[test]
fn any_axis_of_any_shape_is_scanned() {
    on_device(|rig| {
        rig.cases(0..24, |case| {
            let shape = rig.shape(1..=4, usize::from(case < 18)..=6);
            check(rig, &shape, rig.number(0..=shape.len() - 1))
        })
    });
}

#[test]
fn long_axes_carry_their_state_across_threads_and_groups() {
    let cases = [
        ([33, 4], 0),
        ([257, 40], 0),
        ([5000, 3], 0),
        ([3, 1025], 1),
        ([1, 40_001], 1),
        ([64, 300], 1),
    ];
    on_device(|rig| rig.cases(cases, |(shape, axis)| check(rig, &shape, axis)));
    with_small_bindings(|rig| {
        rig.cases(PAST_A_BINDING, |shape| check(rig, &shape, usize::from(shape[0] < 4)))
    });
}

#[test]
fn a_state_of_zero_survives_factors_whose_product_would_overflow() {
    on_device(|rig| {
        let a =
            rig.input(F32, &Array::from_fn(&[3000], |at| if at[0] < 2900 { 1e10 } else { 0.5 }));
        let b = rig.variable(F32, &Array::from_fn(&[3000], |at| f64::from(at[0] >= 2900)));
        rig.run(|rec| ops::linear_recurrence(rec, &a, &b, &b, &LinearRecurrence::default()))?;
        let [a, terms, first] = [&a.host, &b.host, &Array::full(&[], 0.0)].map(Array::constant);
        assert_close(
            "b",
            &b,
            &reference::linear_recurrence(&a, &terms, &first, 0, false).plain(),
            OfLargest(1e-6),
        );
        Ok(())
    });
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let [a, b] = [[3, 2], [2, 3]].map(|shape| rig.random(F32, &shape, 0.0..1.0));
        let (run, plain) = (
            |a, options| rig.run(|rec| ops::linear_recurrence(rec, a, &b, &b, &options)),
            LinearRecurrence::default(),
        );
        assert_refused(run(&a, plain), &["linear_recurrence: `a`", "[3, 2]"]);
        assert_refused(run(&b, plain.axis(2)), &["`axis` is 2"]);
        assert_refused(run(&b, plain.first(&*a)), &["`first`", "[3]"]);
        Ok(())
    });
}
