//! The plan of a recurrence, as users see it.

use std::fmt;

use super::planner::Plan;
use super::stages::Stage;
use super::tiling::{Tiling, Work};
use super::{Recurrent, RecurrentShape, whole_step};
use crate::{Capabilities, Result};

/// A way to run a recurrence. All give the same results, up to the order of their sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecurrentPath {
    /// A dispatch for each product and each norm of a step, or two for a large product. It runs everywhere.
    Stepwise,
    /// One dispatch, in which each workgroup has all the weights in its registers and a few rows.
    OneWorkgroup,
    /// One dispatch, with the weights, or as many as fit, spread over workgroups that wait for one another.
    /// If they do not run at the same time, a slow rescue that is recorded after it redoes the work.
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
    pub(super) stages: Vec<Stage>,
    /// Sweeps with weights of their own, which one dispatch takes side by side.
    pub(super) heads: usize,
    /// Of the cooperative matrices, where the products are in f16.
    pub(super) side: Option<usize>,
    /// On the stepwise path, for each stage whose sums are products. The others have one for all stages.
    pub(super) tilings: Vec<Option<(Work, Tiling)>>,
    pub(super) rescue: Option<Tiling>,
}

/// What a [`Recurrence`](super::Recurrence) and its backward pass will do. Override it with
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
    /// The sequence is taken this many steps at a time, or in the backward pass at most so many.
    pub chunk_steps: usize,
    /// Whether each layer works on one chunk while the layer below it works on the next.
    pub diagonal: bool,
    /// Whether inference takes the input projection and the recurrence of a layer in one dispatch,
    /// as it does for one step of a few rows.
    pub one_dispatch: bool,
    /// The scratch that inference needs for its chunks. Copies of weights and inputs that are not in
    /// the kernels' layout come on top; [`Recorder::scratch_bytes`](crate::Recorder::scratch_bytes) has the total.
    pub scratch_bytes: usize,
}

impl RecurrentPlan {
    /// Plans for a device, which need not be here.
    pub fn new(
        device: &Capabilities,
        shape: &RecurrentShape,
        options: &Recurrent<'_>,
    ) -> Result<Self> {
        shape.check("recurrent", options)?;
        let plan = Plan::forward(device, shape, options)?;
        Ok(Self {
            backward: plan.backward(device, shape, options)?.sweep,
            f16: plan.sweep.side.is_some(),
            chunk_steps: plan.chunk_steps,
            diagonal: plan.is_diagonal,
            one_dispatch: whole_step::suits(device, shape, options),
            scratch_bytes: (plan.chunk_steps + 1) * plan.step_bytes(shape, options),
            forward: plan.sweep,
        })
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
        let (dtype, diagonal) = (
            if self.f16 { "f16" } else { "f32" },
            if self.diagonal { " on a diagonal" } else { "" },
        );
        if self.one_dispatch {
            writeln!(f, "inference: one dispatch a layer, as there is one step of a few rows")?;
        }
        writeln!(f, "forward: {}\nbackward: {}", self.forward, self.backward)?;
        write!(
            f,
            "{dtype} products, chunks of {} steps{diagonal}, {} bytes of scratch",
            self.chunk_steps, self.scratch_bytes
        )
    }
}
