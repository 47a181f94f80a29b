//! Takes values apart, so that a pattern reads as its formula. Operands come as the view of the result sees them.

use crate::ops::Activation;

use crate::graph::ir::{Function, Layout, Primitive, Value};

impl Value {
    pub(super) fn operands<const N: usize>(&self, function: Function) -> Option<[Self; N]> {
        let Primitive::Map(own) = self.node.primitive else { return None };
        let inputs = <&[_; N]>::try_from(&self.node.inputs[..]).ok().filter(|_| own == function)?;
        let seen = inputs.each_ref().map(|input| input.seen_as(&self.layout));
        seen.iter().all(Option::is_some).then(|| seen.map(|input| input.expect("all are there")))
    }

    /// What `find` makes of its two operands, in one order or the other.
    pub(super) fn either<T>(
        &self,
        function: Function,
        find: impl Fn(&Self, &Self) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.operands(function)?;
        find(&a, &b).or_else(|| find(&b, &a))
    }

    /// The operand beside this number.
    pub(super) fn beside_number(&self, function: Function, number: f64) -> Option<Self> {
        self.either(function, |own, other| other.is_near(number).then(|| own.clone()))
    }

    /// The activation that made it, and its argument.
    pub(super) fn activated(&self) -> Option<(Activation, Self)> {
        let Primitive::Map(function @ Function::Activate(activation)) = self.node.primitive else {
            return None;
        };
        self.operands(function).map(|[argument]| (activation, argument))
    }

    pub(super) fn argument_of(&self, activation: Activation) -> Option<Self> {
        self.operands(Function::Activate(activation)).map(|[argument]| argument)
    }

    /// The terms of a sum, or the factors of a product, if they are few.
    pub(super) fn chained(&self, function: Function) -> Option<Vec<Self>> {
        const MOST: usize = 6;
        let (mut open, mut found) = (vec![self.clone()], Vec::new());
        while let Some(value) = open.pop() {
            match value.operands::<2>(function) {
                Some(_) if open.len() + found.len() + 2 > MOST => return None,
                Some(both) => open.extend(both),
                None => found.push(value),
            }
        }
        Some(found)
    }

    /// As near as f32 comes to it.
    pub(super) fn is_near(&self, number: f64) -> bool {
        self.uniform().is_some_and(|own| (own.float() - number).abs() <= 2e-7 * number.abs())
    }

    /// A view with its last axis as columns, and all others as rows.
    pub(super) fn as_rows(&self) -> Option<Self> {
        let (&columns, leading) = self.shape().split_last()?;
        self.seen_as(&Layout::row_major(&[leading.iter().product(), columns]))
    }
}
