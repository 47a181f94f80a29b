//! How `rnn/sweep.wgsl` divides a stage's products among workgroups and threads.
//!
//! Every tiling that fits the device is rated by the model of `cost`, and the cheapest wins.
//! That gives neighbouring sizes neighbouring times, which a table of tuned shapes would not.

use super::RecurrentPath;
use crate::architecture::{CostModel, Overheads};
use crate::kernel::memo::{Machine, Memo};

pub(super) static FOUND: Memo<(Machine, Work, Path, usize), Option<Tiling>> = Memo::new();

/// Loading inputs more steps ahead than this gains nothing.
const MOST_AHEAD: usize = 4;

/// The products of one step: each row's `incoming` messages with `gates` rows of weights for each unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Work {
    pub batch: usize,
    pub units: usize,
    pub gates: usize,
    pub incoming: usize,
    /// The side of the cooperative matrices, where the products are in f16.
    pub side: Option<usize>,
    #[cfg_attr(test, serde(skip))]
    pub cell: CellSize,
}

/// What a tile does besides its products. The default is a built-in cell of one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct CellSize {
    pub heads: usize,
    /// The stages that it takes in turn: those with products, and those with statistics.
    pub products: usize,
    pub statistics: usize,
    /// The most of any stage.
    pub terms: usize,
    pub formulas: Option<FormulaSize>,
}

impl Default for CellSize {
    fn default() -> Self {
        Self { heads: 1, products: 1, statistics: 0, terms: 0, formulas: None }
    }
}

impl CellSize {
    pub fn stages(&self) -> usize {
        self.products + self.statistics
    }
}

/// For one unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct FormulaSize {
    /// The most that a stage loads.
    pub inputs: usize,
    /// States, parameters, and what one stage leaves for another.
    pub carried: usize,
    /// Of a stage, on average.
    pub cycles: usize,
}

/// The files of `rnn/paths/`, and steps that are left to the general product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(super) enum Path {
    #[default]
    Stepwise,
    OneWorkgroup,
    Resident,
    Rescue,
    Product,
}

/// The fields are named as the kernel's overrides are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(test, derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Tiling {
    pub path: Path,
    pub rows: usize,
    pub tile_units: usize,
    pub lane_group: usize,
    pub splits: usize,
    pub width: usize,
    pub depth: usize,
    pub streamed: usize,
    pub k_tiles: usize,
    pub ahead: usize,
    pub lane_groups_finish: bool,
    /// Of each group.
    pub tiles: usize,
    pub threads: usize,
    /// Of units, then of rows.
    pub groups: [usize; 2],
    /// The model's estimate of a step.
    pub cycles: usize,
}

impl Tiling {
    pub fn holds_weights(&self) -> bool {
        self.path == Path::Resident || self.path == Path::OneWorkgroup
    }

    /// The part of the device that a resident sweep must have at once.
    pub fn share(&self, device: &Machine) -> f32 {
        let room =
            device.cores * (device.architecture.threads_that_always_fit() / self.threads).max(1);
        (self.groups[0] * self.groups[1]) as f32 / room as f32
    }

    /// An upper guess at the loop turns of one thread in a step, for drivers that cap them.
    pub fn loop_turns(&self, cell: &CellSize) -> usize {
        let of_stage = 32 * (self.k_tiles * (1 + self.streamed) + 1) + cell.terms;
        cell.stages() * self.tiles * of_stage
    }
}

impl Work {
    /// The elements to which a row of messages is padded.
    pub fn padded_incoming(&self) -> usize {
        self.incoming.next_multiple_of(self.side.unwrap_or(4))
    }

    /// Only there has a unit one sum.
    pub fn is_backward(&self) -> bool {
        self.gates == 1 && self.incoming > self.units
    }

    /// Of a stage. A built-in cell has a value a gate, or up to 7 in the backward pass, whose units have one sum.
    fn inputs(&self) -> usize {
        match self.cell.formulas {
            Some(formulas) => formulas.inputs,
            None if self.cell.stages() > 1 => 9,
            None if self.gates > 1 => self.gates,
            None => 7,
        }
    }

    pub fn flops(&self) -> usize {
        2 * self.cell.heads * self.batch * self.units * self.gates * self.incoming
    }

