//! The order of the passes between building a graph and planning it.

use super::ir::{Checked, Primitive, Problem, Value, with_inputs_for};
use super::{GraphOptions, gradient, simplify};
use crate::Result;

/// Patterns are found before gradients are derived, so that they get their backward kernels. Activations are fused afterwards.
pub fn passes(ends: Vec<Value>, options: &GraphOptions) -> Result<Vec<Value>> {
    let forward = before_gradients(&ends, options).map_err(Problem::of_graph)?;
    after_gradients(&gradient::derive(forward)?, options).map_err(Problem::of_graph)
}

fn before_gradients(ends: &[Value], options: &GraphOptions) -> Checked<Vec<Value>> {
    let branch = usize::from(options.training != Some(true));
    let mut ends = with_inputs_for(ends, |node| {
        matches!(node.primitive, Primitive::InTraining).then_some(branch)
    })?;
    let derives = gradient::is_asked_for(&ends);
    if !derives {
        ends = without_gates(&ends)?;
    }
    ends = simplify::restore(ends)?;
    if options.fusion {
        ends = simplify::recognise(ends, options.precision)?;
    }
    if options.fusion && derives {
        simplify::fuse_affine(ends, options.precision)
    } else {
        Ok(ends)
    }
}

fn after_gradients(ends: &[Value], options: &GraphOptions) -> Checked<Vec<Value>> {
    let ends = without_gates(ends)?;
    if options.fusion { simplify::fuse(ends, options.precision) } else { Ok(ends) }
}

fn without_gates(ends: &[Value]) -> Checked<Vec<Value>> {
    with_inputs_for(ends, |node| matches!(node.primitive, Primitive::Detach).then_some(0))
}
