//! Sequences fed in pieces, with the state kept on the device.

use vkseq::DType::F32;
use vkseq::ops::{self, Cell, Recurrent, RecurrentPath, RecurrentShape, Reset, Update};
use vkseq::{FastPath, Result, Tensor, limits};
use vkseq_tests::{
    Array, Rig, Tolerance, assert_close, device_options, large_gpu, on_device, on_device_with,
    with_and_without,
};

use super::PATHS;
use super::model::{Model, random_state};

#[test]
fn chunks_and_single_steps_give_the_result_of_the_whole_sequence() {
    on_device(|rig| {
        rig.cases(
            [Cell::Lstm, Cell::GRU].iter().flat_map(|&cell| PATHS.map(|path| (cell, path))),
            |(cell, path)| {
                let mut model = Model::new(
                    rig,
                    RecurrentShape::new(9, 3, 8, 12).layers(2),
                    Recurrent::new(cell).path(path),
                )?;
                let first = random_state(rig, &model.shape, &model.options());
                let [hidden, cell] =
                    first.each_ref().map(|part| rig.variable(F32, &part.host).tensor);
                model.first = Some(first);
                let ([y, ..], state, weights) =
                    (model.outputs(), model.state(&hidden, &cell), model.tensors()?);
                let feed = |x: &Tensor, y: &Tensor| {
                    rig.run(|rec| {
                        ops::Recurrence::new(&weights, model.options())
                            .input(x)
                            .output(y)
                            .state(&state)
                            .record(rec)
                    })
                };
                feed(&model.x.select(0, 0)?, &y.select(0, 0)?)?;
                for steps in [1..4, 4..4, 4..5, 5..9] {
                    feed(&model.x.slice(0, steps.clone())?, &y.slice(0, steps)?)?;
                }
                model.assert_outputs(&[y, hidden, cell])
            },
        )
    });
}

#[test]
fn one_step_of_a_small_stack_is_one_dispatch_a_layer_and_may_replace_its_state() {
    let cells = [Cell::Lstm, Cell::GRU, Cell::Gru(Reset::After, Update::TakesNew), Cell::Relu];
    // The last is spread over workgroups even where it replaces its state.
    let sizes = [[1, 64, 32], [3, 7, 21], [2, 70, 333]];
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(cells.iter().flat_map(|&cell| sizes.map(|size| (cell, size))), |(cell, size)| {
            let shape = RecurrentShape::new(1, size[0], size[1], size[2]).layers(2);
            let mut model = Model::new(rig, shape, Recurrent::new(cell))?;
            assert!(model.plan()?.one_dispatch);
            let apart = model.outputs();
            rig.run(|rec| model.forward(rec, &apart, None))?;
            model.assert_outputs(&apart)?;

            let first = random_state(rig, &shape, &model.options())
                .map(|part| rig.variable(F32, &part.host));
            let [y, ..] = model.outputs();
            let in_place = [y, first[0].tensor.clone(), first[1].tensor.clone()];
            model.first = Some(first);
            rig.run(|rec| model.forward(rec, &in_place, None))?;
            model.assert_outputs(&in_place)
        })
    });
}

#[test]
fn one_step_of_many_rows_is_one_dispatch_on_a_large_gpu() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        let model = Model::new(rig, RecurrentShape::new(1, 37, 7, 21), Recurrent::new(Cell::Lstm))?;
        assert!(model.plan()?.one_dispatch);
        let outputs = model.outputs();
        rig.run(|rec| model.forward(rec, &outputs, None))?;
        model.assert_outputs(&outputs)
    });
}

#[test]
fn one_step_in_f16_is_one_dispatch_a_layer_and_keeps_its_state_in_f32() {
    on_device(|rig| {
        rig.cases(
            [[1, 64, 32], [3, 7, 21], [2, 70, 333], [1, 1024, 64]],
            |[batch, input, hidden]| {
                let shape = RecurrentShape::new(1, batch, input, hidden).layers(2).f16(true);
                let mut model = Model::new(rig, shape, Recurrent::new(Cell::Lstm))?;
                assert!(model.plan()?.one_dispatch);
                let first = random_state(rig, &shape, &model.options())
                    .map(|part| rig.variable(F32, &part.host));
                let in_place =
                    [model.outputs()[0].clone(), first[0].tensor.clone(), first[1].tensor.clone()];
                model.first = Some(first);
                let apart = model.outputs();
                rig.run(|rec| model.forward(rec, &apart, None))?;
                model.assert_outputs(&apart)?;
                rig.run(|rec| model.forward(rec, &in_place, None))?;
                model.assert_outputs(&in_place)?;
                assert_close(
                    "h_n",
                    &in_place[1],
                    &Array::read(&apart[1])?,
                    Tolerance::OfLargest(1e-6),
                );
                Ok(())
            },
        )
    });
}

#[test]
fn a_row_that_is_reset_starts_anew_and_the_others_go_on() {
    on_device(|rig| {
        let options = Recurrent::new(Cell::Lstm).path(RecurrentPath::Stepwise);
        let mut model = Model::new(rig, RecurrentShape::new(2, 3, 8, 12).layers(2), options)?;
        let mut first =
            random_state(rig, &model.shape, &options).map(|part| rig.variable(F32, &part.host));
        rig.run(|rec| model.state(&first[0], &first[1]).reset_rows(rec, 1..2))?;
        for part in &mut first {
            part.host =
                Array::from_fn(part.shape(), |at| if at[1] == 1 { 0.0 } else { part.host[at] });
        }
        model.first = Some(first);
        let outputs = model.outputs();
        rig.run(|rec| model.forward(rec, &outputs, None))?;
        model.assert_outputs(&outputs)
    });
}

#[test]
fn the_output_may_replace_the_input() {
    on_device(|rig| {
        let options = Recurrent::new(Cell::GRU).bidirectional(true).path(RecurrentPath::Stepwise);
        let mut model = Model::new(rig, RecurrentShape::new(4, 3, 24, 12), options)?;
        model.x = rig.variable(F32, &model.x.host);
        let [_, hidden, cell] = model.outputs();
        let outputs = [model.x.tensor.clone(), hidden, cell];
        rig.run(|rec| model.forward(rec, &outputs, None))?;
        model.assert_outputs(&outputs)
    });
}

fn inference_scratch(rig: &Rig, model: &Model<'_>, steps: usize) -> Result<usize> {
    let x = model.x.broadcast(&[steps, 1, 8])?;
    let (y, mut rec) = (Tensor::empty(&rig.device, F32, &[steps, 1, 12])?, rig.device.record());
    ops::Recurrence::new(&model.tensors()?, model.options())
        .input(&x)
        .output(&y)
        .record(&mut rec)?;
    Ok(rec.scratch_bytes())
}

#[test]
fn the_scratch_of_inference_does_not_grow_with_the_sequence() {
    let cases =
        [(RecurrentPath::Stepwise, 1, 1 << 15), (RecurrentPath::OneWorkgroup, 3, limits::STEPS)];
    on_device(|rig| {
        rig.cases(cases, |(path, layers, steps)| {
            let options = Recurrent::new(Cell::Lstm).path(path);
            let model = Model::new(rig, RecurrentShape::new(1, 1, 8, 12).layers(layers), options)?;
            let (short, long) = (
                inference_scratch(rig, &model, steps / 8)?,
                inference_scratch(rig, &model, steps)?,
            );
            assert!(
                long < short + short / 4,
                "{short} bytes, and {long} for eight times the steps"
            );
            Ok(())
        })
    });
}
