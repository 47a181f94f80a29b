//! Lookups, bags, their gradient and the fused update.

use vkseq::DType::{self, F16, F32, I32, I64, U32};
use vkseq::ops::{self, Bags, Embedding, Gradient};
use vkseq::{FastPath, Result};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::reference::{self, Traced, gradients};
use vkseq_tests::{Array, Known, Rig, assert_close, assert_refused, on_device, with_and_without};

/// Checks the lookup, the gradient and the fused update against the gradient of `forward`.
fn check_all(
    rig: &Rig,
    table: &Known,
    ids: &Known,
    options: &Embedding<'_>,
    forward: impl Fn(&Traced) -> Traced,
) -> Result<()> {
    let traced = table.host.traced();
    let want = forward(&traced);
    let y = rig.output(rig.pick(&[F32, table.dtype()]), &want.shape);
    let d_y = rig.random(rig.float_type(), &want.shape, -1.0..1.0);
    let (d_table, updated) =
        (rig.gradient(table.shape()), rig.variable(table.dtype(), &table.host));
    rig.run(|rec| {
        ops::embedding(rec, ids, table, &y, options)?;
        ops::embedding_backward(rec, ids, &d_y, d_table.argument(), options)?;
        ops::embedding_sgd(rec, ids, &d_y, &updated, 0.25.into(), options)
    })?;

    let tolerance = if options.bags.is_some() { OfLargest(1e-5) } else { Exact };
    assert_close("y", &y, &want.plain(), tolerance);
    let all = gradients([(&want, &d_y.host)]).of(&traced);
    let is_padding = |index: &[usize]| options.padding_id == Some(index[0]);
    let gradient = Array::from_fn(&all.shape, |at| if is_padding(at) { 0.0 } else { all[at] });
    d_table.assert_close("d_weight", &gradient, OfLargest(1e-5));
    let stepped = table.host.zip(&gradient, |weight, slope| weight - 0.25 * slope);
    assert_close("updated", &updated, &stepped, OfLargest(1e-5));
    Ok(())
}

/// Ids that are uniform at a `skew` of 1, and crowd toward 0 above it.
fn random_ids(rig: &Rig, shape: &[usize], rows: usize, skew: i32) -> Array {
    rig.uniform(shape, 0.0..1.0).map(|share| share.powi(skew) * rows as f64)
}

fn check_lookup(rig: &Rig, dtype: DType, size: [usize; 2], ids: &Array) -> Result<()> {
    let (table, ids) = (rig.random(dtype, &size, -1.0..1.0), rig.input(rig.integer_type(), ids));
    let options = Embedding::default().padding_id(rig.coin().then(|| rig.number(0..=size[0] - 1)));
    check_all(rig, &table, &ids, &options, |table| reference::lookup(table, &ids.host, usize::MAX))
}

#[test]
fn ids_of_any_shape_look_up_rows_of_any_width() {
    let widths = (0..=17).chain([127, 128, 255, 256, 258, 384, 388, 1000]);
    let cases: Vec<_> = widths.flat_map(|width| [(F32, width), (F16, width)]).collect();
    with_and_without(FastPath::FloatAtomics, |rig| {
        rig.cases(&cases, |&(dtype, width)| {
            let rows = rig.number(1..=20);
            check_lookup(
                rig,
                dtype,
                [rows, width],
                &random_ids(rig, &rig.shape(0..=3, 0..=6), rows, 1),
            )
        })
    });
}

#[test]
fn gradients_are_summed_for_any_number_of_ids_however_skewed() {
    let counts = [31, 32, 33, 64, 65, 255, 256, 257, 513, 1025, 20_000];
    let tables = [(1, 1), (256, 1), (257, 8), (70_000, 20)];
    with_and_without(FastPath::FloatAtomics, |rig| {
        let cases = counts.iter().flat_map(|&count| tables.map(|table| (count, table)));
        rig.cases(cases, |(count, (rows, skew))| {
            check_lookup(rig, F32, [rows, 2], &random_ids(rig, &[count], rows, skew))
        })
    });
}

