//! Chooses a path, a precision and a chunk of steps, from the shapes and the capabilities alone.

use std::fmt;

use vkseq_shaders::recurrent::forward as kernel;

use super::stages::{Stage, Sums, stages};
use super::tiling::{Tiling, Work};
use super::{Recurrent, RecurrentShape, whole_step};
use crate::error::within_limit;
use crate::ops::Precision;
use crate::record::flops_per_dispatch;
use crate::{Capabilities, DType, DeviceKind, Error, Result};

/// A way to run a recurrence. All give the same results, up to the order of their sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecurrentPath {
    /// A dispatch a step, or more for a projection, a norm or a GRU that resets before. It runs everywhere.
    Stepwise,
    /// One dispatch, in which each workgroup has all the weights in its registers and a few rows.
    OneWorkgroup,
    /// One dispatch, with the weights spread over workgroups that wait for one another. If they do
    /// not run at the same time, a slow rescue that is recorded after it redoes the work.
    Resident,
}

/// How the recurrence of a forward or a backward pass will run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SweepPlan {
    /// The path.
    pub path: RecurrentPath,
    /// Why it was chosen.
    pub reason: &'static str,
    /// The workgroups of one direction of one layer.
    pub groups: usize,
    /// The threads of each.
    pub threads: usize,
    /// For each stage whose sums are products.
    pub(super) tilings: Vec<Option<(Work, Tiling)>>,
    pub(super) rescue: Option<Tiling>,
}

/// What [`recurrent`](super::recurrent) and its backward pass will do. Override it with
/// [`Recurrent::path`] and [`Recurrent::precision`].
///
/// ```
/// # use vkseq::{*, ops::*};
/// let shape = RecurrentShape::new(100, 1, 512, 512);
/// let plan = RecurrentPlan::new(&Capabilities::default(), &shape, &Recurrent::new(Cell::Lstm))?;
/// assert_eq!(plan.forward.path, RecurrentPath::Stepwise);
/// println!("{plan}");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RecurrentPlan {
    /// The forward recurrence.
    pub forward: SweepPlan,
    /// The backward recurrence.
    pub backward: SweepPlan,
    /// Whether the recurrent products are in f16, on cooperative matrices.
    pub f16: bool,
    /// The sequence is taken this many steps at a time.
    pub chunk_steps: usize,
    /// Whether each layer works on one chunk while the layer below it works on the next.
    pub diagonal: bool,
    /// Whether inference takes the input projection and the recurrence of a layer in one dispatch,
    /// as it does for one step of a small layer.
    pub one_dispatch: bool,
    /// The scratch that inference needs for its chunks. Copies of weights and inputs that are not in
    /// the kernels' layout come on top; [`Recorder::scratch_bytes`](crate::Recorder::scratch_bytes) has the total.
    pub scratch_bytes: usize,
    pub(super) stages: Vec<Stage>,
    pub(super) side: Option<usize>,
}

/// The most scratch for the chunks that are in the works at one time.
const CHUNK_BYTES: usize = 256 << 20;
const LONGEST_CHUNK: usize = 1024;
/// Below this many rows most of a matrix would be padding, and f32 is faster.
const FEWEST_F16_ROWS: usize = 5;
/// What it costs to start a chunk, in the cycles of `Tiling`.
const CHUNK_CYCLES: usize = 20_000;

