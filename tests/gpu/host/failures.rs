//! What the driver can do to vkseq: refuse memory, refuse a submission, be slow, lose the device.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use vkseq::DType::{F32, U32};
use vkseq::ash::vk;
use vkseq::{
    Device, EncodeOptions, Error, Program, ProgramOptions, Result, SubmitOptions, Tensor, ops,
};
use vkseq_tests::assert_refused;

use super::app::{App, Setup, in_app};
use super::commands::{Frame, Semaphore};
use super::spy::{self, always, sabotaged};

/// Makes one of everything: tensors, staging, scratch, a fault record, pipelines, timestamps, a
/// program and a recording. `Frame`'s own calls are kept out of it.
fn use_everything(device: &Device, frame: &Frame<'_>) -> Result<()> {
    let table = Tensor::from_slice(device, &[1f32, 2.0, 3.0], &[3, 1])?;
    device.wait_idle()?;
    let (ids, y) =
        (Tensor::from_slice(device, &[2u32, 0], &[2])?, Tensor::empty(device, F32, &[2, 1])?);
    // Or it would depend on timing whether the program takes over the pools of an upload.
    device.wait_idle()?;
    let record = || {
        let mut rec = device.record();
        ops::embedding(&mut rec, &ids, &table, &y, &Default::default())?;
        ops::copy(&mut rec, &y.flip(0)?, &y).map(|()| rec)
    };
    let program = record()?.finish_with(&ProgramOptions::default().timed(true))?;
    program.submit()?.wait()?;
    program.gpu_time()?;
    assert_eq!(y.to_vec::<f32>()?, [1.0, 3.0]);
    device.save_pipeline_cache()?;
    let recording = frame.encode_unkept(record()?, &EncodeOptions::default())?;
    // SAFETY: the frame is never submitted.
    unsafe { recording.retire() }
}

/// Fails the first call, then the second, and so on, until a run gets through untouched.
fn fail_each_call_in_turn(app: &App, result: vk::Result) -> Result<BTreeSet<&'static str>> {
    let mut failed_calls = BTreeSet::new();
    for turn in 0.. {
        let (frame, failed) = (Frame::new(app), Rc::new(Cell::new(None)));
        let (at_rest, note, mut calls) = (spy::live_objects(), failed.clone(), 0..);
        let sabotage = move |call| {
            // How often a wait asks depends on timing, so it has a test of its own.
            let counts = !matches!(call, "vkGetSemaphoreCounterValue" | "vkWaitSemaphores");
            (counts && calls.next() == Some(turn)).then(|| note.set(Some(call))).map(|()| result)
        };
        let mut device = None;
        let outcome = sabotaged(sabotage, || {
            use_everything(device.insert(app.adopt(&app.adoption_with_queue())?), &frame)
        });
        let Some(call) = failed.get() else { return outcome.map(|()| failed_calls) };

        let sized = ["vkCreateBuffer", "vkAllocateMemory", "vkMapMemory", "vkBindBufferMemory"]
            .contains(&call);
        match outcome {
            Err(Error::OutOfMemory { bytes, .. }) => assert_eq!(bytes.is_some(), sized, "{call}"),
            other => panic!("turn {turn}, {call}: {other:?}"),
        }
        if let Some(device) = device {
            use_everything(&device, &Frame::new(app))?;
            device.close()?;
        }
        assert_eq!(spy::live_objects(), at_rest, "turn {turn}, {call}");
        failed_calls.insert(call);
    }
    unreachable!("a run makes a finite number of calls")
}

#[test]
fn running_out_of_device_memory_at_any_call_leaves_the_device_working() {
    in_app(Setup::Full, |app| {
        let failed = fail_each_call_in_turn(app, vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)?;
        let missed = Vec::from_iter(spy::fallible_calls().filter(|call| !failed.contains(call)));
        assert_eq!(missed, ["vkGetSemaphoreCounterValue", "vkWaitSemaphores"]);
        Ok(())
    });
}

#[test]
fn running_out_of_host_memory_at_any_call_leaves_the_device_working() {
    in_app(Setup::Unvalidated, |app| {
        let failed = fail_each_call_in_turn(app, vk::Result::ERROR_OUT_OF_HOST_MEMORY)?;
        assert!(failed.contains("vkAllocateMemory"));
        Ok(())
    });
}

#[test]
fn a_refused_allocation_gives_the_size_asked_for() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption())?;
        for result in [vk::Result::ERROR_OUT_OF_DEVICE_MEMORY, vk::Result::ERROR_TOO_MANY_OBJECTS] {
            let refused = sabotaged(always("vkAllocateMemory", result), || {
                Tensor::empty(&device, F32, &[1000, 1000])
            });
            assert_refused(refused, &["out of memory", "4000000 bytes"]);
        }
        device.close()
    });
}

