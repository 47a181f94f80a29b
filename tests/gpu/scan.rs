//! Cumulative sums and products. The engine's own tests force a late tile.

use vkseq::DType::{F32, I32, I64, U32};
use vkseq::ops::{self, Gradient, Scan, ScanKind};
use vkseq::{FastPath, Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfEach, OfLargest};
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, row_widths,
    with_and_without, with_small_bindings,
};

/// Sum and product, inclusive and exclusive, forward and reverse.
fn every_kind(axis: isize) -> impl Iterator<Item = Scan> {
    (0..8).map(move |bits| {
        let scan = if bits & 4 == 0 { Scan::sum(axis) } else { Scan::product(axis) };
        scan.exclusive(bits & 1 != 0).reverse(bits & 2 != 0)
    })
}

/// Factors whose products are exact and stay in range, however many there are and in any order.
fn bounded_factors(rig: &Rig, shape: &[usize], axis: usize) -> Array {
    let levels = rig.uniform(shape, 0.0..3.0).map(|level| level.floor().exp2());
    Array::from_fn(shape, |index| {
        let mut before = index.to_vec();
        before[axis] = before[axis].saturating_sub(1);
        rig.pick(&[-1.0, 1.0]) * levels[index] / levels[&before]
    })
}

fn check(rig: &Rig, shape: &[usize], options: &Scan) -> Result<()> {
    let values = match options.kind {
        ScanKind::Sum => rig.uniform(shape, -1.0..1.0),
        _ => bounded_factors(rig, shape, options.axis.rem_euclid(shape.len() as isize) as usize),
    };
    let (x, d_y) = (rig.input(rig.float_type(), &values), rig.random(F32, shape, -1.0..1.0));
    let (y, d_x) = (rig.output(rig.float_type(), shape), rig.gradient(shape));
    rig.run(|rec| {
        ops::scan(rec, &x, &y, options)?;
        ops::scan_backward(rec, &x, &d_y, d_x.argument(), options)
    })?;
    let x = x.host.traced();
    let want = reference::scan(&x, options);
    assert_close("y", &y, &want.plain(), OfLargest(1e-5));
    d_x.assert_close("d_x", &gradients([(&want, &d_y.host)]).of(&x), OfLargest(1e-5));
    Ok(())
}

#[test]
fn every_kind_runs_along_any_axis_of_any_shape() {
    on_device(|rig| {
        rig.cases((-3..3).flat_map(every_kind), |scan| check(rig, &rig.shape(3..=4, 0..=8), &scan))
    });
}

#[test]
fn rows_of_every_width_are_right() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(row_widths(rig), |width| check(rig, &[rig.number(1..=3), width], &Scan::sum(1)))
    });
}

#[test]
fn every_kind_carries_from_tile_to_tile_of_a_long_row() {
    on_device(|rig| {
        rig.cases(every_kind(1), |scan| check(rig, &[2, rig.pick(&[40_960, 40_961])], &scan))
    });
}

#[test]
fn every_kind_carries_from_chunk_to_chunk_of_long_columns() {
    on_device(|rig| {
        let cases = [255, 256, 257, 513, 1030]
            .into_iter()
            .flat_map(|n| every_kind(1).map(move |scan| (n, scan)));
        rig.cases(cases, |(length, scan)| check(rig, &[2, length, rig.pick(&[3, 8])], &scan))?;
        // So many chunks that their summaries are cut into chunks too.
        rig.cases([Scan::sum(0), Scan::product(0)], |scan| check(rig, &[270_000, 2], &scan))
    });
}

#[test]
fn integers_wrap_and_are_exact_over_blocks_of_tiles() {
    let (sum, product) = (Scan::sum(0), Scan::product(0));
    let cases =
        [(sum, [4_300_001, 1]), (product, [20_000, 1]), (sum, [600, 3]), (product, [600, 3])];
    on_device(|rig| {
        rig.cases(cases, |(scan, shape)| {
            // Odd, so that a product never becomes zero.
            let odd = rig.uniform(&shape, 0.0..2e9).map(|half| 2.0 * half.floor() + 1.0);
            let mut want: Vec<u32> = odd.values.iter().map(|&value| value as u32).collect();
            let join =
                if scan.kind == ScanKind::Sum { u32::wrapping_add } else { u32::wrapping_mul };
            for at in shape[1]..want.len() {
                want[at] = join(want[at - shape[1]], want[at]);
            }
            let dtype = rig.pick(&[U32, I32]);
            let (x, y) = (rig.input(dtype, &odd), rig.output(dtype, &shape));
            rig.run(|rec| ops::scan(rec, &x, &y, &scan))?;
            let read = |bits: u32| if dtype == I32 { f64::from(bits as i32) } else { bits.into() };
            assert_close("y", &y, &Array::new(&shape, want.into_iter().map(read)), Exact);
            Ok(())
        })
    });
}

#[test]
fn nothing_is_undone_by_subtraction_or_division() {
    on_device(|rig| {
        let in_place = |values: &[f64], scan: Scan, want: &[f64]| {
            let x = rig.variable(F32, &Array::row(values));
            rig.run(|rec| ops::scan(rec, &x, &x, &scan))
                .map(|()| assert_close("x", &x, &Array::row(want), Exact))
        };
        in_place(&[1.0, 1e8], Scan::sum(0), &[1.0, 1e8])?;
        in_place(&[1.0, 1e8], Scan::sum(0).exclusive(true), &[0.0, 1.0])?;
        in_place(&[1.0; 513], Scan::sum(0), &Vec::from_iter((1..=513).map(f64::from)))?;

        let x = rig.input(F32, &Array::row(&[2.0, 0.0, 3.0, 4.0]));
        let d = rig.variable(F32, &Array::full(&[4], 1.0));
        rig.run(|rec| ops::scan_backward(rec, &x, &d, Gradient::Set(&d), &Scan::product(0)))?;
        assert_close("d_x", &d, &Array::row(&[1.0, 32.0, 0.0, 0.0]), Exact);
        Ok(())
    });
}

