//! Weights that are read where they lie, or frozen and packed once.

use vkseq::DType::{F16, F32};
use vkseq::nn::{Initialiser, Linear, Rnn, RnnSize};
use vkseq::ops::{self, Cell, CellWeights, Precision, Recurrent, RecurrentShape, Reset, Update};
use vkseq::{Device, Recorder, Result, Tensor};
use vkseq_tests::{Array, Known, assert_refused, device_options, on_device, on_device_with};

use super::PATHS;
use super::model::Model;

/// Runs it on a device that profiles.
fn kernels(
    device: &Device,
    record: impl FnOnce(&mut Recorder) -> Result<()>,
) -> Result<Vec<&'static str>> {
    let mut rec = device.record();
    record(&mut rec)?;
    device.take_profile();
    rec.finish()?.submit()?.wait()?;
    Ok(device.take_profile().into_iter().map(|span| span.kernel).collect())
}

#[test]
fn one_step_reads_weights_of_any_width_and_alignment_where_they_lie() {
    on_device_with(&device_options().profile(true), |rig| {
        let widths = [1, 2, 3, 5, 6, 7, 8, 31, 34, 257];
        rig.cases(widths.into_iter().flat_map(|input| [input; 2]), |input| {
            let mut model =
                Model::new(rig, RecurrentShape::new(1, 2, input, 9), Recurrent::new(Cell::Lstm))?;
            // Columns of a wider matrix, with NaN on both sides.
            let matrix = |width: usize| -> Result<_> {
                let (host, margin) =
                    (rig.uniform(&[36, width], -0.1..0.1).rounded(F32), rig.number(0..=3));
                let inside =
                    |at: &[usize]| at[1].checked_sub(margin).filter(|&column| column < width);
                let wide = Array::from_fn(&[36, width + 2 * margin], |at| {
                    inside(at).map_or(f64::NAN, |column| host[&[at[0], column]])
                });
                let wide = Tensor::from_slice(
                    &rig.device,
                    &wide.map(|value| value as f32).values,
                    &wide.shape,
                )?;
                Ok(Known { tensor: wide.slice(1, margin..margin + width)?, host })
            };
            (model.weights[0], model.first) = (CellWeights::new(matrix(input)?, matrix(9)?), None);
            model.x.tensor = model.x.frozen()?;
            let empty = |tensor: &Tensor| Tensor::empty(&rig.device, F32, tensor.shape());
            let [y, hidden, cell] = model.outputs().each_ref().map(empty);
            let outputs = [y?, hidden?, cell?];
            let kernels = kernels(&rig.device, |rec| model.forward(rec, &outputs, None))?;
            assert!(matches!(kernels[..], [only] if only.contains("whole_step")), "{kernels:?}");
            model.assert_outputs(&outputs)
        })
    });
}

#[test]
fn frozen_weights_give_the_same_results_on_every_path() {
    on_device(|rig| {
        let precisions = [Precision::OfInputs, Precision::F16];
        rig.cases(
            PATHS.into_iter().flat_map(|path| precisions.map(|precision| (path, precision))),
            |(path, precision)| {
                let shape =
                    RecurrentShape::new(3, 6, 7, 13).f16(precision == Precision::F16 && rig.coin());
                Model::new(rig, shape, Recurrent::new(Cell::GRU).path(path).precision(precision))?
                    .frozen()?
                    .check()
            },
        )?;
        let early_reset = Recurrent::new(Cell::Gru(Reset::Before, Update::KeepsOld));
        Model::new(rig, RecurrentShape::new(3, 2, 7, 13), early_reset)?.frozen()?.check()?;
        Model::new(rig, RecurrentShape::new(1, 2, 7, 13), Recurrent::new(Cell::Lstm))?
            .frozen()?
            .check()
    });
}

