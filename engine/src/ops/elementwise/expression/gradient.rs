//! The gradient of an expression in one input, as another expression.

use std::f32::consts::FRAC_2_SQRT_PI;

use vkseq_shaders::elementwise::evaluate as kernel;

use super::{Expression, Function, Step};
use crate::DType;

impl Expression {
    /// By the chain rule from the result down, where `seed` is the gradient of the result.
    pub(crate) fn gradient(&self, input: usize, seed: &Self) -> Self {
        let steps = &self.steps[..=self.result];
        let mut depends = Vec::with_capacity(steps.len());
        for step in steps {
            depends.push(match step {
                Step::Apply(_, operands) => operands.iter().any(|&at| depends[at]),
                leaf => *leaf == Step::Input(input),
            });
        }
        let part = |result: usize| Self { steps: steps[..=result].to_vec(), result };
        let mut gradients = vec![None; steps.len()];
        gradients[self.result] = Some(seed.clone());
        for at in (0..steps.len()).rev().filter(|&at| depends[at]) {
            let Some(d) = gradients[at].take() else { continue };
            let Step::Apply(function, operands) = steps[at] else { return d };
            for (which, operand) in operands.into_iter().enumerate().filter(|&(_, at)| depends[at])
            {
                if let Some(share) = share(function, which, operands.map(part), &part(at), &d) {
                    let before = gradients[operand].take();
                    gradients[operand] =
                        before.into_iter().chain([share]).reduce(|sum, term| sum + term);
                }
            }
        }
        0f32.into()
    }

    /// Whether it is a sum of multiples of these inputs, and of a term without them. A choice of one such sum or another is
    /// too, but not one that drops the inputs, since that would also drop a NaN.
    pub(crate) fn is_affine(&self, is_variable: impl Fn(usize) -> bool) -> bool {
        let mut varies = Vec::with_capacity(self.result + 1);
        self.steps[..=self.result].iter().all(|&step| {
            let Step::Apply(function, operands) = step else {
                varies.push(matches!(step, Step::Input(number) if is_variable(number)));
                return true;
            };
            let [a, b, c] = operands.map(|at| varies[at]);
            varies.push(a || b || c);
            match function {
                Function::Plain(kernel::ADD | kernel::SUBTRACT | kernel::NEGATE) => true,
                Function::Plain(kernel::MULTIPLY) => !(a && b),
                Function::Plain(kernel::DIVIDE) => !b,
                Function::Plain(kernel::SELECT) => !a && b == c,
                _ => !(a || b || c),
            }
        })
    }
}

/// What reaches the operand `which` of `y = function(a, b, c)`, from the gradient `d` of `y`.
fn share(
    function: Function,
    which: usize,
    [a, b, _]: [Expression; 3],
    y: &Expression,
    d: &Expression,
) -> Option<Expression> {
    let if_chosen = |wins: Expression| a.equal(&b).select(d * 0.5, wins.select(d, 0.0));
    Some(match (function, which) {
        (Function::Curve(activation), 0) => {
            a.apply(Function::CurveGradient(activation), [d.clone()])
        }
        (Function::Cast(dtype), 0) if dtype.is_float() => d.clone(),
        (Function::Plain(function), _) => match (function, which) {
            (kernel::ADD, 0 | 1) | (kernel::SUBTRACT | kernel::REMAINDER | kernel::MODULO, 0) => {
                d.clone()
            }
            (kernel::SUBTRACT, 1) | (kernel::NEGATE, 0) => -d,
            (kernel::MULTIPLY, 0) => d * b,
            (kernel::MULTIPLY, 1) => d * a,
            (kernel::DIVIDE, 0) => d / b,
            (kernel::DIVIDE, 1) => -d * (y / b),
            (kernel::REMAINDER | kernel::MODULO, 1) => d * ((y - a) / b).round(),
            (kernel::POWER, 0) => b.select(d * &b * a.pow(b.cast(DType::F32) - 1.0), 0.0),
            (kernel::POWER, 1) => (!&a & b.greater_or_equal(0.0)).select(0.0, d * y * a.log()),
            (kernel::MINIMUM_OF, 0) | (kernel::MAXIMUM_OF, 1) => if_chosen(!a.greater(&b)),
            (kernel::MINIMUM_OF, 1) | (kernel::MAXIMUM_OF, 0) => if_chosen(!a.less(&b)),
            (kernel::SELECT, 1) => a.select(d, 0.0),
            (kernel::SELECT, 2) => a.select(0.0, d),
            (kernel::COSINE, 0) => -d * a.sin(),
            (kernel::ARC_TANGENT, 0) => d / (&a * &a + 1.0),
            (kernel::ANGLE, 0) => d * &b / (&a * &a + &b * &b),
            (kernel::ANGLE, 1) => -d * &a / (&a * &a + &b * &b),
            (kernel::ROUND_TO_BF16, 0) => d.clone(),
            (kernel::ERROR_FUNCTION, 0) => d * FRAC_2_SQRT_PI * (-&a * &a).exp(),
            _ => return None,
        },
        _ => return None,
    })
}
