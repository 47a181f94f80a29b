//! Writes the Rust bindings. The types that they name are those of `vkseq::kernel`.

mod fields;

use std::collections::{BTreeMap, BTreeSet};

use rspirv::spirv::Capability;

use crate::Error;
use crate::compile::Variant;
use crate::reflect::{Binding, Constant, Group};
use fields::Field;

/// What a WGSL file becomes: a kernel, or the arguments that kernels share.
#[derive(Default)]
struct Item<'a> {
    constants: BTreeMap<&'a str, u32>,
    /// All that any variant lets the host decide, with its Rust type.
    fields: BTreeMap<&'a str, String>,
    /// Of the fields that are arrays of that type.
    lengths: BTreeMap<&'a str, usize>,
    /// None for shared arguments.
    variants: &'a [Variant],
    groups: BTreeSet<&'a str>,
}

/// By the paths of their files.
type Items<'a> = BTreeMap<&'a str, Item<'a>>;

pub fn bindings(kernels: &[Vec<Variant>], types: &str) -> Result<String, Error> {
    let mut items = Items::new();
    for variants in kernels {
        items.entry(&variants[0].kernel).or_default().variants = variants;
        variants.iter().try_for_each(|variant| gather(variant, &mut items))?;
    }
    let modules =
        items.iter().map(|(file, item)| Ok((rust_path(file)?, item.write(file, &items, types)?)));
    Ok(nest(&modules.collect::<Result<Vec<_>, Error>>()?, 0))
}

fn gather<'a>(variant: &'a Variant, items: &mut Items<'a>) -> Result<(), Error> {
    let kernel = variant.kernel.as_str();
    for Constant { name, value, group } in &variant.interface.constants {
        for file in group.as_deref().into_iter().chain([kernel]) {
            items.entry(file).or_default().constants.entry(name).or_insert(*value);
        }
    }
    let mut own = BTreeSet::new();
    for Field { group, name, ty, index } in fields::fields(variant) {
        items.entry(kernel).or_default().groups.extend(group.as_deref());
        let Item { fields, lengths, .. } =
            items.entry(group.as_deref().unwrap_or(kernel)).or_default();
        let is_mixed = fields.contains_key(name) && lengths.contains_key(name) != index.is_some();
        let known = fields.entry(name).or_insert_with(|| ty.clone());
        // A tensor is optional only if nothing needs it.
        let are_tensors = known.contains('T') && ty.contains('T');
        if !own.insert((group, name, index)) || is_mixed || (*known != ty && !are_tensors) {
            return Err(Error::rule(kernel, format!("`{name}` would name two fields")));
        }
        if ty == "T" {
            *known = ty;
        }
        if let Some(index) = index {
            let length = lengths.entry(name).or_default();
            *length = (index + 1).max(*length);
        }
    }
    Ok(())
}

impl Item<'_> {
    fn generics(&self) -> &'static str {
        let has_tensors =
            !self.variants.is_empty() || self.fields.values().any(|ty| ty.contains('T'));
        if has_tensors { "<T>" } else { "" }
    }

    fn write(&self, file: &str, items: &Items<'_>, types: &str) -> Result<String, Error> {
        let mut fields = self
            .fields
            .clone()
            .into_iter()
            .map(|(name, ty)| match self.lengths.get(name) {
                Some(length) => (format!("r#{name}"), format!("[{ty}; {length}]")),
                None => (format!("r#{name}"), ty),
            })
            .collect::<BTreeMap<_, _>>();
        for group in &self.groups {
            let root = "super::".repeat(file.split('/').count());
            let ty = format!(
                "{root}{}::Arguments{}",
                rust_path(group)?.join("::"),
                items[group].generics()
            );
            if fields.insert(field_of(group), ty).is_some() {
                return Err(Error::rule(file, format!("`{group}` would name two fields")));
            }
        }
        let constants = join(&self.constants, |(name, value)| {
            format!("pub const r#{name}: usize = {value};\n")
        });
        let fields = join(fields, |(name, ty)| format!("pub {name}: {ty},\n"));
        let name = if self.variants.is_empty() { "Arguments" } else { "Kernel" };
        let declarations = format!(
            "{constants}#[derive(Clone, Copy)]\npub struct {name}{} {{\n{fields}}}\n",
            self.generics()
        );
        let Some(first) = self.variants.first() else { return Ok(declarations) };

        let flags = join(&first.flags, |flag| format!("{},", path(&flag.group, &flag.name)));
        let arms = join(self.variants, |variant| {
            let patterns =
                join([&variant.flags].into_iter().chain(&variant.other_choices), |flags| {
                    format!("| ({})", join(flags, |flag| format!("{},", flag.is_set)))
                });
            format!("{patterns} => {{\n{}}}\n", launch(variant))
        });
        Ok(format!(
            "use {types}::{{Binding, FastPath, Launch, Module}};
{declarations}impl<T> From<Kernel<T>> for Launch<T> {{
fn from(mut kernel: Kernel<T>) -> Self {{ match ({flags}) {{\n{arms}}} }}
}}\n"
        ))
    }
}

