//! How `recurrent/sweep.wgsl` divides a stage's products among workgroups and threads.
//!
//! Every tiling that fits the device is priced by a rough model of one step, and the cheapest wins.
//! That gives neighbouring sizes neighbouring times, which a table of tuned shapes would not.

use vkseq_shaders::recurrent::forward as kernel;

use super::RecurrentPath;
use crate::{Capabilities, DeviceKind};

/// The products of one step: each row's `inbox` messages with `gates` rows of weights for each unit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work {
    pub batch: usize,
    pub units: usize,
    pub gates: usize,
    pub inbox: usize,
    /// The side of the cooperative matrices, where the products are in f16.
    pub side: Option<usize>,
}

/// The fields are named as the kernel's overrides are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tiling {
    pub mode: usize,
    pub rows: usize,
    pub tile_units: usize,
    pub team: usize,
    pub splits: usize,
    pub width: usize,
    pub depth: usize,
    pub slabs: usize,
    pub staged: bool,
    pub turns: usize,
    pub threads: usize,
    /// Of units, then of rows.
    pub groups: [usize; 2],
    /// The model's price of a step.
    pub cycles: usize,
}

/// What a driver that does not tell is taken to have.
const UNKNOWN_CORES: usize = 32;
/// A core holds any one group, and any groups of this many threads together, whatever their registers.
const THREADS_THAT_ALWAYS_FIT: usize = 256;

impl Tiling {
    pub fn holds_weights(&self) -> bool {
        self.mode == kernel::RESIDENT || self.mode == kernel::ALONE
    }

    /// The part of the device that a resident sweep must have at once.
    pub fn share(&self, device: &Capabilities) -> f32 {
        let room =
            device.cores.unwrap_or(UNKNOWN_CORES) * (THREADS_THAT_ALWAYS_FIT / self.threads).max(1);
        (self.groups[0] * self.groups[1]) as f32 / room as f32
    }

    /// An upper guess at the loop turns of one thread in a step, for drivers that cap them.
    pub fn loop_turns(&self) -> usize {
        32 * self.turns * (self.slabs + 1)
    }
}

impl Work {
    /// The elements to which a row of messages is padded.
    pub fn padded_inbox(&self) -> usize {
        self.inbox.next_multiple_of(self.side.unwrap_or(4))
    }

    pub fn flops(&self) -> usize {
        2 * self.batch * self.units * self.gates * self.inbox
    }

    /// The best tiling on a path, when `sweeps` of them run side by side.
    pub fn best(
        &self,
        device: &Capabilities,
        path: RecurrentPath,
        sweeps: usize,
    ) -> Option<Tiling> {
        let mode = match path {
            RecurrentPath::Stepwise => kernel::STEPWISE,
            RecurrentPath::OneWorkgroup if self.side.is_some() => return None,
            RecurrentPath::OneWorkgroup => kernel::ALONE,
            RecurrentPath::Resident => kernel::RESIDENT,
        };
        let mut all = Vec::new();
        self.for_each_tile(device, mode, |tile| {
            let priced = self
                .spread(device, tile, sweeps)
                .map(|tiling| Tiling { cycles: self.cycles(device, &tiling, sweeps), ..tiling });
            all.extend(priced);
        });
        // TEMPORARY
        if let Some(f) = crate::tuned(if self.gates == 1 { "BWD" } else { "FWD" }) {
            let key = |t: &Tiling| {
                [
                    t.mode,
                    t.rows,
                    t.tile_units,
                    t.team,
                    t.splits,
                    t.width,
                    t.slabs,
                    t.staged as usize,
                ]
            };
            if f[0] != mode {
                return None;
            }
            all.sort_by_key(|t| (t.cycles, key(t)));
            all.dedup_by_key(|t| key(t));
            let t =
                if f.len() == 2 { all.get(f[1]) } else { all.iter().find(|t| key(t)[..] == f[..]) }
                    .copied()?;
            crate::tuning_note(format!(
                " {:?} d{} turns{} thr{} g{:?} c{} of{} s{sweeps}",
                key(&t),
                t.depth,
                t.turns,
                t.threads,
                t.groups,
                t.cycles,
                all.len()
            ));
            return Some(t);
        }
        all.into_iter().min_by_key(|tiling| tiling.cycles)
    }

