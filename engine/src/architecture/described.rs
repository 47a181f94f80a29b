//! GPUs to plan for where they are not at hand.

use super::{Architecture, Polling};
use crate::{Capabilities, DeviceKind};

impl Capabilities {
    /// The names that [`described`](Self::described) knows.
    pub const DESCRIBED: &[&str] = &["h100", "radeon", "arc"];

    /// An NVIDIA H100, a Radeon RX 7900 XTX under RADV or an Arc A770 under ANV, for
    /// [`DeviceOptions::plan_like`](crate::DeviceOptions::plan_like) and for planners. The Arc has the
    /// cores that its driver does not tell, as it would after [tuning](crate::Device::tune).
    pub fn described(name: &str) -> Option<Self> {
        let h100 = Self {
            name: name.into(),
            kind: DeviceKind::Discrete,
            architecture: Architecture { polling: Polling::Volatile, ..Architecture::NVIDIA },
            binding_bytes: u32::MAX as usize,
            binding_alignment: 16,
            bindings: 32,
            buffer_bytes: u32::MAX as usize,
            threads: 1024,
            shared_bytes: 48 << 10,
            subgroup_size: Some(32),
            float_atomics: true,
            f16: true,
            cooperative_matrix: Some(16),
            cores: Some(132),
            resident: true,
            ..Self::default()
        };
        match name {
            "h100" => Some(h100),
            "radeon" => Some(Self {
                architecture: Architecture { polling: Polling::Volatile, ..Architecture::AMD },
                shared_bytes: 64 << 10,
                cores: Some(96),
                ..h100
            }),
            "arc" => Some(Self {
                architecture: Architecture::INTEL,
                shared_bytes: 64 << 10,
                subgroup_size: Some(8),
                cooperative_matrix: None,
                cores: Some(32),
                ..h100
            }),
            _ => None,
        }
    }
}
