//! What each primitive passes back to its inputs. Gradients are f32, and one that is absent is zero.

use std::slice;
use std::sync::Arc;

use crate::graph::ElementType::{F32, I32};
use crate::graph::element::Number;
use crate::graph::ir::{Checked, Function, Layout, Node, Primitive, Value, bail, ensure, in_order};
use crate::ops::{Activation, Dft, Expression, IndexKind, Indexing, PadKind, Reduction};

/// The gradient of each input, from those of the results.
pub fn gradients(
    node: &Arc<Node>,
    d_results: &[Value],
    is_wanted: impl Fn(&Value) -> bool,
) -> Checked<Vec<Value>> {
    use Primitive::*;
    let inputs = &node.inputs[..];
    let (x, d) = (&inputs[0], &d_results[0]);
    let result = |number| Value::whole(node, number);
    let each = |rule: &dyn Fn(usize) -> Checked<Value>| {
        let wanted =
            |place| if is_wanted(&inputs[place]) { rule(place) } else { Ok(Value::absent()) };
        (0..inputs.len()).map(wanted).collect()
    };
    let kernel =
        |inputs: &[Value], results: &[Value]| Ok(by_kernel(node, inputs, results, d_results));
    let none = Value::absent;
    let first = |gradient: Checked<Value>| Ok(vec![gradient?]);

    match &node.primitive {
        Map(_) | Formula(_) => each(&|place| elementwise(node, place, d)),
        Detach => first(inputs[1].select(d, 0.0)),
        Concat(axis) => {
            let whole = result(0);
            let parts = whole.parts_of_whole().into_iter().flat_map(|(_, parts)| parts);
            Ok(parts.map(|(range, _)| d.slice(*axis, range)).collect())
        }
        Pad(kind, sizes) => first(unpadded(d, *kind, sizes)),
        Reduce(Reduction::Sum, _) => first(d.broadcast(x.shape())),
        Reduce(Reduction::Mean, _) => {
            first(d.div((x.len() / d.len()) as f64)?.broadcast(x.shape()))
        }
        Gather(indexing) => first(Value::zeros(x.shape())?.scatter(&inputs[1], d, *indexing, true)),
        &Scatter { indexing, adds: true } => each(&|place| match place {
            0 => Ok(d.clone()),
            _ => d.gather(&inputs[1], indexing),
        }),
        &Scatter { indexing, adds: false } => each(&|place| match place {
            0 => d.scatter(&inputs[1], &Value::zeros(inputs[2].shape())?, indexing, false),
            _ => is_last_written(inputs, indexing)?.select(&d.gather(&inputs[1], indexing)?, 0.0),
        }),
        Dft(options) => first(transformed_back(x, d, *options)),
        dropout @ Dropout(..) => first(d.through(dropout.clone(), &[&inputs[1]], d.shape())),
        loss @ (CrossEntropy(_) | Ctc { .. }) => {
            ensure!(d_results[1].is_absent(), "{NO_SECOND_GRADIENT}");
            let with_seed = [&[x.clone(), d.clone()], &inputs[2..]].concat();
            Ok(Node::values(loss.clone(), with_seed, F32, &node.shapes).split_off(1))
        }

        Linear(_) | Conv(_) | Norm { .. } | Matmul | Pool(_) | Reduce(..) | Scan(_) => {
            kernel(inputs, &[none()])
        }
        Softmax(_) => kernel(&[none()], &[result(0)]),
        LinearRecurrence(_) => kernel(&[x.clone(), none(), inputs[2].clone()], &[result(0)]),
        Recurrence(_) => kernel(inputs, &[none(), none(), none(), result(3)]),
        MatrixRecurrence(_) => {
            ensure!(
                d_results[2].is_absent(),
                "has no gradient through the states of all its steps"
            );
            let d_y = if d.is_absent() { Value::zeros(&node.shapes[0])? } else { d.clone() };
            Ok(by_kernel(node, inputs, &[none(), none()], &[d_y, d_results[1].clone()]))
        }
        Custom(_) => kernel(inputs, &Vec::from_iter((0..node.shapes.len()).map(result))),

        Loop(body) => super::loops::gradients(node, body, d_results, is_wanted),

        Backward(_) => bail!("{NO_SECOND_GRADIENT}"),
        Input(_) | Constant(_) | Absent | Cell(_) | FormulaScan(_) | Rank(_) | Noise(_)
        | Attention(_) | Gradients(_) | InTraining => {
            unreachable!("no gradient passes through {:?}", node.primitive)
        }
    }
}

const NO_SECOND_GRADIENT: &str = "has no gradient of its gradient; `detach` the first one";

/// For a primitive with backward kernels, which read these of its inputs and results.
fn by_kernel(node: &Node, inputs: &[Value], results: &[Value], d_results: &[Value]) -> Vec<Value> {
    let backward = Primitive::Backward(Box::new(node.primitive.clone()));
    let shapes = &Vec::from_iter(node.inputs.iter().map(Value::shape));
    Node::values(backward, [inputs, results, d_results].concat(), F32, shapes)
}