    /// A rescue's speed hardly matters, and it must be quick to compile and to skip.
    pub fn rescue(&self, device: &Capabilities) -> Tiling {
        let lanes = device.subgroup_size.unwrap_or(4);
        let tile = match self.side {
            Some(side) => Tiling {
                rows: side,
                tile_units: side,
                team: lanes,
                splits: 1,
                depth: 4,
                ..Tiling::default()
            },
            None => Tiling {
                rows: 1,
                tile_units: 16,
                team: lanes.clamp(4, 16),
                splits: 1,
                depth: 2,
                ..Tiling::default()
            },
        };
        Tiling {
            mode: kernel::RESCUE,
            width: 1,
            staged: true,
            slabs: self.cuts().div_ceil(self.cuts_at_once(&tile) * tile.depth),
            turns: self.units.div_ceil(tile.tile_units),
            threads: tile.team * self.gates * tile.tile_units / self.side.unwrap_or(4),
            groups: [1, self.batch.div_ceil(tile.rows)],
            ..tile
        }
    }

    /// The inner axis in the pieces that are multiplied at once: packets, or matrices.
    fn cuts(&self) -> usize {
        self.inbox.div_ceil(self.side.unwrap_or(4)).max(1)
    }

    fn cuts_at_once(&self, tile: &Tiling) -> usize {
        tile.splits * if self.side.is_some() { 1 } else { tile.team }
    }

    fn for_each_tile(&self, device: &Capabilities, mode: usize, mut visit: impl FnMut(Tiling)) {
        let (side, lanes) = (self.side.unwrap_or(4), device.subgroup_size.unwrap_or(1));
        let whole = self.units.max(1).next_multiple_of(8);
        let all_units: &[usize] = if mode == kernel::ALONE {
            &[whole, whole.next_multiple_of(32)]
        } else {
            &[1, 2, 4, 8].map(|n| n * side)
        };
        let teams: &[usize] = if self.side.is_some() { &[lanes] } else { &[4, 8, 16, 32] };
        let all_rows: &[usize] =
            if self.side.is_some() { &[side, 2 * side] } else { &[1, 2, 3, 4, 5, 6, 8, 16] };
        let too_many_rows = |&&rows: &&usize| rows > all_rows[0] && rows >= 2 * self.batch;
        for &tile_units in all_units {
            let blocks = self.gates * tile_units / side;
            for width in (1..=4).filter(|&width| blocks.is_multiple_of(width)) {
                for (&team, splits) in
                    teams.iter().flat_map(|team| [1, 2, 4, 8, 16].map(|splits| (team, splits)))
                {
                    let threads = team * blocks / width * splits;
                    if threads > device.threads
                        || !threads.is_multiple_of(lanes)
                        || (lanes > 1 && team > lanes)
                    {
                        continue;
                    }
                    let tile = Tiling {
                        mode,
                        tile_units,
                        width,
                        team,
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
                        for staged in [true, false] {
                            let tile =
                                Tiling { rows, depth, staged, slabs: cuts.div_ceil(depth), ..tile };
                            if self.fits(device, &tile) {
                                visit(tile);
                            }
                        }
                    }
                }
            }
        }
    }

    /// The packets of one row of a slab.
    fn slab(&self, tile: &Tiling) -> usize {
        self.cuts_at_once(tile) * tile.depth * self.side.map_or(1, |side| side / 8)
    }

    fn loads(&self, tile: &Tiling) -> usize {
        if tile.staged {
            (tile.rows * self.slab(tile)).div_ceil(tile.threads)
        } else {
            tile.rows * tile.depth
        }
    }

    fn parts(&self, device: &Capabilities, tile: &Tiling) -> usize {
        tile.splits * if device.subgroup_size.is_some() { 1 } else { tile.team }
    }

    fn cells(&self, tile: &Tiling) -> usize {
        (tile.rows * tile.tile_units).div_ceil(tile.threads)
    }

