//! A step with products or norms, as a cell for the recurrent kernels.

use std::sync::Arc;

use super::exchanges::{Exchange, Kind};
use super::step::{Outputs, Step};
use super::terms::{Leaf, Terms, When, at_most_of_a_kind, place_of, section};
use super::units::Units;
use super::{Found, Fused, LoopKind, Obstacle, first_found};
use crate::graph::ElementType::F32;
use crate::graph::GraphOptions;
use crate::graph::ir::{Checked, Node, Primitive, Value};
use crate::ops::{Expression, FormulaCell, OutputPart, Source, Stage, Sums, Target};
use crate::{Capabilities, limits};

type Results = Vec<(Target, Expression)>;

struct Sweep<'a> {
    step: &'a Step<'a>,
    units: Units,
    terms: Terms<'a>,
    /// Of each stage.
    results: Vec<Results>,
    prologue: Results,
    /// Of all terms that are computed.
    widths: Vec<usize>,
}

pub fn fuse<'a>(
    step: &'a Step<'a>,
    device: &Capabilities,
    options: &GraphOptions,
    beside: usize,
) -> Found<Fused> {
    let Some(product) = step.exchanges.iter().find(|exchange| exchange.product().is_some()) else {
        return Err(Obstacle("it has sums across its units, but no product".into()));
    };
    if step.stages() > FormulaCell::MOST_STAGES {
        let (stages, most) = (step.stages(), FormulaCell::MOST_STAGES);
        return Err(Obstacle(format!(
            "{stages} of its products and norms wait for one another, and a cell has up to {most}"
        )));
    }
    let rows = product.x.shape()[0];
    let blocks = product.product().and_then(|product| product.blocks.as_ref());
    let apart = blocks.map(|blocks| (blocks.shape()[0], true));
    let domains = step.domains()?;
    let cut =
        domains[1..].iter().map(|domain| domain.iter().rev().skip(1).product::<usize>() / rows);
    let ways = Vec::from_iter(
        apart.into_iter().chain([1].into_iter().chain(cut).map(|heads| (heads.max(1), false))),
    );
    // The kernel takes the formulas after its states too, if it can.
    first_found(ways.into_iter().flat_map(|way| [(way, true), (way, false)]).map(
        |((heads, are_apart), is_eager)| {
            let sweep = Sweep {
                step,
                units: Units::new(step, rows, heads, are_apart)?,
                terms: Terms::new(step),
                results: vec![Results::new(); step.stages()],
                prologue: Results::new(),
                widths: Vec::new(),
            };
            sweep.fuse(is_eager, device, options, beside)
        },
    ))
}

fn mean(formulas: impl ExactSizeIterator<Item = Expression>) -> Expression {
    let count = formulas.len();
    let sum = formulas.reduce(|sum, formula| sum + formula).expect("a value has a component");
    if count > 1 { sum * (1.0 / count as f32) } else { sum }
}

impl<'a> Sweep<'a> {
    fn exchanges(&self, stage: usize) -> impl Iterator<Item = &'a Exchange> + use<'a> {
        self.step.exchanges.iter().filter(move |exchange| exchange.stage == stage)
    }

