//! Loops whose step is that of a recurrence with a matrix for a state, however its products were written.

mod terms;

use std::sync::Arc;

use crate::graph::ElementType::F32;
use crate::graph::ir::Function::{Cast, Mul, Neg, Select};
use crate::graph::ir::{Checked, Loop, Node, Primitive, Replaced, Value, in_order, rebuilt};
use crate::graph::{LoopKind, LoopPlan};
use crate::ops::{Activation, MatrixInputs, Precision};
use terms::Along::{Inner, Keys, Values};
use terms::{Frame, Term};

/// What else a step does stays a loop, or is done for all steps at once.
pub fn matrix_states(ends: &[Value]) -> Checked<(Vec<Value>, Vec<LoopPlan>)> {
    let (mut replaced, mut plans) = (Replaced::default(), Vec::new());
    for node in in_order(ends, |node| !node.is_steady) {
        let Primitive::Loop(body) = &node.primitive else { continue };
        let mut attempts = (0..body.states).flat_map(|place| [(place, false), (place, true)]);
        let Some(results) = attempts
            .find_map(|(place, is_transposed)| without_state(node, body, place, is_transposed))
        else {
            continue;
        };
        replaced.insert(Arc::as_ptr(node), results);
        plans.push(LoopPlan {
            node: node.label.get().map_or(String::new(), |label| label.name.clone()),
            steps: body.steps,
            kind: LoopKind::MatrixState,
            reason: "its step decays a matrix and adds outer products to it".into(),
        });
    }
    Ok((rebuilt(ends, &replaced)?, plans))
}

/// The results of a loop, with an operation in place of one of its states.
fn without_state(
    node: &Node,
    body: &Loop,
    place: usize,
    is_transposed: bool,
) -> Option<Vec<Value>> {
    let first = &node.inputs[place];
    let (leading, &[rows, columns]) = first.shape().split_last_chunk()?;
    let [key, value] = if is_transposed { [columns, rows] } else { [rows, columns] };
    (key.min(value) > 1 && first.len() > 0 && leading.len() <= 3).then_some(())?;
    let wanted = [&body.ends[..], &body.inputs[place..=place]].concat();
    let (mut tracer, mut ends) = body.opened(&node.inputs, &wanted).ok()?;
    let state = ends.pop()?;
    let mut lifted = tracer.lifted(body.steps, &ends[..body.states]).ok()?;
    lifted.extend(&ends);
    let frame = Frame { lifted: &lifted, leading, key, value, is_transposed };

    // A loop with lengths keeps the state of a row that has ended.
    let (next, is_live) = match ends.remove(place) {
        next if let Some([test, then, otherwise]) = next.operands(Select)
            && otherwise == state =>
        {
            (
                then,
                Some(
                    frame
                        .factor(&frame.of_matrix(&test, Keys))
                        .filter(|test| test.along.is_none())?
                        .value,
                ),
            )
        }
        next => (next, None),
    };
    let sequences = Sequences { frame: &frame, body, is_live };
    let terms = frame.terms(&frame.of_matrix(&next, Keys), &state)?;
    let mut inputs = sequences.inputs(&terms)?;
    let oriented = |matrix: &Value| {
        if is_transposed {
            matrix.moved(matrix.rank() - 1, matrix.rank() - 2)
        } else {
            matrix.clone()
        }
    };
    let [batch, heads] = sequences.planes();
    inputs.first = Some(oriented(first).reshape(&[batch, heads, key, value]).ok()?);

    let (mut readers, mut last) = (Replaced::default(), None);
    for reader in in_order(&ends, |node| node.level >= lifted.level) {
        let Some(q) = sequences.query(reader, &next) else { continue };
        let [y, state, _] =
            Value::matrix_recurrence(&MatrixInputs { q, ..inputs.clone() }, Precision::default())
                .ok()?;
        let y = sequences
            .in_order(&y.moved(1, 0))
            .reshape(&[&[body.steps], &reader.shapes[0][..]].concat())
            .ok()?;
        let y = tracer.slice(&y.cast(reader.element_type).ok()?);
        let read = match &reader.inputs[..] {
            [test, _, otherwise] if sequences.is_live.is_some() => {
                test.select(&y, otherwise).ok()?
            }
            _ => y,
        };
        readers.insert(Arc::as_ptr(reader), vec![read]);
        last.get_or_insert(state);
    }
    let ends = rebuilt(&ends, &readers).ok()?;
    let reads_state = in_order(&ends, |node| node.level >= lifted.level)
        .iter()
        .any(|node| Arc::as_ptr(node) == state.id());
    (!reads_state).then_some(())?;

    tracer.remove_state(place);
    let (next, outputs) = ends.split_at(body.states - 1);
    let mut results = tracer.close(body.steps, next, outputs).ok()?;
    let last = oriented(&last?.reshape(&[leading, &[key, value]].concat()).ok()?);
    results.insert(place, last.cast(first.element_type()).ok()?);
    results.resize(node.shapes.len(), Value::absent());
    Some(results)
}

