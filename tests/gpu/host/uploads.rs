//! Layers and models that are loaded on a device with no queue.

use vkseq::DType::F32;
use vkseq::nn::{self, Initialiser, Rnn, RnnSize, Weights};
use vkseq::ops::{self, Cell, Recurrent};
use vkseq::{Device, EncodeOptions, Recorder, Result, Tensor};
use vkseq_onnx::{Model, Options};
use vkseq_tests::onnx::Graph;
use vkseq_tests::{Array, assert_refused};

use super::app::{Setup, in_app};
use super::commands::Frame;
use super::model::wave;

/// Its odd width makes it pack its weights.
fn chunk(rec: &mut Recorder, lstm: &Rnn, x: &Tensor) -> Result<Tensor> {
    let y = rec.scratch(F32, &[3, 2, 7])?;
    lstm.call().input(x).output(&y).record(rec)?;
    ops::download(rec, &y)
}

fn input(device: &Device) -> Result<Tensor> {
    Tensor::from_slice(device, &wave(1, 30), &[3, 2, 5])
}

#[test]
fn a_layer_loads_and_freezes_without_a_queue_and_is_refused_until_it_is_uploaded() {
    in_app(Setup::Full, |app| {
        let with_queue = app.adopt(&app.adoption_with_queue())?;
        let original = Rnn::random(
            &mut Initialiser::new(&with_queue, 0),
            RnnSize::new(5, 7),
            Recurrent::new(Cell::Lstm),
        )?;
        let want =
            with_queue.run(|rec| chunk(rec, &original, &input(&with_queue)?))?.to_vec::<f32>()?;
        let tensors = original
            .parameters("lstm")
            .into_iter()
            .map(|(name, weight)| (name, weight.value().clone()));
        let file = Weights::from_bytes(nn::serialize(&Vec::from_iter(tensors), &[])?)?;

        let (device, mut frame) = (app.adopt(&app.adoption())?, Frame::new(app));
        let (lstm, x) = (Rnn::load(&device, &file, "lstm")?.frozen()?, input(&device)?);
        // This recorder is only dropped, which must lose nothing.
        let _ = device.uploads();
        let stale = device.uploads();
        let mut run = |mut rec: Recorder| -> Result<usize> {
            let (y, scratch) = (chunk(&mut rec, &lstm, &x)?, rec.scratch_bytes());
            frame.encode(rec, &EncodeOptions::default())?;
            frame.run()?;
            let gaps =
                y.to_vec::<f32>()?.into_iter().zip(&want).map(|(got, want)| (got - want).abs());
            assert!(gaps.max_by(f32::total_cmp) < Some(1e-6));
            Ok(scratch)
        };
        assert_refused(run(device.record()), &["no contents yet", "`Device::uploads`"]);
        let while_packing = run(device.uploads())?;
        assert!(run(device.record())? < while_packing);
        assert_refused(run(stale), &["already"]);
        Ok(())
    });
}

#[test]
fn a_model_is_prepared_without_a_queue_and_streams_in_the_applications_frames() {
    in_app(Setup::Full, |app| {
        let mut graph = Graph::default();
        graph.input("total", &[2]);
        let scores = graph.weight(&Array::row(&[5.0, 5.0]));
        let next = graph.formula("Add total Softmax $0", &[&scores]);
        graph.output("next", &next);

        let (device, mut frame) = (app.adopt(&app.adoption())?, Frame::new(app));
        let model = Model::from_bytes(graph.model(17))
            .unwrap()
            .prepare(&device, &Options::default().state("total", "next"))
            .unwrap();
        let state = model.zero_state()?;
        assert_eq!(model.costs().dispatches, 1);
        for (mut rec, want) in [(device.uploads(), 0.5), (device.record(), 1.0)] {
            model.record(&mut rec, &[], &[], &state)?;
            let total = ops::download(&mut rec, state.get("total").unwrap())?;
            frame.encode(rec, &EncodeOptions::default())?;
            frame.run()?;
            assert_eq!(total.to_vec::<f32>()?, [want; 2]);
        }
        Ok(())
    });
}
