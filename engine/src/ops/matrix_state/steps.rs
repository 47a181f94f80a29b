//! Records the form that takes a step at a time.

use vkseq_shaders::matrix_state::{keys, step_gradients, steps};

use super::MatrixSizes;
use super::block::{Block, Pass};
use super::inputs::has_many_registers;
use crate::record::Grid;
use crate::{Recorder, Result, Tensor};

const THREADS: usize = 128;

pub(super) fn record(rec: &mut Recorder, block: &Block<'_>, pass: &Pass) -> Result<()> {
    let (device, MatrixSizes { key, value, .. }) = (rec.capabilities(), block.inputs.sizes);
    let groups = |lane_group| block.planes() * value.div_ceil(2 * THREADS / lane_group);
    let quads = key.div_ceil(4).next_power_of_two();
    let most_own = if has_many_registers(device) { 4 } else { 2 };
    let narrow = quads.min(8).max(quads / most_own);
    // Wider lane groups spend more on their sums, but reach more cores.
    let is_wider = quads > narrow && groups(2 * narrow) <= device.cores.unwrap_or(0);
    let lane_group = if is_wider { 2 * narrow } else { narrow };
    let most_steps = if block.steps.len() == 1 { 1 } else { usize::MAX };
    let columns = block.columns(device, [THREADS / lane_group, lane_group], most_steps);
    let grid = Grid::groups(groups(lane_group)).in_series(block.steps.len().div_ceil(columns.tile));
    let kernel = steps::Kernel {
        sizes: block.sizes(),
        inputs: block.inputs(),
        ends: block.ends(pass),
        columns,
        loads_ahead: has_many_registers(device),
        checkpoints: pass.kept.as_ref(),
        keeps_checkpoints: pass.kept.is_some(),
        states: pass.all_states.as_ref(),
        keeps_states: pass.all_states.is_some(),
    };
    rec.launch(kernel, grid.flops(block.flops()))
}

/// Of one chunk of one head, as `checkpoints.wgsl` lays them out.
pub(super) fn kept_floats(sizes: MatrixSizes, chunk: usize) -> usize {
    sizes.value.next_multiple_of(2) * (sizes.key + 2 * chunk)
}

pub(super) fn record_keys(
    rec: &mut Recorder,
    block: &Block<'_>,
    [kept, d_kept]: [&Tensor; 2],
    keys: keys::Arguments<&Tensor>,
) -> Result<()> {
    let (sizes, inputs) = (block.sizes(), block.inputs());
    let grid = Grid::items(block.records() * sizes.key_width, step_gradients::THREADS);
    rec.launch(
        step_gradients::Kernel { sizes, inputs, keys, kept, d_kept },
        grid.flops(block.flops()),
    )
}
