//! The application's queue, semaphores and allocator in vkseq's hands, and vkseq's buffers in its.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use vkseq::DType::F32;
use vkseq::ash::vk;
use vkseq::{Error, Lock, ProgramOptions, SubmitOptions, Tensor, ops};

use super::app::{Setup, in_app};
use super::arena::Arena;
use super::commands::{Frame, Semaphore};
use super::kernel::{Affine, Kernel};
use super::model::{LEN, Model, SHAPE, assert_output, wave};
use super::spy;

#[test]
fn a_program_runs_between_two_points_of_the_applications_semaphore() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let (mut arena, semaphore) = (Arena::new(app, 1024), Semaphore::new(app));
        let (kernel, mut frame) = (Kernel::new(app, &arena), Frame::new(app));
        let mut rec = device.record();
        let (x, y) =
            (arena.tensor(&device, F32, 1, &SHAPE)?, arena.tensor(&device, F32, 101, &SHAPE)?);
        Model::new(&mut rec)?.forward(&mut rec, &x, &y)?;
        let program = rec.finish_with(&ProgramOptions::default().batch_time(Duration::ZERO))?;
        assert!(program.batches() >= 3);

        // SAFETY: the semaphore outlives the submission, and its values rise.
        let between =
            unsafe { SubmitOptions::default().wait(semaphore.at(1)).signal(semaphore.at(2)) };
        let ticket = program.submit_with(between)?;
        let negate = Affine { source: 101, destination: 201, count: LEN, scale: -1.0, shift: 0.0 };
        kernel.dispatch(frame.commands, negate);
        frame.barrier();
        frame.submit_between(Some(semaphore.at(2)), Some(semaphore.at(3)));

        let early = (ticket.wait_for(Duration::from_millis(50)), semaphore.value());
        let values = wave(5, LEN);
        arena.write(1, &values);
        semaphore.signal(1);
        assert!(matches!(early, (Err(Error::Timeout(_)), 0)), "{early:?}");
        semaphore.wait(3);
        assert_output(&values, &Vec::from_iter(arena.read::<f32>(201, LEN).iter().map(|y| -y)));
        frame.finish()?;
        ticket.wait()
    });
}

#[test]
fn a_batch_waits_only_for_work_that_is_unfinished() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let (gate, counter) = (Semaphore::new(app), Tensor::from_slice(&device, &[0u32], &[1])?);
        let mut rec = device.record();
        (0..2).try_for_each(|_| ops::advance(&mut rec, &counter, 1, None))?;
        let program = rec.finish_with(&ProgramOptions::default().batch_time(Duration::ZERO))?;
        device.wait_idle()?;

        program.submit()?.wait()?;
        let when_idle = spy::waits();
        // SAFETY: the semaphore is signalled below, and waits for the device before it goes.
        program.submit_with(unsafe { SubmitOptions::default().wait(gate.at(1)) })?;
        let at_the_gate = spy::waits();
        let behind_it = program.submit().map(|_| spy::waits());
        gate.signal(1);
        assert_eq!([when_idle, at_the_gate, behind_it?], [[0, 1], [1, 1], [1, 1]]);
        assert_eq!(counter.to_vec::<u32>()?, [6]);
        Ok(())
    });
}

/// An application's lock that is not a plain mutex.
struct Counted<T>(Arc<Mutex<T>>, AtomicUsize);

impl<T: Send> Lock<T> for Counted<T> {
    fn with(&self, work: &mut dyn FnMut(&mut T)) {
        self.1.fetch_add(1, Ordering::Relaxed);
        work(&mut self.0.lock().unwrap());
    }
}

#[test]
fn every_submission_takes_the_applications_lock() {
    in_app(Setup::Full, |app| {
        let lock = Arc::new(Counted(app.queue.clone(), AtomicUsize::new(0)));
        let mut adoption = app.adoption();
        adoption.queue = Some(lock.clone());
        let device = app.adopt(&adoption)?;
        assert_eq!(Tensor::from_slice(&device, &[3f32], &[1])?.to_vec::<f32>()?, [3.0]);
        assert_eq!([lock.1.load(Ordering::Relaxed), spy::calls("vkQueueSubmit")], [2, 2]);
        device.close()
    });
}

