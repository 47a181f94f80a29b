//! Values of a step as formulas for one unit.
//!
//! A term is a view with an element for each row and unit. Its formula reads numbered leaves. A term is computed as early as
//! the stages allow, and is carried to those that read it later. What comes before the first stage is computed at the end of
//! the step before, since the kernels start a stage with its sums.

use super::exchanges::{Exchange, Kind};
use super::step::Step;
use super::{Found, Obstacle};
use crate::graph::ir::{Primitive, Value};
use crate::ops::{Expression, Formulas, Section, Source, Target};

/// No kernel takes formulas of more.
const MOST_TERMS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    /// So many stages of this step.
    After(usize),
    /// At the end of this step, for the next.
    Next,
    /// Before the first step.
    First,
}

#[derive(Clone, PartialEq)]
pub enum Leaf {
    /// A term of a product.
    Sum(Value),
    /// One of the stage's, as `rnn/statistics.wgsl` numbers them.
    Statistic(usize),
    Carried(Value),
    FirstState(Value),
    /// The same in all steps.
    Parameter(Value),
    /// For all steps, and whether the next one's is meant.
    Input(Value, bool),
}

pub struct Terms<'a> {
    step: &'a Step<'a>,
    pub leaves: Vec<Leaf>,
    /// All terms that are results of exchanges.
    pub exchanged: Vec<Value>,
    known: Vec<(Value, When, Expression)>,
    visits: usize,
}

fn operand(term: &Value, of: &Value) -> Found<Value> {
    of.broadcast(term.whole_shape())?
        .seen_as(&term.layout)
        .ok_or_else(|| Obstacle::at(&term.node, "takes its units in another order"))
}

impl<'a> Terms<'a> {
    pub fn new(step: &'a Step<'a>) -> Self {
        Self { step, leaves: Vec::new(), exchanged: Vec::new(), known: Vec::new(), visits: 0 }
    }

    fn leaf(&mut self, leaf: Leaf) -> Expression {
        let number =
            self.leaves.iter().position(|known| *known == leaf).unwrap_or(self.leaves.len());
        self.leaves.extend((number == self.leaves.len()).then_some(leaf));
        Expression::input(number)
    }

    pub fn formula(&mut self, term: &Value, when: When) -> Found<Expression> {
        if let Some((.., formula)) =
            self.known.iter().find(|known| (&known.0, known.1) == (term, when))
        {
            return Ok(formula.clone());
        }
        self.visits += 1;
        if self.visits > MOST_TERMS {
            return Err(Obstacle("its formulas are too long".into()));
        }
        let step = self.step;
        let is_earlier = |level| {
            step.state(term.id()).is_some() || step.level(term).is_some_and(|own| own < level)
        };
        let leaf = match when {
            _ if !step.varies(term) => Some(Leaf::Parameter(term.clone())),
            _ if step.sequences.has(term) => {
                Some(Leaf::Input(step.sequences.all_steps(term)?, !matches!(when, When::After(_))))
            }
            When::After(level) if is_earlier(level) => Some(Leaf::Carried(term.clone())),
            When::First => step
                .state(term.id())
                .map(|state| state.first.copied_as(&term.layout))
                .transpose()?
                .map(Leaf::FirstState),
            _ => None,
        };
        let formula = match leaf {
            Some(_) if !term.is_exact_in_f32() => {
                return Err(Obstacle::at(&term.node, "gives integers to a formula"));
            }
            Some(leaf) => self.leaf(leaf),
            None => self.computed(term, when)?,
        };
        self.known.push((term.clone(), when, formula.clone()));
        Ok(formula)
    }

    fn computed(&mut self, term: &Value, when: When) -> Found<Expression> {
        let step = self.step;
        if let Some(state) = step.state(term.id()) {
            return self.formula(&operand(term, &state.next)?, When::After(step.stages()));
        } else if let Some(exchange) = step.exchange(term) {
            self.exchanged.push(term.clone());
            return self.of_exchange(term, exchange, when);
        } else if matches!(term.node.primitive, Primitive::Concat(_)) {
            return Err(Obstacle::at(&term.node, "joins units of different kinds"));
        } else if !term.node.primitive.is_elementwise() {
            return Err(Obstacle::at(&term.node, "is no formula"));
        }
        let mut obstacle = None;
        let formula = term.node.formula(|place| {
            let operand = operand(term, &term.node.inputs[place])
                .and_then(|operand| self.formula(&operand, when));
            operand.unwrap_or_else(|found| {
                obstacle.get_or_insert(found);
                0f32.into()
            })
        });
        obstacle.map_or(Ok(formula), Err)
    }

