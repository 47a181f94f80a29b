//! Recording into the application's command buffers.

use vkseq::DType::{F32, U8, U32};
use vkseq::{Device, EncodeOptions, Result, Tensor, ops};
use vkseq_tests::assert_refused;

use super::app::{App, Setup, in_app};
use super::arena::{Arena, POISON};
use super::commands::Frame;
use super::kernel::{Affine, Kernel};
use super::model::{LEN, Model, SHAPE, assert_output, wave};
use super::spy;

const IN_FLIGHT: usize = 3;

// Places in an arena, in elements. No tensor is aligned to more than its element.
const SOURCE: usize = 0;
const X: usize = 67;
const Y: usize = 133;
const RESULT: usize = 201;
const ARENA_BYTES: usize = 1024;

/// A frame in flight. Each of its two stages has a buffer of its own.
struct Slot<'a> {
    frame: Frame<'a>,
    stages: [(Kernel<'a>, Arena<'a>); 2],
    number: Option<usize>,
}

impl<'a> Slot<'a> {
    fn new(app: &'a App) -> Self {
        let stages = [0, 1].map(|stage| {
            let mut arena = Arena::new(app, ARENA_BYTES);
            arena.write(SOURCE, &wave(3 + stage, LEN));
            (Kernel::new(app, &arena), arena)
        });
        Self { frame: Frame::new(app), stages, number: None }
    }

    /// In each stage the application makes `x`, vkseq makes `y`, and the application negates it.
    fn record(
        &mut self,
        device: &Device,
        model: &Model,
        number: usize,
        options: &EncodeOptions,
    ) -> Result<()> {
        let frame = &mut self.frame;
        for (kernel, arena) in &self.stages {
            let make = Affine {
                source: SOURCE,
                destination: X,
                count: LEN,
                scale: 1.0,
                shift: shift(number),
            };
            kernel.dispatch(frame.commands, make);
            let mut rec = device.record();
            let [x, y] = [X, Y].map(|at| arena.tensor(device, F32, at, &SHAPE));
            model.forward(&mut rec, &x?, &y?)?;
            if options.own_barriers {
                frame.barrier();
            }
            frame.encode(rec, options)?;
            if options.own_barriers {
                frame.barrier();
            }
            let negate =
                Affine { source: Y, destination: RESULT, count: LEN, scale: -1.0, shift: 0.0 };
            kernel.dispatch(frame.commands, negate);
        }
        frame.barrier();
        frame.submit();
        self.number = Some(number);
        Ok(())
    }

    fn finish_and_check(&mut self) -> Result<()> {
        let Some(number) = self.number.take() else { return Ok(()) };
        self.frame.finish()?;
        for (_, arena) in &self.stages {
            let x =
                Vec::from_iter(arena.read::<f32>(SOURCE, LEN).iter().map(|x| x + shift(number)));
            assert_output(&x, &Vec::from_iter(arena.read::<f32>(RESULT, LEN).iter().map(|y| -y)));
            for gap in [LEN..X, X + LEN..Y, Y + LEN..RESULT, RESULT + LEN..ARENA_BYTES / 4] {
                assert!(
                    arena.bytes()[4 * gap.start..4 * gap.end].iter().all(|&byte| byte == POISON)
                );
            }
        }
        Ok(())
    }
}

fn shift(frame: usize) -> f32 {
    frame as f32 / 1024.0
}

fn load(app: &App, device: &Device) -> Result<Model> {
    let (mut frame, mut rec) = (Frame::new(app), device.record());
    let model = Model::new(&mut rec)?;
    frame.encode(rec, &EncodeOptions::default())?;
    frame.run().map(|()| model)
}

/// vkseq gets no queue. After the first frames nothing may be made, and nothing may pile up.
fn run_frames(
    app: &App,
    count: usize,
    options: impl FnOnce(&Device) -> Result<EncodeOptions>,
) -> Result<()> {
    let device = app.adopt(&app.adoption())?;
    let (model, options) = (load(app, &device)?, options(&device)?);
    let mut slots = [(); IN_FLIGHT].map(|()| Slot::new(app));
    let mut play = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            let slot = &mut slots[number % IN_FLIGHT];
            slot.finish_and_check().unwrap();
            slot.record(&device, &model, number, &options).unwrap();
        }
    };
    let held = || {
        let makers = [
            "vkAllocateMemory",
            "vkCreateBuffer",
            "vkCreateDescriptorPool",
            "vkCreateComputePipelines",
        ];
        (device.usage(), spy::live_objects(), makers.map(spy::calls))
    };
    play(0..3 * IN_FLIGHT);
    let settled = held();
    let heap = allocation_counter::measure(|| play(3 * IN_FLIGHT..count));
    assert_eq!(held(), settled);
    assert_eq!(heap.bytes_current, 0);

    slots.iter_mut().try_for_each(Slot::finish_and_check)?;
    drop((model, options));
    device.close()
}