    /// What the products of a stage read. The messages are their columns, side by side.
    fn inputs_of(&self, stage: usize) -> Vec<&'a Value> {
        let mut inputs = Vec::new();
        self.exchanges(stage).for_each(|exchange| {
            inputs.extend((!inputs.contains(&&exchange.x)).then_some(&exchange.x))
        });
        inputs
    }

    /// The formula of each component of a value, with its units.
    fn formulas(&mut self, value: &Value, when: When) -> Found<Vec<(usize, Expression)>> {
        let components = self.units.components(value)?.into_iter().map(|(columns, term)| {
            self.widths.push(columns.len());
            Ok((self.units.of_width(columns.len()), self.terms.formula(&term, when)?))
        });
        components.collect()
    }

    /// What a stage takes its sums of, and how many units send that.
    fn messages(&mut self, stage: usize, when: When) -> Found<(usize, Results)> {
        let (mut end, mut messages) = (0, Results::new());
        if self.exchanges(stage).all(|exchange| exchange.product().is_some()) {
            for x in self.inputs_of(stage) {
                for (units, formula) in self.formulas(x, when)? {
                    messages.push((Target::Message { column: end, units }, formula));
                    end += units;
                }
            }
            return Ok((end, messages));
        }
        let [mut a, mut b] = [0f32; 2].map(Expression::from);
        for Exchange { x, kind, .. } in self.exchanges(stage) {
            let (units, all): (Vec<_>, Vec<_>) = self.formulas(x, when)?.into_iter().unzip();
            if units.iter().any(|&own| own != units[0] || ![0, own].contains(&end)) {
                return Err(Obstacle::at(&x.node, "is summed over units of different kinds"));
            }
            end = units[0];
            let squares = |centre: Option<&Expression>| {
                mean(
                    all.iter()
                        .map(|x| centre.map_or(x.clone(), |centre| x - centre))
                        .map(|x| &x * &x),
                )
            };
            match kind {
                Kind::Norm { centres: false, .. } => b = squares(None),
                Kind::Norm { .. } if all.len() > 1 => {
                    a = mean(all.iter().cloned());
                    b = squares(Some(&a));
                }
                Kind::Mean { is_second: false, .. } => b = mean(all.into_iter()),
                _ => a = mean(all.into_iter()),
            }
        }
        Ok((end, vec![(Target::FirstTerm, a), (Target::SecondTerm, b)]))
    }

    /// Gives how many units send to each stage. Others wait for the messages, so those are the first results.
    fn add_messages(&mut self) -> Found<Vec<usize>> {
        let count = self.results.len();
        self.prologue = self.messages(0, When::First)?.1;
        let senders = (0..count).map(|stage| {
            let when = if stage == 0 { When::Next } else { When::After(stage) };
            let (senders, messages) = self.messages(stage, when)?;
            self.results[(stage + count - 1) % count] = messages;
            Ok(senders)
        });
        senders.collect()
    }

    fn add_outputs(&mut self, frontier: &[Value], outputs: &Outputs) -> Found<Vec<OutputPart>> {
        let mut parts = Vec::new();
        for (number, whole) in frontier.iter().enumerate() {
            let OutputPart { result, view } =
                outputs.place(number, self.units.by_head(whole)?.shape());
            for (columns, term) in self.units.components(whole)? {
                let level = self.step.level(&term).unwrap_or(0).max(1);
                let formula = self.terms.formula(&term, When::After(level))?;
                self.results[level - 1].push((Target::Output(parts.len()), formula));
                self.widths.push(columns.len());
                parts.push(OutputPart {
                    result,
                    view: view.along(3, columns.start, columns.len(), 1),
                });
            }
        }
        at_most_of_a_kind(parts.len(), "outputs").map(|()| parts)
    }

    /// The terms of each state whose last value is read. They are carried, whether or not a step reads them.
    fn last_states(&mut self) -> Found<Vec<Vec<Value>>> {
        let states = self.step.last_states().map(|state| {
            let inner = self.units.by_head(&state.inner)?;
            let terms = self
                .units
                .components(&state.next)?
                .into_iter()
                .map(|(columns, _)| inner.slice(2, columns));
            terms.map(|term| self.terms.formula(&term, When::After(1)).map(|_| term)).collect()
        });
        states.collect()
    }

    fn add_carried(&mut self) -> Found<Vec<Value>> {
        let (count, mut carried) = (self.results.len(), Vec::new());
        for (place, (term, next)) in self.terms.carried()?.into_iter().enumerate() {
            let level = self.step.level(&term).unwrap_or(0);
            self.results[(level + count - 1) % count].push((Target::Carried(place), next));
            if level == 0 {
                self.prologue
                    .push((Target::Carried(place), self.terms.formula(&term, When::First)?));
            }
            self.widths.push(term.shape()[2]);
            carried.push(term);
        }
        at_most_of_a_kind(carried.len(), "values to carry").map(|()| carried)
    }

    /// The terms of a stage's products. Those of one matrix are in its order, and so join to that matrix again.
    fn sums(&self, stage: usize) -> Found<Vec<Value>> {
        let of = |exchange: &Exchange| {
            let mut terms = self.terms.values(|leaf| match leaf {
                Leaf::Sum(term) if term.id() == exchange.id => Some(term),
                _ => None,
            });
            terms.sort_by_key(|term| term.layout.offset);
            terms
        };
        let (sums, most) =
            (Vec::from_iter(self.exchanges(stage).flat_map(of)), FormulaCell::MOST_SUMS);
        let has_products = self.exchanges(stage).any(|exchange| exchange.product().is_some());
        if has_products && !(1..=most).contains(&sums.len()) {
            return Err(Obstacle(format!(
                "a unit has {} sums of products at once, and a cell up to {most}",
                sums.len()
            )));
        }
        Ok(sums)
    }

    /// `[sweeps * sums * units, messages]`
    fn weights(&self, stage: usize, sums: &[Value], units: usize) -> Found<Value> {
        let sweeps = self.units.sweeps;
        let of_sum = |term: &Value| {
            let exchange = self.step.exchange(term).expect("a sum is of an exchange");
            let own =
                self.units.weights(term, exchange, self.units.components(&exchange.x)?.len())?;
            let zeros = |shape: &[usize]| Value::filled(own.element_type(), 0.0, shape);
            let blocks = self.inputs_of(stage).into_iter().map(|x| match *x == exchange.x {
                true => Ok(own.clone()),
                false => zeros(&[sweeps, own.shape()[1], x.shape()[1] / sweeps]),
            });
            let rows = Value::concat(&blocks.collect::<Checked<Vec<_>>>()?, 2)?;
            Ok(rows.surrounded(&[[0; 2], [0, units - own.shape()[1]], [0; 2]], &zeros(&[])?)?)
        };
        let all = Value::concat(&sums.iter().map(of_sum).collect::<Found<Vec<_>>>()?, 1)?;
        Ok(all.with_axes(0..2, &[sweeps * sums.len() * units])?)
    }

    /// Of a head's terms. Only heads that are apart may have narrower ones.
    fn widest(&self) -> Found<usize> {
        let Units { heads, sweeps, .. } = self.units;
        let widest = self.widths.iter().copied().fold(0, usize::max);
        if heads > sweeps && self.widths.iter().any(|&width| width < widest) {
            return Err(Obstacle(
                "its heads read one another's units, and have values of several widths".into(),
            ));
        }
        Ok(widest)
    }

    fn fuse(
        mut self,
        is_eager: bool,
        device: &Capabilities,
        options: &GraphOptions,
        beside: usize,
    ) -> Found<Fused> {
        let step = self.step;
        let senders = self.add_messages()?;
        let frontier = step.frontier(|whole| {
            let is_needed = step.is_recurrent(whole.id())
                && !matches!(whole.node.primitive, Primitive::Concat(_));
            (is_needed || (is_eager && step.level(whole).is_some()))
                && whole.is_exact_in_f32()
                && self.units.fits(whole)
        });
        let outputs = Outputs::new(step.steps, self.units.rows, frontier.iter().map(Value::len))?;
        let parts = self.add_outputs(&frontier, &outputs)?;
        let last_states = self.last_states()?;
        let carried = self.add_carried()?;
        for term in &self.terms.exchanged {
            self.units.columns(term, step.exchange(term).expect("it is of an exchange"))?;
        }

        let head_units = self.widest()?;
        let units = self.units.of_width(head_units);
        let sums = (0..senders.len()).map(|stage| self.sums(stage)).collect::<Found<Vec<_>>>()?;
        let first_states = self
            .terms
            .values(|leaf| if let Leaf::FirstState(term) = leaf { Some(term) } else { None });
        let (parameters, inputs) = (self.terms.parameters(), self.terms.inputs());
        at_most_of_a_kind(first_states.len().max(parameters.len()), "states or parameters")?;
        let most = [parts.len(), carried.len(), parameters.len(), inputs.len()]
            .into_iter()
            .fold(0, usize::max);
        let messages = senders.iter().map(|senders| senders + units + 16).sum();
        let of_step = self.units.rows * self.units.sweeps * (most * units).max(messages);
        if units > limits::HIDDEN || 4 * size_of::<f32>() * of_step > device.binding_bytes {
            return Err(Obstacle("a step reads or writes too much".into()));
        }
        let sources = Vec::from_iter(self.terms.leaves.iter().map(|leaf| match leaf {
            Leaf::Sum(term) => {
                Source::Sum(place_of(term, &sums[step.level(term).unwrap_or(1) - 1]))
            }
            &Leaf::Statistic(number) => Source::Sum(number),
            Leaf::Carried(term) => Source::Carried(place_of(term, &carried)),
            Leaf::FirstState(term) => Source::Carried(place_of(term, &first_states)),
            Leaf::Parameter(term) => Source::Parameter(place_of(term, &parameters)),
            Leaf::Input(all_steps, is_next) => Source::Input {
                number: place_of(all_steps, &inputs),
                shift: isize::from(*is_next) * if step.reverse { -1 } else { 1 },
            },
        }));
        let stages = sums.iter().zip(senders).map(|(sums, senders)| match sums.len() {
            0 => Stage { units, sums: Sums::Statistics { terms: senders } },
            gates => Stage { units, sums: Sums::Products { gates, incoming: senders } },
        });
        let cell = FormulaCell {
            steps: step.steps,
            reverse: step.reverse,
            batch: self.units.rows,
            heads: self.units.sweeps,
            head_units,
            stages: stages.collect(),
            sections: self
                .results
                .iter()
                .map(|results| section(&sources, results))
                .collect::<Found<_>>()?,
            prologue: section(&sources, &self.prologue)?,
            carried: carried.len(),
            parameters: parameters.len(),
            parts,
        };
        let cell = cell
            .planned(device, options.precision, options.path, beside)
            .map_err(|error| Obstacle(error.to_string()))?;
        let (kind, reason) = (LoopKind::Cell(cell.plan.path), cell.plan.reason);

        let mut given = vec![
            self.units.packed(&first_states, units, false)?,
            self.units.packed(&parameters, units, true)?,
        ];
        for (stage, sums) in sums.iter().enumerate().filter(|(_, sums)| !sums.is_empty()) {
            given.push(self.weights(stage, sums, units)?);
        }
        let shapes = [
            &[vec![carried.len(), self.units.rows, self.units.sweeps, units]],
            &outputs.shapes[..],
        ]
        .concat();
        let made =
            Node::values(Primitive::Cell(Arc::new(cell)), [given, inputs].concat(), F32, &shapes);
        let last_states = last_states.iter().map(|terms| {
            let terms = terms.iter().map(|term| {
                self.units.unpacked(&made[0], place_of(term, &carried), term.shape()[2])
            });
            Value::concat(&terms.collect::<Checked<Vec<_>>>()?, 2)
        });
        let results = step.results(
            last_states.collect::<Checked<_>>()?,
            frontier.into_iter().zip(outputs.values(&made[1..])),
        )?;
        Ok(Fused { results, kind, reason })
    }
}
