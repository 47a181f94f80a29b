//! Records the chunked form, which `matrix_state/chunked/operands.wgsl` explains and lays out.

use vkseq_shaders::matrix_state::chunked::carry::{self, BLOCKS};
use vkseq_shaders::matrix_state::chunked::{gradients, responses};
use vkseq_shaders::matrix_state::{key_gradients, sizes};

use super::MatrixSizes;
use super::block::{Block, Pass};
use super::inputs::Inputs;
use crate::record::Grid;
use crate::{Capabilities, Recorder, Result, Tensor};

/// The neighbours that a lane holds of each tile.
pub(super) const OCTET: usize = carry::PER_VECTOR;

/// Of one chunk of one head.
pub(super) fn operand_halves(inputs: &Inputs, side: usize) -> usize {
    let keys = inputs.sizes.key.next_multiple_of(side);
    let of_keys = if inputs.rule() == sizes::PLAIN { 2 } else { 3 };
    BLOCKS * side * (of_keys * keys + 2 * BLOCKS * side) + 2 * keys
}

/// Likewise.
pub(super) fn kept_halves(sizes: MatrixSizes, side: usize) -> usize {
    (sizes.key.next_multiple_of(side) + 2 * BLOCKS * side) * sizes.value.next_multiple_of(side)
}

/// So many that the operands of two blocks stay in the cache, unless the state would then take as long to store and load.
pub(super) fn block_chunks(device: &Capabilities, inputs: &Inputs, side: usize) -> usize {
    let bytes = 2 * inputs.sizes.batch * inputs.sizes.heads * operand_halves(inputs, side);
    (device.architecture.cached_bytes / 2 / bytes).max(32)
}

fn lanes(side: usize) -> usize {
    side * side / OCTET
}

/// Whether the device can run the kernels. Only the shared memory of `responses.wgsl` may pass 32 KiB.
pub(super) fn fits(device: &Capabilities, sizes: MatrixSizes, side: usize) -> bool {
    let (rows, subgroups) = (BLOCKS * side, sizes.key.div_ceil(side).max(BLOCKS * BLOCKS));
    let of_row = 2 * subgroups * side + 6 * rows + 52;
    device.subgroup_size == Some(lanes(side))
        && subgroups * lanes(side) <= device.threads
        && (2 * rows * of_row).max(32 << 10) <= device.shared_bytes
}

/// The passes share the operands.
pub(super) fn record(
    rec: &mut Recorder,
    block: &Block<'_>,
    side: usize,
    operands: &Tensor,
    passes: &[Pass],
) -> Result<()> {
    let value = block.inputs.sizes.value;
    let (keeps, lanes, small_matrices) = (passes[0].kept.is_some(), lanes(side), side == 8);
    let kernel = responses::Kernel {
        sizes: block.sizes(),
        inputs: block.inputs(),
        length_fault: block.length_fault(),
        in_octets: block.vectors_of_keys().all(|keys| keys.is_aligned_to(OCTET)),
        operands,
        keeps,
        lanes,
        small_matrices,
    };
    let flops = block.flops() / value * BLOCKS * side;
    rec.launch(kernel, Grid::groups(block.records()).at_least(flops))?;
    passes.iter().try_for_each(|pass| {
        let tiling = Tiling::new(rec.capabilities(), block, side, pass);
        let Tiling { across, own_across, loads_ahead } = tiling;
        let ends = block.ends(pass);
        let kernel = carry::Kernel {
            sizes: block.sizes(),
            in_octets: ends.x.is_aligned_to(OCTET) && ends.y.is_none_or(|y| y.is_aligned_to(OCTET)),
            ends,
            operands,
            kept: pass.kept.as_ref(),
            keeps,
            across,
            own_across,
            loads_ahead,
            lanes,
            small_matrices,
        };
        let grid = Grid::groups(block.planes() * value.div_ceil(across * side));
        rec.launch(kernel, grid.flops(block.flops()).in_series(block.records() / block.planes()))
    })
}

/// The overrides of `carry.wgsl` by these names.
#[derive(Clone, Copy)]
struct Tiling {
    across: usize,
    own_across: usize,
    loads_ahead: bool,
}

impl Tiling {
    fn new(device: &Capabilities, block: &Block<'_>, side: usize, pass: &Pass) -> Self {
        let (architecture, MatrixSizes { key, value, .. }) =
            (&device.architecture, block.inputs.sizes);
        let is_plain = block.inputs.rule() == sizes::PLAIN;
        let sharing = if is_plain || pass.kept.is_some() { 2 } else { 1 };
        let with = |(across, loads_ahead): (usize, bool)| Self {
            across,
            own_across: across.div_ceil(sharing),
            loads_ahead,
        };
        let key_blocks = key.div_ceil(side);
        let own_blocks = key_blocks.div_ceil(carry::SUBGROUPS);
        let of_state = own_blocks * if pass.d_y.is_some() && !is_plain { 2 } else { 1 };
        let operands = key_blocks + BLOCKS * (1 + of_state);
        let fits = |&Self { across, own_across, loads_ahead }: &Self| {
            let held = architecture.overheads.operand * if loads_ahead { operands } else { 2 };
            let tiles = 2 * (across * own_blocks + own_across);
            let vectors = (key_blocks + 2 * BLOCKS) * side * ((across * side / OCTET) | 1)
                + carry::SUBGROUPS * side * (side / 4 + 1);
            // Each workgroup of a head reads all its operands, so fewer read less.
            let groups = block.planes() * (value.div_ceil(side) / across);
            4 * (operands + held) + OCTET * tiles + 16 <= architecture.registers
                && 16 * vectors <= device.shared_bytes
                && (across == 1 || 2 * groups > device.cores_or_guess())
                && !(architecture.compiles_slowly && (loads_ahead || across > 1))
        };
        let preferred = [(2, true), (1, true), (2, false)];
        preferred.map(with).into_iter().find(fits).unwrap_or(with((1, false)))
    }
}

pub(super) fn record_keys(
    rec: &mut Recorder,
    block: &Block<'_>,
    side: usize,
    [kept, d_kept]: [&Tensor; 2],
    key_gradients: key_gradients::Arguments<&Tensor>,
) -> Result<()> {
    let key = block.inputs.sizes.key;
    let key_gradients::Arguments { d_q, d_k, d_decay, d_a, d_b, .. } = key_gradients;
    let written = [d_q, d_k, d_decay, d_a, d_b].into_iter().flatten();
    let written = written.filter(|terms| terms.shape()[3] == key);
    let kernel = gradients::Kernel {
        sizes: block.sizes(),
        inputs: block.inputs(),
        in_octets: block.vectors_of_keys().chain(written).all(|keys| keys.is_aligned_to(OCTET)),
        key_gradients,
        kept,
        d_kept,
        lanes: lanes(side),
        small_matrices: side == 8,
    };
    let groups = block.records() * key.div_ceil(gradients::SUBGROUPS * side);
    rec.launch(kernel, Grid::groups(groups).flops(block.flops()))
}
