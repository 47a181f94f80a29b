use crate::{Capabilities, FastPath, Result};

/// How to choose and set up a [`Device`](crate::Device).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// An index into [`Device::list`](crate::Device::list), or a part of a name in any letter case.
    /// By default, the best kind of device. Adoption ignores it.
    pub device: Option<String>,
    /// Runs under core and synchronisation validation. A message becomes the error of the next
    /// wait, or of [`Device::close`](crate::Device::close). Adoption ignores it.
    pub validate: bool,
    /// Enables RenderDoc's layer, for [`Device::capture`](crate::Device::capture) in a program that
    /// was not started from RenderDoc. Adoption ignores it.
    pub renderdoc: bool,
    /// Gives the same bits on every run, by ruling out float atomics and the resident recurrence.
    pub deterministic: bool,
    /// Fast paths not to use.
    pub without: Vec<FastPath>,
    /// What [`Device::save_pipeline_cache`](crate::Device::save_pipeline_cache) gave in an earlier
    /// run. Data that is damaged or from another driver is ignored.
    pub pipeline_cache: Option<Vec<u8>>,
    /// Times every dispatch of every program, for [`Device::take_profile`](crate::Device::take_profile).
    /// Dispatches then never overlap, and a submission waits for its work.
    pub profile: bool,
}

setters!(DeviceOptions {
    validate: bool, renderdoc: bool, deterministic: bool, profile: bool;
    device: Option<String>, without: Vec<FastPath>, pipeline_cache: Option<Vec<u8>>
});

impl DeviceOptions {
    /// The index of the one among `devices` that these options ask for.
    pub fn choose(&self, devices: &[Capabilities]) -> Result<usize> {
        super::choice::choose(devices, self.device.as_deref())
    }

    /// What these options leave of a device's capabilities.
    pub fn restrict(&self, capabilities: Capabilities) -> Capabilities {
        let unordered = [FastPath::FloatAtomics, FastPath::Resident];
        let unordered = unordered.iter().filter(|_| self.deterministic);
        self.without.iter().chain(unordered).fold(capabilities, |left, &path| left.without(path))
    }
}
