//! A cell whose arithmetic is formulas, as `rnn/unit_formula.wgsl` describes it, on the paths of the built-in ones.

use vkseq_shaders::matmul::needed;
use vkseq_shaders::rnn::{formula, formula_cells, place, unit_formula};

use super::history::History;
use super::packing::pack_stages;
use super::planner::Planner;
use super::sweep::{Alarm, Chunk, Source};
use super::tiling::{CellSize, FormulaSize};
use super::{RecurrentPath, RecurrentShape, Stage, SweepPlan};
use crate::kernel::copy::record_fill;
use crate::kernel::{Operation, operation};
use crate::ops::elementwise::expression::Sequences;
use crate::ops::{OutputPart, Precision, Section};
use crate::record::Grid;
use crate::{Capabilities, DType, Error, Recorder, Result, Tensor};

#[derive(Debug)]
pub struct FormulaCell {
    pub(crate) steps: usize,
    pub(crate) reverse: bool,
    pub(crate) batch: usize,
    /// Sweeps that have weights of their own. All else is said of one.
    pub(crate) heads: usize,
    /// Where heads read one another's units they are one sweep, and each has so many of its units.
    pub(crate) head_units: usize,
    /// All have the same units.
    pub(crate) stages: Vec<Stage>,
    pub(crate) sections: Vec<Section>,
    /// What comes before the first exchange of the first step. Its carried sources are the first states.
    pub(crate) prologue: Section,
    pub(crate) carried: usize,
    pub(crate) parameters: usize,
    pub(crate) parts: Vec<OutputPart>,
}

#[derive(Debug)]
pub struct PlannedCell {
    cell: FormulaCell,
    pub(crate) plan: SweepPlan,
    beside: usize,
}

/// What all chunks of a sweep share.
struct Sweep<'a> {
    cell: &'a FormulaCell,
    plan: &'a SweepPlan,
    beside: usize,
    weights: Vec<Option<Tensor>>,
    parameters: Option<Tensor>,
    sequences: Sequences,
    messages: History,
}

impl FormulaCell {
    pub(crate) const MOST_STAGES: usize = place::MOST_STAGES;
    pub(crate) const MOST_SUMS: usize = place::MOST_GATES;
    pub(crate) const MOST_RESULTS: usize = Sequences::MOST_RESULTS;

    fn units(&self) -> usize {
        self.stages[0].units
    }

    /// With so many other sweeps beside it.
    pub(crate) fn planned(
        self,
        device: &Capabilities,
        precision: Precision,
        wanted: Option<RecurrentPath>,
        beside: usize,
    ) -> Result<PlannedCell> {
        /// Those of a sweep, and of what is carried.
        const OWN_BINDINGS: usize = 9;
        if device.bindings < OWN_BINDINGS + Sequences::BINDINGS {
            return Err(Error::Unsupported(format!("{} has too few storage buffers", device.name)));
        }
        let cycles = self
            .sections
            .iter()
            .map(|own| own.formulas.flops() / 4 + 8 * (own.loads() + own.targets.len()));
        let formulas = FormulaSize {
            inputs: self.sections.iter().map(Section::loads).fold(0, usize::max),
            carried: self.carried + self.parameters,
            cycles: cycles.sum::<usize>() / self.sections.len(),
        };
        let shape = RecurrentShape::new(self.steps, self.batch, 0, self.units());
        let mut planner = Planner::new(device, &shape, &self.stages, wanted);
        planner.cell =
            CellSize { heads: self.heads, formulas: Some(formulas), ..CellSize::default() };
        let (_, plan) = planner.or_on_matrices(precision == Precision::F16, beside + 1)?;
        Ok(PlannedCell { cell: self, plan, beside })
    }
}

impl PlannedCell {
    /// It is given the first states, the parameters, the weights of each stage that has any, and the inputs. Its first result
    /// is what is carried after the last step. That and the first two are `[values, batch, heads, units]`, where all rows may share the parameters.
    pub(crate) fn record(
        &self,
        rec: &mut Recorder,
        given: &[Option<Tensor>],
        results: &[Tensor],
    ) -> Result<()> {
        let Self { cell, plan, beside } = self;
        operation(rec, "cell", |op| {
            let (of_units, rest) = given.split_at(2);
            let rest = Vec::from_iter(rest.iter().flatten().cloned());
            let (matrices, inputs) =
                rest.split_at(cell.stages.iter().filter(|stage| stage.has_products()).count());
            let [first, parameters] = [0, 1].map(|place| {
                let values = of_units[place].as_ref();
                values.map(|values| op.read("inputs", values, values.shape())).transpose()
            });
            let (first, parameters) = (first?.expect("a cell has a state"), parameters?);
            let sizes = [cell.steps, cell.head_units];
            let sweep = Sweep {
                cell,
                plan,
                beside: *beside,
                weights: pack_stages(op, plan, matrices)?,
                parameters,
                sequences: Sequences::new(op, sizes, inputs, &results[1..], &cell.parts)?,
                messages: History::of_messages(
                    &mut |dtype, shape| op.scratch(dtype, shape),
                    plan,
                    [cell.steps, cell.batch],
                    cell.reverse,
                )?,
            };
            let last = op.target(&results[0], DType::F32)?;
            sweep.record(op, &first, &last)
        })
    }
}

