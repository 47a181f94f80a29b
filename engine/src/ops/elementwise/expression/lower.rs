//! Gives an expression's steps their types, and puts conversions between them.
//!
//! The kernel takes four floats at a time but only one integer, so all that a float holds exactly is
//! kept as one: truths, and both sides of a comparison with a small integer.

use vkseq_shaders::elementwise::evaluate as kernel;

use super::dispatch::{Lowered, Source, Value};
use super::{Expression, Function, Step};
use crate::ops::Activation;
use crate::{DType, Tensor};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Float,
    Integer,
    /// An integer that is 0 or 1, held as a float.
    Truth,
}

/// A step of the expression, and the values that hold it so far.
#[derive(Clone, Copy)]
struct Typed {
    kind: Kind,
    /// Whether it is an integer that a float holds exactly.
    is_small: bool,
    /// As a float, and as an integer.
    held: [Option<usize>; 2],
}

struct Lowering<'a> {
    steps: &'a [Step],
    rank: isize,
    typed: Vec<Typed>,
    values: Vec<Value>,
}

/// The inputs have the shape of `y`.
pub(super) fn lower(expression: &Expression, inputs: Vec<Tensor>, y: &Tensor) -> Lowered {
    let mut all =
        typed(&expression.steps[..=expression.result], |number| inputs[number].dtype(), y.shape());
    let is_integer = !y.dtype().is_float() && all.typed[expression.result].kind != Kind::Truth;
    let result = all.held(expression.result, is_integer);
    Lowered { result, values: all.values, tensors: inputs }
}

/// For steps with no positions, whose inputs are floats. Gives all values, and those that hold the results as floats.
pub(super) fn lower_floats(steps: &[Step], results: &[usize]) -> (Vec<Value>, Vec<usize>) {
    let mut all = typed(steps, |_| DType::F32, &[]);
    let results = results.iter().map(|&result| all.held(result, false)).collect();
    (all.values, results)
}

fn typed<'a>(steps: &'a [Step], dtype: impl Fn(usize) -> DType, shape: &[usize]) -> Lowering<'a> {
    const EXACT: u64 = 1 << 24;
    let rank = shape.len() as isize;
    let mut all =
        Lowering { steps, rank, typed: Vec::with_capacity(steps.len()), values: Vec::new() };
    for &step in steps {
        let leaf = |kind, is_small| Typed { kind, is_small, held: [None; 2] };
        let typed = match step {
            Step::Input(number) if dtype(number).is_float() => leaf(Kind::Float, false),
            Step::Input(number) => leaf(Kind::Integer, dtype(number) == DType::U8),
            Step::Position(axis) => {
                leaf(Kind::Integer, (shape[axis.rem_euclid(rank) as usize] as u64) < EXACT)
            }
            Step::Float(_) => leaf(Kind::Float, false),
            Step::Integer(value) => leaf(Kind::Integer, value.unsigned_abs() < EXACT),
            Step::Truth(_) => leaf(Kind::Truth, true),
            Step::Apply(function, operands) => all.apply(function, operands),
        };
        all.typed.push(typed);
    }
    all
}

