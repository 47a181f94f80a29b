//! What the host decides for a kernel, and the statements that pass it on.

use naga::ScalarKind;

use super::join;
use crate::compile::Variant;
use crate::derived::variable;
use crate::overrides::Declared;
use crate::reflect::{Group, Interface, Override, Param};

pub struct Field<'a> {
    pub group: &'a Group,
    pub name: &'a str,
    /// In Rust, with `T` for a tensor.
    pub ty: String,
    /// Its place, if it is an element of the array `name`.
    pub index: Option<usize>,
}

/// The array and the place in it, for one of the bindings or push constants `x_0`, `x_1` and so on.
pub fn element<'a>(interface: &Interface, name: &'a str) -> Option<(&'a str, usize)> {
    let has = |name: String| {
        interface.bindings.iter().any(|binding| binding.name == name)
            || interface.params.iter().any(|param| param.is_read && param.name == name)
    };
    let (array, index) = name.rsplit_once('_')?;
    let index: usize = index.parse().ok().filter(|own: &usize| own.to_string() == index)?;
    (0..=index).all(|earlier| has(format!("{array}_{earlier}"))).then_some((array, index))
}

/// The expression that reads a field of `kernel`.
pub type Path<'a> = &'a dyn Fn(&Group, &str) -> String;

pub fn fields(variant: &Variant) -> Vec<Field<'_>> {
    let Interface { bindings, params, overrides, .. } = &variant.interface;
    let flags = variant.flags.iter().map(|flag| (&flag.group, &flag.name, "bool".into()));
    let bindings = bindings.iter().map(|binding| {
        let optional = binding.optional || element(&variant.interface, &binding.name).is_some();
        (&binding.group, &binding.name, if optional { "Option<T>" } else { "T" }.into())
    });
    let params = params.iter().filter(|param| param.is_read).map(|param| {
        let ty = match param.components {
            1 => rust_type(param.kind).into(),
            count => format!("[{}; {count}]", rust_type(param.kind)),
        };
        (&param.group, &param.name, ty)
    });
    let overrides = overrides.iter().filter_map(|declared| match declared {
        Override::Chosen(Declared { name, kind, part: None }, group) => {
            Some((group, name, rust_type(*kind).into()))
        }
        Override::Chosen(Declared { name, part: Some([index, length]), .. }, group) => {
            (*index == 0).then(|| (group, name, format!("[usize; {length}]")))
        }
        Override::Derived(_) => None,
    });
    let all = flags.chain(bindings).chain(params).chain(overrides);
    let fields = all.map(|(group, name, ty)| {
        let (array, index) = element(&variant.interface, name).unzip();
        Field { group, name: array.unwrap_or(name), ty, index }
    });
    fields.collect()
}

fn rust_type(kind: ScalarKind) -> &'static str {
    match kind {
        ScalarKind::Float => "f32",
        ScalarKind::Sint => "isize",
        ScalarKind::Bool => "bool",
        _ => "usize",
    }
}

/// A `let` for each override, and the list of their words.
pub fn constants(interface: &Interface, path: Path<'_>) -> (String, String) {
    let lets = join(interface.overrides.iter().enumerate(), |(index, declared)| {
        let value = match declared {
            Override::Chosen(Declared { name, kind, part }, group) => {
                let index = join(part, |[index, _]| format!("[{index}]"));
                let bits = if *kind == ScalarKind::Float { ".to_bits()" } else { "" };
                &format!("{}{index}{bits} as usize", path(group, name))
            }
            Override::Derived(expression) => expression,
        };
        format!("let {}: usize = {value};\n", variable(index))
    });
    (lets, join(0..interface.overrides.len(), |index| format!("{} as u32,", variable(index))))
}

/// Sets the words of `push`.
pub fn stores(interface: &Interface, path: Path<'_>) -> String {
    join(interface.params.iter().filter(|param| param.is_read), |param| {
        let Param { name, word, kind, components, group, .. } = param;
        let to_word = if *kind == ScalarKind::Float { ".to_bits()" } else { " as u32" };
        join(0..*components, |component| {
            let index = if *components == 1 { String::new() } else { format!("[{component}]") };
            format!("push[{}] = {}{index}{to_word};\n", word + component, path(group, name))
        })
    })
}
