//! The recurrent weights in the layouts that sweeps read.

use std::borrow::Cow;

use super::cell::mirrored;
use super::stack::Stack;
use super::stages::Stage;
use super::tiling::{Path, Tiling, Work};
use super::{CellWeights, SweepPlan};
use crate::kernel::copy::{Write, record_copy, record_fill};
use crate::kernel::derived::{dense, derived};
use crate::ops::matmul::in_vectors;
use crate::{DType, Recorder, Result, Tensor};

/// A layer's, for each tile. The backward pass takes them `transposed`.
pub(super) fn pack_layer(
    rec: &mut Recorder,
    stack: &Stack,
    weights: &CellWeights,
    transposed: bool,
) -> Result<Vec<Option<Tensor>>> {
    let parts = &stack.plan.parts;
    let matrices = (0..parts.len()).filter_map(|stage| {
        let part = parts[if transposed { mirrored(stage, parts.len()) } else { stage }];
        let rows = part.matrix(weights)?.slice(0, part.rows());
        Some(rows.and_then(|rows| rows.transpose(0, transposed.into())))
    });
    pack_stages(rec, &stack.plan.sweep, &matrices.collect::<Result<Vec<_>>>()?)
}

/// For each tile, from `[heads * gates * units, incoming]` of each stage with products.
pub(super) fn pack_stages(
    rec: &mut Recorder,
    plan: &SweepPlan,
    matrices: &[Tensor],
) -> Result<Vec<Option<Tensor>>> {
    let stages =
        Vec::from_iter(plan.stages.iter().filter(|stage| stage.has_products()).zip(matrices));
    let mut stages = &stages[..];
    let packed = plan.tilings.iter().map(|tile| {
        let Some((work, tiling)) = tile else { return Ok(None) };
        let own = stages.split_off(..work.cell.products).expect("each stage has a matrix");
        let matrix = joined(rec, work, own)?;
        pack(rec, &matrix, work, tiling).map(Some)
    });
    packed.collect()
}

/// One matrix with the gates of all these stages, each padded to the size of the tile's.
fn joined(rec: &mut Recorder, work: &Work, stages: &[(&Stage, &Tensor)]) -> Result<Tensor> {
    let (heads, rows) = (work.cell.heads, work.cell.heads * work.gates * work.units);
    if let [(_, only)] = stages
        && only.shape()[0] == rows
    {
        return Ok(Tensor::clone(only));
    }
    let all = rec.scratch(DType::F32, &[heads, work.gates, work.units, work.incoming])?;
    if stages.iter().map(|(_, matrix)| matrix.len()).sum::<usize>() < all.len() {
        record_fill(rec, &all, 0u8)?;
    }
    let mut first_gate = 0;
    for (stage, matrix) in stages {
        let shape = [heads, stage.gates(), stage.units, stage.incoming()];
        let place = all.view(&shape, all.strides(), first_gate * work.units * work.incoming)?;
        record_copy(rec, &matrix.reshape(&shape)?, &place, Write::Set)?;
        first_gate += stage.gates();
    }
    all.reshape(&[rows, work.incoming])
}

/// `[gates, units, incoming]` in f32, and in f16 with each cooperative matrix in one piece. For the
/// general product it stays a matrix.
fn pack(rec: &mut Recorder, matrix: &Tensor, work: &Work, tiling: &Tiling) -> Result<Tensor> {
    if tiling.path == Path::Product {
        let dtype = if work.side.is_some() { DType::F16 } else { DType::F32 };
        // It reads either way round, which spares the backward pass a transposition.
        let (turned, per_vector) = (matrix.transpose(0, 1)?, 16 / dtype.size());
        if turned.is_aligned_to(per_vector) && work.incoming.is_multiple_of(per_vector) {
            return in_vectors(rec, &turned, dtype)?.transpose(0, 1);
        }
        return in_vectors(rec, matrix, dtype);
    }
    let (gates, incoming) = (work.cell.heads * work.gates, work.padded_incoming());
    let Some(side) = work.side else {
        let vectors = in_vectors(rec, matrix, DType::F32)?;
        return dense(rec, &vectors, DType::F32)?.reshape(&[gates, work.units, incoming]);
    };
    let matrix = &matrix.reshape(&[gates, work.units, work.incoming])?;
    let mut shape = [gates, work.units.next_multiple_of(tiling.tile_units), incoming];
    // Weights that are read in every step come faster in whole k-tiles.
    let in_k_tiles = incoming.next_multiple_of(side * tiling.splits * tiling.depth);
    let fits = 2 * gates * shape[1] * in_k_tiles <= rec.capabilities().binding_bytes;
    if !tiling.holds_weights() && fits {
        shape[2] = in_k_tiles;
    }
    derived(rec, matrix, ("weights in matrices", DType::F16, &shape), |rec, packed| {
        let mut whole = matrix.clone();
        if matrix.shape() != shape {
            whole = rec.scratch(DType::F16, &shape)?;
            record_fill(rec, &whole, 0u8)?;
            record_copy(rec, matrix, &whole.view(matrix.shape(), whole.strides(), 0)?, Write::Set)?;
        }
        let tiles = whole
            .reshape(&[gates, shape[1] / side, side, shape[2] / side, side])?
            .transpose(2, 3)?;
        record_copy(rec, &tiles, &packed.reshape(tiles.shape())?, Write::Set)
    })
}

/// With the biases and the peepholes dense, and in f32 but for those that a kernel `takes_in_f16`.
pub(super) fn with_dense_vectors<'w>(
    rec: &mut Recorder,
    weights: &'w CellWeights,
    takes_in_f16: &[&str],
) -> Result<Cow<'w, CellWeights>> {
    let is_ready = |name, tensor: &Tensor| {
        let has_type = tensor.dtype() == DType::F32 || takes_in_f16.contains(&name);
        tensor.shape().len() != 1 || (tensor.is_dense() && has_type)
    };
    if weights.named().all(|(name, tensor)| is_ready(name, tensor)) {
        return Ok(Cow::Borrowed(weights));
    }
    let ready = |name, tensor: &Tensor| {
        if is_ready(name, tensor) { Ok(tensor.clone()) } else { dense(rec, tensor, DType::F32) }
    };
    weights.try_map(ready).map(Cow::Owned)
}
