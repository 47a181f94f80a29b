//! What safe Rust can do to vkseq: any order of drops, many threads, two devices, aliasing.

use std::any::Any;
use std::sync::Barrier;
use std::thread;

use vkseq::DType::{F32, U32};
use vkseq::{Device, Result, SubmitOptions, Tensor, ops};
use vkseq_tests::{assert_refused, device_options, on_device};

use super::app::{Setup, in_app};
use super::arena::Arena;
use super::commands::{Frame, Semaphore};
use super::kernel::{Affine, Kernel};
use super::model::{LEN, Model, SHAPE, assert_output, wave};

fn orders(count: usize) -> Vec<Vec<usize>> {
    let Some(last) = count.checked_sub(1) else { return vec![Vec::new()] };
    let insertions = |order: Vec<usize>| {
        (0..count).map(move |at| [&order[..at], &[last], &order[at..]].concat())
    };
    orders(last).into_iter().flat_map(insertions).collect()
}

/// The work is held back until only one thing is left, whose drop must wait for it.
#[test]
fn things_can_be_dropped_in_every_order_with_work_in_flight() {
    in_app(Setup::Full, |app| {
        let (arena, gate) = (Arena::new(app, 16), Semaphore::new(app));
        for (order, turn) in orders(5).into_iter().zip(1u32..) {
            let device = app.adopt(&app.adoption_with_queue())?;
            let (x, mut rec) = (Tensor::empty(&device, U32, &[2])?, device.record());
            let y = arena.tensor(&device, U32, 1, &[2])?;
            ops::upload(&mut rec, &[turn, 0], &x)?;
            ops::copy(&mut rec, &x.flip(0)?, &x)?;
            ops::copy(&mut rec, &x, &y)?;
            let program = rec.finish()?;
            // SAFETY: the semaphore is signalled below, and outlives the device.
            let ticket = program
                .submit_with(unsafe { SubmitOptions::default().wait(gate.at(turn.into())) })?;

            let things: [Box<dyn Any>; 5] =
                [Box::new(device), Box::new(x), Box::new(y), Box::new(program), Box::new(ticket)];
            let mut things = things.map(Some);
            order[1..].iter().for_each(|&thing| things[thing] = None);
            gate.signal(turn.into());
            drop(things);
            assert_eq!(arena.read::<u32>(1, 2), [0, turn], "{order:?}");
        }
        Ok(())
    });
}

#[test]
fn closing_a_device_that_is_still_held_says_so_and_harms_nothing() {
    let device = Device::new(&device_options()).unwrap();
    let x = Tensor::from_slice(&device, &[5u32], &[1]).unwrap();
    assert_refused(device.close(), &["cannot close", "1 tensors"]);
    assert_eq!(x.to_vec::<u32>().unwrap(), [5]);
    let last = x.device().clone();
    drop(x);
    last.close().unwrap();
}

