//! Matrix products and the linear layer.

use vkseq::DType::{self, F16, F32};
use vkseq::ops::{self, Activation, Gradient, Linear, Matmul, Precision};
use vkseq::{FastPath, Result, Tensor};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, Known, PAST_A_BINDING, Rig, assert_close, assert_refused, device_options, large_gpu,
    on_device, on_device_with, with_small_bindings,
};

/// The type of the operands, and the precision asked for.
type Arithmetic = (DType, Precision);

const ARITHMETICS: [Arithmetic; 3] =
    [(F32, Precision::OfInputs), (F16, Precision::OfInputs), (F32, Precision::F16)];

/// Where f16 is asked for, the values are ones that it holds, so only the f32 sums may err.
fn operand(rig: &Rig, (dtype, precision): Arithmetic, shape: &[usize]) -> Known {
    let held = if precision == Precision::F16 { F16 } else { dtype };
    rig.input(dtype, &rig.uniform(shape, -1.0..1.0).rounded(held))
}

fn matrix(
    rig: &Rig,
    arithmetic: Arithmetic,
    [rows, columns]: [usize; 2],
    is_transposed: bool,
) -> Result<Known> {
    if !is_transposed {
        return Ok(operand(rig, arithmetic, &[rows, columns]));
    }
    operand(rig, arithmetic, &[columns, rows]).transposed()
}

fn check(
    rig: &Rig,
    arithmetic: Arithmetic,
    [m, n, k]: [usize; 3],
    transposed: [bool; 2],
) -> Result<()> {
    let a = matrix(rig, arithmetic, [m, k], transposed[0])?;
    let b = matrix(rig, arithmetic, [k, n], transposed[1])?;
    let y = rig.output(rig.pick(&[F32, arithmetic.0]), &[m, n]);
    rig.run(|rec| ops::matmul(rec, &a, &b, &y, &Matmul::default().precision(arithmetic.1)))?;
    let want = reference::matmul(&a.host.constant(), &b.host.constant());
    assert_close("y", &y, &want.plain(), OfLargest(1e-5));
    Ok(())
}

/// Without cooperative matrices, the others would only repeat the f32 kernel.
fn distinct_arithmetics(rig: &Rig) -> &'static [Arithmetic] {
    let has_matrices = rig.device.capabilities().has(FastPath::CooperativeMatrix);
    if has_matrices { &ARITHMETICS } else { &ARITHMETICS[..1] }
}

#[test]
fn every_transposition_is_right_aligned_or_not() {
    on_device(|rig| {
        distinct_arithmetics(rig).iter().try_for_each(|&arithmetic| {
            rig.cases(0..24, |case| {
                // In quads, in pairs, and not at all.
                let sizes = [[136, 72, 40], [70, 134, 38], [67, 131, 37]][case / 8];
                check(rig, arithmetic, sizes, [case & 2 != 0, case & 4 != 0])
            })
        })
    });
}

#[test]
fn large_operands_with_odd_rows_are_right_through_their_aligned_copies() {
    on_device(|rig| {
        rig.cases(0..4, |case| {
            check(rig, ARITHMETICS[0], [201, 211, 203], [case & 1 != 0, case & 2 != 0])
        })
    });
}

#[test]
fn every_remainder_of_a_tile_is_right() {
    let sizes = (1..=66).map(|m| [m, m * 5 % 67, m * 11 % 67]);
    let edges = [[127, 129, 65], [129, 127, 63], [256, 256, 128], [1, 1000, 256], [520, 516, 72]];
    on_device(|rig| {
        distinct_arithmetics(rig).iter().try_for_each(|&arithmetic| {
            rig.cases(sizes.clone().chain(edges), |sizes| {
                check(rig, arithmetic, sizes, [false, true])
            })
        })
    });
}

#[test]
fn frozen_f16_weights_are_packed_on_a_device_without_f16() {
    on_device_with(&device_options().without([FastPath::F16]), |rig| {
        rig.cases([1, 5], |k| {
            let a = operand(rig, ARITHMETICS[1], &[2, k]);
            let host = rig.uniform(&[k, 9], -1.0..1.0).rounded(F16);
            let halves = host.map(vkseq::f16::from_f64).values;
            let b = Tensor::from_slice(&rig.device, &halves, &[9, k])?.frozen()?;
            let b = if k == 1 { b.transpose(0, 1)? } else { b.reshape(&[k, 9])? };
            let y = rig.output(F32, &[2, 9]);
            rig.run(|rec| ops::matmul(rec, &a, &b, &y, &Matmul::default()))?;
            let want = reference::matmul(&a.host.constant(), &host.constant());
            assert_close("y", &y, &want.plain(), OfLargest(1e-5));
            Ok(())
        })
    });
}

