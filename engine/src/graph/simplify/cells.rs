//! LSTM and GRU cells that were written out, with their gates in any order, in one matrix or in many.

use crate::ops::{Cell, CellWeights, Recurrent, Reset, Update};

use super::Replacements;
use crate::graph::ElementType::F32;
use crate::graph::ir::Function::{Add, Mul, Sub};
use crate::graph::ir::{Checked, Layer, Layout, Primitive, Value};

/// A sum of products of matrices with steady weights, and a bias.
struct Affine {
    /// Each `[rows, k]`, with its weight of `[units, k]`.
    terms: Vec<(Value, Value)>,
    bias: Value,
}

/// One gate: its weights for the input and for the hidden state, and their biases.
type Gate = [Value; 4];

/// `h' = σ(o) tanh(c')`, where `c' = σ(f) c + σ(i) tanh(g)`.
pub(super) fn lstm(root: &Value) -> Option<Replacements> {
    root.as_rows()?.either(Mul, |o, squashed| {
        let ((gate, o), (output, new_cell)) = (o.activated()?, squashed.activated()?);
        let gated = |product: &Value| {
            product.either(Mul, |own, other| {
                Some((Affine::of(&own.argument_of(gate)?)?, other.clone()))
            })
        };
        new_cell.either(Add, |kept, added| {
            let ((f, cell), (i, candidate)) = (gated(kept)?, gated(added)?);
            let (activation, g) = candidate.activated()?;
            // If both inputs are as wide as the state, that is the one that comes from the model's inputs.
            let widest =
                i.terms.iter().map(|(own, _)| own).filter(|own| own.shape() == cell.shape());
            let hidden = widest.max_by_key(|own| {
                (own.id() == cell.id(), matches!(own.node.primitive, Primitive::Input(_)))
            })?;
            let x = i.other_than(hidden)?;
            let gates = [&i, &f, &Affine::of(&g)?, &Affine::of(&o)?]
                .map(|own| own.gate(x, hidden))
                .into_iter()
                .collect::<Option<Vec<_>>>()?;
            let options =
                Layer::activated(Recurrent::new(Cell::Lstm), [gate, activation, output].map(Some));
            let [_, h, c] =
                <[_; 3]>::try_from(step(x, [hidden, &cell], &gates, options).ok()?).ok()?;
            (h.element_type() == root.element_type()).then_some(())?;
            Some(
                [(root.clone(), h)]
                    .into_iter()
                    .chain(new_cell.is_whole().then(|| (new_cell.clone(), c)))
                    .collect(),
            )
        })
    })
}

/// `h' = z h + (1 - z) n`, or the other way round, where `n = tanh(W x + r (R h))` or `n = tanh(W x + R (r h))`.
pub(super) fn gru(root: &Value) -> Option<Replacements> {
    let (z, a, b) = blend(&root.as_rows()?)?;
    let (gate, z) = z.activated().and_then(|(gate, sum)| Some((gate, Affine::of(&sum)?)))?;
    [(&a, &b, Update::KeepsOld), (&b, &a, Update::TakesNew)].into_iter().find_map(
        |(hidden, candidate, update)| {
            let (x, (activation, n)) = (z.other_than(hidden)?, candidate.activated()?);
            let reset_of = |product: &Value| {
                product.either(Mul, |r, other| {
                    Some((Affine::of(&r.argument_of(gate)?)?, other.clone()))
                })
            };
            let (reset, r, n) = match Affine::of(&n) {
                Some(n) => {
                    let masked = n.other_than(x)?;
                    (
                        Reset::Before,
                        reset_of(masked).filter(|(_, own)| own == hidden)?.0,
                        n.gate(x, masked)?,
                    )
                }
                None => {
                    let mut addends = n.chained(Add)?;
                    let (r, of_hidden) = reset_of(
                        &addends.remove(addends.iter().position(|own| reset_of(own).is_some())?),
                    )?;
                    let [of_x, of_hidden] = [Affine::sum(&addends)?, Affine::of(&of_hidden)?];
                    let is_plain = of_x.terms.len() + of_hidden.terms.len() == 2;
                    (
                        Reset::After,
                        r,
                        is_plain.then_some([
                            of_x.weight_of(x)?,
                            of_hidden.weight_of(hidden)?,
                            of_x.bias,
                            of_hidden.bias,
                        ])?,
                    )
                }
            };
            let options = Layer::activated(
                Recurrent::new(Cell::Gru(reset, update)),
                [Some(gate), Some(activation), None],
            );
            let h = step(x, [hidden; 2], &[r.gate(x, hidden)?, z.gate(x, hidden)?, n], options)
                .ok()?
                .pop()?;
            (h.element_type() == root.element_type()).then(|| vec![(root.clone(), h)])
        },
    )
}

