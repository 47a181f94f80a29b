//! Records `matrix_state/steps.wgsl`, which takes a step at a time.

use std::ops::Range;

use vkseq_shaders::matrix_state::{inputs, steps as kernel};

use super::MatrixSizes;
use super::inputs::{Inputs, has_many_registers, type_code};
use crate::kernel::operation::is_wide;
use crate::record::Grid;
use crate::{Capabilities, Recorder, Result, Tensor};

/// The dense tensors of a pass, besides its inputs. All but `d_y` and `y` are f32.
#[derive(Default)]
pub(super) struct Steps<'a> {
    /// With it the pass goes backward, and its states are gradients.
    pub d_y: Option<&'a Tensor>,
    pub y: Option<&'a Tensor>,
    /// Of `[batch, steps, heads, value, 2]`.
    pub sums: Option<&'a Tensor>,
    pub first: Option<&'a Tensor>,
    pub last: Option<&'a Tensor>,
    pub all_states: Option<&'a Tensor>,
    /// For the chunks of these steps alone.
    pub checkpoints: Option<&'a Tensor>,
}

impl Steps<'_> {
    pub fn record(&self, rec: &mut Recorder, inputs: &Inputs, steps: Range<usize>) -> Result<()> {
        let MatrixSizes { heads, key, value, .. } = inputs.sizes;
        let by_step = [self.d_y, self.y, self.sums, self.all_states];
        let by_row = [self.first, self.last, self.checkpoints];
        let (lane_group, tile) = tiling(rec.capabilities(), inputs);
        let lanes = rec.capabilities().subgroup_size;
        for part in inputs.parts(rec, &steps, &by_step, &by_row)? {
            let [d_y, y, sums, all_states] =
                by_step.map(|tensor| tensor.map(|tensor| part.of_steps(tensor)).transpose());
            let [first, last, checkpoints] =
                by_row.map(|tensor| tensor.map(|tensor| part.of_rows(tensor)).transpose());
            let (tensors, d_y, y, sums) = (inputs.of(&part)?, d_y?, y?, sums?);
            let (first, last, states) = (first?, last?, all_states?.or(checkpoints?));
            let x = d_y.as_ref().unwrap_or(&tensors.v);
            let vectors =
                tensors.listed().into_iter().flatten().filter(|input| input.shape().len() == 4);
            let kernel = kernel::Kernel {
                inputs: inputs.arguments(&part, &tensors),
                beta: tensors.beta.as_ref(),
                beta_type: type_code(tensors.beta.as_ref()),
                x,
                x_type: x.dtype().code(),
                y: y.as_ref(),
                y_type: type_code(y.as_ref()),
                sums: sums.as_ref(),
                first: first.as_ref(),
                last: last.as_ref(),
                states: states.as_ref(),
                keeps_all: self.all_states.is_some(),
                fault: inputs.fault.as_ref(),
                first_row: part.rows.start,
                backward: d_y.is_some(),
                in_quads: is_wide(key, vectors),
                tile,
                lane_group,
                subgroups: lanes.is_some(),
                lanes: lanes.unwrap_or(1),
            };
            let groups = part.rows.len() * heads * value.div_ceil(kernel::THREADS / lane_group);
            let grid = Grid::groups(groups).flops(inputs.flops(&part));
            rec.launch(kernel, grid.in_series(steps.len().div_ceil(tile)))?;
        }
        Ok(())
    }
}

/// The lanes that share a column of the state, and the steps of a tile.
fn tiling(device: &Capabilities, inputs: &Inputs) -> (usize, usize) {
    // A thread's quads of the state, and those of all vectors that it has in flight.
    let (most_own, most_fetched) = if has_many_registers(device) { (4, 8) } else { (2, 5) };
    let key_quads = inputs.sizes.key.div_ceil(4).next_power_of_two();
    let lane_group = key_quads.min(8).max(key_quads / most_own);
    let vectors = 2
        + usize::from(inputs.decay() == inputs::FOR_EACH_KEY)
        + 2 * usize::from(inputs.rule() == inputs::LOW_RANK);
    let fits = |&tile: &usize| {
        let bytes = tile * (16 * vectors * key_quads + 4 * kernel::THREADS / lane_group + 16);
        vectors * (tile * key_quads).div_ceil(kernel::THREADS) <= most_fetched
            && tile <= 4 * lane_group
            && bytes + 8 * kernel::THREADS <= device.shared_bytes
    };
    (lane_group, [16, 8, 4, 2].into_iter().find(fits).unwrap_or(1))
}
