//! Sums with a prologue and an epilogue, as `reduce/fused.wgsl` takes them.

use vkseq_shaders::reduce::fused as kernel;

use super::record_sum_to_shape;
use crate::kernel::derived::reshaped;
use crate::kernel::operation;
use crate::layout::{Axes, in_memory_order};
use crate::ops::elementwise::epilogue::{Linked, Quads};
use crate::ops::{Epilogue, Expression, Prologue, Reduction};
use crate::record::{Grid, flops_per_dispatch};
use crate::{Recorder, Result, Tensor};

/// Longer sums are cut into chunks: those along memory, which a lane group shares, and those across it.
const LONGEST_ALONG_MEMORY: usize = 1 << 14;
const LONGEST_ACROSS_MEMORY: usize = 64;
/// For each element, as a guess at the most that the formulas take.
const FLOPS: usize = 1000;

/// The sum or the mean of some axes of terms of this shape.
pub(crate) fn sum_into(
    rec: &mut Recorder,
    (terms, shape): (&Prologue, &[usize]),
    (kind, axes): (Reduction, &[usize]),
    totals: &Epilogue,
) -> Result<()> {
    operation(rec, "reduce", |op| {
        let (mut terms, mut totals) = (terms.clone(), totals.clone());
        terms.tensors.declare_inputs(op)?;
        totals.declare_inputs(op)?;
        terms.tensors.declare_outputs(op, "y", &[])?;
        totals.declare_outputs(op, "y", &[])?;
        if kind == Reduction::Mean {
            let count = axes.iter().map(|&axis| shape[axis]).product::<usize>();
            totals = totals.after(&(Expression::input(0) * (count as f32).recip()));
        }
        record_sum_into(op, (&terms, shape), axes, &totals)
    })
}

/// Several formulas over the same elements. None reads input 0.
pub(crate) fn evaluate_together(rec: &mut Recorder, formulas: &Epilogue) -> Result<()> {
    operation(rec, "evaluate", |op| {
        let mut formulas = formulas.with_axes(&in_memory_order(formulas.first().strides()));
        formulas.declare_inputs(op)?;
        formulas.declare_outputs(op, "y", &[])?;
        launch(op, None, &formulas).unwrap_or_else(|| formulas.record(op, None))
    })
}

/// Adds up the parts of a split inner axis, which lie along the first axis of dense `parts`.
pub(in crate::ops) fn record_sum_of_parts(
    rec: &mut Recorder,
    parts: &Tensor,
    totals: &Epilogue,
) -> Result<()> {
    record_sum_into(rec, (&Prologue::load(parts), parts.shape()), &[0], totals)
}

/// For declared tensors.
pub(in crate::ops) fn record_sum_into(
    rec: &mut Recorder,
    (terms, shape): (&Prologue, &[usize]),
    axes: &[usize],
    totals: &Epilogue,
) -> Result<()> {
    let kept_axes = (0..shape.len()).filter(|axis| !axes.contains(axis));
    let order = Axes::from_iter(kept_axes.chain(axes.iter().copied()));
    let by_total = terms.tensors.reshaped(shape).map(|tensors| Prologue {
        operand: terms.operand.clone(),
        tensors: tensors.with_axes(&order),
    });
    if let Some(recorded) = by_total.and_then(|terms| launch(rec, Some(&terms), totals)) {
        return recorded;
    }
    let x = terms.record(rec)?;
    let x = reshaped(rec, &x, shape)?;
    let kept = Axes::from_iter(
        (0..shape.len()).map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] }),
    );
    totals.record_in_parts(rec, &kept, |rec, sums, write| record_sum_to_shape(rec, &x, sums, write))
}

/// The terms of each total are the last axes of the prologue. Nothing if the kernel cannot take them.
fn launch(rec: &mut Recorder, terms: Option<&Prologue>, totals: &Epilogue) -> Option<Result<()>> {
    let count = totals.first().len();
    let length = terms.map_or(0, |terms| terms.tensors.first().len() / count.max(1));
    let flops = FLOPS.saturating_mul(count * length.max(1));
    let mut tensors =
        totals.tensors().chain(terms.iter().flat_map(|terms| terms.tensors.tensors()));
    if tensors.any(|tensor| tensor.is_empty() || !rec.can_bind(tensor))
        || flops > flops_per_dispatch(rec.capabilities())
    {
        return None;
    }
    let terms = match terms {
        Some(Prologue { operand, tensors }) => Some(Prologue {
            operand: operand.clone(),
            tensors: tensors.as_matrix([count, length])?,
        }),
        None => None,
    };
    let largest = terms.as_ref().and_then(|terms| {
        terms.tensors.tensors().max_by_key(|tensor| tensor.layout.compact().len())
    });
    let folds = largest
        .is_some_and(|largest| count == 1 || (length > 1 && largest.strides()[3].abs() == 1));
    if length > if folds { LONGEST_ALONG_MEMORY } else { LONGEST_ACROSS_MEMORY } {
        return None;
    }
    let columns = totals.merged_shape().iter().rev().take(2).product::<usize>();
    let size = [count / columns, columns];
    let (of_terms, of_totals) = match folds {
        true => (Quads::ALONG_COLUMNS, Quads::Scattered),
        false => (Quads::ALONG_ROWS, Quads::ALONG_COLUMNS),
    };
    let linked = Linked::of_matrices(
        rec,
        terms.as_ref().map(|terms| (terms, of_terms)),
        (&totals.as_matrix(size)?, of_totals),
    )?;

    let device = rec.capabilities();
    let turns = if folds { length.div_ceil(4) } else { length };
    let lane_group = if folds {
        turns.next_power_of_two().min(device.architecture.largest_lane_group)
    } else {
        1
    };
    let loads_for_each = terms.map_or(1, |terms| terms.tensors.inputs.len().max(1));
    let most_in_flight = (device.architecture.loads_in_flight / loads_for_each).clamp(1, 4);
    let kernel = kernel::Kernel {
        epilogue: linked.arguments(),
        halves: linked.has_halves(),
        size,
        length,
        folds,
        in_flight: if turns > lane_group { most_in_flight } else { 1 },
        lane_group,
        subgroups: device.subgroup_size.is_some(),
        lanes: device.subgroup_size.unwrap_or(1),
    };
    let lane_groups = if folds { count } else { count.div_ceil(4) };
    let grid = Grid::items(lane_groups, kernel::THREADS / lane_group).at_least(flops);
    Some(rec.launch_linked(kernel, &linked.code, grid))
}
