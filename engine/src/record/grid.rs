/// The groups along one axis that every device can launch.
pub(super) const AXIS_GROUPS: usize = 65_535;

/// The workgroups of a dispatch, and what scheduling needs to know of their work.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Grid {
    pub(super) groups: [usize; 3],
    pub(super) is_folded: bool,
    /// The items that each workgroup is to take, if that is how they were counted.
    pub(crate) items_per_group: Option<usize>,
    pub(super) flops: Option<usize>,
    /// A lower bound on the work, for a kernel that is no product but outlasts its bytes.
    pub(super) least_flops: usize,
    pub(super) serial_steps: usize,
    pub(super) residency: f32,
}

impl Grid {
    /// So many workgroups along each axis, up to 65,535. With none, nothing is dispatched.
    pub fn new(x: usize, y: usize, z: usize) -> Self {
        Self {
            groups: [x, y, z],
            is_folded: false,
            items_per_group: None,
            flops: None,
            least_flops: 0,
            serial_steps: 0,
            residency: 0.0,
        }
    }

    /// `count` workgroups along x. Past 65,535 they are folded over x and y, with a few to spare.
    /// Only a kernel that numbers them with `flat_group` or `flat_thread` of `vkseq/launch` takes that.
    pub fn groups(count: usize) -> Self {
        let rows = count.div_ceil(AXIS_GROUPS).max(1);
        Self { is_folded: rows > 1, ..Self::new(count.div_ceil(rows), rows, 1) }
    }

    /// Enough [`groups`](Self::groups) for `count` items, with a thread or more for each. A kernel with fewer
    /// threads than `per_group` is refused: if each of its threads takes several items, use `groups`.
    pub fn items(count: usize, per_group: usize) -> Self {
        Self { items_per_group: Some(per_group), ..Self::groups(count.div_ceil(per_group.max(1))) }
    }

    /// For a kernel whose time follows its arithmetic, not the bytes that it binds. Programs are cut
    /// into batches by this estimate.
    pub fn flops(self, flops: usize) -> Self {
        Self { flops: Some(flops), ..self }
    }

    /// For a kernel that may do far more than move its bytes.
    pub(crate) fn at_least(self, flops: usize) -> Self {
        Self { least_flops: flops, ..self }
    }

    /// For a kernel with so many steps that each wait for memory, however wide the device is.
    pub(crate) fn in_series(self, steps: usize) -> Self {
        Self { serial_steps: steps, ..self }
    }

    /// For groups that wait for one another: the share of the device that they must have at once.
    pub(crate) fn resident(self, share: f32) -> Self {
        Self { residency: share, ..self }
    }
}
