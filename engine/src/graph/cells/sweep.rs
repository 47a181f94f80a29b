//! A step with a product, as a cell for the recurrent kernels.
//!
//! Those start a step with its product. What comes before that in the loop's step is computed at the end of the step
//! before, and for the first step by the graph. So a backward pass, which ends with its product, is a cell too.

use std::sync::Arc;

use super::step::{Product, Step};
use super::terms::{Kind, Terms};
use super::{Found, Fused, LoopKind, Obstacle};
use crate::graph::ElementType::F32;
use crate::graph::GraphOptions;
use crate::graph::ir::{Checked, Layout, Node, Primitive, Value};
use crate::ops::{CellSize, Expression, FormulaCell};
use crate::{Capabilities, limits};

/// What a step leaves for each unit in the next slot of a history. The first slot has `start`, in the first step.
#[derive(Clone)]
struct Slot {
    formula: Expression,
    start: Option<Value>,
}

impl Slot {
    fn serves(&self, wanted: &Self) -> bool {
        self.formula == wanted.formula && (wanted.start.is_none() || self.start == wanted.start)
    }
}

struct Sweep<'a> {
    step: &'a Step<'a>,
    domain: &'a [usize],
    rows: usize,
    units: usize,
    /// How many times a row's components take turns: once, or once for each head.
    turns: usize,
    /// What the products read. The messages are their columns, side by side.
    inputs: Vec<&'a Value>,
}

pub fn fuse<'a>(
    step: &'a Step<'a>,
    domain: &'a [usize],
    device: &Capabilities,
    options: &GraphOptions,
) -> Found<Fused> {
    let (rows, count) = (step.products[0].x.shape()[0], domain.iter().product::<usize>());
    let mut inputs = Vec::new();
    step.products
        .iter()
        .for_each(|product| inputs.extend((!inputs.contains(&&product.x)).then_some(&product.x)));
    if rows == 0
        || !count.is_multiple_of(rows)
        || count / rows > limits::HIDDEN
        || inputs.iter().any(|x| x.shape()[0] != rows)
    {
        return Err(Obstacle("its products do not have the rows of its state".into()));
    }
    let units = count / rows;
    let with = |turns| {
        Sweep { step, domain, rows, units, turns, inputs: inputs.clone() }.fuse(device, options)
    };
    let heads = domain.last().map(|last| units / last).filter(|&heads| heads > 1);
    with(1).or_else(|obstacle| heads.and_then(|heads| with(heads).ok()).ok_or(obstacle))
}

