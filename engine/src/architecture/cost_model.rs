//! The coefficients of the planners' models, in cycles.
//!
//! They are least-squares fits to timings of tiles on the H100's cores. For another device each is scaled by
//! the one of its [`Costs`] that it is made of. Those that are only arithmetic stay, since that is
//! what a cycle is measured by.

use super::Costs;

#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct CostModel {
    /// A step of the stepwise path, before any work.
    pub step_dispatch: usize,
    /// The dispatches that start a chunk of steps.
    pub chunk: usize,
    /// A barrier in the exchange of a step's messages within one workgroup.
    pub exchange: usize,
    /// Where lane groups finish their own cells there, each four members that have none.
    pub idle_members: usize,
    /// The exchange among resident groups, and what it adds that a tile sends under 64 bytes of a row.
    pub trip: usize,
    pub narrow_tile: usize,
    /// The wait for a k-tile of messages alone, and with its weights.
    pub awaited_k_tile: usize,
    pub k_tile_from_memory: usize,
    /// What each subgroup that shares a quarter of a core adds to a step's barriers.
    pub subgroup: usize,
    /// Reading a KiB of messages, and of weights.
    pub messages: usize,
    pub weights: usize,
    /// What each KiB of weights adds that the cache has no room for.
    pub uncached: usize,
    /// What each vector that a thread asks for at once adds to a trip.
    pub vector: usize,
    /// The arithmetic of a cell, forward and backward.
    pub cell: [usize; 2],
    /// Loading a cooperative matrix from shared memory and from a buffer, multiplying and storing one.
    pub matrix_load: usize,
    pub matrix_from_memory: usize,
    pub matrix_product: usize,
    pub matrix_store: usize,
    /// The dispatch that adds up the parts of a split product, and each KiB that it moves.
    pub split: usize,
    pub split_sums: usize,
    /// Storing a product's tile takes as long as this much more of the inner axis for each slice: in f32, and in f16.
    pub storing: [usize; 2],
    /// The wait for elements that are gathered.
    pub gather: usize,
    /// 128 multiply-adds of gathered elements: by single threads, and by lane groups, whose members seldom
    /// read the same line of the cache.
    pub gathered_products: [usize; 2],
}

/// Cycles on the H100, on a device with other costs.
fn scaled(cycles: usize, costs: &Costs, cost: fn(&Costs) -> usize) -> usize {
    (cycles.saturating_mul(cost(costs)) / cost(&Costs::H100)).clamp(1, 1 << 24)
}

impl CostModel {
    pub fn new(costs: &Costs) -> Self {
        let dispatch = |cycles| scaled(cycles, costs, |costs| costs.dispatch);
        let trip = |cycles| scaled(cycles, costs, |costs| costs.trip);
        let load = |cycles| scaled(cycles, costs, |costs| costs.load);
        let barrier = |cycles| scaled(cycles, costs, |costs| costs.barrier);
        let reading = |cycles| scaled(cycles, costs, |costs| costs.kibibyte);
        Self {
            step_dispatch: dispatch(4150),
            chunk: dispatch(20_000),
            exchange: barrier(84),
            idle_members: 45,
            trip: trip(343),
            narrow_tile: trip(172),
            awaited_k_tile: trip(377),
            k_tile_from_memory: load(365),
            subgroup: barrier(67),
            messages: reading(23),
            weights: reading(23),
            uncached: reading(90),
            vector: 32,
            cell: [110, 239],
            matrix_load: 17,
            matrix_from_memory: load(78),
            matrix_product: scaled(10, costs, |costs| costs.matrix_product),
            matrix_store: 80,
            split: dispatch(6200),
            split_sums: reading(42),
            storing: [7, 142],
            gather: load(500),
            gathered_products: [29, 38],
        }
    }
}

/// What a workgroup computes of a product. In f32 its workers are threads with blocks of 4 x 4, and
/// in f16 they are subgroups with cooperative matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct ProductTile {
    /// Down, then across.
    pub workers: [usize; 2],
    /// Of each worker.
    pub blocks: [usize; 2],
    /// How many such sets of workers share each k-tile among them.
    pub slices: usize,
    pub depth: usize,
    /// The multiplications of a cycle on a busy core.
    pub speed: usize,
    /// The cycles of a k-tile for a group that has a core to itself, where that is more than its arithmetic.
    pub wait: usize,
}