impl RecurrentPlan {
    /// Plans for a device, which need not be here.
    pub fn new(
        device: &Capabilities,
        shape: &RecurrentShape,
        options: &Recurrent<'_>,
    ) -> Result<Self> {
        shape.check("recurrent", options)?;
        let stages = stages(shape, options);
        let wants_f16 = shape.f16 || options.precision == Precision::F16;
        let directions = options.directions();
        let scalar = Planner { device, shape, stages: &stages, side: None, wanted: options.path };
        let side = device.cooperative_matrix.filter(|_| wants_f16 && stages.len() == 1);
        let planner = scalar.or_on_matrices(side, directions);
        let (side, mut forward) = (planner.side, planner.sweep(false, directions)?);
        let mut chunk_steps = shape.steps;
        let mut sweeps = directions;
        if directions == 1 && shape.layers > 1 && device.kind != DeviceKind::Cpu {
            // The diagonal takes a chunk longer for each further layer, and pays to start each chunk.
            let together = planner.sweep(false, shape.layers)?;
            let chunk = (shape.steps * CHUNK_CYCLES / (together.cycles() * (shape.layers - 1)))
                .isqrt()
                .max(1);
            let chunks = shape.steps.div_ceil(chunk).max(1);
            let chunk = shape.steps.div_ceil(chunks);
            let time = (chunks + shape.layers - 1) * (CHUNK_CYCLES + chunk * together.cycles());
            // Layers that crowd one another gain too little to pay for their many small products.
            if together.path == forward.path
                && 3 * together.cycles() < 4 * forward.cycles()
                && 10 * time < 9 * shape.layers * (CHUNK_CYCLES + shape.steps * forward.cycles())
            {
                (forward, chunk_steps, sweeps) = (together, chunk, shape.layers);
            }
        }
        let backward = planner.sweep(true, sweeps)?;

        // The projected inputs and the saved gates are the widest rows that a step binds.
        let widest = 4
            * shape.batch
            * (4 * shape.hidden)
                .max(shape.input)
                .max(directions * shape.output())
                .next_multiple_of(16);
        let bindable = device.binding_bytes - device.binding_alignment;
        within_limit(
            "recurrent",
            "the size in bytes of two steps, which one binding must hold,",
            2 * widest,
            bindable,
        )?;
        let step_bytes = if side.is_some() { 2 } else { 4 }
            * shape.batch
            * sweeps
            * (options.cell.gates() * shape.hidden
                + shape.hidden * if side.is_some() { 2 } else { 1 }
                + stages.iter().map(|stage| stage.inbox).sum::<usize>()
                + shape.output());
        let longest = [
            LONGEST_CHUNK,
            CHUNK_BYTES / step_bytes.max(1),
            bindable / widest.max(1) - 1,
            forward.most_steps(device),
            backward.most_steps(device),
        ];
        let longest = longest.into_iter().fold(chunk_steps, usize::min).max(1);
        let chunk_steps = shape.steps.div_ceil(shape.steps.div_ceil(longest).max(1)).max(1);
        Ok(Self {
            forward,
            backward,
            f16: side.is_some(),
            chunk_steps,
            diagonal: sweeps > directions,
            one_dispatch: stages.len() == 1 && whole_step::suits(shape, options),
            scratch_bytes: (chunk_steps + 1) * step_bytes,
            stages,
            side,
        })
    }

    /// The type of the messages between stages.
    pub(super) fn message_type(&self) -> DType {
        if self.f16 { DType::F16 } else { DType::F32 }
    }
}

impl SweepPlan {
    fn cycles(&self) -> usize {
        self.tilings.iter().flatten().map(|(_, tiling)| tiling.cycles).sum()
    }

    /// How many steps one dispatch may take before it, or its rescue, would run too long.
    fn most_steps(&self, device: &Capabilities) -> usize {
        /// A few workgroups run about this much slower than the whole device.
        const FEW_GROUPS: usize = 32;
        let Some((work, tiling)) = self.tilings[0].filter(|_| self.path != RecurrentPath::Stepwise)
        else {
            return usize::MAX;
        };
        let turns = self.rescue.iter().chain([&tiling]).map(Tiling::loop_turns).fold(1, usize::max);
        let flops = Work { batch: work.batch.max(FEW_GROUPS), ..work }.flops().max(1);
        (flops_per_dispatch(device) / flops)
            .min(device.loop_turns.map_or(usize::MAX, |most| most / turns))
    }
}