impl Sweep<'_> {
    /// A value of `[rows, so many times units]` as so many terms.
    fn components(&self, value: &Value) -> Found<Vec<Value>> {
        let count = value.len() / (self.rows * self.units);
        let matrix = value
            .reshape(&[self.rows, self.turns, count, self.units / self.turns])
            .ok()
            .filter(|_| (1..=FormulaCell::MOST_OF_A_KIND).contains(&count));
        let matrix = matrix
            .ok_or_else(|| Obstacle::at(&value.node, "is not a few times as wide as the state"))?;
        (0..count).map(|part| Ok(matrix.slice(2, part..part + 1).reshape(self.domain)?)).collect()
    }

    /// The product that a sum is of, and the column of that for each unit.
    fn columns(&self, sum: &Value) -> Found<(&Product, Layout)> {
        let product = self.step.products.iter().find(|product| product.id == sum.id());
        let product = product.expect("a sum is of a product");
        let outputs = product.weight.shape()[0];
        let across = || Obstacle::at(&sum.node, "is read across its rows");
        let row_axes = (0..=self.domain.len())
            .find(|&axes| self.domain[..axes].iter().product::<usize>() == self.rows)
            .ok_or_else(across)?;
        let Layout { shape, strides, offset } = &sum.layout;
        let columns = Layout::new(&shape[row_axes..], &strides[row_axes..], *offset as isize);
        let of_rows = Layout::row_major(&[&shape[..row_axes], &[outputs]].concat()).strides;
        let is_within_rows =
            strides[..row_axes] == of_rows[..row_axes] && columns.span().end <= outputs;
        is_within_rows.then_some((product, columns)).ok_or_else(across)
    }

    /// Into how many sweeps the units fall, of which none reads another's messages.
    fn heads(&self, sums: &[(&Product, Layout)]) -> usize {
        let heads = sums[0].0.heads;
        let stays_in_head = |(product, columns): &(&Product, Layout)| {
            let (outputs, size) = (product.weight.shape()[0] / heads, self.units / heads);
            product.heads == heads
                && (self.turns == heads || product.x.shape()[1] == self.units)
                && columns
                    .offsets()
                    .enumerate()
                    .all(|(unit, column)| column / outputs == unit / size)
        };
        if self.units.is_multiple_of(heads) && sums.iter().all(stays_in_head) { heads } else { 1 }
    }

    /// `[heads, all sums, all messages]`, with the units of one head in each of those.
    fn weights(&self, sums: &[(&Product, Layout)], heads: usize) -> Checked<Value> {
        let rows = sums.iter().map(|(product, columns)| self.weights_of_sum(product, columns));
        let all = Value::concat(&rows.collect::<Checked<Vec<_>>>()?, 0)?;
        let (size, messages) = (self.units / heads, all.shape()[1] / self.units);
        let blocks = Layout::row_major(&[sums.len(), heads, size, messages, heads, size]);
        let mut diagonal = blocks.permuted(&[1, 0, 2, 3, 5]);
        diagonal.strides[0] += blocks.strides[4];
        all.copied_as(&diagonal)?.reshape(&[heads, sums.len() * size, messages * size])
    }

    /// `[units, all messages]`
    fn weights_of_sum(
        &self,
        Product { x, weight, .. }: &Product,
        columns: &Layout,
    ) -> Checked<Value> {
        let width = weight.shape()[1];
        let strides =
            Vec::from_iter(columns.strides.iter().map(|stride| stride * width as isize).chain([1]));
        let view = Layout::new(
            &[&columns.shape[..], &[width]].concat(),
            &strides,
            (columns.offset * width) as isize,
        );
        let own = weight.copied_as(&view)?.reshape(&[
            self.units,
            self.turns,
            width / self.units,
            self.units / self.turns,
        ])?;
        let own = own.moved(2, 1).reshape(&[self.units, width])?;
        let blocks = self.inputs.iter().map(|&other| {
            if other == x {
                Ok(own.clone())
            } else {
                Value::filled(own.element_type(), 0.0, &[self.units, other.shape()[1]])
            }
        });
        Value::concat(&blocks.collect::<Checked<Vec<_>>>()?, 1)
    }

    /// For each head, its terms side by side, for the first step or for all. Absent if there are none.
    fn packed(
        &self,
        parts: impl IntoIterator<Item = Checked<Value>>,
        leading: &[usize],
        heads: usize,
    ) -> Checked<Value> {
        let shape = [leading, &[self.rows, heads, self.units / heads]].concat();
        let parts = parts
            .into_iter()
            .map(|part| part?.reshape(&shape)?.moved(leading.len() + 1, 0).cast(F32))
            .collect::<Checked<Vec<_>>>()?;
        if parts.is_empty() {
            Ok(Value::absent())
        } else {
            Value::concat(&parts, leading.len() + 2)
        }
    }

    fn fuse(&self, device: &Capabilities, options: &GraphOptions) -> Found<Fused> {
        let Self { step, domain, rows, units, .. } = *self;
        let mut terms = Terms::new(step, domain);
        let messages =
            self.inputs.iter().map(|x| self.components(x)).collect::<Found<Vec<_>>>()?.concat();
        messages.iter().try_for_each(|message| terms.compute_ahead(message))?;
        let last_states =
            step.last_states().map(|state| terms.term(&state.next)).collect::<Found<Vec<_>>>()?;
        let frontier = step.frontier(|whole| {
            step.is_recurrent(whole.id())
                && whole.len().is_multiple_of(rows * units)
                && !matches!(whole.node.primitive, Primitive::Concat(_))
        });
        let outputs =
            frontier.iter().map(|whole| self.components(whole)).collect::<Found<Vec<_>>>()?;

        let mut slots = |all: &[Value], is_at_start: &dyn Fn(&Terms<'_>, &Value) -> bool| {
            let slot = |term: &Value| {
                let start = is_at_start(&terms, term).then(|| term.clone());
                Ok(Slot { formula: terms.formula(term, start.is_some())?, start })
            };
            all.iter().map(slot).collect::<Found<Vec<_>>>()
        };
        let (messages, last_states) =
            (slots(&messages, &|_, _| true)?, slots(&last_states, &|_, _| false)?);
        let outputs = outputs
            .iter()
            .map(|parts| slots(parts, &|terms, term| terms.is_ahead(term)))
            .collect::<Found<Vec<_>>>()?;
        let (leaves, next) = terms.sorted()?;
        let carried = next.into_iter().zip(leaves.of(Kind::Carried));
        let mut stored = Vec::from_iter(
            carried.map(|(formula, term)| Slot { formula, start: Some(term.clone()) }),
        );
        let states = stored.len();
        for wanted in last_states.iter().chain(outputs.iter().flatten()) {
            let is_there = stored.iter().chain(&messages).any(|slot| slot.serves(wanted));
            stored.extend((!is_there).then(|| wanted.clone()));
        }

        let [sums, parameters, inputs, upcoming] =
            [Kind::Sum, Kind::Parameter, Kind::Input, Kind::Upcoming].map(|kind| leaves.of(kind));
        let most = [stored.len(), messages.len(), parameters.len(), inputs.len(), upcoming.len()]
            .into_iter()
            .fold(0, usize::max);
        if !(1..=FormulaCell::MOST_SUMS).contains(&sums.len()) {
            return Err(Obstacle(format!(
                "a unit has {} sums of products, and a cell up to {}",
                sums.len(),
                FormulaCell::MOST_SUMS
            )));
        } else if most > FormulaCell::MOST_OF_A_KIND
            || 4 * size_of::<f32>() * rows * (most * units + 16) > device.binding_bytes
        {
            return Err(Obstacle("a step reads or writes too much".into()));
        }
        let sums = sums.iter().map(|sum| self.columns(sum)).collect::<Found<Vec<_>>>()?;
        let heads = self.heads(&sums);
        let size = CellSize {
            steps: step.steps,
            heads,
            batch: rows,
            units: units / heads,
            sums: sums.len(),
            messages: messages.len(),
            inputs: inputs.len() + upcoming.len(),
            carried: states + parameters.len(),
        };
        let plan = size
            .plan(device, options.precision, options.path)
            .map_err(|error| Obstacle(error.to_string()))?;
        let (kind, reason) = (LoopKind::Cell(plan.path), plan.reason);
        let formulas = leaves.formulas(stored.iter().chain(&messages).map(|slot| &slot.formula))?;

        let first = |slots: &[Slot]| {
            self.packed(
                slots.iter().map(|slot| {
                    slot.start
                        .as_ref()
                        .map_or_else(|| Value::zeros(domain), |term| step.at_first(term))
                }),
                &[],
                heads,
            )
        };
        let by_time = |terms: &[&Value]| {
            self.packed(
                terms.iter().map(|term| step.sequences.all_steps(term)),
                &[step.steps],
                heads,
            )
        };
        let given = vec![
            self.weights(&sums, heads)?,
            first(&messages)?,
            first(&stored)?,
            self.packed(parameters.iter().map(|&term| Ok(term.clone())), &[], heads)?,
            by_time(&inputs)?,
            by_time(&upcoming)?,
        ];
        let shapes = [&messages, &stored]
            .map(|slots| [heads, step.steps + 1, rows, slots.len() * size.units]);
        shapes.iter().try_for_each(|shape| Value::zeros(shape).map(drop))?;
        let cell = FormulaCell { formulas, units: size.units, states, reverse: step.reverse, plan };
        let histories = Node::values(Primitive::Cell(Arc::new(cell)), given, F32, &shapes);

        // The stored values come first, since messages may have been rounded.
        let all_slots = |wanted: &Slot| {
            let mut both = [&stored, &messages].into_iter().zip(histories.iter().rev());
            let found = both.find_map(|(slots, history)| {
                Some((slots.iter().position(|slot| slot.serves(wanted))?, history))
            });
            let (place, history) = found.expect("it has been stored");
            history.slice(3, place * size.units..(place + 1) * size.units).moved(0, 2)
        };
        let by_step = |slot: &Slot| {
            let start = usize::from(slot.start.is_some() == step.reverse);
            all_slots(slot).slice(0, start..start + step.steps)
        };
        let end = if step.reverse { 0 } else { step.steps };
        let last_states =
            last_states.iter().map(|slot| all_slots(slot).slice(0, end..end + 1)).collect();
        let outputs = outputs.iter().map(|parts| {
            // Each part is `[steps, rows, heads, its units]`, and the turns cut the same units.
            let parts = parts
                .iter()
                .map(|part| by_step(part).with_axes(2..4, &[self.turns, 1, units / self.turns]));
            Value::concat(&parts.collect::<Checked<Vec<_>>>()?, 3)
        });
        let results = step.results(
            last_states,
            frontier.into_iter().zip(outputs.collect::<Checked<Vec<_>>>()?),
        )?;
        Ok(Fused { results, kind, reason })
    }
}
