//! The products that `tuning/calibration` times.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::contraction::LaneGroups;
use super::plan::{FOUND, Plan, Sizes};
use super::{Matmul, matmul};
use crate::architecture::{CostModel, ProductTile};
use crate::kernel::memo::{Machine, worth_timing};
use crate::ops::{Conv, Window, conv};
use crate::{Capabilities, DType, Device, Recorder, Result};

/// Their m, n and k.
const SIZES: [[usize; 3]; 29] = [
    [32, 48, 384],
    [24, 512, 480],
    [40, 1280, 336],
    [32, 320, 1440],
    [200, 192, 192],
    [280, 640, 192],
    [240, 160, 768],
    [480, 1024, 240],
    [1400, 400, 384],
    [1600, 1440, 432],
    [1440, 384, 1632],
    [32, 48_000, 144],
    [64, 12_000, 336],
    [128, 1800, 624],
    [448, 360, 4032],
    [64, 1000, 192],
    [256, 1000, 768],
    [104, 2048, 528],
    [800, 200, 720],
    [704, 200, 9984],
    [704, 656, 9984],
    [704, 9984, 192],
    [64, 8192, 2064],
    [64, 2048, 6144],
    [2048, 512, 6384],
    [6400, 512, 9984],
    [256, 12_800, 768],
    [6400, 2048, 528],
    [4096, 4096, 1536],
];
/// Of the convolutions that stand for products whose operands are gathered.
const TAPS: usize = 3;

/// A product with a plan, or with none if lane groups compute it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Product {
    side: Option<usize>,
    sizes: Sizes,
    plan: Option<Plan>,
}

impl Product {
    pub fn all(device: &Device) -> Result<Vec<Self>> {
        let kinds = [[false, false], [false, true], [true, false], [true, true]];
        let all = kinds.iter().flat_map(|&[in_f16, is_gathered]| {
            SIZES.map(|mnk| Self::of(device, mnk, in_f16, is_gathered))
        });
        Ok(all.collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn of(
        device: &Device,
        mnk: [usize; 3],
        in_f16: bool,
        is_gathered: bool,
    ) -> Result<Vec<Self>> {
        let capabilities = device.capabilities();
        let (machine, side) =
            (Machine::from(&capabilities), capabilities.cooperative_matrix.filter(|_| in_f16));
        let guess = Self { side, sizes: Sizes { is_gathered, ..Sizes::of_one(mnk) }, plan: None };
        // Only the operation knows whether it may split.
        guess.record_operation(&mut device.record(), 1)?;
        let asked = FOUND.asked().into_iter().find(|&(own, own_side, sizes)| {
            (own, own_side, sizes.mnk, sizes.is_gathered) == (machine, side, mnk, is_gathered)
        });
        // It cuts one that is too large for a dispatch.
        let Some((.., sizes)) = asked else { return Ok(Vec::new()) };
        // The parts of several turns share one buffer of scratch.
        let plans = Plan::candidates(&machine, side, sizes)
            .filter(|plan| 16 * plan.splits * mnk[0] * mnk[1] < capabilities.binding_bytes);
        let plans = worth_timing(plans.collect(), |plan| plan.cycles.unwrap_or(0));
        let has_lane_groups = is_gathered && mnk.iter().product::<usize>() < 1 << 28;
        let plans = plans.into_iter().map(Some).chain(has_lane_groups.then_some(None));
        Ok(plans.map(|plan| Self { side, sizes, plan }).collect())
    }

    pub fn record(&self, rec: &mut Recorder, count: usize) -> Result<()> {
        let Self { side, sizes, plan } = *self;
        let device = rec.capabilities();
        // Lane groups take a product if they are cheaper than its plan.
        let cycles = Some(if plan.is_some() { 0 } else { usize::MAX });
        let mut plan = plan.unwrap_or_else(|| Plan::new(device, side, sizes));
        plan.cycles = cycles;
        FOUND.forcing((device.into(), side, sizes), plan, || self.record_operation(rec, count))
    }

    fn record_operation(&self, rec: &mut Recorder, count: usize) -> Result<()> {
        let ([m, n, k], dtype) =
            (self.sizes.mnk, if self.side.is_some() { DType::F16 } else { DType::F32 });
        let mut scratch = |shape: &[usize]| rec.scratch(dtype, shape);
        if self.sizes.is_gathered {
            let (x, weight) = (scratch(&[1, k / TAPS, n])?, scratch(&[m, k / TAPS, TAPS])?);
            let (y, options) =
                (scratch(&[1, m, n])?, Conv::new(Window::default().padding(TAPS / 2)));
            in_turn(rec, count, |rec| conv(rec, &x, &weight, &y, &options))
        } else {
            let (a, b, y) = (scratch(&[m, k])?, scratch(&[k, n])?, scratch(&[m, n])?);
            in_turn(rec, count, |rec| matmul(rec, &a, &b, &y, &Matmul::default()))
        }
    }

    /// The name of its tile, with the built-in speed and wait.
    pub fn tile(&self) -> Option<(String, [usize; 2])> {
        let ProductTile { workers, blocks, slices, depth, speed, wait } = self.plan?.tile;
        let gathering = if self.sizes.is_gathered { "gathering " } else { "" };
        let kind = if self.side.is_some() { "matrix" } else { "scalar" };
        Some((format!("{gathering}{kind} {workers:?} {blocks:?} {slices} {depth}"), [speed, wait]))
    }

    /// With the dispatch, which estimates leave out, since all plans have one.
    pub fn cycles(
        &self,
        device: &Capabilities,
        model: &CostModel,
        tiles: &BTreeMap<String, [usize; 2]>,
    ) -> usize {
        device.architecture.costs.dispatch
            + match self.plan.zip(self.tile()) {
                Some((mut plan, (name, _))) => {
                    [plan.tile.speed, plan.tile.wait] = tiles[&name];
                    plan.cost(&device.into(), model, self.side, self.sizes)
                }
                None => LaneGroups::new(device, model, self.sizes).cycles,
            }
    }
}

/// One product would otherwise start beside the sums of the one before.
fn in_turn(
    rec: &mut Recorder,
    count: usize,
    record: impl Fn(&mut Recorder) -> Result<()>,
) -> Result<()> {
    (0..count).try_for_each(|_| {
        rec.fence();
        record(rec)
    })
}
