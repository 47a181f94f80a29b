//! Operators on single elements, whose inputs broadcast.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use vkseq_onnx::ElementType::Bool;

use super::Number::{Real, Whole};
use super::typed::{broadcast, numbered};
use super::{Call, Number, Typed};

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let x = call.optional(0)?;
    let (own, all) = (x.element_type, || call.inputs.iter().flatten());
    let each = |to, function: &dyn Fn(&[Number]) -> Number| {
        Typed::from_fn(to, &broadcast(all().map(|input| input.shape())), |at| {
            function(&Vec::from_iter(all().map(|input| input.array[at])))
        })
    };
    let joined = |join: fn(Number, Number) -> Number| {
        each(own, &|all| all[1..].iter().fold(all[0], |total, &next| join(total, next)))
    };
    let test = |holds: &dyn Fn(&[Number]) -> bool| each(Bool, &|all| Whole(holds(all).into()));
    let y = match call.operator {
        "Add" | "Sum" => joined(Number::plus),
        "Sub" => joined(|a, b| a.plus(b.times(Whole(-1)))),
        "Mul" | "And" => joined(Number::times),
        "Div" => joined(|a, b| a.with(b, |a, b| a / b, |a, b| a / b)),
        "Mod" if call.flag("fmod") => joined(|a, b| a.with(b, |a, b| a % b, |a, b| a % b)),
        "Mod" => joined(|a, b| a.with(b, |a, b| (a % b + b) % b, |a, b| a - (a / b).floor() * b)),
        "Pow" => joined(|a, b| match (a, b) {
            (Whole(a), _) if b.real().fract() == 0.0 => Whole(a.wrapping_pow(b.whole() as u32)),
            _ => Real(a.real().powf(b.real())),
        }),
        "Min" => joined(Number::smaller),
        "Max" | "Or" => joined(Number::larger),
        "Mean" => {
            each(own, &|all| Real(all.iter().map(|own| own.real()).sum::<f64>() / all.len() as f64))
        }
        "PRelu" => joined(|x, slope| if x.real() < 0.0 { x.times(slope) } else { x }),
        "Clip" => each(own, &|all| {
            let raised = call.number(1).map_or(all[0], |least| all[0].larger(least));
            call.number(2).map_or(raised, |most| raised.smaller(most))
        }),
        "Where" => {
            each(call.input(1).element_type, &|all| all[if all[0] == Whole(1) { 1 } else { 2 }])
        }
        "Relu" => each(own, &|all| all[0].larger(Whole(0))),
        "Neg" => each(own, &|all| all[0].times(Whole(-1))),
        "Abs" => each(own, &|all| all[0].size()),
        "Equal" => test(&|all| all[0] == all[1]),
        "Less" => test(&|all| all[0] < all[1]),
        "LessOrEqual" => test(&|all| all[0] <= all[1]),
        "Greater" => test(&|all| all[0] > all[1]),
        "GreaterOrEqual" => test(&|all| all[0] >= all[1]),
        "Xor" => test(&|all| all[0] != all[1]),
        "SwiGLU" | "GeGLU" => {
            let gate =
                call.then(if call.operator == "SwiGLU" { "Swish" } else { "Gelu" }, &[Some(x)]);
            call.then("Mul", &[Some(&gate), call.optional(1)])
        }
        "Not" => test(&|all| all[0] == Whole(0)),
        "IsNaN" => test(&|all| all[0].real().is_nan()),
        "IsInf" => test(&|all| {
            let side = if all[0].real() < 0.0 { "detect_negative" } else { "detect_positive" };
            all[0].real().is_infinite() && call.integer(side, 1) == 1
        }),
        "Cast" => Typed::new(numbered(call.integer("to", 0)), x.array.clone()).rounded(),
        "CastLike" => Typed::new(call.input(1).element_type, x.array.clone()).rounded(),
        "Identity" => x.clone(),
        "Dropout" => return Some(vec![x.clone(), Typed::from_fn(Bool, x.shape(), |_| Whole(1))]),
        _ => {
            curve(call, 0.0)?;
            each(own, &|all| Real(curve(call, all[0].real()).unwrap_or(f64::NAN)))
        }
    };
    Some(vec![y])
}

pub(super) fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub(super) fn gelu_by_tanh(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh())
}

fn curve(call: &Call<'_>, x: f64) -> Option<f64> {
    let alpha = |default| call.float("alpha", default);
    let elu = |alpha: f64| if x < 0.0 { alpha * x.exp_m1() } else { x };
    let softplus = x.max(0.0) + (-x.abs()).exp().ln_1p();
    Some(match call.operator {
        "LeakyRelu" if x < 0.0 => alpha(0.01) * x,
        "LeakyRelu" => x,
        "Elu" => elu(alpha(1.0)),
        "Selu" => call.float("gamma", 1.050_701) * elu(alpha(1.673_263_2)),
        "Celu" if x < 0.0 => alpha(1.0) * (x / alpha(1.0)).exp_m1(),
        "Celu" => x,
        "ThresholdedRelu" if x > alpha(1.0) => x,
        "ThresholdedRelu" => 0.0,
        "Sigmoid" => sigmoid(x),
        "com.microsoft.QuickGelu" => x * sigmoid(alpha(1.702) * x),
        "HardSigmoid" => (alpha(0.2) * x + call.float("beta", 0.5)).clamp(0.0, 1.0),
        "HardSwish" => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        "Swish" => x * sigmoid(alpha(1.0) * x),
        "Tanh" => x.tanh(),
        "Gelu" if call.word("approximate") == "tanh" => gelu_by_tanh(x),
        "Gelu" | "com.microsoft.Gelu" => 0.5 * x * libm::erfc(-x / SQRT_2),
        "Mish" => x * softplus.tanh(),
        "Softplus" => softplus,
        "Softsign" => x / (1.0 + x.abs()),
        "Sign" if x == 0.0 => x,
        "Sign" => x.signum(),
        "Sqrt" => x.sqrt(),
        "Reciprocal" => x.recip(),
        "Exp" => x.exp(),
        "Log" => x.ln(),
        "Sin" => x.sin(),
        "Cos" => x.cos(),
        "Tan" => x.tan(),
        "Sinh" => x.sinh(),
        "Cosh" => x.cosh(),
        "Expm1" => x.exp_m1(),
        "Log1p" => x.ln_1p(),
        "Atan" => x.atan(),
        "Erf" => libm::erf(x),
        "Floor" => x.floor(),
        "Ceil" => x.ceil(),
        "Round" => x.round_ties_even(),
        _ => return None,
    })
}
