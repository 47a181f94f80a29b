use vkseq::DType::F32;
use vkseq::ops::{self, Activation, GroupNorm, LayerNorm};
use vkseq::{FastPath, Result};
use vkseq_tests::Tolerance::{Exact, OfEach, OfLargest};
use vkseq_tests::reference::{self, ACTIVATIONS, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, row_widths,
    with_and_without, with_small_bindings,
};

fn check(rig: &Rig, shape: &[usize], axis: usize, activation: Activation) -> Result<()> {
    let row = &shape[axis..];
    let [x, d_y] = [(); 2].map(|()| rig.random(rig.float_type(), shape, -2.0..2.0));
    let [weight, bias] = [(); 2].map(|()| rig.coin().then(|| rig.random(F32, row, -1.5..1.5)));
    let y = rig.output(rig.float_type(), shape);
    let [d_x, d_weight, d_bias] = [shape, row, row].map(|shape| rig.gradient(shape));
    let options = LayerNorm::default()
        .axis(axis as isize - rig.pick(&[0, shape.len() as isize]))
        .eps(rig.pick(&[1e-2, 0.5]))
        .weight(weight.as_deref())
        .bias(bias.as_deref())
        .activation(activation);
    rig.run(|rec| {
        ops::layer_norm(rec, &x, &y, &options)?;
        let [d_x, d_weight, d_bias] = [&d_x, &d_weight, &d_bias].map(|slot| slot.argument());
        ops::layer_norm_backward(rec, &x, &d_y, d_x, d_weight, d_bias, &options)
    })?;

    let x = x.host.traced();
    let [weight, bias] = [(&weight, 1.0), (&bias, 0.0)].map(|(given, neutral)| {
        given.as_ref().map_or(Array::full(row, neutral), |known| known.host.clone()).traced()
    });
    let normal =
        reference::layer_norm(&x, &weight, &bias, axis, options.eps.expect("it is set").into());
    let want = reference::activate(&normal, activation);
    assert_close("y", &y, &want.plain(), OfLargest(1e-5));
    let all = gradients([(&want, &d_y.host)]);
    d_x.assert_close("d_x", &all.of(&x), OfLargest(1e-5));
    d_weight.assert_close("d_weight", &all.of(&weight), OfLargest(1e-5));
    d_bias.assert_close("d_bias", &all.of(&bias), OfLargest(1e-5));
    Ok(())
}

#[test]
fn any_trailing_axes_are_normalised_under_any_activation() {
    on_device(|rig| {
        rig.cases(ACTIVATIONS, |activation| {
            let shape = rig.shape(1..=4, 2..=6);
            check(rig, &shape, rig.number(0..=shape.len() - 1), activation)
        })
    });
}

#[test]
fn rows_of_every_width_are_right() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(row_widths(rig), |width| {
            check(rig, &[rig.number(1..=3), width], 1, Activation::None)
        })
    });
}

#[test]
fn many_rows_and_none_sum_into_the_gradients_of_the_parameters() {
    let shapes = [[40_001, 20], [300, 7], [0, 7], [7, 0]];
    on_device(|rig| rig.cases(shapes, |shape| check(rig, &shape, 1, Activation::None)));
}

fn check_in_place(rig: &Rig, row: &Array) -> Result<()> {
    let x = rig.variable(F32, row);
    rig.run(|rec| ops::layer_norm(rec, &x, &x, &LayerNorm::default()))?;
    let [weight, bias] = [1.0, 0.0].map(|value| Array::full(&row.shape, value).constant());
    let want = reference::layer_norm(&x.host.constant(), &weight, &bias, 0, 1e-5);
    assert_close("x", &x, &want.plain(), OfLargest(1e-5));
    Ok(())
}

#[test]
fn a_large_mean_costs_no_digits_in_place_and_over_many_workgroups() {
    on_device(|rig| {
        check_in_place(rig, &Array::row(&[1.0, 2.0, 3.0]))?;
        check_in_place(rig, &Array::row(&[40_000.0, 40_001.0, 40_002.0, 40_003.0]))?;
        check_in_place(rig, &rig.uniform(&[2_000_003], 40_000.0..40_004.0))
    });
}

