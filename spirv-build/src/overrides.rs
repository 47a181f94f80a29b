//! Carries WGSL overrides through naga, which cannot write specialisation constants.
//!
//! Each override is replaced by a placeholder number that appears nowhere else. naga writes that
//! as an ordinary constant, and `fixups::specialise` turns it into a specialisation constant.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use naga::{
    Arena, ArraySize, Block, Expression, Function, Handle, Literal, Module, Override, ScalarKind,
    Span, Statement, TypeInner,
};

use crate::text::{Pattern, replace_word, without_comments};

/// Placeholders must be valid as workgroup and array sizes, so they cannot be huge.
pub const FIRST_PLACEHOLDER: u32 = 0x3e41;

pub fn placeholder(handle: Handle<Override>) -> u32 {
    FIRST_PLACEHOLDER + handle.index() as u32
}

/// What an override of `u32` stands for, where it was declared as something else.
#[derive(Clone)]
pub struct Declared {
    pub name: String,
    pub kind: ScalarKind,
    /// Its index in a vector or an array, and the length of that.
    pub part: Option<[usize; 2]>,
}

/// Redeclares overrides of other types as `u32`, which is what placeholders are. Returns what they
/// were, by their new names.
pub fn widen(text: &mut String) -> BTreeMap<String, Declared> {
    let mut declared = split_lists(text);
    declared.extend(cast_scalars(text));
    declared
}

/// A vector or an array becomes an override for each element.
fn split_lists(text: &mut String) -> BTreeMap<String, Declared> {
    let code = without_comments(text);
    let list = r"(vec([234])u|array\s*<\s*u32\s*,\s*(\d{1,3})\s*>)";
    let mut parts = BTreeMap::new();
    for (_, found) in
        Pattern::new("override", &format!(r"\s+(\w+)\s*:\s*{list}\s*;")).matches(&code)
    {
        let (name, digits) = (&found[1], found.get(3).or(found.get(4)));
        let length = digits.and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0);
        let names = Vec::from_iter((0..length).map(|index| format!("{name}_part_{index}")));
        let declarations =
            String::from_iter(names.iter().map(|name| format!("override {name}: u32; ")));
        let whole = format!("{}({})", found[2].replace('\n', " "), names.join(", "));
        let lines = "\n".repeat(found[0].matches('\n').count());
        *text = text.replace(&found[0], &(declarations + &lines));
        replace_word(text, name, &whole);
        parts.extend(names.into_iter().enumerate().map(|(index, part)| {
            (
                part,
                Declared { name: name.into(), kind: ScalarKind::Uint, part: Some([index, length]) },
            )
        }));
    }
    parts
}

fn cast_scalars(text: &mut String) -> BTreeMap<String, Declared> {
    let code = without_comments(text);
    let declaration = Pattern::new("override", r"\s+(\w+)\s*:\s*(bool|f32|i32)\s*;");
    let mut widened = BTreeMap::new();
    for (_, found) in declaration.matches(&code) {
        let (kind, cast) = match &found[2] {
            "bool" => (ScalarKind::Bool, "bool"),
            "f32" => (ScalarKind::Float, "bitcast<f32>"),
            _ => (ScalarKind::Sint, "bitcast<i32>"),
        };
        let name = &found[1];
        replace_word(text, name, &format!("{cast}({name})"));
        widened.insert(name.to_owned(), Declared { name: name.into(), kind, part: None });
    }
    // The declarations have got casts too.
    let cast = Pattern::new("override", r"(\s+)[\w<>]+\((\w+)\)(\s*:\s*)\w+");
    for (start, found) in Vec::from_iter(cast.matches(&text.clone())).into_iter().rev() {
        let declared = format!("override{}{}{}u32", &found[1], &found[2], &found[3]);
        text.replace_range(start..start + found[0].len(), &declared);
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
        .map(|function| {
            store_computed_initialisers(function);
            &mut function.expressions
        });
    for (_, expression) in arenas.flat_map(Arena::iter_mut) {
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

/// naga takes `var x = A + 1u;` for a constant initialiser, which it cannot write with a placeholder in it.
fn store_computed_initialisers(function: &mut Function) {
    let Function { local_variables, expressions, body, .. } = function;
    for (variable, declared) in local_variables.iter_mut() {
        if let Some(value) = declared.init.take_if(|value| is_computed(expressions, *value)) {
            let pointer = expressions.append(Expression::LocalVariable(variable), Span::UNDEFINED);
            store_when_computed(body, pointer, value);
        }
    }
}

fn is_computed(expressions: &Arena<Expression>, value: Handle<Expression>) -> bool {
    match &expressions[value] {
        Expression::Compose { components, .. } => {
            components.iter().any(|&part| is_computed(expressions, part))
        }
        Expression::Splat { value, .. } => is_computed(expressions, *value),
        other => !other.needs_pre_emit(),
    }
}

fn store_when_computed(block: &mut Block, pointer: Handle<Expression>, value: Handle<Expression>) {
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        let computes =
            matches!(&statement, Statement::Emit(all) if all.clone().any(|own| own == value));
        // A variable in a loop has no initialiser.
        let inner = match &mut statement {
            Statement::Block(inner) => vec![inner],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Switch { cases, .. } => {
                cases.iter_mut().map(|case| &mut case.body).collect()
            }
            _ => Vec::new(),
        };
        inner.into_iter().for_each(|inner| store_when_computed(inner, pointer, value));
        block.push(statement, span);
        if computes {
            block.push(Statement::Store { pointer, value }, span);
        }
    }
}
