//! The device has no f64. Floats may pass through it, and are then computed in f32. What needs more is refused.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use vkseq::graph::import::{Function, Node, NodeId, Primitive, Value, in_order};

use crate::ElementType::F64;
use crate::{Error, Result};

/// What f32 makes of a value of f64.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    None,
    /// It has the digits of an f32.
    Rounded,
    /// It is data with more digits, or a constant beyond the range.
    Unknown,
}

/// A sum with a larger constant leaves too few digits of the other term.
const LARGEST_ADDEND: f64 = 65_536.0;

pub fn check_doubles(outputs: &[Value]) -> Result<()> {
    let mut losses = FxHashMap::<NodeId, Loss>::default();
    for node in in_order(outputs, |_| true) {
        if let Primitive::Loop(body) = &node.primitive {
            check_doubles(&body.ends)?;
        }
        let worst = node.inputs.iter().filter_map(|input| losses.get(&input.id())).max().copied();
        let is_cast = matches!(node.primitive, Primitive::Map(Function::Cast | Function::Narrow));
        let keeps_floats = node.element_type.is_float() && (is_cast || node.primitive.only_moves());
        if worst.is_some_and(|loss| !keeps_floats && needs_more(node, loss, &losses)) {
            return Err(refusal(node, "needs"));
        }
        let loss = match (&node.primitive, worst) {
            _ if node.element_type != F64 => continue,
            (Primitive::Input(_), _) => Loss::Unknown,
            (Primitive::Constant(array), _) => {
                array.numbers().map(|own| loss_of(own.float())).fold(Loss::None, Loss::max)
            }
            (_, None) if is_cast => match node.inputs[0].element_type() {
                from if from.is_float() || from.size() <= 2 => Loss::None,
                _ => Loss::Unknown,
            },
            (_, Some(loss)) if keeps_floats => loss,
            _ => Loss::Rounded,
        };
        losses.insert(Arc::as_ptr(node), loss);
    }
    let is_lossy =
        |output: &&Value| losses.get(&output.id()).is_some_and(|&loss| loss > Loss::None);
    outputs
        .iter()
        .find(is_lossy)
        .map_or(Ok(()), |output| Err(refusal(&output.node, "gives an output with")))
}

fn loss_of(constant: f64) -> Loss {
    match constant as f32 {
        _ if constant == 0.0 || !constant.is_finite() => Loss::None,
        single if !single.is_normal() => Loss::Unknown,
        single if f64::from(single) == constant => Loss::None,
        _ => Loss::Rounded,
    }
}

/// Whether a node would bring out what its worst input has lost.
fn needs_more(node: &Node, worst: Loss, losses: &FxHashMap<NodeId, Loss>) -> bool {
    use Function::{Add, Cast, Ceil, Floor, Modulo, Remainder, Round, Sub};
    let mut constants = node.inputs.iter().filter_map(|input| Some((input.id(), input.array()?)));
    match node.primitive {
        _ if worst == Loss::Unknown => true,
        Primitive::Map(Cast | Floor | Ceil | Round | Remainder | Modulo) => worst == Loss::Rounded,
        Primitive::Map(Add | Sub) => constants
            .flat_map(|(_, array)| array.numbers())
            .any(|own| (LARGEST_ADDEND..f64::INFINITY).contains(&own.float().abs())),
        Primitive::Map(test) if test.gives_truth() => {
            constants.any(|(id, _)| losses.get(&id) == Some(&Loss::Rounded))
        }
        _ => false,
    }
}

fn refusal(node: &Node, verb: &str) -> Error {
    let problem = format!(
        "{verb} the digits or the range of f64, and the device computes in f32; export the model in f32, \
         or accept the loss with `Options::narrow_f64` or --narrow-f64"
    );
    match node.label.get() {
        Some(label) => {
            Error::Node { node: label.name.clone(), operator: label.operator.clone(), problem }
        }
        None => Error::argument("model", problem),
    }
}