impl Lowering<'_> {
    fn apply(&mut self, function: Function, operands: [usize; 3]) -> Typed {
        let ([a, b, c], [first, second, third]) = (operands.map(|at| self.typed[at]), operands);
        let joint = |x: Typed, y: Typed| {
            if [x.kind, y.kind].contains(&Kind::Float) { Kind::Float } else { Kind::Integer }
        };
        let (kind, value) = match function {
            Function::Cast(DType::F32) => (Kind::Float, self.held(first, false)),
            Function::Cast(DType::F16) => {
                (Kind::Float, self.on_steps(kernel::ROUND_TO_F16, false, operands))
            }
            Function::Cast(_) if a.kind == Kind::Truth => (Kind::Truth, self.held(first, false)),
            Function::Cast(dtype) => {
                let (whole, code) =
                    (self.held(first, true), self.constant(dtype.code() as i64, true));
                (Kind::Integer, self.on_values(kernel::WRAP, true, [whole, code, code]))
            }
            Function::Curve(Activation::Abs) if a.kind != Kind::Float => {
                let (own, negated) =
                    (self.held(first, true), self.on_steps(kernel::NEGATE, true, operands));
                (Kind::Integer, self.on_values(kernel::MAXIMUM_OF, true, [own, negated, negated]))
            }
            Function::Curve(curve) | Function::CurveGradient(curve) => {
                let is_gradient = function != Function::Curve(curve);
                let operands = [first, second].map(|at| self.held(at, false));
                (Kind::Float, self.push(Value::Curve { is_gradient, curve, operands }))
            }
            Function::Plain(kernel::IS_NOT_ZERO) => (Kind::Truth, self.truth(first)),
            Function::Plain(kernel::SELECT) => {
                let kind = if b.kind == c.kind { b.kind } else { joint(b, c) };
                let [then, otherwise] =
                    [second, third].map(|at| self.held(at, kind == Kind::Integer));
                let operands = [self.truth(first), then, otherwise];
                (kind, self.on_values(kernel::SELECT, kind == Kind::Integer, operands))
            }
            Function::Plain(test @ (kernel::EQUAL | kernel::LESS | kernel::LESS_OR_EQUAL)) => {
                let on_integers = joint(a, b) == Kind::Integer && !a.is_small && !b.is_small;
                (Kind::Truth, self.on_steps(test, on_integers, operands))
            }
            Function::Plain(test @ (kernel::IS_NAN | kernel::IS_INFINITE)) => {
                (Kind::Truth, self.on_steps(test, false, operands))
            }
            Function::Plain(kernel::FLOOR | kernel::CEILING | kernel::ROUND)
                if a.kind != Kind::Float =>
            {
                (Kind::Integer, self.held(first, true))
            }
            Function::Plain(function) => {
                let kind = if function < kernel::SELECT { joint(a, b) } else { Kind::Float };
                (kind, self.on_steps(function, kind == Kind::Integer, operands))
            }
        };
        let held = if kind == Kind::Integer { [None, Some(value)] } else { [Some(value), None] };
        Typed { kind, is_small: kind == Kind::Truth, held }
    }

    /// The value that holds a step as a float or as an integer.
    fn held(&mut self, step: usize, is_integer: bool) -> usize {
        let held = self.typed[step].held;
        if let Some(value) = held[usize::from(is_integer)] {
            return value;
        }
        let value = match self.steps[step] {
            Step::Input(number) => {
                self.push(Value::Source { source: Source::Tensor(number), is_integer })
            }
            Step::Position(axis) => {
                let source = Source::Position(axis.rem_euclid(self.rank) as usize);
                self.push(Value::Source { source, is_integer })
            }
            Step::Float(bits) if is_integer => self.constant(f32::from_bits(bits) as i64, true),
            Step::Float(bits) => self.push(Value::Float(bits)),
            Step::Integer(value) => self.constant(value, is_integer),
            Step::Truth(value) => self.constant(value.into(), is_integer),
            Step::Apply(..) => self.on_steps(kernel::CONVERT, !is_integer, [step; 3]),
        };
        *self.typed[step].held[usize::from(is_integer)].insert(value)
    }

    fn truth(&mut self, step: usize) -> usize {
        let (kind, is_leaf) = (self.typed[step].kind, !matches!(self.steps[step], Step::Apply(..)));
        match kind {
            Kind::Truth => self.held(step, false),
            _ => self.on_steps(kernel::IS_NOT_ZERO, kind == Kind::Integer && !is_leaf, [step; 3]),
        }
    }

    fn constant(&mut self, value: i64, is_integer: bool) -> usize {
        self.push(if is_integer {
            Value::Integer(value)
        } else {
            Value::Float((value as f32).to_bits())
        })
    }

    fn on_steps(&mut self, function: usize, on_integers: bool, steps: [usize; 3]) -> usize {
        let operands = steps.map(|step| self.held(step, on_integers));
        self.on_values(function, on_integers, operands)
    }

    fn on_values(&mut self, function: usize, on_integers: bool, operands: [usize; 3]) -> usize {
        self.push(Value::Plain { function, on_integers, operands })
    }

    fn push(&mut self, value: Value) -> usize {
        self.values.push(value);
        self.values.len() - 1
    }
}