#[test]
fn a_thousand_frames_are_right_silent_and_flat() {
    in_app(Setup::Full, |app| run_frames(app, 1000, |_| Ok(EncodeOptions::default())));
}

#[test]
fn a_thousand_frames_need_no_optional_feature_and_no_debug_utils() {
    in_app(Setup::Bare, |app| run_frames(app, 1000, |_| Ok(EncodeOptions::default())));
}

#[test]
fn compute_barriers_of_the_application_are_enough() {
    in_app(Setup::Full, |app| {
        run_frames(app, 20, |_| Ok(EncodeOptions::default().own_barriers(true)))
    });
}

#[test]
fn frames_in_flight_can_share_one_supplied_scratch() {
    in_app(Setup::Full, |app| {
        let arena = Arena::new(app, 1 << 20);
        run_frames(app, 20, |device| {
            Ok(EncodeOptions::default().scratch(arena.tensor(device, U8, 3, &[1 << 19])?))
        })
    });
}

/// Shows that the layers watch both ends, so that their silence in the other tests means something.
#[test]
fn leaving_out_a_barrier_at_either_end_is_reported() {
    in_app(Setup::Bare, |app| {
        let device = app.adopt(&app.adoption())?;
        let mut arena = Arena::new(app, ARENA_BYTES);
        arena.write(SOURCE, &[2f32]);
        let (kernel, mut frame) = (Kernel::new(app, &arena), Frame::new(app));
        let triple =
            |source, destination| Affine { source, destination, count: 1, scale: 3.0, shift: 0.0 };
        for [before, after] in [[true, true], [false, true], [true, false]] {
            kernel.dispatch(frame.commands, triple(SOURCE, X));
            before.then(|| frame.barrier());
            let mut rec = device.record();
            ops::copy(
                &mut rec,
                &arena.tensor(&device, F32, X, &[1])?,
                &arena.tensor(&device, F32, Y, &[1])?,
            )?;
            frame.encode(rec, &EncodeOptions::default().own_barriers(true))?;
            after.then(|| frame.barrier());
            kernel.dispatch(frame.commands, triple(Y, RESULT));
            frame.barrier();
            frame.run()?;

            let messages = app.take_messages();
            if before && after {
                assert_eq!((arena.read::<f32>(RESULT, 1), messages), (vec![18.0], vec![]));
            } else if app.validates {
                assert!(
                    messages.iter().any(|text| text.contains("HAZARD") || text.contains("hazard")),
                    "{messages:?}"
                );
            }
        }
        device.close()
    });
}

#[test]
fn supplied_scratch_of_the_size_asked_for_is_all_that_is_touched() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption())?;
        let model = load(app, &device)?;
        device.trim();
        let (mut arena, mut frame) = (Arena::new(app, 1 << 20), Frame::new(app));
        let values = wave(7, LEN);
        arena.write(X, &values);
        let (x, y) =
            (arena.tensor(&device, F32, X, &SHAPE)?, arena.tensor(&device, F32, Y, &SHAPE)?);
        let record = || {
            let mut rec = device.record();
            model.forward(&mut rec, &x, &y).map(|()| rec)
        };
        let (bytes, start) = (record()?.scratch_bytes(), ARENA_BYTES + 1);
        let scratch = |at, bytes| {
            Ok::<_, vkseq::Error>(EncodeOptions::default().scratch(arena.tensor(
                &device,
                U8,
                at,
                &[bytes],
            )?))
        };
        assert_refused(
            frame.encode(record()?, &scratch(start, 16)?),
            &["`scratch` has 16 bytes", &bytes.to_string()],
        );
        assert_refused(frame.encode(record()?, &scratch(4 * X, bytes)?), &["`scratch` overlaps"]);

        let before = device.usage().bytes;
        frame.encode(record()?, &scratch(start, bytes)?)?;
        // A resident recurrence has a slot in the fault record, which the host must reach.
        assert!(device.usage().bytes - before <= 256);
        frame.run()?;
        assert_output(&values, &arena.read(Y, LEN));
        let untouched = |bytes: &[u8]| bytes.iter().all(|&byte| byte == POISON);
        assert!(!untouched(&arena.bytes()[start..start + bytes]));
        assert!(
            untouched(&arena.bytes()[4 * (Y + LEN)..start])
                && untouched(&arena.bytes()[start + bytes..])
        );
        Ok(())
    });
}

