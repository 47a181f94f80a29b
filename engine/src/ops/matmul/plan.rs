//! Chooses the tile of a product, and whether to split its inner axis.
//!
//! Each choice is priced by a model of one core's time. Its constants were fitted on an H100.

use vkseq_shaders::matmul::{matrix_tile, scalar_tile};

use crate::Capabilities;
use crate::ops::memo::{Machine, Memo};

/// What a workgroup computes. In f32 its workers are threads with blocks of 4 x 4, and in f16 they
/// are subgroups with cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Tile {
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

// Operands that are gathered take registers and time, so their tiles have more threads.
const GATHERING_SCALAR_TILES: [Tile; 6] = [
    Tile { workers: [16, 16], blocks: [2, 1], depth: 16, speed: 86, wait: 1400 },
    Tile { workers: [8, 32], blocks: [2, 1], depth: 16, speed: 82, wait: 1400 },
    Tile { workers: [8, 16], blocks: [2, 1], depth: 16, speed: 78, wait: 1250 },
    Tile { workers: [8, 16], blocks: [1, 1], depth: 32, speed: 58, wait: 1250 },
    Tile { workers: [8, 8], blocks: [1, 1], depth: 32, speed: 48, wait: 1500 },
    Tile { workers: [4, 16], blocks: [1, 1], depth: 32, speed: 42, wait: 1500 },
];

// They are tall, since each element that is gathered for `b` then serves more rows.
const GATHERING_MATRIX_TILES: [Tile; 4] = [
    Tile { workers: [8, 1], blocks: [2, 4], depth: 64, speed: 300, wait: 3000 },
    Tile { workers: [4, 1], blocks: [2, 4], depth: 64, speed: 230, wait: 2600 },
    Tile { workers: [2, 2], blocks: [2, 2], depth: 64, speed: 150, wait: 2200 },
    Tile { workers: [2, 2], blocks: [1, 1], depth: 64, speed: 90, wait: 1200 },
];

// On a CPU a barrier is dear and a long unrolled loop takes seconds to compile.
const SCALAR_CPU_TILE: Tile = Tile { workers: [4, 8], blocks: [2, 1], depth: 8, speed: 1, wait: 0 };
const MATRIX_CPU_TILE: Tile =
    Tile { workers: [2, 1], blocks: [1, 2], depth: 16, speed: 1, wait: 0 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ops) struct Plan {
    tile: Tile,
    /// The tile's rows and columns.
    pub size: [usize; 2],
    slabs: usize,
    pub k_per_split: usize,
    pub splits: usize,
    /// Its price. That on a CPU means nothing.
    pub cycles: usize,
}

/// What is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::ops) struct Sizes {
    pub mnk: [usize; 3],
    /// How many such products there are.
    pub groups: usize,
    pub may_split: bool,
    /// Whether the operands are fetched element by element.
    pub is_gathered: bool,
}

impl Sizes {
    pub fn of_one(mnk: [usize; 3]) -> Self {
        Self { mnk, groups: 1, may_split: true, is_gathered: false }
    }
}

impl Plan {
    /// `side` is that of the cooperative matrices, for an f16 product.
    pub fn new(device: &Capabilities, side: Option<usize>, sizes: Sizes) -> Self {
        static FOUND: Memo<(Machine, Option<usize>, Sizes), Plan> = Memo::new();
        let device = Machine::from(device);
        FOUND.get((device, side, sizes), || Self::search(&device, side, sizes))
    }

