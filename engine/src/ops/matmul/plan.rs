//! Chooses the tile of an f32 product, and whether to split its inner axis.

use crate::{Capabilities, DeviceKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tile {
    /// Down, then across.
    pub threads: [usize; 2],
    /// The 4 x 4 blocks of a thread.
    pub blocks: [usize; 2],
    pub depth: usize,
    /// Its speed on a full device, in percent of the best tile's.
    speed: usize,
}

const TILES: [Tile; 6] = [
    Tile { threads: [16, 16], blocks: [2, 2], depth: 16, speed: 100 },
    Tile { threads: [8, 16], blocks: [2, 2], depth: 16, speed: 90 },
    Tile { threads: [16, 16], blocks: [1, 1], depth: 32, speed: 65 },
    Tile { threads: [8, 16], blocks: [1, 1], depth: 32, speed: 55 },
    Tile { threads: [8, 8], blocks: [1, 1], depth: 32, speed: 45 },
    Tile { threads: [4, 16], blocks: [1, 1], depth: 32, speed: 35 },
];

/// On a CPU a barrier is dear and a long unrolled loop takes seconds to compile.
const CPU_TILE: Tile = Tile { threads: [4, 8], blocks: [2, 1], depth: 8, speed: 100 };

impl Tile {
    /// Rows and columns.
    pub fn size(&self) -> [usize; 2] {
        [0, 1].map(|axis| 4 * self.threads[axis] * self.blocks[axis])
    }

    fn slab_bytes(&self) -> usize {
        let [rows, columns] = self.size();
        4 * self.depth * (rows + columns + 2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub tile: Tile,
    pub slabs: usize,
    pub k_per_split: usize,
    pub splits: usize,
}

impl Plan {
    pub fn new(device: &Capabilities, [m, n, k]: [usize; 3]) -> Self {
        let with = |tile: Tile, splits: usize| {
            // A driver that caps loop turns may count those of the inner loops too.
            let longest = device.loop_turns.map_or(usize::MAX, |turns| turns / 16);
            let k_per_split = k.div_ceil(splits).clamp(1, longest).next_multiple_of(tile.depth);
            let slabs = if 2 * tile.slab_bytes() <= device.shared_bytes {
                crate::tune("MM_SLABS", 2)
            } else {
                1
            };
            Self { tile, slabs, k_per_split, splits: k.div_ceil(k_per_split).max(1) }
        };
        if device.kind == DeviceKind::Cpu {
            return with(CPU_TILE, 1);
        }
        if let Some(v) = crate::tuned("MM_TILE") {
            return with(
                Tile { threads: [v[0], v[1]], blocks: [v[2], v[3]], depth: v[4], speed: 100 },
                v[5],
            );
        }
        let fitting = TILES.into_iter().filter(|tile| tile.slab_bytes() <= device.shared_bytes);
        let plans = fitting.flat_map(|tile| {
            [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64].map(|splits| with(tile, splits))
        });
        plans.min_by_key(|plan| plan.cycles(device, [m, n])).unwrap_or(with(CPU_TILE, 1))
    }

    /// A rough model of one core's time, which only has to rank plans.
    fn cycles(&self, device: &Capabilities, [m, n]: [usize; 2]) -> usize {
        const MULTIPLIES_A_CYCLE: usize = 128;
        const LOAD_LATENCY: usize = 900;
        const BARRIER: usize = 6000;
        const BYTES_A_CYCLE: usize = 16;
        let cores = device.cores.unwrap_or(32);
        let [rows, columns] = self.tile.size();
        let waves = (m.div_ceil(rows) * n.div_ceil(columns) * self.splits).div_ceil(cores);
        let arithmetic = waves * rows * columns * self.k_per_split * 130
            / (MULTIPLIES_A_CYCLE * self.tile.speed);
        let waiting = self.k_per_split / self.tile.depth * LOAD_LATENCY;
        let summing = if self.splits == 1 {
            0
        } else {
            BARRIER + 8 * m * n * self.splits / (cores * BYTES_A_CYCLE)
        };
        arithmetic.max(waiting) + arithmetic.min(waiting) / 4 + summing
    }
}
