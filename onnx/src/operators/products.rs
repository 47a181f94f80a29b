//! `Gemm`.

use vkseq::graph::import::{Checked, Value, bail};

use super::Call;
use crate::ElementType;

/// Its matrices transposed, if a flag says so.
pub fn turned(call: &Call<'_>, x: &Value, flag: &str) -> Checked<Value> {
    Ok(if call.flag(flag, false)? && x.rank() > 1 {
        x.moved(x.rank() - 1, x.rank() - 2)
    } else {
        x.clone()
    })
}

pub fn gemm(call: &Call<'_>) -> Checked<Value> {
    let product =
        turned(call, call.x()?, "transA")?.matmul(&turned(call, call.input(1)?, "transB")?)?;
    let (alpha, beta) = (f64::from(call.float("alpha", 1.0)?), f64::from(call.float("beta", 1.0)?));
    let addend = call.optional(2).filter(|_| beta != 0.0);
    let sum = |element_type, scale: f64| {
        let scaled = product.cast(element_type)?.mul(alpha * scale)?;
        let Some(addend) = addend else { return Ok(scaled) };
        scaled.add(&addend.cast(element_type)?.mul(beta * scale)?.broadcast(product.shape())?)
    };
    let own = product.element_type();
    let factors = [alpha, if addend.is_some() { beta } else { 0.0 }];
    if own.is_float() || factors.iter().all(|factor| factor.fract() == 0.0) {
        return sum(own, 1.0);
    }
    // Times a power of two the factors are whole, and the sum is then cut toward zero once.
    let suits = |scale: &f64| {
        factors.iter().all(|factor| (factor * scale).fract() == 0.0 && (factor * scale).abs() < 1e9)
    };
    match (1..62).map(|bits| 2f64.powi(bits)).find(suits) {
        Some(scale) if own.size() <= 4 => sum(ElementType::I64, scale)?.div(scale)?.cast(own),
        _ => bail!("cannot scale {own} exactly by `alpha` of {alpha} and `beta` of {beta}"),
    }
}
