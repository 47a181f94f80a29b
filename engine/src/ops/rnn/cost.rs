//! A rough model of the time of one step.

use vkseq_shaders::rnn::forward_cells;

use super::tiling::{Path, Tiling, Work};
use crate::architecture::CostModel;
use crate::kernel::memo::Machine;
use crate::ops::matmul::{Plan, Sizes};

impl Work {
    /// A large step repays a second dispatch: the general product's tiles read far less than those of
    /// a sweep, which are shaped to finish their own cells.
    pub fn as_product(&self, device: &Machine, sweeps: usize) -> Option<Tiling> {
        /// A cell reads its sums, its inputs and its state, and writes about as much.
        const BYTES_OF_A_SUM: usize = 16;
        let mnk = [self.batch, self.gates * self.units, self.incoming];
        let plan = Plan::on(device, self.side, Sizes { beside: sweeps - 1, ..Sizes::of_one(mnk) });
        let (model, cells) = (CostModel::new(&device.architecture.costs), self.batch * self.units);
        let moving =
            sweeps * cells * self.gates * BYTES_OF_A_SUM * model.messages / (1024 * device.cores);
        Some(Tiling {
            path: Path::Product,
            threads: forward_cells::THREADS,
            groups: [cells.div_ceil(forward_cells::THREADS), 1],
            cycles: 2 * model.step_dispatch + plan.cycles? + moving,
            ..Tiling::default()
        })
    }

    /// What a step adds for weights that it reads again, where the cache does not hold them all.
    pub fn uncached(&self, device: &Machine, tile: &Tiling, sweeps: usize) -> usize {
        let mut bytes = sweeps * self.gates * self.units * self.incoming * self.element_bytes();
        if tile.holds_weights() {
            bytes = bytes * tile.streamed / (tile.depth + tile.streamed);
        }
        let kibibytes = bytes.saturating_sub(device.architecture.cached_bytes) / 1024;
        kibibytes * CostModel::new(&device.architecture.costs).uncached / device.cores
    }

    fn element_bytes(&self) -> usize {
        if self.side.is_some() { 2 } else { 4 }
    }

    /// The cycles of one step on the busiest core.
    pub fn cycles(
        &self,
        device: &Machine,
        model: &CostModel,
        tile: &Tiling,
        sweeps: usize,
    ) -> usize {
        let crowd = (tile.groups[0] * tile.groups[1] * sweeps).div_ceil(device.cores);
        // An instruction takes a cycle for each 128 threads of a core.
        let sharing = (crowd * tile.threads).div_ceil(128);
        let cuts = (tile.depth + tile.streamed) * tile.k_tiles;
        let products = match self.side {
            Some(side) => {
                let of_block = model.matrix_product * cuts + model.matrix_store;
                tile.rows.div_ceil(side)
                    * sharing
                    * (model.matrix_load * cuts + tile.width * of_block)
            }
            None => {
                let (multiplies, levels) =
                    (tile.rows * cuts * (16 * tile.width + 2), tile.lane_group.ilog2() as usize);
                let shuffles = tile.rows * tile.width * (8 + 3 * levels);
                multiplies * (8 * sharing + 7) / 9 + sharing * shuffles
            }
        };
        let is_backward = self.is_backward();
        let of_cell = |pass: usize| self.cell.formulas.map_or(model.cell[pass], |own| own.cycles);
        let cells = self.cells(tile) * (of_cell(is_backward.into()) + self.parts(device, tile));
        let size = self.element_bytes();
        let reading = |rows: usize, kibibyte: usize| {
            crowd * rows * self.padded_incoming() * size * kibibyte / 1024
        };
        let messages = reading(tile.rows, model.messages);
        let weights = reading(self.gates * tile.tile_units, model.weights);
        let of_path = match tile.path {
            Path::OneWorkgroup => {
                let is_one_subgroup = device.subgroup_size == Some(tile.threads);
                let barriers =
                    if is_one_subgroup { 0 } else { 2 - usize::from(tile.lane_groups_finish) };
                // Lane groups save a barrier, but then every subgroup issues a cell's arithmetic.
                let idle = tile.lane_group / 4 - 1 + usize::from(is_backward);
                let finishing =
                    (sharing - 1) * self.cells(tile) * of_cell(0) / 4 + idle * model.idle_members;
                barriers * model.exchange + if tile.lane_groups_finish { finishing } else { 0 }
            }
            Path::Resident => {
                tile.tiles * (messages + model.awaited_k_tile * tile.k_tiles)
                    + weights * tile.streamed / (tile.depth + tile.streamed)
                    + model.trip
                    + model.vector * self.loads(tile)
                    + if tile.tile_units * size < 64 { model.narrow_tile } else { 0 }
            }
            _ => {
                let matrices = self.side.map_or(0, |_| cuts * tile.width * crowd.div_ceil(2));
                let waiting =
                    model.k_tile_from_memory * tile.k_tiles + model.matrix_from_memory * matrices;
                tile.tiles * (messages + weights + waiting) + model.step_dispatch
            }
        };
        // Threads sit out the products of other stages, but the rest then have less to hide their latency with.
        let all_products = products * (self.cell.products + 1) / 2;
        let terms = self.cell.terms.div_ceil(self.row_threads(tile));
        let statistics = self.cell.statistics * (model.exchange + model.vector * terms);
        let of_stage = model.subgroup * sharing + tile.tiles * cells + of_path;
        self.cell.stages() * of_stage + tile.tiles * (all_products + statistics)
    }
}
