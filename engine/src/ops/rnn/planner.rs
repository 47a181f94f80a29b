//! Chooses a path, a precision and a chunk of steps, from the shapes and the capabilities alone.

use super::cell::{Part, mirrored, parts};
use super::stages::Stage;
use super::tiling::{CellSize, Work};
use super::{Recurrent, RecurrentPath, RecurrentShape, SweepPlan};
use crate::architecture::{CostModel, Scheduling};
use crate::error::within_limit;
use crate::ops::Precision;
use crate::record::{STEPS_PER_DISPATCH, flops_per_dispatch};
use crate::{Capabilities, Error, Result};

/// The most scratch for the chunks that are in the works at one time.
const CHUNK_BYTES: usize = 256 << 20;
const LONGEST_CHUNK: usize = 1024;
/// Below this many rows most of a matrix would be padding, and f32 is faster.
const FEWEST_F16_ROWS: usize = 5;

/// How one pass runs.
#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub parts: Vec<Part>,
    pub sweep: SweepPlan,
    pub chunk_steps: usize,
    /// The most steps whose histories scratch may hold at one time.
    pub most_steps_held: usize,
    pub is_diagonal: bool,
}

impl Plan {
    /// For a shape that has been checked.
    pub fn forward(
        device: &Capabilities,
        shape: &RecurrentShape,
        options: &Recurrent<'_>,
    ) -> Result<Self> {
        let (parts, directions) = (parts(shape, options), options.directions());
        let stages = Vec::from_iter(parts.iter().map(Part::forward));
        let wants_f16 = shape.f16 || options.precision == Precision::F16;
        let scalar = Planner::new(device, shape, &stages, options.path);
        let (planner, alone) = scalar.or_on_matrices(wants_f16, directions)?;
        let overlaps = device.architecture.scheduling != Scheduling::InTurn;
        let may_be_diagonal = directions == 1 && shape.layers > 1 && overlaps;
        let diagonal = if may_be_diagonal { planner.diagonal(&alone)? } else { None };
        let is_diagonal = diagonal.is_some();
        let (sweep, chunk_steps) = diagonal.unwrap_or((alone, shape.steps));
        let plan = Self { parts, sweep, chunk_steps, most_steps_held: 0, is_diagonal };

        // The projected inputs, the saved values and the messages of the backward pass are the widest rows that a step binds.
        let further_stages = (stages.len() - 1) * (2 * shape.output() + 32);
        let width =
            (4 * shape.hidden + further_stages).max(shape.input).max(directions * shape.output());
        let widest = size_of::<f32>() * shape.batch * width.next_multiple_of(16);
        let bindable = device.binding_bytes - device.binding_alignment;
        let what = "the size in bytes of two steps, which one binding must hold,";
        within_limit("recurrent", what, 2 * widest, bindable)?;
        let fitting = CHUNK_BYTES / plan.step_bytes(shape, options).max(1);
        let most_steps_held = LONGEST_CHUNK.min(fitting).min(bindable / widest.max(1) - 1);
        Ok(Self { most_steps_held, ..plan }.in_chunks(device, shape))
    }

    /// The plan that undoes this one.
    pub fn backward(
        &self,
        device: &Capabilities,
        shape: &RecurrentShape,
        options: &Recurrent<'_>,
    ) -> Result<Self> {
        let count = self.parts.len();
        let stages =
            Vec::from_iter((0..count).map(|at| self.parts[mirrored(at, count)].backward()));
        let planner =
            Planner { side: self.sweep.side, ..Planner::new(device, shape, &stages, options.path) };
        let sweep = planner.sweep(self.sweeps(shape, options))?;
        Ok(Self { sweep, ..self.clone() }.in_chunks(device, shape))
    }

    /// With chunks of equal length, and no longer than scratch may hold or than one dispatch may take.
    fn in_chunks(self, device: &Capabilities, shape: &RecurrentShape) -> Self {
        let longest =
            self.most_steps_held.min(self.chunk_steps).min(self.sweep.most_steps(device)).max(1);
        let chunks = shape.steps.div_ceil(longest).max(1);
        Self { chunk_steps: shape.steps.div_ceil(chunks).max(1), ..self }
    }

    /// A diagonal's chunks are short for the sake of the overlap alone, so several make a block.
    pub fn block_steps(&self) -> usize {
        let chunks = if self.is_diagonal { self.most_steps_held / self.chunk_steps } else { 1 };
        chunks.max(1) * self.chunk_steps
    }