/// Those get deeper k-tiles, if both run along k.
#[test]
fn f16_operands_that_crowd_the_device_are_right() {
    let mut gpu = large_gpu();
    gpu.cores = Some(1);
    on_device_with(&device_options().plan_like(gpu), |rig| {
        check(rig, ARITHMETICS[1], [264, 136, 296], [false, true])
    });
}

/// Few tiles on many cores share each k-tile among several sets of workers.
#[test]
fn a_workgroup_splits_the_inner_axis_of_a_small_product() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        distinct_arithmetics(rig).iter().try_for_each(|&arithmetic| {
            let sizes = [[32, 384, 384], [33, 130, 700], [250, 176, 520], [120, 704, 176]];
            rig.cases(sizes, |sizes| check(rig, arithmetic, sizes, [false, rig.coin()]))
        })
    });
}

#[test]
fn a_long_inner_axis_is_split_and_summed() {
    on_device(|rig| {
        ARITHMETICS.into_iter().try_for_each(|arithmetic| {
            let sizes = [[3, 5, 4097], [8, 16, 9000], [33, 2, 12_345], [1, 1, 600_000]];
            rig.cases(sizes, |sizes| check(rig, arithmetic, sizes, [true, false]))
        })
    });
}

#[test]
fn an_empty_inner_axis_gives_zeros_and_other_empty_axes_nothing() {
    on_device(|rig| {
        ARITHMETICS.into_iter().try_for_each(|arithmetic| {
            let sizes = [[3, 4, 0], [8, 8, 0], [0, 4, 5], [4, 0, 5]];
            rig.cases(sizes, |sizes| check(rig, arithmetic, sizes, [rig.coin(), rig.coin()]))
        })
    });
}

fn check_batch(
    rig: &Rig,
    arithmetic: Arithmetic,
    batch: &[usize],
    [m, n, k]: [usize; 3],
) -> Result<()> {
    let [a, b] = [[m, k], [k, n]]
        .map(|sizes| operand(rig, arithmetic, &[&rig.broadcasting(batch)[..], &sizes].concat()));
    let (left, right) = (a.host.traced(), b.host.traced());
    let want = reference::matmul(&left, &right);
    let (y, d_y) = (
        rig.output(rig.pick(&[F32, arithmetic.0]), &want.shape),
        operand(rig, arithmetic, &want.shape),
    );
    let (d_a, d_b, options) = (
        rig.gradient(a.shape()),
        rig.gradient(b.shape()),
        Matmul::default().precision(arithmetic.1),
    );
    rig.run(|rec| {
        ops::matmul(rec, &a, &b, &y, &options)?;
        ops::matmul_backward(rec, &a, &b, &d_y, d_a.argument(), d_b.argument(), &options)
    })?;
    assert_close("y", &y, &want.plain(), OfLargest(1e-5));
    let all = gradients([(&want, &d_y.host)]);
    d_a.assert_close("d_a", &all.of(&left), OfLargest(1e-5));
    d_b.assert_close("d_b", &all.of(&right), OfLargest(1e-5));
    Ok(())
}

#[test]
fn batches_of_products_broadcast_and_their_gradients_sum_back() {
    on_device(|rig| {
        rig.cases(0..18, |case| {
            let sizes = [(); 3].map(|()| rig.pick(&[1, 5, 16, 37]));
            check_batch(
                rig,
                ARITHMETICS[case % 3],
                &rig.shape(1..=4, usize::from(case < 15)..=3),
                sizes,
            )
        })
    });
    with_small_bindings(|rig| {
        rig.cases([(900, [9, 9, 2]), (2, [270, 260, 2])], |(batch, sizes)| {
            check_batch(rig, ARITHMETICS[0], &[batch], sizes)
        })
    });
}

