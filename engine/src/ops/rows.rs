//! The plan for kernels that reduce rows, as `rows/row.wgsl` describes them.

use vkseq_shaders::rows::softmax::WHOLE;

use crate::{Capabilities, DType, DeviceKind, Recorder, Result, Tensor};

/// The most quads of a row that a thread holds in a forward kernel.
pub(super) const MOST_QUADS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RowPlan {
    pub rows: usize,
    pub width: usize,
    pub team: usize,
    pub threads: usize,
    pub quads: usize,
    pub pieces: usize,
    pub lanes: Option<usize>,
}

impl RowPlan {
    pub fn new(device: &Capabilities, rows: usize, width: usize, most_quads: usize) -> Self {
        let row_quads = width.div_ceil(4).max(1);
        let (largest_team, most_quads) = if prefers_small_kernels(device, width) {
            (64, most_quads / 4)
        } else {
            (device.threads.min(512), most_quads)
        };
        // A subgroup reduces with no barrier, so a team outgrows it only for rows that need more.
        let one_run = row_quads.next_power_of_two().min(device.subgroup_size.unwrap_or(8));
        let team = row_quads
            .div_ceil(most_quads.min(2))
            .next_power_of_two()
            .max(one_run)
            .min(1 << largest_team.ilog2());
        let quads = row_quads.div_ceil(team).min(most_quads);
        let pieces = row_quads.div_ceil(team * quads);
        Self {
            rows,
            width,
            team,
            threads: team.max(128),
            quads,
            pieces,
            lanes: device.subgroup_size,
        }
    }

    /// One for each dispatch of a kernel with that many reductions.
    pub fn stages(&self, reductions: usize) -> std::ops::RangeInclusive<usize> {
        if self.pieces == 1 { WHOLE..=WHOLE } else { 0..=reductions }
    }

    pub fn partials(&self, rec: &mut Recorder, reductions: usize) -> Result<Tensor> {
        let pieces = if self.pieces == 1 { 0 } else { self.pieces };
        rec.scratch(DType::U32, &[reductions * self.rows * pieces, 2])
    }
}

/// A CPU driver takes many seconds to compile a large team that holds many quads, which only a very
/// long row repays.
pub(super) fn prefers_small_kernels(device: &Capabilities, width: usize) -> bool {
    device.kind == DeviceKind::Cpu && width <= 1 << 22
}

/// Dispatches every stage of a kernel that imports `rows/row.wgsl`, with a team for each of
/// `$teams` rows at a time.
macro_rules! dispatch_rows {
    ($rec:expr, $plan:expr, $teams:expr, $kernel:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let plan: $crate::ops::rows::RowPlan = $plan;
        let partials = &plan.partials($rec, $kernel::REDUCTIONS)?;
        plan.stages($kernel::REDUCTIONS).try_for_each(|stage| {
            let kernel = $kernel::Kernel {
                rows: plan.rows,
                width: plan.width,
                team: plan.team,
                threads: plan.threads,
                quads: plan.quads,
                pieces: plan.pieces,
                subgroups: plan.lanes.is_some(),
                lanes: plan.lanes.unwrap_or(1),
                stage,
                partials,
                $($field $(: $value)?),*
            };
            $rec.dispatch(kernel, $crate::record::Grid::items($teams * plan.pieces, plan.threads / plan.team))
        })
    }};
}
pub(super) use dispatch_rows;

/// A view with `axis` last and the others in their order.
pub(super) fn axis_last(tensor: &Tensor, axis: usize) -> Result<Tensor> {
    let others = (0..tensor.shape().len()).filter(|&other| other != axis);
    tensor.permute(&others.chain([axis]).collect::<Vec<_>>())
}
