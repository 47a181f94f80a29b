use vkseq::DType::{F32, I32, I64, U8};
use vkseq::ops::{self, Reduce, Reduction};
use vkseq::{FastPath, Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfLargest, OfTerms};
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, row_widths,
    with_and_without, with_small_bindings,
};

const KINDS: [Reduction; 5] =
    [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min, Reduction::Product];

fn random_axes(rig: &Rig, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).filter(|_| rig.coin()).collect()
}

/// With the reduced axes as 1, or without them.
fn result_shape(rig: &Rig, shape: &[usize], axes: &[usize]) -> Vec<usize> {
    let kept = rig.coin().then_some(1);
    (0..shape.len())
        .filter_map(|axis| if axes.contains(&axis) { kept } else { Some(shape[axis]) })
        .collect()
}

fn check(rig: &Rig, kind: Reduction, shape: &[usize], axes: &[usize]) -> Result<()> {
    let count = axes.iter().map(|&axis| shape[axis]).product::<usize>() as f64;
    // Eighths, so that there are equals and zeros. A long product is of signs and of a few twos.
    let values = rig.uniform(shape, -1.5..1.5).map(|value| match kind {
        Reduction::Product if count > 8.0 => {
            value.signum() * if value.abs() < 3.0 / count { 2.0 } else { 1.0 }
        }
        _ => (8.0 * value).round() / 8.0,
    });
    let x = rig.input(rig.float_type(), &values);
    let d_y = rig.random(rig.float_type(), &result_shape(rig, shape, axes), -1.0..1.0);
    let (y, d_x) = (rig.output(rig.float_type(), d_y.shape()), rig.gradient(shape));
    let named = Vec::from_iter(axes.iter().rev().map(|&axis| rig.either_way(axis, shape)));
    rig.run(|rec| {
        ops::reduce(rec, &x, &y, &Reduce::new(kind, &named))?;
        ops::reduce_backward(rec, &x, &d_y, d_x.argument(), &Reduce::new(kind, &named))
    })?;
    let x = x.host.traced();
    let want = reference::reduce(&x, kind, axes).reshaped(d_y.shape());
    assert_close("y", &y, &want.plain(), OfLargest(1e-6));
    d_x.assert_close("d_x", &gradients([(&want, &d_y.host)]).of(&x), OfLargest(1e-6));
    Ok(())
}

#[test]
fn any_axes_of_any_shape_are_reduced() {
    on_device(|rig| {
        rig.cases(0..60, |case| {
            let shape = rig.shape(0..=5, usize::from(case < 50)..=5);
            check(rig, KINDS[case % 5], &shape, &random_axes(rig, &shape))
        })
    });
}

#[test]
fn rows_and_columns_of_every_length_are_right() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(row_widths(rig), |length| {
            let (kind, others) = (rig.pick(&KINDS), rig.pick(&[1, 3, 8]));
            if rig.coin() {
                check(rig, kind, &[others, length], &[1])
            } else {
                check(rig, kind, &[length, others], &[0])
            }
        })
    });
}

#[test]
fn many_rows_are_read_in_quads() {
    on_device(|rig| {
        rig.cases(
            [(Reduction::Sum, 40), (Reduction::Max, 520), (Reduction::Mean, 40_000)],
            |(kind, length)| {
                let (row, rows) = (rig.random(F32, &[1, length], 0.0..1.0), (1 << 21) / length);
                let y = rig.output(F32, &[rows, 1]);
                rig.run(|rec| {
                    ops::reduce(
                        rec,
                        &row.tensor.broadcast(&[rows, length])?,
                        &y,
                        &Reduce::new(kind, &[1]),
                    )
                })?;
                let want = reference::reduce(&row.host.constant(), kind, &[1]).plain().values[0];
                assert_close("y", &y, &Array::full(&[rows, 1], want), OfLargest(1e-6));
                Ok(())
            },
        )
    });
}

#[test]
fn tensors_past_a_binding_are_cut() {
    with_small_bindings(|rig| {
        [&[0][..], &[1], &[0, 1]].into_iter().try_for_each(|axes| {
            rig.cases(
                PAST_A_BINDING.iter().zip(KINDS.iter().cycle().skip(axes.len() + axes[0] * 2)),
                |(shape, &kind)| check(rig, kind, shape, axes),
            )
        })
    });
}

#[test]
fn integers_are_exact() {
    on_device(|rig| {
        rig.cases(0..20, |case| {
            let (kind, shape) = (KINDS[case % 5], rig.shape(1..=2, 1..=4));
            let (dtype, axes) = (rig.pick(&[U8, I32, I64]), random_axes(rig, &shape));
            let x = rig.random(dtype, &shape, if dtype == U8 { 0.0..5.0 } else { -4.0..5.0 });
            let y = rig.output(I64, &result_shape(rig, &shape, &axes));
            let named = Vec::from_iter(axes.iter().map(|&axis| axis as isize));
            rig.run(|rec| ops::reduce(rec, &x, &y, &Reduce::new(kind, &named)))?;
            let want = reference::reduce(&x.host.constant(), kind, &axes).plain().map(f64::trunc);
            assert_close("y", &y, &want.reshaped(y.shape()), Exact);
            Ok(())
        })?;
        let x = Tensor::from_slice(&rig.device, &[i64::MAX - 2, -5, 1 << 40, 1 - (1 << 40)], &[4])?;
        let y = rig.output(I64, &[]);
        for (kind, want) in [
            (Reduction::Sum, i64::MAX - 6),
            (Reduction::Max, i64::MAX - 2),
            (Reduction::Min, 1 - (1 << 40)),
        ] {
            rig.run(|rec| ops::reduce(rec, &x, &y, &Reduce::new(kind, &[0])))?;
            assert_eq!(y.to_vec::<i64>()?, [want]);
        }
        Ok(())
    });
}

#[test]
fn nan_shows_in_every_kind_and_the_result_may_overlap_the_input() {
    on_device(|rig| {
        rig.cases(KINDS, |kind| {
            let mut values = rig.uniform(&[3, 300], 0.99..1.01);
            (values.values[17], values.values[599]) = (f64::NAN, f64::INFINITY);
            let x = rig.variable(F32, &values);
            let y = x.slice(1, ..1)?;
            rig.run(|rec| ops::reduce(rec, &x, &y, &Reduce::new(kind, &[1])))?;
            assert_close(
                "y",
                &y,
                &reference::reduce(&x.host.constant(), kind, &[1]).plain(),
                OfTerms(1e-5, 1.0),
            );
            Ok(())
        })
    });
}

#[test]
fn bad_axes_and_shapes_are_refused() {
    on_device(|rig| {
        let (x, y) = (rig.random(F32, &[2, 3], 0.0..1.0), rig.random(F32, &[2], 0.0..1.0));
        let over =
            |axes| rig.run(|rec| ops::reduce(rec, &x, &y, &Reduce::new(Reduction::Sum, axes)));
        assert_refused(over(&[2]), &["reduce: `axis` is 2", "[2, 3]"]);
        assert_refused(over(&[1, -1]), &["`axes`", "twice"]);
        assert_refused(over(&[0]), &["`y`", "[2]", "[3]"]);
        Ok(())
    });
}