impl Sweep<'_> {
    fn record(&self, op: &mut Operation<'_>, first_states: &Tensor, last: &Tensor) -> Result<()> {
        let Self { cell, plan, .. } = *self;
        let device = op.capabilities();
        let turns =
            cell.sections.iter().map(|section| section.formulas.loop_turns()).fold(0, usize::max);
        let slowdown = if device.loop_turns.is_some() { 1 + turns / 16 } else { 1 };
        let of_step = self.messages.slots.len() / (cell.steps + 1);
        let chunks = self.sequences.chunks(
            device,
            plan.most_steps(device) / slowdown,
            of_step,
            cell.reverse,
        );

        self.messages.mark_unwritten(op, plan)?;
        let mut carried = op.scratch(DType::F32, last.shape())?;
        self.start(op, first_states, &carried)?;
        for (number, times) in chunks.iter().cloned().enumerate() {
            let next = if number + 1 == chunks.len() {
                last.clone()
            } else {
                op.scratch(DType::F32, last.shape())?
            };
            let chunk = Chunk { batch: cell.batch, times, lengths: None, beside: self.beside };
            self.take(op, &chunk, [&carried, &next])?;
            carried = next;
        }
        Ok(())
    }

    fn unit_arguments<'t>(
        &'t self,
        sections: &[Section],
        [first, carried]: [&'t Tensor; 2],
        keeps_carried: bool,
    ) -> unit_formula::Arguments<&'t Tensor> {
        unit_formula::Arguments {
            first,
            first_count: first.shape()[0],
            carried,
            carried_count: self.cell.carried,
            keeps_carried,
            parameters: self.parameters.as_ref(),
            parameters_differ: self.parameters.as_ref().is_some_and(|all| all.shape()[1] > 1),
            parameter_count: self.cell.parameters,
            input_count: sections.iter().map(Section::loads).fold(0, usize::max),
            head_units: self.cell.head_units,
        }
    }

    /// The prologue, as the last stage of a step before the first.
    fn start(&self, op: &mut Operation<'_>, first_states: &Tensor, carried: &Tensor) -> Result<()> {
        let Self { cell, plan, .. } = *self;
        let state = self.messages.block(plan, 0)?;
        if state.width > 0 {
            record_fill(op, &state.first()?.slice(1, state.width..)?, 0u8)?;
        }
        let first_time = if cell.reverse { cell.steps - 1 } else { 0 };
        let sequences =
            self.sequences.only_at((cell.prologue.loads() > 0).then_some(first_time))?;
        let chunk = Chunk { batch: cell.batch, times: 0..0, lengths: None, beside: 0 };
        let first_slot = self.messages.first()?;
        let kernel = formula_cells::Kernel {
            registers: sequences.arguments(),
            place: place::Arguments {
                span: [u32::MAX as usize; 2],
                outgoing: &first_slot,
                stages: 1,
                only_stage: 0,
                products: 0,
                most_terms: 0,
                ..plan.spans(op.capabilities(), 1)[0].place(&chunk, &self.messages)
            },
            unit_formula: self.unit_arguments(
                std::slice::from_ref(&cell.prologue),
                [first_states, carried],
                false,
            ),
            sums: None,
            needed: needed::Arguments { needed_rows: None, first_row: 0 },
            row_threads: 1,
            halves: plan.side.is_some(),
        };
        let code = Section::code([(0, &cell.prologue)].into_iter(), &self.sequences);
        let grid = Grid::items(cell.batch * cell.heads * cell.units(), formula_cells::THREADS);
        op.launch_linked(kernel, &code, grid)
    }

    fn take(&self, op: &mut Operation<'_>, chunk: &Chunk<'_>, carried: [&Tensor; 2]) -> Result<()> {
        let (messages, sequences) =
            (self.messages.cut(&chunk.times)?, self.sequences.chunk(&chunk.times)?);
        let (alarm, sections) = (Alarm::new(op, self.plan)?, &self.cell.sections);
        let mut codes = vec![None; sections.len()];
        for span in self.plan.spans(op.capabilities(), chunk.times.len()) {
            let own = &sections[span.stages.clone()];
            let code = codes[span.stages.start].get_or_insert_with(|| {
                Section::code(span.stages.clone().zip(own), &self.sequences)
            });
            let unit_formula = self.unit_arguments(own, carried, span.keeps_units());
            let (registers, place) = (sequences.arguments(), span.place(chunk, &messages));
            match span.source(op, chunk, &self.weights, &messages, alarm.as_ref())? {
                (Source::Given { sums, needed, row_threads, halves }, grid) => op.launch_linked(
                    formula_cells::Kernel {
                        registers,
                        place,
                        unit_formula,
                        sums: sums.as_ref(),
                        needed,
                        row_threads,
                        halves,
                    },
                    code,
                    grid,
                )?,
                (Source::Products { sweep, matrices }, grid) => op.launch_linked(
                    formula::Kernel { registers, place, unit_formula, sweep, matrices },
                    code,
                    grid,
                )?,
            }
        }
        Ok(())
    }
}