#[test]
fn few_rows_and_many_take_an_activation() {
    on_device(|rig| {
        rig.cases([1, 2, 3, 8, 9, 70].into_iter().cycle().take(18).enumerate(), |(case, rows)| {
            let (arithmetic, [inputs, outputs]) =
                (ARITHMETICS[case / 6], [(); 2].map(|()| rig.pick(&[3, 64, 257])));
            let x = operand(rig, arithmetic, &[rows, inputs]);
            let (weight, bias) = (
                matrix(rig, arithmetic, [outputs, inputs], rig.coin())?,
                operand(rig, arithmetic, &[outputs]),
            );
            let (y, activation) = (
                rig.output(rig.pick(&[F32, arithmetic.0]), &[rows, outputs]),
                rig.pick(&[Activation::Relu, Activation::Gelu]),
            );
            let (d_y, d_x) = (operand(rig, arithmetic, y.shape()), rig.gradient(x.shape()));
            let options =
                Linear::default().bias(&*bias).precision(arithmetic.1).activation(activation);
            rig.run(|rec| {
                ops::linear(rec, &x, &weight, &y, &options)?;
                ops::linear_backward(
                    rec,
                    &x,
                    &weight,
                    &d_y,
                    d_x.argument(),
                    Gradient::Skip,
                    Gradient::Skip,
                    &options,
                )
            })?;
            let x = x.host.traced();
            let sums = reference::linear(&x, &weight.host.constant(), Some(&bias.host.constant()));
            let want = reference::activate(&sums, activation);
            assert_close("y", &y, &want.plain(), OfLargest(1e-5));
            // In f16 the gradient of the sums is an operand, and so is rounded.
            let share = if case < 6 || activation == Activation::Relu { 1e-5 } else { 1e-3 };
            d_x.assert_close("d_x", &gradients([(&want, &d_y.host)]).of(&x), OfLargest(share));
            Ok(())
        })
    });
}

#[test]
fn an_infinity_at_the_end_of_a_short_line_stays_one() {
    on_device(|rig| {
        rig.cases(
            [F32, F16].into_iter().flat_map(|dtype| [(dtype, 5), (dtype, 12)]),
            |(dtype, k)| {
                let ones = |rows| Array::from_fn(&[rows, k], |_| 1.0);
                let mut x = ones(2);
                x.values[k - 1] = f64::INFINITY;
                let (x, weight) = (rig.input(dtype, &x), rig.input(dtype, &ones(3)));
                let y = rig.output(F32, &[2, 3]);
                rig.run(|rec| ops::linear(rec, &x, &weight, &y, &Linear::default()))?;
                assert_eq!(y.to_vec::<f32>()?, [[f32::INFINITY; 3], [k as f32; 3]].concat());
                Ok(())
            },
        )
    });
}

#[test]
fn a_linear_layer_of_few_rows_is_one_dispatch_in_either_type() {
    on_device(|rig| {
        rig.cases([F32, F16], |dtype| {
            let [x, weight, bias, y] = [&[2, 8][..], &[4, 8], &[4], &[2, 4]]
                .map(|shape| Tensor::empty(&rig.device, dtype, shape));
            let mut rec = rig.device.record();
            ops::linear(&mut rec, &x?, &weight?, &y?, &Linear::default().bias(&bias?))?;
            assert_eq!(rec.dispatches(), 1);
            Ok(())
        })
    });
}

#[test]
fn both_gradients_of_a_product_are_set_or_added() {
    on_device(|rig| {
        rig.cases(0..12, |case| {
            let arithmetic = ARITHMETICS[case % 3];
            let [m, n, k] = [(); 3].map(|()| rig.pick(&[1, 7, 24, 45]));
            let [a, b, d_y] =
                [[m, k], [k, n], [m, n]].map(|shape| operand(rig, arithmetic, &shape));
            let (d_a, d_b) = (rig.gradient(a.shape()), rig.gradient(b.shape()));
            let options = Matmul::default().precision(arithmetic.1);
            rig.run(|rec| {
                ops::matmul_backward(rec, &a, &b, &d_y, d_a.argument(), d_b.argument(), &options)
            })?;
            let (a, b) = (a.host.traced(), b.host.traced());
            let all = gradients([(&reference::matmul(&a, &b), &d_y.host)]);
            d_a.assert_close("d_a", &all.of(&a), OfLargest(1e-5));
            d_b.assert_close("d_b", &all.of(&b), OfLargest(1e-5));
            Ok(())
        })
    });
}

