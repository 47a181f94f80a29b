//! Views, copies, casts, fills, concatenation and slices that start where the GPU says.

use vkseq::DType::{self, F16, F32, I32, I64, U8, U32};
use vkseq::{Result, Tensor, f16, ops};
use vkseq_tests::Tolerance::Exact;
use vkseq_tests::{Array, Rig, assert_close, assert_refused, bytes_of, on_device};

const TYPES: [DType; 6] = [F32, F16, U8, U32, I32, I64];

fn counting(shape: &[usize]) -> Array {
    Array::new(shape, 0..shape.iter().product::<usize>() as u32)
}

/// Random bytes make signalling NaNs and subnormal values too.
fn assert_copies_every_bit(rig: &Rig, dtype: DType, shape: &[usize]) -> Result<()> {
    let len = shape.iter().product::<usize>() * dtype.size();
    let bytes = rig.uniform(&[len], 0.0..256.0).bytes(U8);
    let (x, y) = (rig.input_bytes(dtype, shape, &bytes), rig.output(dtype, shape));
    rig.run(|rec| ops::copy(rec, &x, &y))?;
    assert!(bytes_of(&y)? == bytes, "from {x:?} to {y:?}");
    Ok(())
}

#[test]
fn a_copy_between_views_of_up_to_eight_axes_keeps_every_bit() {
    on_device(|rig| {
        rig.cases(0..108, |case| {
            let rank = case % 9;
            let shape = rig.shape(rank..=rank, 1..=[1, 600, 40, 12, 6, 4, 4, 3, 3][rank]);
            assert_copies_every_bit(rig, rig.pick(&TYPES), &shape)
        })
    });
}

#[test]
fn small_elements_are_copied_at_every_length_and_alignment() {
    on_device(|rig| {
        rig.cases(0..140, |case| assert_copies_every_bit(rig, [U8, F16][case / 70], &[case % 35]))
    });
}

#[test]
fn a_transposition_is_right_at_every_remainder_of_its_tile() {
    let sizes = (15..=65).map(|rows| [2, rows, 80 - rows]).chain([[1, 256, 321], [2, 319, 257]]);
    on_device(|rig| {
        rig.cases(sizes, |[planes, rows, columns]| {
            let x = rig.input(F32, &counting(&[planes, rows, columns]));
            let y = rig.output(F32, &[planes, columns, rows]);
            let other = rig.random(rig.pick(&[F32, F16]), x.shape(), -9.0..9.0);
            let other_y = rig.output(rig.pick(&[F32, F16]), y.shape());
            rig.run(|rec| {
                ops::copy(rec, &x.transpose(1, 2)?, &y)?;
                ops::copy(rec, &other.transpose(1, 2)?, &other_y)
            })?;
            assert_close("y", &y, &x.host.transposed(1, 2), Exact);
            let want = other.host.transposed(1, 2).rounded(other_y.dtype());
            assert_close("with other types", &other_y, &want, Exact);
            Ok(())
        })
    });
}

/// A random view of `x`, and what it should hold.
fn random_view(rig: &Rig, x: &Tensor, host: &Array) -> Result<(Tensor, Array)> {
    let axis = rig.number(0..=host.shape.len() - 1);
    let (extent, signed) = (host.shape[axis], axis as isize - rig.pick(&[0, 3]));
    let along = |length: usize, source: &dyn Fn(usize) -> usize| {
        let mut shape = host.shape.clone();
        shape[axis] = length;
        Array::from_fn(&shape, |index| {
            let mut index = index.to_vec();
            index[axis] = source(index[axis]);
            host[&index]
        })
    };
    let (start, step) = (rig.number(0..=extent / 2), rig.number(1..=3));
    Ok(match rig.number(0..=4) {
        0 => (x.slice(signed, start..)?, along(extent - start, &|at| start + at)),
        1 => (x.step(signed, step)?, along(extent.div_ceil(step), &|at| at * step)),
        2 => (x.flip(signed)?, along(extent, &|at| extent - 1 - at)),
        3 => (x.permute(&[2, 0, 1])?, host.transposed(1, 2).transposed(0, 1)),
        _ => (x.slice(signed, start..=start)?.broadcast(&host.shape)?, along(extent, &|_| start)),
    })
}

#[test]
fn chains_of_views_name_the_right_elements() {
    on_device(|rig| {
        rig.cases(0..60, |_| {
            let x = rig.input(I32, &counting(&rig.shape(3..=3, 1..=9)));
            let (mut view, mut want) = (x.tensor, x.host);
            for _ in 0..4 {
                (view, want) = random_view(rig, &view, &want)?;
            }
            assert_close("view", &view, &want, Exact);
            let row = Array::new(&want.shape[1..], want.at(&[want.shape[0] - 1]).to_vec());
            assert_close("row", &view.select(0, want.shape[0] - 1)?, &row, Exact);
            let merged = [want.shape[0], 1, want.shape[1] * want.shape[2]];
            match view.reshape(&merged) {
                Ok(reshaped) => assert_close("reshaped", &reshaped, &want.reshaped(&merged), Exact),
                refused => assert_refused(refused, &["copy it first"]),
            }
            Ok(())
        })
    });
}

