//! One kernel's way through naga.

use std::collections::BTreeMap;
use std::error::Error as _;

use naga::back::spv::{self, ZeroInitializeWorkgroupMemoryMode as Zeroing};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rspirv::spirv::{BuiltIn, Capability};

use crate::link::{Linked, Sources};
use crate::reflect::{Group, Interface};
use crate::{Error, fixups, overrides, params, rules};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub embeds_source: bool,
    pub has_guards: bool,
}

#[derive(Clone)]
pub struct Flag {
    pub name: String,
    pub is_set: bool,
    pub group: Group,
}

/// A kernel compiled with one choice of its `#if` flags.
#[derive(Clone)]
pub struct Variant {
    pub kernel: String,
    /// Every flag of the kernel.
    pub flags: Vec<Flag>,
    /// Those that give the same text.
    pub other_choices: Vec<Vec<Flag>>,
    pub interface: Interface,
    pub spirv: Vec<u32>,
    pub capabilities: Vec<Capability>,
    /// Whether it asks for the size of the grid, as one that numbers its groups over two axes must.
    pub counts_groups: bool,
}

impl Variant {
    /// Such as `embedding/gradient+atomics`.
    pub fn name(&self) -> String {
        let set = self.flags.iter().filter(|flag| flag.is_set);
        set.fold(self.kernel.clone(), |name, flag| format!("{name}+{}", flag.name))
    }

    pub fn file_name(&self) -> String {
        format!("{}.spv", self.name().replace('/', "."))
    }
}

pub fn variants(sources: &Sources, kernel: &str, options: Options) -> Result<Vec<Variant>, Error> {
    let flags = all_flags(sources, kernel)?;
    let mut variants: Vec<(String, Variant)> = Vec::new();
    for choice in 0..1 << flags.len() {
        let flags = flags.iter().zip(0..).map(|((name, group), bit)| Flag {
            name: name.clone(),
            is_set: choice >> bit & 1 == 1,
            group: group.clone(),
        });
        let flags = Vec::from_iter(flags);
        let enabled = flags.iter().filter(|flag| flag.is_set).map(|flag| flag.name.clone());
        let linked = sources.link(kernel, &enabled.collect())?;
        // One flag may hide another, which then changes nothing.
        match variants.iter_mut().find(|(text, _)| *text == linked.text) {
            Some((_, same)) => same.other_choices.push(flags),
            None => variants.push((linked.text.clone(), compile(kernel, linked, flags, options)?)),
        }
    }
    Ok(variants.into_iter().map(|(_, variant)| variant).collect())
}

/// A flag may guard an import that tests further flags, so link until no new one turns up. Each
/// belongs to the first file that tests it.
fn all_flags(sources: &Sources, kernel: &str) -> Result<BTreeMap<String, Group>, Error> {
    let mut flags = BTreeMap::new();
    loop {
        let known = Vec::from_iter(flags.keys().cloned());
        for choice in (0..1usize << known.len()).rev() {
            let enabled = known.iter().zip(0..).filter(|(_, bit)| choice >> bit & 1 == 1);
            let linked =
                sources.link(kernel, &enabled.map(|(flag, _)| String::clone(flag)).collect())?;
            for (flag, &file) in &linked.flags {
                flags.entry(flag.clone()).or_insert_with(|| linked.group_of(file));
            }
            if flags.len() > known.len() {
                break;
            }
        }
        if flags.len() == known.len() {
            return Ok(flags);
        }
    }
}

fn compile(
    kernel: &str,
    mut linked: Linked,
    flags: Vec<Flag>,
    options: Options,
) -> Result<Variant, Error> {
    let Options { embeds_source, has_guards } = options;
    let refuse = |message: String| Error::rule(kernel, message);
    params::join(&mut linked);
    let widened = overrides::widen(&mut linked.text);
    let mut module = naga::front::wgsl::parse_str(&linked.text).map_err(|error| {
        linked.error(error.labels().next().map(|(span, _)| span), error.message())
    })?;
    let interface = Interface::reflect(&mut module, &linked, &widened).map_err(refuse)?;
    overrides::replace_with_placeholders(&mut module).map_err(refuse)?;
    rules::check(&module, &interface).map_err(refuse)?;
    module.entry_points[0].name = "main".into();
    let stand_ins = fixups::stand_ins(&module).map_err(refuse)?;

    // Views share a binding, and the uniformity check refuses cooperative work after a spin loop.
    let checks = ValidationFlags::all()
        - ValidationFlags::BINDINGS
        - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info = Validator::new(checks, Capabilities::all()).validate(&module).map_err(|error| {
        let causes = std::iter::successors(error.as_inner().source(), |&cause| cause.source());
        let message = causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}"));
        linked.error(error.spans().last().map(|(span, _)| *span), message)
    })?;

    let file_name = format!("{kernel}.wgsl");
    // naga's checks of bounds and loops cost up to four times the run time.
    let backend = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::DEBUG,
        fake_missing_bindings: true,
        zero_initialize_workgroup_memory: if has_guards {
            Zeroing::Polyfill
        } else {
            Zeroing::None
        },
        force_loop_bounding: false,
        emit_int_div_checks: has_guards,
        use_storage_input_output_16: false,
        debug_info: embeds_source.then_some(spv::DebugInfo {
            source_code: &linked.text,
            file_name: &file_name,
            // Older validation layers refuse a module that names WGSL.
            language: spv::SourceLanguage::Unknown,
        }),
        ..spv::Options::default()
    };
    let words =
        spv::write_vec(&module, &info, &backend, None).map_err(|e| Error::rule(kernel, e))?;
    let mut spirv = rspirv::dr::load_words(words).map_err(|e| Error::rule(kernel, e))?;
    fixups::apply(&mut spirv, interface.overrides.len() as u32, linked.aliased, &stand_ins);
    // The engine finds these functions by their names, when it links a formula into a kernel.
    spirv.debug_names.retain(|named| {
        let name = named.operands.last().map_or("", |name| name.unwrap_literal_string());
        embeds_source || name.starts_with("linked_")
    });
    let capabilities = spirv.capabilities.iter().map(|found| found.operands[0].unwrap_capability());
    let capabilities = Vec::from_iter(capabilities);
    let is_flat = module.entry_points[0].workgroup_size[1..] == [1, 1];
    if !is_flat && capabilities.contains(&Capability::GroupNonUniform) {
        return Err(refuse(
            "a kernel that uses subgroups must have a workgroup of one axis".into(),
        ));
    }
    let mut decorations = spirv.annotations.iter().flat_map(|found| &found.operands);
    Ok(Variant {
        kernel: kernel.to_owned(),
        flags,
        other_choices: Vec::new(),
        interface,
        capabilities,
        counts_groups: decorations.any(|found| *found == BuiltIn::NumWorkgroups.into()),
        spirv: rspirv::binary::Assemble::assemble(&spirv),
    })
}