fn check_linear(rig: &Rig, arithmetic: Arithmetic, shape: &[usize], outputs: usize) -> Result<()> {
    let (leading, inputs) = shape.split_at(shape.len() - 1);
    let shapes = [shape, &[outputs, inputs[0]], &[outputs], &[leading, &[outputs]].concat()];
    let [x, weight, bias, d_y] = shapes.map(|shape| operand(rig, arithmetic, shape));
    let y = rig.output(rig.pick(&[F32, arithmetic.0]), d_y.shape());
    let slots = [&x, &weight, &bias].map(|input| rig.gradient(input.shape()));
    let options = Linear::default().bias(&*bias).precision(arithmetic.1);
    rig.run(|rec| {
        ops::linear(rec, &x, &weight, &y, &options)?;
        let [d_x, d_weight, d_bias] = slots.each_ref().map(|slot| slot.argument());
        ops::linear_backward(rec, &x, &weight, &d_y, d_x, d_weight, d_bias, &options)
    })?;

    let inputs = [&x, &weight, &bias].map(|input| input.host.traced());
    let want = reference::linear(&inputs[0], &inputs[1], Some(&inputs[2]));
    assert_close("y", &y, &want.plain(), OfLargest(1e-5));
    let all = gradients([(&want, &d_y.host)]);
    for ((name, slot), input) in ["d_x", "d_weight", "d_bias"].iter().zip(&slots).zip(&inputs) {
        slot.assert_close(name, &all.of(input), OfLargest(1e-5));
    }
    Ok(())
}

#[test]
fn a_linear_layer_takes_any_leading_axes() {
    let layers: [(&[usize], usize); 10] = [
        (&[5], 3),
        (&[2, 3, 8], 16),
        (&[4, 1, 2, 33], 35),
        (&[40, 16], 8),
        (&[8, 9, 64], 72),
        (&[0, 4], 3),
        (&[3, 0], 4),
        (&[3, 4], 0),
        (&[9000, 3], 5),
        (&[2, 9000], 4),
    ];
    on_device(|rig| {
        ARITHMETICS.into_iter().try_for_each(|arithmetic| {
            rig.cases(layers, |(shape, outputs)| check_linear(rig, arithmetic, shape, outputs))
        })
    });
}

#[test]
fn a_linear_layer_takes_results_past_one_binding() {
    with_small_bindings(|rig| {
        distinct_arithmetics(rig).iter().try_for_each(|&arithmetic| {
            rig.cases(PAST_A_BINDING, |[rows, outputs]| {
                check_linear(rig, arithmetic, &[rows, 3], outputs)
            })
        })
    });
}

#[test]
fn the_result_may_replace_an_operand_and_an_operand_may_be_broadcast() {
    on_device(|rig| {
        ARITHMETICS.into_iter().try_for_each(|arithmetic| {
            let a = rig.variable(arithmetic.0, &operand(rig, arithmetic, &[72, 72]).host);
            let row = operand(rig, arithmetic, &[72]);
            let options = Matmul::default().precision(arithmetic.1);
            rig.run(|rec| ops::matmul(rec, &a, &row.broadcast(&[72, 72])?, &a, &options))?;
            let b = Array::from_fn(&[72, 72], |index| row.host[index]);
            let want = reference::matmul(&a.host.constant(), &b.constant());
            assert_close("a", &a, &want.plain(), OfLargest(1e-5));
            Ok(())
        })
    });
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let [a, y] = [[2, 3], [2, 2]].map(|shape| rig.random(F32, &shape, 0.0..1.0));
        let product =
            |a: &Tensor, b: &Tensor| rig.run(|rec| ops::matmul(rec, a, b, &y, &Matmul::default()));
        assert_refused(product(&a, &a), &["matmul: `b`", "[2, 3]", "[3, 3]"]);
        assert_refused(product(&y, &a), &["`y`", "[2, 2]", "[2, 3]"]);
        assert_refused(product(&a.select(0, 0)?, &a), &["`a`", "[m, k]"]);
        let biased = Linear::default().bias(&*a);
        assert_refused(rig.run(|rec| ops::linear(rec, &a, &a, &y, &biased)), &["`bias`", "[2]"]);
        Ok(())
    });
}
