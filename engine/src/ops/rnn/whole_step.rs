//! One step of inference on a few rows, as a single dispatch a layer.

use vkseq_shaders::rnn::whole_step as kernel;

use super::cell::arithmetic;
use super::forward::{Parts, of_sweep};
use super::packing::with_dense_vectors;
use super::{CellWeights, Recurrent, RecurrentShape};
use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::ops::matmul::in_vectors;
use crate::record::Grid;
use crate::{Capabilities, DType, Result, Tensor};

/// One core reads this many weights in about the time that a copy of the state takes.
const FEW_WEIGHTS: usize = 200_000;
/// Each row reads all the weights for itself. Any device takes this many rows of few weights,
const FEW_ROWS: usize = 16;
/// this many of more,
const FEWEST_ROWS: usize = 2;
/// and as many as leave each core this many reads, which take as long as a second dispatch.
const MOST_READS: usize = 1 << 17;
/// A gate of fewer columns takes as long as one of so many.
const FEWEST_COLUMNS: usize = 512;
/// Of the input and the hidden state together. They fit any device's shared memory.
const MOST_COLUMNS: usize = 2048;

pub(super) fn suits(
    device: &Capabilities,
    shape: &RecurrentShape,
    options: &Recurrent<'_>,
) -> bool {
    let is_plain = !options.bidirectional && options.lengths.is_none() && options.dropout.is_none();
    let is_one_stage = options.cell.description().stages.len() == 1
        && shape.projection.is_none()
        && !options.norm_hidden;
    let reads =
        shape.batch * options.cell.gates() * shape.hidden * columns(shape).max(FEWEST_COLUMNS);
    let on_any_device = if has_few_weights(shape, options) { FEW_ROWS } else { FEWEST_ROWS };
    let has_few_rows =
        shape.batch <= on_any_device || reads <= device.cores.unwrap_or(0) * MOST_READS;
    shape.steps == 1
        && options.path.is_none()
        && is_plain
        && is_one_stage
        && columns(shape) <= MOST_COLUMNS
        && shape.batch.min(shape.hidden).min(shape.input) > 0
        && has_few_rows
}

/// Of the widest layer.
fn columns(shape: &RecurrentShape) -> usize {
    shape.hidden + shape.input.max(shape.hidden)
}

fn has_few_weights(shape: &RecurrentShape, options: &Recurrent<'_>) -> bool {
    options.cell.gates() * shape.hidden * columns(shape) <= FEW_WEIGHTS
}