    /// How many run side by side.
    pub fn sweeps(&self, shape: &RecurrentShape, options: &Recurrent<'_>) -> usize {
        if self.is_diagonal { shape.layers } else { options.directions() }
    }

    /// The scratch that inference takes for each step of a chunk.
    pub fn step_bytes(&self, shape: &RecurrentShape, options: &Recurrent<'_>) -> usize {
        let messages = options.cell.gates() * shape.hidden + self.sweep.pitch() + shape.output();
        let row_bytes =
            messages * self.sweep.message_type().size() + shape.hidden * size_of::<f32>();
        self.sweeps(shape, options) * shape.batch * row_bytes
    }
}

impl SweepPlan {
    fn cycles(&self, device: &Capabilities) -> usize {
        let of_statistics = CostModel::new(&device.architecture.costs).step_dispatch;
        self.tilings.iter().map(|own| own.map_or(of_statistics, |(_, tiling)| tiling.cycles)).sum()
    }

    /// How many steps one dispatch may take before it, or its rescue, would run too long.
    pub(super) fn most_steps(&self, device: &Capabilities) -> usize {
        /// A few workgroups run about this much slower than the whole device.
        const FEW_GROUPS: usize = 32;
        let Some((work, tiling)) = self.tilings[0].filter(|_| self.path != RecurrentPath::Stepwise)
        else {
            return usize::MAX;
        };
        let tilings = self.rescue.iter().chain([&tiling]);
        let turns = tilings.map(|tiling| tiling.loop_turns(&work.cell)).fold(1, usize::max);
        let flops = Work { batch: work.batch.max(FEW_GROUPS), ..work }.flops().max(1);
        (flops_per_dispatch(device) / (flops * work.cell.products))
            .min(STEPS_PER_DISPATCH / self.stages.len())
            .min(device.loop_turns.map_or(usize::MAX, |most| most / turns))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    device: &'a Capabilities,
    shape: &'a RecurrentShape,
    stages: &'a [Stage],
    side: Option<usize>,
    wanted: Option<RecurrentPath>,
    pub cell: CellSize,
}

impl<'a> Planner<'a> {
    /// For a built-in cell in f32.
    pub fn new(
        device: &'a Capabilities,
        shape: &'a RecurrentShape,
        stages: &'a [Stage],
        wanted: Option<RecurrentPath>,
    ) -> Self {
        Self { device, shape, stages, side: None, wanted, cell: CellSize::default() }
    }

    /// Matrices are mostly padding for a few rows or units, and f32 may then be the faster. That is
    /// left to the model only where it knows the device.
    pub fn or_on_matrices(self, wants_f16: bool, sweeps: usize) -> Result<(Self, SweepPlan)> {
        let side = self.device.cooperative_matrix.filter(|_| wants_f16);
        let planned = |planner: Self| planner.sweep(sweeps).map(|plan| (planner, plan));
        let on_matrices = Self { side, ..self };
        if side.is_none() || self.device.cores.is_none() || self.wanted.is_some() {
            return planned(if self.shape.batch >= FEWEST_F16_ROWS { on_matrices } else { self });
        }
        let cycles = |(planner, plan): &(Self, SweepPlan)| {
            self.shape.steps * plan.cycles(self.device) + planner.converting()
        };
        match (planned(on_matrices), planned(self)) {
            (Ok(matrices), Ok(scalar)) if cycles(&scalar) < cycles(&matrices) => Ok(scalar),
            (matrices, scalar) => matrices.or(scalar),
        }
    }

    /// The time of the dispatches that a layer waits for in this precision, and not in the other.
    fn converting(&self) -> usize {
        let dispatches = match self.side {
            // The weights are cleared and padded before they are packed.
            Some(side) => 2 * usize::from(!self.shape.hidden.is_multiple_of(side)),
            // The output is rounded afterwards.
            None => usize::from(self.shape.f16),
        };
        dispatches * CostModel::new(&self.device.architecture.costs).step_dispatch
    }