#[test]
fn bytes_at_odd_offsets_leave_their_neighbours_alone() {
    in_app(Setup::Bare, |app| {
        let device = app.adopt(&app.adoption())?;
        let (mut arena, mut frame) = (Arena::new(app, 32), Frame::new(app));
        arena.write(1, &[1u8, 2, 3, 4, 5, 6]);
        let mut rec = device.record();
        let (x, y) = (arena.tensor(&device, U8, 1, &[6])?, arena.tensor(&device, U8, 25, &[6])?);
        ops::copy(&mut rec, &x.flip(0)?, &y)?;
        frame.encode(rec, &EncodeOptions::default())?;
        frame.run()?;
        assert_eq!(arena.bytes()[24..], [POISON, 6, 5, 4, 3, 2, 1, POISON]);
        Ok(())
    });
}

#[test]
fn retiring_returns_the_fault_of_that_frame_only() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption())?;
        let (mut arena, mut frame) = (Arena::new(app, ARENA_BYTES), Frame::new(app));
        arena.write(SOURCE, &[10f32, 20.0]);
        let mut look_up = |ids: [u32; 2]| {
            arena.write(X, &ids);
            let table = arena.tensor(&device, F32, SOURCE, &[2, 1])?;
            let (ids, y) =
                (arena.tensor(&device, U32, X, &[2])?, arena.tensor(&device, F32, Y, &[2, 1])?);
            let mut rec = device.record();
            ops::embedding(&mut rec, &ids, &table, &y, &Default::default())?;
            frame.encode(rec, &EncodeOptions::default())?;
            frame.run().map(|()| arena.read::<f32>(Y, 2))
        };
        assert_refused(look_up([1, 9]), &["embedding", "holds 9 at position 1"]);
        assert_eq!(look_up([1, 0])?, [20.0, 10.0]);
        Ok(())
    });
}

#[test]
fn the_fault_of_a_recording_that_was_never_retired_comes_from_closing() {
    in_app(Setup::Full, |app| {
        let (device, mut frame) = (app.adopt(&app.adoption())?, Frame::new(app));
        let mut rec = device.record();
        let (id, table) =
            (Tensor::empty(&device, U32, &[1])?, Tensor::empty(&device, F32, &[2, 1])?);
        ops::fill(&mut rec, &id, 9u32)?;
        ops::embedding(&mut rec, &id, &table, &table.slice(0, ..1)?, &Default::default())?;
        drop((frame.encode_unkept(rec, &EncodeOptions::default())?, id, table));
        frame.run()?;
        assert_refused(device.close(), &["holds 9"]);
        Ok(())
    });
}

#[test]
fn a_download_can_be_read_only_once_its_frame_is_retired() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption())?;
        let (x, mut frame) = (Tensor::empty(&device, U32, &[2])?, Frame::new(app));
        let mut rec = device.record();
        ops::upload(&mut rec, &[4u32, 5], &x)?;
        let copy = ops::download(&mut rec, &x)?;
        frame.encode(rec, &EncodeOptions::default())?;
        assert_refused(copy.to_vec::<u32>(), &["retired"]);
        frame.run()?;
        assert_eq!(copy.to_vec::<u32>()?, [4, 5]);
        Ok(())
    });
}

#[test]
fn a_recording_that_is_dropped_early_still_runs() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption())?;
        let (mut arena, mut frame) = (Arena::new(app, ARENA_BYTES), Frame::new(app));
        let values = wave(7, LEN);
        arena.write(X, &values);
        let mut rec = device.record();
        Model::new(&mut rec)?.forward(
            &mut rec,
            &arena.tensor(&device, F32, X, &SHAPE)?,
            &arena.tensor(&device, F32, Y, &SHAPE)?,
        )?;
        drop(frame.encode_unkept(rec, &EncodeOptions::default())?);
        device.trim();
        frame.run()?;
        assert_output(&values, &arena.read(Y, LEN));
        device.close()
    });
}

#[test]
fn many_recordings_a_frame_are_recycled_by_size_until_trimmed() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption())?;
        let (all, mut frame) = (Tensor::empty(&device, F32, &[1 << 16])?, Frame::new(app));
        let at_rest = device.usage().bytes;
        // Reversing in place needs scratch of the tensor's size.
        let mut play = || {
            for count in [1 << 16].into_iter().chain([64; 20]) {
                let (part, mut rec) = (all.slice(0, ..count)?, device.record());
                ops::copy(&mut rec, &part.flip(0)?, &part)?;
                frame.encode(rec, &EncodeOptions::default())?;
            }
            frame.run().map(|()| (device.usage().bytes, spy::calls("vkCreateBuffer")))
        };
        let first = play()?;
        assert!(first.0 >= 2 * at_rest);
        assert_eq!([play()?, play()?], [first; 2]);
        device.trim();
        assert_eq!(device.usage().bytes, at_rest);
        Ok(())
    });
}