/// Turns a `Kernel` into this variant's `Launch`.
fn launch(variant: &Variant) -> String {
    let interface = &variant.interface;
    let path = |group: &Group, name: &str| match fields::element(interface, name) {
        Some((array, index)) => format!("{}[{index}]", path(group, array)),
        None => path(group, name),
    };
    let (overrides, constants) = fields::constants(interface, &path);
    format!(
        "static MODULE: Module = {module};
{overrides}let mut push = [0; {words}];
{stores}Launch::with_optional(&MODULE, [{tensors}]).push(&push).constants(&[{constants}])
.workgroup({threads}, {shared_bytes})\n",
        module = module(variant),
        words = interface.push_bytes / 4,
        stores = fields::stores(interface, &path),
        tensors = join(&interface.bindings, |Binding { group, name, .. }| {
            let is_element = fields::element(interface, name).is_some();
            format!("{}.{}(),", path(group, name), if is_element { "take" } else { "into" })
        }),
        threads = interface.threads,
        shared_bytes = interface.shared_bytes,
    )
}

fn module(variant: &Variant) -> String {
    let bindings = join(&variant.interface.bindings, |binding| {
        let Binding { slot, name, writes, start_word, float_bits, .. } = binding;
        let start = join(start_word, |word| format!(".start_word({word})"));
        let floats = join(float_bits, |bits| format!(".float_bits({bits})"));
        format!(
            "Binding::{}({slot}, {name:?}){start}{floats},\n",
            if *writes { "write" } else { "read" }
        )
    });
    let needs = join(&variant.capabilities, |capability| {
        let path = match capability {
            Capability::GroupNonUniform => "Subgroups",
            Capability::AtomicFloat32AddEXT => "FloatAtomics",
            Capability::Float16 => "F16",
            Capability::CooperativeMatrixKHR => "CooperativeMatrix",
            _ => return String::new(),
        };
        format!("FastPath::{path},")
    });
    format!(
        "Module::new({:?}, include_bytes!({:?}), &[{bindings}]).push_words({}).needs(&[{needs}]).counts_groups({})",
        variant.name(),
        variant.file_name(),
        variant.interface.push_bytes / 4,
        variant.counts_groups,
    )
}

fn path(group: &Group, name: &str) -> String {
    format!("kernel.{}r#{name}", join(group, |group| field_of(group) + "."))
}

fn field_of(group: &str) -> String {
    identifier(group.rsplit('/').next().unwrap_or(group))
}

fn identifier(name: &str) -> String {
    format!("r#{}", name.replace(|letter: char| !letter.is_alphanumeric(), "_"))
}

fn rust_path(file: &str) -> Result<Vec<String>, Error> {
    let is_name = |part: &str| {
        part.starts_with(char::is_alphabetic) && !["self", "super", "crate"].contains(&part)
    };
    match file.split('/').find(|part| !is_name(part)) {
        Some(part) => {
            Err(Error::rule(file, format!("`{part}` cannot name a Rust module; rename it")))
        }
        None => Ok(file.split('/').map(identifier).collect()),
    }
}

/// Puts each text into the modules that its path names from `depth` on.
fn nest(texts: &[(Vec<String>, String)], depth: usize) -> String {
    let own = join(texts.iter().filter(|(path, _)| path.len() == depth), |(_, text)| text.clone());
    let names = BTreeSet::from_iter(texts.iter().filter_map(|(path, _)| path.get(depth)));
    own + &join(names, |name| {
        let inner = texts.iter().filter(|(path, _)| path.get(depth) == Some(name)).cloned();
        let allowed = "missing_docs, unused, nonstandard_style, clippy::all, clippy::pedantic";
        format!(
            "#[allow({allowed})]\npub mod {name} {{\n{}}}\n",
            nest(&Vec::from_iter(inner), depth + 1)
        )
    })
}

fn join<I: IntoIterator>(items: I, write: impl FnMut(I::Item) -> String) -> String {
    items.into_iter().map(write).collect()
}