#[test]
fn ids_past_the_count_are_never_read() {
    with_and_without(FastPath::FloatAtomics, |rig| {
        rig.cases([0, 1, 17, 39, 40], |live| {
            let table = rig.random(rig.float_type(), &[9, 12], -1.0..1.0);
            let mut ids = random_ids(rig, &[40], 9, 1);
            ids.values[live..].iter_mut().step_by(2).for_each(|id| *id = 1e9);
            let ids = rig.input(rig.integer_type(), &ids);
            let count = rig.input(rig.integer_type(), &Array::full(&[1], live as f64));
            let options = Embedding::default().count(&*count);
            check_all(rig, &table, &ids, &options, |table| {
                reference::lookup(table, &ids.host, live)
            })
        })
    });
}

fn check_bags(rig: &Rig, positions: usize, bags: usize, width: usize) -> Result<()> {
    let table = rig.random(rig.float_type(), &[11, width], -1.0..1.0);
    let ids = rig.input(I64, &random_ids(rig, &[positions], 11, 3));
    let mut starts = random_ids(rig, &[bags], positions + 1, 4);
    starts.values.sort_by(f64::total_cmp);
    let (offsets, mean) = (rig.input(I32, &starts), rig.coin());
    let scales = (!mean && rig.coin()).then(|| rig.random(F32, &[positions], -2.0..2.0));
    let (padding_id, skips) =
        rig.pick(&[(None, false), (Some(0), false), (Some(0), true), (Some(7), true)]);
    let bags = Bags::new(&offsets).mean(mean).scales(scales.as_deref()).skip_padding(skips);
    let options = Embedding::default().bags(bags).padding_id(padding_id);
    let is_member = ids.host.map(|id| !skips || Some(id as usize) != padding_id);
    let factors =
        scales.as_ref().map_or(Array::full(&[positions], 1.0), |known| known.host.clone());
    check_all(rig, &table, &ids, &options, |table| {
        reference::bags(
            &reference::lookup(table, &ids.host, positions),
            &offsets.host,
            &factors,
            &is_member.values,
            mean,
        )
    })
}

#[test]
fn bags_of_any_size_are_summed_scaled_or_averaged() {
    with_and_without(FastPath::FloatAtomics, |rig| {
        rig.cases([[0, 3, 4], [5, 0, 4], [5, 2, 0], [9, 300, 1]], |[ids, bags, width]| {
            check_bags(rig, ids, bags, width)
        })?;
        rig.cases(1..=18, |width| check_bags(rig, rig.number(1..=70), rig.number(1..=9), width))
    });
}

#[test]
fn one_bag_may_hold_more_ids_than_a_driver_lets_a_loop_turn() {
    on_device(|rig| {
        let table = rig.input(F32, &Array::new(&[2, 1], [1.0, 2.0]));
        let ids = rig.random(U32, &[600_000], 0.0..2.0);
        let (offsets, y) = (rig.input(U32, &Array::row(&[0.0])), rig.output(F32, &[1, 1]));
        let options = Embedding::default().bags(Bags::new(&offsets));
        rig.run(|rec| ops::embedding(rec, &ids, &table, &y, &options))?;
        let want = ids.host.values.iter().map(|id| id + 1.0).sum();
        assert_close("y", &y, &Array::full(&[1, 1], want), Exact);
        Ok(())
    });
}

