//! Chooses the tile of a product, and whether to split its inner axis.
//!
//! Each choice is priced by a model of one core's time. Its constants were fitted on an H100.

use crate::Capabilities;
use crate::ops::memo::{Machine, Memo};

/// What a workgroup computes. In f32 its workers are threads with blocks of 4 x 4, and in f16 they
/// are subgroups with cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tile {
    /// Down, then across.
    pub workers: [usize; 2],
    /// Of each worker.
    pub blocks: [usize; 2],
    pub depth: usize,
    /// The multiplications of a cycle on a busy core.
    speed: usize,
    /// The cycles of a slab for a group that has a core to itself, where that is more than its arithmetic.
    wait: usize,
}

const SCALAR_TILES: [Tile; 6] = [
    Tile { workers: [16, 16], blocks: [2, 2], depth: 16, speed: 91, wait: 0 },
    Tile { workers: [8, 8], blocks: [2, 2], depth: 16, speed: 93, wait: 1560 },
    Tile { workers: [8, 16], blocks: [2, 1], depth: 16, speed: 91, wait: 1080 },
    Tile { workers: [8, 8], blocks: [1, 1], depth: 32, speed: 62, wait: 990 },
    Tile { workers: [8, 8], blocks: [1, 1], depth: 16, speed: 65, wait: 770 },
    Tile { workers: [4, 16], blocks: [1, 1], depth: 32, speed: 50, wait: 1880 },
];

const MATRIX_TILES: [Tile; 4] = [
    Tile { workers: [2, 2], blocks: [4, 4], depth: 32, speed: 640, wait: 1100 },
    Tile { workers: [2, 2], blocks: [2, 4], depth: 32, speed: 430, wait: 900 },
    Tile { workers: [2, 2], blocks: [2, 2], depth: 64, speed: 400, wait: 600 },
    Tile { workers: [2, 2], blocks: [1, 1], depth: 64, speed: 180, wait: 300 },
];

// On a CPU a barrier is dear and a long unrolled loop takes seconds to compile.
const SCALAR_CPU_TILE: Tile = Tile { workers: [4, 8], blocks: [2, 1], depth: 8, speed: 1, wait: 0 };
const MATRIX_CPU_TILE: Tile =
    Tile { workers: [2, 1], blocks: [1, 2], depth: 16, speed: 1, wait: 0 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub tile: Tile,
    /// The tile's rows and columns.
    pub size: [usize; 2],
    pub slabs: usize,
    pub k_per_split: usize,
    pub splits: usize,
}

impl Plan {
    /// `side` is that of the cooperative matrices, for an f16 product.
    pub fn new(device: &Capabilities, side: Option<usize>, sizes: [usize; 3]) -> Self {
        static FOUND: Memo<(Machine, Option<usize>, [usize; 3]), Plan> = Memo::new();
        let device = Machine::from(device);
        FOUND.get((device, side, sizes), || Self::search(&device, side, sizes))
    }

    fn search(device: &Machine, side: Option<usize>, [m, n, k]: [usize; 3]) -> Self {
        let (tiles, smallest) = match side {
            Some(_) => (&MATRIX_TILES[..], MATRIX_CPU_TILE),
            None => (&SCALAR_TILES[..], SCALAR_CPU_TILE),
        };
        let with = |tile: Tile, splits: usize| {
            // A driver that caps loop turns may count those of the inner loops too.
            let longest = device.loop_turns.map_or(usize::MAX, |turns| turns / 16);
            let k_per_split = k.div_ceil(splits).clamp(1, longest).next_multiple_of(tile.depth);
            let slabs = if tile.shared_bytes(side, 2) <= device.shared_bytes { 2 } else { 1 };
            Self {
                tile,
                size: tile.size(side),
                slabs,
                k_per_split,
                splits: k.div_ceil(k_per_split).max(1),
            }
        };
        let lanes = side.and(device.subgroup_size).unwrap_or(1);
        let fitting = tiles.iter().filter(|tile| {
            !device.is_cpu
                && tile.shared_bytes(side, 1) <= device.shared_bytes
                && tile.workers[0] * tile.workers[1] * lanes <= device.threads
        });
        let plans = fitting.flat_map(|&tile| {
            [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64].map(|splits| with(tile, splits))
        });
        plans.min_by_key(|plan| plan.cycles(device, side, [m, n])).unwrap_or(with(smallest, 1))
    }

    fn cycles(&self, device: &Machine, side: Option<usize>, [m, n]: [usize; 2]) -> usize {
        const BARRIER: usize = 5000;
        const BYTES_A_CYCLE: usize = 30;
        let (cores, [rows, columns]) = (device.cores.unwrap_or(32), self.size);
        let mut waves = (m.div_ceil(rows) * n.div_ceil(columns) * self.splits).div_ceil(cores);
        // Storing a tile takes as long as this much more of the inner axis would.
        let storing = if side.is_some() { 72 } else { 29 };
        if side.is_some() && waves > 2 {
            // Two groups share a core, and one that is left alone is hardly faster.
            waves = waves.next_multiple_of(2);
        }
        let arithmetic = waves * rows * columns * (self.k_per_split + storing) / self.tile.speed;
        let waiting = self.k_per_split / self.tile.depth * self.tile.wait;
        let summing = BARRIER + 8 * m * n * self.splits / (cores * BYTES_A_CYCLE);
        arithmetic.max(waiting)
            + arithmetic.min(waiting) / 5
            + if self.splits > 1 { summing } else { 0 }
    }
}

impl Tile {
    fn size(&self, side: Option<usize>) -> [usize; 2] {
        [0, 1].map(|axis| side.unwrap_or(4) * self.workers[axis] * self.blocks[axis])
    }

    fn shared_bytes(&self, side: Option<usize>, slabs: usize) -> usize {
        let [rows, columns] = self.size(side);
        let Some(side) = side else { return slabs * 4 * self.depth * (rows + columns + 2) };
        // With the padding of the worse orientation.
        let operand = |extent: usize| 2 * extent * self.depth + 16 * extent.max(self.depth);
        let bands = self.workers[0] * self.workers[1] * side * 4 * (self.blocks[1] * side + 8);
        bands.max(slabs * (operand(rows) + operand(columns)))
    }
}
