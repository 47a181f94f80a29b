//! Known answers, empty axes, the rescue and timeline batches.

use std::time::Duration;

use vkseq::DType::{F32, I32};
use vkseq::ops::{
    self, Cell, CellWeights, Random, Recurrent, RecurrentPath, RecurrentShape, Reset, State, Update,
};
use vkseq::{ProgramOptions, Result};
use vkseq_tests::Tolerance::{OfEach, OfLargest};
use vkseq_tests::{Array, Rig, assert_close, bytes_of, on_device};

use super::PATHS;
use super::dropout_masks::masks;
use super::model::Model;

/// One step of two units from `h = [1, 0]` and no input, with this `weight_hh` and `bias_hh`.
fn assert_step(rig: &Rig, cell: Cell, weight: &[f64], bias: &[f64], want: [f64; 2]) -> Result<()> {
    let input = |shape: &[usize], values: &[f64]| {
        rig.input(F32, &Array::row(values).reshaped(shape)).tensor
    };
    let rows = bias.len();
    let mut weights =
        CellWeights::new(input(&[rows, 1], &vec![0.0; rows]), input(&[rows, 2], weight));
    weights.bias_hh = Some(input(&[rows], bias));
    let (x, first) = (input(&[1, 1], &[0.0]), State::new(input(&[1, 1, 2], &[1.0, 0.0]), None));
    let y = rig.output(F32, &[1, 2]);
    rig.run(|rec| {
        ops::Recurrence::new(&[weights][..], Recurrent::new(cell))
            .input(&x)
            .output(&y)
            .first_state(&first)
            .record(rec)
    })?;
    assert_close("y", &y, &Array::new(&[1, 2], want), OfLargest(1e-6));
    Ok(())
}

#[test]
fn a_gru_resets_each_unit_by_its_own_gate() {
    on_device(|rig| {
        let (early, mut weight) = (Cell::Gru(Reset::Before, Update::KeepsOld), [0.0; 12]);
        // The candidate of unit 1 reads unit 0.
        weight[10] = 1.0;
        let half_reset = [0.5, 0.5 * 0.5f64.tanh()];
        assert_step(rig, early, &weight, &[0.0; 6], half_reset)?;
        // Unit 0 is not reset at all, and unit 1 wholly.
        let gates = [50.0, -50.0, 0.0, 0.0, 0.0, 0.0];
        assert_step(rig, early, &weight, &gates, [0.5, 0.5 * 1f64.tanh()])?;
        assert_step(rig, Cell::GRU, &weight, &gates, [0.5, 0.0])
    });
}

#[test]
fn the_hidden_bias_of_the_candidate_is_reset_only_in_pytorchs_form() {
    on_device(|rig| {
        let (early, bias) =
            (Cell::Gru(Reset::Before, Update::KeepsOld), [0.0, 0.0, 0.0, 0.0, 0.0, 1.0]);
        assert_step(rig, Cell::GRU, &[0.0; 12], &bias, [0.5, 0.5 * 0.5f64.tanh()])?;
        assert_step(rig, early, &[0.0; 12], &bias, [0.5, 0.5 * 1f64.tanh()])
    });
}

#[test]
fn saturated_gates_give_no_nan_in_either_pass() {
    on_device(|rig| {
        assert_step(rig, Cell::Tanh, &[0.0; 4], &[45.0, -249.0], [1.0, -1.0])?;
        rig.cases([Cell::Lstm, Cell::GRU], |cell| {
            let options = Recurrent::new(cell).path(RecurrentPath::Stepwise);
            let mut model = Model::new(rig, RecurrentShape::new(3, 3, 8, 12), options)?;
            let sizes = [-1e4, -249.0, -45.0, 0.0, 45.0, 249.0, 1e4];
            let bias = Array::from_fn(&[cell.gates() * 12], |_| rig.pick(&sizes));
            model.weights[0].bias_ih = Some(rig.input(F32, &bias));
            model.check()
        })
    });
}

#[test]
fn the_norm_of_the_state_keeps_its_digits_beside_a_first_unit_that_is_an_outlier() {
    on_device(|rig| {
        let mut state = rig.uniform(&[1, 1000], 0.5..1.5).rounded(F32);
        state.values[0] = 1e4;
        let zeros = |shape: &[usize]| rig.input(F32, &Array::full(shape, 0.0)).tensor;
        let mut weights = CellWeights::new(zeros(&[1000, 1]), zeros(&[1000, 1000]));
        weights.bias_ih = Some(rig.input(F32, &state.reshaped(&[1000])).tensor);
        let (y, options) =
            (rig.output(F32, &[1, 1000]), Recurrent::new(Cell::Relu).norm_hidden(true));
        rig.run(|rec| {
            ops::Recurrence::new(&[weights][..], options)
                .input(&zeros(&[1, 1]))
                .output(&y)
                .record(rec)
        })?;
        let mean = state.values.iter().sum::<f64>() / 1e3;
        let variance = state.values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / 1e3;
        assert_close("y", &y, &state.map(|x| (x - mean) / (variance + 1e-5).sqrt()), OfEach(3e-6));
        Ok(())
    });
}

