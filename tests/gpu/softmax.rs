use vkseq::DType::F32;
use vkseq::ops::{self, Softmax};
use vkseq::{FastPath, Result};
use vkseq_tests::Tolerance::{OfEach, OfLargest};
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, row_widths,
    with_and_without, with_small_bindings,
};

fn check(rig: &Rig, shape: &[usize], axis: usize, log: bool) -> Result<()> {
    let [x, d_y] = [(); 2].map(|()| rig.random(rig.float_type(), shape, -4.0..4.0));
    let (y, d_x) = (rig.output(F32, shape), rig.gradient(shape));
    let options = Softmax::default().axis(axis as isize).log(log);
    rig.run(|rec| {
        ops::softmax(rec, &x, &y, &options)?;
        ops::softmax_backward(rec, &y, &d_y, d_x.argument(), &options)
    })?;
    let x = x.host.traced();
    let want = reference::softmax(&x, axis, log);
    assert_close("y", &y, &want.plain(), if log { OfLargest(1e-6) } else { OfEach(1e-5) });
    d_x.assert_close("d_x", &gradients([(&want, &d_y.host)]).of(&x), OfLargest(1e-5));
    Ok(())
}

#[test]
fn any_axis_of_any_shape_sums_to_one() {
    on_device(|rig| {
        rig.cases(0..32, |_| {
            let shape = rig.shape(1..=4, 0..=7);
            check(rig, &shape, rig.number(0..=shape.len() - 1), rig.coin())
        })
    });
}

#[test]
fn rows_of_every_width_are_right() {
    with_and_without(FastPath::Subgroups, |rig| {
        let log = !rig.device.capabilities().has(FastPath::Subgroups);
        rig.cases(row_widths(rig), |width| check(rig, &[rig.number(1..=3), width], 1, log))
    });
}

#[test]
fn many_rows_are_read_in_quads() {
    on_device(|rig| {
        let row = rig.random(F32, &[1, 520], -4.0..4.0);
        let y = rig.output(F32, &[8192, 520]);
        rig.run(|rec| {
            ops::softmax(rec, &row.tensor.broadcast(y.shape())?, &y, &Softmax::default())
        })?;
        let want = reference::softmax(&row.host.constant(), 1, false).plain();
        [0, 4001, 8191].iter().try_for_each(|&at| {
            y.slice(0, at..at + 1).map(|y| assert_close("y", &y, &want, OfEach(1e-5)))
        })
    });
}

#[test]
fn huge_and_masked_logits_work_in_place_and_nan_shows() {
    let (masked, nan) = (f64::NEG_INFINITY, f64::NAN);
    let rows = [[1e4, 1e4 - 1.0, 0.0], [-1e30, -1e30, masked], [masked; 3], [1.0, nan, 2.0]];
    on_device(|rig| {
        rig.cases([false, true], |log| {
            let x = rig.variable(F32, &Array::new(&[4, 3], rows.concat()));
            rig.run(|rec| ops::softmax(rec, &x, &x, &Softmax::default().log(log)))?;
            let want = reference::softmax(&x.host.constant(), 1, log);
            assert_close("x", &x, &want.plain(), OfEach(1e-5));
            Ok(())
        })
    });
}

#[test]
fn a_bad_axis_is_refused() {
    on_device(|rig| {
        let x = rig.random(F32, &[2, 3], 0.0..1.0);
        let refused = rig.run(|rec| ops::softmax(rec, &x, &x, &Softmax::default().axis(2)));
        assert_refused(refused, &["softmax: `axis` is 2", "[2, 3]"]);
        Ok(())
    });
}

#[test]
fn tensors_past_a_binding_are_cut() {
    with_small_bindings(|rig| rig.cases(PAST_A_BINDING, |shape| check(rig, &shape, 1, rig.coin())));
}
