//! Chooses the kernel of attention, its tile, and how its keys are split.

use vkseq_shaders::attention::{matrices, tiled};

use crate::Capabilities;

/// The members of a lane group of `tiled.wgsl`.
pub const TILE_LANES: usize = 8;
/// A tile would be mostly empty with so few rows.
const FEW_ROWS: usize = 4;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub planes: usize,
    pub rows: usize,
    pub keys: usize,
    /// Of a key, and of a value.
    pub quads: [usize; 2],
}

/// The files of `attention/`, with their overrides.
#[derive(Clone, Copy)]
pub enum Kernel {
    Rows { threads: usize, lane_group: usize, in_flight: usize },
    Tiled { own_rows: usize, own_keys: usize },
    Matrices { side: usize, key_blocks: usize },
}

pub struct Plan {
    pub kernel: Kernel,
    pub keys_per_split: usize,
    pub splits: usize,
    pub groups: usize,
}

impl Plan {
    /// `side` is that of the cooperative matrices, where the products may be in f16.
    pub fn new(device: &Capabilities, side: Option<usize>, sizes: Sizes) -> Self {
        /// These hide one another's waits.
        const GROUPS_OF_A_CORE: usize = 4;
        /// A workgroup takes about as long for so many tiles as the dispatch that merges the splits.
        const FEWEST_TILES: usize = 4;
        let in_tiles = || {
            side.and_then(|side| on_matrices(device, side, sizes)).or_else(|| in_f32(device, sizes))
        };
        let kernel = (sizes.rows > FEW_ROWS)
            .then(in_tiles)
            .flatten()
            .unwrap_or_else(|| by_rows(device, sizes));
        let [rows, keys] = kernel.tile();
        let (unsplit, tiles) =
            (sizes.planes * sizes.rows.div_ceil(rows), sizes.keys.div_ceil(keys));
        let partial_bytes = 16 * sizes.planes * sizes.rows * (sizes.quads[1] + 1);
        let filling = (GROUPS_OF_A_CORE * device.cores_or_guess() / unsplit)
            .min(device.binding_bytes / 2 / partial_bytes);
        let wanted = if tiles > FEWEST_TILES { filling.clamp(1, tiles / 2) } else { 1 };
        // A driver that caps loop turns may count those of the inner loops too.
        let longest = device.loop_turns.map_or(usize::MAX, |turns| turns / 16);
        let keys_per_split = (tiles.div_ceil(wanted) * keys).min(longest).next_multiple_of(keys);
        let splits = sizes.keys.div_ceil(keys_per_split);
        Self { kernel, keys_per_split, splits, groups: unsplit * splits }
    }
}

impl Kernel {
    /// The rows and the keys that a workgroup takes at a time.
    fn tile(self) -> [usize; 2] {
        match self {
            Self::Rows { threads, lane_group, in_flight } => [1, threads / lane_group * in_flight],
            Self::Tiled { own_rows, own_keys } => {
                [tiled::THREADS / TILE_LANES * own_rows, TILE_LANES * own_keys]
            }
            Self::Matrices { side, key_blocks } => [matrices::SUBGROUPS * side, key_blocks * side],
        }
    }
}

/// The registers that a thread has besides its sums and what it has fetched.
fn spare_registers(device: &Capabilities, threads: usize) -> usize {
    let architecture = &device.architecture;
    architecture.registers_of(threads).saturating_sub(architecture.overheads.fixed[2] + 16)
}

fn by_rows(device: &Capabilities, Sizes { quads, .. }: Sizes) -> Kernel {
    let lane_group = quads[0].max(quads[1]).next_power_of_two().clamp(8, 32);
    let own = quads[0].div_ceil(lane_group) + quads[1].div_ceil(lane_group);
    let lane_group = if own > 4 { 128 } else { lane_group };
    let fitting =
        (spare_registers(device, 128) / (8 * own.min(4))).min(device.architecture.loads_in_flight);
    Kernel::Rows { threads: 128, lane_group, in_flight: (fitting / 2 * 2).max(2) }
}

fn in_f32(
    device: &Capabilities,
    Sizes { planes, rows, quads: [key_quads, value_quads], .. }: Sizes,
) -> Option<Kernel> {
    let fits = |&[own_rows, own_keys]: &[usize; 2]| {
        let [tile_rows, keys] = Kernel::Tiled { own_rows, own_keys }.tile();
        let vectors =
            (tile_rows + keys) * (key_quads | 1) + keys * value_quads + tile_rows * (keys / 4 + 1);
        let fetched = 4 * (keys * (key_quads + value_quads)).div_ceil(tiled::THREADS);
        let held = own_rows * (4 * value_quads.div_ceil(TILE_LANES) + own_keys + 12) + 4 * own_keys;
        // Larger tiles read less, but only where there are rows enough for all cores.
        let is_filled = own_rows == 1 || 4 * planes * (rows / tile_rows) >= device.cores_or_guess();
        let is_quick = own_rows * own_keys <= 2 || !device.architecture.compiles_slowly;
        // At these widths the smallest tile does not spill even on Intel, where the estimate leaves no room.
        let has_registers = (own_rows * own_keys == 1 && key_quads.max(value_quads) <= 32)
            || fetched + held <= spare_registers(device, tiled::THREADS);
        16 * vectors + 8 * tiled::THREADS <= device.shared_bytes
            && has_registers
            && is_filled
            && is_quick
    };
    let tile = [[4, 4], [2, 4], [2, 2], [1, 4], [1, 2], [1, 1]].into_iter().find(fits);
    tile.map(|[own_rows, own_keys]| Kernel::Tiled { own_rows, own_keys })
}

fn on_matrices(device: &Capabilities, side: usize, Sizes { quads, .. }: Sizes) -> Option<Kernel> {
    let lanes = device.subgroup_size.filter(|&lanes| lanes >= side)?;
    let (threads, [depth, value_blocks]) =
        (matrices::SUBGROUPS * lanes, quads.map(|quads| (4 * quads).div_ceil(side)));
    let pitch = |blocks: usize| (blocks * side / 8) | 1;
    let fits = |&key_blocks: &usize| {
        let (keys, of_matrix) = (key_blocks * side, side * side / lanes);
        let region = (keys / 4 + 1).max(pitch(depth));
        let vectors =
            keys * (pitch(depth) + pitch(value_blocks)) + matrices::SUBGROUPS * side * region;
        let operands = device.architecture.overheads.operand * (depth + 2) * of_matrix / 2;
        let held = operands
            + (value_blocks + key_blocks + 1) * of_matrix
            + keys * side * (depth + value_blocks) / threads;
        let has_vectors = (keys * side / lanes).is_multiple_of(8);
        has_vectors
            && threads <= device.threads
            && 16 * vectors <= device.shared_bytes
            && held <= spare_registers(device, threads)
    };
    let most = if device.architecture.compiles_slowly { 2 } else { 4 };
    [4, 2, 1]
        .into_iter()
        .filter(|&blocks| blocks <= most)
        .find(fits)
        .map(|key_blocks| Kernel::Matrices { side, key_blocks })
}