/// The `z`, `a` and `b` of `z a + (1 - z) b` or of `b + z (a - b)`.
fn blend(value: &Value) -> Option<(Value, Value, Value)> {
    value.either(Add, |product, rest| {
        product.either(Mul, |z, other| {
            let by_difference =
                other.operands(Sub).filter(|[_, b]| b == rest).map(|[a, b]| (z.clone(), a, b));
            by_difference.or_else(|| {
                rest.either(Mul, |complement, b| {
                    complement
                        .operands(Sub)
                        .filter(|[one, own]| one.is_all(1.0) && own == z)
                        .map(|_| (z.clone(), other.clone(), b.clone()))
                })
            })
        })
    })
}

fn step(
    x: &Value,
    [hidden, cell]: [&Value; 2],
    gates: &[Gate],
    options: Recurrent<'static>,
) -> Checked<Vec<Value>> {
    let one = |part: &Value| part.with_axes(0..0, &[1]);
    let stacked = |part: usize| {
        Value::concat(&Vec::from_iter(gates.iter().map(|gate| gate[part].clone())), 0)
    };
    let weights = CellWeights {
        bias_ih: Some(stacked(2)?),
        bias_hh: Some(stacked(3)?),
        ..CellWeights::new(stacked(0)?, stacked(1)?)
    };
    let cell = options.cell.has_cell_state().then(|| one(cell)).transpose()?;
    Layer { hidden: Some(one(hidden)?), cell, ..Layer::new(one(x)?, vec![weights]) }.run(options)
}

impl Affine {
    fn of(value: &Value) -> Option<Self> {
        Self::sum(&value.chained(Add)?)
    }

    /// Of addends of `[rows, units]`.
    fn sum(addends: &[Value]) -> Option<Self> {
        let [rows, units] = addends.first()?.shape().try_into().ok()?;
        let mut all = Self { terms: Vec::new(), bias: Value::filled(F32, 0.0, &[units]).ok()? };
        for addend in addends {
            let bias = match (&addend.node.primitive, &addend.node.inputs[..]) {
                _ if addend.node.is_steady && addend.layout.strides[0] == 0 => {
                    addend.with_layout(addend.layout.permuted(&[1]))
                }
                (Primitive::Linear(_), [x, weight, bias])
                    if weight.node.is_steady && bias.node.is_steady =>
                {
                    let (x, first) = (x.as_rows()?, addend.layout.offset);
                    let columns =
                        Layout::row_major(&[x.shape()[0], bias.len()]).along(1, first, units, 1);
                    (columns == addend.layout
                        && first + units <= bias.len()
                        && x.shape()[0] == rows)
                        .then_some(())?;
                    all.add_term(&x, &weight.slice(0, first..first + units));
                    bias.slice(0, first..first + units)
                }
                _ => return None,
            };
            all.bias = all.bias.add(&bias).ok()?;
        }
        Some(all)
    }

    /// An input that joins two is a term for each.
    fn add_term(&mut self, x: &Value, weight: &Value) {
        match x.parts_of_whole().filter(|(axis, _)| {
            x.is_whole()
                && axis + 1 == x.whole_shape().len()
                && x.whole_shape()[*axis] == x.shape()[1]
        }) {
            Some((_, parts)) if x.node.inputs.len() == 2 => self.terms.extend(
                parts.map(|(range, _)| (x.slice(1, range.clone()), weight.slice(1, range))),
            ),
            _ => self.terms.push((x.clone(), weight.clone())),
        }
    }

    fn weight_of(&self, input: &Value) -> Option<Value> {
        self.terms.iter().find(|(own, _)| own == input).map(|(_, weight)| weight.clone())
    }

    fn other_than(&self, input: &Value) -> Option<&Value> {
        self.terms.iter().map(|(own, _)| own).find(|own| *own != input)
    }

    /// If its terms are of just these two.
    fn gate(&self, x: &Value, hidden: &Value) -> Option<Gate> {
        let zeros =
            Value::filled(F32, 0.0, self.bias.shape()).ok().filter(|_| self.terms.len() == 2)?;
        Some([self.weight_of(x)?, self.weight_of(hidden)?, self.bias.clone(), zeros])
    }
}
