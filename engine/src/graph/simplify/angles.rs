//! ONNX has no `atan2`. Exporters write it with a quotient, which is NaN at the origin.

use std::f64::consts::PI;

use super::{Replacements, only};
use crate::graph::ir::Function::{Add, Atan, Atan2, Div, Less, LessOrEqual, Select, Sub};
use crate::graph::ir::Value;

/// `x < 0 ? (y > 0 ? a + π : a - π) : a`, where `a = atan(y / x)`.
pub(super) fn atan2(root: &Value) -> Option<Replacements> {
    let [is_left, turned, angle] = root.operands(Select)?;
    let [y, x] = angle.operands::<1>(Atan)?[0].operands(Div)?;
    let [is_upper, forward, backward] = turned.operands(Select)?;
    let [left, right] = is_left.operands(Less)?;
    let [lower, upper] = is_upper.operands(Less).or_else(|| is_upper.operands(LessOrEqual))?;
    // As near as f16 or bf16 comes to it.
    let is_pi = |own: &Value| own.uniform().is_some_and(|own| (own.float() - PI).abs() < 1e-3);
    let is_turn = |own: &Value, by: &Value| (*own == angle && is_pi(by)).then_some(());
    forward.either(Add, is_turn)?;
    backward.operands(Sub).and_then(|[own, by]| is_turn(&own, &by))?;
    (left == x && right.is_all(0.0) && lower.is_all(0.0) && upper == y).then_some(())?;
    only(root, Value::map(Atan2, &[&y, &x]))
}
