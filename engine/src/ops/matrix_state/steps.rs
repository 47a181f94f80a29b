//! Records the form that takes a step at a time.

use vkseq_shaders::matrix_state::steps::{self, THREADS};
use vkseq_shaders::matrix_state::{key_gradients, one_step, step_gradients};

use super::MatrixSizes;
use super::block::{Block, Pass};
use super::inputs::has_many_registers;
use crate::record::Grid;
use crate::{Capabilities, Recorder, Result, Tensor};

pub(super) fn record(rec: &mut Recorder, block: &Block<'_>, pass: &Pass) -> Result<()> {
    let (device, MatrixSizes { key, value, .. }) = (rec.capabilities(), block.inputs.sizes);
    let (sizes, inputs, ends) = (block.sizes(), block.inputs(), block.ends(pass));
    let length_fault = block.length_fault();
    let keeps = pass.kept.is_some() || pass.all_states.is_some();
    let in_quads = block.vectors_of_keys().all(|keys| keys.is_aligned_to(4));
    if block.steps.len() == 1 && !keeps && ends.values_in_quads && in_quads {
        // Eight quads fill a line of the cache.
        let across = (device.threads.min(256) / (key / 4)).min(8).min(value / 4);
        let grid = Grid::groups(block.planes() * value.div_ceil(4 * across));
        let kernel = one_step::Kernel { sizes, inputs, ends, length_fault, across };
        return rec.launch(kernel, grid.flops(block.flops()));
    }
    let groups = |lane_group| block.planes() * value.div_ceil(2 * THREADS / lane_group);
    let quads = key.div_ceil(4).next_power_of_two();
    let most_own = if has_many_registers(device) { 4 } else { 2 };
    let narrow = quads.min(8).max(quads / most_own);
    // Wider lane groups spend more on their sums, but reach more cores.
    let is_wider = quads > narrow && groups(2 * narrow) <= device.cores.unwrap_or(0);
    let lane_group = if is_wider { 2 * narrow } else { narrow };
    let tile = tile(device, block, lane_group);
    let grid = Grid::groups(groups(lane_group)).in_series(block.steps.len().div_ceil(tile));
    let kernel = steps::Kernel {
        sizes,
        inputs,
        ends,
        length_fault,
        lane_group,
        tile,
        in_quads,
        subgroups: device.subgroup_size.is_some(),
        lanes: device.subgroup_size.unwrap_or(1),
        loads_ahead: has_many_registers(device),
        checkpoints: pass.kept.as_ref(),
        keeps_checkpoints: pass.kept.is_some(),
        states: pass.all_states.as_ref(),
        keeps_states: pass.all_states.is_some(),
    };
    rec.launch(kernel, grid.flops(block.flops()))
}

/// The steps whose inputs pass through shared memory together.
fn tile(device: &Capabilities, block: &Block<'_>, lane_group: usize) -> usize {
    let (key, vectors) = (block.inputs.sizes.key, block.vectors_of_keys().count());
    let quads = key.div_ceil(4).next_multiple_of(lane_group);
    // The quads that a thread has in flight.
    let most_fetched = if has_many_registers(device) { 8 } else { 5 };
    let fits = |&tile: &usize| {
        let of_step = 16 * vectors * quads + 8 * (THREADS + 2 * THREADS / lane_group) + 16;
        tile <= 2 * lane_group
            && vectors * (tile * quads).div_ceil(THREADS) <= most_fetched
            && tile * of_step + 16 * THREADS <= device.shared_bytes
    };
    [8, 4, 2].into_iter().find(fits).unwrap_or(1)
}

/// Of one chunk of one head, as `checkpoints.wgsl` lays them out.
pub(super) fn kept_floats(sizes: MatrixSizes, chunk: usize) -> usize {
    sizes.value.next_multiple_of(2) * (sizes.key + 2 * chunk)
}

pub(super) fn record_keys(
    rec: &mut Recorder,
    block: &Block<'_>,
    [kept, d_kept]: [&Tensor; 2],
    key_gradients: key_gradients::Arguments<&Tensor>,
) -> Result<()> {
    let (sizes, inputs) = (block.sizes(), block.inputs());
    let grid = Grid::items(block.records() * sizes.key_width, step_gradients::THREADS);
    rec.launch(
        step_gradients::Kernel { sizes, inputs, key_gradients, kept, d_kept },
        grid.flops(block.flops()),
    )
}