#[derive(Clone, Copy)]
struct Planner<'a> {
    device: &'a Capabilities,
    shape: &'a RecurrentShape,
    stages: &'a [Stage],
    side: Option<usize>,
    wanted: Option<RecurrentPath>,
}

impl Planner<'_> {
    /// Matrices are mostly padding for a few rows or units, and f32 may then be the faster. That is
    /// left to the model only where it knows the device.
    fn or_on_matrices(self, side: Option<usize>, sweeps: usize) -> Self {
        let on_matrices = Self { side, ..self };
        let cycles =
            |planner: &Self| planner.sweep(false, sweeps).map_or(usize::MAX, |plan| plan.cycles());
        let are_better = match self.device.cores {
            _ if side.is_none() => false,
            Some(_) if self.wanted.is_none() => cycles(&on_matrices) <= cycles(&self),
            _ => self.shape.batch >= FEWEST_F16_ROWS,
        };
        if are_better { on_matrices } else { self }
    }

    /// For `sweeps` that run side by side.
    fn sweep(&self, backward: bool, sweeps: usize) -> Result<SweepPlan> {
        use RecurrentPath::{OneWorkgroup, Resident, Stepwise};
        let on = |path, reason| self.on_path(path, reason, backward, sweeps);
        if let Some(plan) = self.wanted.and_then(|path| on(path, "it was asked for")) {
            return Ok(plan);
        }
        let is_safe_to_reside = self.device.resident && self.device.cores.is_some();
        let why_stepwise = match () {
            () if self.stages.len() > 1 => "a step mixes all units more than once",
            () if self.shape.steps == 1 => "there is one step",
            () if !self.device.resident => {
                "the weights are too large for one workgroup, and the resident path is off"
            }
            () if !is_safe_to_reside => {
                "the weights are too large for one workgroup, and the driver does not tell its cores"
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
        plans.into_iter().flatten().min_by_key(SweepPlan::cycles).ok_or_else(|| {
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
        backward: bool,
        sweeps: usize,
    ) -> Option<SweepPlan> {
        if (path != RecurrentPath::Stepwise && self.stages.len() > 1)
            || (path == RecurrentPath::Resident && !self.device.resident)
        {
            return None;
        }
        let tile = |stage: &Stage| {
            let (units, gates, inbox) = if backward {
                (stage.inbox, 1, stage.columns())
            } else {
                (stage.units, stage.gates, stage.inbox)
            };
            let work = Work { batch: self.shape.batch, units, gates, inbox, side: self.side };
            match stage.sums {
                Sums::Norm => Some(None),
                _ => work.best(self.device, path, sweeps).map(|tiling| Some((work, tiling))),
            }
        };
        let tilings = self.stages.iter().map(tile).collect::<Option<Vec<_>>>()?;
        let (work, tiling) = tilings[0]?;
        let rescue = (tiling.mode == kernel::RESIDENT).then(|| work.rescue(self.device));
        let plan = SweepPlan {
            path,
            reason,
            groups: tiling.groups.iter().product(),
            threads: tiling.threads,
            tilings,
            rescue,
        };
        (plan.most_steps(self.device) > 0).then_some(plan)
    }
}

impl fmt::Display for SweepPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} in {} groups of {} threads, as {}",
            self.path, self.groups, self.threads, self.reason
        )
    }
}

impl fmt::Display for RecurrentPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (dtype, diagonal) =
            (self.message_type(), if self.diagonal { " on a diagonal" } else { "" });
        if self.one_dispatch {
            writeln!(f, "inference: one dispatch a layer, as there is one step of a small stack")?;
        }
        writeln!(f, "forward: {}\nbackward: {}", self.forward, self.backward)?;
        write!(
            f,
            "{dtype} products, chunks of {} steps{diagonal}, {} bytes of scratch",
            self.chunk_steps, self.scratch_bytes
        )
    }
}