    /// The best tiling on a path, when `sweeps` of them run side by side.
    pub fn best(&self, device: &Machine, path: RecurrentPath, sweeps: usize) -> Option<Tiling> {
        let path = match path {
            RecurrentPath::Stepwise => Path::Stepwise,
            RecurrentPath::OneWorkgroup if self.side.is_some() => return None,
            RecurrentPath::OneWorkgroup => Path::OneWorkgroup,
            RecurrentPath::Resident => Path::Resident,
        };
        let sweeps = sweeps * self.cell.heads;
        FOUND.get((*device, *self, path, sweeps), || {
            let tiling =
                self.candidates(device, path, sweeps).into_iter().min_by_key(|own| own.cycles);
            let product = (path == Path::Stepwise && self.cell.heads == 1)
                .then(|| self.as_product(device, sweeps))
                .flatten();
            // At the sizes where the two are close, f32 tiles take a quarter longer than their estimate.
            let quarters = if self.side.is_some() { 4 } else { 5 };
            let wins = |own: &Tiling| {
                tiling.is_none_or(|tiling| 4 * own.cycles < quarters * tiling.cycles)
            };
            let best = product.filter(wins).or(tiling)?;
            Some(Tiling { cycles: best.cycles + self.uncached(device, &best, sweeps), ..best })
        })
    }

    /// All that fit the device, each with its cost.
    pub fn candidates(&self, device: &Machine, path: Path, sweeps: usize) -> Vec<Tiling> {
        let (mut all, side) = (Vec::new(), self.side.unwrap_or(4));
        let all_units = match path {
            Path::OneWorkgroup => {
                [8, 16, 32].map(|n| self.units.max(1).next_multiple_of(n)).to_vec()
            }
            _ => [1, 2, 4, 8].map(|n| n * side).to_vec(),
        };
        self.for_each_tile(device, path, &all_units, |tile| {
            all.extend(self.spread(device, tile, sweeps).and_then(|own| self.fitted(device, own)));
        });
        if all.is_empty() && path == Path::Resident && self.side.is_none() {
            // Every core's registers count now, so the sizes lie closer.
            self.for_each_tile(device, path, &[4, 8, 12, 16, 20, 24, 32, 40, 48, 64], |tile| {
                let tiling = self.spread(device, tile, sweeps).filter(|own| own.tiles == 1);
                all.extend(tiling.and_then(|own| self.partly_held(device, own)));
            });
        }
        let model = CostModel::new(&device.architecture.costs);
        all.iter_mut().for_each(|own| own.cycles = self.cycles(device, &model, own, sweeps));
        all
    }

    /// The tile if it fits, and in one workgroup with as many inputs ahead as there is room for.
    fn fitted(&self, device: &Machine, tile: Tiling) -> Option<Tiling> {
        if tile.path != Path::OneWorkgroup {
            return self.fits(device, &tile).then_some(tile);
        }
        let lane_groups_finish = device.subgroup_size.is_some()
            && tile.splits == 1
            && tile.width == self.gates
            && self.cell.stages() == 1;
        (1..=MOST_AHEAD.min(device.architecture.loads_in_flight))
            .rev()
            .map(|ahead| Tiling { ahead, lane_groups_finish, ..tile })
            .find(|own| self.fits(device, own))
    }

    /// With as much of each k-tile in registers as fits. Under a third is not worth the waiting.
    fn partly_held(&self, device: &Machine, tile: Tiling) -> Option<Tiling> {
        let most = tile.depth.min(device.architecture.registers / 16);
        (tile.depth.div_ceil(3)..=most)
            .rev()
            .map(|depth| Tiling { depth, streamed: tile.depth - depth, ..tile })
            .find(|own| self.fits(device, own))
    }

    /// A rescue's speed hardly matters, and it must be quick to compile and to skip.
    pub fn rescue(&self, device: &Machine) -> Option<Tiling> {
        let lanes = device.subgroup_size.unwrap_or(4);
        let tile = match self.side {
            Some(side) => Tiling {
                rows: side,
                tile_units: side,
                lane_group: lanes,
                splits: 1,
                depth: 4,
                ..Tiling::default()
            },
            None => Tiling {
                rows: 1,
                tile_units: if self.gates > 4 { 4 } else { 16 },
                lane_group: if self.gates > 4 { lanes.max(4) } else { lanes.clamp(4, 16) },
                splits: 1,
                depth: 2,
                ..Tiling::default()
            },
        };
        let threads = tile.lane_group * self.gates * tile.tile_units / self.side.unwrap_or(4);
        (threads <= device.threads && (threads >= tile.rows || self.cell.terms == 0)).then(|| {
            Tiling {
                path: Path::Rescue,
                width: 1,
                k_tiles: self.cuts().div_ceil(self.cuts_at_once(&tile) * tile.depth),
                tiles: self.units.div_ceil(tile.tile_units),
                threads,
                groups: [1, self.batch.div_ceil(tile.rows)],
                ..tile
            }
        })
    }

