use super::DeviceFeatures;
use crate::architecture::Scheduling;
use crate::{Architecture, FastPath};

/// The threads that keep a core busy while they wait for memory.
pub(crate) const BUSY_THREADS: usize = 1024;

/// What sort of processor a device is. The default device is the first of the best sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the host's memory, or a virtual one.
    Integrated,
    /// A driver that runs on the host, such as lavapipe.
    Cpu,
}

/// All that plans depend on: a device's limits, and the fast paths that it gets.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The device's name.
    pub name: String,
    /// The driver's name and version.
    pub driver: String,
    /// The sort of device.
    pub kind: DeviceKind,
    /// Its registers and costs.
    pub architecture: Architecture,
    /// The Vulkan version as major, minor and patch.
    pub vulkan: [u32; 3],
    /// The most bytes that one dispatch can bind of one tensor.
    pub binding_bytes: usize,
    /// The alignment of a bound range's start, in bytes. Tensors themselves need none.
    pub binding_alignment: usize,
    /// The most tensors that one dispatch can bind.
    pub bindings: usize,
    /// The most bytes in one tensor.
    pub buffer_bytes: usize,
    /// The most threads in a workgroup.
    pub threads: usize,
    /// The shared memory of a workgroup, in bytes.
    pub shared_bytes: usize,
    /// The size that subgroups are pinned to, where they are used.
    pub subgroup_size: Option<usize>,
    /// Whether gradients may use float atomics.
    pub float_atomics: bool,
    /// Whether kernels may compute in f16.
    pub f16: bool,
    /// The side of the square f16 cooperative matrices with f32 sums, where they are used.
    pub cooperative_matrix: Option<usize>,
    /// The number of cores, such as NVIDIA's multiprocessors and AMD's compute units, where the driver
    /// tells it or tuning has found it.
    pub cores: Option<usize>,
    /// Whether the resident recurrence may run. It is the default only where `cores` is known.
    pub resident: bool,
    /// The most loop turns that the driver lets one thread make, where it has such a cap.
    pub loop_turns: Option<usize>,
    pub(crate) resident_in_turn: bool,
}

/// The least that Vulkan guarantees, with NVIDIA's architecture. Change its fields to plan for a
/// device that is not here.
impl Default for Capabilities {
    fn default() -> Self {
        Self {
            name: "a described device".into(),
            driver: String::new(),
            kind: DeviceKind::Integrated,
            architecture: Architecture::NVIDIA,
            vulkan: [1, 2, 0],
            binding_bytes: 1 << 27,
            binding_alignment: 256,
            bindings: 4,
            buffer_bytes: 1 << 30,
            threads: 128,
            shared_bytes: 16 << 10,
            subgroup_size: None,
            float_atomics: false,
            f16: false,
            cooperative_matrix: None,
            cores: None,
            resident: false,
            loop_turns: None,
            resident_in_turn: false,
        }
    }
}

impl Capabilities {
    /// Whether plans may use a fast path.
    pub fn has(&self, path: FastPath) -> bool {
        match path {
            FastPath::FloatAtomics => self.float_atomics,
            FastPath::Subgroups => self.subgroup_size.is_some(),
            FastPath::CooperativeMatrix => self.cooperative_matrix.is_some(),
            FastPath::F16 => self.f16,
            FastPath::Resident => self.resident,
            _ => false,
        }
    }

    /// The same device without a fast path, and without those that are built on it.
    #[must_use]
    pub fn without(mut self, path: FastPath) -> Self {
        match path {
            FastPath::FloatAtomics => self.float_atomics = false,
            FastPath::Subgroups => self.subgroup_size = None,
            FastPath::CooperativeMatrix => self.cooperative_matrix = None,
            FastPath::F16 => self.f16 = false,
            FastPath::Resident => self.resident = false,
            _ => {}
        }
        self.resident &= self.subgroup_size.is_some();
        self.cooperative_matrix.take_if(|_| !self.f16 || self.subgroup_size.is_none());
        self
    }

    /// What plans count on where the driver does not tell.
    pub(crate) fn cores_or_guess(&self) -> usize {
        self.cores.unwrap_or(32).max(1)
    }

    /// About as many threads as keep the whole device busy.
    pub(crate) fn threads_to_fill(&self) -> usize {
        1 << (self.cores_or_guess() * BUSY_THREADS).ilog2()
    }

    /// Whether the resident recurrence may be chosen without being asked for.
    pub(crate) fn resides_by_default(&self) -> bool {
        self.resident && self.cores.is_some() && self.architecture.scheduling == Scheduling::Fair
    }

    /// The features that a device needs for these capabilities.
    pub(super) fn features(&self) -> DeviceFeatures {
        DeviceFeatures {
            subgroup_size_control: self.subgroup_size.is_some(),
            float_atomics: self.float_atomics,
            f16: self.f16,
            cooperative_matrix: self.cooperative_matrix.is_some(),
            ..DeviceFeatures::required()
        }
    }
}
