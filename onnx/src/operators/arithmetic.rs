//! Operators on single elements.

use vkseq::graph::import::{Checked, Function, Number, Operand, Value, ensure};
use vkseq::ops::Activation;

use super::Call;
use crate::ElementType;
use crate::read::element_type_numbered;

pub fn activate(call: &Call<'_>, activation: Activation) -> Checked<Value> {
    call.x()?.activate(activation)
}

pub fn of_two(call: &Call<'_>, function: Function) -> Checked<Value> {
    Value::map(function, &[call.x()?, call.input(1)?])
}

pub fn swapped(call: &Call<'_>, function: Function) -> Checked<Value> {
    Value::map(function, &[call.input(1)?, call.x()?])
}

pub fn folded(call: &Call<'_>, function: Function) -> Checked<Value> {
    call.all()?[1..]
        .iter()
        .try_fold(call.x()?.clone(), |total, next| Value::map(function, &[&total, next]))
}

/// Whether an activation, whose numbers are f32, can stand for a formula of it.
fn fits_f32(x: &Value) -> bool {
    x.element_type().is_float() && x.element_type() != ElementType::F64
}

/// Where the two differ in kind, neither may simply pass through f32.
pub fn power(base: &Value, exponent: &Value) -> Checked<Value> {
    let raised = |base: &Value, exponent: &Value| Value::map(Function::Pow, &[base, exponent]);
    let is_small = |own: Number| own.float().abs() < f64::from(1 << f32::MANTISSA_DIGITS);
    match [base, exponent].map(|own| own.element_type().is_float()) {
        [true, false] if !exponent.uniform().is_some_and(is_small) => {
            let is_odd = Value::map(Function::Remainder, &[exponent, &2.0.beside(exponent)?])?;
            let size = raised(&base.activate(Activation::Abs)?, &exponent.cast(ElementType::F32)?)?;
            let is_negative = Value::map(Function::And, &[&is_odd, &base.less(0.0)?])?;
            is_negative.select(&size.apply(Function::Neg)?, &size)
        }
        [false, true] => {
            let exact = raised(base, &exponent.cast(ElementType::I64)?)?;
            let is_whole = exponent.equal(&exponent.apply(Function::Floor)?)?;
            if is_whole.is_all(1.0) {
                return Ok(exact);
            }
            // A root that should be whole may be a few ulp under that.
            let near = raised(&base.cast(ElementType::F32)?, exponent)?;
            let whole = near.apply(Function::Round)?;
            let is_near = whole.sub(&near)?.less(&near.mul(5e-7)?)?;
            is_whole.select(&exact, &is_near.select(&whole, &near)?.cast(base.element_type())?)
        }
        _ => raised(base, exponent),
    }
}

pub fn prelu(call: &Call<'_>) -> Checked<Value> {
    let (x, slope) = (call.x()?, call.input(1)?);
    match slope.broadcast(x.shape())?.uniform().filter(|_| fits_f32(x)) {
        Some(slope) => x.activate(Activation::LeakyRelu(slope.float() as f32)),
        None => x.less(0.0)?.select(&x.mul(slope)?, x),
    }
}

pub fn clip(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    let bound =
        |name, input, default: f32| match call.optional(input).filter(|bound| bound.len() > 0) {
            Some(bound) => bound.reshape(&[]),
            None => Value::filled(ElementType::F32, f64::from(call.float(name, default)?), &[]),
        };
    let (min, max) = (bound("min", 1, f32::NEG_INFINITY)?, bound("max", 2, f32::INFINITY)?);
    if let (true, Some(min), Some(max)) = (fits_f32(x), min.uniform(), max.uniform()) {
        return x.activate(Activation::Clamp { min: min.float() as f32, max: max.float() as f32 });
    }
    let raised = if min.is_all(f64::NEG_INFINITY) { x.clone() } else { x.max(&min)? };
    if max.is_all(f64::INFINITY) { Ok(raised) } else { raised.min(&max) }
}

pub fn is_infinite(call: &Call<'_>) -> Checked<Value> {
    let x = call.x()?;
    match [call.flag("detect_negative", true)?, call.flag("detect_positive", true)?] {
        [true, true] => x.apply(Function::IsInfinite),
        [true, false] => x.equal(f64::NEG_INFINITY),
        [false, true] => x.equal(f64::INFINITY),
        [false, false] => Value::filled(ElementType::Bool, 0.0, x.shape()),
    }
}

pub fn cast(call: &Call<'_>) -> Checked<Value> {
    call.x()?.converted(
        element_type_numbered(call.integer("to", None)?)
            .map_err(|unknown| format!("casts to {unknown}"))?,
    )
}

pub fn dropout(call: &Call<'_>) -> Checked<Vec<Value>> {
    let (x, _) = (call.x()?, ["ratio", "seed"].map(|name| call.attribute(name)));
    let trains =
        call.optional(2).map(Value::number).transpose()?.is_some_and(|mode| mode.is_true());
    ensure!(
        !trains || call.optional(1).is_some_and(|ratio| ratio.is_all(0.0)),
        "is in training mode; export the model for inference"
    );
    Ok(vec![x.clone(), Value::filled(ElementType::Bool, 1.0, x.shape())?])
}

pub fn swish(call: &Call<'_>, default_alpha: f32) -> Checked<Value> {
    let (x, alpha) = (call.x()?, f64::from(call.float("alpha", default_alpha)?));
    x.mul(&x.mul(alpha)?.activate(Activation::Sigmoid)?)
}

pub fn gelu(call: &Call<'_>) -> Checked<Value> {
    activate(
        call,
        call.choice("approximate", &[("none", Activation::Gelu), ("tanh", Activation::GeluTanh)])?,
    )
}

pub fn celu(call: &Call<'_>) -> Checked<Value> {
    let (x, alpha) = (call.x()?, f64::from(call.float("alpha", 1.0)?));
    x.max(0.0)?.add(&exp_minus_one(&x.min(0.0)?.div(alpha)?)?.mul(alpha)?)
}

/// By way of `e^(|x| / 2)`, which overflows only where the result does.
pub fn cosh(x: &Value) -> Checked<Value> {
    let is_negative = x.less(0.0)?;
    let root = is_negative.select(&x.mul(-0.5)?, &x.mul(0.5)?)?.activate(Activation::Exp)?;
    let half = root.mul(0.5)?;
    half.mul(&root)?.add(&Value::filled(x.element_type(), 0.5, &[])?.div(&root)?.div(&root)?)
}

/// `tanh` keeps its digits near zero, where the difference would lose them.
pub fn exp_minus_one(x: &Value) -> Checked<Value> {
    x.mul(0.5)?.activate(Activation::Tanh)?.mul(&x.activate(Activation::Exp)?.add(1.0)?)
}

/// Near zero it is the series of `2 atanh(x / (2 + x))`.
pub fn log_of_one_plus(x: &Value) -> Checked<Value> {
    let is_near = x.activate(Activation::Abs)?.less(0.25)?;
    let small = is_near.select(x, 0.0)?;
    let ratio = small.div(&small.add(2.0)?)?;
    let square = ratio.mul(&ratio)?;
    let series = [5.0, 3.0, 1.0]
        .iter()
        .try_fold(Value::filled(x.element_type(), 2.0 / 7.0, &[])?, |sum, odd| {
            sum.mul(&square)?.add(2.0 / odd)
        })?;
    is_near.select(&series.mul(&ratio)?, &x.add(1.0)?.activate(Activation::Log)?)
}
