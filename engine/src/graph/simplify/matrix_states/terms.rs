//! Multiplies out the values of a step into terms, each with at most one factor that is a matrix state.
//!
//! All values are seen in one frame: the state's leading axes, its keys, its values, and an inner axis as long as its keys, which a product sums over.

use crate::graph::ir::Function::{Add, Cast, Mul, Neg, Sub};
use crate::graph::ir::{Layout, Lifted, Primitive, Value};
use crate::ops::Reduction;

/// No step of these recurrences has more.
const MOST_TERMS: usize = 3;
const MOST_FACTORS: usize = 12;
const DEEPEST: usize = 16;

/// The last axes of the frame.
#[derive(Clone, Copy, PartialEq)]
pub enum Along {
    Keys,
    Values,
    Inner,
}

/// It depends on no state.
#[derive(Clone, PartialEq)]
pub struct Factor {
    /// With the leading axes and one more, each of which is 1 where it only repeats.
    pub value: Value,
    /// None for a number of each head.
    pub along: Option<Along>,
}

#[derive(Clone, Default)]
pub struct Term {
    pub is_negative: bool,
    /// The axis on which the state's keys lie, if it is a factor. Along the inner one, the term is summed.
    pub state: Option<Along>,
    pub factors: Vec<Factor>,
}

impl Term {
    pub fn along(&self, along: Option<Along>) -> impl Iterator<Item = &Value> + Clone {
        self.factors.iter().filter(move |factor| factor.along == along).map(|factor| &factor.value)
    }

    fn negated(self) -> Self {
        Self { is_negative: !self.is_negative, ..self }
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let factors = [&self.factors[..], &other.factors].concat();
        let state = self.state.or(other.state);
        (self.state.and(other.state).is_none() && factors.len() <= MOST_FACTORS).then_some(Self {
            is_negative: self.is_negative != other.is_negative,
            state,
            factors,
        })
    }
}

pub struct Frame<'a> {
    pub lifted: &'a Lifted,
    pub leading: &'a [usize],
    pub key: usize,
    pub value: usize,
    /// Whether the state is `[..., value, key]`.
    pub is_transposed: bool,
}

impl Frame<'_> {
    /// `x` has the leading axes, and then an axis for each of these.
    pub fn of(&self, x: &Value, axes: &[Along]) -> Value {
        let (leading, own) = x.layout.strides.split_at(self.leading.len());
        let mut last = [0; 3];
        axes.iter().zip(own).for_each(|(&axis, &stride)| last[axis as usize] = stride);
        let shape = [self.leading, &[self.key, self.value, self.key]].concat();
        x.with_layout(Layout::new(&shape, &[leading, &last].concat(), x.layout.start()))
    }

    /// Of a value with the state's shape, whose keys are to lie along this axis.
    pub fn of_matrix(&self, matrix: &Value, keys: Along) -> Value {
        self.of(
            matrix,
            &if self.is_transposed { [Along::Values, keys] } else { [keys, Along::Values] },
        )
    }

    pub fn factor(&self, x: &Value) -> Option<Factor> {
        (self.lifted.is_outer(x) || self.lifted.has(x)).then_some(())?;
        let (compact, first) = (x.layout.compact(), self.leading.len());
        let axes = [Along::Keys, Along::Values, Along::Inner].into_iter();
        let mut varying = axes.filter(|&axis| compact.shape[first + axis as usize] > 1);
        let along = varying.next();
        let kept =
            Vec::from_iter((0..first).chain([first + along.map_or(0, |axis| axis as usize)]));
        varying
            .next()
            .is_none()
            .then(|| Factor { value: x.with_layout(compact.permuted(&kept)), along })
    }

    /// Of a value in the frame, where `state` has the state's shape.
    pub fn terms(&self, x: &Value, state: &Value) -> Option<Vec<Term>> {
        Expansion { frame: self, state, is_summed: false, depth: 0 }.of(x)
    }
}

