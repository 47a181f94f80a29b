//! What ONNX Runtime's optimiser writes in place of several nodes. They are taken apart, and vkseq fuses them again.

use vkseq::graph::import::{Checked, Value, ensure};
use vkseq::ops::Activation;

use super::{Call, norms, products, windows};
use crate::ElementType::F32;

pub fn plus(x: &Value, other: Option<&Value>) -> Checked<Value> {
    other.map_or(Ok(x.clone()), |other| x.add(other))
}

/// The attribute `activation`, with its numbers.
fn activation(call: &Call<'_>, [alpha, beta]: [Option<f32>; 2]) -> Checked<Activation> {
    use Activation::*;
    let choices = [
        ("None", None),
        ("Relu", Relu),
        ("Tanh", Tanh),
        ("Sigmoid", Sigmoid),
        ("Softplus", Softplus),
        ("Softsign", Softsign),
        ("HardSwish", HardSwish),
        ("Elu", Elu(alpha.unwrap_or(1.0))),
        ("LeakyRelu", LeakyRelu(alpha.unwrap_or(0.01))),
        ("ThresholdedRelu", ThresholdedRelu(alpha.unwrap_or(1.0))),
        ("HardSigmoid", HardSigmoid { slope: alpha.unwrap_or(0.2), offset: beta.unwrap_or(0.5) }),
        (
            "Clip",
            Clamp { min: alpha.unwrap_or(f32::NEG_INFINITY), max: beta.unwrap_or(f32::INFINITY) },
        ),
    ];
    call.choice("activation", &choices)
}

pub fn conv(call: &Call<'_>) -> Checked<Value> {
    let numbers = call.floats("activation_params")?.unwrap_or_default();
    let curve = activation(call, [0, 1].map(|place| numbers.get(place).copied()))?;
    plus(&windows::conv(call, false)?, call.optional(3))?.activate(curve)
}

pub fn gemm(call: &Call<'_>) -> Checked<Value> {
    let [alpha, beta] = [call.floats("activation_alpha")?, call.floats("activation_beta")?];
    products::gemm(call)?
        .activate(activation(call, [alpha, beta].map(|list| list?.first().copied()))?)
}

pub fn matmul(call: &Call<'_>) -> Checked<Value> {
    let operand = |place, letter: char| {
        let x = call.input(place)?;
        // The first axis is then that of the rows, and the batch follows it.
        let is_batch_turned = call.flag(&format!("transBatch{letter}"), false)?;
        ensure!(!is_batch_turned || x.rank() > 2, "turns the batch of shape {:?}", x.shape());
        let x = if is_batch_turned { x.moved(0, x.rank() - 2) } else { x.clone() };
        products::turned(call, &x, &format!("trans{letter}"))
    };
    operand(0, 'A')?.matmul(&operand(1, 'B')?)?.mul(f64::from(call.float("alpha", 1.0)?))
}

pub fn skip_layer_norm(call: &Call<'_>) -> Checked<Vec<Value>> {
    let sum = plus(call.x()?, call.optional(4))?.add(call.input(1)?)?;
    let [normal, mean, deviation] =
        norms::normalised(&sum, sum.axis(-1)?, call.float("epsilon", 1e-12)?, true)?;
    let y = plus(&normal.mul(call.input(2)?)?, call.optional(3))?;
    Ok(vec![y, mean.cast(F32)?, Value::filled(F32, 1.0, &[])?.div(&deviation)?, sum])
}
