//! Records attention that fits one dispatch.

use vkseq_shaders::attention::{matrices, merge, result, rows, scores, tiled};

use super::Attention;
use super::plan::{Kernel, Plan, Sizes, TILE_LANES};
use crate::record::Grid;
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// Its tensors have rows of aligned quads, but for the mask, which has the shape of the scores.
pub struct Call<'a> {
    /// The queries, the keys and the values.
    pub inputs: [Tensor; 3],
    pub mask: Option<Tensor>,
    pub y: Tensor,
    pub options: Attention<'a>,
}

impl Call<'_> {
    fn sizes(&self) -> Sizes {
        let ([_, heads, queries, width], [batch, key_heads, keys, value_width]) =
            (self.inputs[0].sizes(), self.inputs[2].sizes());
        Sizes {
            planes: batch * key_heads,
            rows: heads / key_heads * queries,
            keys,
            quads: [width / 4, value_width / 4],
        }
    }

    pub fn record(&self, rec: &mut Recorder) -> Result<()> {
        let (sizes @ Sizes { planes, rows, keys, quads }, device) =
            (self.sizes(), rec.capabilities());
        let side = self.options.precision.matrix_side(device, &self.inputs.each_ref());
        let Plan { kernel, keys_per_split, splits, groups } = Plan::new(device, side, sizes);
        let (subgroups, lanes) =
            (device.subgroup_size.is_some(), device.subgroup_size.unwrap_or(1));
        let partial = (splits > 1)
            .then(|| rec.scratch(DType::F32, &[splits, planes, rows, 4 * (quads[1] + 1)]))
            .transpose()?;
        let (result, scores) =
            (self.result(rec.capabilities(), partial.as_ref()), self.scores(keys_per_split));
        let grid = Grid::groups(groups).flops(8 * planes * rows * keys * (quads[0] + quads[1]));
        match kernel {
            Kernel::Rows { threads, lane_group, in_flight } => rec.launch(
                rows::Kernel { result, scores, threads, lane_group, in_flight, subgroups, lanes },
                grid,
            )?,
            Kernel::Tiled { own_rows, own_keys } => rec.launch(
                tiled::Kernel {
                    result,
                    scores,
                    own_rows,
                    own_keys,
                    lane_group: TILE_LANES,
                    subgroups,
                    lanes,
                },
                grid,
            )?,
            Kernel::Matrices { side, key_blocks } => rec.launch(
                matrices::Kernel { result, scores, key_blocks, lanes, small_matrices: side == 8 },
                grid,
            )?,
        }
        if splits == 1 {
            return Ok(());
        }
        // Few results have many splits, and a thread would wait for each in turn.
        let lane_group = if splits > 8 { 8 } else { 1 };
        let result = self.result(rec.capabilities(), partial.as_ref());
        let grid = Grid::items(planes * rows * quads[1], merge::THREADS / lane_group);
        rec.launch(merge::Kernel { result, splits, lane_group, subgroups, lanes }, grid)
    }

    fn result<'t>(
        &'t self,
        device: &Capabilities,
        partial: Option<&'t Tensor>,
    ) -> result::Arguments<&'t Tensor> {
        let (Sizes { planes, rows, quads, .. }, y) = (self.sizes(), &self.y);
        result::Arguments {
            y,
            y_type: y.dtype().code(),
            y_strides: [y.strides()[0], y.strides()[1]],
            y_pitch: y.strides()[2],
            partial,
            planes,
            rows,
            key_heads: self.inputs[1].shape()[1],
            queries: y.shape()[2],
            value_quads: quads[1],
            blind: self.options.blind,
            exp_keeps_nan: device.architecture.exp_keeps_nan,
        }
    }

    fn scores(&self, keys_per_split: usize) -> scores::Arguments<&Tensor> {
        let ([q, k, v], mask) = (&self.inputs, self.mask.as_ref());
        let [q_strides, k_strides, v_strides] =
            [q, k, v].map(|input| [0, 1].map(|axis| input.strides()[axis] / 4));
        let [q_pitch, k_pitch, v_pitch] = [q, k, v].map(|input| input.strides()[2] / 4);
        let [q_is_half, k_is_half, v_is_half] = [q, k, v].map(|input| input.dtype() == DType::F16);
        let of_mask =
            |axes: [usize; 2]| axes.map(|axis| mask.map_or(0, |mask| mask.strides()[axis]));
        scores::Arguments {
            q,
            q_strides,
            q_pitch,
            q_is_half,
            k,
            k_strides,
            k_pitch,
            k_is_half,
            v,
            v_strides,
            v_pitch,
            v_is_half,
            mask,
            has_mask: mask.is_some(),
            mask_type: mask.map_or(DType::F32, Tensor::dtype).code(),
            mask_strides: of_mask([0, 1]),
            mask_steps: of_mask([2, 3]),
            key_quads: q.shape()[3] / 4,
            keys: k.shape()[2],
            keys_per_split,
            causal: self.options.causal,
            past: self.options.past.min(k.shape()[2]),
            scale: self.options.scale.unwrap_or(1.0),
        }
    }
}