/// Makes the inputs of the operation from the factors of a step.
struct Sequences<'a> {
    frame: &'a Frame<'a>,
    body: &'a Loop,
    is_live: Option<Value>,
}

impl Sequences<'_> {
    /// All but the queries and the first state.
    fn inputs(&self, terms: &[Term]) -> Option<MatrixInputs<Value>> {
        let only = |state| {
            let mut found = terms.iter().filter(|term| term.state == state);
            Some(found.next()).filter(|_| found.next().is_none())
        };
        let (kept, written, read) = (only(Some(Keys))??, only(None)??, only(Some(Inner))?);
        let scales_values = |term: &Term| term.along(Some(Values)).next().is_some();
        (!kept.is_negative && !scales_values(kept) && !read.is_some_and(scales_values))
            .then_some(())?;

        let (key, value) = (self.frame.key, self.frame.value);
        let logarithms = kept
            .factors
            .iter()
            .map(|factor| logarithm(&self.frame.lifted.all_steps(&factor.value).ok()?, 0));
        let decay = logarithms
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .map(Ok)
            .reduce(|sum, term| sum?.add(&term?));
        let decay = match decay.transpose().ok()? {
            Some(decay) if decay.shape().last() == Some(&1) => Some(self.for_each_head(&decay)?),
            Some(decay) => Some(self.laid_out(&decay, key, false)?),
            None => None,
        };
        let k = self.laid_out(&self.product(written.along(Some(Keys)), false)?, key, true)?;
        let is_delta = read.is_some_and(|read| is_delta_rule(kept, written, read));
        let of_v = written.along(Some(Values)).chain(written.along(None).filter(|_| !is_delta));
        let v =
            self.laid_out(&self.product(of_v, written.is_negative && !is_delta)?, value, false)?;
        let mut inputs = MatrixInputs {
            q: k.clone(),
            k,
            v,
            decay,
            beta: None,
            a: None,
            b: None,
            first: None,
            lengths: None,
            resets: None,
        };
        match read {
            Some(_) if is_delta => {
                inputs.beta = Some(
                    self.for_each_head(&self.product(written.along(None), written.is_negative)?)?,
                )
            }
            Some(read) => {
                let of_a = read.along(Some(Inner)).chain(read.along(None));
                inputs.a =
                    Some(self.laid_out(&self.product(of_a, read.is_negative)?, key, false)?);
                inputs.b = Some(self.laid_out(
                    &self.product(read.along(Some(Keys)), false)?,
                    key,
                    false,
                )?);
            }
            None => {}
        }
        Some(inputs)
    }

    /// If a node is all of a vector's product with the `next` state, or of that for the live rows.
    fn query(&self, node: &Arc<Node>, next: &Value) -> Option<Value> {
        let (frame, whole) = (self.frame, Value::whole(node, 0));
        let is_candidate = match self.is_live {
            Some(_) => matches!(node.primitive, Primitive::Map(Select)),
            None => !node.primitive.is_elementwise(),
        };
        is_candidate.then_some(())?;
        let mut y =
            frame.of(&whole.reshape(&[frame.leading, &[frame.value]].concat()).ok()?, &[Values]);
        if let Some(is_live) = &self.is_live {
            let [test, then, _] = y.operands(Select)?;
            y = (frame.factor(&test)?.value == *is_live).then_some(then)?;
        }
        let [term] = &frame.terms(&y, next)?[..] else { return None };
        (term.state == Some(Inner) && term.along(Some(Values)).next().is_none()).then_some(())?;
        let factors = term.factors.iter().map(|factor| &factor.value);
        self.laid_out(&self.product(factors, term.is_negative)?, frame.key, true)
    }

    /// For all steps.
    fn product<'v>(
        &self,
        factors: impl Iterator<Item = &'v Value>,
        is_negative: bool,
    ) -> Option<Value> {
        let all = factors.map(|factor| self.frame.lifted.all_steps(factor)?.cast(F32));
        let one = || Value::filled(F32, 1.0, &vec![1; self.frame.leading.len() + 2]);
        let product =
            all.reduce(|product, factor| product?.mul(&factor?)).unwrap_or_else(one).ok()?;
        if is_negative { product.apply(Neg).ok() } else { Some(product) }
    }

    fn planes(&self) -> [usize; 2] {
        let leading = self.frame.leading;
        [leading.first().copied().unwrap_or(1), leading.iter().skip(1).product()]
    }

    /// The first axis in the order in which the loop takes it.
    fn in_order(&self, x: &Value) -> Value {
        if self.body.reverse { x.with_layout(x.layout.flipped(0)) } else { x.clone() }
    }

    /// As `[batch, steps, heads, width]`, with zeros for the rows that have ended. Heads that `may_share` it have one.
    fn laid_out(&self, x: &Value, width: usize, may_share: bool) -> Option<Value> {
        let x = match &self.is_live {
            Some(is_live) => self.frame.lifted.all_steps(is_live).ok()?.select(x, 0.0).ok()?,
            None => x.clone(),
        };
        let (steps, [batch, heads]) = (self.body.steps, self.planes());
        let mut shape = [&[steps], self.frame.leading, &[width]].concat();
        let head_axes = 2.min(x.rank() - 1)..x.rank() - 1;
        let shares = may_share && x.shape()[head_axes.clone()].iter().all(|&extent| extent == 1);
        shape[head_axes].iter_mut().filter(|_| shares).for_each(|extent| *extent = 1);
        let all = x.broadcast(&shape).ok()?.reshape(&[
            steps,
            batch,
            if shares { 1 } else { heads },
            width,
        ]);
        Some(self.in_order(&all.ok()?).moved(0, 1))
    }

    fn for_each_head(&self, x: &Value) -> Option<Value> {
        self.laid_out(x, 1, false)?.without_axes(&[3]).ok()
    }
}

