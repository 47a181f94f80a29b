//! The handshake: what vkseq takes from an application, and what it refuses.

use vkseq::DType::{F16, F32};
use vkseq::ash::vk;
use vkseq::{Adoption, BufferRegion, DeviceFeatures, FastPath, Tensor, ops};
use vkseq_tests::assert_refused;

use super::app::{Setup, in_app};
use super::arena::Arena;

const OPTIONAL: [FastPath; 5] = [
    FastPath::FloatAtomics,
    FastPath::Subgroups,
    FastPath::CooperativeMatrix,
    FastPath::F16,
    FastPath::Resident,
];

#[test]
fn only_what_is_enabled_is_used() {
    in_app(Setup::Bare, |app| {
        let capabilities = app.adopt(&app.adoption())?.capabilities();
        assert_eq!(OPTIONAL.map(|path| capabilities.has(path)), [false; 5]);
        Ok(())
    });
}

#[test]
fn enabling_what_the_query_names_gives_every_fast_path() {
    let own = vkseq::Device::new(&vkseq_tests::device_options()).unwrap().capabilities();
    in_app(Setup::Full, |app| {
        assert_eq!(app.adopt(&app.adoption())?.capabilities(), own);
        Ok(())
    });
}

#[test]
fn a_feature_counts_as_enabled_only_with_all_its_bits() {
    let mut sixteen =
        vk::PhysicalDeviceVulkan12Features::default().shader_float16(true).timeline_semaphore(true);
    let mut subgroups = vk::PhysicalDeviceVulkan13Features::default()
        .subgroup_size_control(true)
        .compute_full_subgroups(true);
    let info = vk::DeviceCreateInfo::default().push_next(&mut sixteen).push_next(&mut subgroups);
    let mut expected = DeviceFeatures::required();
    expected.subgroup_size_control = true;
    // SAFETY: ash built the chain.
    assert_eq!(unsafe { DeviceFeatures::enabled_by(&info) }, expected);
}

#[test]
fn a_feature_of_vulkan_1_4_is_set_in_its_structure() {
    #[repr(C)]
    struct Vulkan14Features(vk::StructureType, *mut std::ffi::c_void, [vk::Bool32; 21]);
    let mut own = Vulkan14Features(vk::StructureType::from_raw(55), std::ptr::null_mut(), [0; 21]);
    let head = (&raw mut own).cast_const().cast();
    let mut wanted = DeviceFeatures::default();
    wanted.pipeline_robustness = true;
    let mut chain = wanted.chain();
    // SAFETY: the chain is `own`, which is laid out as in Vulkan's header.
    unsafe {
        let info = chain.attach(vk::DeviceCreateInfo { p_next: head, ..Default::default() });
        assert_eq!((info.p_next, DeviceFeatures::enabled_by(&info)), (head, wanted));
    }
    // Only hostImageCopy and pushDescriptor follow it.
    assert_eq!((own.2.iter().sum::<u32>(), &own.2[18..]), (1, &[1, 0, 0][..]));
}

#[test]
fn an_adoption_that_cannot_work_is_refused() {
    in_app(Setup::Bare, |app| {
        let with = |family, enabled| {
            Adoption::new(&app.entry, &app.instance, app.physical, &app.device, family, enabled)
        };
        assert_refused(
            app.adopt(&with(app.family, DeviceFeatures::default())),
            &["timelineSemaphore"],
        );
        assert_refused(app.adopt(&with(99, app.enabled)), &["queue family 99"]);
        let mut adoption = app.adoption();
        adoption.other_queue_families = vec![98];
        assert_refused(app.adopt(&adoption), &["queue family 98"]);
        Ok(())
    });
}

#[test]
fn without_a_queue_all_that_would_submit_says_so() {
    in_app(Setup::Bare, |app| {
        let device = app.adopt(&app.adoption())?;
        let x = Tensor::empty(&device, F32, &[2])?;
        assert_refused(device.run(|rec| ops::fill(rec, &x, 1f32)), &["without a queue"]);
        assert_refused(x.write(&[1f32, 2.0]), &["without a queue"]);
        assert_refused(x.to_vec::<f32>(), &["without a queue"]);
        drop(x);
        device.close()
    });
}

#[test]
fn a_region_that_cannot_hold_the_tensor_is_refused() {
    in_app(Setup::Bare, |app| {
        let (device, arena) = (app.adopt(&app.adoption())?, Arena::new(app, 64));
        assert_refused(arena.tensor_in(&device, 2..64, F32, &[1]), &["byte 2", "multiple of 4"]);
        assert_refused(arena.tensor_in(&device, 4..20, F32, &[5]), &["16 bytes", "needs 20"]);
        assert_refused(arena.tensor_in(&device, 2..6, F16, &[2]), &["4 bytes", "needs 6"]);
        let import = |buffer, offset, size| {
            // SAFETY: each of these regions is refused.
            unsafe { Tensor::import(&device, BufferRegion { buffer, offset, size }, F32, &[4]) }
        };
        assert_refused(import(vk::Buffer::null(), 0, 16), &["null"]);
        assert_refused(import(arena.buffer, u64::MAX - 3, 16), &["past the end"]);
        Ok(())
    });
}

#[test]
fn a_region_may_reach_to_the_end_of_its_buffer() {
    in_app(Setup::Bare, |app| {
        let (device, mut arena) = (app.adopt(&app.adoption_with_queue())?, Arena::new(app, 64));
        arena.write(14, &[1f32, 2.0]);
        let region = BufferRegion { buffer: arena.buffer, offset: 56, size: vk::WHOLE_SIZE };
        // SAFETY: the arena holds the tensor, and outlives it.
        let x = unsafe { Tensor::import(&device, region, F32, &[2])? };
        assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0]);
        Ok(())
    });
}
