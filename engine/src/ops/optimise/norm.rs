//! Records the norm of many tensors: their sums of squares, and then the root of the total.

use vkseq_shaders::optimise::squares as kernel;

use crate::kernel::operation::is_wide;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// The partial sums of each dispatch come in multiples of this, so that their ranges need no barrier.
const ALIGNED_GROUPS: usize = 64;
const BINDINGS_FOR_SEVERAL: usize = kernel::MOST_TENSORS + 2;

/// All tensors are dense f32 and fit a binding.
pub(super) fn record(
    rec: &mut Recorder,
    tensors: &[Tensor],
    loss_scale: Option<&Tensor>,
    norm: &Tensor,
) -> Result<()> {
    let device = rec.capabilities();
    let lanes = device.subgroup_size;
    let lane_group = device.architecture.largest_lane_group.max(lanes.unwrap_or(1));
    let most = if device.bindings < BINDINGS_FOR_SEVERAL { 1 } else { kernel::MOST_TENSORS };
    let in_quads = |tensor: &Tensor| is_wide(tensor.len(), [tensor]);
    let (wide, narrow): (Vec<_>, Vec<_>) = tensors.iter().partition(|tensor| in_quads(tensor));
    let bunches = || wide.chunks(most).chain(narrow.chunks(most));
    let groups = |bunch: &[&Tensor]| {
        let wanted =
            bunch.iter().map(|tensor| tensor.len().div_ceil(4 * lane_group * kernel::IN_FLIGHT));
        let all: usize = wanted.map(|groups| groups.min(kernel::MOST_GROUPS)).sum();
        all.next_multiple_of(ALIGNED_GROUPS)
    };
    let partials = &rec.scratch(DType::F32, &[bunches().map(groups).sum()])?;

    let mut launch = |bunch: &[&Tensor], y: &Tensor, root| {
        let kernel = kernel::Kernel {
            x: std::array::from_fn(|slot| bunch.get(slot).copied()),
            count: std::array::from_fn(|slot| bunch.get(slot).map_or(0, |tensor| tensor.len())),
            several: bunch.len() > 1,
            wide: in_quads(bunch[0]),
            y,
            root,
            loss_scale: loss_scale.filter(|_| root),
            lane_group,
            subgroups: lanes.is_some(),
            lanes: lanes.unwrap_or(1),
        };
        rec.launch(kernel, Grid::groups(y.len()))
    };
    let mut start = 0;
    for bunch in bunches() {
        let end = start + groups(bunch);
        launch(bunch, &partials.slice(0, start..end)?, false)?;
        start = end;
    }
    launch(&[partials], norm, true)
}
