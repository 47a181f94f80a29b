//! The bindings that the function `build` writes. They never change.

use std::collections::{BTreeMap, BTreeSet};

use rspirv::spirv::Capability;

use super::fields::{self, Field};
use super::join;
use crate::Error;
use crate::compile::Variant;
use crate::reflect::{Binding, Constant};

pub fn bindings(kernels: &[Vec<Variant>]) -> Result<String, Error> {
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for variants in kernels {
        let path = &variants[0].kernel;
        let (family, name) = path
            .split_once('/')
            .ok_or_else(|| Error::rule(path, "a kernel belongs in its family's folder"))?;
        *families.entry(family).or_default() +=
            &kernel(name, &Vec::from_iter(variants.iter().map(by_text)))?;
    }
    Ok(join(families, |(name, kernels)| {
        format!("#[allow(missing_docs, unused, clippy::all)]\npub mod {name} {{\n{kernels}}}\n")
    }))
}

/// Here the text decides which fields there are, also where it is a comment or is never run.
fn by_text(variant: &Variant) -> Variant {
    let mut variant = variant.clone();
    for param in &mut variant.interface.params {
        param.is_read = !param.name.ends_with("_at")
            && variant.text.contains(&format!("params.{}", param.name));
    }
    for binding in &mut variant.interface.bindings {
        binding.optional = variant.text.contains(&format!("given(params.{}_at)", binding.name));
    }
    variant
}

fn kernel(name: &str, variants: &[Variant]) -> Result<String, Error> {
    let first = &variants[0];
    let constants = join(&first.interface.constants, |Constant { name, value, .. }| {
        format!("pub const {name}: usize = {value};\n")
    });
    let fields = join(all_fields(variants)?, |(name, ty)| format!("pub {name}: {ty},\n"));
    let flags = join(&first.flags, |flag| format!("kernel.{},", flag.name));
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
fn all_fields(variants: &[Variant]) -> Result<BTreeMap<&str, String>, Error> {
    let mut all = BTreeMap::new();
    for variant in variants {
        let mut own = BTreeSet::new();
        for Field { name, ty, .. } in fields::fields(variant) {
            if all.insert(name, ty.clone()).is_some_and(|earlier| earlier != ty)
                || !own.insert(name)
            {
                return Err(Error::rule(
                    &variant.kernel,
                    format!("`{name}` would name two fields"),
                ));
            }
        }
    }
    Ok(all)
}

/// The match arm that turns a `Kernel` into this variant's `Launch`.
fn launch(variant: &Variant) -> String {
    let interface = &variant.interface;
    let path: fields::Path<'_> = &|_, name| format!("kernel.{name}");
    let pattern = join(&variant.flags, |flag| format!("{},", flag.is_set));
    let (overrides, constants) = fields::constants(interface, path);
    let operands = join(&interface.bindings, |binding| format!("kernel.{}.into(),", binding.name));
    format!(
        "({pattern}) => {{
static MODULE: Module = {module};
{overrides}let mut push = [0; PUSH_WORDS];
{stores}Launch {{ module: &MODULE, operands: vec![{operands}], push, constants: vec![{constants}],
threads: {threads}, shared_bytes: {shared_bytes} }}
}}\n",
        module = module(variant),
        stores = fields::stores(interface, path),
        threads = interface.threads,
        shared_bytes = interface.shared_bytes,
    )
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