#[test]
fn a_constant_row_gives_zeros() {
    on_device(|rig| {
        rig.cases([1, 3, 7, 255, 65_537], |width| {
            let x = rig.variable(F32, &Array::full(&[2, width], 1234.0));
            rig.run(|rec| ops::layer_norm(rec, &x, &x, &LayerNorm::default()))?;
            assert_close("x", &x, &Array::full(&[2, width], 0.0), Exact);
            Ok(())
        })
    });
}

#[test]
fn bad_options_are_refused() {
    on_device(|rig| {
        let (x, weight) = (rig.random(F32, &[2, 3], 0.0..1.0), rig.random(F32, &[2], 0.0..1.0));
        let run = |options| rig.run(|rec| ops::layer_norm(rec, &x, &x, &options));
        assert_refused(run(LayerNorm::default().axis(-3)), &["layer_norm: `axis` is -3"]);
        assert_refused(run(LayerNorm::default().eps(-1.0)), &["`eps` is -1"]);
        assert_refused(run(LayerNorm::default().weight(&*weight)), &["`weight`", "[2]", "[3]"]);
        Ok(())
    });
}

#[test]
fn tensors_past_a_binding_are_cut() {
    with_small_bindings(|rig| {
        rig.cases(PAST_A_BINDING, |shape| check(rig, &shape, 1, Activation::None))?;
        check_in_place(rig, &rig.uniform(&[70_001], 40_000.0..40_004.0))
    });
}

#[test]
fn an_outlier_costs_the_other_elements_no_digits_wherever_it_lies() {
    on_device(|rig| {
        rig.cases([[512, 0], [512, 77], [4096, 0], [40_001, 0]], |[width, place]| {
            let mut row = rig.uniform(&[width], -1.0..1.0);
            row.values[place] = 1e6;
            let x = rig.variable(F32, &row);
            rig.run(|rec| ops::layer_norm(rec, &x, &x, &LayerNorm::default()))?;
            let [weight, bias] = [1.0, 0.0].map(|value| Array::full(&[width], value).constant());
            let want = reference::layer_norm(&x.host.constant(), &weight, &bias, 0, 1e-5);
            assert_close("x", &x, &want.plain(), OfEach(5e-6));
            Ok(())
        })
    });
}

#[test]
fn an_rms_norm_leaves_the_mean_in() {
    let check = |rig: &Rig, shape: &[usize], axis: usize| {
        let (x, weight) = (
            rig.random(rig.float_type(), shape, -1.0..3.0),
            rig.random(F32, &shape[axis..], -1.5..1.5),
        );
        let y = rig.output(rig.float_type(), shape);
        rig.run(|rec| {
            ops::rms_norm(
                rec,
                &x,
                &y,
                &LayerNorm::default().axis(axis as isize).eps(0.25).weight(&*weight),
            )
        })?;
        let normal = reference::rms_norm(&x.host.constant(), axis, 0.25).plain();
        assert_close(
            "y",
            &y,
            &Array::from_fn(shape, |at| normal[at] * weight.host[at]),
            OfLargest(1e-5),
        );
        Ok(())
    };
    on_device(|rig| {
        rig.cases([1, 7, 32, 513, 9000], |width| check(rig, &[2, 3, width], rig.number(1..=2)))
    });
    with_small_bindings(|rig| rig.cases(PAST_A_BINDING, |shape| check(rig, &shape, 1)));
}