fn on_eight_threads(work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let start = Barrier::new(8);
    thread::scope(|scope| {
        let (start, work) = (&start, &work);
        let threads = [0, 1, 2, 3, 4, 5, 6, 7].map(|thread| {
            scope.spawn(move || {
                start.wait();
                work(thread)
            })
        });
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn eight_threads_compile_record_and_submit_side_by_side() {
    on_device(|rig| {
        let device = &rig.device;
        let model = device.run(Model::new)?;
        on_eight_threads(|thread| {
            for round in 0..10 {
                let values = wave(10 * thread + round, LEN);
                let x = Tensor::from_slice(device, &values, &SHAPE)?.named("x");
                let y = Tensor::empty(device, F32, &SHAPE)?;
                device.run(|rec| model.forward(rec, &x, &y))?;
                assert_output(&values, &y.to_vec()?);
            }
            Ok(())
        })
    });
}

#[test]
fn eight_threads_share_programs_and_mapped_tensors() {
    on_device(|rig| {
        let device = &rig.device;
        let counters = [Tensor::mapped(device, U32, &[1])?, Tensor::mapped(device, U32, &[1])?];
        let programs = [[0, 1], [1, 0]].map(|order| {
            let mut rec = device.record();
            order.iter().try_for_each(|&at| ops::advance(&mut rec, &counters[at], 1, None))?;
            rec.finish()
        });
        let programs = programs.into_iter().collect::<Result<Vec<_>>>()?;
        on_eight_threads(|thread| {
            let mut seen = 0;
            for _ in 0..50 {
                programs[thread % 2].submit()?;
                let now = counters[thread / 4].clone().named("counter").to_vec::<u32>()?[0];
                assert!(now > std::mem::replace(&mut seen, now));
            }
            Ok(())
        })?;
        assert_eq!([counters[0].to_vec::<u32>()?, counters[1].to_vec()?], [[400], [400]]);
        Ok(())
    });
}

#[test]
fn two_devices_work_side_by_side_and_refuse_each_others_tensors() {
    on_device(|rig| {
        let (ours, other) = (&rig.device, Device::new(&device_options())?);
        let (x, foreign) =
            (Tensor::from_slice(ours, &[1f32], &[1])?, Tensor::from_slice(&other, &[2f32], &[1])?);
        let mut rec = ours.record();
        assert_refused(ops::copy(&mut rec, &foreign, &x), &["copy: `x` belongs to another device"]);
        assert_refused(ops::copy(&mut rec, &x, &foreign), &["`target` belongs to another device"]);
        let options = vkseq::ProgramOptions::default().scratch(foreign.clone());
        assert_refused(rec.finish_with(&options), &["`scratch` belongs to another device"]);
        drop(options);

        assert_eq!([x.to_vec::<f32>()?, foreign.to_vec()?], [[1.0], [2.0]]);
        drop(foreign);
        other.close()?;
        assert_eq!(x.to_vec::<f32>()?, [1.0]);
        Ok(())
    });
}

/// Two imports of one buffer are known to be the same memory.
#[test]
fn an_output_may_overlap_its_input_at_any_distance() {
    in_app(Setup::Full, |app| {
        let (device, mut arena) = (app.adopt(&app.adoption_with_queue())?, Arena::new(app, 1024));
        let (model, values) = (device.run(Model::new)?, wave(6, LEN));
        for at in [50 - LEN + 1, 49, 50, 51, 50 + LEN - 1] {
            let (x, y) =
                (arena.tensor(&device, F32, 50, &SHAPE)?, arena.tensor(&device, F32, at, &SHAPE)?);
            arena.write(50, &values);
            device.run(|rec| model.forward(rec, &x, &y))?;
            assert_output(&values, &arena.read(at, LEN));

            arena.write(50, &values);
            device.run(|rec| ops::add(rec, &x, &x, &y, Default::default()))?;
            assert_eq!(arena.read::<f32>(at, LEN), Vec::from_iter(values.iter().map(|x| 2.0 * x)));
        }
        Ok(())
    });
}

#[test]
fn two_outputs_may_not_overlap() {
    in_app(Setup::Full, |app| {
        let (device, arena) = (app.adopt(&app.adoption())?, Arena::new(app, 1024));
        let [x, d_a, d_b] = [0, 100, 103].map(|at| arena.tensor(&device, F32, at, &[4]).unwrap());
        let [d_a, d_b] = [&d_a, &d_b].map(ops::Gradient::Set);
        let refused =
            ops::mul_backward(&mut device.record(), &x, &x, &x, d_a, d_b, Default::default());
        assert_refused(refused, &["`d_b` overlaps the output `d_a`"]);
        Ok(())
    });
}

/// `.ci/checks/bounds` runs this first, to show that the layers are watching inside shaders.
#[test]
#[ignore = "reads out of bounds, which only GPU-assisted validation makes safe"]
fn gpu_assisted_validation_reports_a_read_out_of_bounds() {
    in_app(Setup::Bare, |app| {
        let arena = Arena::new(app, 64);
        let (kernel, mut frame) = (Kernel::new(app, &arena), Frame::new(app));
        let past_the_end = Affine { source: 16, destination: 0, count: 1, scale: 1.0, shift: 0.0 };
        kernel.dispatch(frame.commands, past_the_end);
        frame.run()?;
        let messages = app.take_messages();
        assert!(messages.iter().any(|text| text.contains("out of bounds")), "{messages:?}");
        Ok(())
    });
}
