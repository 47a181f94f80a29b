//! Functions of elements, on the device and on the host.

use crate::DType;
use crate::ops::{Activation, Expression};

use self::Function::*;
use super::{Node, Primitive};
use crate::graph::ElementType;
use crate::graph::element::Number::{self, Float, Integer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// To the node's type. To the same type it is a copy, and a float keeps what f32 holds of it.
    Cast,
    /// A model's own cast to a 16-bit float, which rounds.
    Narrow,
    Activate(Activation),
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// With the sign of the dividend.
    Remainder,
    /// With the sign of the divisor.
    Modulo,
    Min,
    Max,
    Equal,
    Less,
    LessOrEqual,
    And,
    Or,
    Not,
    Select,
    Neg,
    Sign,
    Cos,
    Atan,
    Atan2,
    Erf,
    Floor,
    Ceil,
    Round,
    IsNan,
    IsInfinite,
}

impl Node {
    /// That of an elementwise node, with `operand` for each input that is not one known number.
    pub(crate) fn formula(&self, mut operand: impl FnMut(usize) -> Expression) -> Expression {
        let operands = self.inputs.iter().enumerate().map(|(place, input)| match input.uniform() {
            Some(Float(number)) => number.into(),
            Some(Integer(number)) => (number as i64).into(),
            None => operand(place),
        });
        let operands = Vec::from_iter(operands);
        match &self.primitive {
            Primitive::Map(function) => {
                function.on_device(&operands, self.inputs[0].element_type(), self.element_type)
            }
            Primitive::Formula(formula) => formula.substituted(|place| operands[place].clone()),
            other => unreachable!("{other:?} is not elementwise"),
        }
    }
}

impl Function {
    pub fn gives_truth(self) -> bool {
        matches!(self, Equal | Less | LessOrEqual | And | Or | Not | IsNan | IsInfinite)
    }

    /// `from` is the type of the first operand.
    pub fn on_device(
        self,
        operands: &[Expression],
        from: ElementType,
        to: ElementType,
    ) -> Expression {
        let (a, b) = (&operands[0], &operands[operands.len() - 1]);
        let exact = match self {
            _ if from == ElementType::U64
                && let Some(own) = self.of_u64(a, b, to) =>
            {
                own
            }
            // A caller's boolean may be any byte.
            Equal if from == ElementType::Bool => a.is_true().equal(b.is_true()),
            Cast if from == to => return a.clone(),
            Cast if [from, to].contains(&ElementType::Bool) => a.is_true(),
            Cast if from.is_float() && to.is_float() => a.clone(),
            Cast if to.is_float() => a.cast(DType::F32),
            Cast => a.cast(to.dtype()),
            Narrow if to == ElementType::F16 => a.cast(DType::F16),
            Narrow => a.round_to_bf16(),
            Activate(activation) => a.activate(activation),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Pow => a.pow(b),
            Remainder => a % b,
            Modulo => a.modulo(b),
            Min => a.min(b),
            Max => a.max(b),
            Equal => a.equal(b),
            Less => a.less(b),
            LessOrEqual => a.less_or_equal(b),
            And => a & b,
            Or => a | b,
            Not => !a,
            Select => a.select(&operands[1], b),
            Neg => -a,
            Sign => a.sign(),
            Cos => a.cos(),
            Atan => a.atan(),
            Atan2 => a.atan2(b),
            Erf => a.erf(),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Round => a.round(),
            IsNan => a.is_nan(),
            IsInfinite => a.is_infinite(),
        };
        let wrapped =
            |least: i32, count: i32| (exact.cast(to.dtype()) - least).modulo(count) + least;
        match to {
            ElementType::I8 => wrapped(-128, 256),
            ElementType::I16 => wrapped(-32_768, 65_536),
            ElementType::U16 => wrapped(0, 65_536),
            // A truth is an integer until it is cast.
            _ if self == Cast && from == ElementType::Bool && to.is_float() => {
                exact.cast(DType::F32)
            }
            _ if to.is_float() || to == ElementType::Bool || self == Cast => exact,
            _ => exact.cast(to.dtype()),
        }
    }