    /// The inner axis in the pieces that are multiplied at once: vectors, or matrices.
    fn cuts(&self) -> usize {
        self.incoming.div_ceil(self.side.unwrap_or(4)).max(1)
    }

    fn cuts_at_once(&self, tile: &Tiling) -> usize {
        tile.splits * if self.side.is_some() { 1 } else { tile.lane_group }
    }

    fn for_each_tile(
        &self,
        device: &Machine,
        path: Path,
        all_units: &[usize],
        mut visit: impl FnMut(Tiling),
    ) {
        let (side, lanes) = (self.side.unwrap_or(4), device.subgroup_size.unwrap_or(1));
        let lane_groups: &[usize] = if self.side.is_some() { &[lanes] } else { &[4, 8, 16, 32] };
        let all_rows: &[usize] = match self.side {
            Some(_) => &[side / 4, side / 2, side, 2 * side],
            None => &[1, 2, 3, 4, 5, 6, 8, 16],
        };
        let too_many_rows = |&&rows: &&usize| rows > all_rows[0] && rows >= 2 * self.batch;
        for &tile_units in all_units {
            let blocks = self.gates * tile_units / side;
            for width in (1..=4).filter(|&width| blocks.is_multiple_of(width)) {
                for (&lane_group, splits) in lane_groups
                    .iter()
                    .flat_map(|lane_group| [1, 2, 4, 8, 16].map(|splits| (lane_group, splits)))
                {
                    let threads = lane_group * blocks / width * splits;
                    if threads > device.threads
                        || !threads.is_multiple_of(lanes)
                        || (lanes > 1 && lane_group > lanes)
                    {
                        continue;
                    }
                    let tile = Tiling {
                        path,
                        tile_units,
                        width,
                        lane_group,
                        splits,
                        threads,
                        ..Tiling::default()
                    };
                    let cuts = self.cuts().div_ceil(self.cuts_at_once(&tile));
                    let depths = [cuts, cuts.div_ceil(2), cuts.div_ceil(4), 4, 1];
                    for (&rows, depth) in all_rows
                        .iter()
                        .filter(|rows| !too_many_rows(rows))
                        .flat_map(|rows| depths.map(|depth| (rows, depth.min(cuts))))
                    {
                        visit(Tiling { rows, depth, k_tiles: cuts.div_ceil(depth), ..tile });
                    }
                }
            }
        }
    }

    /// The vectors of one row of a k-tile.
    fn k_tile(&self, tile: &Tiling) -> usize {
        self.cuts_at_once(tile)
            * (tile.depth + tile.streamed)
            * self.side.map_or(1, |side| side / 8)
    }

    pub fn loads(&self, tile: &Tiling) -> usize {
        (tile.rows * self.k_tile(tile)).div_ceil(tile.threads)
    }

    pub fn parts(&self, device: &Machine, tile: &Tiling) -> usize {
        tile.splits * if device.subgroup_size.is_some() { 1 } else { tile.lane_group }
    }

    pub fn cells(&self, tile: &Tiling) -> usize {
        (tile.rows * tile.tile_units).div_ceil(tile.threads)
    }

    fn fits(&self, device: &Machine, tile: &Tiling) -> bool {
        /// The registers of a kernel that even a slow compiler gets through quickly.
        const QUICK_TO_COMPILE: usize = 120;
        let architecture = &device.architecture;
        let most = if architecture.compiles_slowly && !tile.holds_weights() {
            QUICK_TO_COMPILE
        } else {
            architecture.registers_of(tile.threads)
        };
        (tile.path != Path::OneWorkgroup || tile.k_tiles == 1)
            && (tile.threads >= tile.rows || self.cell.terms == 0)
            && self.registers(&architecture.overheads, tile).is_some_and(|taken| taken <= most)
            && self.shared_bytes(device, tile) <= device.shared_bytes
    }