    fn search(device: &Machine, side: Option<usize>, sizes: Sizes) -> Self {
        let k = sizes.mnk[2];
        let (tiles, smallest) = match side {
            Some(_) if sizes.is_gathered => (&GATHERING_MATRIX_TILES[..], MATRIX_CPU_TILE),
            Some(_) => (&MATRIX_TILES[..], MATRIX_CPU_TILE),
            None if sizes.is_gathered => (&GATHERING_SCALAR_TILES[..], SCALAR_CPU_TILE),
            None => (&SCALAR_TILES[..], SCALAR_CPU_TILE),
        };
        let with = |tile: Tile, splits: usize| {
            // A driver that caps loop turns may count those of the inner loops too.
            let longest = device.loop_turns.map_or(usize::MAX, |turns| turns / 16);
            let k_per_split = k.div_ceil(splits).clamp(1, longest).next_multiple_of(tile.depth);
            let slabs = if tile.shared_bytes(side, 2) <= device.shared_bytes { 2 } else { 1 };
            let plan = Self {
                tile,
                size: tile.size(side),
                slabs,
                k_per_split,
                splits: k.div_ceil(k_per_split).max(1),
                cycles: 0,
            };
            Self { cycles: plan.price(device, side, sizes), ..plan }
        };
        let lanes = side.and(device.subgroup_size).unwrap_or(1);
        let fitting = tiles.iter().filter(|tile| {
            !device.is_cpu
                && tile.shared_bytes(side, 1) <= device.shared_bytes
                && tile.workers[0] * tile.workers[1] * lanes <= device.threads
        });
        let splits =
            if sizes.may_split { &[1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64][..] } else { &[1] };
        let plans = fitting.flat_map(|&tile| splits.iter().map(move |&splits| with(tile, splits)));
        plans.min_by_key(|plan| plan.cycles).unwrap_or(with(smallest, 1))
    }

    /// For cooperative matrices, with m and n exchanged.
    pub fn transposed(mut self) -> Self {
        [&mut self.tile.workers, &mut self.tile.blocks, &mut self.size]
            .into_iter()
            .for_each(|pair| pair.reverse());
        self
    }

    pub fn scalar_tile(&self) -> scalar_tile::Arguments {
        let Tile {
            workers: [threads_down, threads_across],
            blocks: [blocks_down, blocks_across],
            depth,
            ..
        } = self.tile;
        scalar_tile::Arguments {
            threads_down,
            threads_across,
            blocks_down,
            blocks_across,
            depth,
            slabs: self.slabs,
        }
    }

    /// `along_k` says of both operands whether the lines of their slabs run along k.
    pub fn matrix_tile(
        &self,
        device: &Capabilities,
        side: usize,
        along_k: [bool; 2],
    ) -> matrix_tile::Arguments {
        let Tile {
            workers: [subgroups_down, subgroups_across], blocks: [down, across], depth, ..
        } = self.tile;
        matrix_tile::Arguments {
            subgroups_down,
            subgroups_across,
            down,
            across,
            depth,
            slabs: self.slabs,
            a_along_k: along_k[0].into(),
            b_along_k: along_k[1].into(),
            lanes: device.subgroup_size.unwrap_or(1),
            small_matrices: side == 8,
        }
    }

    fn price(
        &self,
        device: &Machine,
        side: Option<usize>,
        Sizes { mnk: [m, n, _], groups, .. }: Sizes,
    ) -> usize {
        const BARRIER: usize = 5000;
        const BYTES_A_CYCLE: usize = 30;
        let (cores, [rows, columns]) = (device.cores.unwrap_or(32), self.size);
        let mut waves =
            (groups * m.div_ceil(rows) * n.div_ceil(columns) * self.splits).div_ceil(cores);
        // Storing a tile takes as long as this much more of the inner axis would.
        let storing = if side.is_some() { 72 } else { 29 };
        if side.is_some() && waves > 2 {
            // Two groups share a core, and one that is left alone is hardly faster.
            waves = waves.next_multiple_of(2);
        }
        let arithmetic = waves * rows * columns * (self.k_per_split + storing) / self.tile.speed;
        let waiting = self.k_per_split / self.tile.depth * self.tile.wait;
        let summing = BARRIER + 8 * groups * m * n * self.splits / (cores * BYTES_A_CYCLE);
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
        let Some(side) = side else { return slabs * 4 * self.depth * (rows + columns + 4) };
        // With the padding of the worse orientation.
        let operand = |extent: usize| 2 * extent * self.depth + 16 * extent.max(self.depth);
        let bands = self.workers[0] * self.workers[1] * side * 4 * (self.blocks[1] * side + 8);
        bands.max(slabs * (operand(rows) + operand(columns)))
    }
}
