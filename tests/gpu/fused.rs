//! Activations, alone and after a broadcast add or multiply.

use vkseq::DType::{F32, I32};
use vkseq::ops::{self, Activation, Gradient};
use vkseq::{Result, Tensor};
use vkseq_tests::Tolerance::{OfEach, OfLargest};
use vkseq_tests::reference::{self, ACTIVATIONS, Real, gradients};
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device, with_small_bindings};

/// Both passes of `a + b` or `a * b`, whose result has the last of the shapes.
fn check(rig: &Rig, shapes: [&[usize]; 3], multiply: bool, activation: Activation) -> Result<()> {
    let [a, b, d_y] = shapes.map(|shape| rig.random(rig.float_type(), shape, -2.0..2.0));
    let y = rig.output(rig.float_type(), shapes[2]);
    let [d_a, d_b] = [shapes[0], shapes[1]].map(|shape| rig.gradient(shape));
    rig.run(|rec| {
        let forward = if multiply { ops::mul } else { ops::add };
        let backward = if multiply { ops::mul_backward } else { ops::add_backward };
        forward(rec, &a, &b, &y, activation)?;
        backward(rec, &a, &b, &d_y, d_a.argument(), d_b.argument(), activation)
    })?;

    let (a, b) = (a.host.traced(), b.host.traced());
    let join: fn(Real, Real) -> Real = if multiply { |a, b| a * b } else { |a, b| a + b };
    let want = reference::activate(&reference::combine(&a, &b, shapes[2], join), activation);
    assert_close("y", &y, &want.plain(), OfLargest(1e-6));
    let all = gradients([(&want, &d_y.host)]);
    d_a.assert_close("d_a", &all.of(&a), OfLargest(1e-5));
    d_b.assert_close("d_b", &all.of(&b), OfLargest(1e-5));
    Ok(())
}

#[test]
fn both_operands_broadcast_and_their_gradients_sum_back() {
    on_device(|rig| {
        rig.cases(0..45, |case| {
            let mut shape = rig.shape(case % 8..=case % 8, 1..=4);
            shape.push(rig.pick(&[1, 3, 4, 8]));
            // Each axis comes from one operand or from both.
            let owners = rig.shape(shape.len()..=shape.len(), 0..=2);
            let [a, b] = [0, 1].map(|lacking| {
                let axes = shape.iter().zip(&owners);
                let own = axes.map(|(&extent, &owner)| if owner == lacking { 1 } else { extent });
                Vec::from_iter(own.skip_while(|&extent| lacking == 1 && extent == 1))
            });
            check(rig, [&a, &b, &shape], rig.coin(), ACTIVATIONS[case % ACTIVATIONS.len()])
        })
    });
}

#[test]
fn columns_scalars_and_empty_tensors_broadcast() {
    let shapes: [[&[usize]; 3]; 7] = [
        [&[2, 2], &[2, 1], &[2, 2]],
        [&[], &[], &[]],
        [&[], &[40_000], &[40_000]],
        [&[1100, 33], &[33], &[1100, 33]],
        [&[0, 3], &[3], &[0, 3]],
        [&[2, 1], &[0], &[2, 0]],
        [&[3, 1, 0], &[2, 1], &[3, 2, 0]],
    ];
    on_device(|rig| rig.cases(shapes, |shapes| check(rig, shapes, true, Activation::None)));
}

#[test]
fn every_length_round_a_workgroup_is_covered() {
    let lengths = (1..=9).chain(253..=260).chain(1019..=1029);
    on_device(|rig| rig.cases(lengths, |n| check(rig, [&[n]; 3], false, Activation::Relu)));
}

fn check_activation(rig: &Rig, values: &[f64], activation: Activation) -> Result<()> {
    let x = rig.input(F32, &Array::row(values));
    let d_y = rig.input(F32, &Array::full(x.shape(), 1.0));
    let [y, d_x] = [(); 2].map(|()| rig.output(F32, x.shape()));
    rig.run(|rec| {
        ops::activate(rec, &x, &y, activation)?;
        ops::activate_backward(rec, &x, &d_y, Gradient::Set(&d_x), activation)
    })?;
    let x = x.host.traced();
    let want = reference::activate(&x, activation);
    // An exponential multiplies the rounding error of its argument, which reaches 50 in the tails.
    assert_close("y", &y, &want.plain(), OfEach(2e-5));
    assert_close("d_x", &d_x, &gradients([(&want, &d_y.host)]).of(&x), OfLargest(1e-6));
    Ok(())
}

