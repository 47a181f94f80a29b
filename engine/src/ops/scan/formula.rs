//! A loop with no product, as `scan/formula.wgsl` describes it.

use vkseq_shaders::scan::formula as kernel;

use crate::kernel::operation;
use crate::ops::elementwise::expression::Sequences;
use crate::ops::{OutputPart, Section};
use crate::record::{Grid, STEPS_PER_DISPATCH, flops_per_dispatch};
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// The registers for the inputs of the steps that are loaded together.
const LOADED_AHEAD: usize = 32;

#[derive(Debug)]
pub struct FormulaScan {
    pub(crate) section: Section,
    /// Of a state.
    pub(crate) shape: Vec<usize>,
    pub(crate) states: usize,
    pub(crate) parts: Vec<OutputPart>,
    pub(crate) reverse: bool,
}

impl FormulaScan {
    pub(crate) const MOST_AXES: usize = 4;
    pub(crate) const LONGEST_LINE: usize = kernel::THREADS;
    pub(crate) const BINDINGS: usize = 3 + Sequences::BINDINGS;

    fn most_steps(&self, device: &Capabilities, totals: usize) -> usize {
        let formulas = &self.section.formulas;
        let turns = formulas.loop_turns() + 16 * totals + 2 * LOADED_AHEAD;
        let flops = self.shape.iter().product::<usize>() * formulas.flops();
        let in_turns = device.loop_turns.map_or(usize::MAX, |most| most / turns);
        STEPS_PER_DISPATCH.min(in_turns).min(flops_per_dispatch(device) / flops)
    }

    /// It is given `[states and parameters, elements]` and the inputs. Its results are the same after the last step, the
    /// totals in `[steps, totals, lines]`, and the outputs.
    pub(crate) fn record(
        &self,
        rec: &mut Recorder,
        given: &[Tensor],
        results: &[Tensor],
    ) -> Result<()> {
        operation(rec, "scan_of_formulas", |op| {
            let mut first = op.read("first", &given[0], given[0].shape())?;
            let ([steps, total_count, lines], count) = (results[1].sizes(), first.shape()[1]);
            let sizes = [steps, self.shape.last().copied().unwrap_or(1)];
            let sequences = Sequences::new(op, sizes, &given[1..], &results[2..], &self.parts)?;
            let (last, totals) =
                (op.target(&results[0], DType::F32)?, op.target(&results[1], DType::F32)?);

            let (device, width) =
                (op.capabilities(), if total_count > 0 { count / lines } else { 1 });
            let longest = self.most_steps(device, total_count);
            let chunks = sequences.chunks(device, longest, total_count * lines, self.reverse);
            let (lanes, missing) = (device.subgroup_size, Self::MOST_AXES - self.shape.len());
            let held = self.section.loads().max(total_count).max(1);
            let ahead = (LOADED_AHEAD / held).clamp(1, device.architecture.loads_in_flight);
            let code = Section::code([(0, &self.section)].into_iter(), &sequences);
            for (number, times) in chunks.iter().enumerate() {
                let next = if number + 1 == chunks.len() {
                    last.clone()
                } else {
                    op.scratch(DType::F32, last.shape())?
                };
                let (chunk, totals) = (sequences.chunk(times)?, totals.slice(0, times.clone())?);
                let kernel = kernel::Kernel {
                    registers: chunk.arguments(),
                    first: &first,
                    last: &next,
                    totals: Some(&totals).filter(|_| total_count > 0),
                    shape: std::array::from_fn(|axis| {
                        axis.checked_sub(missing).map_or(1, |axis| self.shape[axis])
                    }),
                    width,
                    steps: times.len(),
                    reversed: self.reverse.into(),
                    states: self.states,
                    parameter_count: first.shape()[0] - self.states,
                    input_count: self.section.loads(),
                    total_count,
                    ahead,
                    lane_group: width.next_power_of_two(),
                    subgroups: lanes.is_some(),
                    lanes: lanes.unwrap_or(1),
                };
                let grid = Grid::items(count / width, kernel::THREADS / width.next_power_of_two());
                let flops = times.len() * count * self.section.formulas.flops();
                op.launch_linked(kernel, &code, grid.at_least(flops).in_series(times.len()))?;
                first = next;
            }
            Ok(())
        })
    }
}
