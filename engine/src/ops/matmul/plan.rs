//! Chooses the tile of a product, and whether to split its inner axis (split-K).
//!
//! Each choice is rated by a cost model of one core's time.

use vkseq_shaders::matmul::{matrix_tile, scalar_tile};

use crate::architecture::{CostModel, ProductTile as Tile};
use crate::kernel::memo::{Machine, Memo};
use crate::{Architecture, Capabilities};

pub(super) static FOUND: Memo<(Machine, Option<usize>, Sizes), Plan> = Memo::new();

// Where no other fits, or the compiler is slow. They have no cost.
const SMALL_SCALAR_TILE: Tile =
    Tile { workers: [4, 8], blocks: [2, 1], slices: 1, depth: 8, speed: 1, wait: 0 };
// Each thread gathers few elements for it, and so keeps few addresses.
const FRUGAL_SCALAR_TILE: Tile =
    Tile { workers: [16, 16], blocks: [1, 1], slices: 1, depth: 16, speed: 1, wait: 0 };
const SMALL_MATRIX_TILE: Tile =
    Tile { workers: [2, 1], blocks: [1, 2], slices: 1, depth: 16, speed: 1, wait: 0 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(in crate::ops) struct Plan {
    pub(super) tile: Tile,
    /// The tile's rows and columns.
    pub size: [usize; 2],
    k_tiles: usize,
    pub k_per_split: usize,
    pub splits: usize,
    /// Its cost, where the tile has one.
    pub cycles: Option<usize>,
}

/// What is multiplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(in crate::ops) struct Sizes {
    pub mnk: [usize; 3],
    /// How many such products there are.
    pub groups: usize,
    /// How many other dispatches of about this size fill the device with it.
    #[cfg_attr(test, serde(default))]
    pub beside: usize,
    pub may_split: bool,
    /// Whether the operands are fetched element by element.
    pub is_gathered: bool,
}

impl Sizes {
    pub fn of_one(mnk: [usize; 3]) -> Self {
        Self { mnk, groups: 1, beside: 0, may_split: true, is_gathered: false }
    }
}

impl Plan {
    /// `side` is that of the cooperative matrices, for an f16 product.
    pub fn new(device: &Capabilities, side: Option<usize>, sizes: Sizes) -> Self {
        Self::on(&device.into(), side, sizes)
    }

    pub fn on(&device: &Machine, side: Option<usize>, sizes: Sizes) -> Self {
        FOUND.get((device, side, sizes), || {
            let small = match side {
                Some(_) => SMALL_MATRIX_TILE,
                None if FRUGAL_SCALAR_TILE.fits(&device, side, sizes) => FRUGAL_SCALAR_TILE,
                None => SMALL_SCALAR_TILE,
            };
            let best = Self::candidates(&device, side, sizes).min_by_key(|plan| plan.cycles);
            best.unwrap_or_else(|| Self::with(&device, side, small, sizes.mnk[2], 1))
        })
    }

    /// All that fit the device, each with its cost.
    pub(super) fn candidates(
        device: &Machine,
        side: Option<usize>,
        sizes: Sizes,
    ) -> impl Iterator<Item = Self> {
        let ([m, n, k], architecture) = (sizes.mnk, &device.architecture);
        // The partial sums of all splits share a binding.
        let most_splits =
            (device.binding_bytes / size_of::<f32>() / (sizes.groups * m * n).max(1)).max(1);
        let splits =
            if sizes.may_split { &[1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64][..] } else { &[1] };
        let model = CostModel::new(&architecture.costs);
        Tile::with_costs(architecture.costs, side.is_some(), sizes.is_gathered)
            .filter(move |tile| tile.fits(device, side, sizes))
            .flat_map(move |tile| {
                splits
                    .iter()
                    .filter(move |&&splits| splits <= most_splits)
                    .map(move |&splits| Self::with(device, side, tile, k, splits))
            })
            .map(move |plan| Self { cycles: Some(plan.cost(device, &model, side, sizes)), ..plan })
    }

    fn with(device: &Machine, side: Option<usize>, tile: Tile, k: usize, splits: usize) -> Self {
        // A driver that caps loop turns may count those of the inner loops too.
        let longest = device.loop_turns.map_or(usize::MAX, |turns| turns / 16);
        let k_per_split = k.div_ceil(splits).clamp(1, longest).next_multiple_of(tile.depth);
        Self {
            tile,
            size: tile.size(side),
            k_tiles: if tile.shared_bytes(side, 2) <= device.shared_bytes { 2 } else { 1 },
            k_per_split,
            splits: k.div_ceil(k_per_split).max(1),
            cycles: None,
        }
    }

