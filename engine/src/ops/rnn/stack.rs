//! What the forward and backward passes share: the checked stack, and its work cut into waves.

use std::ops::Range;

use super::planner::Plan;
use super::{Recurrent, RecurrentShape};
use crate::ops::Precision;
use crate::ops::elementwise::dropout::Mask;
use crate::ops::matmul::converted_once;
use crate::{DType, Recorder, Result, Tensor};

#[derive(Clone, Debug)]
pub(super) struct Stack {
    pub shape: RecurrentShape,
    /// Without the lengths and the dropout, which follow.
    pub options: Recurrent<'static>,
    pub plan: Plan,
    pub lengths: Option<Lengths>,
    pub mask: Option<Mask>,
}

#[derive(Clone, Debug)]
pub(super) struct Lengths {
    /// As `loss/lengths.wgsl` leaves them.
    pub checked: Tensor,
    /// The last of those, which counts the rows of all steps up to the longest.
    pub live_rows: Tensor,
}

impl Lengths {
    pub fn new(checked: Tensor) -> Result<Self> {
        Ok(Self { live_rows: checked.slice(0, checked.len() - 1..)?, checked })
    }
}

/// One direction of one layer over one chunk of steps.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub layer: usize,
    /// The index of its weights and of its state.
    pub sweep: usize,
    pub times: Range<usize>,
    /// The times of the chunks that the backward pass keeps together.
    pub block: Range<usize>,
    /// Whether the forward pass takes the last step first.
    pub reversed: bool,
    /// Its direction's part of the layer's output.
    pub columns: Range<usize>,
    pub is_last_of_sweep: bool,
    pub label: String,
}

impl Stack {
    /// The jobs in an order that the forward pass can take. Those of one wave run side by side.
    pub fn waves(&self) -> Vec<Vec<Job>> {
        let (RecurrentShape { steps, layers, batch, .. }, output) =
            (self.shape, self.shape.output());
        let (chunk_steps, directions) = (self.plan.chunk_steps, self.options.directions());
        let block_steps = self.plan.block_steps();
        let chunks =
            if batch * output * self.shape.hidden == 0 { 0 } else { steps.div_ceil(chunk_steps) };
        let mut waves = vec![Vec::new(); chunks * layers];
        for (sweep, chunk) in
            (0..layers * directions).flat_map(|sweep| (0..chunks).map(move |chunk| (sweep, chunk)))
        {
            let (layer, direction) = (sweep / directions, sweep % directions);
            let reversed = self.options.reverse || direction == 1;
            let start = chunk_steps * if reversed { chunks - 1 - chunk } else { chunk };
            let wave = match directions {
                1 if self.plan.is_diagonal => chunk + layer,
                1 => chunk * layers + layer,
                _ => layer * chunks + chunk,
            };
            let block = start - start % block_steps;
            waves[wave].push(Job {
                layer,
                sweep,
                times: start..steps.min(start + chunk_steps),
                block: block..steps.min(block + block_steps),
                reversed,
                columns: direction * output..(direction + 1) * output,
                is_last_of_sweep: chunk + 1 == chunks,
                label: format!("layer {layer}{}", if reversed { " reverse" } else { "" }),
            });
        }
        waves.retain(|wave| !wave.is_empty());
        waves
    }

    pub fn message_type(&self) -> DType {
        self.plan.sweep.message_type()
    }

    pub fn is_top(&self, job: &Job) -> bool {
        job.layer + 1 == self.shape.layers
    }

    pub fn live_rows(&self) -> Option<&Tensor> {
        self.lengths.as_ref().map(|lengths| &lengths.live_rows)
    }

    /// The dropout on a job's output.
    pub fn mask(&self, job: &Job) -> Option<&Mask> {
        self.mask.as_ref().filter(|_| !self.is_top(job))
    }

    /// The type of what one layer hands to the next.
    pub fn layer_type(&self) -> DType {
        if self.mask.is_some() { DType::F32 } else { self.message_type() }
    }

    /// The width of the projected inputs.
    pub fn gate_width(&self) -> usize {
        self.options.cell.gates() * self.shape.hidden
    }

    /// Zero for a cell with no such state.
    pub fn cell_width(&self) -> usize {
        if self.options.cell.has_cell_state() { self.shape.hidden } else { 0 }
    }

    /// Of the products that are not part of the recurrence.
    pub fn precision(&self) -> Precision {
        if self.shape.f16 { Precision::F16 } else { self.options.precision }
    }

    /// An operand in the type that its products would otherwise convert it to, each for itself.
    pub fn converted(&self, rec: &mut Recorder, matrix: &Tensor) -> Result<Tensor> {
        converted_once(rec, matrix, self.precision(), self.shape.steps * self.shape.batch)
    }

    /// Whether a kernel can read or write this view of a chunk of outputs as it is.
    pub fn is_direct(&self, rec: &Recorder, y: &Tensor) -> bool {
        let has_type = [DType::F32, self.message_type()].contains(&y.dtype());
        has_type && (y.strides()[2] == 1 || y.shape()[2] == 1) && rec.can_bind(y)
    }

    /// Scratch for each step and row of a job.
    pub fn scratch(
        &self,
        rec: &mut Recorder,
        job: &Job,
        dtype: DType,
        width: usize,
    ) -> Result<Tensor> {
        rec.scratch(dtype, &[job.times.len(), self.shape.batch, width])
    }
}

impl Job {
    /// Whether the forward pass takes it first of these times, and whether last.
    pub fn bounds(&self, times: &Range<usize>) -> [bool; 2] {
        let (is_earliest, is_latest) =
            (self.times.start == times.start, self.times.end == times.end);
        if self.reversed { [is_latest, is_earliest] } else { [is_earliest, is_latest] }
    }

    pub fn whole_block(&self) -> Self {
        Self { times: self.block.clone(), ..self.clone() }
    }

    /// Its steps of a whole sequence.
    pub fn steps_of(&self, sequence: &Tensor) -> Result<Tensor> {
        sequence.slice(0, self.times.clone())
    }

    /// Its steps and its direction of a layer's whole output.
    pub fn part_of(&self, output: &Tensor) -> Result<Tensor> {
        self.steps_of(output)?.slice(2, self.columns.clone())
    }
}
