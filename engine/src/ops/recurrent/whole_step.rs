//! One step of inference on a small stack, as a single dispatch a layer.

use vkseq_shaders::recurrent::whole_step as kernel;

use super::forward::{Parts, of_sweep};
use super::stack::Stack;
use super::sweep::dense_packets;
use super::{CellWeights, Recurrent, RecurrentShape};
use crate::ops::Operation;
use crate::ops::copy::{Write, record_copy};
use crate::record::Grid;
use crate::{Capabilities, DType, DeviceKind, Result, Tensor};

/// One core reads this many weights in about the time of the two barriers that it saves.
const MOST_WEIGHTS: usize = 200_000;
/// Each row reads all the weights for itself.
const MOST_ROWS: usize = 16;
/// Of the input and the hidden state together. They fit any device's shared memory.
const MOST_COLUMNS: usize = 2048;

/// For a cell whose step is one stage.
pub(super) fn suits(shape: &RecurrentShape, options: &Recurrent<'_>) -> bool {
    let columns = shape.hidden + shape.input.max(shape.hidden);
    let is_plain = !options.bidirectional && options.lengths.is_none() && options.dropout.is_none();
    let is_small =
        columns <= MOST_COLUMNS && options.cell.gates() * shape.hidden * columns <= MOST_WEIGHTS;
    let has_work = (1..=MOST_ROWS).contains(&shape.batch) && shape.hidden * shape.input > 0;
    shape.steps == 1 && options.path.is_none() && !shape.f16 && is_plain && is_small && has_work
}

/// The last state is dense f32, and either is the first or overlaps nothing that is read.
pub(super) fn record(
    op: &mut Operation<'_>,
    stack: &Stack,
    weights: &[CellWeights],
    [x, output]: [Tensor; 2],
    [first, last]: [Parts; 2],
) -> Result<()> {
    let (stage, device) = (&stack.stages()[0], op.capabilities());
    let (threads, lanes) = (threads(device), device.subgroup_size);
    let is_direct = output.is_dense() && output.dtype() == DType::F32;
    let mut x = op.dense(&x, DType::F32)?;
    for (layer, own) in weights.iter().enumerate() {
        let weights = own.try_map(|_, tensor| match *tensor.shape() {
            [_, _] => dense_packets(op, tensor),
            _ => op.dense(tensor, DType::F32),
        })?;
        let [first_hidden, first_cell] = of_sweep(&first, layer)?
            .map(|part| part.map(|part| op.dense(&part, DType::F32)).transpose());
        let [last_hidden, last_cell] = of_sweep(&last, layer)?;
        let is_top = layer + 1 == stack.shape.layers;
        let y = if is_top && is_direct {
            output.clone()
        } else {
            op.scratch(DType::F32, output.shape())?
        };
        let (first_hidden, first_cell) = (first_hidden?, first_cell?);
        let kernel = kernel::Kernel {
            x: &x,
            y: &y,
            weight_ih: &weights.weight_ih,
            weight_hh: &weights.weight_hh,
            bias_ih: weights.bias_ih.as_ref(),
            bias_hh: weights.bias_hh.as_ref(),
            first_hidden: first_hidden.as_ref(),
            first_cell: first_cell.as_ref(),
            last_hidden: last_hidden.as_ref(),
            last_cell: last_cell.as_ref(),
            cell: stage.cell,
            gates: stage.gates,
            takes_new: stack.takes_new(),
            inputs: x.shape()[2],
            units: stage.units,
            unit_count: stage.units,
            threads,
            team: 8,
            subgroups: lanes.is_some(),
            lanes: lanes.unwrap_or(1),
        };
        op.within([&format!("layer {layer}"), "step"], |op| {
            op.dispatch(kernel, Grid::groups(stack.shape.batch))
        })?;
        x = y;
    }
    if is_direct { Ok(()) } else { record_copy(op, &x, &output, Write::Set) }
}

/// As many as can be had, so that many loads are in flight. Each takes 8 bytes of shared memory at most.
fn threads(device: &Capabilities) -> usize {
    let most = if device.kind == DeviceKind::Cpu { 128 } else { device.threads.min(1024) };
    1 << most.ilog2()
}
