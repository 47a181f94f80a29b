//! Chooses the tile of a product, and whether to split its inner axis.
//!
//! Each choice is priced by a model of one core's time.

use vkseq_shaders::matmul::{matrix_tile, scalar_tile};

use crate::architecture::{Prices, ProductTile as Tile};
use crate::ops::memo::{Machine, Memo};
use crate::{Architecture, Capabilities};

// Where no other fits, or the compiler is slow. They have no price.
const SMALL_SCALAR_TILE: Tile =
    Tile { workers: [4, 8], blocks: [2, 1], depth: 8, speed: 1, wait: 0 };
const SMALL_MATRIX_TILE: Tile =
    Tile { workers: [2, 1], blocks: [1, 2], depth: 16, speed: 1, wait: 0 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ops) struct Plan {
    tile: Tile,
    /// The tile's rows and columns.
    pub size: [usize; 2],
    slabs: usize,
    pub k_per_split: usize,
    pub splits: usize,
    /// Its price, where the tile has one.
    pub cycles: Option<usize>,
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
        let (k, architecture) = (sizes.mnk[2], &device.architecture);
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
                cycles: None,
            }
        };
        let lanes = side.and(device.subgroup_size).unwrap_or(1);
        let threads = |tile: &Tile| tile.workers[0] * tile.workers[1] * lanes;
        let fitting =
            Tile::priced(architecture.costs, side.is_some(), sizes.is_gathered).filter(|tile| {
                !architecture.compiles_slowly
                    && tile.shared_bytes(side, 1) <= device.shared_bytes
                    && threads(tile) <= device.threads
                    && tile.registers(architecture, side, threads(tile))
                        <= architecture.registers_of(threads(tile))
            });
        let splits =
            if sizes.may_split { &[1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64][..] } else { &[1] };
        let plans = fitting.flat_map(|tile| splits.iter().map(move |&splits| with(tile, splits)));
        let prices = Prices::new(&architecture.costs);
        let priced = plans
            .map(|plan| Self { cycles: Some(plan.price(device, &prices, side, sizes)), ..plan });
        let small = if side.is_some() { SMALL_MATRIX_TILE } else { SMALL_SCALAR_TILE };
        priced.min_by_key(|plan| plan.cycles).unwrap_or(with(small, 1))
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
        price: &Prices,
        side: Option<usize>,
        Sizes { mnk: [m, n, _], groups, .. }: Sizes,
    ) -> usize {
        let (cores, [rows, columns]) = (device.cores, self.size);
        let mut waves =
            (groups * m.div_ceil(rows) * n.div_ceil(columns) * self.splits).div_ceil(cores);
        let storing = price.storing[usize::from(side.is_some())];
        if side.is_some() && waves > 2 {
            // Two groups share a core, and one that is left alone is hardly faster.
            waves = waves.next_multiple_of(2);
        }
        let arithmetic = waves * rows * columns * (self.k_per_split + storing) / self.tile.speed;
        let waiting = self.k_per_split / self.tile.depth * self.tile.wait;
        let summing =
            price.split + 8 * groups * m * n * self.splits * price.split_sums / (1024 * cores);
        arithmetic.max(waiting)
            + arithmetic.min(waiting) / 5
            + if self.splits > 1 { summing } else { 0 }
    }
}

impl Tile {
    fn size(&self, side: Option<usize>) -> [usize; 2] {
        [0, 1].map(|axis| side.unwrap_or(4) * self.workers[axis] * self.blocks[axis])
    }

    /// Of each thread: its sums, its operands, and its part of the next slab.
    fn registers(&self, architecture: &Architecture, side: Option<usize>, threads: usize) -> usize {
        const ADDRESSES: usize = 24;
        let ([rows, columns], [down, across]) = (self.size(side), self.blocks);
        let (sums, slab) = (rows * columns / threads, (rows + columns) * self.depth);
        ADDRESSES
            + match side {
                // Compilers fetch operands ahead, about as many as there are sums.
                None => 2 * sums + 16 * slab.div_ceil(16 * threads),
                Some(_) => {
                    let operand = architecture.overheads.operand * sums / (2 * down * across);
                    sums + operand * (down + across) + slab / (2 * threads)
                }
            }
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