    /// For f16 operands that both run along k, where a shallow k-tile reads only halves of the cache's
    /// lines. A deep one waits longer, which pays only where the product crowds the device or
    /// its operands outgrow the cache.
    pub fn deepened(self, device: &Capabilities, side: usize, sizes: Sizes) -> Self {
        const LINE: usize = 64;
        let (device, tile) = (Machine::from(device), Tile { depth: LINE, ..self.tile });
        let [m, n, k] = sizes.mnk;
        let groups = m.div_ceil(self.size[0]) * n.div_ceil(self.size[1]);
        let pays = groups > 2 * device.cores || 2 * (m + n) * k > device.architecture.cached_bytes;
        let gains = self.tile.depth < LINE && k >= 4 * LINE && pays;
        if !gains || !tile.fits(&device, Some(side), sizes) {
            return self;
        }
        Self::with(&device, Some(side), tile, k, self.splits)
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
            slices: self.tile.slices,
            depth,
            k_tiles: self.k_tiles,
        }
    }

    /// `along_k` says of both operands whether the lines of their k-tiles run along k.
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
            slices: self.tile.slices,
            depth,
            k_tiles: self.k_tiles,
            a_along_k: along_k[0].into(),
            b_along_k: along_k[1].into(),
            lanes: device.subgroup_size.unwrap_or(1),
            small_matrices: side == 8,
        }
    }

    pub(super) fn cost(
        &self,
        device: &Machine,
        model: &CostModel,
        side: Option<usize>,
        Sizes { mnk: [m, n, _], groups, beside, .. }: Sizes,
    ) -> usize {
        let (cores, [rows, columns], products) = (device.cores, self.size, groups * (1 + beside));
        let tiles = products * m.div_ceil(rows) * n.div_ceil(columns) * self.splits;
        // The cores that are idle at the end count too.
        let busy = match () {
            // Products of other shapes end at other times.
            () if beside > 0 => (tiles + cores / 2).max(cores),
            // Two groups share a core, and one that is left alone is hardly faster.
            () if side.is_some() && tiles > 2 * cores => tiles.next_multiple_of(2 * cores),
            () => tiles.next_multiple_of(cores),
        };
        let storing = model.storing[usize::from(side.is_some())];
        let arithmetic = busy * rows * columns * (self.k_per_split + storing * self.tile.slices)
            / (cores * self.tile.speed);
        let waiting = self.k_per_split / self.tile.depth * self.tile.wait;
        // In company, the sum also waits for the last of the others, and its parts have left the cache by then.
        let summing = model.split * (2 + beside.min(1)) / 2
            + 8 * (1 + beside.min(1)) * products * m * n * self.splits * model.split_sums
                / (1024 * cores);
        arithmetic.max(waiting)
            + arithmetic.min(waiting) / 5
            + if self.splits > 1 { summing } else { 0 }
    }
}

impl Tile {
    fn size(&self, side: Option<usize>) -> [usize; 2] {
        [0, 1].map(|axis| side.unwrap_or(4) * self.workers[axis] * self.blocks[axis])
    }

    fn fits(&self, device: &Machine, side: Option<usize>, sizes: Sizes) -> bool {
        let (architecture, lanes) = (&device.architecture, side.and(device.subgroup_size));
        let threads = self.slices * self.workers[0] * self.workers[1] * lanes.unwrap_or(1);
        !architecture.compiles_slowly
            && self.shared_bytes(side, 1) <= device.shared_bytes
            && threads <= device.threads
            && self.registers(architecture, side, threads, sizes.is_gathered)
                <= architecture.registers_of(threads)
    }

    /// Of each thread: its sums, its operands, and its part of the next k-tile.
    fn registers(
        &self,
        architecture: &Architecture,
        side: Option<usize>,
        threads: usize,
        is_gathered: bool,
    ) -> usize {
        const ADDRESSES: usize = 24;
        let ([rows, columns], [down, across]) = (self.size(side), self.blocks);
        let (sums, k_tile) =
            (self.slices * rows * columns / threads, (rows + columns) * self.depth);
        let fetched_blocks = k_tile.div_ceil(16 * threads);
        let fetching = match side {
            _ if is_gathered => architecture.overheads.gathered * k_tile / threads,
            None => 4 * fetched_blocks * architecture.overheads.load,
            Some(_) => 0,
        };
        ADDRESSES
            + fetching
            + match side {
                // Compilers fetch operands ahead, about as many as there are sums.
                None => 2 * sums + 16 * fetched_blocks,
                Some(_) => {
                    let operand = architecture.overheads.operand * sums / (2 * down * across);
                    sums + operand * (down + across) + k_tile / (2 * threads)
                }
            }
    }

    fn shared_bytes(&self, side: Option<usize>, k_tiles: usize) -> usize {
        let [rows, columns] = self.size(side);
        let band = |padding: usize| 4 * self.slices * rows / self.blocks[0] * (columns + padding);
        if side.is_none() {
            return band(0).max(k_tiles * 4 * self.depth * (rows + columns + 4));
        }
        // With the padding of the worse orientation.
        let operand = |extent: usize| 2 * extent * self.depth + 16 * extent.max(self.depth);
        band(8).max(k_tiles * (operand(rows) + operand(columns)))
    }
}
