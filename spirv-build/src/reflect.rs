//! Reads from a module everything that the host must know or decide.

use std::collections::BTreeMap;

use naga::{
    AddressSpace, ArraySize, BinaryOperator, Expression, Handle, Literal, MathFunction, Module,
    ScalarKind, StorageAccess, TypeInner,
};

/// The least that Vulkan guarantees.
const MAX_PUSH_BYTES: u32 = 128;

pub struct Interface {
    pub bindings: Vec<Binding>,
    pub params: Vec<Param>,
    pub push_bytes: u32,
    /// In the order of their specialisation ids.
    pub overrides: Vec<Override>,
    pub constants: Vec<(String, u32)>,
    /// A Rust expression over the overrides, as is `shared_bytes`.
    pub threads: String,
    pub shared_bytes: String,
}

pub struct Binding {
    pub slot: u32,
    pub name: String,
    pub writes: bool,
    pub optional: bool,
    /// Which word of the push constants takes the tensor's start.
    pub start_word: Option<u32>,
}

#[derive(PartialEq)]
pub struct Param {
    pub name: String,
    pub word: u32,
    pub kind: ScalarKind,
    pub components: u32,
}

pub enum Override {
    Chosen {
        name: String,
        is_bool: bool,
    },
    /// A Rust expression over the overrides before it.
    Derived(String),
}

/// The Rust variable that holds an override's value.
pub fn variable(index: usize) -> String {
    format!("override_{index}")
}

impl Interface {
    /// Also drops from `module` all that the entry point does not use.
    pub fn reflect(module: &mut Module, text: &str, bools: &[String]) -> Result<Self, String> {
        // The shortest name on a binding is the binding's, even where only another view is used.
        let mut names = BTreeMap::new();
        let mut globals: Vec<_> =
            module.global_variables.iter().map(|(_, global)| global).collect();
        globals.sort_by_key(|global| global.name.as_ref().map(String::len));
        for global in globals {
            if let (Some(binding), Some(name)) = (&global.binding, &global.name) {
                names.entry(binding.binding).or_insert(name.clone());
            }
        }
        let constants = constants(module);
        naga::compact::compact(module, naga::compact::KeepUnused::No);

        let (mut params, push_bytes) = params(module)?;
        let bindings = names
            .into_iter()
            .filter_map(|(slot, name)| binding(module, text, &params, slot, name))
            .collect();
        params.retain(|Param { name, .. }| {
            !name.ends_with("_at") && text.contains(&format!("params.{name}"))
        });
        let overrides = module.overrides.iter().map(|(_, declared)| match declared.init {
            Some(value) => rust_expression(module, value).map(Override::Derived),
            None => {
                let name = declared.name.clone().unwrap_or_default();
                Ok(Override::Chosen { is_bool: bools.contains(&name), name: name.to_lowercase() })
            }
        });
        Ok(Self {
            bindings,
            params,
            push_bytes,
            overrides: overrides.collect::<Result<_, _>>()?,
            constants,
            threads: threads(module)?,
            shared_bytes: shared_bytes(module),
        })
    }
}

fn constants(module: &Module) -> Vec<(String, u32)> {
    let whole_number = |constant: &naga::Constant| match module.global_expressions[constant.init] {
        Expression::Literal(Literal::U32(value)) => Some((constant.name.clone()?, value)),
        _ => None,
    };
    module.constants.iter().filter_map(|(_, constant)| whole_number(constant)).collect()
}

fn binding(
    module: &Module,
    text: &str,
    params: &[Param],
    slot: u32,
    name: String,
) -> Option<Binding> {
    let views = module.global_variables.iter().filter_map(|(_, global)| match global.space {
        AddressSpace::Storage { access } if global.binding?.binding == slot => Some(access),
        _ => None,
    });
    let access = views.reduce(|all, access| all | access)?;
    let start = format!("{name}_at");
    Some(Binding {
        slot,
        writes: access.contains(StorageAccess::STORE),
        optional: text.contains(&format!("given(params.{start})")),
        start_word: params.iter().find(|param| param.name == start).map(|param| param.word),
        name,
    })
}

fn params(module: &Module) -> Result<(Vec<Param>, u32), String> {
    let mut globals = module.global_variables.iter().map(|(_, global)| global);
    let Some(block) = globals.find(|global| global.space == AddressSpace::Immediate) else {
        return Ok((Vec::new(), 0));
    };
    let TypeInner::Struct { members, span } = &module.types[block.ty].inner else {
        return Err("the push constants must be a struct".into());
    };
    if *span > MAX_PUSH_BYTES {
        return Err(format!("{span} bytes of push constants; the limit is {MAX_PUSH_BYTES}"));
    }
    let params = members.iter().map(|member| {
        let name = member.name.clone().unwrap_or_default();
        let (scalar, components) = match module.types[member.ty].inner {
            TypeInner::Scalar(scalar) => (scalar, 1),
            TypeInner::Vector { size, scalar } => (scalar, size as u32),
            _ => return Err(format!("the push constant `{name}` must be a scalar or a vector")),
        };
        Ok(Param { name, word: member.offset / 4, kind: scalar.kind, components })
    });
    Ok((params.collect::<Result<_, _>>()?, *span))
}

fn threads(module: &Module) -> Result<String, String> {
    let [entry] = module.entry_points.as_slice() else {
        return Err("a kernel has exactly one entry point".into());
    };
    match entry.workgroup_size_overrides {
        Some([Some(size), ..]) => rust_expression(module, size),
        _ => Ok(entry.workgroup_size.iter().product::<u32>().to_string()),
    }
}

fn shared_bytes(module: &Module) -> String {
    let globals = module.global_variables.iter().map(|(_, global)| global);
    let sizes =
        globals.filter(|global| global.space == AddressSpace::WorkGroup).map(
            |global| match &module.types[global.ty].inner {
                TypeInner::Array { size: ArraySize::Pending(length), stride, .. } => {
                    format!("{stride} * {}", variable(length.index()))
                }
                fixed => fixed.size(module.to_ctx()).to_string(),
            },
        );
    sizes.fold("0".to_owned(), |sum, size| format!("{sum} + {size}"))
}

fn rust_expression(module: &Module, handle: Handle<Expression>) -> Result<String, String> {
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
        Expression::As { expr, .. } => format!("({} != 0)", rust(expr)?),
        ref other => return Err(unsupported(other)),
    })
}
