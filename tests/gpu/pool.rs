use vkseq::DType::F32;
use vkseq::Result;
use vkseq::ops::{self, Pool, PoolKind, Window};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device, with_small_bindings};

const KINDS: [PoolKind; 2] = [PoolKind::Max, PoolKind::Average];

/// Few distinct values, so that windows hold equals.
fn check(rig: &Rig, shape: &[usize], options: &Pool) -> Result<()> {
    let x = rig.input(rig.float_type(), &rig.uniform(shape, -5.0..3.0).map(f64::round));
    let d_y = rig.random(rig.float_type(), &options.output_shape(shape)?, -1.0..1.0);
    let (y, d_x) = (rig.output(rig.float_type(), d_y.shape()), rig.gradient(shape));
    rig.run(|rec| {
        ops::pool(rec, &x, &y, options)?;
        ops::pool_backward(rec, &x, &d_y, d_x.argument(), options)
    })?;
    let x = x.host.traced();
    let want = reference::pool(&x, options);
    assert_close("y", &y, &want.plain(), OfLargest(1e-6));
    d_x.assert_close("d_x", &gradients([(&want, &d_y.host)]).of(&x), OfLargest(1e-6));
    Ok(())
}

#[test]
fn any_window_gives_its_maximum_or_average() {
    on_device(|rig| {
        rig.cases(0..48, |_| {
            let mut options = Pool::new(rig.pick(&KINDS), 1, Window::default())
                .rounds_up(rig.coin())
                .counts_padding(rig.coin());
            let mut shape = vec![rig.number(0..=3), rig.number(1..=5)];
            for axis in 0..rig.number(1..=2) {
                let (taps, window) = (
                    rig.number(1..=4),
                    Window::default().stride(rig.number(1..=3)).dilation(rig.number(1..=2)),
                );
                options.windows[axis] =
                    window.before(rig.number(0..=taps / 2)).after(rig.number(0..=taps / 2));
                options.kernel[axis] = taps;
                shape.push(taps * window.dilation + rig.number(0..=9));
            }
            println!("{shape:?} {options:?}");
            check(rig, &shape, &options)
        })
    });
}

#[test]
fn tensors_past_a_binding_are_cut() {
    let shapes: [&[usize]; 3] = [&[1, 1, 140_001], &[30, 3, 800], &[1, 2, 270, 260]];
    with_small_bindings(|rig| {
        let window = Window::default().stride(2).padding(1);
        KINDS.into_iter().try_for_each(|kind| {
            rig.cases(shapes, |shape| {
                check(rig, shape, &Pool::new(kind, 3, window).rounds_up(true))
            })
        })
    });
}

#[test]
fn nan_wins_and_padding_never_does() {
    on_device(|rig| {
        let (low, nan) = (f64::NEG_INFINITY, f64::NAN);
        let x = rig.variable(F32, &Array::new(&[1, 1, 5], [low, -1.0, nan, -2.0, -3.0]));
        rig.run(|rec| {
            ops::pool(rec, &x, &x, &Pool::new(PoolKind::Max, 2, Window::default().before(1)))
        })?;
        assert_close("x", &x, &Array::new(&[1, 1, 5], [low, -1.0, nan, nan, -2.0]), OfLargest(0.0));
        Ok(())
    });
}

#[test]
fn windows_that_do_not_fit_are_refused() {
    let shape =
        |kernel, window, x: &[usize]| Pool::new(PoolKind::Max, kernel, window).output_shape(x);
    let window = Window::default();
    assert_refused(shape(0, window, &[1, 1, 4]), &["pool: `kernel` is 0"]);
    assert_refused(shape(5, window, &[1, 1, 4]), &["`x`", "spans 5"]);
    assert_refused(shape(2, window, &[1, 4]), &["`x`", "[batch, channels, length]"]);
    assert_refused(shape(200, window, &[1, 1, 200, 200]), &["taps", "40000", "16384"]);
}