#[test]
fn assigning_to_every_other_byte_keeps_the_bytes_between() {
    on_device(|rig| {
        rig.cases([U8, F16], |dtype| {
            let target = rig.variable(dtype, &Array::full(&[1001], 7.0));
            let x = rig.random(dtype, &[501], 0.0..200.0);
            rig.run(|rec| ops::copy(rec, &x, &target.step(0, 2)?))?;
            let want =
                |at: &[usize]| if at[0].is_multiple_of(2) { x.host[&[at[0] / 2]] } else { 7.0 };
            assert_close("target", &target, &Array::from_fn(&[1001], want), Exact);
            Ok(())
        })
    });
}

#[test]
fn a_source_may_overlap_its_target() {
    on_device(|rig| {
        let x = rig.variable(F32, &counting(&[70, 70]));
        rig.run(|rec| ops::copy(rec, &x.transpose(0, 1)?, &x))?;
        assert_close("transposed", &x, &x.host.transposed(0, 1), Exact);

        let x = rig.variable(U32, &counting(&[3000]));
        rig.run(|rec| ops::concat(rec, &[&x.slice(0, 1..)?, &x.slice(0, ..1)?], &x, 0))?;
        assert_close("rotated", &x, &x.host.map(|at| (at + 1.0) % 3000.0), Exact);
        Ok(())
    });
}

/// Rust's own casts, with floats cut to i64 first.
fn cast(value: f64, to: DType) -> f64 {
    match to {
        F32 => f64::from(value as f32),
        F16 => f16::from_f32(value as f32).into(),
        U8 => f64::from(value as i64 as u8),
        U32 => f64::from(value as i64 as u32),
        I32 => f64::from(value as i64 as i32),
        _ => value.trunc(),
    }
}

#[test]
fn every_type_casts_to_every_other() {
    on_device(|rig| {
        rig.cases(TYPES.iter().flat_map(|&from| TYPES.map(|to| (from, to))), |(from, to)| {
            let bits = if from == F16 { 15.9 } else { 50.0 };
            let sizes = rig.uniform(&[3, 67], -bits..bits);
            let values = sizes.map(|size| cast(size.signum() * (size.abs().exp2() - 1.0), from));
            let (x, y) = (rig.input(from, &values), rig.output(to, &[3, 67]));
            rig.run(|rec| ops::copy(rec, &x, &y))?;
            assert_close("y", &y, &values.map(|value| cast(value, to)), Exact);
            Ok(())
        })
    });
}

#[test]
fn every_f16_widens_exactly_and_every_tie_rounds_to_even() {
    on_device(|rig| {
        let halves = Array::new(&[1 << 16], (0..=u16::MAX).map(f16::from_bits));
        let (x, y) = (rig.input(F16, &halves), rig.output(F32, &halves.shape));
        rig.run(|rec| ops::copy(rec, &x, &y))?;
        assert_close("widened", &y, &halves, Exact);

        let ties = halves.values[..0x7c00].windows(2).map(|pair| (pair[0] + pair[1]) as f32 / 2.0);
        let near =
            ties.chain([65520.0]).flat_map(|tie| [tie.next_down(), tie, -tie, tie.next_up()]);
        let near: Vec<_> = near.chain([f32::NAN, f32::INFINITY, f32::MIN]).map(f64::from).collect();
        let (x, y) = (rig.input(F32, &Array::row(&near)), rig.output(F16, &[near.len()]));
        rig.run(|rec| ops::copy(rec, &x, &y))?;
        assert_close("narrowed", &y, &x.host.rounded(F16), Exact);
        Ok(())
    });
}

#[test]
fn a_fill_casts_a_value_of_any_type() {
    on_device(|rig| {
        rig.cases([TYPES, TYPES].concat(), |dtype| {
            let y = rig.output(dtype, &[7, 3, 8]);
            rig.run(|rec| {
                ops::fill(rec, &y.select(0, 0)?, 0f32)?;
                ops::fill(rec, &y.select(0, 1)?, 1f32)?;
                ops::fill(rec, &y.select(0, 2)?, f16::from_f32(2.0))?;
                ops::fill(rec, &y.select(0, 3)?, 3u8)?;
                ops::fill(rec, &y.select(0, 4)?, 4u32)?;
                ops::fill(rec, &y.select(0, 5)?, 5i32)?;
                ops::fill(rec, &y.select(0, 6)?, 6i64)
            })?;
            assert_close("y", &y, &Array::from_fn(y.shape(), |index| index[0] as f64), Exact);
            Ok(())
        })
    });
}

/// `shape` with another length on one axis.
fn resized(shape: &[usize], axis: usize, length: usize) -> Vec<usize> {
    [&shape[..axis], &[length], &shape[axis + 1..]].concat()
}

fn part_of(whole: &Array, axis: usize, start: usize, length: usize) -> Array {
    Array::from_fn(&resized(&whole.shape, axis, length), |index| {
        whole[&resized(index, axis, start + index[axis])]
    })
}

