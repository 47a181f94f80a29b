//! Values of a step as formulas for one unit.
//!
//! A term is a view in the shape of the domain, which has an element for each row and unit. Formulas are made over
//! numbered leaves, which `sorted` then puts in the kernel's order.

use super::step::Step;
use super::{Found, Obstacle};
use crate::graph::ElementType::Bool;
use crate::graph::ir::{Layout, Primitive, Value};
use crate::ops::{Expression, Formulas};

/// No kernel takes formulas of more.
const MOST_TERMS: usize = 256;

/// The kernels hold every value as an f32.
pub fn is_exact_in_f32(value: &Value) -> bool {
    value.element_type().is_float() || value.element_type() == Bool
}

/// In the order of the kernels' sources.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Sum,
    /// From the step before.
    Carried,
    /// The same in all steps.
    Parameter,
    Input,
    /// An input of the next step.
    Upcoming,
}

pub struct Terms<'a> {
    step: &'a Step<'a>,
    domain: &'a [usize],
    /// Besides the states: what the step before has computed for this one.
    ahead: Vec<Value>,
    leaves: Vec<(Kind, Value)>,
    /// Each with whether it is of the next step.
    known: Vec<(Value, bool, Expression)>,
    visits: usize,
}

/// The leaves in the kernel's order.
pub struct Sorted {
    leaves: Vec<(Kind, Value)>,
    /// Of each leaf, by its number.
    places: Vec<usize>,
}

impl<'a> Terms<'a> {
    pub fn new(step: &'a Step<'a>, domain: &'a [usize]) -> Self {
        Self { step, domain, ahead: Vec::new(), leaves: Vec::new(), known: Vec::new(), visits: 0 }
    }

    /// A value with an element for each of the domain's.
    pub fn term(&self, value: &Value) -> Found<Value> {
        value
            .reshape(self.domain)
            .map_err(|_| Obstacle::at(&value.node, "does not have an element for each unit"))
    }

    fn operand(term: &Value, place: usize) -> Found<Value> {
        term.node.inputs[place]
            .seen_as(&term.layout)
            .ok_or_else(|| Obstacle::at(&term.node, "takes its units in another order"))
    }

    fn count_visit(&mut self) -> Found<()> {
        self.visits += 1;
        if self.visits > MOST_TERMS {
            Err(Obstacle("its formulas are too long".into()))
        } else {
            Ok(())
        }
    }

    /// Has the step before compute a term, and all that this is made of. A product's input must be ready when a step starts.
    pub fn compute_ahead(&mut self, term: &Value) -> Found<()> {
        if self.step.products.iter().any(|product| product.id == term.id()) {
            return Err(Obstacle::at(&term.node, "is a product that another one waits for"));
        } else if self.step.varies(term)
            && term.node.primitive.is_elementwise()
            && !self.ahead.contains(term)
        {
            self.count_visit()?;
            self.ahead.push(term.clone());
            (0..term.node.inputs.len())
                .try_for_each(|place| self.compute_ahead(&Self::operand(term, place)?))?;
        }
        Ok(())
    }

    /// Whether it is there when a step starts.
    pub fn is_ahead(&self, term: &Value) -> bool {
        self.step.state(term.id()).is_some() || self.ahead.contains(term)
    }

    fn leaf(&mut self, kind: Kind, term: &Value) -> Found<Expression> {
        if !is_exact_in_f32(term) {
            return Err(Obstacle::at(&term.node, "gives integers to a formula"));
        }
        let leaf = (kind, term.clone());
        let number =
            self.leaves.iter().position(|known| *known == leaf).unwrap_or(self.leaves.len());
        self.leaves.extend((number == self.leaves.len()).then_some(leaf));
        Ok(Expression::input(number))
    }

