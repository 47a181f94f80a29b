//! Records the f16 product, on cooperative matrices.

use vkseq_shaders::matmul::{matrices, narrow};

use super::tiled::sum_splits;
use super::{Product, runs_along_k};
use crate::ops::copy::{Write, record_copy};
use crate::ops::fill;
use crate::record::Grid;
use crate::{Capabilities, DType, DeviceKind, Recorder, Result, Tensor};

#[derive(Clone, Copy)]
struct Tile {
    /// Down, then across.
    subgroups: [usize; 2],
    /// The matrices of each.
    matrices: [usize; 2],
    depth: usize,
    /// Its speed on a full device, in percent of the best tile's.
    speed: usize,
}

const TILES: [Tile; 4] = [
    Tile { subgroups: [2, 2], matrices: [4, 4], depth: 32, speed: 100 },
    Tile { subgroups: [2, 2], matrices: [2, 4], depth: 32, speed: 75 },
    Tile { subgroups: [2, 2], matrices: [2, 2], depth: 64, speed: 55 },
    Tile { subgroups: [2, 2], matrices: [1, 1], depth: 64, speed: 25 },
];

const CPU_TILE: Tile = Tile { subgroups: [2, 1], matrices: [1, 2], depth: 16, speed: 100 };

impl Tile {
    fn size(&self, side: usize) -> [usize; 2] {
        [0, 1].map(|axis| side * self.subgroups[axis] * self.matrices[axis])
    }

    /// With the padding of the worse orientation.
    fn slab_bytes(&self, side: usize) -> usize {
        self.size(side)
            .iter()
            .map(|&extent| 2 * extent * self.depth + 16 * extent.max(self.depth))
            .sum()
    }
}

/// A tile, and the length of each part of the inner axis.
fn plan(device: &Capabilities, side: usize, [m, n, k]: [usize; 3]) -> (Tile, usize) {
    // In cycles of one core.
    const MULTIPLIES_A_CYCLE: usize = 1400;
    const LOAD_LATENCY: usize = 700;
    const BARRIER: usize = 6000;
    const BYTES_A_CYCLE: usize = 16;
    let longest = device.loop_turns.map_or(usize::MAX, |turns| turns / 16);
    let split = |tile: Tile, splits: usize| {
        (tile, k.div_ceil(splits).clamp(1, longest).next_multiple_of(tile.depth))
    };
    if let Some(v) = crate::tuned("HM_TILE") {
        return split(
            Tile { subgroups: [v[0], v[1]], matrices: [v[2], v[3]], depth: v[4], speed: 100 },
            v[5],
        );
    }
    let cores = device.cores.unwrap_or(32);
    let cycles = |&(tile, length): &(Tile, usize)| {
        let ([rows, columns], splits) = (tile.size(side), k.div_ceil(length));
        let waves = (m.div_ceil(rows) * n.div_ceil(columns) * splits).div_ceil(cores);
        let arithmetic = waves * rows * columns * length * 100 / (MULTIPLIES_A_CYCLE * tile.speed);
        let waiting = length / tile.depth * LOAD_LATENCY;
        let summing =
            if splits <= 1 { 0 } else { BARRIER + 8 * m * n * splits / (cores * BYTES_A_CYCLE) };
        arithmetic.max(waiting) + arithmetic.min(waiting) / 4 + summing
    };
    let fitting = TILES.into_iter().filter(|tile| {
        device.kind != DeviceKind::Cpu && tile.slab_bytes(side) <= device.shared_bytes
    });
    fitting
        .flat_map(|tile| [1, 2, 3, 4, 6, 8, 12, 16, 32].map(|splits| split(tile, splits)))
        .min_by_key(cycles)
        .unwrap_or(split(CPU_TILE, 1))
}

