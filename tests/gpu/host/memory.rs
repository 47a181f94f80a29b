//! Long runs hold no more than short ones: Vulkan objects, device memory and the heap.

use vkseq::DType::{F32, U32};
use vkseq::{Device, Result, Tensor, ops};

use super::app::{Setup, in_app};
use super::spy;

/// Enough for queues and tables to reach the size that the runs below need.
const SETTLING: usize = 256;
const AHEAD: usize = 32;

/// Runs `step` `count` times, with the host up to `AHEAD` steps ahead of the device.
fn assert_flat(device: &Device, count: usize, mut step: impl FnMut() -> Result<()>) {
    let mut run = |count: usize| {
        for done in 1..=count {
            step().unwrap();
            if done.is_multiple_of(AHEAD) || done == count {
                device.wait_idle().unwrap();
            }
        }
    };
    run(SETTLING);
    let settled = (device.usage(), spy::live_objects());
    let heap = allocation_counter::measure(|| run(count));
    assert_eq!((device.usage(), spy::live_objects()), settled);
    // How far the host gets ahead depends on timing, so a table may still grow. A leak would add
    // a block a step, or at least a word.
    assert!(heap.count_current < 16 && heap.bytes_current < 64 << 10, "{heap:?}");
}

#[test]
fn a_hundred_thousand_replays_make_nothing() {
    in_app(Setup::Unvalidated, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let (counter, mut rec) = (Tensor::mapped(&device, U32, &[1])?, device.record());
        ops::advance(&mut rec, &counter, 1, None)?;
        let program = rec.finish()?;
        let before = spy::objects_made();
        assert_flat(&device, 100_000, || program.submit().map(drop));
        assert_eq!(spy::objects_made(), before);
        assert_eq!(counter.to_vec::<u32>()?, [100_000 + SETTLING as u32]);
        Ok(())
    });
}

#[test]
fn ten_thousand_programs_dropped_while_they_run_leave_nothing() {
    in_app(Setup::Unvalidated, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let total = Tensor::zeros(&device, F32, &[1, 1])?;
        let table = Tensor::from_slice(&device, &[1f32], &[1, 1])?;
        assert_flat(&device, 10_000, || {
            let (ids, row) =
                (Tensor::mapped(&device, U32, &[1])?, Tensor::empty(&device, F32, &[1, 1])?);
            let mut rec = device.record();
            ops::embedding(&mut rec, &ids, &table, &row, &Default::default())?;
            ops::add(&mut rec, &total, &row, &total, Default::default())?;
            rec.finish()?.submit().map(drop)
        });
        assert_eq!(total.to_vec::<f32>()?, [(10_000 + SETTLING) as f32]);
        Ok(())
    });
}

#[test]
fn memory_of_finished_work_is_free_for_the_next_tensor() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        drop(Tensor::zeros(&device, F32, &[1 << 16])?);
        // SAFETY: no other thread uses the queue.
        unsafe { app.device.device_wait_idle() }.unwrap();
        let _next = Tensor::empty(&device, F32, &[1 << 16])?;
        assert_eq!(device.usage().bytes, 4 << 16);
        Ok(())
    });
}