/// A program that adds one to a counter.
fn counting(device: &Device) -> Result<(Program, Tensor)> {
    let (counter, mut rec) = (Tensor::mapped(device, U32, &[1])?, device.record());
    ops::advance(&mut rec, &counter, 1, None)?;
    Ok((rec.finish()?, counter))
}

/// Runs `work` while a submission of the program is held back, and then lets it go.
fn while_held<T>(
    app: &App,
    program: &Program,
    work: impl FnOnce(&vkseq::Ticket) -> T,
) -> Result<T> {
    let gate = Semaphore::new(app);
    // SAFETY: the semaphore is signalled below, and waits for the device before it goes.
    let ticket = program.submit_with(unsafe { SubmitOptions::default().wait(gate.at(1)) })?;
    let result = work(&ticket);
    gate.signal(1);
    Ok(result)
}

#[test]
fn a_failed_submission_runs_nothing_and_the_next_one_works() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let (program, counter) = counting(&device)?;
        program.submit()?;
        let refused =
            sabotaged(always("vkQueueSubmit", vk::Result::ERROR_UNKNOWN), || program.submit());
        assert_refused(refused, &["vkQueueSubmit failed with ERROR_UNKNOWN"]);
        assert_eq!(counter.to_vec::<u32>()?, [1]);
        program.submit()?.wait()?;
        assert_eq!(counter.to_vec::<u32>()?, [2]);
        Ok(())
    });
}

#[test]
fn a_wait_that_times_out_or_fails_can_be_repeated() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let (program, counter) = counting(&device)?;
        let (ticket, timed_out, failed) = while_held(app, &program, |ticket| {
            let timed_out = [0, 20].map(|time| ticket.wait_for(Duration::from_millis(time)));
            let failed = ["vkGetSemaphoreCounterValue", "vkWaitSemaphores"].map(|call| {
                sabotaged(always(call, vk::Result::ERROR_OUT_OF_HOST_MEMORY), || ticket.wait())
            });
            (ticket.clone(), timed_out, failed)
        })?;
        assert!(
            timed_out.iter().all(|wait| matches!(wait, Err(Error::Timeout(_)))),
            "{timed_out:?}"
        );
        assert!(
            failed.iter().all(|wait| matches!(wait, Err(Error::OutOfMemory { .. }))),
            "{failed:?}"
        );
        ticket.wait()?;
        assert_eq!(counter.to_vec::<u32>()?, [1]);
        Ok(())
    });
}

#[test]
fn a_fault_does_not_wait_for_later_replays() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let (table, y) =
            (Tensor::zeros(&device, F32, &[1, 1])?, Tensor::empty(&device, F32, &[1, 1])?);
        let mut rec = device.record();
        ops::embedding(
            &mut rec,
            &Tensor::from_slice(&device, &[7u32], &[1])?,
            &table,
            &y,
            &Default::default(),
        )?;
        let program = rec.finish()?;
        let first = program.submit()?;
        let early = while_held(app, &program, |_| first.wait_for(Duration::from_secs(60)))?;
        assert_refused(early, &["holds 7"]);
        assert_refused(device.wait_idle(), &["holds 7"]);
        Ok(())
    });
}

#[test]
fn a_lost_device_stays_lost_and_leaks_nothing() {
    let lost = vk::Result::ERROR_DEVICE_LOST;
    // After a loss, Vulkan also allows a wait to report success for work that never finished.
    let ways = [
        ("vkQueueSubmit", lost),
        ("vkGetSemaphoreCounterValue", lost),
        ("vkWaitSemaphores", lost),
        ("vkWaitSemaphores", vk::Result::SUCCESS),
    ];
    in_app(Setup::Full, |app| {
        for (call, result) in ways {
            let (frame, device) = (Frame::new(app), app.adopt(&app.adoption_with_queue())?);
            let (program, counter) = counting(&device)?;
            let first = while_held(app, &program, |_| {
                sabotaged(always(call, result), || program.submit()?.wait())
            })?;
            let later = [
                program.submit().map(drop),
                device.wait_idle(),
                counter.to_vec::<u32>().map(drop),
                Tensor::empty(&device, F32, &[1]).map(drop),
                device.record().finish().map(drop),
                frame.encode_unkept(device.record(), &EncodeOptions::default()).map(drop),
            ];
            drop((program, counter));
            for outcome in [first, device.close()].into_iter().chain(later) {
                assert!(matches!(outcome, Err(Error::DeviceLost)), "{call}: {outcome:?}");
            }
        }
        Ok(())
    });
}
