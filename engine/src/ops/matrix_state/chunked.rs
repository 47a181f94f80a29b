//! Records the chunked form, which `matrix_state/chunked/operands.wgsl` explains and lays out.

use vkseq_shaders::matrix_state::chunked::carry::{self, BLOCKS};
use vkseq_shaders::matrix_state::chunked::{gradients, responses};
use vkseq_shaders::matrix_state::keys;

use super::MatrixSizes;
use super::block::{Block, Pass};
use crate::record::Grid;
use crate::{Capabilities, Recorder, Result, Tensor};

/// Of one chunk of one head.
pub(super) fn operand_halves(sizes: MatrixSizes, side: usize) -> usize {
    let keys = sizes.key.next_multiple_of(side);
    BLOCKS * side * (3 * keys + 2 * BLOCKS * side) + 2 * keys
}

/// Likewise.
pub(super) fn kept_halves(sizes: MatrixSizes, side: usize) -> usize {
    (sizes.key.next_multiple_of(side) + 2 * BLOCKS * side) * sizes.value.next_multiple_of(side)
}

/// So many that the operands of two blocks stay in the cache, unless the state would then take as long to store and load.
pub(super) fn block_chunks(device: &Capabilities, sizes: MatrixSizes, side: usize) -> usize {
    let bytes = 2 * sizes.batch * sizes.heads * operand_halves(sizes, side);
    (device.architecture.cached_bytes / 2 / bytes).max(16)
}

/// The passes share the operands.
pub(super) fn record(
    rec: &mut Recorder,
    block: &Block<'_>,
    side: usize,
    operands: &Tensor,
    passes: &[Pass],
) -> Result<()> {
    const LANE_GROUP: usize = 8;
    let keeps = passes[0].kept.is_some();
    let columns = block.columns(rec.capabilities(), [BLOCKS * side / 2, LANE_GROUP], block.chunk);
    let (sizes, inputs) = (block.sizes(), block.inputs());
    let flops = block.flops() / sizes.value_width * BLOCKS * side;
    rec.launch(
        responses::Kernel { sizes, inputs, columns, side, keeps, operands },
        Grid::groups(block.records()).at_least(flops),
    )?;
    passes.iter().try_for_each(|pass| {
        let (across, loads_ahead) = tiling(rec.capabilities(), block, side, pass.d_y.is_some());
        let kernel = carry::Kernel {
            sizes: block.sizes(),
            ends: block.ends(pass),
            operands,
            kept: pass.kept.as_ref(),
            keeps,
            across,
            loads_ahead,
            lanes: lanes(side),
            small_matrices: side == 8,
        };
        let grid = Grid::groups(block.planes() * block.inputs.sizes.value.div_ceil(across * side));
        rec.launch(kernel, grid.flops(block.flops()).in_series(block.records() / block.planes()))
    })
}

/// A lane takes eight elements of each tile.
pub(super) fn lanes(side: usize) -> usize {
    side * side / 8
}

/// The blocks of columns of a workgroup, and whether it loads the next chunk's operands ahead.
fn tiling(device: &Capabilities, block: &Block<'_>, side: usize, backward: bool) -> (usize, bool) {
    let (architecture, MatrixSizes { key, value, .. }) = (&device.architecture, block.inputs.sizes);
    let (key_blocks, value_blocks) = (key.div_ceil(side), value.div_ceil(side));
    let own_blocks = key_blocks.div_ceil(carry::SUBGROUPS);
    let operands = key_blocks + BLOCKS * (1 + own_blocks * (1 + usize::from(backward)));
    let fits = |&(across, loads_ahead): &(usize, bool)| {
        let held = 4 * architecture.overheads.operand * if loads_ahead { operands } else { 2 };
        let registers = held + 8 * across * (2 * own_blocks + 2) + architecture.overheads.fixed[2];
        let vectors = (key_blocks + 2 * BLOCKS) * side * ((across * side / 8) | 1)
            + carry::SUBGROUPS * side * (side / 4 + 1);
        // Each workgroup of a head reads all its operands, so fewer read less.
        let is_filled = 3 * block.planes() * (value_blocks / across) >= device.cores_or_guess();
        registers <= architecture.registers
            && 16 * vectors <= device.shared_bytes
            && (across == 1 || is_filled)
            && !(loads_ahead && architecture.compiles_slowly)
    };
    [(2, true), (1, true), (2, false)].into_iter().find(fits).unwrap_or((1, false))
}

pub(super) fn record_keys(
    rec: &mut Recorder,
    block: &Block<'_>,
    side: usize,
    [kept, d_kept]: [&Tensor; 2],
    keys: keys::Arguments<&Tensor>,
) -> Result<()> {
    let (sizes, inputs, lanes) = (block.sizes(), block.inputs(), lanes(side));
    let groups = block.records() * sizes.key_width.div_ceil(gradients::SUBGROUPS * lanes);
    let kernel =
        gradients::Kernel { sizes, inputs, keys, kept, d_kept, lanes, small_matrices: side == 8 };
    rec.launch(kernel, Grid::groups(groups).flops(block.flops()))
}