    fn shared_bytes(&self, device: &Machine, tile: &Tiling) -> usize {
        let (parts, sums) = (self.parts(device, tile), 4 * self.gates * tile.tile_units);
        let Some(side) = self.side else {
            let vectors = match tile.path {
                Path::OneWorkgroup => {
                    self.cell.stages().max(2) * self.k_tile(tile).max(self.cell.terms.div_ceil(2))
                }
                _ => self.k_tile(tile),
            };
            return tile.rows * (16 * vectors + parts * sums);
        };
        let (vectors, height) = (self.k_tile(tile) / tile.splits, tile.rows.max(side));
        let pitch = vectors.div_ceil(height / tile.rows) | 1;
        tile.splits * (height * sums).max(16 * ((height - 1) * pitch + vectors))
    }

    /// Of each thread. None if the compiler would put its weights in memory.
    fn registers(&self, overhead: &Overheads, tile: &Tiling) -> Option<usize> {
        let blocks = tile.depth * tile.width * if tile.holds_weights() { tile.k_tiles } else { 1 };
        let (weights, sums) = match self.side {
            Some(_) if tile.holds_weights() && blocks > overhead.most_held => return None,
            Some(side) => (
                overhead.operand * blocks * side * side / 2 / tile.lane_group,
                tile.rows.max(side) * tile.width * side / tile.lane_group,
            ),
            None => (16 * blocks, 4 * tile.rows * tile.width),
        };
        let fixed = match (tile.path, tile.tiles) {
            (Path::Resident, 2..) => overhead.fixed[2],
            (Path::Resident | Path::OneWorkgroup, _) => overhead.fixed[1],
            _ => overhead.fixed[0],
        };
        let moving = overhead.load * self.loads(tile) + overhead.read * tile.rows * tile.depth;
        // Four vectors of weights, and where each lies.
        let streaming = 20 * tile.width * tile.streamed.min(1);
        let held = match self.cell.formulas {
            Some(formulas) => overhead.cell / 2 + formulas.carried,
            None => overhead.cell + 4 * usize::from(self.cell.stages() > 1),
        };
        let in_flight =
            usize::from(self.cell.formulas.is_some()).max((2 * tile.ahead).saturating_sub(1));
        let cell = held + self.inputs() * in_flight;
        let terms = 2 * self.cell.terms.div_ceil(self.row_threads(tile)).min(8);
        Some(weights + sums + moving + streaming + cell * self.cells(tile) + terms + fixed)
    }

    /// Those that take the statistics of one row.
    pub fn row_threads(&self, tile: &Tiling) -> usize {
        let threads = (tile.threads / tile.rows).clamp(1, self.cell.terms.max(1));
        1 << threads.ilog2()
    }

    /// How long a resident group lets a step's messages travel before it asks for them, in the counts
    /// of `rnn/paths/resident.wgsl`. The more that all groups read together, the dearer a vain request.
    pub fn pause(&self, tile: &Tiling) -> usize {
        const FEWEST_KIBIBYTES: usize = 240;
        /// Under this much a backward step, whose stores are more, waits a count longer, unless asking itself takes long.
        const FEW_KIBIBYTES: usize = 1200;
        const FEW_LOADS: usize = 4;
        const KIBIBYTES_PER_COUNT: usize = 400;
        const LONGEST_PAUSE: usize = 7;
        const VECTORS_PER_KIBIBYTE: usize = 64;
        let kibibytes =
            tile.groups[0] * tile.groups[1] * tile.rows * self.k_tile(tile) / VECTORS_PER_KIBIBYTE;
        let counts = kibibytes / KIBIBYTES_PER_COUNT;
        match self.is_backward() && kibibytes < FEW_KIBIBYTES {
            _ if tile.path != Path::Resident || kibibytes < FEWEST_KIBIBYTES => 0,
            true if self.loads(tile) > FEW_LOADS => 0,
            true => counts + 1,
            false => counts.clamp(1, LONGEST_PAUSE),
        }
    }

    /// Gives a tile its grid. A resident sweep takes several tiles of rows a group until it fits.
    fn spread(&self, device: &Machine, tile: Tiling, sweeps: usize) -> Option<Tiling> {
        const MOST_GROUPS: usize = 65_535;
        let [across, down] =
            [self.units.div_ceil(tile.tile_units).max(1), self.batch.div_ceil(tile.rows).max(1)];
        let room = match tile.path {
            Path::Resident => {
                (1.0001 / Tiling { groups: [across, sweeps], ..tile }.share(device)) as usize
            }
            Path::OneWorkgroup if down > MOST_GROUPS => 0,
            _ => MOST_GROUPS,
        };
        let tiles = down.div_ceil(room.max(1));
        (room > 0).then_some(Tiling { tiles, groups: [across, down.div_ceil(tiles)], ..tile })
    }
}
