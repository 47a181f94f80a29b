//! Gathers, scatters, padding and top-k.

use vkseq::DType::{F32, I32, I64, U32};
use vkseq::ops::{self, Extreme, IndexKind, Indexing, Pad, PadKind};
use vkseq::{FastPath, Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::{
    Array, Known, PAST_A_BINDING, Rig, assert_close, assert_refused, on_device, reference,
    with_and_without, with_small_bindings,
};

const PAD_KINDS: [PadKind; 4] =
    [PadKind::Constant(3.0), PadKind::Reflect, PadKind::Edge, PadKind::Wrap];

/// Ids of this shape for a table, which repeat often.
fn ids(rig: &Rig, table: &[usize], shape: &[usize], options: &Indexing) -> Known {
    let id = |at: &[usize]| {
        let extent = table[match options.kind {
            IndexKind::Slices(axis) | IndexKind::Elements(axis) => {
                axis.rem_euclid(table.len() as isize) as usize
            }
            IndexKind::Coordinates(shared) => shared + at[at.len() - 1],
            other => panic!("{other:?} has no test"),
        }];
        rig.number(0..=extent - 1) as f64
            - if options.from_end && rig.coin() { extent as f64 } else { 0.0 }
    };
    rig.input(
        if options.from_end { rig.pick(&[I32, I64]) } else { rig.integer_type() },
        &Array::from_fn(shape, id),
    )
}

/// A gather, its gradient and both scatters. The numbers are small and whole, so sums are exact in any order.
fn check(rig: &Rig, table: &[usize], id_shape: &[usize], kind: IndexKind) -> Result<()> {
    println!("{table:?} {id_shape:?} {kind:?}");
    let (options, dtype) = (Indexing::new(kind).from_end(rig.coin()), rig.any_type());
    let (ids, shape) =
        (ids(rig, table, id_shape, &options), options.output_shape(table, id_shape)?);
    let whole = |shape, end| rig.uniform(shape, 0.0..end).map(f64::floor);
    let (x, updates) =
        (rig.input(dtype, &whole(table, 50.0)), rig.input(dtype, &whole(&shape, 4.0)));
    let (d_y, d_x) = (rig.input(rig.float_type(), &updates.host), rig.gradient(table));
    let (y, [set, added]) =
        (rig.output(dtype, &shape), [(); 2].map(|()| rig.variable(dtype, &x.host)));
    rig.run(|rec| {
        ops::gather(rec, &x, &ids, &y, &options)?;
        ops::gather_backward(rec, &ids, &d_y, d_x.argument(), &options)?;
        ops::scatter(rec, &updates, &ids, &set, &options)?;
        ops::scatter_add(rec, &updates, &ids, &added, &options)
    })?;

    let places = reference::places(&x.host, &ids.host, kind);
    let (mut last, mut sums) = (x.host.clone(), Array::full(table, 0.0));
    for (&place, &update) in places.values.iter().zip(&updates.host.values) {
        last.values[place] = update;
        sums.values[place] += update;
    }
    assert_close("y", &y, &places.map(|place| x.host.values[place]), Exact);
    d_x.assert_close("d_x", &sums, OfLargest(1e-6));
    assert_close("set", &set, &last, Exact);
    assert_close("added", &added, &sums.zip(&x.host, |sum, was| sum + was), Exact);
    Ok(())
}

#[test]
fn slices_elements_and_coordinates_are_read_written_and_added() {
    with_and_without(FastPath::FloatAtomics, |rig| {
        let has_atomics = rig.device.capabilities().has(FastPath::FloatAtomics);
        rig.cases(0..if has_atomics { 30 } else { 6 }, |case| {
            let table = rig.shape(1..=4, 1..=5);
            let (axis, entries) =
                (rig.number(0..=table.len() - 1), rig.shape(0..=2, usize::from(case < 24)..=4));
            let mut within = Vec::from_iter(table.iter().map(|&extent| rig.number(1..=extent)));
            within[axis] = rig.number(1..=7);
            let count = rig.number(1..=table.len() - axis);
            match case % 3 {
                0 => check(rig, &table, &entries, IndexKind::Slices(rig.either_way(axis, &table))),
                1 => check(rig, &table, &within, IndexKind::Elements(rig.either_way(axis, &table))),
                _ => check(
                    rig,
                    &table,
                    &[&table[..axis], &entries, &[count]].concat(),
                    IndexKind::Coordinates(axis),
                ),
            }
        })
    });
}

#[test]
fn tables_ids_and_results_past_a_binding_are_cut() {
    let cases: [(&[usize], &[usize], _); 5] = [
        (&[700, 100], &[800], IndexKind::Slices(0)),
        (&[3, 70_001], &[2], IndexKind::Slices(0)),
        (&[2, 70_004], &[2, 50], IndexKind::Elements(1)),
        (&[9000], &[70_001], IndexKind::Elements(0)),
        (&[300, 301], &[35_001, 2], IndexKind::Coordinates(0)),
    ];
    with_small_bindings(|rig| rig.cases(cases, |(table, ids, kind)| check(rig, table, ids, kind)));
}

#[test]
fn an_id_outside_the_table_is_a_fault_and_touches_nothing() {
    on_device(|rig| {
        let x = rig.input(F32, &Array::row(&[1.0, 2.0, 3.0]));
        rig.cases(
            [(3, false), (-1, false), (-4, true), ((1 << 32) + 1, true)],
            |(bad, from_end): (i64, _)| {
                let (ids, y) =
                    (Tensor::from_slice(&rig.device, &[2, bad, 0], &[3])?, rig.output(F32, &[3]));
                let (options, holds) = (
                    Indexing::new(IndexKind::Slices(0)).from_end(from_end),
                    format!("`ids` holds {bad}"),
                );
                assert_refused(
                    rig.run(|rec| ops::gather(rec, &x, &ids, &y, &options)),
                    &["gather", &holds, "below 3"],
                );
                assert_close("y", &y, &Array::row(&[3.0, 0.0, 1.0]), Exact);
                assert_refused(
                    rig.run(|rec| ops::scatter_add(rec, &x, &ids, &y, &options)),
                    &["scatter_add", &holds],
                );
                assert_close("y", &y, &Array::row(&[6.0, 0.0, 2.0]), Exact);
                assert_refused(
                    rig.run(|rec| ops::scatter(rec, &x, &ids, &y, &options)),
                    &["scatter", &holds],
                );
                assert_close("y", &y, &Array::row(&[3.0, 0.0, 1.0]), Exact);
                Ok(())
            },
        )
    });
}

fn check_pad(rig: &Rig, shape: &[usize], options: &Pad<'_>) -> Result<()> {
    let x = rig.random(rig.any_type(), shape, 0.0..100.0);
    let want = reference::pad(&x.host, options);
    let y = rig.output(x.dtype(), &want.shape);
    rig.run(|rec| ops::pad(rec, &x, &y, options))?;
    assert_close("y", &y, &want, Exact);
    Ok(())
}

#[test]
fn padding_of_any_kind_may_be_longer_than_its_axis() {
    on_device(|rig| {
        rig.cases(0..32, |case| {
            let shape = rig.shape(0..=4, usize::from(case % 4 > 0)..=4);
            let sizes = Vec::from_iter(
                (0..rig.number(0..=shape.len())).map(|_| [(); 2].map(|()| rig.pick(&[0, 1, 2, 9]))),
            );
            check_pad(rig, &shape, &Pad::new(PAD_KINDS[case % 4], &sizes))
        })
    });
    with_small_bindings(|rig| {
        rig.cases(PAST_A_BINDING, |shape| {
            check_pad(rig, &shape, &Pad::new(rig.pick(&PAD_KINDS), &[[1, 0], [2, 3]]))
        })
    });
}

fn check_top(rig: &Rig, shape: &[usize], axis: usize, k: usize) -> Result<()> {
    let (dtype, spread) = (rig.any_type(), rig.pick(&[4.0, 250.0]));
    let odd = |value: f64| match value as usize % 50 {
        _ if !dtype.is_float() => value,
        1 => f64::NAN,
        2 => rig.pick(&[0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY]),
        _ => value - 100.0,
    };
    let x = rig.input(dtype, &rig.uniform(shape, 0.0..spread).map(odd));
    let options =
        Extreme::largest(rig.either_way(axis, shape)).smallest(rig.coin()).last(rig.coin());
    let want = reference::ranked(&x.host, k, &options);
    let (values, indices) =
        (rig.output(dtype, &want.shape), rig.output(rig.integer_type(), &want.shape));
    let best = rig.output(rig.integer_type(), &[&shape[..axis], &shape[axis + 1..]].concat());
    rig.run(|rec| {
        ops::top_k(rec, &x, Some(&values), Some(&indices), &options)?;
        ops::arg_extreme(rec, &x, &best, &options)
    })?;
    assert_close("indices", &indices, &want, Exact);
    let places = reference::places(&x.host, &want, IndexKind::Elements(options.axis));
    assert_close("values", &values, &places.map(|place| x.host.values[place]), Exact);
    // For the one best, NaN wins at both ends.
    let signed = x.host.map(|value| if options.smallest { -value } else { value });
    assert_close(
        "best",
        &best,
        &reference::ranked(&signed, 1, &options.smallest(false)).reshaped(best.shape()),
        Exact,
    );
    Ok(())
}

#[test]
fn the_best_few_come_in_order_with_equals_by_place() {
    on_device(|rig| {
        rig.cases(0..24, |_| {
            let mut shape = rig.shape(1..=3, 1..=4);
            let axis = rig.number(0..=shape.len() - 1);
            shape[axis] = rig.pick(&[1, 2, 7, 16, 17, 65, 300, 1025]);
            check_top(rig, &shape, axis, rig.pick(&[0, 1, 3, 20, shape[axis]]).min(shape[axis]))
        })
    });
    with_small_bindings(|rig| {
        rig.cases(PAST_A_BINDING, |shape| check_top(rig, &shape, 1, shape[1].min(40)))
    });
}

#[test]
fn shapes_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let (x, ids) = (rig.random(F32, &[2, 3], 0.0..1.0), rig.random(U32, &[3, 3], 0.0..2.0));
        let gather = |kind| rig.run(|rec| ops::gather(rec, &x, &ids, &x, &Indexing::new(kind)));
        assert_refused(gather(IndexKind::Slices(2)), &["gather: `axis` is 2"]);
        assert_refused(gather(IndexKind::Slices(0)), &["`y`", "[3, 3, 3]"]);
        assert_refused(gather(IndexKind::Elements(1)), &["`ids` has shape [3, 3]", "[2, 3]"]);
        assert_refused(
            gather(IndexKind::Coordinates(0)),
            &["`ids` has shape [3, 3]", "coordinates"],
        );
        let pad = |x: &Tensor, sizes| {
            rig.run(|rec| ops::pad(rec, x, &ids, &Pad::new(PadKind::Edge, sizes)))
        };
        assert_refused(pad(&x, &[[0; 2]; 3]), &["pad: `sizes` has 3"]);
        assert_refused(pad(&x.slice(1, ..0)?, &[[1; 2]]), &["nothing to repeat"]);
        assert_refused(
            rig.run(|rec| ops::top_k(rec, &x, None, Some(&ids), &Extreme::largest(0))),
            &["`indices`", "[2, 3]"],
        );
        Ok(())
    });
}