/// The results of the pass that gives a loss's gradient. They can stand for its own, unless that pass waits for a loss.
pub fn in_one_pass(node: &Node, d_logits: &Value) -> Option<Vec<Value>> {
    let is_loss =
        |node: &Node| matches!(node.primitive, Primitive::CrossEntropy(_) | Primitive::Ctc { .. });
    (is_loss(node) && node.inputs[1].is_absent()).then_some(())?;
    let before = in_order(slice::from_ref(&d_logits.node.inputs[1]), |node| !node.is_steady);
    let waits = before.into_iter().any(|node| is_loss(node));
    (!waits).then(|| vec![Value::whole(&d_logits.node, 0), d_logits.clone()])
}

/// The rules of functions are those of `Expression`. The node of a gradient reads only what its formula does.
fn elementwise(node: &Arc<Node>, place: usize, d: &Value) -> Checked<Value> {
    let count = node.inputs.len();
    let [seed, y] = [count, count + 1].map(Expression::input);
    // Where the result tells the slope, the activation can be part of the kernel before it.
    let formula = match node.primitive {
        Primitive::Map(Function::Activate(Activation::Sigmoid)) => seed * &y * (-&y + 1.0),
        Primitive::Map(Function::Activate(Activation::Tanh)) => seed * (-&y * &y + 1.0),
        Primitive::Map(Function::Activate(Activation::Exp)) => seed * y,
        Primitive::Map(Function::Activate(
            curve @ (Activation::Relu | Activation::LeakyRelu(0.0..)),
        )) => y.activate(curve).gradient(count + 1, &seed),
        _ => node.formula(Expression::input).gradient(place, &seed),
    };
    let mut read = Vec::new();
    let formula = formula.substituted(|number| {
        read.push(match node.inputs.get(number) {
            Some(input) => input.clone(),
            None if number == count => d.clone(),
            None => Value::whole(node, 0),
        });
        Expression::input(read.len() - 1)
    });
    match &read[..] {
        [] => Ok(Value::absent()),
        [only] if formula == Expression::input(0) => Ok(only.clone()),
        _ => Value::repeating(Primitive::Formula(formula), read, F32),
    }
}

/// An axis at a time. The same padding of the indices says where each element came from.
fn unpadded(d: &Value, kind: PadKind, sizes: &[[usize; 2]]) -> Checked<Value> {
    let mut padded_axes = sizes.iter().enumerate().filter(|&(_, &ends)| ends != [0; 2]);
    padded_axes.try_fold(d.clone(), |d, (axis, &[before, after])| {
        let (all, inner) = (d.shape()[axis], before..d.shape()[axis] - after);
        let sources = Value::counting(inner.len())?.padded(&[[before, after]], kind)?;
        let margins = |of: &Value, axis| {
            Value::concat(&[of.slice(axis, 0..before), of.slice(axis, inner.end..all)], axis)
        };
        let along = Indexing::new(IndexKind::Slices(axis as isize));
        d.slice(axis, inner.clone()).scatter(
            &margins(&sources, 0)?,
            &margins(&d, axis)?,
            along,
            true,
        )
    })
}

/// For each update of a scatter that sets: whether no later one has the same id.
fn is_last_written(inputs: &[Value], indexing: Indexing) -> Checked<Value> {
    let [table, ids, updates] = [0, 1, 2].map(|place| &inputs[place]);
    let numbers = Value::places(&Layout::row_major(updates.shape()))?;
    let written =
        Value::filled(I32, 0.0, table.shape())?.scatter(ids, &numbers, indexing, false)?;
    written.gather(ids, indexing)?.equal(&numbers)
}

/// The transpose of a transform is the one in the other direction, but for its scale.
fn transformed_back(x: &Value, d: &Value, options: Dft) -> Checked<Value> {
    let (points, parts) = (x.rank() - 2, x.rank() - 1);
    let Dft { length, inverse } = options;
    let is_to_real = d.shape()[parts] == 1;
    let back = d.dft(options.inverse(!inverse), is_to_real)?;
    // A real signal counts each bin that has a mirror image twice.
    let weights = Value::list(F32, back.shape()[points], |bin| {
        let count = if is_to_real && bin > 0 && 2 * bin < length { 2.0 } else { 1.0 };
        Number::Float(if inverse { count / length as f64 } else { length as f64 })
    })?;
    let used = x.shape()[points].min(back.shape()[points]);
    let mut unused = vec![[0; 2]; x.rank()];
    unused[points][1] = x.shape()[points] - used;
    back.slice(points, 0..used)
        .slice(parts, 0..x.shape()[parts])
        .mul(&weights.slice(0, 0..used).extended(2)?)?
        .padded(&unused, PadKind::Constant(0.0))
}