/// Whether what is written and what is read are the two halves of `k beta (v - D k)`.
fn is_delta_rule(kept: &Term, written: &Term, read: &Term) -> bool {
    let (k, beta) = (written.along(Some(Keys)), written.along(None));
    read.is_negative != written.is_negative
        && are_same(read.along(Some(Keys)), k.clone())
        && are_same(read.along(Some(Inner)), k.chain(kept.along(Some(Keys))))
        && are_same(read.along(None), beta.chain(kept.along(None)))
}

/// In any order.
fn are_same<'v>(
    these: impl Iterator<Item = &'v Value>,
    those: impl Iterator<Item = &'v Value>,
) -> bool {
    let (these, those) = (Vec::from_iter(these), Vec::from_iter(those));
    let count = |all: &[&Value], value: &Value| all.iter().filter(|&&other| other == value).count();
    these.len() == those.len()
        && these.iter().all(|value| count(&these, value) == count(&those, value))
}

/// Of a factor that is known to be positive.
fn logarithm(factor: &Value, depth: usize) -> Option<Value> {
    const DEEPEST: usize = 4;
    factor.element_type().is_float().then_some(())?;
    if factor.array().is_some() {
        let compact = factor.with_layout(factor.layout.compact());
        compact.elements().all(|number| number.float() > 0.0).then_some(())?;
        return factor.cast(F32).ok()?.activate(Activation::Log).ok();
    }
    let inner = |operand: &Value| (depth < DEEPEST).then(|| logarithm(operand, depth + 1))?;
    match factor.activated() {
        Some((Activation::Exp, exponent)) => Some(exponent),
        Some((Activation::Sigmoid, x)) => {
            x.apply(Neg).ok()?.activate(Activation::Softplus).ok()?.apply(Neg).ok()
        }
        _ if let Some([same]) = factor.operands(Cast) => inner(&same),
        _ => factor.operands(Mul).and_then(|[a, b]| inner(&a)?.add(&inner(&b)?).ok()),
    }
}