#[test]
fn nan_in_one_row_shows_there_and_spares_the_others() {
    on_device(|rig| {
        rig.cases(
            [Cell::Lstm, Cell::Relu].iter().flat_map(|&cell| PATHS.map(|path| (cell, path))),
            |(cell, path)| {
                let mut model = Model::new(
                    rig,
                    RecurrentShape::new(4, 3, 8, 12),
                    Recurrent::new(cell).path(path),
                )?;
                let mut bytes = model.x.host.bytes(F32);
                // Every bit set, as memory that a resident sweep has not yet written is.
                bytes[4 * 32..][..4].fill(0xff);
                model.x.host.values[32] = f64::NAN;
                model.x.tensor = rig.input_bytes(F32, &[4, 3, 8], &bytes);
                let outputs = model.outputs();
                rig.run(|rec| model.forward(rec, &outputs, None))?;
                model.assert_outputs(&outputs)
            },
        )
    });
}

#[test]
fn any_axis_may_be_empty_and_a_length_of_zero_keeps_the_state() {
    on_device(|rig| {
        let options = Recurrent::new(Cell::Lstm).bidirectional(true).path(RecurrentPath::Stepwise);
        rig.cases(
            [[0, 3, 8, 12], [2, 0, 8, 12], [2, 3, 0, 12], [2, 3, 8, 0]],
            |[steps, batch, input, hidden]| {
                let shape = RecurrentShape::new(steps, batch, input, hidden).layers(2);
                Model::new(rig, shape, options)?.check()?;
                Model::new(rig, shape, options.path(None))?.with_random_lengths().check()
            },
        )?;
        let model = Model::new(rig, RecurrentShape::new(2, 3, 8, 12), options)?;
        model.with_lengths(I32, &Array::row(&[0.0, 2.0, 0.0])).check()
    });
}

#[test]
fn each_layer_direction_and_step_drops_other_units() {
    on_device(|rig| {
        let options = Recurrent::new(Cell::Lstm).bidirectional(true).dropout((0.5, Random::new(1)));
        let masks = masks(rig, &RecurrentShape::new(8, 3, 8, 12).layers(3), &options)?;
        let all = masks.iter().flat_map(|mask| &mask.values);
        assert!(all.clone().all(|factor| [0.0, 2.0].contains(&(*factor as f32).round())));
        let mean = all.clone().sum::<f64>() / all.count() as f64;
        assert!((mean - 1.0).abs() < 0.12, "the factors average {mean}");
        // A mask is [step][row][direction][unit].
        let by_direction = masks.iter().map(|mask| mask.reshaped(&[8, 3, 2, 12]).transposed(1, 2));
        let values: Vec<_> = by_direction.flat_map(|mask| mask.values).collect();
        let parts: Vec<_> = values.chunks(3 * 12).collect();
        assert!((1..parts.len()).all(|part| !parts[..part].contains(&parts[part])));
        Ok(())
    });
}

#[test]
fn groups_that_do_not_run_together_are_rescued_also_when_the_state_is_replaced() {
    on_device(|rig| {
        let options = Recurrent::new(Cell::Lstm).path(RecurrentPath::Resident);
        let mut model = Model::new(rig, RecurrentShape::new(20, 2, 8, 160), options)?;
        let state = [(); 2].map(|()| rig.variable(F32, &rig.uniform(&[1, 2, 160], -1.0..1.0)));
        let [y, ..] = model.outputs();
        let outputs = [y, state[0].tensor.clone(), state[1].tensor.clone()];
        model.first = Some(state);
        let program = rig.program(|rec| model.forward(rec, &outputs, None))?;
        program.submit()?.wait()?;
        if rig.is_on_cpu() {
            assert_eq!(program.rescues(), 1, "a CPU driver runs groups in turn: {}", model.plan()?);
        }
        model.assert_outputs(&outputs)
    });
}

#[test]
fn a_sequence_cut_into_timeline_batches_gives_the_same_bits() {
    on_device(|rig| {
        let options = Recurrent::new(Cell::Lstm).path(RecurrentPath::Stepwise);
        let model = Model::new(rig, RecurrentShape::new(30, 3, 8, 12).layers(2), options)?;
        let run = |batch_time| -> Result<_> {
            let (outputs, mut rec) = (model.outputs(), rig.device.record());
            model.forward(&mut rec, &outputs, None)?;
            let program = rec.finish_with(&ProgramOptions::default().batch_time(batch_time))?;
            program.submit()?.wait()?;
            model.assert_outputs(&outputs)?;
            Ok((program.batches(), outputs.iter().map(bytes_of).collect::<Result<Vec<_>>>()?))
        };
        let (whole, cut) = (run(Duration::from_secs(1))?, run(Duration::from_micros(50))?);
        assert!(whole.0 == 1 && cut.0 >= 3, "{} and {} batches", whole.0, cut.0);
        assert!(whole.1 == cut.1);
        Ok(())
    });
}

#[test]
fn paths_that_need_no_rescue_give_the_same_bits_on_every_run() {
    on_device(|rig| {
        rig.cases(&PATHS[..2], |&path| {
            let model = Model::new(
                rig,
                RecurrentShape::new(5, 3, 8, 12),
                Recurrent::new(Cell::Lstm).path(path),
            )?;
            let outputs = model.outputs();
            rig.assert_repeatable(&outputs.each_ref(), |rec| model.forward(rec, &outputs, None))
        })
    });
}