    /// The sweep and the chunk of layers that run side by side, if that beats one after another.
    fn diagonal(&self, alone: &SweepPlan) -> Result<Option<(SweepPlan, usize)>> {
        let RecurrentShape { steps, layers, .. } = *self.shape;
        // The diagonal takes a chunk longer for each further layer, and pays to start each chunk.
        let (together, start) =
            (self.sweep(layers)?, CostModel::new(&self.device.architecture.costs).chunk);
        let [step_together, step_alone] = [&together, alone].map(|plan| plan.cycles(self.device));
        let ideal = (steps * start / (step_together * (layers - 1))).isqrt().max(1);
        let chunks = steps.div_ceil(ideal).max(1);
        let chunk = steps.div_ceil(chunks);
        let time = (chunks + layers - 1) * (start + chunk * step_together);
        // Layers that crowd one another gain too little to pay for their many small products.
        let gains = together.path == alone.path
            && 3 * step_together < 4 * step_alone
            && 10 * time < 9 * layers * (start + steps * step_alone);
        Ok(gains.then_some((together, chunk)))
    }

    /// For `sweeps` that run side by side.
    fn sweep(&self, sweeps: usize) -> Result<SweepPlan> {
        use RecurrentPath::{OneWorkgroup, Resident, Stepwise};
        let on = |path, reason| self.on_path(path, reason, sweeps);
        if let Some(plan) = self.wanted.and_then(|path| on(path, "it was asked for")) {
            return Ok(plan);
        }
        let is_safe_to_reside = self.device.resides_by_default();
        let why_stepwise = match () {
            () if self.shape.steps == 1 => "there is one step",
            () if self.side.is_some() && !self.device.resident => {
                "f16 products loop only on the resident path, which is off"
            }
            () if self.side.is_some() && !is_safe_to_reside => {
                "f16 products loop only on the resident path, and its groups are not known to run together"
            }
            () if !self.device.resident => {
                "the weights are too large for one workgroup, and the resident path is off"
            }
            () if !is_safe_to_reside => {
                "the weights are too large for one workgroup, and its groups are not known to run together"
            }
            () => {
                "the weights do not fit the device's registers, or a step is long enough to hide a dispatch"
            }
        };
        let loops = self.shape.steps > 1;
        let plans = [
            on(Stepwise, why_stepwise),
            loops.then(|| on(OneWorkgroup, "the weights fit one workgroup's registers")).flatten(),
            (loops && is_safe_to_reside)
                .then(|| {
                    on(Resident, "the weights fit the registers of groups that can all run at once")
                })
                .flatten(),
        ];
        plans.into_iter().flatten().min_by_key(|plan| plan.cycles(self.device)).ok_or_else(|| {
            Error::Unsupported(format!(
                "{} is too small for the recurrent kernels",
                self.device.name
            ))
        })
    }

    fn on_path(
        &self,
        path: RecurrentPath,
        reason: &'static str,
        sweeps: usize,
    ) -> Option<SweepPlan> {
        if path == RecurrentPath::Resident && !self.device.resident {
            return None;
        }
        let machine = &self.device.into();
        let at_once = if path == RecurrentPath::Stepwise { 1 } else { self.stages.len() };
        let tilings = self.stages.chunks(at_once).map(|stages| match self.work(stages) {
            Work { gates: 0, .. } => (path == RecurrentPath::Stepwise).then_some(None),
            work => work.best(machine, path, sweeps).map(|tiling| Some((work, tiling))),
        });
        let tilings = tilings.collect::<Option<Vec<_>>>()?;
        let &(work, tiling) = tilings.iter().flatten().next()?;
        let rescue =
            if path == RecurrentPath::Resident { Some(work.rescue(machine)?) } else { None };
        let partly = "a part of the weights fits the registers of groups that can all run at once";
        let plan = SweepPlan {
            path,
            reason: if tiling.streamed > 0 { partly } else { reason },
            groups: self.cell.heads * tiling.groups[0] * tiling.groups[1],
            threads: tiling.threads,
            stages: self.stages.to_vec(),
            heads: self.cell.heads,
            side: self.side,
            tilings,
            rescue,
        };
        (plan.most_steps(self.device) > 0).then_some(plan)
    }

    /// Of a tile that takes these in turn.
    fn work(&self, stages: &[Stage]) -> Work {
        let most = |of: fn(&Stage) -> usize| stages.iter().map(of).fold(0, usize::max);
        let products = stages.iter().filter(|stage| stage.has_products()).count();
        let (statistics, terms) = (stages.len() - products, most(Stage::terms));
        Work {
            batch: self.shape.batch,
            units: most(|stage| stage.units),
            gates: stages.iter().map(Stage::gates).sum(),
            incoming: most(Stage::incoming),
            side: self.side,
            cell: CellSize { products, statistics, terms, ..self.cell },
        }
    }
}
