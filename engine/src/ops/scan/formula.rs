//! A loop with no product, as `scan/formula.wgsl` describes it.

use vkseq_shaders::scan::formula as kernel;

use crate::kernel::copy::{Write, record_copy};
use crate::kernel::operation;
use crate::ops::Formulas;
use crate::record::{Grid, STEPS_PER_DISPATCH, flops_per_dispatch};
use crate::{DType, Recorder, Result, Tensor};

#[derive(Debug)]
pub struct FormulaScan {
    pub(crate) formulas: Formulas,
    /// Of a state.
    pub(crate) shape: Vec<usize>,
    /// For each input, whether it has each of those axes.
    pub(crate) input_axes: Vec<Vec<bool>>,
    pub(crate) states: usize,
    pub(crate) reverse: bool,
}

impl FormulaScan {
    pub(crate) const MOST_AXES: usize = kernel::AXES;
    pub(crate) const MOST_INPUTS: usize = kernel::MOST_INPUTS;
    pub(crate) const LONGEST_LINE: usize = kernel::THREADS;

    /// `first` and `last` are `[states and parameters, elements]`, `inputs` is `[steps, the elements of all]`, `outputs` is
    /// `[steps, outputs, elements]`, and `totals` is `[steps, totals, lines]`. Two steps of each fit a binding.
    pub(crate) fn record(
        &self,
        rec: &mut Recorder,
        first: &Tensor,
        inputs: Option<&Tensor>,
        [last, outputs, totals]: [&Tensor; 3],
    ) -> Result<()> {
        operation(rec, "scan_of_formulas", |op| {
            let inputs =
                inputs.map(|inputs| op.read("inputs", inputs, inputs.shape())).transpose()?;
            op.input("first", first)?;
            let [carried, outputs, totals] =
                [last, outputs, totals].map(|own| op.target(own, DType::F32));
            let (carried, outputs, totals) = (carried?, outputs?, totals?);
            record_copy(op, first, &carried, Write::Set)?;

            let ([steps, output_count, count], [_, total_count, lines]) =
                (outputs.sizes(), totals.sizes());
            let (device, width) =
                (op.capabilities(), if total_count > 0 { count / lines } else { 1 });
            let widest = inputs
                .iter()
                .chain([&outputs, &totals])
                .map(|own| own.len() / steps)
                .fold(1, usize::max);
            let bindable =
                (device.binding_bytes - device.binding_alignment) / (size_of::<f32>() * widest);
            let turns = device.loop_turns.map_or(usize::MAX, |most| {
                most / (self.formulas.loop_turns() + 16 * total_count + 2 * Self::MOST_INPUTS)
            });
            let in_time = flops_per_dispatch(device) / (count * self.formulas.flops);
            let chunk = STEPS_PER_DISPATCH.min(bindable).min(turns).min(in_time).max(1);
            let (lanes, missing) = (device.subgroup_size, kernel::AXES - self.shape.len());
            let ahead = (Self::MOST_INPUTS / self.input_axes.len().max(1))
                .min(device.architecture.loads_in_flight);
            let bits = |axes: &Vec<bool>| {
                axes.iter().zip(missing..).map(|(&has, axis)| usize::from(has) << axis).sum()
            };

            let mut starts = Vec::from_iter((0..steps).step_by(chunk));
            if self.reverse {
                starts.reverse();
            }
            starts.into_iter().try_for_each(|start| {
                let times = start..steps.min(start + chunk);
                let [inputs, outputs, totals] = [inputs.as_ref(), Some(&outputs), Some(&totals)]
                    .map(|all| {
                        all.filter(|all| !all.is_empty())
                            .map(|all| all.slice(0, times.clone()))
                            .transpose()
                    });
                let (inputs, outputs, totals) = (inputs?, outputs?, totals?);
                let kernel = kernel::Kernel {
                    formulas: self.formulas.arguments(),
                    carried: &carried,
                    inputs: inputs.as_ref(),
                    outputs: outputs.as_ref(),
                    totals: totals.as_ref(),
                    shape: std::array::from_fn(|axis| {
                        axis.checked_sub(missing).map_or(1, |axis| self.shape[axis])
                    }),
                    width,
                    steps: times.len(),
                    reversed: self.reverse.into(),
                    states: self.states,
                    parameters: first.shape()[0] - self.states,
                    input_count: self.input_axes.len(),
                    input_axes: std::array::from_fn(|input| {
                        self.input_axes.get(input).map_or(0, bits)
                    }),
                    output_count,
                    total_count,
                    ahead,
                    lane_group: width.next_power_of_two(),
                    subgroups: lanes.is_some(),
                    lanes: lanes.unwrap_or(1),
                };
                let grid = Grid::items(count / width, kernel::THREADS / width.next_power_of_two());
                op.launch(
                    kernel,
                    grid.at_least(times.len() * count * self.formulas.flops).in_series(times.len()),
                )
            })
        })
    }
}
