//! Runs `wgsl/soft_cap.wgsl` between a linear layer and a softmax: in a program, and in a command
//! buffer of the application's. Any message of core or synchronisation validation fails it.

mod capping;

use anyhow::{Context, Result, ensure};
use capping::soft_cap;
use vkseq::ash::vk;
use vkseq::ops::{self, Linear, Softmax};
use vkseq::{DType, Device, DeviceOptions, EncodeOptions, Recorder, Tensor};

const CAP: f32 = 2.0;
const WEIGHTS: [f32; 3] = [-3.0, 1.0, 8.0];

fn main() -> Result<()> {
    let device = Device::new(&DeviceOptions::default().validate(true))?;
    run(&device)?;
    Ok(device.close()?)
}

fn run(device: &Device) -> Result<()> {
    let weight = Tensor::from_slice(device, &WEIGHTS, &[3, 1])?;
    let x = Tensor::mapped(device, DType::F32, &[1, 1])?;
    let y = Tensor::mapped(device, DType::F32, &[1, 3])?;
    let record = || -> vkseq::Result<Recorder> {
        let mut rec = device.record();
        let logits = rec.scratch(DType::F32, y.shape())?;
        ops::linear(&mut rec, &x, &weight, &logits, &Linear::default())?;
        soft_cap(&mut rec, &logits, &logits, CAP)?;
        ops::softmax(&mut rec, &logits, &y, &Softmax::default())?;
        Ok(rec)
    };

    let program = record()?.finish()?;
    for input in [1.0, -0.25] {
        x.write(&[input])?;
        program.submit()?.wait()?;
        check("in a program", input, &y.to_vec()?)?;
    }

    x.write(&[0.5f32])?;
    run_in_own_command_buffer(device, record()?)?;
    check("in a command buffer", 0.5, &y.to_vec()?)
}

fn run_in_own_command_buffer(device: &Device, rec: Recorder) -> Result<()> {
    let handles = device.handles();
    let (raw, queue) = (handles.device(), handles.queue.as_ref().context("there is no queue")?);
    // SAFETY: the pool is this thread's, the queue is locked, and the work is waited for before the
    // recording is retired and the pool destroyed.
    unsafe {
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(handles.queue_family());
        let pool = raw.create_command_pool(&info, None)?;
        let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
        let commands = raw.allocate_command_buffers(&info.command_buffer_count(1))?;
        raw.begin_command_buffer(commands[0], &Default::default())?;
        let recording = rec.encode(commands[0], &EncodeOptions::default())?;
        raw.end_command_buffer(commands[0])?;

        let (submit, mut ran) = ([vk::SubmitInfo::default().command_buffers(&commands)], Ok(()));
        queue.with(&mut |&mut queue| {
            ran = raw
                .queue_submit(queue, &submit, vk::Fence::null())
                .and_then(|()| raw.queue_wait_idle(queue));
        });
        ran?;
        raw.destroy_command_pool(pool, None);
        Ok(recording.retire()?)
    }
}

fn check(place: &str, input: f32, got: &[f32]) -> Result<()> {
    let powers = WEIGHTS.map(|weight| (CAP * (weight * input / CAP).tanh()).exp());
    let want = powers.map(|power| power / powers.iter().sum::<f32>());
    println!("{place}: {got:?}");
    ensure!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-5), "expected {want:?}");
    Ok(())
}
