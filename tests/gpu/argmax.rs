//! Picking an index: the largest, or a draw.

use vkseq::DType::{F32, I64, U32};
use vkseq::ops::{self, Random};
use vkseq::{FastPath, Result};
use vkseq_tests::Tolerance::Exact;
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, reference, row_widths,
    with_and_without, with_small_bindings,
};

fn check(rig: &Rig, values: &Array, axis: usize) -> Result<()> {
    let x = rig.input(rig.float_type(), values);
    let want = reference::argmax(&x.host, axis);
    let y = rig.output(rig.integer_type(), &want.shape);
    rig.run(|rec| ops::argmax(rec, &x, &y, axis as isize))?;
    assert_close("y", &y, &want, Exact);
    Ok(())
}

#[test]
fn the_first_of_equals_wins_on_any_axis() {
    on_device(|rig| {
        check(rig, &Array::full(&[0, 3], 0.0), 1)?;
        rig.cases(0..24, |_| {
            let values = rig.uniform(&rig.shape(1..=4, 1..=7), -3.0..1.0).map(f64::floor);
            check(rig, &values, rig.number(0..=values.shape.len() - 1))
        })
    });
}

#[test]
fn rows_of_every_width_are_searched_to_their_end() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(row_widths(rig), |width| {
            let mut values = rig.uniform(&[3, width], -2000.0..-1000.0).map(f64::floor);
            values.values[width - 1] = -1.0;
            check(rig, &values, 1)
        })
    });
}

#[test]
fn nan_is_largest_and_both_zeros_are_equal() {
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    let rows = [[infinity, -nan, nan], [-1.0, -0.0, 0.0], [-infinity; 3], [1.0, 2.0, infinity]];
    on_device(|rig| check(rig, &Array::new(&[4, 3], rows.concat()), 1));
}

fn draw(rig: &Rig, logits: &Array, temperature: f32, random: &Random<'_>) -> Result<Vec<u32>> {
    const DRAWS: usize = 20_000;
    let rows = rig.input(F32, logits).broadcast(&[DRAWS, logits.values.len()])?;
    let y = rig.output(U32, &[DRAWS]);
    rig.run(|rec| ops::sample(rec, &rows, &y, temperature.into(), random))?;
    y.to_vec()
}

#[test]
fn draws_follow_the_softmax_at_their_temperature() {
    let logits = Array::row(&[0.0, 1.0, f64::NEG_INFINITY, -2.0, 2.0, 0.5, 1.0]);
    on_device(|rig| {
        rig.cases([0.5, 1.0, 3.0], |temperature| {
            let drawn = draw(rig, &logits, temperature, &Random::new(5))?;
            let cooled = logits.map(|logit| logit / f64::from(temperature)).constant();
            for (chance, class) in
                reference::softmax(&cooled, 0, false).plain().values.iter().zip(0..)
            {
                let got = drawn.iter().filter(|&&index| index == class).count() as f64;
                let want = chance * drawn.len() as f64;
                let deviation = (want * (1.0 - chance)).sqrt();
                assert!((got - want).abs() <= 4.5 * deviation, "class {class}: {got} for {want}");
            }
            Ok(())
        })?;
        assert!(draw(rig, &logits, 0.0, &Random::new(5))?.iter().all(|&index| index == 4));
        Ok(())
    });
}

#[test]
fn draws_depend_on_seed_stream_and_counter_and_on_nothing_else() {
    on_device(|rig| {
        let draw = |random| draw(rig, &Array::full(&[7], 0.0), 1.0, &random);
        let (base, first) = (Random::new(5), draw(Random::new(5))?);
        assert_eq!(draw(base)?, first);
        for other in [Random::new(6), Random::new(5 + (1 << 32)), base.stream(1), base.counter(1)] {
            let equal = draw(other)?.iter().zip(&first).filter(|(a, b)| a == b).count();
            assert!((equal as f64 / first.len() as f64 - 1.0 / 7.0).abs() < 0.012, "{other:?}");
        }
        Ok(())
    });
}

#[test]
fn nothing_to_choose_from_and_a_bad_temperature_are_refused() {
    on_device(|rig| {
        let (x, y) = (rig.random(F32, &[2, 0], 0.0..1.0), rig.output(I64, &[2]));
        assert_refused(rig.run(|rec| ops::argmax(rec, &x, &y, 1)), &["`x`", "[2, 0]"]);
        assert_refused(rig.run(|rec| ops::argmax(rec, &x, &y, 0)), &["`y`", "[2]", "[0]"]);
        let refused = draw(rig, &Array::row(&[0.0]), -1.0, &Random::new(0));
        assert_refused(refused, &["`temperature` is -1"]);
        Ok(())
    });
}

#[test]
fn a_masked_token_is_never_drawn_at_any_temperature() {
    let masked = f64::NEG_INFINITY;
    on_device(|rig| {
        rig.cases([0.0, 1e-38, 1.0, 1e30, f32::MAX], |temperature| {
            let logits = Array::row(&[masked, 3.0, masked, -1e30, 3.0, masked]);
            let drawn = draw(rig, &logits, temperature, &Random::new(5))?;
            assert!(drawn.iter().all(|index| [1, 3, 4].contains(index)));
            assert_eq!(drawn.contains(&3), temperature >= 1e30);
            Ok(())
        })
    });
}

#[test]
fn past_a_binding_the_same_indices_are_picked_and_drawn() {
    let mut draws = Vec::new();
    let mut draw_all = |rig: &Rig| {
        rig.cases(PAST_A_BINDING, |shape| {
            let values = rig.uniform(&shape, -3.0..3.0);
            let (x, y) = (rig.input(F32, &values), rig.output(U32, &shape[..1]));
            rig.run(|rec| ops::sample(rec, &x, &y, 1.0.into(), &Random::new(2)))?;
            draws.push(y.to_vec::<u32>()?);
            check(rig, &values, 1)
        })
    };
    on_device(&mut draw_all);
    with_small_bindings(&mut draw_all);
    assert!(draws[..PAST_A_BINDING.len()] == draws[PAST_A_BINDING.len()..]);
}