#[test]
fn a_group_norm_scales_each_channel() {
    let check = |rig: &Rig, shape: &[usize], groups: usize| {
        let (x, y) =
            (rig.random(rig.float_type(), shape, -2.0..2.0), rig.output(rig.float_type(), shape));
        let [weight, bias] = [(); 2]
            .map(|()| rig.coin().then(|| rig.random(rig.float_type(), &shape[1..2], -1.5..1.5)));
        let options = GroupNorm::new(groups)
            .eps(0.01)
            .weight(weight.as_deref())
            .bias(bias.as_deref())
            .activation(Activation::Relu);
        rig.run(|rec| ops::group_norm(rec, &x, &y, &options))?;
        let width = x.len() / (shape[0] * groups);
        let [ones, zeros] = [1.0, 0.0].map(|value| Array::full(&[width], value).constant());
        let rows = x.host.reshaped(&[shape[0] * groups, width]).constant();
        let normal = reference::layer_norm(&rows, &ones, &zeros, 1, 0.01).plain().reshaped(shape);
        let want = Array::from_fn(shape, |at| {
            let [scale, shift] = [(&weight, 1.0), (&bias, 0.0)]
                .map(|(own, neutral)| own.as_ref().map_or(neutral, |own| own.host.values[at[1]]));
            (normal[at] * scale + shift).max(0.0)
        });
        assert_close("y", &y, &want, OfLargest(1e-5));
        Ok(())
    };
    on_device(|rig| {
        rig.cases(0..10, |_| {
            check(
                rig,
                &[vec![rig.number(1..=3), 6], rig.shape(0..=2, 2..=7)].concat(),
                rig.pick(&[1, 2, 3, 6]),
            )
        })?;
        assert_refused(check(rig, &[1, 6, 2], 4), &["group_norm: `groups` is 4", "6 channels"]);
        Ok(())
    });
    with_small_bindings(|rig| {
        rig.cases([[1, 2, 70_001], [40, 4, 500]], |shape| check(rig, &shape, 2))
    });
}

#[test]
fn each_norm_has_the_eps_that_pytorch_gives_it() {
    on_device(|rig| {
        let x = rig.random(F32, &[3, 8], -1e-3..1e-3);
        let [rms, layer] = [(); 2].map(|()| rig.output(F32, &[3, 8]));
        rig.run(|rec| {
            ops::rms_norm(rec, &x, &rms, &LayerNorm::default())?;
            ops::layer_norm(rec, &x, &layer, &LayerNorm::default())
        })?;
        let [ones, zeros] = [1.0, 0.0].map(|value| Array::full(&[8], value).constant());
        let x = x.host.constant();
        let want = reference::rms_norm(&x, 1, 0.5f64.powi(23));
        assert_close("rms", &rms, &want.plain(), OfLargest(1e-5));
        let want = reference::layer_norm(&x, &ones, &zeros, 1, 1e-5);
        assert_close("layer", &layer, &want.plain(), OfLargest(1e-5));
        Ok(())
    });
}

#[test]
fn an_rms_norm_has_gradients_in_rows_of_any_width() {
    on_device(|rig| {
        rig.cases([2, 67, 1024, 20_001], |width| {
            let [x, d_y] = [(); 2].map(|()| rig.random(F32, &[3, width], -1.0..2.0));
            let weight = rig.random(F32, &[width], 0.5..1.5);
            let (d_x, d_weight) = (rig.gradient(x.shape()), rig.gradient(&[width]));
            let options = LayerNorm::default().eps(0.25).weight(&*weight);
            rig.run(|rec| {
                ops::rms_norm_backward(
                    rec,
                    &x,
                    &d_y,
                    d_x.argument(),
                    d_weight.argument(),
                    ops::Gradient::Skip,
                    &options,
                )
            })?;

            let (x, weight) = (x.host.traced(), weight.host.traced());
            let y = reference::combine(
                &reference::rms_norm(&x, 1, 0.25),
                &weight,
                &x.shape,
                |x, weight| x * weight,
            );
            let want = gradients([(&y, &d_y.host)]);
            d_x.assert_close("d_x", &want.of(&x), OfLargest(1e-5));
            d_weight.assert_close("d_weight", &want.of(&weight), OfLargest(1e-5));
            Ok(())
        })
    });
}
