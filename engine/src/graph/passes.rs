//! The order of the passes between building a graph and planning it.

use std::sync::Arc;

use super::ir::{
    Checked, Loop, Node, Primitive, Problem, Replaced, Value, in_order, rebuilt, with_inputs_for,
};
use super::{GraphOptions, LoopPlan, cells, gradient, simplify};
use crate::{Capabilities, Result};

/// Patterns are found before gradients are derived, so that they get their backward kernels. Loops and activations are fused afterwards.
pub fn passes(
    ends: Vec<Value>,
    device: &Capabilities,
    options: &GraphOptions,
) -> Result<(Vec<Value>, Vec<LoopPlan>)> {
    let forward = before_gradients(&ends, options, false).map_err(Problem::of_graph)?;
    after_gradients(&gradient::derive(forward)?, device, options).map_err(Problem::of_graph)
}

/// A body may have its gradients derived by the graph around it.
fn before_gradients(
    ends: &[Value],
    options: &GraphOptions,
    is_derived: bool,
) -> Checked<Vec<Value>> {
    let branch = usize::from(options.training != Some(true));
    let mut ends = with_inputs_for(ends, |node| {
        matches!(node.primitive, Primitive::InTraining).then_some(branch)
    })?;
    let derives = is_derived || gradient::is_asked_for(&ends);
    ends = match derives {
        true => with_bodies(&ends, |body| before_gradients(body, options, true))?,
        false => without_gates(&ends)?,
    };
    ends = simplify::recognise(&ends, options.fusion)?;
    if options.fusion && derives {
        simplify::fuse_affine(&ends, options.precision)
    } else {
        Ok(ends)
    }
}

fn after_gradients(
    ends: &[Value],
    device: &Capabilities,
    options: &GraphOptions,
) -> Checked<(Vec<Value>, Vec<LoopPlan>)> {
    let plain = |body: &[Value]| before_gradients(body, options, false);
    let (ends, loops) = cells::fuse(&without_gates(ends)?, device, options, plain)?;
    Ok((if options.fusion { simplify::fuse(&ends, options.precision)? } else { ends }, loops))
}

fn without_gates(ends: &[Value]) -> Checked<Vec<Value>> {
    with_inputs_for(ends, |node| matches!(node.primitive, Primitive::Detach).then_some(0))
}

fn with_bodies(
    ends: &[Value],
    pass: impl Fn(&[Value]) -> Checked<Vec<Value>>,
) -> Checked<Vec<Value>> {
    let mut replaced = Replaced::default();
    for node in in_order(ends, |node| !node.is_steady) {
        if let Primitive::Loop(body) = &node.primitive {
            let body =
                Primitive::Loop(Arc::new(Loop { ends: pass(&body.ends)?, ..Loop::clone(body) }));
            let results = Node::values(body, node.inputs.clone(), node.element_type, &node.shapes);
            replaced.insert(Arc::as_ptr(node), results);
        }
    }
    rebuilt(ends, &replaced)
}