#[test]
fn a_bad_id_gives_zeros_no_gradient_and_a_fault_that_names_it() {
    let bad_ids =
        [(U32, 17i64), (I32, 10), (I32, -1), (U32, u32::MAX.into()), (I64, (1 << 32) + 2)];
    with_and_without(FastPath::FloatAtomics, |rig| {
        rig.cases(bad_ids, |(dtype, bad)| {
            let table = rig.random(F32, &[10, 5], 1.0..2.0);
            let ids = rig.input(dtype, &Array::row(&[3.0, 9.0, bad as f64, 3.0]));
            let (y, d_table) = (rig.output(F32, &[4, 5]), rig.output(F32, &[10, 5]));
            let message = [&format!("`ids` holds {bad} at position 2"), "below 10"];
            let (traced, options) = (table.host.traced(), Embedding::default());
            let want = reference::lookup(&traced, &ids.host, 4);

            assert_refused(
                rig.run(|rec| ops::embedding(rec, &ids, &table, &y, &options)),
                &message,
            );
            assert_close("y", &y, &want.plain(), Exact);
            let (d_y, set) = (rig.random(F32, &[4, 5], 1.0..2.0), Gradient::Set(&d_table));
            assert_refused(
                rig.run(|rec| ops::embedding_backward(rec, &ids, &d_y, set, &options)),
                &message,
            );
            let gradient = gradients([(&want, &d_y.host)]).of(&traced);
            assert_close("d_weight", &d_table, &gradient, OfLargest(1e-6));
            Ok(())
        })
    });
}

#[test]
fn bad_offsets_and_counts_are_faults() {
    on_device(|rig| {
        let (table, ids) = (rig.random(F32, &[10, 4], 1.0..2.0), rig.random(I32, &[3], 0.0..10.0));
        let (y, d_table) = (rig.output(F32, &[3, 4]), rig.output(F32, &[10, 4]));
        let both_fault = |options: Embedding<'_>, message| {
            assert_refused(
                rig.run(|rec| ops::embedding(rec, &ids, &table, &y, &options)),
                &[message],
            );
            let set = Gradient::Set(&d_table);
            assert_refused(
                rig.run(|rec| ops::embedding_backward(rec, &ids, &y, set, &options)),
                &[message],
            );
        };
        for (starts, message) in [
            ([0.0, 2.0, 1.0], "`offsets` holds 1 at position 2"),
            ([0.0, 1.0, 4.0], "`offsets` holds 4 at position 2"),
            ([-1.0, 1.0, 2.0], "`offsets` holds -1 at position 0"),
        ] {
            let offsets = rig.input(I64, &Array::row(&starts));
            both_fault(Embedding::default().bags(Bags::new(&offsets)), message);
        }
        for (live, message) in [(4.0, "`count` holds 4"), (-1.0, "`count` holds -1")] {
            both_fault(Embedding::default().count(&*rig.input(I32, &Array::row(&[live]))), message);
            assert_close("y", &y, &Array::full(&[3, 4], 0.0), Exact);
        }
        Ok(())
    });
}

#[test]
fn bad_arguments_are_refused() {
    on_device(|rig| {
        let (table, ids) = (rig.random(F32, &[10, 4], 1.0..2.0), rig.random(I32, &[3], 0.0..3.0));
        let (y, floats) = (rig.output(F32, &[3, 4]), rig.random(F32, &[3], 0.0..1.0));
        let run =
            |table, ids, options| rig.run(|rec| ops::embedding(rec, ids, table, &y, &options));
        let plain = Embedding::default();
        assert_refused(run(&floats, &ids, plain), &["`weight`", "[rows, width]"]);
        assert_refused(run(&table, &floats, plain), &["`ids` is f32"]);
        assert_refused(run(&table, &ids, plain.padding_id(10)), &["`padding_id` is 10"]);
        let scaled_mean = plain.bags(Bags::new(&ids).mean(true).scales(&*floats));
        assert_refused(run(&table, &ids, scaled_mean), &["`scales`", "mean"]);
        Ok(())
    });
}

#[test]
fn a_bag_leaves_out_its_padding_by_default() {
    on_device(|rig| {
        let table = rig.input(F32, &Array::new(&[3, 1], [100, 2, 4]));
        let ids = rig.input(I64, &Array::row(&[1.0, 0.0, 2.0]));
        let offsets = rig.input(I64, &Array::row(&[0.0]));
        let options = Embedding::default().bags(Bags::new(&offsets).mean(true)).padding_id(0);
        let y = rig.output(F32, &[1, 1]);
        rig.run(|rec| ops::embedding(rec, &ids, &table, &y, &options))?;
        assert_eq!(y.to_vec::<f32>()?, [3.0]);
        Ok(())
    });
}
