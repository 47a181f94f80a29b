//! One kernel's way through naga.

use std::collections::BTreeSet;
use std::error::Error as _;

use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::link::{Linked, Sources};
use crate::reflect::Interface;
use crate::{Error, fixups, overrides};

/// A kernel compiled with one choice of its `#if` flags.
pub struct Variant {
    pub kernel: String,
    /// Every flag of the kernel, and whether it is set here.
    pub flags: Vec<(String, bool)>,
    pub interface: Interface,
    pub spirv: Vec<u32>,
    pub capabilities: Vec<rspirv::spirv::Capability>,
}

impl Variant {
    /// Such as `embedding/gradient+atomics`.
    pub fn name(&self) -> String {
        let set = self.flags.iter().filter(|(_, set)| *set);
        set.fold(self.kernel.clone(), |name, (flag, _)| format!("{name}+{flag}"))
    }

    pub fn file_name(&self) -> String {
        format!("{}.spv", self.name().replace('/', "."))
    }
}

pub fn variants(sources: &Sources, kernel: &str, embed: bool) -> Result<Vec<Variant>, Error> {
    let flags = all_flags(sources, kernel)?;
    (0..1 << flags.len())
        .map(|choice| {
            let flags: Vec<(String, bool)> = flags
                .iter()
                .zip(0..)
                .map(|(flag, bit)| (flag.clone(), choice >> bit & 1 == 1))
                .collect();
            let enabled = flags.iter().filter(|(_, set)| *set).map(|(flag, _)| flag.clone());
            compile(kernel, sources.link(kernel, &enabled.collect())?, flags, embed)
        })
        .collect()
}

/// A flag may guard an import that tests further flags, so link until no new one turns up.
fn all_flags(sources: &Sources, kernel: &str) -> Result<BTreeSet<String>, Error> {
    let mut flags = BTreeSet::new();
    loop {
        let found = sources.link(kernel, &flags)?.flags;
        if found.is_subset(&flags) {
            return Ok(flags);
        }
        flags.extend(found);
    }
}

fn compile(
    kernel: &str,
    mut linked: Linked,
    flags: Vec<(String, bool)>,
    embed: bool,
) -> Result<Variant, Error> {
    let bools = overrides::widen_bools(&mut linked.text).map_err(|e| Error::rule(kernel, e))?;
    let mut module = naga::front::wgsl::parse_str(&linked.text).map_err(|error| {
        linked.error(error.labels().next().map(|(span, _)| span), error.message())
    })?;
    let interface = Interface::reflect(&mut module, &linked.text, &bools)
        .and_then(|interface| overrides::replace_with_placeholders(&mut module).map(|()| interface))
        .map_err(|message| Error::rule(kernel, message))?;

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
    // naga's guards cost up to four times the run time. Bounds are the engine's duty.
    let options = spv::Options {
        lang_version: (1, 3),
        flags: if embed { spv::WriterFlags::DEBUG } else { spv::WriterFlags::empty() },
        fake_missing_bindings: true,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        debug_info: embed.then_some(spv::DebugInfo {
            source_code: &linked.text,
            file_name: &file_name,
            // Older validation layers refuse a module that names WGSL.
            language: spv::SourceLanguage::Unknown,
        }),
        ..spv::Options::default()
    };
    let words =
        spv::write_vec(&module, &info, &options, None).map_err(|e| Error::rule(kernel, e))?;
    let mut spirv = rspirv::dr::load_words(words).map_err(|e| Error::rule(kernel, e))?;
    fixups::apply(&mut spirv, interface.overrides.len() as u32, linked.aliased);
    Ok(Variant {
        kernel: kernel.to_owned(),
        flags,
        interface,
        capabilities: spirv
            .capabilities
            .iter()
            .map(|c| c.operands[0].unwrap_capability())
            .collect(),
        spirv: rspirv::binary::Assemble::assemble(&spirv),
    })
}
