//! Sizes past a limit, and tensors larger than one binding.

use vkseq::DType::{F32, U8, U32};
use vkseq::ops::{
    self, Activation, AdamW, Bags, Cell, CellWeights, Embedding, Gradient, LayerNorm, Linear,
    Recurrent, Saved, Scan, Softmax,
};
use vkseq::{Error, FastPath, Recorder, Result, Tensor, limits};
use vkseq_tests::Tolerance::{Exact, OfEach};
use vkseq_tests::{
    Array, Rig, assert_close, assert_refused, on_device, with_and_without, with_small_bindings,
};

#[test]
fn past_a_limit_the_refusal_gives_both_sizes_and_nothing_is_allocated() {
    on_device(|rig| {
        let (one, id) = (rig.random(F32, &[], 0.0..1.0), rig.random(U32, &[], 0.0..1.0));
        let before = rig.device.usage();
        let assert_over = |result: Result<()>, what, asked: usize, limit: usize| {
            assert!(matches!(result, Err(Error::Limit { .. })), "{result:?}");
            assert_refused(result, &[what, &format!("is {asked}, over the limit of {limit}")]);
            assert_eq!(rig.device.usage(), before);
        };
        let allocate = |shape: &[usize]| Tensor::empty(&rig.device, U8, shape).map(drop);
        assert_over(allocate(&[1; 9]), "axes", 9, limits::RANK);
        assert_over(allocate(&[1 << 16, 1 << 15]), "shape", 1 << 31, limits::ELEMENTS);
        assert_over(one.broadcast(&[usize::MAX]).map(drop), "shape", usize::MAX, limits::ELEMENTS);
        assert_refused(allocate(&[usize::MAX; 8]), &["over the limit"]);

        let (rec, rows) = (&mut rig.device.record(), limits::VOCABULARY + 1);
        let (table, y) = (one.broadcast(&[rows, 1])?, one.broadcast(&[1])?);
        let lookup = ops::embedding(rec, &id, &table, &y, &Embedding::default());
        assert_over(lookup, "rows", rows, limits::VOCABULARY);

        let mut train = |steps, hidden| {
            let weights =
                [CellWeights::new(one.broadcast(&[hidden, 1])?, one.broadcast(&[hidden, hidden])?)];
            let (x, y) = (one.broadcast(&[steps, 1, 1])?, one.broadcast(&[steps, 1, hidden])?);
            let (saved, options) = (&mut Saved::default(), Recurrent::new(Cell::Tanh));
            ops::Recurrence::new(&weights, options).input(&x).output(&y).saved(saved).record(rec)
        };
        assert_over(train(1, limits::HIDDEN + 1), "hidden", limits::HIDDEN + 1, limits::HIDDEN);
        assert_over(train(limits::STEPS + 1, 1), "steps", limits::STEPS + 1, limits::STEPS);
        Ok(())
    });
}

/// GPT-2's table, whose 154 MB are more than the least that a device must be able to bind.
const ROWS: usize = 50_257;
const WIDTH: usize = 768;

/// Each element is its row's number.
fn large_table(rig: &Rig) -> Result<Tensor> {
    let table = Tensor::empty(&rig.device, F32, &[ROWS, WIDTH])?;
    let numbers = rig.input(F32, &Array::from_fn(&[ROWS, 1], |index| index[0] as f64));
    rig.run(|rec| ops::copy(rec, &numbers, &table))?;
    Ok(table)
}

/// Rows that each hold one value.
fn rows_of(values: &[f64]) -> Array {
    Array::from_fn(&[values.len(), WIDTH], |index| values[index[0]])
}

#[track_caller]
fn assert_rows(name: &str, table: &Tensor, want: impl Fn(f64) -> f64) -> Result<()> {
    let want = Array::from_fn(&[ROWS, 2], |index| want(index[0] as f64));
    assert_close(name, &table.step(1, WIDTH - 1)?, &want, OfEach(1e-6));
    Ok(())
}

