//! What plans know of a family of processors. This is data alone: planners never ask whose it is.

mod cost_model;
mod costs;
mod described;

pub(crate) use cost_model::{CostModel, ProductTile};
pub use costs::Costs;

/// What plans know of a family of processors besides the limits that Vulkan tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Architecture {
    /// The subgroup size that suits vkseq's kernels best. The nearest that the driver offers is used.
    pub lanes: usize,
    /// The 32-bit registers that a thread can have at that size, before it spills.
    pub registers: usize,
    /// The registers that the threads of a workgroup share.
    pub core_registers: usize,
    /// What things take.
    pub costs: Costs,
    pub(crate) overheads: Overheads,
    /// The loads that a thread should have under way, to hide their latency.
    pub(crate) loads_in_flight: usize,
    /// The most threads that should share one sum.
    pub(crate) largest_lane_group: usize,
    /// What the cache that all cores share keeps of data that they all read.
    pub(crate) cached_bytes: usize,
    /// Whether a long unrolled kernel takes seconds to compile, and gains little.
    pub(crate) compiles_slowly: bool,
    pub(crate) scheduling: Scheduling,
    pub(crate) polling: Polling,
    /// Whether `exp` is known to pass a NaN on, which Vulkan does not promise.
    pub(crate) exp_keeps_nan: bool,
}

/// The registers that a compiler takes besides those that hold a tile's weights and sums. Those of AMD
/// and Intel are upper bounds on what RADV and ANV 25.0 report for some hundreds of tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Overheads {
    /// Of any recurrent kernel, of a resident one, and of a resident one with several tiles.
    pub fixed: [usize; 3],
    /// For each vector that a thread receives, each cell that it finishes, and each vector that it multiplies.
    pub load: usize,
    pub cell: usize,
    pub read: usize,
    /// How many times its own size an f16 operand matrix takes.
    pub operand: usize,
    /// For each element of a product's k-tile that a thread gathers.
    pub gathered: usize,
    /// The most operand matrices that stay in registers from step to step.
    pub most_held: usize,
}

/// How workgroups share the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Scheduling {
    /// A few at a time, each to its end, and a dispatch after another. Waiting is no use.
    InTurn,
    /// Side by side, but one that waits may starve the one that it waits for.
    Unfair,
    /// All that have started make progress.
    Fair,
}

/// How a workgroup looks for what another has written in the same dispatch. Each is safe on more
/// drivers than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Polling {
    /// Volatile loads of 16 bytes. They race with the stores under Vulkan's memory model, so they are
    /// only for drivers on which they have been executed, or whose compiled code has been read.
    Volatile,
    /// Atomic loads and stores.
    Atomic,
    /// Atomics that also write, since the driver may serve an atomic load from a stale cache.
    ReadModifyWrite,
}

impl Architecture {
    pub(crate) const NVIDIA: Self = Self {
        lanes: 32,
        registers: 255,
        core_registers: 65_536,
        costs: Costs::H100,
        overheads: Overheads {
            fixed: [32; 3],
            load: 4,
            cell: 12,
            read: 0,
            operand: 1,
            gathered: 0,
            most_held: usize::MAX,
        },
        loads_in_flight: 8,
        largest_lane_group: 256,
        cached_bytes: 24 << 20,
        compiles_slowly: false,
        scheduling: Scheduling::Fair,
        polling: Polling::Atomic,
        exp_keeps_nan: true,
    };

    /// RDNA3's matrix units peak at 256 multiply-adds a cycle and core, where the H100's reach 800.
    pub(crate) const AMD: Self = Self {
        registers: 256,
        costs: Costs { matrix_product: 4 * Costs::H100.matrix_product, ..Costs::H100 },
        // RDNA3 holds each operand twice, and RADV gives each half a register of its own.
        overheads: Overheads {
            fixed: [44, 54, 64],
            load: 8,
            cell: 14,
            read: 0,
            operand: 4,
            gathered: 1,
            most_held: 8,
        },
        ..Self::NVIDIA
    };

    /// A subgroup has 128 registers as wide as the smallest size, so any larger size halves a thread's share.
    pub(crate) const INTEL: Self = Self {
        lanes: 8,
        registers: 128,
        // It has no scalar registers, so every address and count takes one.
        overheads: Overheads {
            fixed: [44, 64, 96],
            load: 6,
            cell: 4,
            read: 2,
            gathered: 3,
            ..Self::NVIDIA.overheads
        },
        polling: Polling::ReadModifyWrite,
        ..Self::NVIDIA
    };

    /// Apple's and ARM's GPUs are known to starve workgroups (Sorensen et al., OOPSLA 2021), and others may.
    pub(crate) const OTHER_GPU: Self = Self {
        registers: 128,
        core_registers: 32_768,
        scheduling: Scheduling::Unfair,
        exp_keeps_nan: false,
        ..Self::NVIDIA
    };

    pub(crate) const CPU: Self = Self {
        loads_in_flight: 1,
        largest_lane_group: 8,
        compiles_slowly: true,
        scheduling: Scheduling::InTurn,
        exp_keeps_nan: false,
        ..Self::NVIDIA
    };

    /// The registers that each thread of a workgroup can have.
    pub(crate) fn registers_of(&self, threads: usize) -> usize {
        // A core's four quarters each take whole subgroups.
        self.registers.min(self.core_registers / threads.next_multiple_of(4 * self.lanes.max(1)))
    }

    /// A core holds any groups of this many threads together, whatever their registers.
    pub(crate) fn threads_that_always_fit(&self) -> usize {
        self.core_registers / self.registers.next_power_of_two()
    }
}