#[test]
fn parts_are_concatenated_along_any_axis() {
    on_device(|rig| {
        rig.cases(0..24, |_| {
            let (dtype, lengths) = (rig.pick(&TYPES), rig.shape(1..=4, 0..=5));
            let axis = rig.number(0..=2);
            let shape = resized(&rig.shape(3..=3, 1..=5), axis, lengths.iter().sum());
            let whole = rig.uniform(&shape, 0.0..200.0).rounded(dtype);
            let parts = (0..lengths.len()).map(|part| {
                let start = lengths[..part].iter().sum();
                rig.input(dtype, &part_of(&whole, axis, start, lengths[part])).tensor
            });
            let (parts, y) = (Vec::from_iter(parts), rig.output(dtype, &shape));
            rig.run(|rec| ops::concat(rec, &Vec::from_iter(&parts), &y, axis as isize))?;
            assert_close("y", &y, &whole, Exact);
            Ok(())
        })
    });
}

#[test]
fn slices_are_read_and_written_where_the_device_says() {
    on_device(|rig| {
        rig.cases(0..24, |_| {
            let (dtype, shape, axis) =
                (rig.pick(&TYPES), rig.shape(2..=2, 1..=9), rig.number(0..=1));
            let length = rig.number(0..=shape[axis]);
            let first = rig.number(0..=shape[axis] - length);
            let start = rig.input(rig.integer_type(), &Array::full(&[], first as f64));
            let x = rig.random(dtype, &shape, 1.0..200.0);
            let part = rig.output(dtype, &resized(&shape, axis, length));
            let target = rig.variable(dtype, &Array::full(&shape, 0.0));
            rig.run(|rec| {
                ops::read_slice(rec, &x, &start, &part, axis as isize)?;
                ops::write_slice(rec, &part, &start, &target, axis as isize)
            })?;
            assert_close("part", &part, &part_of(&x.host, axis, first, length), Exact);
            let is_inside = |index: &[usize]| (first..first + length).contains(&index[axis]);
            let want = Array::from_fn(&shape, |at| if is_inside(at) { x.host[at] } else { 0.0 });
            assert_close("target", &target, &want, Exact);
            Ok(())
        })
    });
}

#[test]
fn a_start_out_of_range_is_a_fault_that_reads_zeros_and_writes_nothing() {
    on_device(|rig| {
        rig.cases([8i64, -1, 1 << 32], |first| {
            let start = rig.input(I64, &Array::full(&[1], first as f64));
            let (whole, part) = (rig.random(F32, &[10], 1.0..2.0), rig.output(F32, &[3]));
            let message = ["`start`", &format!("holds {first} "), "0 to 7"];
            assert_refused(rig.run(|rec| ops::read_slice(rec, &whole, &start, &part, 0)), &message);
            assert_close("part", &part, &Array::full(&[3], 0.0), Exact);
            assert_refused(
                rig.run(|rec| ops::write_slice(rec, &part, &start, &whole, 0)),
                &message,
            );
            Ok(())
        })
    });
}

#[test]
fn bad_views_are_refused_by_name() {
    on_device(|rig| {
        let x = rig.random(F32, &[4, 6], 0.0..1.0);
        assert_refused(x.view(&[3], &[1 << 31], 0), &["`strides`", "4294967296", "24"]);
        assert_refused(x.view(&[3], &[isize::MIN], 0), &["`strides`", "outside"]);
        assert_refused(x.view(&[3], &[-1], 1), &["-1 to 1"]);
        assert_refused(x.view(&[], &[], 24), &["offset 24"]);
        assert_refused(x.view(&[2, 2], &[1], 0), &["`strides`", "[2, 2]"]);
        assert_refused(x.slice(1, 2..7), &["2..7", "length 6"]);
        assert_refused(x.select(-2, 4), &["`index` is 4"]);
        assert_refused(x.flip(2), &["`axis` is 2", "[4, 6]"]);
        assert_refused(x.step(0, 0), &["`step` is 0"]);
        assert_refused(x.permute(&[1, 1]), &["[1, 1]"]);
        assert_refused(x.broadcast(&[4, 12]), &["[4, 12]", "[4, 6]"]);
        assert_refused(x.reshape(&[5, 5]), &["[5, 5]", "[4, 6]"]);
        Ok(())
    });
}

#[test]
fn targets_that_do_not_fit_or_overlap_themselves_are_refused() {
    on_device(|rig| {
        let [x, y] = [[2, 3], [3, 4]].map(|shape| rig.random(F32, &shape, 0.0..1.0));
        let folded = y.view(&[2, 3], &[2, 1], 0)?;
        assert_refused(rig.run(|rec| ops::copy(rec, &x, &folded)), &["`target` overlaps itself"]);
        assert_refused(rig.run(|rec| ops::copy(rec, &x, &y)), &["`x`", "[2, 3]", "[3, 4]"]);
        assert_refused(rig.run(|rec| ops::concat(rec, &[&x], &y, 0)), &["`parts[0]`", "[2, 4]"]);
        assert_refused(rig.run(|rec| ops::concat(rec, &[&y, &y], &y, 1)), &["`y`", "[3, 8]"]);
        Ok(())
    });
}
