//! Bad lengths, shapes and options.

use vkseq::DType::{F32, I32, I64};
use vkseq::ops::{
    self, Cell, CellWeights, Gradient, Random, Recurrent, RecurrentGradients, RecurrentShape,
    Saved, State,
};
use vkseq_tests::{Array, assert_refused, on_device};

use super::PATHS;
use super::model::Model;

#[test]
fn a_bad_length_is_a_fault_that_names_its_row_and_spares_the_others() {
    on_device(|rig| {
        rig.cases(
            [(I32, 5i64), (I32, -1), (I64, (1 << 32) + 2)].into_iter().zip(PATHS),
            |((dtype, bad), path)| {
                let model = Model::new(
                    rig,
                    RecurrentShape::new(4, 3, 8, 12),
                    Recurrent::new(Cell::Lstm).path(path),
                )?;
                let model = model.with_lengths(dtype, &Array::row(&[4.0, 2.0, bad as f64]));
                let outputs = model.outputs();
                let message = [&format!("lstm: `lengths` holds {bad} at position 2"), "0 to 4"];
                assert_refused(rig.run(|rec| model.forward(rec, &outputs, None)), &message);
                model.assert_outputs(&outputs)
            },
        )
    });
}

#[test]
fn weights_states_and_options_that_do_not_fit_are_refused_by_name() {
    on_device(|rig| {
        let tensor = |shape: &[usize]| rig.random(F32, shape, 0.0..1.0).tensor;
        let layer = |input| CellWeights::new(tensor(&[6, input]), tensor(&[6, 2]));
        let (x, y, gru) = (tensor(&[4, 3, 5]), tensor(&[4, 3, 2]), Recurrent::new(Cell::GRU));
        let run = |weights: &[CellWeights], first: Option<State>, options: Recurrent<'_>| {
            rig.run(|rec| {
                ops::Recurrence::new(weights, options)
                    .input(&x)
                    .output(&y)
                    .first_state(first.as_ref())
                    .record(rec)
            })
        };
        let one = &[layer(5)];
        assert_refused(run(&[], None, gru), &["gru: `weights` has 0 entries"]);
        assert_refused(
            run(&[layer(5), layer(5)], None, gru),
            &["`weight_ih_l1`", "[6, 5]", "[6, 2]"],
        );
        assert_refused(run(one, None, Recurrent::new(Cell::Lstm)), &["`weight_ih_l0`", "[8, 5]"]);

        let (two, both) = (&[layer(5), layer(5)], gru.bidirectional(true));
        assert_refused(run(one, None, both), &["`weights` has 1 entries"]);
        assert_refused(run(two, None, both), &["`y`", "[4, 3, 4]"]);
        assert_refused(run(two, None, both.reverse(true)), &["`reverse`", "two directions"]);

        let flat = State::new(tensor(&[3, 2]), None);
        assert_refused(run(one, Some(flat), gru), &["`h0`", "[3, 2]", "[1, 3, 2]"]);
        let with_cell = State::new(tensor(&[1, 3, 2]), Some(tensor(&[1, 3, 2])));
        assert_refused(run(one, Some(with_cell), gru), &["`c0`", "only an LSTM"]);
        assert_refused(run(one, None, gru.lengths(&tensor(&[4]))), &["`lengths`", "[4]", "[3]"]);
        assert_refused(run(one, None, gru.lengths(&tensor(&[3]))), &["`lengths` is f32"]);
        assert_refused(run(one, None, gru.dropout((2.0, Random::new(0)))), &["`dropout` is 2"]);
        Ok(())
    });
}

#[test]
fn a_backward_pass_needs_what_its_own_forward_pass_saved() {
    on_device(|rig| {
        let model = Model::new(rig, RecurrentShape::new(4, 3, 8, 12), Recurrent::new(Cell::GRU))?;
        let (outputs, weights, mut saved) = (model.outputs(), model.tensors()?, Saved::default());
        let backward = |steps, saved: &Saved, wanted: RecurrentGradients<'_>| {
            let (x, rec) = (model.x.slice(0, ..steps)?, &mut rig.device.record());
            ops::recurrent_backward(rec, &x, &weights, saved, None, None, &wanted)
        };
        let none = RecurrentGradients::default();
        assert_refused(backward(4, &saved, none), &["`saved` is empty"]);
        model.forward(&mut rig.device.record(), &outputs, Some(&mut saved))?;
        assert_refused(backward(3, &saved, none), &["`saved`", "steps: 4", "steps: 3"]);
        let other = Model::new(rig, RecurrentShape::new(4, 3, 8, 12), Recurrent::new(Cell::GRU))?;
        for (x, weights, words) in
            [(&other.x, &weights, "another tensor"), (&model.x, &other.tensors()?, "other weights")]
        {
            let rec = &mut rig.device.record();
            let refusal = ops::recurrent_backward(rec, x, weights, &saved, None, None, &none);
            assert_refused(refusal, &["`saved`", words]);
        }
        assert_refused(
            backward(4, &saved, none.x(Gradient::Set(&outputs[0]))),
            &["`d_x`", "[4, 3, 8]"],
        );
        assert_refused(backward(4, &saved, none.cell(Gradient::Set(&outputs[2]))), &["`d_c0`"]);
        Ok(())
    });
}
