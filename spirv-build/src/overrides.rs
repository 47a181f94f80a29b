//! Carries WGSL overrides through naga, which cannot write specialisation constants.
//!
//! Each override is replaced by a placeholder number that appears nowhere else. naga writes that
//! as an ordinary constant, and `fixups::specialise` turns it into a specialisation constant.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use naga::{ArraySize, Expression, Handle, Literal, Module, Override, ScalarKind, TypeInner};

use crate::link::{pattern, without_comments};

/// Placeholders must be valid as workgroup and array sizes, so they cannot be huge.
pub const FIRST_PLACEHOLDER: u32 = 0x3e41;

pub fn placeholder(handle: Handle<Override>) -> u32 {
    FIRST_PLACEHOLDER + handle.index() as u32
}

/// Redeclares overrides of other types as `u32`, which is what placeholders are. Returns their
/// names and types.
pub fn widen(text: &mut String) -> BTreeMap<String, ScalarKind> {
    let code = without_comments(text);
    let declaration = pattern(r"\boverride\s+(\w+)\s*:\s*(bool|f32|i32)\s*;");
    let mut widened = BTreeMap::new();
    for found in declaration.captures_iter(&code) {
        let (kind, cast) = match &found[2] {
            "bool" => (ScalarKind::Bool, "bool"),
            "f32" => (ScalarKind::Float, "bitcast<f32>"),
            _ => (ScalarKind::Sint, "bitcast<i32>"),
        };
        let name = &found[1];
        let used = pattern(&format!(r"\b{name}\b")).replace_all(text, format!("{cast}({name})"));
        let declared = pattern(&format!(r"\boverride(\s+){cast}\({name}\)(\s*:\s*)\w+"));
        *text = declared.replace_all(&used, format!("override${{1}}{name}${{2}}u32")).into_owned();
        widened.insert(name.to_owned(), kind);
    }
    widened
}

pub fn replace_with_placeholders(module: &mut Module) -> Result<(), String> {
    let reserved = FIRST_PLACEHOLDER..FIRST_PLACEHOLDER + module.overrides.len() as u32;
    for entry in &mut module.entry_points {
        if let Some(sizes) = entry.workgroup_size_overrides.take() {
            match sizes.map(|size| size.map(|size| &module.global_expressions[size])) {
                [Some(&Expression::Override(threads)), None, None] => {
                    entry.workgroup_size[0] = placeholder(threads);
                }
                _ => return Err("the workgroup size must be a constant or one override".into()),
            }
        }
    }

    let functions = module.functions.iter_mut().map(|(_, function)| function);
    let arenas = functions
        .chain(module.entry_points.iter_mut().map(|entry| &mut entry.function))
        .map(|function| &mut function.expressions);
    for (_, expression) in arenas.flat_map(naga::Arena::iter_mut) {
        match *expression {
            Expression::Override(handle) => {
                *expression = Expression::Literal(Literal::U32(placeholder(handle)));
            }
            Expression::Literal(Literal::U32(value)) if reserved.contains(&value) => {
                return Err(format!("the number {value} is reserved as an override's placeholder"));
            }
            _ => {}
        }
    }

    let types: Vec<_> = module.types.iter().map(|(handle, ty)| (handle, ty.clone())).collect();
    for (handle, mut ty) in types {
        if let TypeInner::Array { size, .. } = &mut ty.inner
            && let ArraySize::Pending(length) = *size
            && let Some(length) = NonZeroU32::new(placeholder(length))
        {
            *size = ArraySize::Constant(length);
            module.types.replace(handle, ty);
        }
    }
    naga::compact::compact(module, naga::compact::KeepUnused::No);
    Ok(())
}
