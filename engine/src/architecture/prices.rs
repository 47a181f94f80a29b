//! The coefficients of the planners' models, in cycles.
//!
//! They are least-squares fits to timings of tiles on an H100. For another device each is scaled by
//! the one of its [`Costs`] that it is made of. Those that are only arithmetic stay, since that is
//! what a cycle is measured by.

use super::Costs;

#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Prices {
    /// A step of the stepwise path, before any work.
    pub step_dispatch: usize,
    /// The dispatches that start a chunk of steps.
    pub chunk: usize,
    /// The exchange of a step's messages within one workgroup.
    pub exchange: usize,
    /// What it adds to each step there that inputs are loaded one step less ahead.
    pub late_inputs: usize,
    /// The exchange among resident groups, and what each group that sends adds to it.
    pub trip: usize,
    pub sender: usize,
    /// The wait for a slab of messages alone, and with its weights.
    pub awaited_slab: usize,
    pub slab_from_memory: usize,
    /// What each subgroup that shares a quarter of a core adds to a step's barriers.
    pub subgroup: usize,
    /// Reading a KiB of messages, of weights, and of weights in less than whole lines of the cache.
    pub messages: usize,
    pub weights: usize,
    pub scattered_weights: usize,
    /// Moving a packet into shared memory.
    pub packet: usize,
    /// The arithmetic of a cell.
    pub cell: usize,
    /// The wait for a shuffle.
    pub shuffle: usize,
    /// Loading, multiplying and storing a cooperative matrix.
    pub matrix_load: usize,
    pub matrix_product: usize,
    pub matrix_store: usize,
    /// The dispatch that adds up the parts of a split product, and each KiB that it moves.
    pub split: usize,
    pub split_sums: usize,
    /// Storing a product's tile takes as long as this much more of the inner axis: in f32, and in f16.
    pub storing: [usize; 2],
    /// The wait for elements that are gathered.
    pub gather: usize,
    /// 128 multiply-adds of gathered elements: by single threads, and by teams, whose members seldom
    /// read the same line of the cache.
    pub gathered_products: [usize; 2],
}

/// A price on the H100, on a device with other costs.
fn scaled(price: usize, costs: &Costs, cost: fn(&Costs) -> usize) -> usize {
    (price.saturating_mul(cost(costs)) / cost(&Costs::H100)).clamp(1, 1 << 24)
}

impl Prices {
    pub fn new(costs: &Costs) -> Self {
        let dispatch = |price| scaled(price, costs, |costs| costs.dispatch);
        let trip = |price| scaled(price, costs, |costs| costs.trip);
        let load = |price| scaled(price, costs, |costs| costs.load);
        let barrier = |price| scaled(price, costs, |costs| costs.barrier);
        let reading = |price| scaled(price, costs, |costs| costs.kibibyte);
        Self {
            step_dispatch: dispatch(4350),
            chunk: dispatch(20_000),
            exchange: barrier(200),
            late_inputs: load(60),
            trip: trip(480),
            sender: trip(7),
            awaited_slab: trip(345),
            slab_from_memory: load(720),
            subgroup: barrier(45),
            messages: reading(57),
            weights: reading(33),
            scattered_weights: reading(40),
            packet: 8,
            cell: 260,
            shuffle: 22,
            matrix_load: 12,
            matrix_product: scaled(17, costs, |costs| costs.matrix_product),
            matrix_store: 66,
            split: dispatch(5000),
            split_sums: reading(34),
            storing: [29, 72],
            gather: load(500),
            gathered_products: [20, 48],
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
    pub depth: usize,
    /// The multiplications of a cycle on a busy core.
    pub speed: usize,
    /// The cycles of a slab for a group that has a core to itself, where that is more than its arithmetic.
    pub wait: usize,
}

impl ProductTile {
    /// Those that have been timed, for operands that are fetched in packets or element by element.
    pub fn priced(
        costs: Costs,
        on_matrices: bool,
        is_gathered: bool,
    ) -> impl Iterator<Item = Self> {
        let tiles = match (on_matrices, is_gathered) {
            (true, true) => &GATHERING_MATRIX_TILES[..],
            (true, false) => &MATRIX_TILES[..],
            (false, true) => &GATHERING_SCALAR_TILES[..],
            (false, false) => &SCALAR_TILES[..],
        };
        let on_device = move |tile: &Self| {
            let slowness =
                if on_matrices { scaled(1024, &costs, |costs| costs.matrix_product) } else { 1024 };
            let wait = tile.wait.min(1) * scaled(tile.wait, &costs, |costs| costs.load);
            Self { speed: (1024 * tile.speed / slowness).max(1), wait, ..*tile }
        };
        tiles.iter().map(on_device)
    }
}

const SCALAR_TILES: [ProductTile; 6] = [
    ProductTile { workers: [16, 16], blocks: [2, 2], depth: 16, speed: 91, wait: 0 },
    ProductTile { workers: [8, 8], blocks: [2, 2], depth: 16, speed: 93, wait: 1560 },
    ProductTile { workers: [8, 16], blocks: [2, 1], depth: 16, speed: 91, wait: 1080 },
    ProductTile { workers: [8, 8], blocks: [1, 1], depth: 32, speed: 62, wait: 990 },
    ProductTile { workers: [8, 8], blocks: [1, 1], depth: 16, speed: 65, wait: 770 },
    ProductTile { workers: [4, 16], blocks: [1, 1], depth: 32, speed: 50, wait: 1880 },
];

const MATRIX_TILES: [ProductTile; 4] = [
    ProductTile { workers: [2, 2], blocks: [4, 4], depth: 32, speed: 640, wait: 1100 },
    ProductTile { workers: [2, 2], blocks: [2, 4], depth: 32, speed: 430, wait: 900 },
    ProductTile { workers: [2, 2], blocks: [2, 2], depth: 64, speed: 400, wait: 600 },
    ProductTile { workers: [2, 2], blocks: [1, 1], depth: 64, speed: 180, wait: 300 },
];

// Operands that are gathered take registers and time, so their tiles have more threads.
const GATHERING_SCALAR_TILES: [ProductTile; 6] = [
    ProductTile { workers: [16, 16], blocks: [2, 1], depth: 16, speed: 86, wait: 1400 },
    ProductTile { workers: [8, 32], blocks: [2, 1], depth: 16, speed: 82, wait: 1400 },
    ProductTile { workers: [8, 16], blocks: [2, 1], depth: 16, speed: 78, wait: 1250 },
    ProductTile { workers: [8, 16], blocks: [1, 1], depth: 32, speed: 58, wait: 1250 },
    ProductTile { workers: [8, 8], blocks: [1, 1], depth: 32, speed: 48, wait: 1500 },
    ProductTile { workers: [4, 16], blocks: [1, 1], depth: 32, speed: 42, wait: 1500 },
];

// They are tall, since each element that is gathered for `b` then serves more rows.
const GATHERING_MATRIX_TILES: [ProductTile; 4] = [
    ProductTile { workers: [8, 1], blocks: [2, 4], depth: 64, speed: 300, wait: 3000 },
    ProductTile { workers: [4, 1], blocks: [2, 4], depth: 64, speed: 230, wait: 2600 },
    ProductTile { workers: [2, 2], blocks: [2, 2], depth: 64, speed: 150, wait: 2200 },
    ProductTile { workers: [2, 2], blocks: [1, 1], depth: 64, speed: 90, wait: 1200 },
];