#[test]
fn scratch_is_under_a_hundredth_of_the_input() {
    let shapes = [
        [1, 1 << 22, 1],
        [64, 16_385, 1],
        [999, 513, 1],
        [1, 1 << 20, 2],
        [1, 257, 4096],
        [9, 513, 300],
    ];
    on_device(|rig| {
        rig.cases(shapes, |shape| {
            let (x, y) = (
                Tensor::empty(&rig.device, F32, &shape)?,
                Tensor::empty(&rig.device, F32, &shape)?,
            );
            let [mut forward, mut backward] = [(); 2].map(|()| rig.device.record());
            ops::scan(&mut forward, &x, &y, &Scan::sum(1))?;
            ops::scan_backward(&mut backward, &x, &x, Gradient::Set(&y), &Scan::product(1))?;
            let bytes = forward.scratch_bytes().max(backward.scratch_bytes());
            assert!(100 * bytes < 4 * x.len(), "{bytes} bytes");
            Ok(())
        })
    });
}

#[test]
fn bad_axes_and_types_are_refused() {
    on_device(|rig| {
        let [floats, integers, long] =
            [F32, I32, I64].map(|dtype| rig.random(dtype, &[3], 0.0..9.0));
        let run = |x, y, axis| rig.run(|rec| ops::scan(rec, x, y, &Scan::sum(axis)));
        assert_refused(run(&floats, &floats, 1), &["scan: `axis` is 1"]);
        assert_refused(run(&integers, &floats, 0), &["`y` is f32; expected i32"]);
        assert_refused(run(&long, &long, 0), &["`x` is i64"]);
        Ok(())
    });
}

#[test]
fn tensors_past_a_binding_are_cut_along_any_axis() {
    let rows = PAST_A_BINDING.map(|[rows, width]| [rows, width, 1]);
    let shapes = rows.into_iter().chain([[2, 9000, 8], [1, 3, 70_001], [40, 30, 60]]);
    let kinds = Vec::from_iter(every_kind(1));
    with_small_bindings(|rig| {
        // A sum and a product of each shape, in all their forms.
        let cases = shapes
            .enumerate()
            .flat_map(|(at, shape)| [at % 4, 7 - at % 4].map(|kind| (shape, kinds[kind])));
        rig.cases(cases, |(shape, scan)| check(rig, &shape, &scan))
    });
}

#[test]
fn a_product_and_its_gradient_stay_in_range_where_the_running_product_does() {
    on_device(|rig| {
        let shapes = [[9, 1], [40_001, 1], [9, 3], [2100, 3]];
        let cases = shapes
            .into_iter()
            .flat_map(|shape| every_kind(0).skip(4).map(move |scan| (shape, scan)));
        rig.cases(cases, |(shape, scan)| {
            // The running product jumps about between 2^-60 and 2^60, and in the first column further.
            let levels = rig.uniform(&shape, -60.0..60.0).map(|level| level.round().exp2());
            let mut factors = Array::from_fn(&shape, |at| {
                levels[at] / if at[0] == 0 { 1.0 } else { levels[&[at[0] - 1, at[1]]] }
            });
            let starts = [1e30, 1.0, 1.0, 1.0, 1e-25, 1e-25, 1e20];
            (0..7).for_each(|step| factors.values[step * shape[1]] = starts[step]);
            factors.values[7 * shape[1]] = levels[&[7, 0]];
            let in_order = |x: &Tensor| if scan.reverse { x.flip(0) } else { Ok(x.clone()) };
            let (x, d_y) = (rig.input(F32, &factors), rig.random(F32, &shape, 1e-9..2e-9));
            let [y, d_x] = [(); 2].map(|()| rig.output(F32, &shape));
            rig.run(|rec| {
                let (x, set) = (in_order(&x)?, in_order(&d_x)?);
                ops::scan(rec, &x, &in_order(&y)?, &scan)?;
                ops::scan_backward(rec, &x, &in_order(&d_y)?, Gradient::Set(&set), &scan)
            })?;
            let x = x.host.traced();
            let want = reference::scan(&x, &scan.reverse(false));
            assert_close("y", &y, &want.plain(), OfEach(1e-5));
            let gradient = gradients([(&want, &d_y.host)]).of(&x).rounded(F32);
            assert_close("d_x", &d_x, &gradient, OfEach(1e-4));
            Ok(())
        })
    });
}

#[test]
fn after_a_zero_a_product_stays_zero_however_large_the_factors() {
    on_device(|rig| {
        rig.cases([[3000, 1], [40_001, 1], [3000, 3]], |shape| {
            // 5, 0, 1, 2, ...
            let factors =
                Array::from_fn(&shape, |at| if at[0] == 0 { 5.0 } else { at[0] as f64 - 1.0 });
            let (x, d_y) = (rig.input(F32, &factors), rig.input(F32, &Array::full(&shape, 1.0)));
            let [y, d_x] = [(); 2].map(|()| rig.output(F32, &shape));
            rig.run(|rec| {
                ops::scan(rec, &x, &y, &Scan::product(0))?;
                ops::scan_backward(rec, &x, &d_y, Gradient::Set(&d_x), &Scan::product(0))
            })?;
            let starting =
                |start: &[f64]| Array::from_fn(&shape, |at| *start.get(at[0]).unwrap_or(&0.0));
            assert_close("y", &y, &starting(&[5.0]), Exact);
            assert_close("d_x", &d_x, &starting(&[1.0, f64::INFINITY]), Exact);
            Ok(())
        })
    });
}