#[test]
fn all_memory_comes_from_a_shared_allocator_and_goes_back() {
    in_app(Setup::Full, |app| {
        let mut adoption = app.adoption_with_queue();
        adoption.allocator = Some(app.allocator.clone());
        let device = app.adopt(&adoption)?;
        let report = || app.allocator.lock().unwrap().generate_report();
        let _their_own = Arena::new(app, 64);
        let x = Tensor::from_slice(&device, &[1f32, 2.0], &[2])?;
        assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0]);
        assert_eq!(
            report().allocations.len(),
            3,
            "with the buffer that waits for the next transfer"
        );
        device.trim();
        assert_eq!(report().allocations.len(), 2);
        assert_eq!(report().blocks.len() as isize, spy::live_objects()["vkAllocateMemory"]);
        drop(x);
        device.close()?;
        assert_eq!(report().allocations.len(), 1);
        Ok(())
    });
}

/// On a device with one family, such as lavapipe, the reader runs on that one.
#[test]
fn another_queue_family_reads_a_tensor_after_its_ticket() {
    in_app(Setup::Full, |app| {
        let family = app.other_family.unwrap_or(app.family);
        let mut adoption = app.adoption_with_queue();
        adoption.other_queue_families = vec![family];
        let device = app.adopt(&adoption)?;
        let arena = Arena::with_usage(app, 64, vk::BufferUsageFlags::TRANSFER_DST);
        let (x, mut rec) = (Tensor::empty(&device, F32, &[2, 3])?, device.record());
        ops::upload(&mut rec, &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &x)?;
        let ticket = rec.finish()?.submit()?;

        let (mut frame, row) = (Frame::on_family(app, family), x.select(0, 1)?.region());
        let copy = vk::BufferCopy { src_offset: row.offset, dst_offset: 0, size: row.size };
        // SAFETY: the command buffer is recording, and both buffers hold the range.
        unsafe { app.device.cmd_copy_buffer(frame.commands, row.buffer, arena.buffer, &[copy]) };
        let to_host = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
            .dst_access_mask(vk::AccessFlags::HOST_READ);
        frame.barrier_between(
            vk::PipelineStageFlags::TRANSFER,
            vk::PipelineStageFlags::HOST,
            to_host,
        );
        frame.submit_between(Some(ticket.point()), None);
        frame.finish()?;
        assert_eq!(arena.read::<f32>(0, 3), [4.0, 5.0, 6.0]);
        Ok(())
    });
}

thread_local! {
    static CREATE_BUFFER: Cell<Option<vk::PFN_vkCreateBuffer>> = const { Cell::new(None) };
    static ASKED: RefCell<Vec<(vk::SharingMode, Vec<u32>, vk::BufferUsageFlags)>> = const { RefCell::new(Vec::new()) };
}

/// Three families that can compute, on any device.
unsafe extern "system" fn three_families(
    _: vk::PhysicalDevice,
    count: *mut u32,
    families: *mut vk::QueueFamilyProperties,
) {
    let family = vk::QueueFamilyProperties::default().queue_flags(vk::QueueFlags::COMPUTE);
    // SAFETY: ash asks for the count, and then passes room for that many.
    unsafe {
        *count = 3;
        if !families.is_null() {
            families.cast::<[_; 3]>().write([family; 3]);
        }
    }
}

/// Notes how a buffer was to be shared, and makes it for the families that really exist.
unsafe extern "system" fn note_sharing(
    device: vk::Device,
    info: *const vk::BufferCreateInfo<'_>,
    allocator: *const vk::AllocationCallbacks<'_>,
    buffer: *mut vk::Buffer,
) -> vk::Result {
    // SAFETY: the arguments are those of a valid call.
    unsafe {
        let info = *info;
        let families = (0..info.queue_family_index_count as usize)
            .map(|at| *info.p_queue_family_indices.add(at));
        ASKED.with_borrow_mut(|asked| {
            asked.push((info.sharing_mode, families.collect(), info.usage))
        });
        CREATE_BUFFER.get().unwrap()(
            device,
            &info.sharing_mode(vk::SharingMode::EXCLUSIVE),
            allocator,
            buffer,
        )
    }
}

