use crate::{Architecture, Capabilities, FastPath, Result};

/// Plans count on a binding that holds what one workgroup works on.
const LEAST_BINDING_BYTES: usize = 256 << 10;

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
    /// What [`Tuning::to_bytes`](crate::Tuning::to_bytes) gave in an earlier run. One that is damaged or
    /// from another device or driver is set aside, with a [note](crate::Device::tuning_note).
    pub tuning: Option<Vec<u8>>,
    /// Times every dispatch of every program, for [`Device::take_profile`](crate::Device::take_profile).
    /// Dispatches then never overlap, and a submission waits for its work.
    pub profile: bool,
    /// Keeps what the driver tells of each pipeline, for [`Device::pipelines`](crate::Device::pipelines).
    pub statistics: bool,
    /// Plans as for another device, to try its plans here: with its kind, its cores, its architecture,
    /// and those of its limits that are lower. The fast paths stay this device's.
    pub plan_like: Option<Capabilities>,
    /// For tests on a CPU driver, whose workgroups take turns, so that the rescue would redo and hide all
    /// work of the resident path. That path then runs again for each longer prefix of its steps, and never waits.
    pub resident_in_turn: bool,
}

setters!(DeviceOptions {
    validate: bool, renderdoc: bool, deterministic: bool, profile: bool, statistics: bool, resident_in_turn: bool;
    device: Option<String>, without: Vec<FastPath>, pipeline_cache: Option<Vec<u8>>,
    tuning: Option<Vec<u8>>, plan_like: Option<Capabilities>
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

    pub(super) fn planned(&self, real: &Capabilities) -> Capabilities {
        let other = self.plan_like.as_ref().unwrap_or(real);
        // What is needed for right results stays.
        let exp_keeps_nan = real.architecture.exp_keeps_nan;
        let polling = other.architecture.polling.max(real.architecture.polling);
        Capabilities {
            kind: other.kind,
            architecture: Architecture { polling, exp_keeps_nan, ..other.architecture },
            cores: other.cores,
            binding_bytes: real.binding_bytes.min(other.binding_bytes.max(LEAST_BINDING_BYTES)),
            bindings: real.bindings.min(other.bindings),
            threads: real.threads.min(other.threads.max(1)),
            shared_bytes: real.shared_bytes.min(other.shared_bytes),
            resident_in_turn: self.resident_in_turn,
            ..real.clone()
        }
    }
}
