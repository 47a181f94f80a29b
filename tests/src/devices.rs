//! A device for each test, which must close with no validation message and no leak.

use std::env;

use vkseq::{Device, DeviceOptions, FastPath, Result};

use crate::Rig;

/// The device that the environment names, under validation unless it says otherwise.
pub fn device_options() -> DeviceOptions {
    DeviceOptions::default()
        .device(env::var("VKSEQ_TEST_DEVICE").ok())
        .validate(env::var("VKSEQ_TEST_VALIDATE").as_deref() != Ok("0"))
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

/// Runs a test on a device whose options start from [`device_options`].
#[track_caller]
pub fn on_device_with(options: &DeviceOptions, test: impl FnOnce(&Rig) -> Result<()>) {
    let outcome = Device::new(options).and_then(|device| {
        Rig::new(&device).guarding(test)?;
        device.wait_idle()?;
        assert_eq!(device.usage().buffers, 0, "buffers outlived the test");
        device.close()
    });
    if let Err(error) = outcome {
        panic!("{error}");
    }
}
