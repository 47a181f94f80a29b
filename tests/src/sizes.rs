//! Sizes at which kernels change their plan.

use vkseq::FastPath;

use crate::Rig;

/// Rows and widths that [small bindings](crate::with_small_bindings) cannot hold: many rows, a few
/// that fill a binding each, and some that are longer.
pub const PAST_A_BINDING: [[usize; 2]; 5] =
    [[700, 100], [3, 30_001], [2, 70_004], [1, 70_001], [35_001, 2]];

/// Short widths, then both sides of those at which a row outgrows a subgroup and a workgroup, and
/// one that is cut into many pieces.
pub fn row_widths(rig: &Rig) -> Vec<usize> {
    if !rig.is_on_cpu() {
        let edges = (6..=15).flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
        (1..=40).chain(edges).chain([3000, 10_000, 40_000]).collect()
    } else if rig.device.capabilities().has(FastPath::Subgroups) {
        (1..=4).chain(17..=32).chain([511, 512, 513, 40_001]).collect()
    } else {
        vec![3, 29, 2049]
    }
}