    fn of_exchange(&mut self, term: &Value, exchange: &Exchange, when: When) -> Found<Expression> {
        let mut statistics = || [0, 1, 2, 3].map(|number| self.leaf(Leaf::Statistic(number)));
        let (value, [weight, bias]) = match exchange.kind {
            Kind::Product(ref product) => {
                (self.leaf(Leaf::Sum(term.clone())), [None, product.bias.as_ref()])
            }
            Kind::Mean { factor, is_second } => {
                let [estimate, missed, _, mean_of_b] = statistics();
                let mean = if is_second { estimate + missed } else { mean_of_b };
                return Ok(if factor > 1 { mean * factor as f32 } else { mean });
            }
            Kind::Norm { eps, .. } => {
                let [estimate, missed, between_units, within_units] = statistics();
                let [x, weight, bias] = [0, 1, 2].map(|place| &term.node.inputs[place]);
                let scale = (between_units + within_units + eps).inverse_root();
                let normal = (self.formula(&operand(term, x)?, when)? - estimate - missed) * scale;
                (
                    normal,
                    [(!weight.is_all(1.0)).then_some(weight), (!bias.is_all(0.0)).then_some(bias)],
                )
            }
        };
        let mut of = |given: Option<&Value>| {
            given.map(|given| self.formula(&operand(term, given)?, when)).transpose()
        };
        let scaled = of(weight)?.into_iter().fold(value, |value, weight| value * weight);
        Ok(of(bias)?.into_iter().fold(scaled, |value, bias| value + bias))
    }

    /// Each term that is carried, with the formula that gives its next value. Those may bring more.
    pub fn carried(&mut self) -> Found<Vec<(Value, Expression)>> {
        let mut carried = Vec::new();
        for number in 0.. {
            let Some(leaf) = self.leaves.get(number) else { break };
            if let Leaf::Carried(term) = leaf.clone() {
                let level = self.step.level(&term).filter(|&level| level > 0);
                let formula = self.formula(&term, level.map_or(When::Next, When::After))?;
                carried.push((term, formula));
            }
        }
        Ok(carried)
    }

    /// The distinct values of the leaves that `pick` takes one from.
    pub fn values(&self, pick: impl Fn(&Leaf) -> Option<&Value>) -> Vec<Value> {
        let mut values = Vec::new();
        for value in self.leaves.iter().filter_map(pick) {
            values.extend((!values.contains(value)).then(|| value.clone()));
        }
        values
    }

    pub fn parameters(&self) -> Vec<Value> {
        self.values(|leaf| if let Leaf::Parameter(term) = leaf { Some(term) } else { None })
    }

    pub fn inputs(&self) -> Vec<Value> {
        self.values(
            |leaf| if let Leaf::Input(all_steps, _) = leaf { Some(all_steps) } else { None },
        )
    }
}

pub fn place_of(value: &Value, among: &[Value]) -> usize {
    among.iter().position(|other| other == value).expect("it is among them")
}

pub fn section(sources: &[Source], results: &[(Target, Expression)]) -> Found<Section> {
    let formulas = Formulas::new(results.iter().map(|(_, formula)| formula));
    let formulas =
        formulas.ok_or(Obstacle("its formulas are too long, or take integers".into()))?;
    let section = Section {
        formulas,
        sources: sources.to_vec(),
        targets: results.iter().map(|&(target, _)| target).collect(),
    };
    at_most_of_a_kind(section.loads(), "inputs").map(|()| section)
}

pub fn at_most_of_a_kind(count: usize, kind: &str) -> Found<()> {
    let most = Section::MOST_OF_A_KIND;
    (count <= most)
        .then_some(())
        .ok_or_else(|| Obstacle(format!("a unit has {count} {kind}, and a kernel room for {most}")))
}