pub(super) fn record(
    rec: &mut Recorder,
    product: &Product<'_>,
    c: &Tensor,
    write: Write,
    side: usize,
) -> Result<()> {
    let [m, n, k] = [c.shape()[0], c.shape()[1], product.a.shape()[1]];
    let (tile, k_per_split) = plan(rec.capabilities(), side, [m, n, k]);
    let ([rows, columns], splits) = (tile.size(side), k.div_ceil(k_per_split).max(1));
    if let Some(halves) = product.halve(rec, c, write, [rows, columns])? {
        return halves
            .iter()
            .try_for_each(|half| record(rec, &half.product(product), &half.c, half.write, side));
    }
    let ((a, a_along_k), (b, b_along_k)) =
        (in_packets(rec, product.a)?, in_packets(rec, &product.b.transpose(0, 1)?)?);

    let is_wide =
        |c: &Tensor| c.is_aligned_to(4) && product.bias.is_none_or(|bias| bias.is_aligned_to(4));
    let has_rows = (c.strides()[1] == 1 || n == 1) && c.strides()[0] >= 0;
    let is_direct = splits == 1 && has_rows && (c.dtype() == DType::F32 || is_wide(c));
    let target = if is_direct { c.clone() } else { rec.scratch(DType::F32, &[splits * m, n])? };
    let device = rec.capabilities();
    let kernel = matrices::Kernel {
        m,
        n,
        k,
        k_per_split,
        a: &a,
        b: &b,
        c: &target,
        bias: product.bias,
        a_along_k: a_along_k.into(),
        b_along_k: b_along_k.into(),
        a_pitch: a.strides()[0] as usize / matrices::PER_PACKET,
        b_pitch: b.strides()[0] as usize / matrices::PER_PACKET,
        c_row_stride: target.strides()[0] as usize,
        c_is_half: target.dtype() == DType::F16,
        subgroups_down: tile.subgroups[0],
        subgroups_across: tile.subgroups[1],
        down: tile.matrices[0],
        across: tile.matrices[1],
        depth: tile.depth,
        slabs: if 2 * tile.slab_bytes(side) <= device.shared_bytes {
            crate::tune("HM_SLABS", 2)
        } else {
            1
        },
        lanes: device.subgroup_size.unwrap_or(1),
        small_matrices: side == 8,
        accumulate: write == Write::Add && is_direct,
        wide: is_wide(&target),
    };
    // The matrix units are several times faster than the rest.
    rec.dispatch(
        kernel,
        Grid::new(n.div_ceil(columns), m.div_ceil(rows), splits).flops(m * n * k / 2),
    )?;
    match splits {
        _ if is_direct => Ok(()),
        1 => record_copy(rec, &target, c, write),
        _ => sum_splits(rec, &target, c, splits, write),
    }
}

/// An operand of `[m or n, k]` as f16 lines of whole packets, and whether they run along k.
fn in_packets(rec: &mut Recorder, operand: &Tensor) -> Result<(Tensor, bool)> {
    let along_k = runs_along_k(operand);
    let lines = if along_k { operand.clone() } else { operand.transpose(0, 1)? };
    let is_forward = lines.strides()[0] >= 0;
    if lines.dtype() == DType::F16 && lines.is_aligned_to(matrices::PER_PACKET) && is_forward {
        return Ok((lines, along_k));
    }
    let [count, width] = [lines.shape()[0], lines.shape()[1]];
    let padded = width.next_multiple_of(matrices::PER_PACKET);
    let packed = rec.scratch(DType::F16, &[count, padded])?;
    if lines.dtype() == DType::F32 && lines.strides()[1] == 1 && is_forward {
        let x_pitch = lines.strides()[0] as usize;
        let kernel = narrow::Kernel {
            x: &lines,
            y: &packed,
            lines: count,
            width,
            x_pitch,
            line_quads: padded / 4,
            wide: lines.is_aligned_to(4),
        };
        rec.dispatch(kernel, Grid::items(packed.len() / 4, narrow::THREADS))?;
    } else {
        fill(rec, &packed.slice(1, width..)?, 0u8)?;
        record_copy(rec, &lines, &packed.slice(1, ..width)?, Write::Set)?;
    }
    Ok((packed, along_k))
}