    fn fits(&self, device: &Capabilities, tile: &Tiling) -> bool {
        const OTHER_REGISTERS: usize = 36;
        const CORE_REGISTERS: usize = 65_536;
        let is_alone = tile.mode == kernel::ALONE;
        if (!tile.staged && (is_alone || self.side.is_some())) || (is_alone && tile.slabs > 1) {
            return false;
        }
        let blocks = tile.depth * tile.width * if tile.holds_weights() { tile.slabs } else { 1 };
        let (weights, sums) = match self.side {
            Some(side) => {
                (blocks * side * side / 2 / tile.team, tile.rows * tile.width * side / tile.team)
            }
            None => (16 * blocks, 4 * tile.rows * tile.width),
        };
        let registers = weights
            + sums.max(4 * self.loads(tile))
            + sums.min(4 * self.loads(tile)) / 2
            + 12 * self.cells(tile)
            + OTHER_REGISTERS;
        // A CPU driver takes seconds to compile a long unrolled kernel.
        let most = if device.kind == DeviceKind::Cpu && !tile.holds_weights() {
            120
        } else {
            255.min(CORE_REGISTERS / tile.threads.next_multiple_of(128))
        };
        let partials = 4 * self.parts(device, tile) * tile.rows * self.gates * tile.tile_units;
        let pitch = self.slab(tile) | usize::from(self.side.is_some());
        let shared =
            if tile.staged { 16 * tile.rows * pitch + partials } else { 16 + 2 * partials };
        registers <= most && shared <= device.shared_bytes
    }

    /// Gives a tile its grid. A resident sweep takes several tiles of rows in turn until it fits.
    fn spread(&self, device: &Capabilities, tile: Tiling, sweeps: usize) -> Option<Tiling> {
        const MOST_GROUPS: usize = 65_535;
        let [across, down] =
            [self.units.div_ceil(tile.tile_units).max(1), self.batch.div_ceil(tile.rows).max(1)];
        let room = match tile.mode {
            kernel::RESIDENT => {
                (1.0001 / Tiling { groups: [across, sweeps], ..tile }.share(device)) as usize
            }
            kernel::ALONE if down > MOST_GROUPS => 0,
            _ => MOST_GROUPS,
        };
        let turns = down.div_ceil(room.max(1));
        (room > 0).then_some(Tiling { turns, groups: [across, down.div_ceil(turns)], ..tile })
    }

    /// The constants are an H100's, in cycles of one core.
    fn cycles(&self, device: &Capabilities, tile: &Tiling, sweeps: usize) -> usize {
        const DISPATCH: usize = 3700;
        const EXCHANGE: usize = 700;
        const CACHE_LATENCY: usize = 500;
        const BARRIER: usize = 60;
        const CELL: usize = 250;
        const BYTES_A_CYCLE: usize = 32;
        let groups = tile.groups[0] * tile.groups[1];
        let crowd = (groups * sweeps).div_ceil(device.cores.unwrap_or(UNKNOWN_CORES));
        let (cuts, loads) = (tile.depth * tile.slabs, tile.slabs * self.loads(tile));
        let products = match self.side {
            Some(side) => tile.rows / side * (cuts * (16 + 16 * tile.width) + 32 * tile.width),
            None => {
                tile.rows
                    * (cuts * (16 * tile.width + 2)
                        + tile.width * (8 + 3 * tile.team.ilog2() as usize))
            }
        };
        let cells = self.cells(tile) * (CELL + 4 * self.gates * self.parts(device, tile));
        // A core issues for four subgroups at once, and one alone cannot keep its scheduler busy.
        let issue = (products + 10 * loads) * (2 * (crowd * tile.threads).div_ceil(128)).max(3) / 2;
        let mut bytes = 16 * loads * tile.threads;
        if !tile.holds_weights() {
            bytes += self.gates
                * tile.tile_units
                * self.padded_inbox()
                * if self.side.is_some() { 2 } else { 4 };
        }
        let waiting = tile.slabs * (CACHE_LATENCY + BARRIER * usize::from(tile.staged));
        let turn = issue + cells + BARRIER + crowd * bytes / BYTES_A_CYCLE + waiting;
        match tile.mode {
            kernel::ALONE => issue + cells + 2 * BARRIER + CACHE_LATENCY / 2,
            kernel::RESIDENT => tile.turns * turn + EXCHANGE + 2 * tile.groups[0],
            _ => tile.turns * turn + DISPATCH,
        }
    }
}
