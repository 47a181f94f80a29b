//! A device for each test, which it must leave with no validation message, no fault and no buffer.
//!
//! Compiling takes most of a test's time on a CPU driver, so a device is handed on to the next test
//! with its pipelines. With `VKSEQ_TEST_SHARE=0` each test closes its own, which also finds leaked objects.

use std::env;
use std::sync::{LazyLock, Mutex};

use vkseq::{Capabilities, Device, DeviceKind, DeviceOptions, FastPath, Result};

use crate::Rig;

/// Devices that no test is using, each with its options as text.
static IDLE: Mutex<Vec<(String, Device)>> = Mutex::new(Vec::new());

/// The device that the environment names, under validation unless it says otherwise.
pub fn device_options() -> DeviceOptions {
    DeviceOptions::default()
        .device(env::var("VKSEQ_TEST_DEVICE").ok())
        .plan_like(
            env::var("VKSEQ_TEST_PLAN_LIKE")
                .ok()
                .map(|name| Capabilities::described(&name).expect("a described GPU")),
        )
        .validate(env::var("VKSEQ_TEST_VALIDATE").as_deref() != Ok("0"))
}

/// A large GPU, to plan for.
pub fn large_gpu() -> Capabilities {
    Capabilities::described("h100").expect("it is described")
}

/// Runs a test on a device with all its fast paths. An error fails it.
#[track_caller]
pub fn on_device(test: impl FnOnce(&Rig) -> Result<()>) {
    on_device_with(&device_options(), test);
}

/// Runs a test on a device with all its fast paths, and again without one.
#[track_caller]
pub fn with_and_without(path: FastPath, test: impl Fn(&Rig) -> Result<()>) {
    on_device(&test);
    println!("without {path:?}");
    on_device_with(&device_options().without([path]), &test);
}

/// Runs a test with bindings of 256 KiB, so that operations cut tensors of over 32,000 elements.
#[track_caller]
pub fn with_small_bindings(test: impl FnOnce(&Rig) -> Result<()>) {
    let mut small = device_options().plan_like.unwrap_or_else(|| real_device().clone());
    small.binding_bytes = 256 << 10;
    on_device_with(&device_options().plan_like(small), test);
}

/// Runs a test on a device whose options start from [`device_options`].
#[track_caller]
pub fn on_device_with(options: &DeviceOptions, test: impl FnOnce(&Rig) -> Result<()>) {
    let (key, idle) =
        (format!("{options:?}"), || IDLE.lock().expect("no test runs under the lock"));
    let used = idle().extract_if(.., |(other, _)| *other == key).next();
    let outcome = used.map_or_else(|| Device::new(options), |(_, device)| Ok(device));
    let outcome = outcome.and_then(|device| {
        let before = device.capabilities();
        Rig::new(&device).guarding(test)?;
        device.wait_idle()?;
        device.trim();
        assert_eq!(device.usage().buffers, 0, "buffers outlived the test");
        // A rescue changes what a device plans.
        if env::var("VKSEQ_TEST_SHARE").as_deref() == Ok("0") || device.capabilities() != before {
            return device.close();
        }
        idle().push((key, device));
        Ok(())
    });
    if let Err(error) = outcome {
        panic!("{error}");
    }
}

/// Whether the tests' driver runs on the host.
pub fn is_on_cpu() -> bool {
    real_device().kind == DeviceKind::Cpu
}

/// What the tests run on, whatever they plan for.
pub(crate) fn real_device() -> &'static Capabilities {
    static REAL: LazyLock<Capabilities> = LazyLock::new(|| {
        let options = device_options().validate(false).plan_like(None);
        Device::new(&options).expect("a device").capabilities()
    });
    &REAL
}
