//! An override that is derived from others, as a Rust expression, so that the host computes it.

use naga::{BinaryOperator, Expression, Handle, Literal, MathFunction, Module, Scalar};

/// The Rust variable that holds an override's value.
pub fn variable(index: usize) -> String {
    format!("override_{index}")
}

pub fn rust_expression(module: &Module, handle: Handle<Expression>) -> Result<String, String> {
    let rust = |handle| rust_expression(module, handle);
    let unsupported =
        |what: &dyn std::fmt::Debug| format!("an override cannot be derived by {what:?}");
    Ok(match module.global_expressions[handle] {
        Expression::Literal(Literal::U32(value)) => format!("{value}usize"),
        Expression::Constant(constant) => rust(module.constants[constant].init)?,
        Expression::Override(other) => variable(other.index()),
        Expression::Binary { op, left, right } => {
            let symbol = match op {
                BinaryOperator::Add => "+",
                BinaryOperator::Subtract => "-",
                BinaryOperator::Multiply => "*",
                BinaryOperator::Divide => "/",
                BinaryOperator::Modulo => "%",
                BinaryOperator::Equal => "==",
                other => return Err(unsupported(&other)),
            };
            format!("({} {symbol} {})", rust(left)?, rust(right)?)
        }
        Expression::Math { fun: MathFunction::Min, arg, arg1: Some(other), .. } => {
            format!("{}.min({})", rust(arg)?, rust(other)?)
        }
        Expression::Math { fun: MathFunction::Max, arg, arg1: Some(other), .. } => {
            format!("{}.max({})", rust(arg)?, rust(other)?)
        }
        Expression::Select { condition, accept, reject } => {
            format!(
                "(if {} {{ {} }} else {{ {} }})",
                rust(condition)?,
                rust(accept)?,
                rust(reject)?
            )
        }
        Expression::AccessIndex { base, index }
            if let Expression::Compose { components, .. } = &module.global_expressions[base] =>
        {
            rust(components[index as usize])?
        }
        Expression::As { expr, target: Scalar::BOOL } => format!("({} != 0)", rust(expr)?),
        ref other => return Err(unsupported(other)),
    })
}
