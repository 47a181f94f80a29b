//! Frames that make nothing: no pipeline, no Vulkan object and no allocation on the host.

use rand::{Rng, SeedableRng};
use vkseq::DType::{F32, U32};
use vkseq::nn::{Embedding, Initialiser, Linear, Rnn, RnnSize};
use vkseq::ops::{self, Cell, Recurrent};
use vkseq::{Device, EncodeOptions, Recorder, Result, Tensor, WarmUpOptions};
use vkseq_tests::{assert_refused, device_options};

use super::app::{Setup, in_app};
use super::commands::Frame;
use super::spy;

const WIDTH: usize = 12;

struct Tagger {
    embedding: Embedding,
    lstm: Rnn,
    head: Linear,
}

impl Tagger {
    fn new(device: &Device) -> Result<Self> {
        let random = &mut Initialiser::new(device, 0);
        Ok(Self {
            embedding: Embedding::new(random.uniform(&[9, WIDTH], 1.0)?),
            lstm: Rnn::random(
                random,
                RnnSize::new(WIDTH, WIDTH).layers(2),
                Recurrent::new(Cell::Lstm),
            )?
            .frozen()?,
            head: Linear::random(random, WIDTH, 3)?.frozen()?,
        })
    }

    /// Uploads ids that are the same in each row, and downloads their scores.
    fn frame(&self, rec: &mut Recorder, [steps, batch]: [usize; 2]) -> Result<Tensor> {
        let (ids, scores) =
            (rec.scratch(U32, &[steps, batch])?, rec.scratch(F32, &[steps, batch, 3])?);
        let (x, y) =
            (rec.scratch(F32, &[steps, batch, WIDTH])?, rec.scratch(F32, &[steps, batch, WIDTH])?);
        ops::upload(rec, &Vec::from_iter((0..ids.len()).map(|at| (at / batch % 9) as u32)), &ids)?;
        self.embedding.forward(rec, &ids, &x)?;
        self.lstm.call().input(&x).output(&y).record(rec)?;
        self.head.forward(rec, &y, &scores)?;
        ops::download(rec, &scores)
    }
}

#[test]
fn frames_of_any_batch_and_length_make_nothing_after_a_warm_up() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let tagger = Tagger::new(&device)?;
        let want = device.run(|rec| tagger.frame(rec, [100, 1]))?.to_vec::<f32>()?;
        let mut frames = [(); 2].map(|()| (Frame::new(app), None::<Tensor>));
        let sizes = (1..=100).flat_map(|steps| (1..=64).map(move |batch| [steps, batch]));
        device.warm_up(
            sizes,
            |rec, size| tagger.frame(rec, size).map(drop),
            &WarmUpOptions::default().in_flight(2),
        )?;

        let (before, mut rng) = (spy::objects_made(), rand_pcg::Pcg64::seed_from_u64(1));
        for number in 0..302 {
            let (frame, download) = &mut frames[number % 2];
            if let Some(scores) = download.take() {
                frame.finish()?;
                let rows = scores.to_vec::<f32>()?.into_iter().enumerate();
                let gaps = rows
                    .map(|(at, got)| (got - want[at / (3 * scores.shape()[1]) * 3 + at % 3]).abs());
                assert!(gaps.max_by(f32::total_cmp) < Some(1e-5), "{scores:?}");
            }
            if number < 300 {
                let mut rec = device.record();
                *download =
                    Some(tagger.frame(&mut rec, [100, 64].map(|most| rng.random_range(1..=most)))?);
                frame.encode(rec, &EncodeOptions::default())?;
                frame.submit();
            }
        }
        assert_eq!(spy::objects_made(), before);
        Ok(())
    });
}

#[test]
fn transfers_reuse_their_buffers_with_no_warm_up_but_never_one_that_is_held() {
    in_app(Setup::Full, |app| {
        let (device, mut frame) = (app.adopt(&app.adoption())?, Frame::new(app));
        let mut echo = |value: u32| -> Result<Tensor> {
            let mut rec = device.record();
            let x = rec.scratch(U32, &[1])?;
            ops::upload(&mut rec, &[value], &x)?;
            let back = ops::download(&mut rec, &x)?;
            frame.encode(rec, &EncodeOptions::default())?;
            frame.run().map(|()| back)
        };
        let held = echo(100)?;
        echo(0)?;
        let before = spy::objects_made();
        for value in 1..10 {
            assert_eq!(echo(value)?.to_vec::<u32>()?, [value]);
        }
        assert_eq!((spy::objects_made(), held.to_vec::<u32>()?), (before, vec![100]));
        drop(held);
        device.trim();
        assert_eq!(device.usage().buffers, 0);
        Ok(())
    });
}

#[test]
fn a_replayed_command_buffer_can_use_mapped_tensors_between_its_runs() {
    in_app(Setup::Full, |app| {
        let (device, frame) = (app.adopt(&app.adoption_with_queue())?, Frame::new(app));
        let table = Tensor::from_slice(&device, &[10f32, 11.0, 12.0], &[3, 1])?;
        let (id, y) = (Tensor::mapped(&device, U32, &[1])?, Tensor::mapped(&device, F32, &[1, 1])?);
        let mut rec = device.record();
        ops::embedding(&mut rec, &id, &table, &y, &Default::default())?;
        let mut recording = frame.encode_unkept(rec, &EncodeOptions::default())?;
        frame.end();
        let mut run = |wanted: u32| {
            // SAFETY: `replay` waits for the command buffer.
            unsafe {
                recording.between_runs(|| id.write(&[wanted]))?;
                assert_refused(id.write(&[0u32]), &["between_runs"]);
                frame.replay();
                recording.between_runs(|| y.to_vec::<f32>())
            }
        };
        assert_eq!([run(2)?, run(0)?], [[12.0], [10.0]]);
        assert_refused(run(7), &["`ids`", "7"]);
        assert_eq!(run(1)?, [11.0]);
        // SAFETY: it has finished, and is not submitted again.
        unsafe { recording.retire() }
    });
}

#[test]
fn writing_submitting_waiting_and_reading_allocate_nothing() -> Result<()> {
    let device = Device::new(&device_options().validate(false))?;
    let tagger = Tagger::new(&device)?;
    let (id, y) = (Tensor::mapped(&device, U32, &[1])?, Tensor::mapped(&device, F32, &[1, WIDTH])?);
    let (state, mut rec) = (tagger.lstm.zero_state(1)?, device.record());
    let x = rec.scratch(F32, &[1, WIDTH])?;
    tagger.embedding.forward(&mut rec, &id, &x)?;
    tagger.lstm.call().input(&x).output(&y).state(&state).record(&mut rec)?;
    let (step, mut outputs) = (rec.finish()?, [[0f32; WIDTH]; 9]);
    // This frees what the loading left.
    device.wait_idle()?;
    let heap = allocation_counter::measure(|| {
        for (number, output) in (0u32..).zip(&mut outputs) {
            id.write(&[number]).unwrap();
            step.submit().unwrap().wait().unwrap();
            y.read(output).unwrap();
        }
    });
    assert_eq!(heap.count_total, 0);
    assert!(outputs[8][..] == y.to_vec::<f32>()? && outputs[8] != outputs[7]);
    assert_refused(y.read(&mut [0f32; 2]), &["read", "2 elements"]);
    Ok(())
}