/// The last state is dense f32, and either is the first or overlaps nothing that is read.
pub(super) fn record(
    op: &mut Operation<'_>,
    shape: &RecurrentShape,
    options: &Recurrent<'_>,
    weights: &[CellWeights],
    (x, mut output): (Tensor, Option<Tensor>),
    [first, last]: [Parts; 2],
) -> Result<()> {
    let lanes = op.capabilities().subgroup_size;
    let mut x = op.dense(&x, x.dtype())?;
    for (layer, own) in weights.iter().enumerate() {
        let weights = with_dense_vectors(op, own, &["bias_ih", "bias_hh"])?;
        let (weight_ih, weight_hh) =
            (&in_rows(op, &weights.weight_ih)?, &in_rows(op, &weights.weight_hh)?);
        let [first_hidden, first_cell] = of_sweep(&first, layer)?
            .map(|part| part.map(|part| op.dense(&part, DType::F32)).transpose());
        let [last_hidden, last_cell] = of_sweep(&last, layer)?;
        let (first_hidden, first_cell) = (first_hidden?, first_cell?);
        let is_replaced =
            first_hidden.iter().zip(&last_hidden).any(|(old, new)| old.may_overlap(new));
        // Where a row's units are spread over workgroups, others may still be reading the old state.
        let is_spread = !(is_replaced && has_few_weights(shape, options));
        let late_hidden = last_hidden.as_ref().filter(|_| is_replaced && is_spread);
        let (threads, lane_group) = workgroup(op.capabilities(), shape, is_spread);
        let group_units = if is_spread { threads / lane_group } else { shape.hidden };
        // The state that is copied from there must not be rounded.
        let is_direct = |output: &mut Tensor| {
            let is_exact = late_hidden.is_none() || output.dtype() == DType::F32;
            layer + 1 == shape.layers && output.is_dense() && is_exact
        };
        let y = match output.take_if(is_direct) {
            Some(output) => output,
            None => op.scratch(DType::F32, &[1, shape.batch, shape.hidden])?,
        };
        let type_of =
            |bias: &Option<Tensor>| bias.as_ref().map_or(DType::F32, Tensor::dtype).code();
        let kernel = kernel::Kernel {
            x: &x,
            x_type: x.dtype().code(),
            y: &y,
            y_type: y.dtype().code(),
            weight_ih_type: weight_ih.dtype().code(),
            weight_hh_type: weight_hh.dtype().code(),
            bias_ih_type: type_of(&weights.bias_ih),
            bias_hh_type: type_of(&weights.bias_hh),
            weight_ih,
            weight_hh,
            weight_ih_in_quads: weight_ih.is_aligned_to(4) && x.shape()[2].is_multiple_of(4),
            weight_hh_in_quads: weight_hh.is_aligned_to(4) && shape.hidden.is_multiple_of(4),
            weight_ih_pitch: weight_ih.strides()[0],
            weight_hh_pitch: weight_hh.strides()[0],
            peepholes: weights.peepholes.as_ref(),
            bias_ih: weights.bias_ih.as_ref(),
            bias_hh: weights.bias_hh.as_ref(),
            first_hidden: first_hidden.as_ref(),
            first_cell: first_cell.as_ref(),
            last_hidden: last_hidden.as_ref().filter(|_| late_hidden.is_none()),
            last_cell: last_cell.as_ref(),
            cell: arithmetic(op.capabilities(), options, own),
            inputs: x.shape()[2],
            units: shape.hidden,
            group_units,
            threads,
            lane_group,
            subgroups: lanes.is_some(),
            lanes: lanes.unwrap_or(1),
        };
        op.within([&format!("layer {layer}"), "step"], |op| {
            op.launch(kernel, Grid::groups(shape.batch * shape.hidden.div_ceil(group_units)))
        })?;
        late_hidden
            .iter()
            .try_for_each(|last| record_copy(op, &y.select(0, 0)?, last, Write::Set))?;
        x = y;
    }
    output.iter().try_for_each(|output| record_copy(op, &x, output, Write::Set))
}

/// A transposed matrix is copied, which takes less time than the kernel would lose on it.
fn in_rows(op: &mut Operation<'_>, matrix: &Tensor) -> Result<Tensor> {
    if !op.can_bind(matrix) {
        op.dense(matrix, matrix.dtype())
    } else if matrix.strides()[1] == 1 || matrix.shape()[1] == 1 {
        Ok(matrix.clone())
    } else {
        in_vectors(op, matrix, DType::F32)
    }
}

/// The threads of a workgroup and of a lane group. Each thread takes 8 bytes of shared memory at most.
fn workgroup(device: &Capabilities, shape: &RecurrentShape, is_spread: bool) -> (usize, usize) {
    let architecture = &device.architecture;
    let (threads, lane_group) = if is_spread {
        // Few units a group, so that every core gets some, and all loads of a gate in flight at once.
        let loads = (shape.hidden + shape.input).div_ceil(4);
        let lane_group =
            loads.div_ceil(architecture.loads_in_flight).next_power_of_two().clamp(32, 64);
        (128, lane_group.min(architecture.largest_lane_group))
    } else {
        // As many as can be had, so that many loads are in flight.
        (128 * architecture.loads_in_flight, 8)
    };
    (1 << threads.min(device.threads).ilog2(), lane_group)
}
