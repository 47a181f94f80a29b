//! The host's time to record and encode work, which a frame loop pays in every frame.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::Result;
use vkseq::ash::vk;
use vkseq::nn::{Embedding, Initialiser, Linear, Rnn, RnnSize};
use vkseq::ops::{self, Cell, LayerNorm, Recurrent};
use vkseq::{Capabilities, DType, Device, DeviceOptions, EncodeOptions, Recorder, Tensor};

const VOCABULARY: usize = 10_000;

pub fn report(options: DeviceOptions) -> Result<()> {
    let device = Device::new(&options.plan_like(Capabilities::described("h100")))?;
    for [batch, hidden, steps] in
        [[1, 128, 1], [1, 256, 1], [1, 512, 1], [64, 1024, 1], [64, 512, 100]]
    {
        let time = median(&device, 10_000, language_model(&device, batch, hidden, steps)?)?;
        println!(
            "{:<40}{:>10.1} us",
            format!("record.b{batch}.h{hidden}.t{steps}.l2"),
            time.as_secs_f64() * 1e6
        );
    }
    for count in [800, 8000] {
        let [x, y] = [(); 2].map(|()| Tensor::empty(&device, DType::F32, &[count, 64]));
        let (x, y) = (x?, y?);
        let parts = (0..count).map(|row| x.slice(0, row..=row)).collect::<Result<Vec<_>, _>>()?;
        let time = median(&device, 9, |rec| ops::concat(rec, &Vec::from_iter(&parts), &y, 0))?;
        println!("{:<40}{:>10.1} us", format!("record.concat.n{count}"), time.as_secs_f64() * 1e6);
    }
    Ok(())
}

/// An embedding, two LSTM layers, a norm and a head.
fn language_model(
    device: &Device,
    batch: usize,
    hidden: usize,
    steps: usize,
) -> Result<impl Fn(&mut Recorder) -> vkseq::Result<()>> {
    let random = &mut Initialiser::new(device, 0);
    let embedding = Embedding::new(random.uniform(&[VOCABULARY, hidden], 1.0)?);
    let lstm =
        Rnn::random(random, RnnSize::new(hidden, hidden).layers(2), Recurrent::new(Cell::Lstm))?;
    let (scale, shift) = (random.uniform(&[hidden], 1.0)?, random.uniform(&[hidden], 1.0)?);
    let (head, state) = (Linear::random(random, hidden, VOCABULARY)?, lstm.zero_state(batch)?);
    let ids = Tensor::zeros(device, DType::U32, &[steps, batch])?;
    let logits = Tensor::empty(device, DType::F32, &[steps, batch, VOCABULARY])?;
    Ok(move |rec: &mut Recorder| {
        let x = rec.scratch(DType::F32, &[steps, batch, hidden])?;
        let y = rec.scratch(DType::F32, x.shape())?;
        embedding.forward(rec, &ids, &x)?;
        lstm.call().input(&x).output(&y).state(&state).record(rec)?;
        ops::layer_norm(
            rec,
            &y,
            &y,
            &LayerNorm::default().weight(scale.value()).bias(shift.value()),
        )?;
        head.forward(rec, &y, &logits)
    })
}

/// From a new recorder to its retirement. Nothing is submitted.
fn median(
    device: &Device,
    count: usize,
    record: impl Fn(&mut Recorder) -> vkseq::Result<()>,
) -> Result<Duration> {
    let (raw, family) = (device.handles().device(), device.handles().queue_family());
    // SAFETY: the pool is this thread's and goes before the device. Its command buffer is recording
    // when it is encoded into, and never runs.
    unsafe {
        let pool = raw.create_command_pool(
            &vk::CommandPoolCreateInfo::default().queue_family_index(family),
            None,
        )?;
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        let commands = raw.allocate_command_buffers(&info)?[0];
        let sample = |_| -> Result<Duration> {
            raw.reset_command_pool(pool, Default::default())?;
            raw.begin_command_buffer(commands, &Default::default())?;
            let (start, mut rec) = (Instant::now(), device.record());
            record(&mut rec)?;
            rec.encode(commands, &EncodeOptions::default())?.retire()?;
            Ok(start.elapsed())
        };
        let samples = (0..count).map(sample).collect::<Result<Vec<_>>>();
        raw.destroy_command_pool(pool, None);
        let mut samples = samples?;
        samples.sort();
        Ok(samples[count / 2])
    }
}
