//! Pipeline caches and warming up.

use std::cell::{Cell, RefCell};

use vkseq::DType::F32;
use vkseq::ash::{self, vk};

use vkseq::{Adoption, Device, DeviceOptions, EncodeOptions, Result, Tensor};

use super::app::{App, Setup, in_app};
use super::arena::Arena;
use super::commands::Frame;
use super::model::{LEN, Model, SHAPE, assert_output, wave};
use super::spy;

fn run_model(device: &Device) -> Result<()> {
    let values = wave(4, LEN);
    let (x, y) =
        (Tensor::from_slice(device, &values, &SHAPE)?, Tensor::empty(device, F32, &SHAPE)?);
    device.run(|rec| Model::new(rec)?.forward(rec, &x, &y))?;
    assert_output(&values, &y.to_vec()?);
    Ok(())
}

#[test]
fn after_a_warm_up_no_frame_compiles() {
    in_app(Setup::Full, |app| {
        let device = app.adopt(&app.adoption_with_queue())?;
        let model = device.run(Model::new)?;
        let record = |arena: &Arena<'_>, at| -> Result<_> {
            let mut rec = device.record();
            let (x, y) = (
                arena.tensor(&device, F32, at, &SHAPE)?,
                arena.tensor(&device, F32, at + 100, &SHAPE)?,
            );
            model.forward(&mut rec, &x, &y).map(|()| rec)
        };
        let counts = || ["vkCreateComputePipelines", "vkQueueSubmit"].map(spy::calls);
        let cold = counts();
        record(&Arena::new(app, 1024), 1)?.warm_up()?;
        let warm = counts();
        assert!(warm[0] > cold[0] && warm[1] == cold[1], "{cold:?} became {warm:?}");

        let (mut arena, mut frame) = (Arena::new(app, 1024), Frame::new(app));
        for at in [1, 33, 65] {
            let values = wave(at, LEN);
            arena.write(at, &values);
            frame.encode(record(&arena, at)?, &EncodeOptions::default())?;
            frame.run()?;
            assert_output(&values, &arena.read(at + 100, LEN));
        }
        assert_eq!(counts()[0], warm[0]);
        Ok(())
    });
}

thread_local! {
    static REAL: RefCell<Option<ash::DeviceFnV1_0>> = const { RefCell::new(None) };
    static FIRST_DATA: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static CACHE_USED: Cell<vk::PipelineCache> = const { Cell::new(vk::PipelineCache::null()) };
}

/// The application's device, noting the data that caches start from and the cache that is used.
fn noting_caches(app: &App) -> Adoption {
    unsafe extern "system" fn create_cache(
        device: vk::Device,
        info: *const vk::PipelineCacheCreateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>,
        cache: *mut vk::PipelineCache,
    ) -> vk::Result {
        let real = REAL.with_borrow(|real| real.as_ref().unwrap().create_pipeline_cache);
        // SAFETY: the arguments are those of a valid call.
        unsafe {
            let (data, size) = ((*info).p_initial_data.cast::<u8>(), (*info).initial_data_size);
            FIRST_DATA.set((0..size).map(|at| *data.add(at)).collect());
            real(device, info, allocator, cache)
        }
    }
    unsafe extern "system" fn create_pipelines(
        device: vk::Device,
        cache: vk::PipelineCache,
        count: u32,
        infos: *const vk::ComputePipelineCreateInfo<'_>,
        allocator: *const vk::AllocationCallbacks<'_>,
        pipelines: *mut vk::Pipeline,
    ) -> vk::Result {
        let real = REAL.with_borrow(|real| real.as_ref().unwrap().create_compute_pipelines);
        CACHE_USED.set(cache);
        // SAFETY: the arguments are those of a valid call.
        unsafe { real(device, cache, count, infos, allocator, pipelines) }
    }
    let mut functions = app.device.fp_v1_0().clone();
    REAL.set(Some(functions.clone()));
    functions.create_pipeline_cache = create_cache;
    functions.create_compute_pipelines = create_pipelines;
    app.adoption_through(functions)
}

#[test]
fn a_saved_cache_reaches_the_driver_and_a_damaged_one_does_not() {
    in_app(Setup::Full, |app| {
        let start = |saved: Option<Vec<u8>>| {
            let device = app
                .adopt_with(&noting_caches(app), &DeviceOptions::default().pipeline_cache(saved))?;
            run_model(&device)?;
            assert_ne!(CACHE_USED.take(), vk::PipelineCache::null());
            Ok::<_, vkseq::Error>((FIRST_DATA.take(), device.save_pipeline_cache()?))
        };
        let (_, saved) = start(None)?;
        let (given, _) = start(Some(saved.clone()))?;
        assert!(
            given.len() >= size_of::<vk::PipelineCacheHeaderVersionOne>()
                && saved.ends_with(&given)
        );

        let mut flipped = saved.clone();
        *flipped.last_mut().unwrap() ^= 1;
        for damaged in [flipped, saved[..saved.len() / 2].to_vec(), b"not a cache".to_vec(), vec![]]
        {
            assert_eq!(start(Some(damaged))?.0, b"");
        }
        Ok(())
    });
}

#[test]
fn the_applications_cache_is_used_and_left_alive() {
    in_app(Setup::Full, |app| {
        // SAFETY: the device is alive.
        let theirs =
            unsafe { app.device.create_pipeline_cache(&Default::default(), None) }.unwrap();
        let mut adoption = noting_caches(app);
        adoption.pipeline_cache = Some(theirs);
        let device = app.adopt(&adoption)?;
        run_model(&device)?;
        device.close()?;
        assert_eq!(CACHE_USED.take(), theirs);
        assert_eq!(["vkCreatePipelineCache", "vkDestroyPipelineCache"].map(spy::calls), [1, 0]);
        // SAFETY: vkseq is gone, so nothing uses it.
        unsafe { app.device.destroy_pipeline_cache(theirs, None) };
        Ok(())
    });
}