#[test]
fn buffers_are_made_for_the_families_and_the_usage_that_the_application_names() {
    in_app(Setup::Bare, |app| {
        let (mut instance_1_0, mut device_1_0) =
            (app.instance.fp_v1_0().clone(), app.device.fp_v1_0().clone());
        instance_1_0.get_physical_device_queue_family_properties = three_families;
        CREATE_BUFFER.set(Some(std::mem::replace(&mut device_1_0.create_buffer, note_sharing)));
        let mut adoption = app.adoption_through_both(instance_1_0, device_1_0);
        Tensor::empty(&app.adopt(&adoption)?, F32, &[1])?;
        adoption.other_queue_families = vec![2, app.family, 2];
        adoption.buffer_usage = vk::BufferUsageFlags::VERTEX_BUFFER;
        Tensor::empty(&app.adopt(&adoption)?, F32, &[1])?;

        use vk::BufferUsageFlags as Usage;
        let usage = Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let alone = (vk::SharingMode::EXCLUSIVE, vec![], usage);
        let shared =
            (vk::SharingMode::CONCURRENT, vec![app.family, 2], usage | Usage::VERTEX_BUFFER);
        assert_eq!(ASKED.take(), [alone, shared]);
        Ok(())
    });
}

/// Only validation can tell, since a CPU driver runs commands in turn.
#[test]
fn commands_on_a_queue_of_vkseqs_need_no_barrier_after_a_program() {
    let test = |rig: &vkseq_tests::Rig, is_made_late: bool| {
        let [early, late, copies] =
            [1, 1, 2].map(|length| Tensor::empty(&rig.device, F32, &[length]).unwrap());
        let filling = |tensor, value: f32| {
            let mut rec = rig.device.record();
            ops::fill(&mut rec, tensor, value).and_then(|()| rec.finish())
        };
        let made_early = filling(&late, 2.0)?;
        filling(&early, 1.0)?.submit()?;
        let handles = rig.device.handles();
        if is_made_late { filling(&late, 2.0)? } else { made_early }.submit()?;
        let (raw, queue) = (handles.device(), handles.queue.as_ref().unwrap());
        // SAFETY: the pool is this thread's, the queue is locked, and the copies have run before the pool goes.
        unsafe {
            let info =
                vk::CommandPoolCreateInfo::default().queue_family_index(handles.queue_family());
            let pool = raw.create_command_pool(&info, None).unwrap();
            let info = vk::CommandBufferAllocateInfo::default().command_pool(pool);
            let commands = raw.allocate_command_buffers(&info.command_buffer_count(1)).unwrap();
            raw.begin_command_buffer(commands[0], &Default::default()).unwrap();
            for (place, tensor) in [&early, &late].into_iter().enumerate() {
                let (from, to) = (tensor.region(), copies.select(0, place)?.region());
                let copy =
                    vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: 4 };
                raw.cmd_copy_buffer(commands[0], from.buffer, to.buffer, &[copy]);
            }
            raw.end_command_buffer(commands[0]).unwrap();
            let submit = [vk::SubmitInfo::default().command_buffers(&commands)];
            queue.with(&mut |&mut queue| {
                raw.queue_submit(queue, &submit, vk::Fence::null()).unwrap();
                raw.queue_wait_idle(queue).unwrap();
            });
            raw.destroy_command_pool(pool, None);
        }
        assert_eq!(copies.to_vec::<f32>()?, [1.0, 2.0]);
        Ok(())
    };
    for is_made_late in [false, true] {
        vkseq_tests::on_device_with(&vkseq_tests::device_options(), |rig| test(rig, is_made_late));
    }
}