#[test]
fn activations_keep_their_digits_near_zero_and_in_the_tails() {
    let grid = (-800..=800).map(|step| f64::from(step) / 100.0);
    let sizes = [1e-30, 1e-8, 1e-3, 17.0, 45.0, 249.0, 1e4, 1e12, 1e30];
    let values: Vec<_> = grid.chain(sizes).chain(sizes.map(|size| -size)).collect();
    on_device(|rig| {
        rig.cases(ACTIVATIONS, |activation| check_activation(rig, &values, activation))
    });
}

#[test]
fn no_activation_swallows_nan() {
    on_device(|rig| {
        rig.cases(ACTIVATIONS, |activation| {
            let x = rig.variable(F32, &Array::row(&[f64::NAN, -f64::NAN, f64::NAN]));
            rig.run(|rec| ops::activate(rec, &x, &x, activation))?;
            assert_close("x", &x, &x.host, OfEach(0.0));
            Ok(())
        })
    });
}

#[test]
fn the_result_may_replace_an_operand_or_overlap_one() {
    on_device(|rig| {
        rig.cases(0..4, |_| {
            let a = rig.variable(F32, &rig.uniform(&[40, 40], -1.0..1.0));
            rig.run(|rec| {
                ops::mul(rec, &a, &a, &a, Activation::None)?;
                ops::add(rec, &a, &a.select(0, 0)?, &a, Activation::None)
            })?;
            let want = |at: &[usize]| a.host[at].powi(2) + a.host[&[0, at[1]]].powi(2);
            assert_close("a", &a, &Array::from_fn(&[40, 40], want), OfEach(1e-6));
            Ok(())
        })
    });
}

#[test]
fn two_gradients_may_add_into_one_tensor_but_not_set_it() {
    on_device(|rig| {
        let a = rig.random(F32, &[300], -1.0..1.0);
        let d_a = rig.variable(F32, &Array::full(&[300], 1.0));
        let square =
            |into| rig.run(|rec| ops::mul_backward(rec, &a, &a, &a, into, into, Activation::None));
        square(Gradient::Add(&d_a))?;
        assert_close("d_a", &d_a, &a.host.map(|a| 1.0 + 2.0 * a * a), OfEach(1e-6));
        assert_refused(square(Gradient::Set(&d_a)), &["`d_b` overlaps the output `d_a`"]);
        Ok(())
    });
}

#[test]
fn shapes_and_types_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let [a, b] = [[2, 3], [3, 2]].map(|shape| rig.random(F32, &shape, 0.0..1.0));
        let integers = rig.random(I32, &[2, 3], 0.0..9.0);
        let add = |a, b, y| rig.run(|rec| ops::add(rec, a, b, y, Activation::None));
        assert_refused(add(&a, &b, &a), &["add: `b`", "[3, 2]", "[2, 3]"]);
        assert_refused(add(&a, &a, &b), &["`y`", "[3, 2]", "[2, 3]"]);
        assert_refused(add(&integers, &a, &a), &["`a` is i32", "f32"]);
        Ok(())
    });
}

#[test]
fn results_and_operands_past_a_binding_are_cut() {
    let shapes: [[&[usize]; 3]; 6] = [
        [&[70_001]; 3],
        [&[700, 100], &[100], &[700, 100]],
        [&[2, 1, 70_004], &[2, 1], &[2, 2, 70_004]],
        [&[300, 1], &[300], &[300, 300]],
        [&[3, 90, 500], &[90, 1], &[3, 90, 500]],
        [&[300, 301]; 3],
    ];
    with_small_bindings(|rig| {
        rig.cases(shapes, |shapes| check(rig, shapes, rig.coin(), Activation::Tanh))
    });
}

#[test]
fn strided_outputs_may_interleave_but_not_share_an_element() {
    on_device(|rig| {
        let (a, both) = (rig.random(F32, &[3, 4], -1.0..1.0), rig.output(F32, &[3, 12]));
        let into = |first: &Tensor, second: &Tensor| {
            let (d_a, d_b) = (Gradient::Set(first), Gradient::Set(second));
            rig.run(|rec| ops::add_backward(rec, &a, &a, &a, d_a, d_b, Activation::None))
        };
        let columns = |start, step| both.slice(1, start..)?.step(1, step)?.slice(1, ..4);
        for [first, second] in [[(0, 1), (4, 1)], [(0, 2), (1, 2)], [(0, 3), (1, 3)]] {
            let (first, second) = (columns(first.0, first.1)?, columns(second.0, second.1)?);
            into(&first, &second)?;
            [first, second].iter().for_each(|d| assert_close("d", d, &a.host, OfEach(0.0)));
        }
        for [first, second] in [[(0, 1), (3, 1)], [(0, 2), (2, 2)], [(0, 3), (1, 2)]] {
            let refused = into(&columns(first.0, first.1)?, &columns(second.0, second.1)?.flip(0)?);
            assert_refused(refused, &["`d_b` overlaps the output `d_a`"]);
        }
        Ok(())
    });
}