#[test]
fn a_frozen_layer_is_packed_once_and_not_on_every_replay() {
    on_device_with(&device_options().profile(true), |rig| {
        let device = &rig.device;
        let turned = |shape: [usize; 2]| rig.random(F16, &shape, -0.1..0.1).transpose(0, 1);
        let mut weights = CellWeights::new(turned([8, 52])?, turned([13, 52])?);
        weights.bias_ih = Some(rig.random(F16, &[52], -0.1..0.1).tensor);
        let lstm = Rnn::new(&[weights], Recurrent::new(Cell::Lstm))?;
        // A product with fewer rows or columns reads any weights as they are.
        let head = Linear::new(turned([13, 12])?.into(), None);
        let [x, y, logits] = [8, 13, 12].map(|width| Tensor::zeros(device, F32, &[3, 4, width]));
        let (x, y, logits) = (x?, y?, logits?);
        let run = |lstm: &Rnn, head: &Linear| -> Result<_> {
            let kernels = kernels(device, |rec| {
                lstm.call().input(&x).output(&y).record(rec)?;
                head.forward(rec, &y, &logits)
            })?;
            let repacks =
                kernels.iter().filter(|name| ["copy/convert", "matmul/lines"].contains(name));
            Ok((repacks.count(), logits.to_vec::<f32>()?))
        };
        let (frozen, loose) = ((lstm.frozen()?, head.frozen()?), run(&lstm, &head)?);
        assert!(loose.0 >= 3, "each of the three matrices is repacked: {loose:?}");
        assert_eq!(run(&frozen.0, &frozen.1)?, (0, loose.1));
        device.wait_idle()?;
        let before = device.usage();
        run(&frozen.0, &frozen.1)?;
        device.wait_idle()?;
        assert_eq!(device.usage(), before);
        Ok(())
    });
}

#[test]
fn nothing_can_write_a_frozen_layer() {
    on_device(|rig| {
        let layer = Rnn::random(
            &mut Initialiser::new(&rig.device, 0),
            RnnSize::new(2, 2),
            Recurrent::new(Cell::Tanh),
        )?;
        let weight = |layer: &Rnn| layer.parameters("")[0].1.value().clone();
        let (frozen, values) = (weight(&layer.frozen()?), weight(&layer).to_vec::<f32>()?);
        assert_refused(frozen.write(&[0f32; 4]), &["frozen", "freeze that again"]);
        assert_refused(
            rig.run(|rec| ops::fill(rec, &frozen.select(0, 1)?, 0f32)),
            &["`target` is frozen"],
        );
        let scratch = vkseq::ProgramOptions::default().scratch(frozen.clone());
        assert_refused(rig.device.record().finish_with(&scratch), &["frozen"]);
        weight(&layer).write(&[0f32; 4])?;
        assert_eq!(frozen.to_vec::<f32>()?, values);
        Ok(())
    });
}

#[test]
fn a_frozen_table_that_is_read_in_ever_other_slices_keeps_few_copies() {
    on_device(|rig| {
        let table = rig.random(F16, &[100, 4], -1.0..1.0);
        let (frozen, y) = (table.frozen()?, Tensor::empty(&rig.device, F32, &[4])?);
        let before = rig.device.usage().buffers;
        for row in 0..100 {
            rig.device
                .run(|rec| ops::activate(rec, &frozen.select(0, row)?, &y, Default::default()))?;
            assert_eq!(f64::from(y.to_vec::<f32>()?[1]), table.host[&[row, 1]]);
        }
        assert!(rig.device.usage().buffers <= before + 32);
        Ok(())
    });
}

#[test]
fn a_layer_from_tensors_checks_them_and_a_call_needs_only_its_input() {
    on_device(|rig| {
        let zeros = |shape: &[usize]| Tensor::zeros(&rig.device, F32, shape);
        let build = |rows| {
            Rnn::new(
                &[CellWeights::new(zeros(&[rows, 5])?, zeros(&[8, 2])?)],
                Recurrent::new(Cell::Lstm),
            )
        };
        assert_refused(build(6), &["Rnn::new", "`weight_ih_l0`", "[8, 5]"]);
        assert_refused(rig.run(|rec| build(8)?.call().record(rec)), &["`x` is not given"]);

        rig.cases([(1, false), (4, false), (4, true)], |(steps, bidirectional)| {
            let options = Recurrent::new(Cell::Lstm).bidirectional(bidirectional);
            let mut model =
                Model::new(rig, RecurrentShape::new(steps, 3, 8, 12).layers(2), options)?;
            model.first = None;
            let (layer, outputs) = (Rnn::new(&model.tensors()?, options)?, model.outputs());
            rig.run(|rec| {
                layer.call().input(&model.x).output(&outputs[0]).record(rec)?;
                layer
                    .call()
                    .input(&model.x)
                    .last_state(&model.state(&outputs[1], &outputs[2]))
                    .record(rec)
            })?;
            model.assert_outputs(&outputs)
        })
    });
}
