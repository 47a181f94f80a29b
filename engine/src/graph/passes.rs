//! The order of the passes between building a graph and planning it.

use std::sync::Arc;

use super::ir::{
    Checked, Loop, Primitive, Problem, Replaced, Value, in_order, rebuilt, with_inputs_for,
};
use super::{GraphOptions, LoopPlan, cells, gradient, simplify};
use crate::{Capabilities, Result};

/// Patterns are found before gradients are derived, so that they get their backward kernels. Loops and activations are fused afterwards.
pub fn passes(
    ends: Vec<Value>,
    device: &Capabilities,
    options: &GraphOptions,
) -> Result<(Vec<Value>, Vec<LoopPlan>)> {
    let (ends, of_matrices) = match options.fusion {
        true => simplify::matrix_states(&ends).map_err(Problem::of_graph)?,
        false => (ends, Vec::new()),
    };
    let forward = before_gradients(&ends, options, None).map_err(Problem::of_graph)?;
    let (ends, loops) =
        after_gradients(&gradient::derive(forward)?, device, options).map_err(Problem::of_graph)?;
    Ok((ends, [of_matrices, loops].concat()))
}

/// `trained` is the loop whose body this is, if the graph around it derives its gradients.
fn before_gradients(
    ends: &[Value],
    options: &GraphOptions,
    trained: Option<&Loop>,
) -> Checked<Vec<Value>> {
    let branch = usize::from(options.training != Some(true));
    let mut ends = with_inputs_for(ends, |node| {
        matches!(node.primitive, Primitive::InTraining).then_some(branch)
    })?;
    let derives = trained.is_some() || gradient::is_asked_for(&ends);
    ends = match derives {
        true => with_loops_for_training(&with_attention_written_out(&ends)?, options)?,
        false => without_gates(&ends)?,
    };
    ends = simplify::recognise(&ends, options.fusion)?;
    if options.fusion && derives {
        let varying =
            Vec::from_iter(trained.into_iter().flat_map(Loop::varying_inputs).map(Value::id));
        simplify::fuse_affine(&ends, options.precision, varying)
    } else {
        Ok(ends)
    }
}

fn after_gradients(
    ends: &[Value],
    device: &Capabilities,
    options: &GraphOptions,
) -> Checked<(Vec<Value>, Vec<LoopPlan>)> {
    let plain = |body: &[Value]| before_gradients(body, options, None);
    let (ends, loops) = cells::fuse(&without_gates(ends)?, device, options, plain)?;
    Ok((if options.fusion { simplify::fuse(&ends, options.precision)? } else { ends }, loops))
}

fn without_gates(ends: &[Value]) -> Checked<Vec<Value>> {
    with_inputs_for(ends, |node| matches!(node.primitive, Primitive::Detach).then_some(0))
}

/// Its gradient is then made of products. What no gradient reads becomes one node again.
fn with_attention_written_out(ends: &[Value]) -> Checked<Vec<Value>> {
    let mut replaced = Replaced::default();
    for node in in_order(ends, |node| !node.is_steady) {
        if let Primitive::Attention(options) = node.primitive {
            replaced.insert(
                Arc::as_ptr(node),
                vec![Value::written_out_attention(&node.inputs, options)?],
            );
        }
    }
    rebuilt(ends, &replaced)
}

fn with_loops_for_training(ends: &[Value], options: &GraphOptions) -> Checked<Vec<Value>> {
    let ends = with_loops(
        ends,
        |body, inputs| if options.fusion { body.in_chunks(inputs) } else { Ok(None) },
    )?;
    with_loops(&ends, |body, inputs| {
        let count = body.ends.len();
        let body =
            Loop { ends: before_gradients(&body.ends, options, Some(body))?, ..body.clone() }
                .keeping_sums();
        let kept = count..body.ends.len();
        let mut results = body.applied_to(inputs.to_vec());
        results.drain(kept);
        Ok(Some(results))
    })
}

/// `replace` is given each loop's body and inputs.
fn with_loops(
    ends: &[Value],
    replace: impl Fn(&Loop, &[Value]) -> Checked<Option<Vec<Value>>>,
) -> Checked<Vec<Value>> {
    let mut replaced = Replaced::default();
    for node in in_order(ends, |node| !node.is_steady) {
        if let Primitive::Loop(body) = &node.primitive {
            replaced
                .extend(replace(body, &node.inputs)?.map(|results| (Arc::as_ptr(node), results)));
        }
    }
    rebuilt(ends, &replaced)
}