#[test]
fn a_table_larger_than_a_binding_is_looked_up_and_trained() {
    // Both ends, and both sides of 128 MiB.
    let named = [50_256.0, 0.0, 43_689.0, 43_690.0, 43_691.0, 50_256.0];
    let uses = |row: f64| named.iter().filter(|&&id| id == row).count() as f64;
    with_and_without(FastPath::FloatAtomics, |rig| {
        let (table, plain) = (large_table(rig)?, Embedding::default());
        let (ids, offsets) =
            (rig.input(U32, &Array::row(&named)), rig.input(U32, &Array::row(&[0.0, 4.0])));
        let (y, sums) = (rig.output(F32, &[6, WIDTH]), rig.output(F32, &[2, WIDTH]));
        let d_y = rig.input(F32, &rows_of(&[1.0; 6]));
        rig.run(|rec| {
            ops::embedding(rec, &ids, &table, &y, &plain)?;
            ops::embedding(rec, &ids, &table, &sums, &plain.bags(Bags::new(&offsets)))?;
            ops::embedding_sgd(rec, &ids, &d_y, &table, 2.0.into(), &plain)
        })?;
        assert_close("y", &y, &rows_of(&named), Exact);
        assert_close(
            "sums",
            &sums,
            &rows_of(&[named[..4].iter().sum(), named[4..].iter().sum()]),
            Exact,
        );
        assert_rows("table", &table, |row| row - 2.0 * uses(row))?;
        rig.run(|rec| ops::embedding_backward(rec, &ids, &d_y, Gradient::Set(&table), &plain))?;
        assert_rows("d_weight", &table, uses)
    });
}

#[test]
fn a_table_larger_than_a_binding_serves_as_a_linear_layer_and_takes_optimiser_steps() {
    on_device(|rig| {
        let table = large_table(rig)?;
        let x =
            rig.input(F32, &Array::from_fn(&[1, WIDTH], |index| f64::from(index[1] % 256 == 5)));
        let (y, d_x) = (rig.output(F32, &[1, ROWS]), rig.output(F32, &[1, WIDTH]));
        let d_y =
            rig.input(F32, &Array::from_fn(&[1, ROWS], |index| f64::from(index[1] % 25_128 == 0)));
        let [gradient, mean, square] =
            [(); 3].map(|()| Tensor::zeros(&rig.device, F32, table.shape()).unwrap());
        let (norm, options) = (rig.output(F32, &[]), Linear::default());
        rig.run(|rec| {
            ops::linear(rec, &x, &table, &y, &options)?;
            let (d_x, d_weight) = (Gradient::Set(&d_x), Gradient::Add(&gradient));
            ops::linear_backward(rec, &x, &table, &d_y, d_x, d_weight, Gradient::Skip, &options)?;
            ops::gradient_norm(rec, &[&gradient], None, &norm)?;
            ops::adamw(
                rec,
                &gradient,
                &table,
                [&mean, &square],
                &AdamW::new(1.0, 0).weight_decay(0.5),
            )
        })?;
        assert_close("y", &y, &Array::from_fn(y.shape(), |index| 3.0 * index[1] as f64), Exact);
        assert_close("d_x", &d_x, &rows_of(&[25_128.0 + 50_256.0]), Exact);
        assert_close("norm", &norm, &Array::full(&[], 3.0), OfEach(1e-6));
        let stepped =
            Array::from_fn(&[ROWS], |index| index[0] as f64 / 2.0 - d_y.host[&[0, index[0]]]);
        assert_close("table", &table.select(1, 5)?, &stepped, OfEach(1e-6));
        Ok(())
    });
}

#[test]
fn elements_rows_and_scans_of_such_a_tensor_are_right() {
    type Run = fn(&mut Recorder, &Tensor) -> Result<()>;
    type OfRow = fn(f64) -> f64;
    let cases: [(Run, OfRow); 5] = [
        (|rec, x| ops::add(rec, x, x, x, Activation::None), |row| 2.0 * row),
        (|rec, x| ops::layer_norm(rec, x, x, &LayerNorm::default()), |_| 0.0),
        (|rec, x| ops::softmax(rec, x, x, &Softmax::default()), |_| 1.0 / WIDTH as f64),
        (|rec, x| ops::scan(rec, x, x, &Scan::product(0)), |_| 0.0),
        (
            |rec, x| ops::fill(rec, x, 1f32).and_then(|()| ops::scan(rec, x, x, &Scan::sum(0))),
            |row| row + 1.0,
        ),
    ];
    on_device(|rig| {
        rig.cases(cases, |(run, want)| {
            let x = large_table(rig)?;
            rig.run(|rec| run(rec, &x))?;
            assert_rows("x", &x, want)
        })
    });
}

#[test]
fn an_operation_that_cannot_be_cut_is_refused_with_both_sizes() {
    with_small_bindings(|rig| {
        let (x, start) = (rig.output(F32, &[70_000]), rig.random(U32, &[], 0.0..1.0));
        let refused = rig.run(|rec| ops::read_slice(rec, &x, &start, &rig.output(F32, &[1]), 0));
        assert_refused(refused, &["280000", "262144"]);
        Ok(())
    });
}