#[derive(Clone, Copy)]
struct Expansion<'a> {
    frame: &'a Frame<'a>,
    state: &'a Value,
    is_summed: bool,
    depth: usize,
}

impl Expansion<'_> {
    fn of(self, x: &Value) -> Option<Vec<Term>> {
        let keys = if self.is_summed { Along::Inner } else { Along::Keys };
        if *x == self.frame.of_matrix(self.state, keys) {
            return Some(vec![Term { state: Some(keys), ..Term::default() }]);
        }
        if let Some(factor) = self.frame.factor(x) {
            return Some(vec![Term { factors: vec![factor], ..Term::default() }]);
        }
        (self.depth < DEEPEST && x.element_type().is_float()).then_some(())?;
        let inner = Self { depth: self.depth + 1, ..self };
        let negated = |x: &Value| Some(Vec::from_iter(inner.of(x)?.into_iter().map(Term::negated)));
        let terms = match x.node.primitive {
            Primitive::Map(Cast) => inner.of(&x.operands::<1>(Cast)?[0]),
            Primitive::Map(Neg) => negated(&x.operands::<1>(Neg)?[0]),
            Primitive::Map(Add) => {
                x.operands(Add).and_then(|[a, b]| Some([inner.of(&a)?, inner.of(&b)?].concat()))
            }
            Primitive::Map(Sub) => {
                x.operands(Sub).and_then(|[a, b]| Some([inner.of(&a)?, negated(&b)?].concat()))
            }
            Primitive::Map(Mul) => inner.product(&x.operands::<2>(Mul)?),
            _ => inner.sum_of_products(x),
        };
        terms.filter(|terms| terms.len() <= MOST_TERMS)
    }

    fn product(self, operands: &[Value]) -> Option<Vec<Term>> {
        operands.iter().try_fold(vec![Term::default()], |terms, operand| {
            let others = self.of(operand)?;
            terms.iter().flat_map(|term| others.iter().map(|other| term.times(other))).collect()
        })
    }

    /// An outer product, or one that reads the state.
    fn sum_of_products(self, x: &Value) -> Option<Vec<Term>> {
        let operands = summed_last(x)?;
        let length = *operands[0].shape().last()?;
        let is_summed = length > 1;
        (!is_summed || length == self.frame.key && !self.is_summed).then_some(())?;
        let mut strides =
            Vec::from_iter(x.layout.strides.iter().map(|stride| stride * length as isize));
        *strides.last_mut()? += isize::from(is_summed);
        let view = Layout::new(x.shape(), &strides, x.layout.start() * length as isize);
        let seen =
            operands.iter().map(|operand| operand.seen_as(&view)).collect::<Option<Vec<_>>>()?;
        let terms = Self { is_summed: is_summed || self.is_summed, ..self }.product(&seen)?;
        (!is_summed || terms.iter().all(|term| term.state.is_some())).then_some(terms)
    }
}

/// The factors of the sums that make up a value's node, with the elements of its result and then an axis that is summed.
fn summed_last(x: &Value) -> Option<Vec<Value>> {
    let spread = |rows: &Value, columns: &Value| {
        let shape = [x.whole_shape(), &rows.shape()[rows.rank() - 1..]].concat();
        let rows = rows.with_axes(rows.rank() - 1..rows.rank() - 1, &[1]).ok()?;
        Some(vec![rows.broadcast(&shape).ok()?, columns.broadcast(&shape).ok()?])
    };
    match (&x.node.primitive, &x.node.inputs[..]) {
        (Primitive::Reduce(Reduction::Sum, axes), [terms]) if axes.len() == 1 => {
            Some(vec![terms.moved(axes[0] as usize, terms.rank() - 1)])
        }
        (Primitive::Linear(_), [rows, weight, bias]) if bias.is_all(0.0) => spread(rows, weight),
        (Primitive::Matmul, [rows, b]) => {
            let axis = b.rank() - 2;
            spread(rows, &b.moved(axis, axis + 1).with_axes(axis..axis, &[1]).ok()?)
        }
        _ => None,
    }
}
