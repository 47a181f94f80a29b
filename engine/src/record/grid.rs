/// The groups along one axis that every device can launch.
pub(super) const AXIS_GROUPS: usize = 65_535;

/// The workgroups of a dispatch, and what scheduling needs to know of their work.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Grid {
    pub(super) groups: [usize; 3],
    pub(super) is_folded: bool,
    pub(super) flops: Option<usize>,
    pub(super) residency: f32,
}

impl Grid {
    /// So many workgroups along each axis, up to 65,535. With none, nothing is dispatched.
    pub fn new(x: usize, y: usize, z: usize) -> Self {
        Self { groups: [x, y, z], is_folded: false, flops: None, residency: 0.0 }
    }

    /// `count` workgroups along x. Past 65,535 they are folded over x and y, with a few to spare.
    /// Only a kernel that numbers them with `flat_group` or `flat_thread` of `vkseq/launch` takes that.
    pub fn groups(count: usize) -> Self {
        let rows = count.div_ceil(AXIS_GROUPS).max(1);
        Self { is_folded: rows > 1, ..Self::new(count.div_ceil(rows), rows, 1) }
    }

    /// Enough [`groups`](Self::groups) for `count` items.
    pub fn items(count: usize, per_group: usize) -> Self {
        Self::groups(count.div_ceil(per_group.max(1)))
    }

    /// For a kernel whose time follows its arithmetic, not the bytes that it binds. Programs are cut
    /// into batches by this estimate.
    pub fn flops(self, flops: usize) -> Self {
        Self { flops: Some(flops), ..self }
    }

    /// For groups that wait for one another: the share of the device that they must have at once.
    pub(crate) fn resident(self, share: f32) -> Self {
        Self { residency: share, ..self }
    }
}