    /// Of a term in this step, or in the next one.
    pub fn formula(&mut self, term: &Value, is_next: bool) -> Found<Expression> {
        if let Some((.., formula)) =
            self.known.iter().find(|known| (&known.0, known.1) == (term, is_next))
        {
            return Ok(formula.clone());
        }
        self.count_visit()?;
        let step = self.step;
        let state = step.state(term.id());
        if state.is_some() && !(term.is_whole() && term.layout == Layout::row_major(self.domain)) {
            return Err(Obstacle("a unit reads the state of another".into()));
        }
        let formula = match state {
            _ if !step.varies(term) => self.leaf(Kind::Parameter, term)?,
            _ if step.sequences.has(term) => {
                self.leaf(if is_next { Kind::Upcoming } else { Kind::Input }, term)?
            }
            Some(state) if is_next => self.formula(&self.term(&state.next)?, false)?,
            _ if !is_next && self.is_ahead(term) => self.leaf(Kind::Carried, term)?,
            _ if term.node.primitive.is_elementwise() => {
                let mut obstacle = None;
                let formula = term.node.formula(|place| {
                    let operand = Self::operand(term, place)
                        .and_then(|operand| self.formula(&operand, is_next));
                    operand.unwrap_or_else(|found| {
                        obstacle.get_or_insert(found);
                        0f32.into()
                    })
                });
                obstacle.map_or(Ok(formula), Err)?
            }
            _ if let Some(product) = step
                .products
                .iter()
                .find(|product| product.id == term.id() && term.result == 0) =>
            {
                let mut sum = self.leaf(Kind::Sum, term)?;
                if let Some(bias) = &product.bias {
                    let bias = bias.broadcast(term.whole_shape())?.seen_as(&term.layout);
                    let bias =
                        bias.ok_or_else(|| Obstacle::at(&term.node, "is read across its rows"))?;
                    sum = sum + self.leaf(Kind::Parameter, &bias)?;
                }
                sum.activate(product.activation)
            }
            _ if matches!(term.node.primitive, Primitive::Concat(_)) => {
                return Err(Obstacle::at(&term.node, "joins units of different kinds"));
            }
            _ => return Err(Obstacle::at(&term.node, "is no formula")),
        };
        self.known.push((term.clone(), is_next, formula.clone()));
        Ok(formula)
    }

    /// The leaves in order, and the next value of each that is carried. Those may bring more leaves.
    pub fn sorted(mut self) -> Found<(Sorted, Vec<Expression>)> {
        let mut next = Vec::new();
        while let Some((kind, term)) = self.leaves.get(next.len()).cloned() {
            next.push((kind == Kind::Carried).then(|| self.formula(&term, true)).transpose()?);
        }
        // The parts of one tensor then join to that tensor again.
        let first_of =
            |term: &Value| self.leaves.iter().position(|(_, other)| other.id() == term.id());
        let mut order = Vec::from_iter(0..self.leaves.len());
        order.sort_by_key(|&number| {
            let (kind, term) = &self.leaves[number];
            (*kind, first_of(term), term.layout.offset)
        });
        let mut places = Vec::from_iter(0..order.len());
        places.sort_by_key(|&place| order[place]);
        let next = order.iter().filter_map(|&number| next[number].clone()).collect();
        Ok((
            Sorted {
                leaves: order.iter().map(|&number| self.leaves[number].clone()).collect(),
                places,
            },
            next,
        ))
    }
}

impl Sorted {
    pub fn of(&self, kind: Kind) -> Vec<&Value> {
        self.leaves.iter().filter(|(own, _)| *own == kind).map(|(_, term)| term).collect()
    }

    pub fn formulas<'e>(
        &self,
        results: impl IntoIterator<Item = &'e Expression>,
    ) -> Found<Formulas> {
        let results = results
            .into_iter()
            .map(|result| result.substituted(|number| Expression::input(self.places[number])));
        Formulas::new(&Vec::from_iter(results), self.leaves.len())
            .ok_or(Obstacle("its formulas are too long, or take integers".into()))
    }
}
