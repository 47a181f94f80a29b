//! Writes the Rust bindings. The types that they name are those of `vkseq-shaders`.

use std::collections::{BTreeMap, BTreeSet};

use naga::ScalarKind;
use rspirv::spirv::Capability;

use crate::Error;
use crate::compile::Variant;
use crate::reflect::{Binding, Override, Param, variable};

pub fn families(families: &BTreeMap<&str, String>) -> String {
    let modules = families.iter().map(|(name, kernels)| {
        format!("#[allow(missing_docs, unused, clippy::all)]\npub mod {name} {{\n{kernels}}}\n")
    });
    modules.collect()
}

pub fn kernel(name: &str, variants: &[Variant]) -> Result<String, Error> {
    let first = &variants[0];
    let constants = join(&first.interface.constants, |(name, value)| {
        format!("pub const {name}: usize = {value};\n")
    });
    let fields = join(fields(variants)?, |(name, ty)| format!("pub {name}: {ty},\n"));
    let flags = join(&first.flags, |(flag, _)| format!("kernel.{flag},"));
    let arms = join(variants, launch);
    Ok(format!(
        "pub mod {name} {{
use crate::{{Binding, Launch, Module, Needs, PUSH_WORDS}};
{constants}
#[derive(Clone, Copy)]
pub struct Kernel<T> {{\n{fields}}}
impl<T> From<Kernel<T>> for Launch<T> {{
fn from(kernel: Kernel<T>) -> Self {{ match ({flags}) {{\n{arms}}} }}
}}
}}\n"
    ))
}

/// All that any variant lets the host decide, with its Rust type.
fn fields(variants: &[Variant]) -> Result<BTreeMap<String, String>, Error> {
    let mut fields = BTreeMap::new();
    for Variant { kernel, flags, interface, .. } in variants {
        let flags = flags.iter().map(|(flag, _)| (flag, "bool".to_owned()));
        let bindings = interface.bindings.iter().map(|binding| {
            (&binding.name, if binding.optional { "Option<T>" } else { "T" }.to_owned())
        });
        let params = interface.params.iter().map(|param| (&param.name, param_type(param)));
        let overrides = interface.overrides.iter().filter_map(|declared| match declared {
            Override::Chosen { name, is_bool: true } => Some((name, "bool".to_owned())),
            Override::Chosen { name, is_bool: false } => Some((name, "usize".to_owned())),
            Override::Derived(_) => None,
        });
        let mut own = BTreeSet::new();
        for (name, ty) in flags.chain(bindings).chain(params).chain(overrides) {
            let differs =
                fields.insert(name.clone(), ty.clone()).is_some_and(|earlier| earlier != ty);
            if differs || !own.insert(name) {
                return Err(Error::rule(kernel, format!("`{name}` would name two fields")));
            }
        }
    }
    Ok(fields)
}

fn param_type(param: &Param) -> String {
    let scalar = match param.kind {
        ScalarKind::Float => "f32",
        ScalarKind::Sint => "isize",
        _ => "usize",
    };
    if param.components == 1 { scalar.into() } else { format!("[{scalar}; {}]", param.components) }
}

/// The match arm that turns a `Kernel` into this variant's `Launch`.
fn launch(variant: &Variant) -> String {
    let interface = &variant.interface;
    let pattern = join(&variant.flags, |(_, set)| format!("{set},"));
    let overrides = join(interface.overrides.iter().enumerate(), |(index, declared)| {
        let value = match declared {
            Override::Chosen { name, .. } => &format!("kernel.{name} as usize"),
            Override::Derived(expression) => expression,
        };
        format!("let {}: usize = {value};\n", variable(index))
    });
    let constants =
        join(0..interface.overrides.len(), |index| format!("{} as u32,", variable(index)));
    let operands = join(&interface.bindings, |binding| format!("kernel.{}.into(),", binding.name));
    format!(
        "({pattern}) => {{
static MODULE: Module = {module};
{overrides}let mut push = [0; PUSH_WORDS];
{stores}Launch {{ module: &MODULE, operands: vec![{operands}], push, constants: vec![{constants}],
threads: {threads}, shared_bytes: {shared_bytes} }}
}}\n",
        module = module(variant),
        stores = join(&interface.params, stores),
        threads = interface.threads,
        shared_bytes = interface.shared_bytes,
    )
}

fn stores(param: &Param) -> String {
    let to_word = if param.kind == ScalarKind::Float { ".to_bits()" } else { " as u32" };
    join(0..param.components, |component| {
        let index = if param.components == 1 { String::new() } else { format!("[{component}]") };
        format!("push[{}] = kernel.{}{index}{to_word};\n", param.word + component, param.name)
    })
}

fn module(variant: &Variant) -> String {
    let bindings = join(&variant.interface.bindings, |binding| {
        let Binding { slot, name, writes, start_word, .. } = binding;
        format!(
            "Binding {{ slot: {slot}, name: {name:?}, writes: {writes}, start_word: {start_word:?} }},\n"
        )
    });
    let needs = |capability| variant.capabilities.contains(&capability);
    format!(
        "Module {{ name: {name:?}, spirv: include_bytes!({file:?}), push_bytes: {push_bytes},
bindings: &[{bindings}],
needs: Needs {{ subgroups: {}, float_atomics: {}, f16: {}, cooperative_matrix: {} }} }}",
        needs(Capability::GroupNonUniform),
        needs(Capability::AtomicFloat32AddEXT),
        needs(Capability::Float16),
        needs(Capability::CooperativeMatrixKHR),
        name = variant.name(),
        file = variant.file_name(),
        push_bytes = variant.interface.push_bytes,
    )
}

fn join<I: IntoIterator>(items: I, write: impl FnMut(I::Item) -> String) -> String {
    items.into_iter().map(write).collect()
}