    /// Where it differs from the function of the i64 with the same bits.
    fn of_u64(self, a: &Expression, b: &Expression, to: ElementType) -> Option<Expression> {
        let is_less = |a: &Expression, b: &Expression| (a + i64::MIN).less(b + i64::MIN);
        let half = a.less(0).select((a + i64::MIN) / 2 + (1i64 << 62), a / 2);
        let quotient = || {
            let even = b.less(0).select(0, &half / b * 2);
            b.select(&even + !is_less(&(a - &even * b), b), 0)
        };
        Some(match self {
            Cast if to.is_float() => a.less(0).select(half.cast(DType::F32) * 2.0, a),
            Less => is_less(a, b),
            LessOrEqual => !is_less(b, a),
            Min => is_less(a, b).select(a, b),
            Max => is_less(a, b).select(b, a),
            Div => quotient(),
            Remainder | Modulo => b.select(a - quotient() * b, 0),
            Sign => a.is_true(),
            Activate(Activation::Abs) => a.clone(),
            _ => return None,
        })
    }

    /// Unless it is one that no shape has a use for, which is left to the device.
    pub fn on_host(self, operands: &[Number]) -> Option<Number> {
        match (self, operands) {
            (Cast | Narrow, &[only]) | (Floor | Ceil | Round, &[only @ Integer(_)]) => Some(only),
            (Select, &[test, then, otherwise]) => {
                Some(if test.is_true() { then } else { otherwise })
            }
            (_, &[Integer(a)] | &[Integer(a), Integer(_)])
                if let Some(exact) = self.of_integers(a, operands[operands.len() - 1].whole()) =>
            {
                Some(Integer(exact))
            }
            _ => self.of_floats(operands[0].float(), operands[operands.len() - 1].float()),
        }
    }

    fn of_integers(self, a: i128, b: i128) -> Option<i128> {
        let rest = a.checked_rem(b).unwrap_or(0);
        Some(match self {
            Add => a.wrapping_add(b),
            Sub => a.wrapping_sub(b),
            Mul => a.wrapping_mul(b),
            Div if b == 0 => 0,
            Div => a.wrapping_div(b),
            Pow if b < 0 && a.abs() != 1 => 0,
            Pow if a.abs() == 1 => a.pow((b & 1) as u32),
            Pow => a.wrapping_pow(b.try_into().ok()?),
            Modulo if rest != 0 && (rest < 0) != (b < 0) => rest + b,
            Remainder | Modulo => rest,
            Min => a.min(b),
            Max => a.max(b),
            Equal => (a == b).into(),
            Less => (a < b).into(),
            LessOrEqual => (a <= b).into(),
            Neg => a.wrapping_neg(),
            Activate(Activation::Abs) => a.wrapping_abs(),
            _ => return None,
        })
    }

    fn of_floats(self, a: f64, b: f64) -> Option<Number> {
        let truth = |holds: bool| f64::from(holds);
        Some(Float(match self {
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Pow => a.powf(b),
            Modulo if a % b * b.signum() < 0.0 => a % b + b,
            Modulo if a % b == 0.0 => 0f64.copysign(b),
            Remainder | Modulo => a % b,
            Min | Max | Sign if a.is_nan() || b.is_nan() => f64::NAN,
            Min => a.min(b),
            Max => a.max(b),
            Equal => truth(a == b),
            Less => truth(a < b),
            LessOrEqual => truth(a <= b),
            And => truth(a != 0.0 && b != 0.0),
            Or => truth(a != 0.0 || b != 0.0),
            Not => truth(a == 0.0),
            IsNan => truth(a.is_nan()),
            IsInfinite => truth(a.is_infinite()),
            Neg => -a,
            Sign => truth(a > 0.0) - truth(a < 0.0),
            Cos => a.cos(),
            Atan => a.atan(),
            Atan2 => a.atan2(b),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Round => a.round_ties_even(),
            Activate(Activation::Abs) => a.abs(),
            Activate(Activation::Sqrt) => a.sqrt(),
            Activate(Activation::Exp) => a.exp(),
            Activate(Activation::Log) => a.ln(),
            Activate(Activation::Sin) => a.sin(),
            Activate(Activation::Clamp { min, max }) if !a.is_nan() => {
                a.max(min.into()).min(max.into())
            }
            Activate(Activation::Relu) => {
                if a < 0.0 {
                    0.0
                } else {
                    a
                }
            }
            _ => return None,
        }))
    }
}
