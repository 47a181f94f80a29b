//! Sizes at which kernels change their plan.

/// Every short width, then both sides of the sizes at which a row outgrows a subgroup and a
/// workgroup, and is cut into pieces.
pub fn row_widths() -> impl Iterator<Item = usize> {
    let edges = [128, 512, 16_384].into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
    (1..=36).chain(edges).chain([40_000])
}