impl ProductTile {
    /// Those that have been timed, for operands that are fetched in vectors or element by element.
    pub fn with_costs(
        costs: Costs,
        on_matrices: bool,
        is_gathered: bool,
    ) -> impl Iterator<Item = Self> {
        /// Tiles are timed with their operands in the cache, but a model reads each weight from further away.
        const COLD_WAIT: usize = 1200;
        let tiles = match (on_matrices, is_gathered) {
            (true, true) => &GATHERING_MATRIX_TILES[..],
            (true, false) => &MATRIX_TILES[..],
            (false, true) => &GATHERING_SCALAR_TILES[..],
            (false, false) => &SCALAR_TILES[..],
        };
        let on_device = move |tile: &Self| {
            let slowness =
                if on_matrices { scaled(1024, &costs, |costs| costs.matrix_product) } else { 1024 };
            let wait = scaled(tile.wait.max(COLD_WAIT), &costs, |costs| costs.load);
            Self { speed: (1024 * tile.speed / slowness).max(1), wait, ..*tile }
        };
        tiles.iter().map(on_device)
    }
}

const SCALAR_TILES: [ProductTile; 10] = [
    ProductTile { workers: [16, 16], blocks: [2, 2], slices: 1, depth: 16, speed: 101, wait: 59 },
    ProductTile { workers: [8, 8], blocks: [2, 2], slices: 2, depth: 32, speed: 105, wait: 1347 },
    ProductTile { workers: [8, 8], blocks: [2, 2], slices: 1, depth: 16, speed: 98, wait: 1333 },
    ProductTile { workers: [8, 16], blocks: [2, 1], slices: 1, depth: 16, speed: 96, wait: 871 },
    ProductTile { workers: [4, 8], blocks: [2, 1], slices: 4, depth: 64, speed: 78, wait: 1114 },
    ProductTile { workers: [8, 8], blocks: [1, 1], slices: 1, depth: 16, speed: 68, wait: 624 },
    ProductTile { workers: [4, 8], blocks: [1, 1], slices: 8, depth: 64, speed: 59, wait: 775 },
    ProductTile { workers: [4, 8], blocks: [1, 1], slices: 8, depth: 128, speed: 56, wait: 1400 },
    ProductTile { workers: [4, 4], blocks: [1, 1], slices: 16, depth: 128, speed: 47, wait: 818 },
    ProductTile { workers: [4, 4], blocks: [1, 1], slices: 16, depth: 256, speed: 46, wait: 1500 },
];

const MATRIX_TILES: [ProductTile; 7] = [
    ProductTile { workers: [2, 2], blocks: [4, 4], slices: 1, depth: 32, speed: 859, wait: 885 },
    ProductTile { workers: [2, 2], blocks: [2, 4], slices: 1, depth: 32, speed: 587, wait: 594 },
    ProductTile { workers: [2, 2], blocks: [2, 2], slices: 1, depth: 64, speed: 484, wait: 602 },
    ProductTile { workers: [1, 2], blocks: [2, 2], slices: 4, depth: 128, speed: 528, wait: 882 },
    ProductTile { workers: [2, 2], blocks: [1, 1], slices: 1, depth: 64, speed: 257, wait: 463 },
    ProductTile { workers: [1, 1], blocks: [1, 2], slices: 8, depth: 256, speed: 259, wait: 1204 },
    ProductTile { workers: [1, 1], blocks: [1, 1], slices: 8, depth: 256, speed: 179, wait: 787 },
];

// Operands that are gathered take registers and time, so their tiles have more threads. Windows of two axes take longer to
// gather than those that are timed, so ties go to the larger tiles.
const GATHERING_SCALAR_TILES: [ProductTile; 8] = [
    ProductTile { workers: [16, 16], blocks: [2, 1], slices: 1, depth: 16, speed: 89, wait: 735 },
    ProductTile { workers: [8, 32], blocks: [2, 1], slices: 1, depth: 16, speed: 88, wait: 479 },
    ProductTile { workers: [8, 16], blocks: [2, 1], slices: 1, depth: 16, speed: 87, wait: 898 },
    ProductTile { workers: [4, 32], blocks: [2, 1], slices: 1, depth: 16, speed: 69, wait: 1072 },
    ProductTile { workers: [4, 8], blocks: [2, 1], slices: 4, depth: 32, speed: 58, wait: 886 },
    ProductTile { workers: [8, 8], blocks: [1, 1], slices: 1, depth: 32, speed: 47, wait: 1131 },
    ProductTile { workers: [4, 8], blocks: [1, 1], slices: 8, depth: 64, speed: 34, wait: 1347 },
    ProductTile { workers: [4, 4], blocks: [1, 1], slices: 16, depth: 64, speed: 30, wait: 800 },
];

// They are tall, since each element that is gathered for `b` then serves more rows.
const GATHERING_MATRIX_TILES: [ProductTile; 4] = [
    ProductTile { workers: [8, 1], blocks: [2, 4], slices: 1, depth: 64, speed: 386, wait: 254 },
    ProductTile { workers: [4, 1], blocks: [2, 4], slices: 1, depth: 64, speed: 283, wait: 689 },
    ProductTile { workers: [2, 2], blocks: [2, 2], slices: 1, depth: 64, speed: 167, wait: 1 },
    ProductTile { workers: [2, 2], blocks: [1, 1], slices: 1, depth: 64, speed: 93, wait: 1 },
];
