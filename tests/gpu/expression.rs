//! Expressions: each function at its edges, and random formulas with their gradients.

use std::f64::consts::FRAC_PI_2;

use vkseq::DType::{F16, F32, I32, I64, U8};
use vkseq::ops::{self, Activation, Expression, Gradient};
use vkseq::{Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfEach, OfTerms};
use vkseq_tests::reference::{FUNCTIONS, Real, Traced, curve, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, with_small_bindings,
};

/// Its name, and the same function on the device and on the host.
type Twins<T> = (&'static str, fn(Expression, Expression) -> Expression, fn(T, T) -> T);

fn floats_of_both_signs() -> Vec<f64> {
    let sizes = [
        0.0,
        1e-20,
        1e-3,
        0.3,
        0.5,
        1.0,
        1.5,
        2.0,
        2.5,
        3.0,
        7.0,
        41.0,
        1000.5,
        3e7,
        1e20,
        f64::INFINITY,
        f64::NAN,
    ];
    sizes.into_iter().flat_map(|size| [size, -size]).collect()
}

#[test]
fn functions_of_floats_are_right_at_zeros_infinities_and_nan() {
    fn unless_nan(a: f64, b: f64, result: f64) -> f64 {
        if a.is_nan() || b.is_nan() { f64::NAN } else { result }
    }
    let exact: [Twins<f64>; 18] = [
        ("min", |a, b| a.min(b), |a, b| unless_nan(a, b, a.min(b))),
        ("max", |a, b| a.max(b), |a, b| unless_nan(a, b, a.max(b))),
        ("%", |a, b| a % b, |a, b| a % b),
        (
            "modulo",
            |a, b| a.modulo(b),
            |a, b| if a % b * b.signum() < 0.0 { a % b + b } else { a % b },
        ),
        ("equal", |a, b| a.equal(b), |a, b| (a == b).into()),
        ("less", |a, b| a.less(b), |a, b| (a < b).into()),
        ("greater_or_equal", |a, b| a.greater_or_equal(b), |a, b| (a >= b).into()),
        ("&", |a, b| a & b, |a, b| (a != 0.0 && b != 0.0).into()),
        ("|", |a, b| !a | b, |a, b| (a == 0.0 || b != 0.0).into()),
        ("select", |a, b| a.select(-b, 2), |a, b| if a == 0.0 { 2.0 } else { -b }),
        ("sign", |a, _| a.sign(), |a, _| if a == 0.0 { a } else { a.signum() }),
        ("floor", |a, _| a.floor(), |a, _| a.floor()),
        ("ceil", |a, _| a.ceil(), |a, _| a.ceil()),
        ("round", |a, _| a.round(), |a, _| a.round_ties_even()),
        ("is_nan", |a, _| a.is_nan(), |a, _| a.is_nan().into()),
        ("is_infinite", |a, _| a.is_infinite(), |a, _| a.is_infinite().into()),
        ("cast", |a, _| a.cast(F16), |a, _| vkseq::f16::from_f64(a).into()),
        ("round_to_bf16", |a, _| a.round_to_bf16(), |a, _| half::bf16::from_f64(a).into()),
    ];
    let close: [Twins<f64>; 12] = [
        ("atan2", |a, b| a.atan2(b), f64::atan2),
        ("-", |a, b| a - b, |a, b| a - b),
        ("*", |a, b| a * b, |a, b| a * b),
        ("/", |a, b| a / b, |a, b| a / b),
        ("pow", |a, b| a.pow(b), f64::powf),
        ("sqrt", |a, _| a.sqrt(), |a, _| a.sqrt()),
        ("exp", |a, _| a.exp(), |a, _| a.exp()),
        ("log", |a, _| a.log(), |a, _| a.ln()),
        ("sin", |a, _| a.sin(), |a, _| a.sin()),
        ("cos", |a, _| a.cos(), |a, _| a.cos()),
        ("atan", |a, _| a.atan(), |a, _| a.atan()),
        ("erf", |a, _| a.erf(), |a, _| libm::erf(a)),
    ];
    let all = exact.map(|own| (own, Exact)).into_iter().chain(close.map(|own| (own, OfEach(5e-6))));
    on_device(|rig| {
        let values = Array::row(&floats_of_both_signs());
        let count = values.values.len();
        rig.cases(all, |((_, on_device, on_host), tolerance)| {
            let (a, b) = (rig.input(F32, &values.reshaped(&[count, 1])), rig.input(F32, &values));
            let y = rig.output(F32, &[count; 2]);
            rig.run(|rec| {
                ops::evaluate(
                    rec,
                    &on_device(Expression::input(0), Expression::input(1)),
                    &[&a, &b],
                    &y,
                )
            })?;
            assert_close(
                "y",
                &y,
                &Array::from_fn(y.shape(), |at| on_host(a.host[at], b.host[at])).rounded(F32),
                tolerance,
            );
            Ok(())
        })
    });
}

#[test]
fn integers_are_exact_in_64_bits() {
    let all: [Twins<i64>; 13] = [
        ("+", |a, b| a + b, i64::wrapping_add),
        ("-", |a, b| -a - b, |a, b| a.wrapping_neg().wrapping_sub(b)),
        ("*", |a, b| a * b, i64::wrapping_mul),
        ("/", |a, b| a / b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        ("%", |a, b| a % b, |a, b| a.checked_rem(b).unwrap_or(0)),
        (
            "modulo",
            |a, b| a.modulo(b),
            |a, b| {
                if b == 0 { 0 } else { ((a as i128 % b as i128 + b as i128) % b as i128) as i64 }
            },
        ),
        ("pow", |a, b| a.pow(b.modulo(7)), |a, b| a.wrapping_pow(b.rem_euclid(7) as u32)),
        ("min and max", |a, b| a.min(&b).max(-(1i64 << 40)), |a, b| a.min(b).max(-(1 << 40))),
        (
            "comparisons",
            |a, b| a.less(&b) + a.equal(&b) * 2 + a.greater(3) * 4,
            |a, b| i64::from(a < b) + 2 * i64::from(a == b) + 4 * i64::from(a > 3),
        ),
        ("select", |a, b| a.select(&b, b.abs()), |a, b| if a == 0 { b.wrapping_abs() } else { b }),
        ("sign", |a, b| a.sign() + b.floor(), |a, b| a.signum().wrapping_add(b)),
        ("casts", |a, b| a.cast(I32) + b.cast(U8), |a, b| i64::from(a as i32) + i64::from(b as u8)),
        (
            "floats",
            |a, b| (a % 100) * 0.5 + b.is_true(),
            |a, b| ((a % 100) as f64 * 0.5 + f64::from(b != 0)) as i64,
        ),
    ];
    let sizes = [
        0,
        1,
        2,
        3,
        255,
        (1 << 24) + 1,
        (1 << 31) - 1,
        1 << 32,
        (1 << 53) + 1,
        0x1234_5678_9abc_def1,
        i64::MAX,
    ];
    let values = Vec::from_iter(sizes.into_iter().flat_map(|size| [size, -size]).chain([i64::MIN]));
    on_device(|rig| {
        let b = Tensor::from_slice(&rig.device, &values, &[values.len()])?;
        rig.cases(all, |(_, on_device, on_host)| {
            let (a, y) = (b.reshape(&[values.len(), 1])?, rig.output(I64, &[values.len(); 2]));
            rig.run(|rec| {
                ops::evaluate(
                    rec,
                    &on_device(Expression::input(0), Expression::input(1)),
                    &[&a, &b],
                    &y,
                )
            })?;
            for (at, got) in y.to_vec::<i64>()?.into_iter().enumerate() {
                let (a, b) = (values[at / values.len()], values[at % values.len()]);
                assert_eq!(got, on_host(a, b), "of {a} and {b}");
            }
            Ok(())
        })
    });
}

#[test]
fn functions_keep_their_digits_over_their_range() {
    let values = Array::from_fn(&[4000], |at| 1.00471f64.powi(at[0] as i32 - 3070));
    on_device(|rig| {
        rig.cases(FUNCTIONS, |function| {
            let (x, [y, d_x]) =
                (rig.input(F32, &values), [(); 2].map(|()| rig.output(F32, &values.shape)));
            rig.run(|rec| {
                ops::activate(rec, &x, &y, function)?;
                ops::activate_backward(rec, &x, &x, Gradient::Set(&d_x), function)
            })?;
            let traced = x.host.traced();
            let want = traced.map(|x| curve(function, x));
            assert_close("y", &y, &want.plain(), OfEach(1e-5));
            assert_close("d_x", &d_x, &gradients([(&want, &x.host)]).of(&traced), OfEach(1e-5));
            Ok(())
        })
    });
}

/// Functions that keep their results near 1, and so can be stacked.
fn smooth_functions() -> [Twins<Real>; 11] {
    fn positive(x: Real) -> Real {
        x * x + 1.0
    }
    [
        ("+", |a, b| (a + b) * 0.5, |a, b| (a + b) * 0.5),
        ("-", |a, b| (a - b).activate(Activation::Tanh), |a, b| curve(Activation::Tanh, a - b)),
        ("*", |a, b| (a * b).sin(), |a, b| curve(Activation::Sin, a * b)),
        ("/", |a, b| a / (b.pow(2) + 1), |a, b| a / positive(b)),
        ("min", |a, b| a.min(b + 0.01), |a, b| if a.value < b.value + 0.01 { a } else { b + 0.01 }),
        ("max", |a, b| a.max(b - 0.01), |a, b| if a.value > b.value - 0.01 { a } else { b - 0.01 }),
        (
            "pow",
            |a, b| (a.pow(2) + 1).pow(b.atan()) * 0.3,
            |a, b| curve(Activation::Exp, curve(Activation::Log, positive(a)) * b.atan()) * 0.3,
        ),
        (
            "select",
            |a, b| a.less(0.1).select(-&b, a),
            |a, b| if a.value < 0.1 { b * -1.0 } else { a },
        ),
        (
            "cos",
            |a, b| a.cos() * b.erf(),
            |a, b| curve(Activation::Sin, a + FRAC_PI_2) * (b.erfc() * -1.0 + 1.0),
        ),
        (
            "log",
            |a, b| (&a * &a + &b * &b + 1).sqrt().log(),
            |a, b| curve(Activation::Log, positive(a) + b * b) * 0.5,
        ),
        (
            "cube",
            |a, b| (a.atan() * 0.5).pow(3) + b.abs() * 0.5,
            |a, b| a.atan() * a.atan() * a.atan() / 8.0 + curve(Activation::Abs, b) * 0.5,
        ),
    ]
}

/// A formula of so many functions, each of the latest result and of another value, over inputs that broadcast.
fn check_formula(rig: &Rig, shape: &[usize], inputs: usize, functions: usize) -> Result<()> {
    let tensors = Vec::from_iter(
        (0..inputs).map(|_| rig.random(rig.float_type(), &rig.broadcasting(shape), -1.0..1.0)),
    );
    let traced = Vec::from_iter(tensors.iter().map(|input| input.host.traced()));
    let mut values = Vec::from_iter(
        traced
            .iter()
            .zip(0..)
            .map(|(own, at)| (Expression::input(at), Traced::from_fn(shape, |at| own[at]))),
    );
    for step in 0..functions {
        let (name, on_device, on_host) = rig.pick(&smooth_functions());
        let (a, b) = (
            &values[values.len() - 1],
            &values[if step < inputs { step } else { rig.number(0..=values.len() - 1) }],
        );
        print!("{name} ");
        values.push((
            on_device(a.0.clone(), b.0.clone()),
            Traced::from_fn(shape, |at| on_host(a.1[at], b.1[at])),
        ));
    }
    let ((formula, want), d_y) =
        (&values[values.len() - 1], rig.random(rig.float_type(), shape, -1.0..1.0));
    let y = rig.output(rig.float_type(), shape);
    // The first and the last are enough, and each gradient is a pipeline or more.
    let ends = Vec::from_iter(
        [0, inputs - 1].into_iter().take(inputs).map(|at| (at, rig.gradient(tensors[at].shape()))),
    );
    let mut d_inputs = vec![Gradient::Skip; inputs];
    ends.iter().for_each(|(at, slot)| d_inputs[*at] = slot.argument());
    let inputs = &Vec::from_iter(tensors.iter().map(|input| &input.tensor));
    rig.run(|rec| {
        ops::evaluate(rec, formula, inputs, &y)?;
        ops::evaluate_backward(rec, formula, inputs, &d_y, &d_inputs)
    })?;
    assert_close("y", &y, &want.plain(), OfTerms(1e-5, 1.0));
    let all = gradients([(want, &d_y.host)]);
    for (at, slot) in &ends {
        let terms = (y.len() / tensors[*at].len().max(1)) as f64;
        slot.assert_close("d_input", &all.of(&traced[*at]), OfTerms(1e-5, terms.sqrt()));
    }
    Ok(())
}

#[test]
fn random_formulas_and_their_gradients_are_right() {
    on_device(|rig| {
        rig.cases(0..16, |case| {
            let shape =
                [rig.shape(0..=3, usize::from(case < 14)..=4), vec![rig.pick(&[1, 3, 8])]].concat();
            check_formula(rig, &shape, rig.number(1..=3), rig.number(1..=3))
        })
    });
    with_small_bindings(|rig| rig.cases(PAST_A_BINDING, |shape| check_formula(rig, &shape, 2, 1)));
}

#[test]
fn a_formula_too_long_for_one_dispatch_takes_several() {
    on_device(|rig| {
        rig.cases([(11, 11), (2, 14)], |(inputs, functions)| {
            check_formula(rig, &[3, 5], inputs, functions)
        })
    });
}

#[test]
fn equals_share_the_gradient_and_a_negative_base_has_one() {
    on_device(|rig| {
        let [a, b] =
            [[-2.0, 1.0, 0.0], [3.0, 1.0, 0.0]].map(|values| rig.input(F32, &Array::row(&values)));
        let (ones, [d_a, d_b]) =
            (rig.input(F32, &Array::full(&[3], 1.0)), [(); 2].map(|()| rig.output(F32, &[3])));
        let [x, y] = Expression::inputs();
        for (formula, want_a, want_b) in [
            (x.max(&y), [0.0, 0.5, 0.5], [1.0, 0.5, 0.5]),
            (x.pow(&y), [12.0, 1.0, 0.0], [f64::NAN, 0.0, 0.0]),
        ] {
            rig.run(|rec| {
                ops::evaluate_backward(
                    rec,
                    &formula,
                    &[&a, &b],
                    &ones,
                    &[&d_a, &d_b].map(Gradient::Set),
                )
            })?;
            assert_close("d_a", &d_a, &Array::row(&want_a), Exact);
            assert_close("d_b", &d_b, &Array::row(&want_b), Exact);
        }
        Ok(())
    });
}

#[test]
fn positions_count_through_pieces_and_any_types_mix() {
    with_small_bindings(|rig| {
        rig.cases(PAST_A_BINDING, |shape| {
            let (x, y) = (
                rig.random(rig.any_type(), &shape[1..], 0.0..50.0),
                rig.output(rig.any_type(), &shape),
            );
            let formula = (Expression::position(0) * 3 + Expression::position(-1)) % 100
                + Expression::input(0).floor();
            rig.run(|rec| ops::evaluate(rec, &formula, &[&x], &y))?;
            assert_close(
                "y",
                &y,
                &Array::from_fn(&shape, |at| {
                    ((3 * at[0] + at[1]) % 100) as f64 + x.host[at].floor()
                }),
                Exact,
            );
            Ok(())
        })
    });
}

#[test]
fn inputs_that_are_missing_or_do_not_fit_are_refused() {
    on_device(|rig| {
        let (x, ids) = (rig.random(F32, &[2, 3], 0.0..1.0), rig.random(I32, &[3], 0.0..1.0));
        let sum = Expression::input(0) + Expression::input(1);
        let run = |formula: &Expression, inputs: &[&Tensor]| {
            rig.run(|rec| ops::evaluate(rec, formula, inputs, &x))
        };
        assert_refused(run(&sum, &[&x]), &["evaluate: `inputs` has 1", "input 1"]);
        assert_refused(run(&sum, &[&x, &x.transpose(0, 1)?]), &["`inputs[1]`", "[3, 2]"]);
        assert_refused(run(&Expression::position(2), &[]), &["`axis` is 2"]);
        let refused = rig.run(|rec| {
            ops::evaluate_backward(rec, &sum, &[&x, &ids], &x, &[Gradient::Skip, Gradient::Set(&x)])
        });
        assert_refused(refused, &["`d_inputs[1]`", "integers"]);
        Ok(())
    });
}

/// Vulkan promises neither a fused `fma` nor a root or a quotient that is rounded correctly.
#[test]
fn whole_quotients_and_roots_are_exact() {
    on_device(|rig| {
        let numbers = Array::from_fn(&[400], |at| (at[0] * at[0] / 40 + at[0] / 8 + 1) as f64);
        let (a, b) = (numbers.reshaped(&[400, 1]), numbers);
        let products = Array::from_fn(&[400, 400], |at| a[&[at[0], 0]] * b[&[at[1]]]);
        let inputs = [&products, &b, &b.map(|b| b * b)].map(|own| rig.input(F32, own));
        let (quotients, roots) = (rig.output(F32, &[400, 400]), rig.output(F32, &[400]));
        rig.run(|rec| {
            let [x, y] = Expression::inputs();
            ops::evaluate(rec, &(&x / y), &[&inputs[0], &inputs[1]], &quotients)?;
            ops::evaluate(rec, &x.sqrt(), &[&inputs[2]], &roots)
        })?;
        assert_close(
            "quotients",
            &quotients,
            &Array::from_fn(&[400, 400], |at| b[&at[..1]]),
            Exact,
        );
        assert_close("roots", &roots, &b, Exact);
        Ok(())
    });
}
